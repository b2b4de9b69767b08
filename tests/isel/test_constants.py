from dataclasses import replace
from random import Random

import pytest

from rvopt.isel.constants import build, derive
from rvopt.isel.meaning import meaning_of
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.table import read_custom
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.term import mask, postorder, signed
from tests.support import tools


def costs_for(march, objective="speed"):
    return Costs(parse_target(march, None), Options(objective))


def value_of(term, costs):
    return evaluate(meaning_of(term, costs.target), {})


def length(term):
    return sum(not each.is_const for each in postorder([term]))


def structured_values(count, xlen):
    """Short numbers that are shifted, rotated, repeated or have bits flipped, and dense ones."""
    random = Random(1)
    for _ in range(count):
        short, at = signed(random.getrandbits(32), random.choice([6, 12, 20, 32])), random.randrange(xlen)
        word = short & mask(xlen)
        yield mask(xlen) & random.choice(
            [
                random.getrandbits(xlen),
                (short << at) + random.choice([0, 5, 0x17FF]),
                word << at | word >> xlen - at,
                short * random.choice([3, 5, 9, 2**32 + 1]),
                short ^ 1 << at ^ 1 << random.randrange(xlen),
                (word << at & mask(xlen)) >> random.randrange(30),
            ]
        )


EDGES = [0, 1, 2047, 2048, -2048, -2049, 0x7FFFF800, 0x7FFFFFFF, 1 << 31, 0xFFFFFFFF, -1, 1 << 63, mask(63)]


@pytest.mark.parametrize("march", ["rv32i", "rv32imc_zbs", "rv64i", "rv64imc_zba_zbb_zbs_zbkb"])
@pytest.mark.parametrize("objective", ["speed", "size"])
def test_every_way_gives_the_value(march, objective):
    costs = costs_for(march, objective)
    xlen = costs.target.xlen
    for value in [*(edge & mask(xlen) for edge in EDGES), *structured_values(30, xlen)]:
        assert {value_of(term, costs) for term in build(value, costs)} == {value}


@pytest.mark.parametrize("extensions", [[], ["zba"], ["zbs"], ["zba", "zbb", "zbs", "zbkb"]])
def test_no_way_is_longer_than_llvms(extensions):
    costs, values = costs_for("_".join(["rv64i", *extensions])), [v for v in structured_values(80, 64) if v]
    source = "".join(f"li a0, {signed(value, 64)}\necall\n" for value in values)
    listing = tools.run(
        "llvm-mc", "-triple=riscv64", "-mattr=" + ",".join(f"+{e}" for e in extensions), stdin=source
    )
    theirs = [sum("a0" in line for line in part.splitlines()) for part in listing.split("ecall")[:-1]]
    ours = [length(build(value, costs)[0]) for value in values]
    assert [hex(v) for v, a, b in zip(values, ours, theirs, strict=True) if a > b] == []
    assert sum(ours) < sum(theirs)


@pytest.mark.parametrize(
    ("march", "value", "instructions"),
    [
        ("rv64i", 0x5555555555555555, 4),
        ("rv64i", 0x00FF00FF00FF00FF, 4),
        ("rv64i", 0xFFFFFFFF, 2),
        ("rv64i_zbb", 0xFFFF9BEFFFFFFFFF, 2),
        ("rv64i_zbkb", 0x1234567812345678, 3),
        ("rv64i_zbs", 1 << 40, 1),
    ],
)
def test_known_short_ways(march, value, instructions):
    assert length(build(value, costs_for(march))[0]) == instructions


def test_size_prefers_instructions_that_compress():
    assert repr(build(0x7FFFFFFF, costs_for("rv32ic", "size"))[0]) == "rv.srli(rv.addi(0, -1), 1)"


def test_a_users_instruction_is_used_for_what_it_does(tmp_path):
    path = tmp_path / "isa.toml"
    path.write_text(
        '[[instruction]]\nname = "join"\nformat = "R"\nopcode = 0x0b\nfunct3 = 0\nfunct7 = 0\n'
        'semantics = "rs1 << 32 | rs2 & 0xffffffff"\n'
    )
    target = parse_target("rv64i", None)
    costs = Costs(replace(target, custom=read_custom(path, target)), Options())
    term = build(0x1234567800007000, costs)[0]
    assert (term.op, length(term), value_of(term, costs)) == ("rv.join", 4, 0x1234567800007000)


def test_the_masks_of_a_bit_count_come_from_one_another():
    costs, masks = costs_for("rv64im"), [mask(64) // divisor for divisor in (3, 5, 17, 255)]
    ways = derive(masks, costs)
    assert [length(ways[value][0]) for value in masks] == [2, 2, 2, 2]


@pytest.mark.parametrize("march", ["rv32im", "rv64imc_zba_zbb_zbs"])
def test_derived_ways_give_their_value_and_do_not_need_it(march):
    costs = costs_for(march)
    ones = mask(costs.target.xlen)
    seeds = list(structured_values(8, costs.target.xlen))
    values = seeds + [v & ones for seed in seeds for v in (seed + 77, ~seed, seed << 5, seed ^ seeds[0])]
    ways = derive(values, costs)
    assert len(ways) > 15
    for value, terms in ways.items():
        for term in terms:
            assert value_of(term, costs) == value
            assert all(
                arg.value != value
                for each in postorder([term])
                for arg in each.args
                if arg.is_const and value > 1 << 20
            )
