"""C programs that lean on each part of lowering print what clang's builds of them print."""

import pytest

from tests.support.native import SOURCES, Toolchain

CASES = [
    ("control", "rv32imc", "-O2", {"level": 1}),
    ("control", "rv64im_zba_zbb", "-O0", {"level": 0, "code_model": "pic"}),
    ("memory", "rv32em", "-Oz", {"level": 0, "objective": "size", "code_model": "medany"}),
    ("memory", "rv64imc", "-O2", {"level": 1}),
    ("memory", "rv64im", "-O1", {"level": 0, "code_model": "medany"}),
    ("loops", "rv32im", "-O2", {"level": 2}),
    ("loops", "rv64imc_zba", "-O2", {"level": 1}),
    ("division", "rv32im", "-O1", {"level": 0}),
    ("division", "rv64im", "-O1", {"level": 0}),
]


@pytest.mark.parametrize(("name", "march", "front_end", "settings"), CASES)
def test_program_agrees_with_clang(tmp_path, name, march, front_end, settings):
    toolchain, source = Toolchain(tmp_path, march), SOURCES / f"{name}.c"
    expected = toolchain.output(toolchain.clang(source, "-DREFERENCE"))
    assert len(expected) > 5
    assert toolchain.output(toolchain.rvopt(source, front_end, **settings)) == expected
