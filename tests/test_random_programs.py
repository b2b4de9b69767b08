"""Random expressions in LLVM IR and random programs in C, run on an emulator beside a reference."""

import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rvopt
from rvopt.isel.riscv.target import parse_target
from tests.fuzz import Build, Runner
from tests.support.random_c import RandomProgram
from tests.support.random_floats import RandomFloatFunction
from tests.support.random_programs import RandomFunction, run_and_compare

TARGETS = (
    "rv32i",
    "rv32ec_zmmul",
    "rv32im",
    "rv32imc_zba_zbb_zbs_zbkb_zicond",
    "rv64i",
    "rv64im",
    "rv64imc_zba_zbb_zbs_zbkb_zicond",
)


@pytest.mark.parametrize("seed", range(4))
def test_funnel_shifts_of_an_odd_width_over_a_word(seed):
    function = RandomFunction(random.Random(seed), parse_target("rv32im"), 1)
    function.operand = lambda width: function.variable(width)
    function.result = function.cast(function.funnel(48 << seed % 2), function.result.width)
    run_and_compare(function, rvopt.Settings(march="rv32im", level=0))


@pytest.mark.parametrize("march", TARGETS)
@settings(
    max_examples=8, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    size=st.integers(1, 8),
    seed=st.integers(0, 1 << 32),
    level=st.sampled_from((2, 1, 0)),
    objective=st.sampled_from(("speed", "size")),
)
def test_emitted_bytes_agree_with_the_evaluator(march, size, seed, level, objective):
    function = RandomFunction(random.Random(f"{march} {seed}"), parse_target(march), size)
    run_and_compare(function, rvopt.Settings(march=march, level=level, objective=objective))


@pytest.mark.parametrize("march", ["rv64imfd", "rv32imfdc", "rv32imf", "rv64im_zdinx", "rv32im_zfinx"])
@settings(
    max_examples=5, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    seed=st.integers(0, 1 << 32),
    level=st.sampled_from((2, 1, 0)),
    objective=st.sampled_from(("speed", "size")),
)
def test_floating_point_agrees_with_numpy(march, seed, level, objective):
    function = RandomFloatFunction(random.Random(f"{march} {seed}"), parse_target(march))
    function.run_and_compare(
        rvopt.Settings(march=march, level=level, objective=objective, code_model="medany")
    )


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return Runner(tmp_path_factory.mktemp("random"))


@pytest.mark.parametrize("seed", range(4))
def test_c_programs_print_what_clangs_builds_do(runner, tmp_path, seed):
    march, other = ("rv32im", "rv64imc_zba_zbb_zbs")[:: 1 if seed % 2 else -1]
    (tmp_path / "a.c").write_text(RandomProgram(seed).text)
    builds = [Build(march, 0, 0), Build(march, 2, 2), Build(other, 0, 1 + seed // 2)]
    assert runner.faults(tmp_path / "a.c", builds) == []


@pytest.mark.parametrize(("seed", "march", "level"), [(4, "rv32im", 0), (5, "rv64imc_zba_zbb_zbs", 2)])
def test_c_programs_are_proved(runner, tmp_path, seed, march, level):
    (tmp_path / "a.c").write_text(RandomProgram(seed, 8).text)
    runner.proofs.clear()
    assert runner.faults(tmp_path / "a.c", [Build(march, 0, level, verify=True)]) == []
    assert runner.proofs.keys() == {"proved"}
