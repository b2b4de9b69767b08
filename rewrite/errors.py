"""The errors that a user's input can cause, and how users' files are read."""

from __future__ import annotations

from pathlib import Path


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
