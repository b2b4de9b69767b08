"""Random terms and values, shared by the tests of the rewriting layer."""

from rvopt.rewrite.operators import ARITY, COMPARISONS
from rvopt.rewrite.term import Term, const, resize, select, signed
from tests.support.random_programs import edgy

NOT_PLAIN = {
    "zext",
    "sext",
    "trunc",
    "concat",
    "high",
    "select",
    "address",
    "test",
    "signext",
    "rotl32",
    "rotr32",
}
PLAIN = sorted(ARITY.keys() - NOT_PLAIN)
DIVISIONS = {"udiv", "sdiv", "urem", "srem"}


def random_term(chance, leaves, size, widths, operators=PLAIN, widest_division=64):
    """A DAG of about `size` operations over the leaves, at the given widths."""
    pool = list(leaves)

    def operand(width):
        if chance.random() < 0.3:
            return const(edgy(chance, width), width)
        return resize(
            chance.choice(pool[-4:] if chance.random() < 0.7 else pool),
            width,
            chance.choice(("zext", "sext")),
        )

    for _ in range(size):
        op, width = chance.choice([*operators, "select"]), chance.choice(widths)
        if op == "select":
            pool.append(select(operand(chance.choice(widths)), operand(width), operand(width)))
        elif not (op in ("bswap", "orcb") and width % 8) and not (
            op in DIVISIONS and width > widest_division
        ):
            result = chance.choice(widths) if op in COMPARISONS else width
            pool.append(Term(op, result, tuple(operand(width) for _ in range(ARITY[op]))))
    return pool[-1]


def random_values(chance, leaves):
    return [edgy(chance, leaf.width) for leaf in leaves]


def holds(facts, value, width):
    in_range = facts.least <= signed(value, width) <= facts.most
    return in_range and not value & facts.zeros and value & facts.ones == facts.ones
