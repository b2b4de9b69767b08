"""One of the two functions of a proof: its loops, what is live where, and the values of its terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial

from rvopt.ir.cfg import successors
from rvopt.ir.effects import Effect, Load
from rvopt.ir.function import Edge, Unreachable, definitions, edges, operands
from rvopt.rewrite.term import Term, postorder
from rvopt.validate.proof import UnprovedError
from rvopt.validate.simulation.expansions import EXPANDED, Expansions, operand
from rvopt.validate.simulation.located import Located
from rvopt.validate.simulation.order import Order
from rvopt.validate.simulation.quotients import Quotients
from rvopt.verify.canonical.linear import resize, subtract, truncate
from rvopt.verify.canonical.terms import compute
from rvopt.verify.canonical.value import Value, constant, substituted, variable

Environment = dict[Term, Value]
_FARTHEST = 24  # Blocks that a search for a way with no effects may visit.


def is_silent(effect: Effect) -> bool:
    """Whether the other side may leave it out."""
    return isinstance(effect, Load) and not effect.volatile


class Side:
    def __init__(
        self,
        located: Located,
        address: Callable[[Term], Value],
        word: int,
        is_machine_code: bool = False,
        selects: Mapping[int, Edge] | None = None,
    ) -> None:
        """`address` gives that of a symbol or a slot. `selects` may stand for those blocks' branches."""
        self.function, self.known, self.has_frame = located.function, located.known, located.has_frame
        self.blocks, self.word, self._address = located.function.blocks, word, address
        self.is_machine_code = is_machine_code
        self.order = Order(successors(self.function))
        self.home = definitions(self.function)
        self._variables = list(self.home)
        self._masks = {each: 1 << index for index, each in enumerate(self._variables)}
        self.selects = selects or {}
        chosen = (each for edge in self.selects.values() for each in edge.arguments)
        self.terms = postorder(
            [*(each for block in self.blocks.values() for each in operands(block)), *chosen]
        )
        self._users: dict[Term, list[Term]] = {}
        for term in self.terms:
            if term.op == "var" and term not in self._masks:
                raise UnprovedError(f"nothing defines {term.name}")
            if term.op != "var":
                mask = 0
                for arg in term.args:
                    mask |= self._masks[arg]
                    self._users.setdefault(arg, []).append(term)
                self._masks[term] = mask
        self._live_in, self._live_out = dict.fromkeys(self.blocks, 0), dict.fromkeys(self.blocks, 0)
        self._find_live()
        self._live: dict[tuple[int, int], list[Term]] = {}
        self.expansions: Expansions | None = None
        self.quotients: Quotients | None = None
        self._values: dict[Term, Value] = {}
        self._installed: Environment | None = None
        self._reach: dict[int, set[int]] = {}

    # Liveness.

    def _mask(self, terms: Iterable[Term]) -> int:
        mask = 0
        for term in terms:
            mask |= self._masks[term]
        return mask

    def _before(self, effects: Iterable[Effect], live: int) -> int:
        for effect in reversed(list(effects)):
            live = live & ~self._mask(effect.defs) | self._mask(effect.uses)
        return live

    def _find_live(self) -> None:
        made = {
            label: self._mask(d for each in block.effects for d in each.defs)
            for label, block in self.blocks.items()
        }
        used = {label: self._before(block.effects, 0) for label, block in self.blocks.items()}
        pending = dict.fromkeys(self.order.labels)
        while pending:
            label = pending.popitem()[0]
            end = self.blocks[label].terminator
            live = self._mask(end.uses)
            for edge in edges(end):
                wanted, parameters = self._live_in[edge.target], self.blocks[edge.target].parameters
                live |= wanted & ~self._mask(parameters)
                for parameter, argument in zip(parameters, edge.arguments, strict=True):
                    live |= self._masks[argument] if wanted & self._masks[parameter] else 0
            self._live_out[label], live = live, live & ~made[label] | used[label]
            if live != self._live_in[label]:
                self._live_in[label] = live
                pending.update(dict.fromkeys(self.order.sources[label]))

    def live(self, label: int, index: int = 0) -> list[Term]:
        """Before that effect of the block."""
        if (label, index) not in self._live:
            rest = self.blocks[label].effects[index:]
            mask = self._before(rest, self._live_out[label]) if index else self._live_in[label]
            found = self._live[label, index] = []
            while mask:
                found.append(self._variables[(mask & -mask).bit_length() - 1])
                mask &= mask - 1
        return self._live[label, index]

    def is_over(self, term: Term, variables: Iterable[Term]) -> bool:
        return not self._masks[term] & ~self._mask(variables)

    def terms_over(self, allowed: Iterable[Term]) -> list[Term]:
        others = ~self._mask(allowed)
        return [each for each in self.terms if self._masks[each] and not self._masks[each] & others]

    # Values.

    def value(self, term: Term, environment: Environment) -> Value:
        if environment is not self._installed:
            self._installed = environment
            for each, value in environment.items():
                if self._values.get(each) is not value:
                    self._set(each, value)
        return self._values.get(term) or self.computed(term, self._values)

    def computed(self, root: Term, values: dict[Term, Value], as_written: bool = False) -> Value:
        """`values` has those of its variables, and gets those of its parts."""
        for term in postorder([root], values):
            if term.args:
                args = [values[arg] for arg in term.args]
                values[term] = plain = compute(term.op, term.width, args, self.word)
                if self.expansions and term.op in EXPANDED and (form := self.expansions.of(term, args)):
                    values[term] = self.computed(form, {operand(term): args[0]})
                    values[term].share_facts(plain)
                elif self.quotients and term in self.quotients.dividends and not as_written:
                    evaluate = partial(self.computed, as_written=True)
                    values[term] = self.quotients.of(term, values, evaluate) or plain
            else:
                values[term] = constant(term.value, term.width) if term.is_const else self._address(term)
        return values[root]

    def _set(self, each: Term, value: Value) -> None:
        stale = [each] if each in self._values else []
        for term in stale:
            stale += (user for user in self._users.get(term, ()) if self._values.pop(user, None))
        self._values[each] = value

    def bind(self, each: Term, value: Value, environment: Environment) -> None:
        environment[each] = value
        if environment is self._installed:
            self._set(each, value)

    def across(self, edge: Edge, environment: Environment) -> Environment:
        """The live variables at the start of its target."""
        passed = dict(zip(self.blocks[edge.target].parameters, edge.arguments, strict=True))
        return {
            each: self.value(passed[each], environment) if each in passed else environment[each]
            for each in self.live(edge.target)
        }

    # Shapes.

    def reaches_silently(self, label: int) -> set[int]:
        """The blocks that can be entered from this one's end, with no effect or whole loop on the way."""
        if label not in self._reach:
            found, pending = set[int](), [label]
            for each in pending:
                for following in self.order.graph[each] if len(found) < _FARTHEST else ():
                    if following not in found and following not in self.order.last:
                        pending += [following] * all(map(is_silent, self.blocks[following].effects))
                    found.add(following)
            self._reach[label] = found
        return self._reach[label]

    def rejoins_at_once(self, label: int) -> bool:
        """Whether all ways from its end meet again with no effect on any."""
        rank = self.order.rank
        frontier = {each for each in self.order.graph[label] if not self.is_dead_end(each)}
        for _ in range(_FARTHEST):
            if len(frontier) <= 1:
                return True
            frontier.remove(first := min(frontier, key=lambda each: (rank[each] <= rank[label], rank[each])))
            if self.blocks[first].effects or first in self.order.last or not self.order.graph[first]:
                return False
            frontier.update(each for each in self.order.graph[first] if not self.is_dead_end(each))
        return False

    def ends_a_trip(self, label: int) -> bool:
        return any(each in self.order.headers[label] for each in self.order.graph[label])

    def is_dead_end(self, label: int) -> bool:
        block = self.blocks[label]
        return isinstance(block.terminator, Unreachable) and all(map(is_silent, block.effects))

    def defined_in(self, header: int, variables: Iterable[Term]) -> list[Term]:
        return [each for each in variables if self.order.is_inside(self.home[each], header)]

    @cached_property
    def _generic(self) -> dict[Term, Value]:
        return {each: variable(each.name, each.width) for each in self._variables}

    def steps(self, header: int, environment: Environment) -> dict[Term, Value]:
        """What each trip seems to add to each induction variable. A narrower step goes to the low bits."""
        if not self.order.has_one_entry(header):
            return {}
        ends = (
            self.blocks[each].terminator
            for each in dict.fromkeys(self.order.sources[header])
            if self.order.is_inside(each, header)
        )
        back = [edge for end in ends for edge in edges(end) if edge.target == header]
        steady = {
            self._generic[each]: environment[each]
            for each in environment.keys() - set(self.defined_in(header, environment))
        }
        allowed, found = sum(each.support for each in steady), {}
        for index, parameter in enumerate(self.blocks[header].parameters):
            following = {self.computed(edge.arguments[index], self._generic) for edge in back}
            if parameter not in environment or len(following) != 1:
                continue
            old, new = self._generic[parameter], following.pop()
            step = subtract(new, old)
            if (
                step.support & ~allowed
                and new.width > 32
                and new is resize(truncate(new, 32), new.width, True)
            ):
                step = truncate(step, 32)
            if not step.support & ~allowed:
                found[parameter] = substituted(step, dict(steady))
        return found
