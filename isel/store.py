"""The cache on disk: bytes by key, in SQLite. Whatever goes wrong with it, an entry is only lost.

Keys include a fingerprint of rvopt and its solvers, so an entry must depend on nothing else but its key.
"""

from __future__ import annotations

import os
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path

MOST_BYTES = 256 << 20  # Past this, the older half goes.
_LIBRARIES = ("egglog", "highspy", "llvmlite", "numpy", "z3")
_CHECKSUM_BYTES = 8
_WAIT_SECONDS = 2

_connections: dict[Path, sqlite3.Connection | None] = {}
_lock = threading.RLock()


def location() -> Path | None:
    """In RVOPT_CACHE, which may be empty for nowhere, or else in the user's cache folder."""
    folder = os.environ.get("RVOPT_CACHE")
    if folder is None:
        folder = _default_folder()
    return Path(folder, "cache.sqlite") if folder else None


@cache
def _default_folder() -> str:
    from platformdirs import user_cache_dir

    return user_cache_dir("rvopt")


@cache
def _fingerprint() -> bytes:
    digest = blake2b(sys.version.encode())
    for folder, inner, names in os.walk(os.path.dirname(os.path.dirname(__file__)), followlinks=True):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".rules", ".toml")):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(name.encode() + file.read())
    for library in _LIBRARIES:
        if (
            spec := find_spec(library) if library not in sys.modules else sys.modules[library].__spec__
        ) and spec.origin:
            digest.update(str(os.stat(spec.origin).st_mtime_ns).encode())
    return digest.digest()


def key_of(*parts: bytes | str) -> bytes:
    digest = blake2b(_fingerprint(), digest_size=20)
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.digest()


def _checksum(key: bytes, value: bytes) -> bytes:
    return blake2b(value, digest_size=_CHECKSUM_BYTES, key=key).digest()


def get(key: bytes) -> bytes | None:
    """`key` comes from `key_of`."""
    with _database() as database:
        row = database and database.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        if row and isinstance(row[0], bytes):
            value: bytes = row[0][_CHECKSUM_BYTES:]
            return value if row[0][:_CHECKSUM_BYTES] == _checksum(key, value) else None
    return None


def put(key: bytes, value: bytes) -> None:
    with _database() as database:
        if database and len(value) < MOST_BYTES // 4:
            database.execute("REPLACE INTO entries VALUES (?, ?)", (key, _checksum(key, value) + value))
            while _bytes_in_use(database) > MOST_BYTES:
                middle = "SELECT (min(rowid) + max(rowid)) / 2 FROM entries"
                if not database.execute(f"DELETE FROM entries WHERE rowid <= ({middle})").rowcount:
                    break


def _bytes_in_use(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


@contextmanager
def _database() -> Iterator[sqlite3.Connection | None]:
    """Swallows the errors of the body. A damaged file is removed, to be begun anew."""
    path = location()
    with _lock:
        if path and path not in _connections:
            _connections[path] = _connect(path)
        try:
            yield _connections[path] if path else None
        except sqlite3.Error as error:
            assert path
            close()
            _connections[path] = None  # So that a full disk or a lock is not waited for again.
            _remove_if_damaged(path, error)


def _connect(path: Path) -> sqlite3.Connection | None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        with suppress(sqlite3.OperationalError):  # Another process is making the same change.
            database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, value BLOB)")
    except (OSError, sqlite3.Error) as error:
        _remove_if_damaged(path, error)
        return None
    return database


def _remove_if_damaged(path: Path, error: Exception) -> None:
    if type(error) is sqlite3.DatabaseError:
        for suffix in "", "-wal", "-shm":
            with suppress(OSError):
                os.unlink(f"{path}{suffix}")


def close() -> None:
    with _lock:
        while _connections:
            if database := _connections.popitem()[1]:
                with suppress(sqlite3.Error):
                    database.close()


os.register_at_fork(before=close)  # SQLite's locks do not survive a fork.
