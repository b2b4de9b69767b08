"""LLVM's floating-point instructions and intrinsics, as terms and as calls of libm.

Arithmetic on half and bfloat is done in a wider type and rounded again. Of the fast-math flags, `contract`
lets a product join the sum that reads it, and `nnan` picks the cheaper of two comparisons.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import reduce
from itertools import groupby
from operator import or_

from rvopt.frontend.llvm.builder import EffectBuilder
from rvopt.frontend.llvm.types import Type
from rvopt.frontend.llvm.values import Value
from rvopt.ir.effects import Call, Passed, barrier
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.floats import LIBM_SUFFIXES, MODES, ROUNDINGS, TYPES, operate
from rvopt.rewrite.term import Term, compare, const, mask, resize, select, symbol, var

ARITHMETIC = ("fneg", "fadd", "fsub", "fmul", "fdiv", "frem")
CASTS = ("fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp")
_STRICT = "experimental.constrained."
_ACTIONS = {
    "fadd": "add", "fsub": "sub", "fmul": "mul", "fdiv": "div", "sqrt": "sqrt", "fma": "fma",
    "fmuladd": "fmuladd", "minnum": "min", "maxnum": "max", "minimumnum": "min", "maximumnum": "max",
} | {name: name for name in ROUNDINGS}  # fmt: skip
_SIGNS = {"fneg": "neg", "fabs": "abs", "copysign": "copysign"}
_LIBM = {"frem": "fmod"} | {
    name: name
    for name in [
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "sinh",
        "cosh",
        "tanh",
        "exp",
        "exp2",
        "exp10",
        "log",
        "log2",
        "log10",
        "pow",
        "ldexp",
        "nearbyint",
    ]
}
_TO_INTEGER = {"lrint": "rint", "llrint": "rint", "lround": "round", "llround": "round"}


def _name(kind: Type) -> str:
    if kind.lanes:
        raise UnsupportedError("floating-point vectors are not supported")
    if kind.format not in TYPES:
        raise UnsupportedError(f"the type '{kind.format}' is not supported")
    return kind.format


def _operate(op: str, *operands: Term) -> Term:
    return fold(operate(op, *operands))


def _convert(term: Term, source: str, kind: str) -> Term:
    if source == kind:
        return term
    if source == "bf16":
        return _convert(fold(fold(resize(term, 32)) << 16), "f32", kind)
    return _operate(f"{kind}.from_{source}", term)


def _widened(value: Value, least: str = "f32") -> tuple[str, Term]:
    """In a type that has arithmetic."""
    kind = least if value.type.bits == 16 else _name(value.type)
    return kind, _convert(value.term, _name(value.type), kind)


def _integer_type(bits: int, is_signed: bool) -> str:
    if bits > 128:
        raise UnsupportedError(f"a conversion between floating point and {bits} bits is not supported")
    size = next(each for each in (32, 64, 128) if bits <= each)
    return f"{'i' if is_signed or bits < size else 'u'}{size}"


def _infinity(kind: str) -> int:
    _, bits, precision = TYPES[kind]
    return mask(bits - precision) << precision - 1


def _power_of_two(exponent: int, kind: str) -> Term:
    _, bits, precision = TYPES[kind]
    return const(min(mask(bits - precision - 1) + exponent << precision - 1, _infinity(kind)), bits)


def _is_ordered(kind: str, *operands: Term) -> Term:
    tests = [_operate(f"{kind}.eq", each, each) for each in dict.fromkeys(operands)]
    return reduce(Term.__and__, [each for each in tests if each is not const(1, 1)] or tests)


def _comparison(predicate: str, kind: str, x: Term, y: Term, has_nans: bool = True) -> Term:
    if not has_nans and predicate[1:] in ("eq", "ne", "lt", "le", "gt", "ge"):
        predicate = "une" if predicate[1:] == "ne" else f"o{predicate[1:]}"
    if predicate in ("true", "false"):
        return const(predicate == "true", 1)
    if predicate[0] == "u":
        opposite = {"no": "rd", "eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
        return fold(_comparison(f"o{opposite[predicate[1:]]}", kind, x, y) ^ 1)
    if predicate == "ord":
        return _is_ordered(kind, x, y)
    if predicate == "one":
        return _operate(f"{kind}.lt", x, y) | _operate(f"{kind}.lt", y, x)
    test, operands = predicate[1:].replace("g", "l"), (y, x) if predicate[1] == "g" else (x, y)
    return _operate(f"{kind}.{test}", *operands)


def _strict_comparison(predicate: str, kind: str, x: Term, y: Term, is_signalling: bool) -> Term:
    """Of a quiet NaN, flt and fle raise the invalid flag and feq does not."""
    is_equality = predicate[1:] in ("eq", "ne")
    if is_signalling and is_equality:
        below, above = _operate(f"{kind}.le", x, y), _operate(f"{kind}.le", y, x)
        found = below ^ above if predicate in ("one", "ueq") else below & above
        return found ^ 1 if predicate[0] == "u" else found
    if is_signalling or predicate in ("oeq", "une", "ord", "uno", "true", "false"):
        return _comparison(predicate, kind, x, y)
    is_ordered = _is_ordered(kind, x, y)
    found = _comparison(predicate, kind, select(is_ordered, x, 0), select(is_ordered, y, 0))
    return found | is_ordered ^ 1 if predicate[0] == "u" else found & is_ordered


def _is_in_class(kind: str, x: Term, classes: int) -> Term:
    """`llvm.is.fpclass`. Each class is a range of magnitudes."""
    infinity, normal, sign = _infinity(kind), 1 << TYPES[kind].precision - 1, 1 << x.width - 1
    starts = (0, 1, normal, infinity, infinity + 1, infinity + normal // 2, sign)
    positive, negative = (
        [classes >> bit & 1 for bit in (*bits, 0, 1)] for bits in ((6, 7, 8, 9), (5, 4, 3, 2))
    )
    sides = [(x & sign - 1, 0, positive)] if positive == negative else [(x, 0, positive), (x, sign, negative)]
    tests = []
    for term, base, wanted in sides:
        for is_wanted, run in groupby(range(len(wanted)), wanted.__getitem__):
            places = list(run)
            first, past = starts[places[0]], starts[places[-1] + 1]
            tests += [compare("ult", term - (base + first), past - first)] * is_wanted
    return reduce(or_, tests) if tests else const(0, 1)


def _saturated(kind: str, x: Term, bits: int, is_signed: bool) -> Term:
    limit = _power_of_two(bits - is_signed, kind)
    least = _operate(f"{kind}.neg", limit) if is_signed else x.like(0)
    inside = resize(_operate(f"{_integer_type(bits, is_signed)}.trunc_{kind}", x), bits)
    above = select(_operate(f"{kind}.lt", x, limit), inside, mask(bits - is_signed))
    value = select(_operate(f"{kind}.le", least, x), above, -(1 << bits - 1) * is_signed)
    return select(_is_ordered(kind, x), value, 0)


def _extreme(action: str, kind: str, x: Term, y: Term) -> Term:
    """IEEE 754's minimum or maximum: any NaN gives one, and -0 is below +0."""
    first, second = (x, y) if action == "minimum" else (y, x)
    equal = x | y if action == "minimum" else x & y
    ordered = select(_operate(f"{kind}.eq", x, y), equal, select(_operate(f"{kind}.lt", first, second), x, y))
    return select(_is_ordered(kind, x, y), ordered, _operate(f"{kind}.add", x, y))


class FloatReader:
    def __init__(self, builder: EffectBuilder) -> None:
        self._builder = builder
        self._products: set[Term] = set()  # Those that may be contracted.

    def compare(self, predicate: str, flags: Container[str], left: Value, right: Value) -> Term:
        (kind, x), (_, y) = _widened(left), _widened(right)
        return _comparison(predicate, kind, x, y, "nnan" not in flags and "fast" not in flags)

    def cast(self, op: str, flags: Container[str], value: Value, to: Type) -> Term:
        if op in ("fptrunc", "fpext"):
            return _convert(value.term, _name(value.type), _name(to))
        if op.startswith("fpto"):
            kind, x = _widened(value)
            return fold(
                resize(_operate(f"{_integer_type(to.bits, op == 'fptosi')}.trunc_{kind}", x), to.bits)
            )
        kind = {"f16": "f32", "bf16": "f64"}.get(_name(to), to.format)
        source = _integer_type(value.type.bits, op == "sitofp" or "nneg" in flags)
        x = fold(resize(value.term, TYPES[source].bits, "sext" if op == "sitofp" else "zext"))
        return _convert(_convert(x, source, kind), kind, to.format)

    def compute(self, op: str, flags: Container[str], values: Sequence[Value]) -> Term | None:
        """An instruction or an intrinsic whose result has its first operand's type."""
        own, terms = _name(values[0].type), [value.term for value in values]
        if op in _SIGNS and terms[0].width == 16:
            return (
                terms[0] ^ 0x8000 if op == "fneg" else terms[0] & 0x7FFF | terms[-1] & 0x8000 * (op != "fabs")
            )
        if op in _SIGNS:
            return _operate(f"{own}.{_SIGNS[op]}", *terms)
        least = "f64" if op in ("fma", "fmuladd") else "f32"
        kind = _widened(values[0], least)[0]
        terms = [_widened(each, least)[1] if each.type.kind == "float" else each.term for each in values]
        if op in _ACTIONS:
            may_contract = "contract" in flags or "fast" in flags
            result = (may_contract and self._contracted(op, kind, terms)) or _operate(
                f"{kind}.{_ACTIONS[op]}", *terms
            )
            self._products.update([result] * (may_contract and result.op == f"{kind}.mul"))
        elif op in ("minimum", "maximum"):
            result = _extreme(op, kind, *terms)
        elif op == "canonicalize":
            result = operate(f"{kind}.mul", terms[0], _power_of_two(0, kind))
        elif op in _LIBM or op == "powi":
            name = f"__powi{MODES[kind]}2" if op == "powi" else _LIBM[op] + LIBM_SUFFIXES[kind]
            result = self._call(
                name, terms[0].width, terms, floats=1 if op in ("powi", "ldexp") else len(terms)
            )
        else:
            return None
        return _convert(result, kind, own)

    def _contracted(self, op: str, kind: str, terms: Sequence[Term]) -> Term | None:
        if op not in ("fadd", "fsub") or self._products.isdisjoint(terms):
            return None
        x, y = terms
        if x in self._products:
            return _operate(f"{kind}.fmuladd", *x.args, _operate(f"{kind}.neg", y) if op == "fsub" else y)
        first, second = y.args
        return _operate(
            f"{kind}.fmuladd", _operate(f"{kind}.neg", first) if op == "fsub" else first, second, x
        )

    def _call(self, name: str, width: int, terms: Sequence[Term], floats: int, is_leaf: bool = True) -> Term:
        """The result and the first `floats` arguments are floating point. The rest are ints or pointers."""
        result = var(self._builder.temporary(), width)
        arguments = [Passed(each, floating=each.width) for each in terms[:floats]]
        arguments += (Passed(each, "sext") for each in terms[floats:])
        callee, returned = symbol(name, self._builder.xlen), (Passed(result, floating=width),)
        self._builder.effects.append(Call(returned, callee, tuple(arguments), tail="may" if is_leaf else ""))
        return result

    def intrinsic(
        self, op: str, flags: Container[str], values: Sequence[Value], notes: Sequence[str], result: Type
    ) -> tuple[Term, ...] | None:
        """`notes` has the metadata arguments. None if it is not one of floating point."""
        if op.startswith(_STRICT):
            return (self._strict(op.removeprefix(_STRICT), values, notes, result),)
        if not values or values[0].type.kind != "float":
            return None
        kind, x = _widened(values[0])
        if op == "is.fpclass":
            return (_is_in_class(values[0].type.format, values[0].term, values[1].term.value),)
        if op in _TO_INTEGER:
            return (resize(_operate(f"i{max(result.bits, 32)}.{_TO_INTEGER[op]}_{kind}", x), result.bits),)
        if op in ("fptosi.sat", "fptoui.sat"):
            return (_saturated(kind, x, result.bits, op == "fptosi.sat"),)
        if op == "sincos":
            return tuple(filter(None, (self.compute(name, flags, values) for name in ("sin", "cos"))))
        if op in ("frexp", "modf"):
            return self._split(op, values[0], result)
        found = self.compute(op, flags, values)
        return (found,) if found else None

    def _split(self, op: str, value: Value, result: Type) -> tuple[Term, ...]:
        """libm gives the second result through a pointer."""
        builder, (kind, x) = self._builder, _widened(value)
        second = builder.types.integer(32 if op == "frexp" else x.width)
        place = builder.allocate("", second, const(1, builder.xlen), second.size, once=True)
        first = self._call(op + LIBM_SUFFIXES[kind], x.width, [x, place], floats=1, is_leaf=False)
        other = builder.load(builder.temporary(), second, place, second.size).term
        own, width = value.type.format, result.members[1].width
        return _convert(first, kind, own), resize(other, width, "sext") if op == "frexp" else _convert(
            other, kind, own
        )

    def _pinned(self, value: Value) -> Value:
        result = var(self._builder.temporary(), value.term.width)
        is_float = value.type.kind == "float" and value.type.bits > 16
        self._builder.effects.append(barrier(result, value.term, value.type.bits * is_float))
        return Value(value.type, (result,))

    def _strict(self, op: str, values: Sequence[Value], notes: Sequence[str], result: Type) -> Term:
        """The program may change the rounding mode or read the flags, so barriers pin the work."""
        values = list(map(self._pinned, values))
        if op in ("fcmp", "fcmps"):
            (kind, x), (_, y) = map(_widened, values)
            found: Term | None = _strict_comparison(notes[0], kind, x, y, op == "fcmps")
        elif op in CASTS:
            found = self.cast(op, (), values[0], result)
        elif op in ROUNDINGS and op != "rint":  # The way through an integer would raise the inexact flag.
            kind, x = _widened(values[0])
            found = _convert(self._call(op + LIBM_SUFFIXES[kind], x.width, [x], 1), kind, result.format)
        else:
            found = (self.intrinsic(op, (), values, (), result) or (None,))[0]
        if found is None:
            raise UnsupportedError(f"the intrinsic llvm.{_STRICT}{op} is not supported")
        return self._pinned(Value(result, (found,))).term
