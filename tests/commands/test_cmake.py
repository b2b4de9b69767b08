"""The CMake example, booted on QEMU's virt machine."""

import os
import sys
import tomllib

import pytest

from tests.support import tools


@pytest.fixture
def rvopt_cc(tmp_path, monkeypatch):
    """The command on the path, as an installer would make it for this checkout."""
    scripts = tomllib.loads((tools.ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts["rvopt-cc"].split(":")
    command = tmp_path / "rvopt-cc"
    command.write_text(f"#!{sys.executable}\nimport sys, {module}\nsys.exit({module}.{function}())\n")
    command.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("build_type", "flags"), [("Debug", "-g"), ("MinSizeRel", "-Os"), ("MinSizeRel", "-Oz -flto")]
)
def test_tasks_run_on_the_virt_machine(rvopt_cc, tmp_path, build_type, flags):
    for name in "clang", "ld.lld", "make", "qemu-system-riscv32":
        tools.tool(name)
    source, build = tools.ROOT / "examples" / "tasks", tmp_path / "build"
    options = f"-DCMAKE_BUILD_TYPE={build_type}", f"-DCMAKE_C_FLAGS_{build_type.upper()}={flags}"
    said = tools.run("cmake", "-S", source, "-B", build, "--toolchain", "rvopt.cmake", *options)
    assert "The C compiler identification is Clang" in said
    assert "The ASM compiler identification is Clang" in said
    assert "Detecting C compiler ABI info - done" in said
    printed = tools.run("cmake", "--build", build, "--target", "run", stdin="")
    assert "floating point: ok\natomics: ok\ninterrupts: ok\n" in printed
