"""Refuses, by name, whatever in a module `known.toml` does not list."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable
from fnmatch import translate
from functools import cache
from pathlib import Path

from rvopt.frontend.llvm.tokens import Attributes, unquote_text
from rvopt.rewrite.errors import UnsupportedError

# What users know some of the refused things as.
_MEANINGS = {
    "interrupt": "interrupt handlers",
    "Code Model": "the large code model",
    "cf-protection-branch": "landing pads, -fcf-protection",
    "personality": "exceptions",
    "reserve-x": "reserving registers",
    "func_sanitize": "-fsanitize=function, which -fsanitize=undefined includes",
    "kcfi_type": "-fsanitize=kcfi",
    "kcfi": "-fsanitize=kcfi",
    "llvm.dependent-libraries": "#pragma comment(lib)",
    "llvm.commandline": "-frecord-command-line",
}


@cache
def _tables() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


@cache
def _pattern(kind: str, has_body: bool, foreign: bool) -> re.Pattern[str]:
    lists = ["honoured", "ignored", *["of_a_body"] * (not has_body), *["foreign"] * foreign]
    words = [word for name in lists for word in _tables()[kind].get(name, "").split()]
    return re.compile("|".join(map(translate, words)) or "(?!)")


def require(kind: str, name: str, value: str = "", *, has_body: bool = True, foreign: bool = False) -> None:
    """`kind` is a table's name."""
    pattern, word = _pattern(kind, has_body, foreign), name.replace(" ", "_")
    if not pattern.match(word) and not pattern.match(f"{word}={value}"):
        meaning = _MEANINGS.get(name.rstrip("0123456789")) or _MEANINGS.get(kind)
        raise UnsupportedError(f"the {kind} {name!r}{f' ({meaning})' * bool(meaning)} is not supported")


def require_all(kind: str, names: Iterable[str]) -> None:
    for name in names:
        require(kind, name)


def as_text(attributes: Attributes) -> dict[str, str]:
    """Without quotes, and with each argument as one string."""

    def plain(token: str) -> str:
        return unquote_text(token) if token.startswith('"') else token

    return {plain(name): "".join(map(plain, tokens)) for name, tokens in attributes.items()}
