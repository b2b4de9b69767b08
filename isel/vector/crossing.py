"""What the instructions that cross lanes mean, and the proof that some of them do a source operation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import count

from rvopt.isel.riscv.pool import pooled_bytes
from rvopt.isel.riscv.vector.table import Row, row_of
from rvopt.rewrite.claim import Claim
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.lanes import Lanes, bit_count, by_lanes, combined, indexed, recut
from rvopt.rewrite.term import Term, compare, const, postorder, resize, select, transform, var

IDEMPOTENT = ("and", "or", "umin", "umax", "smin", "smax")


def _count(bits: Lanes, width: int) -> Term:
    return resize(combined("add", [resize(bit, len(bits).bit_length()) for bit in bits]), width)


def _reading(term: Term, bits: Lanes) -> Term | None:
    """Whether a count is odd, or zero, without the count: Z3 cannot follow hundreds of adders."""
    if (term.op, term.width) == ("trunc", 1):
        return combined("xor", bits)
    return ~combined("or", bits) if term is compare("eq", term.args[0], 0) else None


def count_claims(lanes: int) -> list[Claim]:
    """That those readings agree with the count."""
    bits = [var(f"bit{index}", 1) for index in range(lanes)]
    total = _count(bits, 32)
    tests = resize(total, 1), compare("eq", total, 0)
    return [Claim(test, _reading(test, bits) or ~test, const(1, 1), f"{lanes} lanes") for test in tests]


class LaneMeanings:
    """Terms lane by lane. A lane that an instruction leaves open is a new variable: it could be anything.

    `view(x)` reads x's registers as another type, and `rv.vle` loads from the constant pool.
    """

    def __init__(self, given: Mapping[Term, Lanes]) -> None:
        self._lanes, self._numbers = dict(given), count()

    def of(self, root: Term) -> Lanes:
        for term in postorder([root], self._lanes):
            self._lanes[term] = self._step(term, [self._lanes[arg] for arg in term.args])
        return self._lanes[root]

    def _open(self, width: int, how_many: int = 1) -> Lanes:
        return [var(f"open{next(self._numbers)}", width) for _ in range(how_many)]

    def _step(self, term: Term, operands: list[Lanes]) -> Lanes:
        if term.op in ("var", "symbol"):
            return (
                [term]
                if not term.lanes
                else [var(f"{term.name}[{n}]", term.width) for n in range(term.lanes)]
            )
        if term.op == "view":
            width = term.args[0].width
            missing = -((bit_count(term.args[0]) - bit_count(term)) // width)
            return recut(operands[0] + self._open(width, missing), term.width, term.lanes)
        if term.op == "popcount":  # Of a mask's bits.
            return [_count(self._lanes[term.args[0].args[0]], term.width)]
        if (
            term.args
            and term.args[0].op == "rv.vcpop"
            and (reading := _reading(term, self._lanes[term.args[0].args[0]]))
        ):
            return [reading]
        if term.op == "rv.vle":
            return recut([const(byte, 8) for byte in pooled_bytes(term.args[0].name)], term.width, term.lanes)
        row = row_of(term)
        return self._instruction(row, term, operands) if row else by_lanes(term, operands)

    def _instruction(self, row: Row, term: Term, operands: list[Lanes]) -> Lanes:
        width, length = term.width, term.lanes
        a, b, c = (dict(zip(row.operands, operands, strict=False)).get(name, []) for name in "abc")

        def read(index: Term, offset: int = 0) -> Term:
            return (
                a[index.value + offset]
                if index.is_const and index.value + offset < len(a)
                else self._open(width)[0]
            )

        if row.reduces:
            op, _, extension = row.reduces.partition(" ")
            return [combined(op, [b[0], *(resize(each, width, extension) for each in a)])]
        match row.key:
            case "vid":
                return [const(index, width) for index in range(length)]
            case "vmv_x":
                return a[:1]
            case "vmv_s":
                return b + c[1:]
            case "vcpop":
                return [_count(a, width)]
            case "vrgather":
                return [read(b[index % len(b)]) for index in range(length)]
            case "vslidedown" if b[0].is_const:
                return [read(b[0], index) for index in range(length)]
            case "vslidedown":  # Only the first lane is ever used.
                first = select(compare("ult", b[0], len(a)), indexed(a, b[0]), *self._open(width))
                return [first, *self._open(width, length - 1)]
            case "vslideup":
                return ((c or self._open(width, length))[: b[0].value] + a)[:length]
            case "vslide1up":
                return b + a[:-1]
            case "vslide1down":
                return a[1:] + b
        raise ValueError(f"{row.key} does not cross lanes")


def _unordered(terms: Sequence[Term], op: str, width: int) -> list[Term]:
    """Each tree of an operator that commutes and associates becomes a variable, named for its leaves."""
    leaves: dict[Term, Counter[Term]] = {}
    names: dict[Hashable, Term] = {}

    def step(term: Term) -> Term:
        if term.width != width or term.op not in ((op,) if width > 1 else ("add", "xor")):
            return term
        found = sum((leaves.get(arg) or Counter([arg]) for arg in term.args), Counter[Term]())
        if op in ("add", "xor"):
            del found[const(0, width)]
        elif op in IDEMPOTENT:
            found = Counter(found.keys())
        if found.total() == 1:
            return next(iter(found))
        name = names.setdefault(frozenset(found.items()), var(f"tree{len(names)}", width))
        leaves[name] = found
        return name

    done: dict[Term, Term] = {}
    return [transform(term, step, done) for term in terms]


def claims(source: Term, pieces: Mapping[Term, Sequence[Term]], results: Sequence[Term]) -> list[Claim]:
    """For each lane, that `results`, end to end, are the source. `pieces` make up its vector variables."""
    meanings = LaneMeanings({})
    whole = {name: [each for part in parts for each in meanings.of(part)] for name, parts in pieces.items()}
    wanted, found = LaneMeanings(whole).of(source), [each for part in results for each in meanings.of(part)]
    if source.op == "reduce" and (source.width > 1 or source.name in ("add", "xor")):
        wanted[0], found[0] = _unordered([wanted[0], found[0]], source.name, source.width)
    given = const(1, 1)
    if source.op in ("extract", "insert") and not source.args[-1].is_const:
        given = fold(compare("ult", source.args[-1], source.args[0].lanes))
    place = f"{source.lanes or source.args[0].lanes} lanes of {source.width} bits"
    return [Claim(left, right, given, place) for left, right in zip(wanted, found, strict=True)]
