"""Runs clang as the front end for C."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from rvopt.frontend.clang.cc1 import AS_TEXT, UNREAD_ASSEMBLY
from rvopt.frontend.clang.driver import find_clang, target_headers
from rvopt.frontend.clang.middle_end import make_ir
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.errors import InputError


def clang_flags(target: Target, objective: str, level: int) -> list[str]:
    """How C is compiled for this target."""
    return [
        f"--target=riscv{target.xlen}-unknown-elf",
        f"-march={target.march}",
        f"-mabi={target.abi}",
        {"medlow": "-mcmodel=medlow", "medany": "-mcmodel=medany", "pic": "-fPIC"}[target.code_model],
        "-O0" if not level else "-Oz" if objective == "size" else "-O2",
        "-fomit-frame-pointer",  # clang keeps one at -O0, which nobody asked for.
        # rvopt selects for the vectors that the source has. Those that clang makes are mostly scalable.
        "-fno-vectorize",
        "-fno-slp-vectorize",
        *target_headers(target.abi),
    ]


def run_clang(
    path: Path, flags: Sequence[str], options: Sequence[str], ir: bytes | None = None
) -> tuple[bytes, str]:
    """What clang writes, and its warnings. `options` are for `-cc1`, and `ir` takes the file's place."""
    name = os.path.join(".", path) if str(path).startswith(("-", "@")) else str(path)
    command = [find_clang(), *flags, *(word for option in options for word in ("-Xclang", option))]
    source = ["c", name] if ir is None else ["ir", "-", "-Qunused-arguments"]
    command += ["-c", "-emit-llvm", "-o", "-", "-x", *source]
    done = subprocess.run(command, capture_output=True, input=ir or b"", check=False)
    if UNREAD_ASSEMBLY in done.stderr and AS_TEXT not in options:
        return run_clang(path, flags, (*options, AS_TEXT), ir)
    said = done.stderr.decode(errors="replace").strip()
    if done.returncode or not done.stdout:  # The status is lost in a host that ignores SIGCHLD.
        raise InputError(f"{path}: clang cannot compile this:\n{said}")
    return done.stdout, said


def c_to_ir(path: Path, flags: Sequence[str], constant_time: bool = False) -> tuple[bytes, str]:
    """The bitcode, and clang's warnings."""
    warnings = []

    def run(options: Sequence[str], ir: bytes | None) -> bytes:
        output, said = run_clang(path, flags, options, ir)
        warnings.append(said)
        return output

    bitcode, more = make_ir(run, str(path), constant_time)
    return bitcode, "\n".join(filter(None, [*warnings, *more]))
