"""Refuses, by name, whatever in a module `known.toml` does not list."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from rvopt.frontend.llvm.tokens import Attributes, unquote_text
from rvopt.rewrite.errors import UnsupportedError

# What users know some of the refused things as.
_MEANINGS = {
    "interrupt": "a vendor's kind of interrupt handler",
    "Code Model": "the large code model",
    "cf-protection-branch": "landing pads, -fcf-protection",
    "personality": "exceptions",
    "func_sanitize": "-fsanitize=function, which -fsanitize=undefined includes",
    "kcfi_type": "-fsanitize=kcfi",
    "kcfi": "-fsanitize=kcfi",
    "llvm.dependent-libraries": "#pragma comment(lib)",
    "llvm.commandline": "-frecord-command-line",
}


class WordList:
    """Words, in which * and ? are wildcards."""

    def __init__(self, text: str) -> None:
        self._words = frozenset(text.split())
        # Each with its fixed start, which rules out most without compiling them.
        self._patterns = [
            (re.split("[*?]", word)[0], word) for word in self._words if "*" in word or "?" in word
        ]

    def __contains__(self, word: str) -> bool:
        starting = (pattern for start, pattern in self._patterns if word.startswith(start))
        return word in self._words or any(fnmatchcase(word, each) for each in starting)


@cache
def _tables() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


@cache
def _known(kind: str, has_body: bool, foreign: bool) -> WordList:
    lists = ["honoured", "ignored", *["of_a_body"] * (not has_body), *["foreign"] * foreign]
    return WordList(" ".join(_tables()[kind].get(name, "") for name in lists))


def require(kind: str, name: str, value: str = "", *, has_body: bool = True, foreign: bool = False) -> None:
    """`kind` is a table's name."""
    known, word = _known(kind, has_body, foreign), name.replace(" ", "_")
    if word not in known and f"{word}={value}" not in known:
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
