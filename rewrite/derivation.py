"""Finds the firings that lead from the terms put into an e-graph to some of its nodes.

egglog keeps no proofs, so this works back from the recorded matches. It is for people, and proves nothing.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from heapq import heappop, heappush

from rvopt.rewrite.egglog_text import pattern_parts
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.match import computed_parts, is_known
from rvopt.rewrite.snapshot import ENode, Firing, History
from rvopt.rewrite.term import Term, const, postorder

Vertex = ENode | int  # A node, or the number of a class for that class's leaf.


@dataclass(frozen=True, eq=False)
class DerivationStep:
    """One equality. `classes` has the class of each part of both sides."""

    name: str
    owner: int
    left: Term
    right: Term
    classes: Mapping[Term, int]
    reads: tuple[Vertex, ...]  # The left side's, outermost last.
    makes: tuple[Vertex, ...]  # The right side's, likewise. Empty where it is only a variable.


_pattern_parts = cache(pattern_parts)


@cache
def _computed(right: Term) -> tuple[list[Term], list[Term], Program]:
    """The constants that a rule's right side computes, what from, and how."""
    computed = computed_parts(right)
    outermost = [arg for each in postorder([right], computed) for arg in each.args if arg in computed]
    parts = [right] if right in computed else list(dict.fromkeys(outermost))
    inputs = [term for term in postorder(parts) if is_known(term)]
    return parts, inputs, Program(parts, inputs)


class Derivation:
    def __init__(
        self, history: History, leaves: Mapping[int, Term], equalities: Iterable[tuple[str, Term, Term]]
    ) -> None:
        self.history, self.leaves = history, leaves
        self._leaf_classes = {leaf: owner for owner, leaf in leaves.items()}
        # Nodes that were pruned from the graph are still there in what read them.
        self.owners: dict[Vertex, int] = {owner: owner for owner in leaves}
        self.owners |= {node: owner for owner, nodes in enumerate(history.nodes) for node in nodes}
        self._steps = [
            DerivationStep(name, history.class_of[left], left, right, history.class_of, reads[-1:], makes)
            for name, left, right in equalities
            if (reads := self._put_in(postorder([left])))
            and (makes := self._put_in(postorder([right], set(postorder(left.args))) or [right]))
        ]
        read = [self._read(firing) for firing in history.firings]
        self._steps += filter(None, map(self._step, history.firings, read))
        self._by_class: dict[int, list[DerivationStep]] = {}
        for step in self._steps:
            self._by_class.setdefault(step.owner, []).append(step)

    def _node(self, term: Term, classes: Mapping[Term, int]) -> ENode:
        node = ENode(term.op, term.width, tuple(classes[arg] for arg in term.args))
        self.owners[node] = classes[term]
        return node

    def _put_in(self, terms: Iterable[Term]) -> tuple[Vertex, ...]:
        classes = self.history.class_of
        known = (term for term in terms if all(each in classes for each in (term, *term.args)))
        return tuple(self._node(term, classes) if term.args else classes[term] for term in known)

    def _read(self, firing: Firing) -> tuple[Vertex, ...]:
        constants, others = _pattern_parts(firing.instance.left)
        nodes = (self._node(term, firing.classes) for term in others if term.args)
        return *(firing.classes[term] for term in constants), *nodes

    def _step(self, firing: Firing, reads: tuple[Vertex, ...]) -> DerivationStep | None:
        instance, classes = firing.instance, dict(firing.classes)
        parts, inputs, program = _computed(instance.right)
        values = [firing.facts[term] if term.args else self.leaves[classes[term]].value for term in inputs]
        owner, makes = classes[instance.left], list[Vertex]()
        constants = {
            part: const(value, part.width) for part, value in zip(parts, program(*values), strict=True)
        }
        terms: dict[Term, Term] = {}
        for term in postorder([instance.right], constants):
            terms[term] = term.with_args([constants.get(arg) or terms[arg] for arg in term.args])
        right = constants.get(instance.right) or terms[instance.right]
        for term in postorder([right]):
            if term.is_const:
                vertex: Vertex | None = self._leaf_classes.get(term)
            elif term.args:
                vertex = ENode(term.op, term.width, tuple(classes[arg] for arg in term.args))
            else:
                continue
            if vertex is None or (vertex not in self.owners and term is not right):
                return None
            classes[term] = self.owners.setdefault(vertex, owner)
            makes.append(vertex)
        return DerivationStep(instance.name, owner, instance.left, right, classes, reads, tuple(makes))

    def _origins(self, sources: Iterable[Vertex]) -> dict[Vertex, DerivationStep | None]:
        """The last step of a shortest way to each vertex that has one. Nearer ones come first."""
        readers: dict[Vertex, list[int]] = {}
        for index, step in enumerate(self._steps):
            for vertex in dict.fromkeys(step.reads):
                readers.setdefault(vertex, []).append(index)
        waiting = [len(set(step.reads)) for step in self._steps]
        lengths = [1] * len(self._steps)
        ready = [(1, index) for index, count in enumerate(waiting) if not count]
        origins: dict[Vertex, DerivationStep | None] = {}

        def reach(vertices: Iterable[Vertex], step: DerivationStep | None, length: int) -> None:
            for vertex in vertices:
                if vertex not in origins:
                    origins[vertex] = step
                    for index in readers.get(vertex, ()):
                        waiting[index] -= 1
                        lengths[index] += length
                        if not waiting[index]:
                            heappush(ready, (lengths[index], index))

        reach([*self.leaves, *sources], None, 0)
        while ready:
            length, index = heappop(ready)
            reach(self._steps[index].makes, self._steps[index], length)
        return origins

    def steps(self, roots: Sequence[Term], goals: Sequence[Vertex]) -> list[DerivationStep]:
        """Steps that make the goals from the roots' terms, in the order that they could fire."""
        sources = self._put_in(postorder(roots))
        origins = self._origins(sources)
        place = {vertex: index for index, vertex in enumerate(origins)}
        taken: dict[DerivationStep, None] = {}
        met: dict[int, dict[Vertex, None]] = {}  # By class, the vertices that the steps so far mention.
        unjoined: dict[int, None] = {}

        def meet(vertices: Iterable[Vertex]) -> None:
            for vertex in vertices:
                if vertex not in met.setdefault(self.owners[vertex], {}):
                    met[self.owners[vertex]][vertex] = unjoined[self.owners[vertex]] = None

        def take(steps: Iterable[DerivationStep | None]) -> None:
            pending = list(steps)
            while pending:
                if (step := pending.pop()) and step not in taken:
                    taken[step] = None
                    meet([*step.reads, *step.makes])
                    pending += [origins.get(vertex) for vertex in step.reads]

        meet([*sources, *goals])
        take(origins.get(goal) for goal in goals)
        # A step may read two nodes as one class. Add the steps that made them equal.
        while unjoined:
            owner = unjoined.popitem()[0]
            while path := self._join(owner, list(met[owner]), taken, place):
                take(path)
        depth = {step: max((place[vertex] for vertex in step.reads), default=0) for step in taken}
        return sorted(taken, key=depth.__getitem__)

    def _join(
        self,
        owner: int,
        vertices: list[Vertex],
        taken: Mapping[DerivationStep, None],
        place: Mapping[Vertex, int],
    ) -> list[DerivationStep]:
        """New steps that link the first of a class's vertices to another that it is not yet linked to."""
        # A rule that gives back one of its variables links its node to whatever the class had first.
        plain = [v for v in vertices if v in place and (isinstance(v, int) or owner not in v.children)]
        if len(vertices) < 2 or not plain:
            return []
        first = min(plain, key=place.__getitem__)
        links: dict[Vertex, list[tuple[Vertex, DerivationStep]]] = {}
        for step in self._by_class.get(owner, ()):
            if step.left.args and all(vertex in place for vertex in step.reads):
                start, end = step.reads[-1], step.makes[-1] if step.makes else first
                links.setdefault(start, []).append((end, step))
                links.setdefault(end, []).append((start, step))
        paths: dict[Vertex, list[DerivationStep]] = {}
        queue = deque[tuple[Vertex, list[DerivationStep]]]([(first, [])])
        while queue:
            vertex, path = queue.popleft()
            if vertex in paths:
                continue
            if path and vertex in vertices:
                return path
            paths[vertex] = path
            for other, step in links.get(vertex, ()):
                if step in taken:
                    queue.appendleft((other, path))
                else:
                    queue.append((other, [*path, step]))
        return []
