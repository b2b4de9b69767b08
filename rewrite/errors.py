"""The errors that a user's input can cause, and how users' files are read."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any


class InputError(Exception):
    """Bad input. The message names the file, line or function, and the cause."""


class UnsupportedError(InputError):
    """Valid input that rvopt cannot compile."""


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason} at byte {error.start})") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply") from error
