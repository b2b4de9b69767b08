"""Writes results so that a file is either whole or as it was."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from rvopt.rewrite.errors import InputError


def check_output(name: str | None, inputs: Iterable[str] = ()) -> None:
    """Finds, before any work is done, the reasons why a file could not or should not be written."""
    if name is None or name == "-":
        return
    if os.path.isdir(name):
        raise InputError(f"{name}: Is a directory")
    if not name or not os.path.isdir(os.path.dirname(name) or "."):
        raise InputError(f"{name or 'the output'}: No such file or directory")
    if os.path.isfile(name) and any(os.path.exists(each) and os.path.samefile(each, name) for each in inputs):
        raise InputError(f"{name}: the output would overwrite the input")


def write_output(name: str | None, contents: str | bytes) -> None:
    """Writes to the file or, for None or `-`, to standard output."""
    data = contents.encode(errors="surrogateescape") if isinstance(contents, str) else contents
    try:
        if name is None or name == "-":
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        elif os.path.exists(name) and (not os.path.isfile(name) or name.startswith(("/dev/std", "/dev/fd/"))):
            Path(name).write_bytes(data)  # A device or pipe must not be replaced.
        else:
            _replace(Path(name).resolve(), data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{name or 'standard output'}: {error.strerror}") from error


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".rvopt-{os.urandom(6).hex()}")
    try:
        with draft.open("xb") as file:
            file.write(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(warning, file=sys.stderr)
