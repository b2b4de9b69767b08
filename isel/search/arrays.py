"""Operators on arrays of words, and their inverses. These only guide the search: Z3 has the last word."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rvopt.rewrite.operators import DEFINITIONS, define
from rvopt.rewrite.term import Term, mask, postorder, transform

Array = NDArray[Any]
Operation = Callable[..., Array]

_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


class WordArrays:
    """Arithmetic on unsigned words of one width."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.dtype, self.signed_dtype = np.dtype(f"u{width // 8}"), np.dtype(f"i{width // 8}")
        self.zero, self.one, self.ones = self.of(0), self.of(1), self.of(-1)
        self.sign, self.last = self.of(1 << width - 1), self.of(width - 1)
        signed, word, last = self.signed, self.word, self.last
        self.operations: dict[str, Operation] = {
            "add": np.add,
            "sub": np.subtract,
            "mul": np.multiply,
            "and": np.bitwise_and,
            "or": np.bitwise_or,
            "xor": np.bitwise_xor,
            "umin": np.minimum,
            "umax": np.maximum,
            "smin": lambda x, y: np.minimum(signed(x), signed(y)).view(self.dtype),
            "smax": lambda x, y: np.maximum(signed(x), signed(y)).view(self.dtype),
            "shl": lambda x, n: x << (n & last),
            "lshr": lambda x, n: x >> (n & last),
            "ashr": lambda x, n: (signed(x) >> signed(n & last)).view(self.dtype),
            "rotl": lambda x, n: x << (n & last) | x >> (np.negative(n) & last),
            "rotr": lambda x, n: x >> (n & last) | x << (np.negative(n) & last),
            "signext": self._extend,
            "eq": lambda x, y: word(x == y),
            "ult": lambda x, y: word(x < y),
            "slt": lambda x, y: word(signed(x) < signed(y)),
            "select": lambda condition, x, y: (x ^ y) * (condition != 0) ^ y,
            "udiv": lambda x, y: np.where(y, x // np.maximum(y, self.one), self.ones),
            "urem": lambda x, y: np.where(y, x % np.maximum(y, self.one), x),
            "sdiv": self._signed_quotient,
            "srem": lambda x, y: x - self._signed_quotient(x, y) * y,
            "mulhu": self._multiply_high,
            "mulhsu": lambda x, y: self._multiply_high(x, y) - (x >> last) * y,
            "mulhs": lambda x, y: self._multiply_high(x, y) - (x >> last) * y - (y >> last) * x,
            "popcount": lambda x: word(np.bitwise_count(x)),
            "ctz": lambda x: word(np.bitwise_count(~x & x - self.one)),
            "clz": self._leading_zeros,
            "bswap": lambda x: x.byteswap(),
            "bitreverse": lambda x: _REVERSED_BYTES[x.byteswap().copy().view(np.uint8)].view(self.dtype),
        }

    def of(self, value: int) -> Array:
        return np.array(value & mask(self.width), self.dtype)

    def array(self, values: Sequence[int]) -> Array:
        ones = mask(self.width)
        return np.array([value & ones for value in values], self.dtype)

    def signed(self, x: Array) -> Array:
        return x.view(self.signed_dtype)

    def word(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def _extend(self, x: Array, bits: Array) -> Array:
        spare = np.negative(bits) & self.last
        return (self.signed(x << spare) >> self.signed(spare)).view(self.dtype)

    def _signed_quotient(self, x: Array, y: Array) -> Array:
        size = np.abs(self.signed(x)).view(self.dtype) // np.maximum(
            np.abs(self.signed(y)).view(self.dtype), 1
        )
        return np.where(y, np.where(x ^ y >= self.sign, np.negative(size), size), self.ones)

    def _multiply_high(self, x: Array, y: Array) -> Array:
        if self.width == 32:
            return self.word(np.multiply(x, y, dtype=np.uint64) >> 32)
        low = mask(32)
        middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
        high: Array = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & low) * (y >> 32) + (middle & low) >> 32)
        return high

    def _leading_zeros(self, x: Array) -> Array:
        for step in range(self.width.bit_length() - 1):
            x = x | x >> (1 << step)
        return self.word(np.bitwise_count(~x))

    def written_out(self, term: Term) -> Term:
        """The term over only those operators that arrays have."""

        def step(each: Term) -> Term:
            lacking = each.op in DEFINITIONS and each.op not in self.operations
            return self.written_out(define(each)) if lacking else each

        return transform(term, step, {})

    def compile(self, term: Term, inputs: Sequence[Term]) -> Operation:
        """A written-out term as a function of arrays that broadcast together."""
        if term.args and term.args == tuple(inputs):
            return self.operations[term.op]
        terms = postorder([term], inputs)
        constants = [each for each in terms if each.is_const]
        inner = [each for each in terms if each.args]
        place = {each: index for index, each in enumerate([*inputs, *constants, *inner])}
        fixed = [self.of(each.value) for each in constants]
        steps = [(self.operations[each.op], [place[arg] for arg in each.args]) for each in inner]
        result = place[term]

        def run(*arrays: Array) -> Array:
            values = [*arrays, *fixed]
            for operation, places in steps:
                values.append(operation(*[values[index] for index in places]))
            return values[result]

        return run

    def operand_for(self, op: str, place: int, wanted: Array, other: Array) -> Array | None:
        """An operand that makes `op` give `wanted`, if any does. `other` is its sibling."""
        operations = self.operations
        match op, place:
            case "add", _:
                return wanted - other
            case "sub", _:
                return other - wanted if place else wanted + other
            case "xor", _:
                return wanted ^ other
            case ("and" | "or" | "umin" | "umax" | "smin" | "smax", _) | ("signext", 0) | ("select", 1 | 2):
                return wanted
            case "shl" | "lshr" | "ashr" | "rotl" | "rotr", 0:
                return operations[_OPPOSITE[op]](wanted, other)
            case "bswap" | "bitreverse", _:
                return operations[op](wanted)
            case "eq", _:
                return np.where(wanted, other, other + self.one)
            case "ult" | "slt", _:
                least = self.zero if op == "ult" else self.sign
                return np.where(wanted, other + self.one, least) if place else np.where(wanted, least, other)
            case "mul", _:
                zeros = operations["ctz"](other)
                seen = self.of(mask(int(wanted.max()).bit_length()))
                known, quotient, odd = (operations["lshr"](each, zeros) for each in (seen, wanted, other))
                factor: Array = quotient * self._inverse(odd) & known
                return factor
            case "mulhu", _:
                return self._ratio(wanted, other)
            case "mulhs" | "mulhsu", _:
                return self._ratio(wanted * (other < self.sign), other)
        return None

    def _inverse(self, odd: Array) -> Array:
        inverse = odd
        for _ in range(5):  # Each of Newton's steps doubles the number of right bits, from three.
            inverse = inverse * (2 - odd * inverse)
        return inverse

    def _ratio(self, high: Array, factor: Array) -> Array:
        """Just above the least multiplier that gives this high half."""
        fraction = high / np.maximum(factor, self.one) * (1 + 2.0**-50)
        return self.word(np.ceil(np.where(fraction < 1 - 2.0**-31, fraction, 0) * 2.0**self.width))

    def merger(self, op: str) -> Operation:
        """How operands of `op` that each suit one vector (the first axis) give one that may suit all."""
        if op in ("slt", "smin", "smax"):
            extreme = np.minimum if op == "smax" else np.maximum
            return lambda each: extreme.reduce(self.signed(each), 0, keepdims=True).view(self.dtype)
        if op not in _MERGE:
            return lambda each: each[:1]
        return partial(_MERGE[op].reduce, axis=0, keepdims=True)


_OPPOSITE = {"shl": "lshr", "lshr": "shl", "ashr": "shl", "rotl": "rotr", "rotr": "rotl"}
_MERGE: dict[str, np.ufunc] = {
    "or": np.bitwise_and,
    "umax": np.minimum,
    **dict.fromkeys(["and", "shl", "lshr", "ashr", "select", "mul"], np.bitwise_or),
    **dict.fromkeys(["ult", "umin", "mulhu", "mulhs", "mulhsu"], np.maximum),
}


@cache
def words_of(width: int) -> WordArrays:
    return WordArrays(width)


@cache
def noise(count: int) -> Array:
    """Numbers that look random and are the same with every version of numpy: SplitMix64."""
    state = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> 27) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> 31
