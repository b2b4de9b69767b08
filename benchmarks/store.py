"""Results that are made once, and kept under a key of all that they depend on."""

from __future__ import annotations

import hashlib
import json
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

T = TypeVar("T")
CACHE = user_cache_path("rvopt-benchmarks")
_LOCKS: dict[Path, threading.Lock] = {}


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def made(folder: Path, make: Callable[[Path], object]) -> Path:
    """The folder, which `make` fills unless it exists. It appears whole or not at all."""
    with _LOCKS.setdefault(folder, threading.Lock()):
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                fresh = Path(scratch, "new")
                fresh.mkdir()
                make(fresh)
                try:
                    fresh.rename(folder)
                except OSError:
                    if not folder.exists():  # If it does, another process was first.
                        raise
    return folder


def remembered(key: str, compute: Callable[[], T]) -> T:
    """The value goes through JSON, so a tuple comes back as a list."""
    folder = made(CACHE / "figures" / key, lambda out: (out / "value").write_text(json.dumps(compute())))
    value: T = json.loads((folder / "value").read_text())
    return value
