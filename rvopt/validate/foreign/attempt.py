"""Tries the methods in turn on one form of a function."""

from __future__ import annotations

from collections.abc import Container

from rvopt.validate.chain import deep_recursion
from rvopt.validate.foreign.inductive import prove_by_induction
from rvopt.validate.foreign.inputs import worlds
from rvopt.validate.foreign.paths import TRIPS
from rvopt.validate.foreign.replay import MismatchError
from rvopt.validate.foreign.unrolled import Unrolling
from rvopt.validate.proof import Proof, TooLongError, UnprovedError
from rvopt.validate.subject import Subject
from rvopt.validate.trials import trial

_MOST_UNDONE_CUTS = 200


class Attempt:
    def __init__(self, subject: Subject, symbols: Container[str]) -> None:
        self.subject, self._symbols = subject, symbols
        self._placed: dict[int, int] = {}
        self._reason = ""
        self.agrees = False  # The code is right on every path within the bound.
        self.is_too_long = self._is_bounded = False

    def unroll(self, has_cuts: bool = True) -> Proof | None:
        try:
            run = Unrolling(self.subject, self._symbols, has_cuts)
        except UnprovedError as error:
            self._reason = str(error)
            return None
        self._placed, self._reason = run.placed, ""
        try:
            with deep_recursion():
                if run.run():
                    return Proof("proved", "whole")
            self.agrees = True
        except MismatchError as error:
            self._reason = str(error)
            trials = (trial(self.subject, each) for each in worlds(run, error.bits))
            if found := next(filter(None, trials), None):
                return Proof("refuted", counterexample=found)
            if (
                0 < len(run.cells.cuts.sums) <= _MOST_UNDONE_CUTS
            ):  # They may have hidden what the proof needs.
                return self.unroll(has_cuts=False)
        except UnprovedError as error:
            self._reason, self.is_too_long = str(error), isinstance(error, TooLongError)
        self._is_bounded = bool(run.paths and run.paths.is_bounded)
        return None

    def induct(self) -> Proof | None:
        try:
            prove_by_induction(self.subject, self._symbols, self._placed)
        except UnprovedError as error:
            self._reason = self._reason or str(error)
            return None
        return Proof("proved", "whole")

    @property
    def reason(self) -> str:
        bound = f"up to {TRIPS} trips of each loop"
        if self.agrees:
            return f"it is right {bound}; beyond that bound, {self._reason}"
        return self._reason + f", in a check {bound}" * self._is_bounded
