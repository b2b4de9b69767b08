"""States each loop nest for `isel.nests`, with the induction variables and exit tests that it might have.

An operator that the nest's rules do not know gets a name, and its operands are uses of their own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

from rvopt.ir.cfg import Loop
from rvopt.ir.effects import Call, with_address
from rvopt.ir.function import Block, Branch, Edge, edges, map_edges
from rvopt.isel.nests import OPERATORS, Counter, Nest, NestLoop, Regrouped, Use, regroup
from rvopt.isel.region import UseKind
from rvopt.midend.addresses import displaced, split_offset
from rvopt.midend.loops.exit_tests import other_tests
from rvopt.midend.loops.induction import LoopEditor, LoopView
from rvopt.rewrite.implications import without_negation
from rvopt.rewrite.term import Term, postorder, transform, variables

# A larger nest is taken apart into its inner loops. Those of terms are by level.
_MOST_TERMS, _MOST_BLOCKS = {2: 60, 3: 240}, 24
_MOST_IVS = 6  # In one loop, with those that are offered.
_LEAST_RUNS = 2  # Of the nest's hottest block, for each call of the function.
_TEMPORARIES = 4  # The registers that an iteration's own work takes.


def regroup_nests(space: LoopEditor) -> bool:
    """Says whether any has changed."""
    changed, taken = False, set[int]()
    for loop in reversed(space.analyses.loops.all):
        if loop.header in taken or len(loop.blocks) > _MOST_BLOCKS:
            continue
        view = LoopView(loop, space)
        if sum(map(view.varies, view.terms(list(loop.blocks)))) <= _MOST_TERMS[space.context.options.level]:
            taken.update(loop.blocks)
            if max(space.analyses.frequency[label] for label in loop.blocks) >= _LEAST_RUNS:
                changed |= _NestEditor(view).run()
    return changed


class _NestEditor:
    def __init__(self, outermost: LoopView) -> None:
        self._outermost, self._space, self._context = outermost, outermost.space, outermost.context
        self._analyses = analyses = self._space.analyses
        inner = [each for each in reversed(analyses.loops.all) if each.header in outermost.loop.blocks]
        self._views = {each: LoopView(each, self._space) for each in inner}
        self._loops: dict[Loop | None, NestLoop] = {}
        for loop, view in self._views.items():
            runs, entries = (analyses.frequency[label] for label in (loop.header, view.preheader))
            self._loops[loop] = NestLoop(self._loops.get(loop.parent), runs, entries, _register_cycles(view))
        self._nest = Nest(self._loops[outermost.loop])
        self._cut: dict[Term, Term] = {}  # Each term as the e-graph has it.
        self._named: dict[Term, Term] = {}  # What the new variables stand for.
        self._numbers: dict[
            tuple[Term, UseKind, int], int
        ] = {}  # Of the uses, by their term, kind and block.
        self._operands: dict[Term, list[int]] = {}  # The uses of each named operator.

    def run(self) -> bool:
        for view in self._views.values():
            self._offer_ivs(view)
        for label in self._outermost.loop.blocks:
            for term, kind, runs in self._uses(label):
                self._use(term, kind, label, runs)
        for view in self._views.values():
            self._state_ivs(view)
        found = regroup(self._nest, self._context.costs) if self._has_choices() else None
        return bool(found and self._rewrite(found))

    # The problem.

    def _offer_ivs(self, view: LoopView) -> None:
        """One for each linear function of an induction variable that takes two instructions or more."""
        terms = view.terms([label for label in view.own if view.runs(label) > 0.5])
        linear = {term: iv for term in terms if term.args and (iv := view.iv_in(view.forms.of(term)))}
        inner = {arg for term in linear for arg in term.args}
        seen = set()
        for term, iv in linear.items():
            form = replace(view.forms.of(term), constant=0)
            is_new = term not in inner and form.key() not in seen and len(view.ivs) < _MOST_IVS
            if is_new and form.parts != {iv: 1}:
                seen.add(form.key())
                name = view.add_iv(view.at_start(form, iv).term(), view.ivs[iv].step.times(form.parts[iv]))
                self._equal(term, displaced(name, view.forms.of(term).constant), view.loop.header)

    def _equal(self, one: Term, other: Term, label: int) -> None:
        self._nest.equalities.append((self._in_graph(one, label), self._in_graph(other, label)))

    def _state_ivs(self, view: LoopView) -> None:
        header = view.loop.header
        for name, iv in view.ivs.items():
            start, step = self._in_graph(iv.start, view.preheader), self._in_graph(iv.step.term(), header)
            self._nest.counters[self._in_graph(name, header)] = Counter(self._loops[view.loop], start, step)
            if name in self._space.outliving:
                self._use(name, "value", header, self._analyses.frequency[view.preheader])
        for (one, first), (other, second) in permutations(list(view.ivs.items())[:_MOST_IVS], 2):
            if first.stride and second.stride and not second.stride % first.stride:
                moved = view.forms.of(one - first.start).times(second.stride // first.stride)
                form = moved.plus(view.forms.of(second.start))
                rest = form.only(lambda atom: atom is not one)  # noqa: B023
                varying = form.plus(rest, -1)
                self._equal(other, varying.term() + rest.term() if rest.parts else varying.term(), header)
        for test in view.exit_tests():
            end = view.blocks[test.label].terminator
            assert isinstance(end, Branch)
            condition, is_negated = without_negation(end.condition)
            if condition.op == "eq" and (end.then.target in view.loop.blocks) == is_negated:
                use = self._nest.uses[at := self._numbers[condition, "test", test.label]]
                others = (self._in_graph(each, header) for each in other_tests(view, test))
                self._nest.uses[at] = use._replace(forms=(*use.forms, *others))

    def _uses(self, label: int) -> Iterator[tuple[Term, UseKind, float]]:
        block, runs = self._space.blocks[label], self._analyses.frequency[label]
        for effect in block.effects:
            for at, term in enumerate(effect.uses):
                yield term, "address" if effect.has_address and not at else "value", runs
        if isinstance(end := block.terminator, Branch):
            yield without_negation(end.condition)[0], "test", runs
        else:
            yield from ((term, "value", runs) for term in end.uses)
        for edge, share in zip(edges(end), self._analyses.probabilities[label], strict=True):
            pairs = zip(self._space.blocks[edge.target].parameters, edge.arguments, strict=True)
            yield from ((value, "value", runs * share) for name, value in pairs if not self._is_iv(name))

    def _is_iv(self, variable: Term) -> bool:
        return any(variable in view.ivs for view in self._views.values())

    def _use(self, term: Term, kind: UseKind, label: int, runs: float) -> int:
        if (term, kind, label) not in self._numbers:
            loop, form = self._loops[self._analyses.loops.innermost[label]], self._in_graph(term, label)
            self._numbers[term, kind, label] = len(self._nest.uses)
            self._nest.uses.append(Use((form,), kind, loop, runs))
        use = self._nest.uses[at := self._numbers[term, kind, label]]
        self._nest.uses[at] = use._replace(runs=max(use.runs, runs))
        return at

    def _in_graph(self, root: Term, label: int) -> Term:
        for term in postorder([root], self._cut):
            if term is root or self._outermost.varies(term):
                self._cut[term] = self._translated(term, label)
        return self._cut[root]

    def _translated(self, term: Term, label: int) -> Term:
        xlen, varies = self._context.xlen, self._outermost.varies(term)
        is_word = all(each.width == xlen and not each.lanes for each in (term, *term.args))
        if is_word and term.op in OPERATORS and (varies or split_offset(term)[1]):
            return term.with_args([self._in_graph(arg, label) for arg in term.args])
        name = term if is_word and not term.args else self._context.variable()
        if name is not term:
            self._named[name] = term
            runs = self._analyses.frequency[label]
            self._operands[name] = [self._use(arg, "value", label, runs) for arg in term.args if varies]
        for loop, view in self._views.items():
            if view.varies(term):
                self._loops[loop].changing.add(name)
        return name

    def _has_choices(self) -> bool:
        """Whether a loop has several induction variables, or two invariants that meet in an expression."""
        if any(len(view.ivs) > 1 for view in self._views.values()):
            return True
        for use in self._nest.uses:
            leaves = (each for each in postorder(use.forms) if not each.args and not each.is_const)
            if use.loop and sum(each not in use.loop.changing for each in leaves) > 1:
                return True
        return False

    # The answer.

    def _rewrite(self, found: Regrouped) -> bool:
        """Declines if a new form needs a variable that has no value there yet."""
        values: dict[Term, Term] = {}

        def whole(term: Term) -> Term:
            return transform(term, lambda same: same, values)

        for name, term in self._named.items():
            operands = [found.terms[at] for at in self._operands[name]]
            if any(each in self._named and each not in values for each in variables(*operands)):
                return False
            values[name] = term.with_args(list(map(whole, operands))) if operands else term
        new = {key: whole(found.terms[at]) for key, at in self._numbers.items()}
        starts = {name: whole(term) for name, term in found.starts.items()}
        changes = [(term, old, label) for (old, _, label), term in new.items()]
        for view in self._views.values():
            changes += ((starts[x], iv.start, view.preheader) for x, iv in view.ivs.items() if x in starts)
        if not all(self._is_available(*each) for each in changes):
            return False
        for label in self._outermost.preheader, *self._outermost.loop.blocks:
            own = {(term, kind): each for (term, kind, at), each in new.items() if at == label}
            self._space.blocks[label] = self._rewritten(label, own, starts)
        return True

    def _is_available(self, new: Term, old: Term, label: int) -> bool:
        defined, dominates = self._space.defined, self._analyses.dominators.dominates
        return all(
            dominates(defined[each], label)
            and (defined[each] != label or each in self._space.blocks[label].parameters)
            for each in set(variables(new)).difference(variables(old))
        )

    def _rewritten(
        self, label: int, new: dict[tuple[Term, UseKind], Term], starts: dict[Term, Term]
    ) -> Block:
        def value(term: Term) -> Term:
            return new.get((term, "value"), term)

        def handed(edge: Edge) -> Edge:
            is_entry = not self._analyses.dominators.dominates(edge.target, label)
            pairs = zip(self._space.blocks[edge.target].parameters, edge.arguments, strict=True)
            return Edge(
                edge.target,
                tuple(
                    (starts.get(x, y) if is_entry else y) if self._is_iv(x) else value(y) for x, y in pairs
                ),
            )

        block, effects = self._space.blocks[label], []
        for each in block.effects:
            address = new.get((each.uses[0], "address")) if each.has_address else None
            effects.append(with_address(each.map_uses(value), address) if address else each.map_uses(value))
        end = block.terminator
        if isinstance(end, Branch):
            condition, is_negated = without_negation(end.condition)
            end = replace(end, condition=new[condition, "test"] ^ 1 if is_negated else new[condition, "test"])
        else:
            end = end.map_uses(value)
        return Block(block.parameters, tuple(effects), map_edges(end, handed))


def _register_cycles(view: LoopView) -> float:
    """What one more value costs that lives through the loop: a reload on each trip, a save, or less."""
    costs, frequency = view.context.costs, view.space.analyses.frequency
    effects = (effect for label in view.loop.blocks for effect in view.blocks[label].effects)
    most, kept, free = view.context.conventions["c"].capacity_of("x")
    if any(isinstance(each, Call) for each in effects):
        most, free = kept + _TEMPORARIES, 0
    wanted = view.held_values() + _TEMPORARIES
    if wanted > most:
        return costs.reload_cost * frequency[view.loop.header]
    return costs.save_cycles * (wanted > free) + frequency[view.preheader] / 2
