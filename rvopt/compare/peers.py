"""The other compilers. Each makes an object for rvopt's target and objective."""

from __future__ import annotations

import multiprocessing
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rvopt.emit.assembly import assembler_extensions
from rvopt.frontend.clang.driver import find_clang
from rvopt.frontend.clang.run import clang_flags
from rvopt.frontend.llvm.types import RISCV_LAYOUTS
from rvopt.isel.riscv.extensions import in_canonical_order, without_implied
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.errors import InputError
from rvopt.settings import Settings
from rvopt.support.processes import end_with

GCC_NAMES = tuple(
    f"riscv{xlen}-{system}-gcc"
    for xlen in (64, 32)
    for system in ("unknown-elf", "linux-gnu", "unknown-linux-gnu")
)
NO_OUTLINING = "-enable-machine-outliner=never"  # Code moved out of a function would escape its price.
# What in IR would override the target, or hold the code generator back.
_OVERRIDES = re.compile(r' (?:"(?:target-features|target-cpu|tune-cpu)"="[^"]*"|optnone(?= ))')


@dataclass(frozen=True)
class PeerJob:
    ir: str
    c_file: Path | None
    target: Target
    settings: Settings


@dataclass(frozen=True)
class Peer:
    version: Callable[[], str]
    compile: Callable[[PeerJob], bytes]


def triple(target: Target) -> str:
    return f"riscv{target.xlen}-unknown-elf"


def features(target: Target) -> str:
    return ",".join(
        f"+{name}"
        for name in in_canonical_order(without_implied(target.extensions, target.xlen))
        if name != "i"
    )


def module_header(target: Target) -> str:
    return f'target datalayout = "{RISCV_LAYOUTS[target.xlen]}"\ntarget triple = "{triple(target)}"\n'


def _retargeted(job: PeerJob) -> str:
    def line(text: str) -> str:
        if text.startswith("attributes #"):
            return _OVERRIDES.sub("", text).replace("{ }", '{ "none" }')
        return re.sub(r'^(!\d+ = !\{i32 \d+, !")(target-abi|riscv-isa)"', r'\1was-\2"', text)

    kept = (line(text) for text in job.ir.split("\n") if not text.startswith("target "))
    return module_header(job.target) + "\n".join(kept)


def _llvm_version() -> str:
    from llvmlite import binding

    return f"LLVM {binding.llvm_version_info[0]}"


def _llvm(job: PeerJob) -> bytes:
    """LLVM's code generator alone. It aborts on some input, so it runs in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), end_with, (os.getpid(),)) as pool:
        try:
            return pool.submit(_generate, _retargeted(job), job.target, job.settings.objective).result()
        except (BrokenProcessPool, RuntimeError) as error:
            raise InputError(f"LLVM cannot compile this for {job.target.march}") from error


def _generate(ir: str, target: Target, objective: str) -> bytes:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.set_option("", NO_OUTLINING)
    module = binding.parse_assembly(ir)
    for function in module.functions:
        if objective == "size" and not function.is_declaration:
            function.add_function_attribute("minsize")
            function.add_function_attribute("optsize")
    machine = binding.Target.from_triple(triple(target)).create_target_machine(
        f"generic-rv{target.xlen}",
        features(target),
        opt=3,
        reloc="pic" if target.code_model == "pic" else "static",
        codemodel="medium" if target.code_model == "medany" else "small",
        abiname=target.abi,
    )
    return bytes(machine.emit_object(module))


def _run(program: str, flags: list[str], job: PeerJob) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, output = job.c_file or Path(folder, "input.ll"), Path(folder, "output.o")
        if job.c_file is None:
            source.write_text(_retargeted(job), encoding="utf-8")
        language = "c" if job.c_file else "ir"
        command = [program, *flags, *job.settings.clang_flags, "-w", "-c", "-o", str(output), "-x", language]
        done = subprocess.run([*command, source.absolute()], capture_output=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise InputError(f"{Path(program).name} cannot compile this:\n{said}")
        return output.read_bytes()


@cache
def _version(program: str) -> str:
    return (
        subprocess.run([program, "-dumpversion"], capture_output=True, text=True).stdout.strip().split(".")[0]
    )


def _clang(job: PeerJob) -> bytes:
    flags = [*clang_flags(job.target, job.settings.objective, level=2), "-mllvm", NO_OUTLINING]
    return _run(find_clang(), flags if job.c_file else [*flags, "-Xclang", "-disable-llvm-passes"], job)


def _find_gcc() -> str:
    chosen = os.environ.get("RVOPT_GCC")
    for name in [chosen] if chosen else GCC_NAMES:
        if path := shutil.which(name):
            return path
    raise InputError(
        f"{chosen or GCC_NAMES[0]} is not on the path: install it, or name a RISC-V GCC in RVOPT_GCC"
    )


def _gcc(job: PeerJob) -> bytes:
    if job.c_file is None:
        raise InputError("GCC takes C, not LLVM IR")
    program, target = _find_gcc(), job.target
    if int(_version(program)) < 14:  # It refuses the names of Zicond and of other late extensions.
        target = Target(
            target.xlen,
            assembler_extensions(target) | set("c" * target.has("zca")),
            target.abi,
            target.code_model,
        )
    shared = clang_flags(target, job.settings.objective, level=2)
    flags = [flag.replace("-Oz", "-Os") for flag in shared if flag.startswith(("-m", "-O", "-i", "-fPIC"))]
    return _run(program, [*flags, "-fno-ipa-icf"], job)  # Or a function may be just a jump to its twin.


PEERS = {
    "llvm": Peer(_llvm_version, _llvm),
    "clang": Peer(lambda: f"clang {_version(find_clang())}", _clang),
    "gcc": Peer(lambda: f"GCC {_version(_find_gcc())}", _gcc),
}
