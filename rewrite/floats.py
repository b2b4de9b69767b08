"""The floating-point operators. They work on bit patterns, as IEEE 754 and RISC-V define them.

An operator's name gives its types, as in `f32.add` and `i64.floor_f64`. It reads its operands' low bits and
extends its result's sign, so a term may be wider than its type. Rounding is to nearest, ties to even, unless
the name says otherwise. An operator that makes a NaN makes the canonical one.
"""

from __future__ import annotations

from typing import NamedTuple

from rvopt.rewrite.term import Term


class Type(NamedTuple):
    name: str
    bits: int
    precision: int = 0  # Of a floating-point type, with the hidden bit.


_FORMATS = (("f16", 16, 11), ("bf16", 16, 8), ("f32", 32, 24), ("f64", 64, 53), ("f128", 128, 113))
TYPES = {each[0]: Type(*each) for each in _FORMATS}
TYPES |= {f"{sign}{bits}": Type(f"{sign}{bits}", bits) for sign in "iu" for bits in (32, 64, 128)}
FLAG = Type("flag", 1)
ROUNDINGS = ("trunc", "floor", "ceil", "round", "roundeven", "rint")  # As C names them.
# GCC's names for types, which those of libgcc's routines hold.
MODES = {
    "f16": "hf",
    "bf16": "bf",
    "f32": "sf",
    "f64": "df",
    "f128": "tf",
    "32": "si",
    "64": "di",
    "128": "ti",
}
LIBM_SUFFIXES = {"f32": "f", "f64": "", "f128": "l"}
SIGN_ACTIONS = ("neg", "abs", "copysign")  # These change one bit, even of a NaN.
# Chooses as `select` does, between values that are in floating-point registers.
SELECT = "fselect"


class Operator(NamedTuple):
    action: str
    result: Type
    operands: tuple[Type, ...]

    @property
    def types(self) -> tuple[Type, ...]:
        return self.result, *self.operands


def _operators() -> dict[str, Operator]:
    arities = dict.fromkeys(("neg", "abs", "sqrt", *ROUNDINGS), 1) | {"fma": 3, "fmuladd": 3}
    arities |= dict.fromkeys(("add", "sub", "mul", "div", "min", "max", "copysign", "eq", "lt", "le"), 2)
    found = {}
    for kind in (TYPES[name] for name in ("f32", "f64", "f128")):
        for action, arity in arities.items():
            result = FLAG if action in ("eq", "lt", "le") else kind
            # Lowering may round the product of `fmuladd`, as the source allows.
            meaning = "fma" if action == "fmuladd" else action
            found[f"{kind.name}.{action}"] = Operator(meaning, result, (kind,) * arity)
        for other in TYPES.values():
            if other != kind:
                found[f"{kind.name}.from_{other.name}"] = Operator("convert", kind, (other,))
            if other.bits == 16:
                found[f"{other.name}.from_{kind.name}"] = Operator("convert", other, (kind,))
            for rounding in () if other.precision else ROUNDINGS:
                found[f"{other.name}.{rounding}_{kind.name}"] = Operator(rounding, other, (kind,))
    # On RV32, a double that is in a floating-point register is one term, and is otherwise two words.
    word, double = TYPES["i32"], TYPES["f64"]
    found |= {f"f64.{half}": Operator(half, word, (double,)) for half in ("low", "high")}
    return found | {"f64.pair": Operator("pair", double, (word, word))}


OPERATORS = _operators()


def operate(op: str, *operands: Term, least: int = 1) -> Term:
    """The operator's term, as wide as its result's type but no narrower than `least`."""
    return Term(op, max(least, OPERATORS[op].result.bits), operands)
