"""Answers of the search, kept on disk.

An answer depends on nothing but its key, so a lost one is only searched for again. Files are only appended
to, a line at a time, and a line counts only if its checksum holds: no lock is needed, and damage is harmless.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path

from rvopt.rewrite.term import Term, postorder

MAX_FILE_BYTES = 1 << 17  # There are 256 files. A full one is begun anew.
MAX_REMEMBERED = 1 << 16

_remembered: dict[bytes, bytes] = {}


def folder() -> Path | None:
    """Where the cache is: RVOPT_CACHE, which may be empty for nowhere, or else the user's cache folder."""
    chosen = os.environ.get("RVOPT_CACHE")
    return _default_folder() if chosen is None else Path(chosen, "search") if chosen else None


@cache
def _default_folder() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("rvopt") / "search"


@cache
def _build() -> bytes:
    """Changes with any code that an answer may depend on."""
    digest = blake2b()
    for package in ("rewrite", "verify", "isel"):
        for path in sorted(Path(__file__).parents[2].joinpath(package).rglob("*.py")):
            digest.update(path.read_bytes())
    solver = find_spec("z3")
    if solver and solver.origin:
        digest.update(str(os.stat(solver.origin).st_mtime_ns).encode())
    return digest.digest()


def _digest(*parts: bytes) -> bytes:
    return blake2b(b" ".join(parts), digest_size=16).hexdigest().encode()


def remembered(question: str, inputs: Sequence[Term], search: Callable[[], Term | None]) -> Term | None:
    """What `search` gives: a term over `inputs`, or None. It runs only if the question is new."""
    key = _digest(_build(), question.encode())
    if key not in _remembered:
        if len(_remembered) >= MAX_REMEMBERED:
            _remembered.clear()
        place = folder()
        path = place and place / key[:2].decode()
        answer = _read(path, key) if path else None
        if answer is None:
            answer = _encode(search(), inputs)
            if path:
                _append(path, key, answer)
        _remembered[key] = answer
    return _decode(_remembered[key], inputs)


def _read(path: Path, key: bytes) -> bytes | None:
    with suppress(OSError), path.open("rb") as file:
        for rest in file.read(2 * MAX_FILE_BYTES).split(key)[1:]:
            checksum, _, answer = rest.partition(b"\n")[0].strip().partition(b" ")
            if checksum == _digest(key, answer):
                return answer
    return None


def _append(path: Path, key: bytes, answer: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab", buffering=0) as file:
            if file.tell() > MAX_FILE_BYTES:
                file.truncate(0)
            file.write(b" ".join([key, _digest(key, answer), answer]) + b"\n")


def _encode(term: Term | None, inputs: Sequence[Term]) -> bytes:
    terms = postorder([term], inputs) if term else []
    place = {each: index for index, each in enumerate([*inputs, *terms])}
    rows = [(each.op, each.value, [place[arg] for arg in each.args]) for each in terms]
    return json.dumps([rows, place[term]] if term else None).encode()


def _decode(answer: bytes, inputs: Sequence[Term]) -> Term | None:
    if answer == b"null":
        return None
    rows, result = json.loads(answer)
    terms = list(inputs)
    for op, value, places in rows:
        terms.append(Term(op, inputs[0].width, tuple(terms[place] for place in places), value))
    return terms[int(result)]
