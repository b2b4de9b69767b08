from fractions import Fraction
from random import Random

import pytest

from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.isel.strength import alternatives, counting, division, magic, wide_division
from rvopt.isel.strength.chains import Chains
from rvopt.isel.strength.estimate import Estimator
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.rule import apply_meaning
from rvopt.rewrite.term import apply, compare, mask, postorder, signed, var

BYTE = var("x", 8)


def wrong(term, candidates, x, values):
    """The candidates that differ from the term on some value. There must be candidates."""
    forms = [getattr(each, "form", each) for each in candidates]
    assert forms
    program = Program([term, *forms], [x])
    rows = [program(value & mask(x.width)) for value in values]
    return [form for index, form in enumerate(forms, 1) if any(row[index] != row[0] for row in rows)]


def probes(least, most, step):
    """Both ends of a range, and both sides of multiples of `step` in it."""
    random = Random(1)
    middles = [least, 0, most, most - step, least + step, *(random.randint(least, most) for _ in range(20))]
    near = [middle // step * step + offset for middle in middles for offset in (-1, 0, 1, 2, step - 1)]
    return [value for value in [*middles, *near] if least <= value <= most]


def test_neighbours_bound_exactly_the_fractions_that_agree():
    for p, q, most in [(1, 7, 100), (77, 256, 255), (77, 256, 40), (5, 3, 9), (2, 1, 5), (1, 300, 20)]:
        floors = [x * p // q for x in range(most + 1)]
        low = max(Fraction(floors[x], x) for x in range(1, most + 1))
        high = min(Fraction(floors[x] + 1, x) for x in range(1, most + 1))
        assert magic.neighbours(Fraction(p, q), most) == (low, high)


@pytest.mark.parametrize("most", [255, 127, 100, 15])
def test_every_unsigned_form_is_right_on_bytes(most):
    for d in [*range(1, 32), 100, 127, 129, 255]:
        values = range(most + 1)
        assert not wrong(apply("udiv", BYTE, d), magic.unsigned_quotients(BYTE, d, most), BYTE, values)
        assert not wrong(apply("urem", BYTE, d), division.remainders(BYTE, d, 0, most), BYTE, values)
        for k in (0, 2):
            test = compare("eq", apply("urem", BYTE, d), k, 8)
            assert not wrong(test, division.remainder_tests(BYTE, d, k, 0, most), BYTE, values)


@pytest.mark.parametrize(("least", "most"), [(-128, 127), (-8, 7), (-3, 60), (0, 127), (-100, -1)])
def test_every_signed_form_is_right_on_bytes(least, most):
    for d in [*range(-9, 0), *range(1, 16), 64, 100, 127, -128]:
        values = range(least, most + 1)
        assert not wrong(apply("sdiv", BYTE, d), magic.signed_quotients(BYTE, d, least, most), BYTE, values)
        assert not wrong(apply("srem", BYTE, d), division.remainders(BYTE, d, least, most), BYTE, values)
        for k in (0, 2):
            test = compare("eq", apply("srem", BYTE, d), k, 8)
            assert not wrong(test, division.remainder_tests(BYTE, d, k, least, most), BYTE, values)


def test_forms_keep_their_lanes():
    lanes = var("v", 16, 8)
    forms = [*magic.unsigned_quotients(lanes, 7, 65535), *magic.signed_quotients(lanes, -7, -32768, 32767)]
    assert {(each.width, each.lanes) for each in postorder(forms)} == {(16, 8)}


@pytest.mark.parametrize("xlen", [32, 64])
def test_bit_counts_and_reversals(xlen):
    x = var("x", xlen)
    for bits in (1, 3, 4, 8, 9, 16, 17, 32, xlen):
        values = probes(0, mask(bits), 3)
        assert not wrong(apply("popcount", x), counting.populations(x, bits), x, values)
        assert not wrong(apply("popcount", x) & 1, counting.parities(x, bits), x, values)
    for bits in (4, 8, 16, xlen // 2):
        reversed_bits = apply("lshr", apply("bitreverse", x), xlen - bits)
        assert not wrong(reversed_bits, counting.reversals(x, bits), x, probes(0, mask(xlen), 3))


@pytest.mark.parametrize("fused", [(), (1, 2, 3), (2,)])
def test_chains_multiply(fused):
    x, chains, random = var("x", 64), Chains(fused), Random(1)
    for multiplier in [
        *range(-70, 200),
        -(2**63),
        *(signed(random.getrandbits(64), n) for n in (20, 32, 64)),
    ]:
        assert not wrong(x * multiplier, [chains.times(x, multiplier)], x, [1, 0x123456789ABCDEF])


def reduced(march, text, bits, extension, objective="speed"):
    costs = Costs(parse_target(march, None), Options(objective))
    x = var("x", costs.target.xlen)
    term, facts = apply_meaning(text, {"x": x}, x.width), Facts.extended(x.width, bits, extension)
    forms = alternatives(term, Analysis({x: facts}), costs)
    if forms:
        assert not wrong(
            term, forms, x, probes(facts.least, facts.most, 70) + probes(0, min(facts.most, 140), 1)
        )
    return min((round(Estimator(costs).of(form) / 100) for form in forms), default=None)


@pytest.mark.parametrize(
    ("march", "text", "bits", "extension", "cycles"),
    [
        ("rv32i", "x * 45", 32, "", 4),
        ("rv32i_zba", "x * 365", 32, "", 3),
        ("rv32im", "x * -7", 32, "", 2),
        ("rv32im", "x * 365", 32, "", None),
        ("rv64im", "signext(x * 0xfffffffd, 32)", 64, "", 2),
        ("rv32im", "udiv(x, 10)", 16, "zext", 4),
        ("rv32im", "udiv(x, 7)", 32, "", 8),
        ("rv32i", "udiv(x, 7)", 32, "", 20),
        ("rv32i", "sdiv(x, -10)", 32, "", 28),
        ("rv64im", "udiv(x & 0xffffffff, 10)", 64, "", 7),
        ("rv32im", "sdiv(x, 100)", 16, "sext", 6),
        ("rv32im", "sdiv(x, 3)", 32, "", 7),
        ("rv32im", "sdiv(x, 7)", 32, "", 8),
        ("rv64im", "sdiv(x, 8)", 32, "sext", 3),
        ("rv32im", "urem(x, 10)", 8, "zext", 8),
        ("rv32im", "srem(x, 10)", 32, "", 12),
        ("rv32im", "urem(x, 6) == 0", 16, "zext", 5),
        ("rv32im", "(srem(x, 12) & 255) == 0", 8, "sext", 6),
        ("rv32im", "urem(x, 7) == 3", 32, "", 9),
        ("rv64im", "srem(x, 100) == 0", 32, "sext", 11),
        ("rv32im", "lshr(x * 52429, 19)", 16, "zext", 4),
        ("rv32im", "popcount(x)", 8, "zext", 10),
        ("rv32im", "popcount(x) & 1", 8, "zext", 7),
        ("rv32im", "lshr(bitreverse(x), 24)", 32, "", 12),
        ("rv32im", "(x == 32) | (x == 9) | (x == 10) | (x == 13)", 32, "", 6),
        ("rv32im", "ult(x - 97, 26) ? x - 32 : x", 8, "zext", 4),
        ("rv32im", "lshr(x, 3) & 252 | lshr(x, 9) & 3", 16, "zext", 4),
        ("rv32im", "x + 5", 8, "zext", None),
    ],
)
def test_the_cheapest_form(march, text, bits, extension, cycles):
    assert reduced(march, text, bits, extension) == cycles


@pytest.mark.parametrize(("march", "extension"), [("rv32im_zbb", ""), ("rv64im_zbb", "zext")])
def test_spelled_out_idioms_become_one_operator(march, extension):
    costs = Costs(parse_target(march, None), Options())
    x = var("x", costs.target.xlen)
    analysis = Analysis({x: Facts.extended(x.width, 32, extension)})
    folded = smeared = x
    for shift in (1, 2, 4, 8, 16):
        folded, smeared = folded ^ magic.lshr(folded, shift), smeared | magic.lshr(smeared, shift)
    count = x
    for shift, stripes in zip(
        (1, 2, 4, 8, 16), (0x55555555, 0x33333333, 0x0F0F0F0F, 0xFF00FF, 0xFFFF), strict=True
    ):
        count = (count & stripes) + (magic.lshr(count, shift) & stripes)
    assert alternatives(count, analysis, costs) == [apply("popcount", x)]
    assert alternatives(folded & 1, analysis, costs) == [apply("popcount", x) & 1]
    forms = alternatives(smeared, analysis, costs)
    assert not wrong(smeared, forms, x, probes(0, mask(32), 3))
    assert "clz" in repr(forms[0])


def test_a_test_for_a_zero_byte_is_recognized():
    text = "((0x0101010101010100 - x | x) & 0x8080808080808080) != 0x8080808080808080"
    assert reduced("rv64im_zbb", text, 64, "") == 2


def test_size_keeps_a_divide_instruction():
    assert reduced("rv32imc", "udiv(x, 7)", 32, "", "size") is None


def test_a_wrong_candidate_is_never_offered(monkeypatch):
    monkeypatch.setattr(division, "quotients", lambda x, *_: [apply("mulhu", x, 2**32 // 1237 + 1)])
    assert reduced("rv32im", "udiv(x, 1237)", 32, "") is None


@pytest.mark.parametrize(("march", "width"), [("rv32im", 64), ("rv32im", 48), ("rv64im", 128)])
@pytest.mark.parametrize("op", ["udiv", "urem", "sdiv", "srem"])
def test_wide_division_leaves_only_word_divisions(march, width, op):
    target, x = parse_target(march, None), var("x", width)
    for d in (1, 5, 7, 60, 16, -8, -1000, 10**9, 10**12):
        term = apply(op, x, d)
        form = wide_division(term, target, Options())
        assert all(each.width == target.xlen for each in postorder([form]) if each.op[1:] in ("div", "rem"))
        assert not wrong(term, [form], x, probes(-(1 << width - 1), mask(width), abs(d)))


def test_wide_division_is_left_to_libgcc_where_that_is_better():
    term = apply("udiv", var("x", 64), 10)
    assert wide_division(term, parse_target("rv32im", None), Options("size")) is None
    assert wide_division(term, parse_target("rv32i", None), Options()) is None
    assert wide_division(term, parse_target("rv32im", None), Options("size", constant_time=True))
