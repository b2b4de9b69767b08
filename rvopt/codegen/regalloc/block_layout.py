"""Orders the nodes so that the fewest jumps run, copying tails for speed and merging them for size."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import pairwise

from rvopt.codegen.regalloc.cleanup import straighten
from rvopt.codegen.regalloc.code import EPILOGUE, Mark, Node, predecessors, reachable
from rvopt.codegen.regalloc.graph import TableJump
from rvopt.codegen.regalloc.registers import Machine
from rvopt.mir.function import Condition

_TAKEN_BRANCH = 0.05  # Against 1 for a jump.
_COLD = 1 / 200
_IN_LOOP = 1.5
_LONGEST_COPY = 8


def lay_out(nodes: list[Node], machine: Machine, epilogue_length: int) -> list[Node]:
    if len(nodes) == 1:
        return nodes
    if machine.for_size:
        nodes = straighten(_merge_tails(nodes))
    elif machine.level and _copy_tails(_order(nodes, False), epilogue_length):
        nodes = straighten(reachable(nodes))
    order = _order(nodes, machine.for_size)
    for node, following in zip(order, [*order[1:], None], strict=True):
        if node.jumps and node.targets[0] is not following and node.targets[0].only_returns:
            _absorb_target(node)
    return reachable(order)


def _order(nodes: list[Node], for_size: bool) -> list[Node]:
    """Greedily makes chains of the edges on which falling through saves most."""
    place, sources = {node: index for index, node in enumerate(nodes)}, predecessors(nodes)
    edges = []
    for node in nodes:
        runs = 1 if for_size else node.frequency
        if node.jumps:
            target = node.targets[0]
            edges.append((runs * (_TAKEN_BRANCH if target.only_returns else 1 + _TAKEN_BRANCH), node, target))
        elif isinstance(node.exit, Condition):
            for target, other, share in zip(node.targets, node.targets[::-1], node.shares, strict=True):
                # If neither side follows, the rarer takes a jump. But leave a join to others who need it.
                gain = 0 if len(sources[target]) > len(sources[other]) == 1 else min(node.shares)
                edges.append(
                    (runs * (gain + share * _TAKEN_BRANCH * (place[target] > place[node])), node, target)
                )
    following: dict[Node, Node] = {}
    followers = {nodes[0]}
    other_end = {node: node for node in nodes}
    for _, node, target in sorted(edges, key=lambda edge: -edge[0]):
        if node not in following and target not in followers and other_end[node] is not target:
            following[node] = target
            followers.add(target)
            head, tail = other_end[node], other_end[target]
            other_end[head], other_end[tail] = tail, head
    chains = [[node] for node in nodes if node is nodes[0] or node not in followers]
    for chain in chains:
        while chain[-1] in following:
            chain.append(following[chain[-1]])

    def rank(chain: list[Node]) -> tuple[bool, int]:
        cold = not for_size and max(node.frequency for node in chain) < _COLD * nodes[0].frequency
        return cold, min(place[node] for node in chain)

    return [node for chain in sorted(chains, key=rank) for node in chain]


def _absorb_target(node: Node) -> None:
    target = node.targets[0]
    node.lines += target.lines
    node.leave_as(target)
    target.frequency = max(target.frequency - node.frequency, 0)


def _copy_tails(order: list[Node], epilogue_length: int) -> bool:
    """Replaces a frequent jump by a copy of its target, where that ends by a jump or a branch anyway."""
    following = dict(pairwise(order))
    copied = False
    for node in order:
        target = node.targets[0] if node.jumps else node
        if target is node or target is following.get(node) or isinstance(target.exit, TableJump):
            continue
        if len(target.lines) > 2 * _LONGEST_COPY or (
            target.jumps and target.targets[0] is following.get(target)
        ):
            continue
        length = sum(epilogue_length if op is EPILOGUE else 1 for op in target.ops)
        if target.targets:
            worthwhile = node.frequency > _IN_LOOP and length <= min(node.frequency, _LONGEST_COPY)
        else:
            worthwhile = length <= 1 or (epilogue_length > 1 and length <= node.frequency * 4 * _LONGEST_COPY)
        if worthwhile:
            _absorb_target(node)
            copied = True
    return copied


def _merge_tails(nodes: list[Node]) -> list[Node]:
    """Nodes that end alike share one copy of their ending."""
    alike: dict[Hashable, list[Node]] = {}
    for node in nodes:
        alike.setdefault((node.exit, *node.targets), []).append(node)
    pending = list(alike.values())
    added: dict[Node, list[Node]] = {}  # Each new node comes after the last of those that lead to it.
    while pending:
        by_last: dict[Hashable, list[Node]] = {}
        for node in pending.pop():
            if node.lines and not isinstance(node.lines[-1], Mark):
                by_last.setdefault(node.lines[-1], []).append(node)
        for group in by_last.values():
            if len(group) == 1:
                continue
            length, most = 1, min(len(node.lines) for node in group)
            while length < most and all(node.lines[~length] == group[0].lines[~length] for node in group):
                length += 1
            tail = Node(group[0].lines[-length:], sum(node.frequency for node in group))
            tail.leave_as(group[0])
            for node in group:
                del node.lines[-length:]
                node.go_to(tail)
            added.setdefault(group[-1], []).insert(0, tail)
            pending.append(group)
    return [each for node in nodes for each in (node, *added.get(node, ()))]
