"""A minimum cut, which says where a value is cheapest to reload or to store."""

from __future__ import annotations

SOURCE, SINK = 0, 1
NEVER = 1 << 200  # The cost of a link that may not be cut.
_MOST_ROUNDS = 40

Link = tuple[int, int, int]  # From, to, and the cost of cutting it.


def source_side(count: int, links: list[Link]) -> list[bool]:
    """Which of the nodes are cut off from the sink. Past a budget, the cut is valid but not the least."""
    heads = [node for start, end, _ in links for node in (end, start)]
    room = [amount for _, _, cost in links for amount in (cost, 0)]  # Link i runs back as i ^ 1.
    outgoing: list[list[int]] = [[] for _ in range(count)]
    drains: list[list[int]] = [[] for _ in range(count)]
    for index, (start, end, _) in enumerate(links):
        (drains if end == SINK else outgoing)[start].append(2 * index)
        if end != SINK:
            outgoing[end].append(2 * index + 1)
    for _ in range(_MOST_ROUNDS):
        arrival = _search(outgoing, heads, room, 1)
        if not _augment(arrival, drains, heads, room):
            break
    else:
        room = [amount for _, _, cost in links for amount in (cost, 0)]
        arrival = _search(outgoing, heads, room, NEVER)
    return [node in arrival for node in range(count)]


def _search(outgoing: list[list[int]], heads: list[int], room: list[int], least: int) -> dict[int, int]:
    """Breadth first from the source: the link by which each node is reached."""
    arrival, queue = {SOURCE: -1}, [SOURCE]
    for node in queue:
        for link in outgoing[node]:
            if room[link] >= least and heads[link] not in arrival:
                arrival[heads[link]] = link
                queue.append(heads[link])
    return arrival


def _augment(arrival: dict[int, int], drains: list[list[int]], heads: list[int], room: list[int]) -> bool:
    """Sends as much as the tree of a search can carry to the sink."""
    wants = {node: sum(room[link] for link in drains[node]) for node in arrival}
    tree = list(arrival.items())[1:]
    for node, link in reversed(tree):
        wants[node] = min(wants[node], room[link])
        wants[heads[link ^ 1]] += wants[node]
    if not wants[SOURCE]:
        return False
    for node, link in [(SOURCE, -1), *tree]:
        if node != SOURCE:
            parent = heads[link ^ 1]
            wants[node] = amount = min(wants[node], wants[parent])
            wants[parent] -= amount
            room[link] -= amount
            room[link ^ 1] += amount
        for drain in drains[node]:
            amount = min(wants[node], room[drain])
            wants[node] -= amount
            room[drain] -= amount
    return True
