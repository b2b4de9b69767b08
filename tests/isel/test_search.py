"""The window search: what it must find, that all it returns is right, and its cache."""

import os
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from rvopt.isel import memo
from rvopt.isel.meaning import meaning_of
from rvopt.isel.region import Root
from rvopt.isel.riscv.costs import UNIT, Costs
from rvopt.isel.riscv.table import read_custom
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.isel.search import SearchReport, improve, synthesis
from rvopt.isel.search.driver import meanings_for
from rvopt.isel.search.minimal import minimality
from rvopt.isel.search.opcodes import opcodes_of
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.rule import parse_rules
from rvopt.rewrite.term import Term, const, mask, postorder, var, variables
from rvopt.verify.goal import UNDECIDED

RICH32, RICH64 = "rv32imc_zba_zbb_zbs_zbkb_zicond", "rv64imc_zba_zbb_zbs_zbkb_zicond"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RVOPT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(memo, "_remembered", {})


def costs_for(march, level=2, **options):
    return Costs(parse_target(march), Options(level=level, **options))


def machine(text, width):
    """`add(x, slli(y, 2))` as a machine term."""
    words = text.replace("(", "( ").split()
    text = " ".join(f"rv.{word}" if word.endswith("(") else word for word in words)
    return parse_rules(f"rule it: {text} => 0", "test", {})[0].at(width).left


def narrow(width, **bits):
    return {var(name, width): Facts.extended(width, count, "zext") for name, count in bits.items()}


def edge_values(rng, width, count):
    kinds = [
        lambda: rng.getrandbits(width),
        lambda: rng.randrange(-3, 4),
        lambda: rng.getrandbits(rng.randrange(1, width)),
        lambda: (1 << rng.randrange(width)) - rng.randrange(2),
        lambda: -(1 << rng.randrange(width)),
    ]
    return [rng.choice(kinds)() & mask(width) for _ in range(count)]


def assert_agree(roots, before, after, known, target):
    rng, inputs = random.Random(1), variables(*before)
    program = Program([meaning_of(term, target) for term in (*before, *after)], inputs)
    for _ in range(200):
        values = edge_values(rng, target.xlen, len(inputs))
        values = [
            value & ~known[term].zeros if term in known else value
            for term, value in zip(inputs, values, strict=True)
        ]
        results = program(*values)
        for root, old, new in zip(roots, results, results[len(roots) :], strict=False):
            assert (old ^ new) & root.demanded == 0, (before, after, values)


def searched(texts, costs, known=None, use="value", demanded=-1, **more):
    terms = [machine(text, costs.target.xlen) for text in texts.split(";")]
    roots, known = [Root(term, use, demanded) for term in terms], known or {}
    found = improve(roots, terms, Analysis(known), costs, **more)
    if found:
        assert_agree(roots, terms, found, known, costs.target)
    return found


def cycles(terms, costs):
    return round(costs.total(terms) / UNIT)


@pytest.mark.parametrize("march", [RICH32, RICH64])
def test_arrays_agree_with_the_evaluator_on_every_instruction(march):
    costs, rng = costs_for(march), random.Random(2)
    forms = opcodes_of(meanings_for(costs))
    for form in forms:
        columns = [edge_values(rng, costs.target.xlen, 150) for _ in form.operands]
        if form.field:
            least = -form.field.signed << form.field.bits - 1
            columns[-1] = [
                (least + rng.getrandbits(form.field.bits)) & mask(costs.target.xlen) for _ in range(150)
            ]
        program = Program(
            [meaning_of(Term(f"rv.{form.name}", costs.target.xlen, tuple(form.operands)), costs.target)],
            form.operands,
        )
        expected = [program(*values)[0] for values in zip(*columns, strict=True)]
        assert form.run(*map(forms.words.array, columns)).tolist() == expected, form.name


@pytest.mark.parametrize(
    ("march", "level", "text", "bits", "best"),
    [
        ("rv32i", 2, "andi(or(x, y), 1)", {"x": 1, "y": 1}, 1),
        ("rv32i", 2, "and(sltiu(x, 1), sltiu(y, 1000))", {}, 2),
        ("rv32i", 2, "addi(xori(sltiu(x, 100), 1), 4)", {}, 2),
        ("rv32i", 2, "and(sltiu(addi(x, -10), 90), sltiu(addi(x, -50), 90))", {}, 2),
        ("rv32im", 2, "srli(mul(x, addi(lui(13), -819)), 19)", {"x": 16}, 4),
        ("rv32i", 3, "and(x, xori(sll(addi(0, -1), y), -1))", {}, 3),
        ("rv32i", 3, "or(and(y, lui(0x80000)), srli(slli(x, 1), 1))", {}, 4),
        (RICH32, 2, "or(sltiu(x, 1), sltiu(y, 1))", {}, 2),
        (RICH64, 2, "sll(x, andi(y, 31))", {"x": 1, "y": 5}, 1),
        (RICH64, 2, "add.uw(y, slli(srli(x, 32), 32))", {}, 2),
        (RICH64, 3, "or(czero.nez(sub(0, y), x), czero.eqz(y, x))", {}, 3),
    ],
)
def test_finds_the_shorter_sequence(march, level, text, bits, best):
    costs = costs_for(march, level)
    assert cycles(searched(text, costs, narrow(costs.target.xlen, **bits)), costs) == best


def test_only_demanded_bits_must_agree():
    costs, text = costs_for("rv32i"), "add(andi(x, 255), y)"
    assert searched(text, costs) is None
    assert cycles(searched(text, costs, demanded=255), costs) == 1


def test_a_value_that_another_root_needs_is_free():
    costs = costs_for("rv32i")
    assert cycles(searched("sub(x, y); addi(add(xori(y, -1), x), 2)", costs), costs) == 2


def test_instructions_that_stay_alive_are_no_saving():
    assert searched("xori(sltiu(x, 100), 1); addi(xori(sltiu(x, 100), 1), 4)", costs_for("rv32i")) is None


def test_a_test_may_become_another_branch():
    (found,) = searched("bne(xori(sltu(x, y), 1), 0)", costs_for("rv32i"), use="test")
    assert found is machine("bgeu(x, y)", 32)


def test_a_pick_may_go():
    costs = costs_for("rv32i")
    (found,) = searched("pick(beq(x, addi(0, 255)), x, addi(x, 1))", costs, narrow(32, x=8))
    assert cycles([found], costs) == 2


def test_work_that_leaves_a_loop_is_not_traded_for_work_inside():
    text, costs = "and(x, addi(lui(16), -1))", costs_for("rv32i")
    assert searched(text, costs)
    assert searched(text, costs, invariant=frozenset()) is None


def test_size_is_counted_in_bytes():
    text = "add(slli(add(slli(x, 2), x), 3), add(slli(x, 2), x))"
    assert searched(text, costs_for("rv32im")) is None
    assert searched(text, costs_for("rv32im", objective="size"))[0].op == "rv.mul"


def test_a_sequence_that_fails_on_one_input_is_refuted():
    # No test vector is likely to hit the one input whose product is this number.
    rare = "sltiu(xori(xor(srli(mul(x, addi(lui(0x9e378), -1615)), 1), x), 77), 1)"
    found = searched(f"or({rare}, y)", costs_for("rv32im"))
    assert found is None or var("x", 32) in variables(*found)


def test_an_undecided_winner_is_not_used(monkeypatch):
    monkeypatch.setattr(synthesis, "prove", lambda *_, **__: UNDECIDED)
    assert searched("and(sltiu(x, 1), sltiu(y, 1000))", costs_for("rv32i")) is None


def test_custom_instructions_take_part(tmp_path):
    path = tmp_path / "custom.toml"
    path.write_text(
        """
        [[instruction]]
        name = "blend"
        format = "R4"
        opcode = 0x0b
        funct3 = 0
        funct2 = 0
        semantics = "rs1 & ~rs3 | rs2 & rs3"

        [[instruction]]
        name = "mean"
        format = "R"
        opcode = 0x0b
        funct3 = 1
        funct7 = 0
        semantics = "low(lshr(widez(rs1) + widez(rs2), 1))"
        """
    )
    target = parse_target("rv32i")
    costs = Costs(replace(target, custom=read_custom(path, target)), Options())
    assert searched("xor(and(xor(x, y), z), x)", costs) == [machine("blend(x, y, z)", 32)]
    assert searched("add(and(x, y), srli(xor(x, y), 1))", costs)[0].op == "rv.mean"


def random_block(rng, costs):
    width = costs.target.xlen
    likely = [
        "add",
        "sub",
        "and",
        "or",
        "xor",
        "sltu",
        "slt",
        "addi",
        "andi",
        "xori",
        "ori",
        "sltiu",
        "slli",
        "srli",
        "srai",
    ]
    values = [var(name, width) for name in "xyz"]
    for _ in range(rng.randrange(4, 16)):
        row = costs.available[rng.choice(likely if rng.random() < 0.8 else list(costs.available))]
        if "rs1" not in row.operands or row.latency > 1:
            continue
        operands = [rng.choice(values[-4:] if rng.random() < 0.7 else values) for _ in row.operands]
        if row.immediate:
            numbers = [each for each in (1, -1, 2, 8, 24, 31, 255, -16) if row.immediate.holds(each)]
            operands[-1] = const(rng.choice(numbers), width)
        values.append(Term(f"rv.{row.name}", width, tuple(operands)))
        if rng.random() < 0.1:
            branch = Term(rng.choice(["rv.beq", "rv.blt", "rv.bgeu"]), width, tuple(rng.sample(values, 2)))
            values.append(Term("rv.pick", width, (branch, *rng.sample(values, 2))))
    terms = [*rng.sample(values, rng.randrange(3)), values[-1]]
    roots = [Root(term, demanded=rng.choice([-1, -1, 1, 255, 0xFFFF])) for term in terms]
    return roots, terms, narrow(width, **{name: rng.choice([1, 8, width, width]) for name in "xyz"})


def check_random_block(seed, costs):
    roots, terms, known = random_block(random.Random(seed), costs)
    report = SearchReport()
    found = improve(roots, terms, Analysis(known), costs, report=report)
    if found:
        assert_agree(roots, terms, found, known, costs.target)
        assert costs.total(found) < costs.total(terms)
        for count in range(len(roots)):
            assert set(variables(found[count])) <= set(variables(*terms[: count + 1]))
        for term in postorder(found):
            branches = [
                place for place, arg in enumerate(term.args) if arg.op in meanings_for(costs).branches
            ]
            assert branches == [0] * (term.op == "rv.pick")
    return found, report


@pytest.mark.parametrize(
    ("march", "level", "objective", "count"),
    [
        ("rv32im", 2, "speed", 60),
        ("rv32imc", 2, "size", 30),
        (RICH64, 2, "speed", 40),
        (RICH32, 3, "speed", 6),
    ],
)
def test_random_blocks_stay_right_and_in_order(march, level, objective, count):
    costs = costs_for(march, level, objective=objective)
    assert sum(bool(check_random_block(seed, costs)[0]) for seed in range(count)) > count // 3


def outcome():
    memo._remembered.clear()
    found = [check_random_block(seed, costs_for("rv32im")) for seed in range(8)]
    return repr(
        [([each.op for each in postorder(terms or [])], terms, report.summary()) for terms, report in found]
    )


def test_a_warm_cache_gives_the_same_without_searching(monkeypatch):
    cold = outcome()
    monkeypatch.setattr(synthesis, "search_window", None)
    assert outcome() == cold


def test_a_cache_that_cannot_be_written_or_is_off_changes_nothing(tmp_path, monkeypatch):
    cold = outcome()
    (tmp_path / "file").write_text("")
    for place in (str(tmp_path / "file"), ""):
        monkeypatch.setenv("RVOPT_CACHE", place)
        assert outcome() == cold


def test_runs_at_once_agree_and_leave_a_sound_cache(monkeypatch):
    command = [sys.executable, "-c", "from tests.isel import test_search; print(test_search.outcome())"]
    runs = [
        subprocess.Popen(
            command,
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
            text=True,
        )
        for seed in "123"
    ]
    assert {run.communicate()[0].strip() for run in runs} == {outcome()}


def verdict(text, march="rv32im", **options):
    costs = costs_for(march, 3, **options)
    term = machine(text, costs.target.xlen)
    return minimality([Root(term)], [term], Analysis({}), costs).status


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("sub(x, srli(y, 9))", "minimal"),
        ("addi(lui(0x12345), 1)", "minimal"),
        ("sll(x, sub(addi(0, 16), y))", "minimal"),
        ("addi(addi(x, 2047), 1)", "minimal"),
        ("addi(addi(x, 2046), 1)", "not minimal"),
        ("xor(xor(x, y), y)", "not minimal"),
        ("sub(x, sub(0, y))", "not minimal"),
        ("add(mul(x, y), x)", "not tried"),
        ("pick(blt(x, y), x, y)", "not tried"),
    ],
)
def test_minimal_only_where_nothing_cheaper_exists(text, status):
    assert verdict(text) == status


def test_a_spent_budget_proves_nothing_minimal(monkeypatch):
    monkeypatch.setattr("rvopt.isel.search.minimal.BUDGET", 1)
    assert verdict("sll(x, sub(addi(0, 16), y))") == "undecided"


def test_hot_code_gets_two_results_improved_together():
    # Each can do without the first sum, but it dies only if both do.
    pair, costs = "addi(addi(x, 1), 5); sltiu(addi(addi(x, 1), 9), 7)", costs_for("rv32i")
    assert searched(pair, costs) is None
    assert cycles(searched(pair, costs, frequency=100), costs) == 3
