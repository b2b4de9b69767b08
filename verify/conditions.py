"""What a claim's condition says outright."""

from __future__ import annotations

from rewrite.term import Term, compare, const, mask

Literal = tuple[Term, bool]  # A term, and whether it is other than zero.
Interval = tuple[int, int]


def bits_for(interval: Interval) -> int:
    """The width that holds every value: as signed numbers, if any is negative."""
    least, most = interval
    return max(most, ~least).bit_length() + 1 if least < 0 else max(most.bit_length(), 1)


def within(term: Term, interval: Interval) -> Term:
    least, most = interval
    if most - least == mask(term.width):
        return const(1, 1)
    kind = "s" if least < 0 else "u"
    return compare(f"{kind}ge", term, least) & compare(f"{kind}le", term, most)


def is_truth(term: Term) -> bool:
    """Whether the term's form shows that it is 0 or 1."""
    pending = [term]
    for _ in range(200):
        if not pending:
            return True
        each = pending.pop()
        if each.width == 1 or each.op in ("eq", "ult", "slt") or (each.is_const and each.value <= 1):
            continue
        if each.op not in ("and", "or", "xor", "zext"):
            return False
        pending += each.args
    return False


def literals(given: Term) -> list[Literal]:
    """Parts that all hold exactly where `given` is not zero."""
    found: dict[Literal, None] = {}
    seen: set[Literal] = set()
    pending = [(given, True)]
    while pending:
        term, holds = literal = pending.pop()
        if literal in seen:
            continue
        seen.add(literal)
        last = term.args[-1].value if term.args and term.args[-1].is_const else None
        if term.op in ("zext", "sext"):
            pending.append((term.args[0], holds))
        elif (term.op == "and" and holds and is_truth(term)) or (term.op == "or" and not holds):
            pending += [(arg, holds) for arg in term.args[::-1]]
        elif (term.op == "eq" and last == 0) or (term.op == "xor" and last == 1 and is_truth(term)):
            pending.append((term.args[0], not holds))
        elif term.op == "select" and holds and last == 0:
            pending += [(term.args[1], True), (term.args[0], True)]
        elif not term.is_const or bool(term.value) != holds:
            found[literal] = None
    return list(found)


def intervals(parts: list[Literal]) -> dict[Term, Interval]:
    """For terms that are compared with constants, bounds on the signed value or on the unsigned one."""
    found: dict[tuple[Term, bool], Interval] = {}

    def narrow(term: Term, is_signed: bool, least: int | None, most: int | None) -> None:
        start = -(1 << term.width - 1) if is_signed else 0
        low, high = found.get((term, is_signed), (start, start + mask(term.width)))
        found[term, is_signed] = (
            low if least is None else max(low, least),
            high if most is None else min(high, most),
        )

    for term, holds in parts:
        if term.op in ("ult", "slt"):
            is_signed = term.op == "slt"
            x, y = term.args
            low, high = (arg.signed_value if is_signed else arg.value for arg in term.args)
            if y.is_const:
                narrow(x, is_signed, *((None, high - 1) if holds else (high, None)))
            elif x.is_const:
                narrow(y, is_signed, *((low + 1, None) if holds else (None, low)))
        elif term.op == "eq" and holds and term.args[1].is_const:
            narrow(term.args[0], False, term.args[1].value, term.args[1].value)
        elif term.op == "and" and not holds and term.args[1].is_const:
            narrow(term.args[0], False, None, mask(term.width) ^ term.args[1].value)
    result: dict[Term, Interval] = {}
    for (term, _), (least, most) in found.items():
        old = result.get(term)
        if old and min(least, old[0]) >= 0:
            result[term] = max(least, old[0]), min(most, old[1])
        elif not old or most - least < old[1] - old[0]:
            result[term] = least, most
    return result
