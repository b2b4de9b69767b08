"""The errors that the public functions raise."""

from __future__ import annotations

from rvopt.rewrite.errors import InputError, UnsupportedError

__all__ = ["InputError", "RefutedError", "UndecidedError", "UnsupportedError"]


class RefutedError(Exception):
    """A rule or the emitted code is wrong. The message has a counterexample."""


class UndecidedError(Exception):
    """A rule could be neither proved nor refuted, so it cannot be used."""
