"""A weak topological order (Bourdoncle): each loop's blocks are together, even if it is irreducible."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from rvopt.ir.cfg import reverse_postorder


class Order:
    def __init__(self, graph: Mapping[int, Sequence[int]]) -> None:
        self.graph = graph
        self.labels: list[int] = []
        self.last: dict[int, int] = {}  # For each header, the rank of its loop's last block.
        self.headers: dict[int, tuple[int, ...]] = {}  # Of the loops around each block, outermost first.
        first = reverse_postorder(graph)
        self.sources: dict[int, list[int]] = {label: [] for label in first}
        for label in first:
            for successor in graph[label]:
                self.sources[successor].append(label)
        self._place(first, ())
        self.rank = {label: rank for rank, label in enumerate(self.labels)}

    def _place(self, labels: Sequence[int], around: tuple[int, ...]) -> None:
        """Kosaraju's algorithm, on blocks that are in reverse postorder."""
        free, position = set(labels), {label: at for at, label in enumerate(labels)}
        for header in labels:
            if header in free:
                free.remove(header)
                component = [header]
                for label in component:
                    component += (
                        found := [each for each in dict.fromkeys(self.sources[label]) if each in free]
                    )
                    free.difference_update(found)
                is_loop = len(component) > 1 or header in self.graph[header]
                self.headers[header] = (*around, header) if is_loop else around
                self.labels.append(header)
                if is_loop:
                    self._place(
                        self._reordered(header, sorted(component[1:], key=position.__getitem__)),
                        (*around, header),
                    )
                    self.last[header] = len(self.labels) - 1

    def _reordered(self, header: int, body: Sequence[int]) -> list[int]:
        inside = set(body)
        graph = {label: [each for each in self.graph[label] if each in inside] for label in (header, *body)}
        return reverse_postorder(graph)[1:]

    def body(self, header: int) -> Sequence[int]:
        return self.labels[self.rank[header] : self.last[header] + 1]

    def is_inside(self, label: int, header: int) -> bool:
        return self.rank[header] <= self.rank[label] <= self.last[header]

    def has_one_entry(self, header: int) -> bool:
        return all(
            self.is_inside(each, header) for label in self.body(header)[1:] for each in self.sources[label]
        )

    def runs_each_time(self, header: int) -> Collection[int]:
        """The blocks that every trip round the loop passes, not counting those of inner loops."""
        found, farthest = [], 0
        for label in self.body(header):
            if farthest <= self.rank[label] and self.headers[label][-1] == header:
                found.append(label)
            inner = (each for each in self.graph[label] if self.is_inside(each, header))
            farthest = max(
                [farthest, *(self.last[header] + 1 if each == header else self.rank[each] for each in inner)]
            )
        return found
