"""Matches each effect of the code with the source's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import assert_never

from rvopt.ir.effects import Assembly, Call, Effect, Intrinsic, Load, MachineEffect, Passed, Store
from rvopt.ir.function import Return
from rvopt.isel.riscv.op import A0
from rvopt.rewrite.term import Term, signed, symbol
from rvopt.validate import abi
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.following import Follower
from rvopt.validate.simulation.located import BARRIER, at
from rvopt.validate.simulation.memory import Address
from rvopt.validate.simulation.side import Side, is_silent
from rvopt.validate.simulation.ssa import UNSPECIFIED
from rvopt.validate.simulation.state import State, holding
from rvopt.validate.subject import BULK
from rvopt.verify.canonical.assumptions import with_choices_made
from rvopt.verify.canonical.columns import ROWS, column
from rvopt.verify.canonical.linear import plus, resize, split_constant, subtract, truncate
from rvopt.verify.canonical.logic import is_zero
from rvopt.verify.canonical.value import Value, variable

_MOST_BASES = 12


class Matcher:
    """Each method says whether the code may go on. If not, the source has gone to another block first."""

    def __init__(self, code: Side, follower: Follower) -> None:
        self.code, self.follower, self.prover = code, follower, follower.prover
        self._same_bases: dict[Value, Address] = {}

    def value(self, state: State, term: Term) -> Value:
        return self.code.value(term, state.code.values)

    def require(self, state: State, wanted: Value, found: Value, what: str) -> None:
        if found.width < wanted.width:
            raise UnprovedError(f"could not prove {what}")
        found = truncate(found, wanted.width)
        if wanted is not found and not self.prover.equal(wanted, found, state.facts, is_needed=True):
            raise UnprovedError(f"could not prove {what}")

    def require_facts(self, state: State, term: Term, value: Value) -> None:
        given = self.code.known.get(term)
        if (
            given
            and not value.shows(given)
            and not self.prover.holds(holding(given, value), state.facts, True)
        ):
            raise UnprovedError(f"could not prove the known bits of {term.name}")

    def define(self, state: State, term: Term, value: Value) -> None:
        self.require_facts(state, term, value)
        self.code.bind(term, value, state.code.values)

    def match(self, state: State, effect: Effect) -> bool:
        match effect:
            case Load() | Store():
                return self._access(state, effect)
            case Call():
                return self._call(state, effect)
            case Intrinsic():
                return self._intrinsic(state, effect)
        assert_never(effect)

    def pass_junk(self, state: State) -> bool:
        """Runs the rest of the code's block, if the source has no part in any of it."""
        rest = self.code.blocks[state.code.label].effects[state.code.index :]
        if not all(isinstance(each, Intrinsic) and each.name == UNSPECIFIED for each in rest):
            return False
        for each in rest:
            self.match(state, each)
        state.code.index += len(rest)
        return True

    # Accesses.

    def _access(self, state: State, access: Load | Store) -> bool:
        follower, whole = self.follower, self.value(state, access.address)
        address = own = Address(*split_constant(whole))
        if same := self._same_bases.get(address.base):
            address = Address(same.base, signed(same.offset + address.offset, whole.width))
        while not self._answer(state, access, address):
            if own.base is not address.base and self._answer(state, access, own):
                address = own
                break
            if other := self._in_other_form(state, address, state.memory.bases[:2], ()):
                address = other
            elif not follower.run_access(state):
                other = self._in_other_form(state, address, state.memory.bases[:_MOST_BASES], state.facts)
                if other and self._answer(state, access, other):
                    address = other
                    break
                if not follower.run_bulk(state, access.size):
                    follower.advance(state)
                    return False
        while state.memory.alignment(address) < access.align and follower.run_access(state):
            pass
        if state.memory.alignment(address) < access.align:
            is_aligned = is_zero(truncate(whole, access.align.bit_length() - 1))
            if not self.prover.holds(is_aligned, state.facts):
                # The source may have yet to come to a plain load whose bytes were known.
                if self.code.is_machine_code or not is_silent(access) or follower.next_effect(state):
                    raise UnprovedError("an access may be misaligned")
                follower.advance(state)
                return False
        return True

    def _answer(self, state: State, access: Load | Store, address: Address) -> bool:
        """Whether the source has made this access, or one that stands for it."""
        memory, volatile = state.memory, None if self.code.is_machine_code else access.volatile
        if isinstance(access, Store):
            if wanted := memory.pay(address, access.size, True, volatile):
                found = resize(self.value(state, access.value), 8 * access.size)
                self.require(state, wanted, found, "the value that is stored")
            return wanted is not None
        value = memory.pay(address, access.size, False, volatile) if memory.window else None
        coming = self.follower.next_effect(state)
        if (
            not value
            and not volatile
            and not (isinstance(coming, Load) and coming.volatile and not memory.window)
        ):
            value = self.follower.world.constant_bytes(address, access.size) or memory.load(
                address, access.size
            )
        if value:
            self.define(state, access.result, resize(value, access.result.width, access.signed))
        return value is not None

    def _in_other_form(
        self, state: State, address: Address, bases: Sequence[Value], facts: Sequence[Value]
    ) -> Address | None:
        """The same address from one of the source's bases."""
        if address.base in state.memory.bases:
            return self._among_choices(state, address, facts)
        for base in bases:
            if base.width != address.base.width or not (facts or base.support & address.base.support):
                continue
            gap = subtract(address.base, base)
            if facts and (chosen := with_choices_made([gap], facts)[0]).is_const:
                return Address(base, signed(address.offset + chosen.data, base.width))
            ((commonest, times),) = Counter(column(self.prover.simplified(gap, facts))).most_common(1)
            if times == ROWS or (facts and base.support & address.base.support):
                is_likely = times > ROWS // 3
                distance = signed(commonest, base.width) if is_likely else self._likely(state, address, base)
                if self.prover.equal(plus(base, distance), address.base, facts):
                    if not facts:
                        self._same_bases[address.base] = Address(base, distance)
                    return Address(base, signed(address.offset + distance, base.width))
        return None

    def _among_choices(self, state: State, address: Address, facts: Sequence[Value]) -> Address | None:
        """From the base of an access that the source has made at a select, which the facts now settle."""
        pending = [*(each.base for each in state.memory.window), *(each[0] for each in state.memory.unused)]
        for base in dict.fromkeys(pending if facts else ()):
            if base is not address.base and base.support & address.base.support:
                (gap,) = with_choices_made([subtract(address.base, base)], facts)
                if gap.is_const:
                    return Address(base, signed(address.offset + gap.data, base.width))
        return None

    @staticmethod
    def _likely(state: State, address: Address, base: Value) -> int:
        owed = [each.offset for each in state.memory.window if each.base is base]
        return (owed[0] if owed else min(state.memory.known.get(base) or [0])) - address.offset

    # Calls, and whatever else nothing may pass.

    def _event(self, state: State, callee: str = "") -> Effect | None:
        follower = self.follower
        while True:
            while follower.run_access(state):
                pass
            effect = follower.next_effect(state)
            name = (
                effect.name
                if isinstance(effect, Intrinsic)
                else effect.callee.name
                if isinstance(effect, Call)
                else ""
            )
            if name == callee or not follower.run_bulk(state):
                break
        if effect is None:
            follower.advance(state)
        else:
            state.memory.forget()
            state.unmatched, state.leads, state.delays = 0, 0, 0
        return effect

    def _passed(self, state: State, wanted: Mapping[int, Term], found: Mapping[int, Term], what: str) -> None:
        for place, term in wanted.items():
            if place not in found:
                raise UnprovedError(f"could not prove {what}")
            self.require(state, self.follower.value(state, term), self.value(state, found[place]), what)

    def _call(self, state: State, call: Call) -> bool:
        follower, source, name = self.follower, self.follower.source, call.callee.name
        if not (wanted := self._event(state, name)):
            return False
        if isinstance(wanted, Intrinsic) and wanted.name in BULK:
            arguments = tuple(Passed(each, register=place) for place, each in enumerate(wanted.operands, A0))
            wanted = Call((), symbol(wanted.name, source.word), arguments)
        if not isinstance(wanted, Call):
            raise UnprovedError("the code makes a call where the source does not")
        if call.tail and not wanted.tail and self.code.has_frame:
            raise UnprovedError("the code makes a tail call that the source does not allow")
        self.require(
            state,
            follower.value(state, wanted.callee),
            self.value(state, call.callee),
            "which function is called",
        )
        needed, given = at(wanted.arguments), at(call.arguments)
        self._passed(state, needed, given, "an argument")
        if self.code.is_machine_code and not all(
            each in given for each in range(abi.STACK, max(needed, default=0))
        ):
            raise UnprovedError("a stack slot lies among the arguments")
        results = {
            place: variable("result", each.width, source.known.get(each))
            for place, each in at(wanted.results).items()
        }
        if name in BULK and follower.world.is_library(name) and A0 in needed:
            results[A0] = follower.value(state, needed[A0])
        self._results(state, at(wanted.results), at(call.results), results)
        return True

    def _results(
        self, state: State, wanted: Mapping[int, Term], found: Mapping[int, Term], values: Mapping[int, Value]
    ) -> None:
        for place, term in wanted.items():
            self.follower.define(state, term, resize(values[place], term.width))
        for place, term in found.items():
            self.define(state, term, resize(values.get(place) or variable("junk", term.width), term.width))
        self.follower.passed(state)

    def _intrinsic(self, state: State, effect: Intrinsic) -> bool:
        if effect.name in (UNSPECIFIED, BARRIER):
            for each in effect.results:
                self.define(state, each, variable("junk", each.width))
            return True
        if not (wanted := self._event(state)):
            return False
        if not isinstance(wanted, Intrinsic) or _identity(wanted) != _identity(effect):
            raise UnprovedError(f"the code has {effect.name} where the source does not")
        self._passed(
            state,
            dict(enumerate(wanted.operands)),
            dict(enumerate(effect.operands)),
            f"an operand of {effect.name}",
        )
        ours, theirs = dict(enumerate(wanted.results)), dict(enumerate(effect.results))
        widths = {
            place: max(each.width, ours.get(place, each).width) for place, each in (ours | theirs).items()
        }
        values = {
            place: variable(
                "result",
                width,
                self.follower.source.known.get(ours[place])
                if place in ours and ours[place].width == width
                else None,
            )
            for place, width in widths.items()
        }
        self._results(state, ours, theirs, values)
        return effect.name != "trap"

    def leave(self, state: State, end: Return) -> None:
        follower = self.follower
        while follower.run_access(state) or follower.run_bulk(state):
            pass
        wanted = follower.source.blocks[state.source.label].terminator
        if follower.next_effect(state) or not isinstance(wanted, Return):
            follower.advance(state)
        else:
            state.memory.forget()
            self._passed(state, at(wanted.values), at(end.values), "the result")


def _identity(effect: Intrinsic) -> tuple[object, ...]:
    if isinstance(effect, Assembly):
        return effect.name, effect.statement
    return effect.name, effect.immediate if isinstance(effect, MachineEffect) else None
