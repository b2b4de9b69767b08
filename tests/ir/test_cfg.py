"""Dominators and loops against their definitions, on random graphs."""

import random

import pytest

from rvopt.ir.cfg import Dominators, Loops, edge_probabilities, frequencies


def reached(graph, starts, without=None):
    seen, pending = set(), list(starts)
    while pending:
        block = pending.pop()
        if block != without and block not in seen:
            seen.add(block)
            pending += graph[block]
    return seen


def random_graphs():
    rng = random.Random(1)
    for _ in range(1500):
        size = rng.randint(2, 12)
        yield {
            block: [rng.randrange(1, size) for _ in range(rng.choice([0, 1, 2, 2, 3]))]
            for block in range(size)
        }


def estimate(graph, given):
    dominators = Dominators(graph)
    loops = Loops(dominators)
    return frequencies(graph, dominators, loops, edge_probabilities(graph, loops, given))


def test_a_block_dominates_what_cannot_be_reached_without_it():
    for graph in random_graphs():
        dominators, live = Dominators(graph), reached(graph, [0])
        frontiers = dominators.frontiers()
        assert set(dominators.order) == live
        for above in live:
            below = live - reached(graph, [0], without=above)
            assert {block for block in live if dominators.dominates(above, block)} == below
            assert set(frontiers[above]) == {to for block in below for to in graph[block]} - (below - {above})


def test_a_loop_holds_what_reaches_its_latches():
    for graph in random_graphs():
        dominators = Dominators(graph)
        for loop in Loops(dominators).all:
            assert set(loop.blocks) == reached(dominators.predecessors, loop.latches, loop.header) | {
                loop.header
            }
        assert all(runs > 0 for runs in estimate(graph, {}).values())


def test_frequencies_of_nested_loops_multiply():
    graph = {0: [1], 1: [2], 2: [2, 3], 3: [1, 4], 4: []}
    assert estimate(graph, {2: [3, 1], 3: [9, 1]}) == pytest.approx({0: 1, 1: 10, 2: 40, 3: 10, 4: 1})


def test_a_long_chain_needs_no_recursion():
    graph = {block: [block + 1, 20_000] for block in range(20_000)} | {20_000: []}
    assert Dominators(graph).parent[20_000] == 0
