"""`rvopt cc`: clang plans the build, and rvopt takes the place of its code generator in each step."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace

from rewrite.errors import InputError, UnsupportedError
from rvopt.clang import find_clang, library_headers
from rvopt.commands import BAD_INPUT, DONE, UNDECIDED, arguments
from rvopt.output import write_output
from rvopt.settings import Objective, Settings
from rvopt.source import from_ir
from rvopt.workers import processors

_DESCRIPTION = """\
Stand in for clang in a build: clang is the front end and runs the linker, and rvopt is the back end.
Every argument that is not listed here goes to clang."""
_EXAMPLES = """
make CC="rvopt cc"
rvopt cc -march=rv32imc -Os -ffunction-sections -c main.c -o main.o
"""
_SWITCHES = {
    "--no-fallback": "make it an error when rvopt cannot compile a file, instead of giving it to clang",
    "--constant-time": "add no branch, table look-up or divide; implies --no-fallback",
    "--verify": "prove the emitted bytes; implies --no-fallback",
}
_WITH_VALUE = ("--isa", "--rules", "--tune", "--jobs")
_WORD = r'"((?:[^"\\]|\\.)*)"'
_STEP = re.compile(rf"^(?: {_WORD})+\n", re.M | re.S)
_BANNER = re.compile(
    r"^(.*clang version |(Target|Thread model|InstalledDir|Build config|Configuration file): | \(in-).*\n",
    re.M,
)
_GENERATING = ("-emit-obj", "-S")
_VECTORIZING = ("-vectorize-loops", "-vectorize-slp")


def _parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """rvopt's own options, and clang's. The latter are kept from argparse, which would take them apart."""
    parser = arguments.Parser("cc", _DESCRIPTION, _EXAMPLES)
    for switch, meaning in _SWITCHES.items():
        parser.add_argument(switch, action="store_true", help=meaning)
    parser.add_argument("--isa", action="append", default=[], metavar="FILE", help="custom instructions")
    parser.add_argument("--rules", action="append", default=[], metavar="FILE", help="more rules")
    parser.add_argument("--tune", metavar="CORE", help="latencies: a core's name, or a TOML file")
    parser.add_argument("--jobs", type=int, default=processors(), metavar="N", help="processes for each file")
    own: list[str] = []
    others: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        is_own = word.partition("=")[0] in (
            *_SWITCHES,
            *_WITH_VALUE,
            "--help",
            "-h",
        ) and not before.startswith("-X")
        (own if is_own or (before in _WITH_VALUE and own[-1:] == [before]) else others).append(word)
    return parser.parse_args(own), others


def _last_value(words: list[str], *prefixes: str) -> str:
    return next((word.partition("=")[2] for word in words[::-1] if word.startswith(prefixes)), "")


def _defaults(words: list[str]) -> list[str]:
    """Without a triple: Linux for the one ABI that its C library is built for, and otherwise bare metal."""
    if any(word == "-target" or word.startswith("--target=") for word in words):
        return []
    abi = _last_value(words, "-mabi=")
    march = _last_value(words, "-march=")
    if march and not abi and not re.match(r"rv64[a-rt-wy\d]*[gd]|rv[ab]", march):  # rva and rvb are profiles.
        abi = "lp64" if "64" in march.partition("_")[0] else "ilp32"
    if abi in ("", "lp64d"):
        return ["--target=riscv64-linux-gnu"]
    triple = f"--target=riscv{64 if abi.startswith('lp64') else 32}-unknown-elf"
    if any(word.startswith(("--sysroot", "-nostdinc", "-nostdlibinc")) for word in words):
        return [triple]
    return [triple, "--start-no-unused-arguments", *library_headers(), "--end-no-unused-arguments"]


def main(words: list[str]) -> int:
    given, words = _parse(words)
    words = [word.lower() if word.startswith(("-march=", "-mabi=")) else word for word in words]
    if any(word.startswith("-flto") for word in words):
        arguments.warn(["rvopt: warning: -flto is ignored, since it would leave the code to LLVM"])
        words = [word for word in words if not word.startswith("-flto")]
    clang = [find_clang(), *_defaults(words), *words]
    with tempfile.TemporaryDirectory(prefix="rvopt-") as folder:
        environment = os.environ | {"TMPDIR": folder}
        plan = subprocess.run(
            [clang[0], "-###", *clang[1:]],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env=environment,
            check=False,
        )
        text = os.fsdecode(plan.stderr)
        steps = [
            [re.sub(r"\\(.)", r"\1", w) for w in re.findall(_WORD, s[0], re.S)] for s in _STEP.finditer(text)
        ]
        notes = _BANNER.sub("", _STEP.sub("", text))
        if plan.returncode or "error: " in notes or "-###" in words or not any(map(_generates_code, steps)):
            return BAD_INPUT if subprocess.run(clang, check=False).returncode else DONE
        sys.stderr.write(notes)
        status = DONE
        for step in steps:
            if "-v" in words:
                print("", *step, file=sys.stderr)
            outcome = _compile(step, given) if _generates_code(step) else _run(step)
            if outcome == BAD_INPUT:
                return outcome
            status = status or outcome
        return status


def _generates_code(step: list[str]) -> bool:
    emits_ir = any(word.startswith("-emit-llvm") and word != "-emit-llvm-uselists" for word in step)
    return step[1:2] == ["-cc1"] and any(action in step for action in _GENERATING) and not emits_ir


def _run(step: list[str], text: bytes | None = None) -> int:
    try:
        return BAD_INPUT if subprocess.run(step, input=text, check=False).returncode else DONE
    except OSError as error:
        raise InputError(f"{step[0]}: {error.strerror}") from error


def _compile(step: list[str], given: argparse.Namespace) -> int:
    from isel.emit import Layout
    from rvopt.compilation import Compilation

    triple, name, place = step[step.index("-triple") + 1], step[-1], step.index("-o") + 1
    if not triple.startswith("riscv"):
        raise InputError(f"rvopt cc compiles for RISC-V, not for {triple}")
    text = sys.stdin.buffer.read() if name == "-" else None
    front = [
        "-emit-llvm-bc" if word in _GENERATING else word for word in step[:place] if word not in _VECTORIZING
    ]
    rest = [word for word in step[place + 1 :] if word not in _VECTORIZING]
    made = subprocess.run([*front, "-", *rest], input=text, stdout=subprocess.PIPE, check=False)
    if made.returncode:
        return BAD_INPUT
    settings = _settings(step, given)
    layout = Layout(
        "-ffunction-sections" in step,
        "-fdata-sections" in step,
        any(w.startswith("-funwind-tables") for w in step),
    )
    try:
        compilation = Compilation(from_ir(made.stdout, name, settings), settings, layout=layout)
        contents = compilation.to_assembly() if "-S" in step else compilation.to_object()
    except UnsupportedError as error:
        if given.no_fallback or given.constant_time or given.verify:
            raise
        arguments.warn([f"rvopt: warning: {str(error).splitlines()[0]}; clang compiles this file instead"])
        return _run([*step[:2], "-w", *step[2:]], text)  # Its warnings have been shown.
    arguments.warn(compilation.warnings)
    write_output(step[place], contents)
    return (
        DONE
        if not given.verify or all(each.proof == "proved" for each in compilation.functions)
        else UNDECIDED
    )


def _settings(step: list[str], given: argparse.Namespace) -> Settings:
    effort = next((word[2:] for word in step[::-1] if re.fullmatch(r"-O(\d|s|z|g|fast|)", word)), "0")
    level = min(int(effort), 3) if effort.isdigit() else {"s": 2, "z": 2, "fast": 3}.get(effort, 1)
    objective: Objective = "size" if effort in ("s", "z") else "speed"
    return replace(arguments.settings_from(given), level=level, objective=objective)
