"""Terms as Z3 bit-vectors, for bit-blasting."""

from __future__ import annotations

from collections.abc import Sequence

from rvopt.rewrite.floats import OPERATORS
from rvopt.rewrite.term import Term, postorder
from rvopt.verify import floats
from rvopt.verify.solver import Logic, Query

_SAME = {"add": "bvadd", "sub": "bvsub", "mul": "bvmul", "and": "bvand", "or": "bvor", "xor": "bvxor"}
# SMT-LIB divides by zero as RISC-V does, but for a negative dividend of `sdiv`.
_SAME |= {"udiv": "bvudiv", "urem": "bvurem", "srem": "bvsrem", "concat": "concat"}
_SHIFTS = {"shl": "bvshl", "lshr": "bvlshr", "ashr": "bvashr"}
_TESTS = {"eq": "=", "ult": "bvult", "slt": "bvslt"}


def _number(value: int, width: int) -> str:
    return f"(_ bv{value} {width})"


def _field(x: str, low: int, bits: int = 1) -> str:
    return f"((_ extract {low + bits - 1} {low}) {x})"


def _widened(x: str, width: int, to: int) -> str:
    return f"((_ zero_extend {to - width}) {x})"


def _reversed(x: str, width: int, unit: int) -> str:
    return x if width == unit else f"(concat {' '.join(_field(x, at, unit) for at in range(0, width, unit))})"


def _first_one(x: str, width: int, places: Sequence[int]) -> str:
    narrow = width.bit_length()
    tests = "".join(f"(ite (= {_field(x, at)} #b1) {_number(n, narrow)} " for n, at in enumerate(places))
    return _widened(tests + _number(width, narrow) + ")" * width, narrow, width)


def _population(x: str, width: int) -> str:
    """Adds neighbours in a tree, as programs do: that keeps the two circuits alike."""
    counts, bits = [_field(x, at) for at in range(width)], 1
    while len(counts) > 1:
        counts = [_widened(count, bits, bits + 1) for count in counts]
        pairs = [counts[at : at + 2] for at in range(0, len(counts), 2)]
        counts, bits = [f"(bvadd {' '.join(pair)})" if pair[1:] else pair[0] for pair in pairs], bits + 1
    return _widened(counts[0], bits, width)


def _formula(term: Term, args: Sequence[str]) -> str:
    op, width = term.op, term.width
    if op in OPERATORS:
        return floats.formula(term, args)
    if op in _SAME:
        return f"({_SAME[op]} {args[0]} {args[1]})"
    x, inner = args[0], term.args[0].width
    if op in _SHIFTS:
        if term.args[1].is_const:
            count = _number(term.args[1].value % width, width)
        elif width & width - 1:
            count = f"(bvurem {args[1]} {_number(width, width)})"
        else:
            count = f"(bvand {args[1]} {_number(width - 1, width)})"
        return f"({_SHIFTS[op]} {x} {count})"
    if op in _TESTS:
        return f"(ite ({_TESTS[op]} {x} {args[1]}) {_number(1, width)} {_number(0, width)})"
    match op:
        case "select":
            return f"(ite (= {x} {_number(0, inner)}) {args[2]} {args[1]})"
        case "sdiv":
            zero = _number(0, width)
            return f"(ite (= {args[1]} {zero}) (bvnot {zero}) (bvsdiv {x} {args[1]}))"
        case "zext":
            return _widened(x, inner, width)
        case "sext":
            return f"((_ sign_extend {width - inner}) {x})"
        case "trunc":
            return _field(x, 0, width)
        case "clz":
            return _first_one(x, width, range(width - 1, -1, -1))
        case "ctz":
            return _first_one(x, width, range(width))
        case "popcount":
            return _population(x, width)
        case "bswap":
            return _reversed(x, width, 8)
        case "bitreverse":
            return _reversed(x, width, 1)
    raise ValueError(f"{op} is not a primitive")


def bit_query(left: Term, right: Term, given: Term, inputs: Sequence[Term]) -> Query:
    """Satisfiable where the primitive terms differ and `given` holds. Any term may be one of the `inputs`."""
    names = {term: f"x{index}" for index, term in enumerate(inputs)}
    wanted = tuple(names.values())
    text = [f"(declare-const {name} (_ BitVec {term.width}))" for term, name in names.items()]
    text.append("(assert ")
    depth, terms = 1, postorder([left, right, given], names)
    for term in terms:
        if term.is_const:
            names[term] = _number(term.value, term.width)
        else:
            text.append(f"(let ((t{depth} {_formula(term, [names[arg] for arg in term.args])}))")
            names[term] = f"t{depth}"
            depth += 1
    text.append(f"(not (or (= {names[given]} {_number(0, given.width)}) (= {names[left]} {names[right]})))")
    logic: Logic = "floats" if any(term.op in OPERATORS for term in terms) else "bits"
    return Query(logic, "\n".join(text) + ")" * depth, wanted)
