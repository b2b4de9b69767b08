"""The canonical form keeps a term's value, and makes one value of a compiler's usual rewrites."""

from random import Random

import pytest

from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import apply, compare, concat, const, mask, postorder, resize, select, signed, var
from rvopt.verify.canonical import value as values
from rvopt.verify.canonical.terms import as_term, compute

WIDTHS = (1, 5, 8, 8, 16, 24, 32, 32, 32, 33, 64, 64)
BINARY = [
    "add",
    "add",
    "sub",
    "sub",
    "mul",
    "and",
    "and",
    "or",
    "or",
    "xor",
    "shl",
    "shl",
    "lshr",
    "lshr",
    "ashr",
]
RARE = [
    "udiv",
    "urem",
    "sdiv",
    "srem",
    "mulhu",
    "mulhs",
    "smin",
    "smax",
    "umin",
    "umax",
    "rotl",
    "saddsat",
    "ssubsat",
]


def number(random, width):
    low = random.randrange(width)
    run = mask(random.randint(1, width))
    return random.choice([0, 1, -1, 1 << low, run, run << low, ~run, random.getrandbits(width), low, -low])


def clamped(random, x):
    """Minima and maxima of it, and near misses."""
    made = [x]
    for _ in range(3):
        limit, tested = number(random, x.width), random.choice([x, made[-1]])
        test = compare(random.choice(["slt", "sle", "ult", "ule"]), tested, const(limit, x.width))
        arms = [made[-1], const(limit + random.choice([0, 0, 1, -1]), x.width)]
        made += [test, select(test, *random.sample(arms, 2))]
    return made[1:]


def random_term(random, leaves, steps):
    made = list(leaves)

    def pick(width):
        if random.random() < 0.3:
            return const(number(random, width), width)
        fitting = [each for each in made if each.width == width]
        chosen = random.choice(fitting[-4:] if fitting and random.random() < 0.7 else made)
        return resize(chosen, width, random.choice(["zext", "sext"]))

    widths = random.sample(WIDTHS, 2)
    for _ in range(steps):
        width, kind = random.choice(widths), random.random()
        x, y = pick(width), pick(width)
        if kind < 0.08:
            made += clamped(random, x)
        elif kind < 0.7:
            op = random.choice(BINARY if kind < 0.6 else RARE)
            op += "32" * (op == "rotl" and width == 64 and random.getrandbits(1))
            is_fixed = op in ("shl", "lshr", "ashr") and random.random() < 0.8
            made.append(apply(op, x, random.randrange(width) if is_fixed else y))
        elif kind < 0.85:
            made.append(compare(random.choice(["eq", "ne", "ult", "slt", "sge"]), x, y))
        elif kind < 0.96:
            made.append(select(pick(random.choice([1, 1, width])), x, y))
        elif kind < 0.98 and width <= 32:
            made.append(concat(x, y))
        else:
            made.append(apply(random.choice(["clz", "ctz", "popcount", "bitreverse"]), x))
    return made[len(leaves) :]


def canonical(roots, leaves, word):
    done = dict(leaves)
    for term in postorder(roots, done):
        args = [done[arg] for arg in term.args]
        done[term] = (
            compute(term.op, term.width, args, word) if args else values.constant(term.value, term.width)
        )
    return [done[root] for root in roots]


def check(seed):
    random = Random(seed)
    values.forget()
    samples, leaves = {}, {}
    for index in range(3):
        width = random.choice(WIDTHS)
        bits, shift = random.choice([width, random.randint(1, width)]), random.choice([0, 0, 0, 2])
        column = [signed(number(random, bits), bits) << shift for _ in range(24)]
        column = [each & mask(bits) for each in column] if random.getrandbits(1) else column
        samples[leaf := var(f"x{index}", width)] = [each & mask(width) for each in column]
        facts = Facts.exactly(column[0], width)
        for each in column:
            facts = facts.either(Facts.exactly(each, width))
        leaves[leaf] = values.variable(leaf.name, width, facts)
    roots = random_term(random, leaves, 14)
    found = canonical(roots, leaves, random.choice([32, 64]))
    back = {value: leaf for leaf, value in leaves.items() if not value.is_const}
    nodes = values.operands_first(found, back)
    for value in nodes:
        back[value] = as_term(value, [back[arg] for arg in value.args])
    wanted, got = Program(roots, list(leaves)), Program([back[each] for each in found + nodes], list(leaves))
    for row in zip(*samples.values(), strict=True):
        numbers = got(*row)
        for root, value, one, other in zip(roots, found, wanted(*row), numbers, strict=False):
            assert one == other, (seed, root, value, row)
        for value, each in zip(found + nodes, numbers, strict=True):
            assert values.constant(each, value.width).shows(value.facts), (seed, value, row)


@pytest.mark.parametrize("first", range(0, 2000, 500))
def test_a_value_equals_its_term_and_keeps_within_its_facts(first):
    for seed in range(first, first + 500):
        check(seed)


x, y, z = (var(name, 32) for name in "xyz")
byte = [apply("lshr", x, 8 * at) & 255 for at in range(4)]
wide, both, count = resize(x, 64, "sext"), concat(x, y), resize(z & 63, 64)


def clamp(term, least, most):
    return apply("smin", apply("smax", term, least), most)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((x + y) * 4 + z, z + (y << 2) + x + x * 3),
        (byte[0] | byte[1] << 8 | (byte[2] + byte[3] * 256) << 16, x),
        (apply("lshr", (x + y) << 16, 16), resize(resize(x, 16) + resize(y, 16), 32)),
        (apply("signext", wide + resize(y, 64), 32), resize(x + y, 64, "sext")),
        (apply("signext", (wide & 255) + 7, 32), (wide & 255) + 7),
        (compare("ult", x + y, x), compare("ult", y + x, y)),
        (compare("eq", x ^ y, 0), compare("eq", y, x)),
        (x & (y | z) | y & z, (x | z) & y | x & z),
        (x & (y | z) | y & z, (x | y) & (z | x & y)),
        (x & y | ~x & z, (y ^ z) & x ^ z),
        ((x | y) ^ x & y, x ^ y),
        (both ^ apply("lshr", both, count) << count, both & ~(const(-1, 64) << count)),
        (apply("mulhu", x & 0xFFFF, const(365 << 18, 32)), apply("lshr", (x & 0xFFFF) * 365, 14)),
        (apply("sdiv", both, const(2, 64)), apply("ashr", both + apply("lshr", both, 63), 1)),
        (clamp(x + y, -32768, 32767), apply("smax", apply("smin", x + y, 32767), -32768)),
        (apply("signext", clamp(x + y, -128, 127), 8), clamp(x + y, -128, 127)),
        (select(compare("sle", x, 99), apply("smax", x, 0), const(99, 32)), clamp(x, 0, 99)),
        (compare("ult", (x + y) << 16, 77 << 16), compare("ult", resize(x + y, 16), 77)),
        (x - (y & resize(compare("slt", y, z), 32, "sext")), select(compare("sge", y, z), x, x - y)),
    ],
)
def test_usual_rewrites_give_one_value(one, other):
    values.forget()
    first, second = canonical([one, other], {each: values.variable(each.name, 32) for each in (x, y, z)}, 64)
    assert first is second


def test_a_full_product_of_pairs_is_long_multiplication():
    random, factors = Random(0), [var(name, 64) for name in "ab"]
    product = resize(factors[0], 128) * resize(factors[1], 128)
    values.forget()
    leaves = {each: values.variable(each.name, 64) for each in factors}
    back = {value: leaf for leaf, value in leaves.items()}
    for value in values.operands_first(found := canonical([product], leaves, 32), back):
        assert value.op != "mul" or value.width <= 32
        back[value] = as_term(value, [back[arg] for arg in value.args])
    program = Program([back[found[0]]], factors)
    for _ in range(300):
        one, other = (number(random, 64) & mask(64) for _ in factors)
        assert program(one, other) == [one * other]


def test_a_bitwise_formula_keeps_its_truth_table():
    random, columns = Random(0), (0xAAAAAAAA, 0xCCCCCCCC, 0xF0F0F0F0)
    for _ in range(500):
        values.forget()
        made = [x, y, z, const(-1, 32)]
        for _ in range(6):
            made.append(apply(random.choice(["and", "or", "xor"]), *random.sample(made, 2)))
        leaves = {each: values.variable(each.name, 32) for each in (x, y, z)}
        found = canonical(made, leaves, 32)
        back = {value: leaf for leaf, value in leaves.items()}
        for value in values.operands_first(found, back):
            back[value] = as_term(value, [back[arg] for arg in value.args])
        assert Program([back[each] for each in found], [x, y, z])(*columns) == Program(made, [x, y, z])(
            *columns
        )
