"""Finds clang, and asks its driver for the commands of a build."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import gettempdir

from rvopt.rewrite.errors import InputError

_READABLE = 22  # The version of LLVM that reads the IR. A later clang may write what it cannot.
_VERSIONS = (*range(_READABLE - 1, 10, -1), *range(_READABLE + 1, _READABLE + 10))
_PICOLIBC = "/usr/lib/picolibc/riscv64-unknown-elf/include"
_LINUX, _LINUX_ABI = "--target=riscv64-linux-gnu", "lp64d"
_WORD = r'"((?:[^"\\]|\\.)*)"'
_COMMAND = re.compile(rf"^(?: {_WORD})+\n", re.M | re.S)
_BANNER = re.compile(
    r"^(.*clang version |(Target|Thread model|InstalledDir|Build config|Configuration file): | \(in-).*\n",
    re.M,
)


def find_clang() -> str:
    if chosen := os.environ.get("RVOPT_CLANG"):
        if path := shutil.which(chosen):
            return path
        raise InputError(f"RVOPT_CLANG is {chosen!r}, which is not a program")
    for name in (f"clang-{_READABLE}", "clang", *(f"clang-{version}" for version in _VERSIONS)):
        if path := shutil.which(name):
            return path
    raise InputError("C needs clang, and there is none on the path: install it, or name it in RVOPT_CLANG")


def find_tool(name: str) -> str:
    """One of LLVM's, best of clang's own version."""
    beside = str(Path(find_clang()).resolve().parent)
    if path := shutil.which(name, path=beside) or shutil.which(f"{name}-{_READABLE}") or shutil.which(name):
        return path
    raise InputError(f"-flto needs {name}, and there is none beside clang or on the path")


def library_headers() -> list[str]:
    """Debian's bare-metal C library, if it is there, and with it the host's portable libraries."""
    return [f"-idirafter{_PICOLIBC}", "-idirafter/usr/include"] if os.path.isdir(_PICOLIBC) else []


@dataclass(frozen=True)
class BuildPlan:
    commands: list[list[str]]
    notes: str  # The driver's own warnings and errors.
    failed: bool


def make_plan(clang: list[str], folder: str) -> BuildPlan:
    """Temporary files will go in `folder`."""
    done = subprocess.run(
        [clang[0], "-###", *clang[1:]],
        capture_output=True,
        stdin=subprocess.DEVNULL,
        env=os.environ | {"TMPDIR": folder},
        check=False,
    )
    text = os.fsdecode(done.stderr)
    commands = [
        [re.sub(r"\\(.)", r"\1", word) for word in re.findall(_WORD, command[0], re.S)]
        for command in _COMMAND.finditer(text)
    ]
    notes = _BANNER.sub("", _COMMAND.sub("", text))
    return BuildPlan(commands, notes, bool(done.returncode) or "error: " in notes)


def expand_response_files(words: list[str], within: tuple[str, ...] = ()) -> list[str]:
    """With the words of each `@FILE`, to look at. clang reads the files itself, and reports their faults."""
    expanded: list[str] = []
    for word in words:
        inner = [word]
        if word.startswith("@") and word not in within and os.path.isfile(word[1:]):
            with suppress(OSError, ValueError):
                listed = shlex.split(Path(word[1:]).read_text("utf-8-sig", "surrogateescape"))
                inner = expand_response_files(listed, (*within, word))
        expanded += inner
    return expanded


def _last_value(words: list[str], prefix: str) -> str:
    return next((word.partition("=")[2] for word in words[::-1] if word.startswith(prefix)), "")


@cache
def target_headers(abi: str) -> tuple[str, ...]:
    """Options by which clang, for bare metal, searches the headers that `default_target` gives this ABI."""
    if abi == _LINUX_ABI:
        plan = make_plan([find_clang(), _LINUX, "-nobuiltininc", "-E", "-x", "c", os.devnull], gettempdir())
        pairs = (pair for command in plan.commands for pair in pairwise(command))
        folders = [folder for option, folder in pairs if re.fullmatch("-internal.*-isystem", option)]
        if any("riscv64" in each and os.path.isfile(f"{each}/stdio.h") for each in folders):
            return tuple(f"-idirafter{each}" for each in folders)
    return tuple(library_headers())


def default_target(words: list[str]) -> list[str]:
    """Without a triple: Linux for the one ABI that its C library is built for, and otherwise bare metal."""
    if any(word == "-target" or word.startswith("--target=") for word in words):
        return []
    abi = _last_value(words, "-mabi=")
    march = _last_value(words, "-march=")
    if march and not abi and not re.match(r"rv64[a-rt-wy\d]*[gd]|rv[ab]", march):  # rva and rvb are profiles.
        abi = "lp64" if "64" in march.partition("_")[0] else "ilp32"
    if abi in ("", _LINUX_ABI):
        return [_LINUX]
    triple = f"--target=riscv{64 if abi.startswith('lp64') else 32}-unknown-elf"
    if any(word.startswith(("--sysroot", "-nostdinc", "-nostdlibinc")) for word in words):
        return [triple]
    return [triple, "--start-no-unused-arguments", *library_headers(), "--end-no-unused-arguments"]
