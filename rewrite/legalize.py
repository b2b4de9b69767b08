"""Turns terms of any width into register-wide terms, by rules/widen.rules and rules/split.rules.

On the way, a term of the register's width is a word; a term of 2, 4, 8... words is a constant or the
`concat` of its halves; and any other is a constant or the `trunc` of the next such width. Floating-point
operators stay as they are. On RV32 they take and give a double whole, as a term of two words.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from rvopt.rewrite import floats
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.library import builtin
from rvopt.rewrite.match import Rewrite
from rvopt.rewrite.operators import COMPARISONS, DEFINITIONS, define
from rvopt.rewrite.rule import Instance
from rvopt.rewrite.simplify import apply_identities
from rvopt.rewrite.term import Term, apply, compare, concat, const, mask, resize, transform

# The e-graph has rules for these. Other defined operators are written out.
KEPT_OPERATORS = frozenset(
    {"mulhu", "mulhs", "mulhsu", "umin", "umax", "smin", "smax", "abs", "rotl", "rotr", "signext", "orcb"}
    | {"rotl32", "rotr32"}
)


def usual_widths(name: str, xlen: int) -> list[tuple[int, ...]]:
    """Where a file's rules are proved ahead of time. At any other width, they are proved on first use."""
    if name == "widen":
        return [(xlen, narrow) for narrow in (1, 8, 16, 32) if narrow < xlen]
    return [(half,) for half in (32, 64) if half >= xlen]


@cache
def _rewrites(name: str, op: str, widths: tuple[int, ...], xlen: int) -> list[Rewrite]:
    instances = (rule.at(*widths, flag=xlen) for rule in builtin(name) if rule.root_operator == op)
    return [Rewrite(instance) for instance in instances if instance and instance.can_apply]


def join(words: Sequence[Term], width: int) -> Term:
    """A value from its words, the lowest first."""
    parts = list(words)
    while len(parts) > 1:
        parts += [const(0, parts[0].width)] * (len(parts) % 2)
        parts = [concat(high, low) for low, high in zip(parts[::2], parts[1::2], strict=True)]
    return resize(parts[0], width)


def halves_of_double(double: Term) -> Term:
    return concat(floats.operate("f64.high", double), floats.operate("f64.low", double))


def _halves(term: Term) -> tuple[Term, ...]:
    half = term.width // 2
    return (const(term.value >> half, half), const(term.value, half)) if term.is_const else term.args


class Legalizer:
    """`require` is given each rule that is needed at an unusual width, and raises unless it is proved."""

    def __init__(self, xlen: int, require: Callable[[Instance], None]) -> None:
        self._xlen, self._require = xlen, require
        self._done: dict[Term, Term] = {}
        self._made: dict[Term, Term] = {}

    def split(self, term: Term, extension: str = "") -> list[Term]:
        """The term's words, the lowest first. `extension` fills the last: zext, sext or anything."""
        parts = [self._fill(transform(term, self._make, self._done), extension)]
        while parts[0].width > self._xlen:
            parts = [half for part in parts for half in _halves(part)[::-1]]
        return parts[: -(-term.width // self._xlen)]

    def whole(self, term: Term) -> Term:
        """The term as a floating-point register holds it."""
        return self._whole(transform(term, self._make, self._done))

    def _whole(self, term: Term) -> Term:
        if term.width <= self._xlen or term.op != "concat":
            return self._fill(term, "")
        high, low = term.args
        is_parted = (high.op, low.op) == ("f64.high", "f64.low") and high.args == low.args
        return high.args[0] if is_parted else floats.operate("f64.pair", high, low)

    def _float(self, term: Term) -> Term:
        operands = list(map(self._whole, term.args))
        if term.op == floats.SELECT:
            operands[0] = self._fill(term.args[0], "zext")
        result = Term(term.op, self._container(term.width), tuple(operands))
        return halves_of_double(result) if result.width > self._xlen else resize(result, term.width)

    def _container(self, width: int) -> int:
        return max(self._xlen, 1 << (width - 1).bit_length())

    def _make(self, term: Term) -> Term:
        """A term whose operands are in normal form, in normal form."""
        if not term.args:
            return term
        if term not in self._made:
            folded = fold(term)
            self._made[term] = self._normalize(term) if folded is term else folded
        return self._made[term]

    def _normalize(self, term: Term) -> Term:
        op, args, xlen = term.op, term.args, self._xlen
        if op in floats.OPERATORS or op == floats.SELECT:
            return self._float(term)
        if op in ("zext", "sext", "trunc"):
            return self._resize(args[0], term.width, op)
        if op == "concat" and args[0].width == args[1].width == self._container(args[0].width):
            return term
        if op == "concat":
            return self._expand(
                resize(args[0], term.width) << args[1].width | resize(args[1], term.width), term
            )
        if op in COMPARISONS and term.width != xlen:
            return self._resize(self._make(Term(op, xlen, args)), term.width, "zext")
        if op == "select" and args[0].width != xlen:
            wide = args[0].width > xlen
            condition = self._expand(compare("ne", args[0], 0, xlen) if wide else resize(args[0], xlen), term)
            return self._make(term.with_args([condition, *args[1:]]))
        width = args[-1].width
        if width != xlen:
            return self._by_rule(term, width)
        if op in DEFINITIONS and op not in KEPT_OPERATORS:
            return self._expand(define(term), term)
        return apply_identities(term, self._make)

    def _expand(self, replacement: Term, term: Term) -> Term:
        return transform(replacement, self._make, {arg: arg for arg in term.args})

    def _by_rule(self, term: Term, width: int) -> Term:
        container = self._container(width)
        name, widths = ("split", (width // 2,)) if width == container else ("widen", (container, width))
        for rewrite in _rewrites(name, term.op, widths, self._xlen):
            if (bound := rewrite.match(term)) is not None:
                if widths not in usual_widths(name, self._xlen):
                    self._require(rewrite.instance)
                return rewrite.build(bound, self._make)
        if term.op not in DEFINITIONS:
            raise UnsupportedError(f"{term.op} on {width} bits is not supported on RV{self._xlen}")
        return self._expand(define(term), term)

    def _fill(self, term: Term, extension: str) -> Term:
        """The term at its container's width."""
        container = self._container(term.width)
        if term.is_const:
            return fold(resize(term, container, extension or ("sext" if term.width > 1 else "zext")))
        if term.width == container:
            return term
        whole = term.args[0]
        if extension == "sext":
            return self._make(apply("signext", whole, term.width))
        return self._make(whole & mask(term.width)) if extension else whole

    def _resize(self, term: Term, width: int, extension: str) -> Term:
        whole, container = self._fill(term, extension if width > term.width else ""), self._container(width)
        while whole.width > container:
            whole = _halves(whole)[1]
        while whole.width < container:
            high = self._make(apply("ashr", whole, whole.width - 1)) if extension == "sext" else whole.like(0)
            whole = fold(concat(high, whole))
        return fold(resize(whole, width))
