"""The floating-point operators in SMT-LIB's theory of IEEE 754."""

from __future__ import annotations

from collections.abc import Sequence

from rvopt.rewrite.floats import OPERATORS, Operator, Type
from rvopt.rewrite.ieee import canonical_nan
from rvopt.rewrite.term import Term, mask

_MODES = {"trunc": "RTZ", "floor": "RTN", "ceil": "RTP", "round": "RNA", "roundeven": "RNE", "rint": "RNE"}
_TESTS = {"eq": "fp.eq", "lt": "fp.lt", "le": "fp.leq"}


def _number(value: int, width: int) -> str:
    return f"(_ bv{value & mask(width)} {width})"


def _field(x: str, low: int, bits: int) -> str:
    return f"((_ extract {low + bits - 1} {low}) {x})"


def _to_float(kind: Type, suffix: str = "") -> str:
    return f"(_ to_fp{suffix} {kind.bits - kind.precision} {kind.precision})"


def _pattern(value: str, kind: Type, nan: str = "") -> str:
    """The theory has one NaN, with no bits."""
    nan = nan or _number(canonical_nan(kind), kind.bits)
    return f"(let ((value {value})) (ite (fp.isNaN value) {nan} (fp.to_ieee_bv value)))"


def _saturated(x: str, mode: str, source: Type, kind: Type) -> str:
    is_signed = kind.name[0] == "i"
    past = 1 << kind.bits - is_signed
    least = -past * is_signed
    whole, limit = f"(fp.roundToIntegral {mode} {x})", f"({_to_float(source)} RNE {past}.0)"
    lowest = f"(fp.neg {limit})" if is_signed else f"({_to_float(source)} RNE 0.0)"
    converted = f"((_ fp.to_{'s' if is_signed else 'u'}bv {kind.bits}) RTZ {whole})"
    inside = f"(ite (fp.lt {whole} {lowest}) {_number(least, kind.bits)} {converted})"
    return f"(ite (fp.lt {whole} {limit}) {inside} {_number(past - 1, kind.bits)})"


def _extreme(action: str, kind: Type, patterns: Sequence[str], values: Sequence[str]) -> str:
    x, y = values
    before = f"(or (fp.lt {x} {y}) (and (fp.eq {x} {y}) (fp.isNegative {x})))"
    first, second = patterns if action == "min" else patterns[::-1]
    ordered = f"(ite (fp.isNaN {y}) {patterns[0]} (ite {before} {first} {second}))"
    return f"(ite (fp.isNaN {x}) {_pattern(y, kind)} {ordered})"


def _result(operator: Operator, patterns: Sequence[str]) -> str:
    action, kind, source = operator.action, operator.result, operator.operands[0]
    x, top = patterns[0], kind.bits - 1
    if action == "fma":  # A product's sign is the xor of its factors'. Z3 is slow to find that out.
        y, sign = patterns[1], f"(bvadd {_field(x, top, 1)} {_field(patterns[1], top, 1)})"
        patterns = [f"(concat {sign} {_field(x, 0, top)})", f"(concat #b0 {_field(y, 0, top)})", patterns[2]]
    values = [f"({_to_float(source)} {each})" if source.precision else each for each in patterns]
    match action:
        case "neg" | "abs" | "copysign":
            sign = _field(patterns[-1], top, 1)
            sign = {"neg": f"(bvadd #b1 {sign})", "abs": "#b0"}.get(action, sign)
            return f"(concat {sign} {_field(x, 0, top)})"
        case "low" | "high":
            return _field(x, 32 * (action == "high"), 32)
        case "pair":
            return f"(concat {x} {patterns[1]})"
        case "min" | "max":
            return _extreme(action, kind, patterns, values)
        case "convert":
            return _pattern(
                f"({_to_float(kind, '_unsigned' * (source.name[0] == 'u'))} RNE {values[0]})", kind
            )
    if action in _TESTS:
        return f"(ite ({_TESTS[action]} {' '.join(values)}) #b1 #b0)"
    if action not in _MODES:
        return _pattern(f"(fp.{action} RNE {' '.join(values)})", kind)
    if kind.precision:
        return _pattern(f"(fp.roundToIntegral {_MODES[action]} {values[0]})", kind, nan=x)
    return _saturated(values[0], _MODES[action], source, kind)


def formula(term: Term, args: Sequence[str]) -> str:
    operator = OPERATORS[term.op]
    patterns = [_field(arg, 0, kind.bits) for arg, kind in zip(args, operator.operands, strict=True)]
    extension = "sign_extend" if operator.result.bits > 1 else "zero_extend"
    return f"((_ {extension} {term.width - operator.result.bits}) {_result(operator, patterns)})"
