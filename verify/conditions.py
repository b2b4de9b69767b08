"""What a claim's condition says outright."""

from __future__ import annotations

from rvopt.rewrite.term import Term, compare, const, mask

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
        elif term.op == "ult" and holds and last and not last & last - 1 and term.args[0].op == "or":
            pending += [(term.with_args((arg, term.args[1])), True) for arg in term.args[0].args[::-1]]
        elif term.op == "select" and holds and last == 0:
            pending += [(term.args[1], True), (term.args[0], True)]
        elif not term.is_const or bool(term.value) != holds:
            found[literal] = None
    return list(found)


def intervals(parts: list[Literal]) -> dict[Term, Interval]:
    """For terms that are compared with constants, bounds on the signed value or on the unsigned one."""
    found: dict[tuple[Term, bool], Interval] = {}

    def bounds(term: Term, is_signed: bool) -> Interval | None:
        value = term.signed_value if is_signed else term.value
        return (value, value) if term.is_const else found.get((term, is_signed))

    def narrow(term: Term, is_signed: bool, least: int | None, most: int | None) -> None:
        if term.is_const:
            return
        start = -(1 << term.width - 1) if is_signed else 0
        low, high = found.get((term, is_signed), (start, start + mask(term.width)))
        found[term, is_signed] = (
            low if least is None else max(low, least),
            high if most is None else min(high, most),
        )

    # The second round passes on what the first has found, as from `most` to `x` in x <= most <= 255.
    for term, holds in parts * 2:
        if term.op in ("ult", "slt"):
            is_signed = term.op == "slt"
            low, high = term.args if holds else term.args[::-1]
            if known := bounds(high, is_signed):
                narrow(low, is_signed, None, known[1] - holds)
            if known := bounds(low, is_signed):
                narrow(high, is_signed, known[0] + holds, None)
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
