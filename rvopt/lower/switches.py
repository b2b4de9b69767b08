"""Switches become trees of comparisons, whose leaves are ranges, bit tests and jump tables.

A `Switch` that remains is for a jump table: its value is a word, its cases count from zero, and its
default is never taken.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate

from rvopt.ir.function import Block, Branch, Edge, Function, Jump, Switch, Terminator, Unreachable
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, apply, compare, resize, signed


@dataclass(frozen=True)
class _Range:
    low: int
    high: int
    edge: Edge


_Cluster = list[_Range]  # Decided at once: one range, or several by bit tests or a table.


def lower_switches(function: Function, context: Context) -> Function:
    blocks = dict(function.blocks)
    tables = not context.options.constant_time and "no-jump-tables" not in function.attributes
    for label, block in function.blocks.items():
        if isinstance(block.terminator, Switch):
            blocks[label] = replace(block, terminator=_lowered(block.terminator, blocks, tables, context))
    return replace(function, blocks=blocks)


def _lowered(switch: Switch, blocks: dict[int, Block], tables: bool, context: Context) -> Terminator:
    """A case that a profile shows to be frequent is tested first."""
    cases, shares = dict(switch.cases), dict(switch.shares)
    value = max(cases.keys() & shares.keys(), key=lambda each: (shares[each], each), default=None)
    if value is None or context.for_size or shares[value] < context.costs.least_share_for_a_first_test:
        return Jump(_Tree(switch, blocks, tables, context).build())
    edge, share, label = cases.pop(value), shares.pop(value), context.label()
    others = tuple((each, part / (1 - share)) for each, part in shares.items())
    rest = replace(switch, cases=tuple(cases.items()), shares=others)
    blocks[label] = Block((), (), _lowered(rest, blocks, tables, context) if cases else Jump(switch.default))
    return Branch(compare("eq", switch.value, value), edge, Edge(label), share)


class _Tree:
    def __init__(self, switch: Switch, blocks: dict[int, Block], tables: bool, context: Context) -> None:
        self.blocks, self.tables, self.context = blocks, tables, context
        self.default = switch.default
        fallback = blocks[switch.default.target]
        self.exhaustive = not fallback.effects and isinstance(fallback.terminator, Unreachable)
        # Extended as values of this width usually are already.
        width = switch.value.width
        self.signed = width >= 32
        self.value = resize(switch.value, max(width, context.xlen), "sext" if self.signed else "zext")
        self.bounds = (-(1 << width - 1), (1 << width - 1) - 1) if self.signed else (0, (1 << width) - 1)
        cases = {signed(value, width) if self.signed else value: edge for value, edge in switch.cases}
        self.ranges: list[_Range] = []
        for value, edge in sorted(cases.items()):
            last = self.ranges[-1] if self.ranges else None
            if last and last.edge == edge and (last.high + 1 == value or self.exhaustive):
                self.ranges[-1] = replace(last, high=value)
            elif edge != self.default:
                self.ranges.append(_Range(value, value, edge))

    def build(self) -> Edge:
        return self._decide(self._clusters(), *self.bounds)

    def _block(self, terminator: Terminator) -> Edge:
        label = self.context.label()
        self.blocks[label] = Block((), (), terminator)
        return Edge(label)

    def _clusters(self) -> list[_Cluster]:
        ranges, sparsest = self.ranges, self.context.costs.most_table_entries_per_range
        # Ranges i to j are dense when excess[j] <= low[i] - sparsest * (i - 1) - 1.
        excess = [each.high - sparsest * index for index, each in enumerate(ranges)]
        least_excess_from = list(accumulate(excess[::-1], min))[::-1]
        clusters, start = [], 0
        while start < len(ranges):
            dense_end = bisect_right(least_excess_from, ranges[start].low - sparsest * (start - 1) - 1)
            end = self._bit_tests_end(start)
            if self.tables and dense_end - start >= self.context.costs.least_jump_table_ranges:
                end = max(end, dense_end)
            clusters.append(ranges[start:end])
            start = end
        return clusters

    def _bit_tests_end(self, start: int) -> int:
        ends = range(min(len(self.ranges), start + self.context.xlen), start + 1, -1)
        return next((end for end in ends if self._suits_bit_tests(self.ranges[start:end])), start + 1)

    def _suits_bit_tests(self, cluster: _Cluster) -> bool:
        if cluster[-1].high - cluster[0].low >= self.context.xlen:
            return False
        least = self.context.costs.least_comparisons_for_bit_tests(len({each.edge for each in cluster}))
        return least is not None and sum(1 + (each.low < each.high) for each in cluster) >= least

    def _decide(self, clusters: list[_Cluster], least: int, most: int) -> Edge:
        """The way in to code that picks among clusters, for a value from `least` to `most`."""
        if len(clusters) > self.context.costs.longest_comparison_chain:
            half = len(clusters) // 2
            pivot = clusters[half][0].low
            below, above = (
                self._decide(clusters[:half], least, pivot - 1),
                self._decide(clusters[half:], pivot, most),
            )
            return self._block(Branch(self._compare("lt", pivot), below, above, half / len(clusters)))
        # The larger clusters are tested first, so the chain is built from the smallest.
        rest, remaining = self.default, 0 if self.exhaustive else 1
        covered = sum(cluster[-1].high - cluster[0].low + 1 for cluster in clusters) > most - least
        for index, cluster in enumerate(sorted(clusters, key=len, reverse=True)[::-1]):
            certain = not index and (covered or self.exhaustive)
            low, high = cluster[0].low, cluster[-1].high
            inside = cluster[0].edge
            if len(cluster) > 1 and self._suits_bit_tests(cluster):
                low = 0 if low > 0 and high < self.context.xlen and len(clusters) == 1 else low
                inside = self._bit_tests(cluster, low, high)
            elif len(cluster) > 1:
                low = 0 if 0 < low < 4 and len(clusters) == 1 else low  # Cheaper than a subtraction.
                inside = self._table(cluster, low, high)
            remaining += len(cluster)
            if not certain:
                test = self._within(low, high, least, most) if len(cluster) == 1 else self._in_span(low, high)
                inside = self._block(Branch(test, inside, rest, len(cluster) / remaining))
            rest = inside
        return rest

    def _compare(self, relation: str, bound: int) -> Term:
        return compare(("s" if self.signed else "u") + relation, self.value, bound)

    def _within(self, low: int, high: int, least: int, most: int) -> Term:
        if low == high:
            return compare("eq", self.value, low)
        if low <= least:
            return self._compare("le", high)
        return self._compare("ge", low) if high >= most else self._in_span(low, high)

    def _past(self, low: int) -> Term:
        return self.value + -low if low else self.value

    def _in_span(self, low: int, high: int) -> Term:
        return compare("ule", self._past(low), high - low)

    def _bit_tests(self, cluster: _Cluster, low: int, high: int) -> Edge:
        masks: dict[Edge, int] = {}
        for each in cluster:
            masks[each.edge] = masks.get(each.edge, 0) | (2 << each.high - low) - (1 << each.low - low)
        index = resize(self._past(low), self.context.xlen)
        complete = self.exhaustive or sum(masks.values()).bit_count() > high - low
        rest = None if complete else self.default
        for edge, bits in sorted(masks.items(), key=lambda item: item[1].bit_count()):
            if bits & bits - 1:
                test = compare("ne", apply("lshr", index.like(bits), index) & 1, 0)
            else:
                test = compare("eq", index, bits.bit_length() - 1)
            rest = self._block(Branch(test, edge, rest)) if rest else edge
        assert rest
        return rest

    def _table(self, cluster: _Cluster, low: int, high: int) -> Edge:
        entries = [cluster[0].edge if self.exhaustive else self.default] * (high - low + 1)
        for each in cluster:
            entries[each.low - low : each.high - low + 1] = [each.edge] * (each.high - each.low + 1)
        cases, never = tuple(enumerate(entries)), self._block(Unreachable())
        return self._block(Switch(resize(self._past(low), self.context.xlen), cases, never))
