from itertools import product
from random import Random

from rvopt.rewrite.extract import Node, extract, total_cost
from rvopt.rewrite.ilp import extract_exactly


def random_graph(random, size):
    """Class 0 is a leaf and each class can be built from earlier ones; other nodes point anywhere."""
    graph = [[Node(0, ())]]
    for owner in range(1, size):
        first = Node(random.randint(1, 9), tuple(random.choices(range(owner), k=2)))
        others = [
            Node(random.randint(0, 5), tuple(random.choices(range(size), k=random.randint(1, 2))))
            for _ in range(2)
        ]
        graph.append([first, *others])
    return graph


def cost_if_valid(nodes, roots):
    done, path = {}, set()

    def visit(owner):
        if owner in path:
            return False
        path.add(owner)
        good = owner in done or all(map(visit, nodes[owner].children))
        path.remove(owner)
        done[owner] = nodes[owner].cost
        return good

    return sum(done.values()) if all(map(visit, roots)) else None


def test_the_answer_is_the_cheapest_of_all_acyclic_choices():
    random, improved = Random(1), 0
    for _ in range(60):
        graph, roots = random_graph(random, 7), [6, 5]
        start = extract(graph, roots, 0)
        choice, optimal = extract_exactly(graph, roots, start)
        cheapest = min(c for nodes in product(*graph) if (c := cost_if_valid(nodes, roots)) is not None)
        assert optimal
        assert cost_if_valid(choice, roots) == total_cost(choice) == cheapest
        improved += cheapest < total_cost(start)
    assert improved > 5


def test_classes_are_not_built_from_each_other():
    graph = [[Node(10, ()), Node(1, (1,))], [Node(10, ()), Node(1, (2,))], [Node(10, ()), Node(1, (0,))]]
    choice, optimal = extract_exactly(graph, [0, 1, 2], {owner: graph[owner][0] for owner in range(3)})
    assert (total_cost(choice), optimal) == (12, True)


def test_a_graph_past_the_limit_keeps_its_start_and_claims_nothing():
    graph, roots = random_graph(Random(2), 25), [24, 23, 22, 21]
    start = extract(graph, roots, 0)
    assert extract_exactly(graph, roots, start, most_nodes=10) == (start, False)
    first, again = extract_exactly(graph, roots, start), extract_exactly(graph, roots, start)
    assert first == again
    assert cost_if_valid(first.choice, roots) <= total_cost(start)
