"""Has clang compile the functions that rvopt refuses, and only those."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rvopt.emit.foreign import ForeignCode
from rvopt.emit.sections import output_names
from rvopt.frontend.clang.cc1 import Cc1
from rvopt.frontend.llvm.reduce import reduced_text
from rvopt.frontend.source import Source
from rvopt.rewrite.errors import UnsupportedError


class Fallback(NamedTuple):
    code: ForeignCode
    warnings: list[str]
    stack_usage: str


def compile_refused(cc1: Cc1, source: Source, refused: Mapping[str, str]) -> Fallback:
    """`refused` has each function's error. The first is raised if clang must have the whole file."""
    assert source.unit
    names = tuple(name for name in source.module.symbols if name in refused)
    whole_file = UnsupportedError(refused[names[0]])
    if refused.keys() >= source.module.functions.keys():
        raise whole_file
    try:
        text = reduced_text(source.unit, source.module, names, output_names(source.module))
    except UnsupportedError as error:
        raise whole_file from error
    with tempfile.TemporaryDirectory(prefix="rvopt-") as folder:
        usage = Path(folder, "usage")
        done = subprocess.run(
            cc1.back_end(str(usage)), input=text.encode(errors="surrogateescape"), capture_output=True
        )
        if done.returncode or not done.stdout:
            raise whole_file
        stack_usage = os.fsdecode(usage.read_bytes()) if usage.exists() else ""
    warnings = [
        f"rvopt: warning: {refused[name].splitlines()[0]}; clang compiles this function instead"
        for name in names
    ]
    warnings += (line for line in os.fsdecode(done.stderr).splitlines() if "warning: " in line)
    code = ForeignCode(names, done.stdout.decode(errors="surrogateescape"))
    return Fallback(
        code, warnings, re.sub(r"(?m)^-:", lambda _: f"{source.name}:", stack_usage).replace("\1", "")
    )
