import pytest

from rvopt.isel.riscv import tuning
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import Op
from rvopt.isel.riscv.pipeline import Pipeline
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.rewrite.errors import InputError
from rvopt.rewrite.term import var

RV32, RV64 = parse_target("rv32im", None), parse_target("rv64im_zba", None)


def test_built_in_cores_set_their_published_latencies():
    def latencies(core, target, *names):
        costs = Costs(target, Options(latencies=tuning.read(core, target)[0]))
        return [costs.latency(name) for name in names]

    assert latencies("generic", RV32, "mul", "mulhu", "div", "lw", "add") == [3, 3, 20, 2, 1]
    assert latencies("Ibex", RV32, "mul", "mulhu", "div", "lw", "sw") == [3, 4, 38, 2, 2]
    assert latencies("cv32e40p", RV32, "mul", "mulhsu", "remu", "lbu") == [1, 5, 35, 2]
    assert latencies("rocket", RV64, "mulw", "div", "remuw", "lb", "ld") == [4, 33, 34, 3, 2]
    assert "divw" not in dict(tuning.read("rocket", RV32)[0])


def test_a_name_overrides_its_group_in_any_order_case_and_line_ending(tmp_path):
    path = tmp_path / "core.toml"
    path.write_bytes(
        b"\xef\xbb\xbf[Latency]\r\nMULH = 9\r\nmultiply-high = 7\r\nmultiply = 2\r\nadd.uw = 4\r\n"
    )
    expected = {"mul": 2, "mulw": 2, "mulh": 9, "mulhu": 7, "mulhsu": 7, "add.uw": 4}
    assert dict(tuning.read(path, RV64)[0]) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[latency]\nmull = 3", "did you mean 'mul'"),
        ("[latency]\nmul = 0", "from 1 to"),
        ("[latency]\nmul = 2.5", "whole number"),
        ("[latency]\nmul = true", "whole number"),
        ("[latency]\nmul = {}", "whole number"),
        ("[latency]\nmul = 2\nMUL = 3", "twice"),
        ("mul = 3", r"under the line \[latency\]"),
        ("[pipeline]\ntaken = 3", "use taken-branch"),
        ("[pipeline]\njump = -1", "from 0 to"),
        ("latency = 3", "one table"),
        ("", "one table"),
        ("[latency]\nmul 3", "line 2"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, cause):
    path = tmp_path / "core.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=f"core.toml: .*{cause}"):
        tuning.read(path, RV32)


def test_a_file_sets_the_pipeline_and_one_without_it_keeps_the_default(tmp_path):
    path = tmp_path / "core.toml"
    path.write_bytes(b"\xef\xbb\xbf[Pipeline]\r\nTaken-Branch = 0\r\nleast-multiply = 1\r\n")
    assert tuning.read(path, RV32) == ((), Pipeline(taken_branch=0, least_multiply=1))
    path.write_text("[latency]\nmul = 7")
    assert tuning.read(path, RV32) == ((("mul", 7),), Pipeline())


@pytest.mark.parametrize(
    ("core", "cycles"), [("ibex", [2, 1, 1, 3, 1, 38]), ("cv32e40p", [1, 2, 2, 3, 1, 31])]
)
def test_a_trace_costs_what_the_manual_says(core, cycles):
    latencies, pipeline = tuning.read(core, RV32)
    costs = Costs(RV32, Options(latencies=latencies, pipeline=pipeline))
    load, use, jump = Op("lw", 10, (11,), 0), Op("addi", 12, (10,), 1), Op("jalr", 0, (12,), 0)
    assert [
        *map(costs.issue_cycles, (load, use, jump), (None, load, use)),
        costs.leaving_cycles(Op("bne", None, (10, 11), 0), straddles=True),
        costs.leaving_cycles(jump, straddles=False),
        costs.latency_for("divu", 10),
    ] == cycles


def test_an_unknown_core_lists_the_known_ones(tmp_path):
    with pytest.raises(InputError, match=r"unknown core 'ibx'.*cv32e40p, ibex, rocket"):
        tuning.read("ibx", RV32)
    with pytest.raises(InputError, match="No such file"):
        tuning.read(tmp_path / "absent.toml", RV32)


def test_what_the_passes_ask_follows_the_core_and_the_objective():
    def answers(core, objective):
        costs = Costs(RV32, Options(objective, latencies=tuning.read(core, RV32)[0]))
        product = var("x", 32) * var("y", 32)
        return costs.reload_cost, costs.save_cost, costs.scaling_cycles(12), costs.speculation_cycles(product)

    assert answers("generic", "speed") == (2, 3, 3, 3)
    assert answers("generic", "size") == (1, 0.5, 3, 3)
    assert answers("ibex", "speed") == (2, 4, 3, 3)
    assert answers("cv32e40p", "speed") == (2, 3, 1, 1)
