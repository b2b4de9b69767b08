"""Cut points: a deep sum that feeds anything but another sum is named by a variable.

That keeps the rounds of a hash shallow. It only forgets what a variable stands for, so it is sound.
"""

from __future__ import annotations

from collections.abc import Sequence

from rvopt.validate.foreign.space import Space
from rvopt.validate.proof import TooLongError
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.terms import compute
from rvopt.verify.canonical.value import Value, variable

_DEEP = 12  # A sum with so many variables in it.
_VALUE_COST = 20
_WIDE_SUM = 100  # A sum takes time that is quadratic in its terms.
_MOST_WORK = 3_000_000


class Cuts:
    def __init__(self, space: Space, prover: Prover, is_on: bool) -> None:
        self._space, self._prover, self._is_on = space, prover, is_on
        self._names: dict[Value, Value] = {}
        self.sums: dict[Value, Value] = {}  # By their names.
        self._support = self._operands = 0

    def compute(self, op: str, width: int, args: Sequence[Value]) -> Value:
        if self._is_on:
            args = [self.sums.get(each, each) if op in ("add", "sub") else self.named(each) for each in args]
        found = compute(op, width, args, self._space.xlen)
        self._operands += len(found.args) ** 2 // _WIDE_SUM
        if self._operands + _VALUE_COST * found.number > _MOST_WORK:
            raise TooLongError("it is too long with its loops unrolled")
        return found

    def named(self, value: Value) -> Value:
        if not self._is_on or value.op != "sum" or value.width != self._space.xlen:
            return value
        is_deep = value.support & self._support or value.support.bit_count() >= _DEEP
        if not is_deep or value.support & (self._space.top.support | self._space.private_support):
            return value
        if (whole := self._prover.merged(value)) not in self._names:
            self._names[whole] = name = variable("cut", whole.width, whole.facts)
            self.sums[name] = whole
            self._support |= name.support
        return self._names[whole]
