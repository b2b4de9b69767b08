"""Rule files, and the rules in them at given widths. docs/rules.md describes the language."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import combinations

from rvopt.rewrite.errors import InputError
from rvopt.rewrite.syntax import Node, parse
from rvopt.rewrite.term import Term, const, postorder
from rvopt.rewrite.widths import FACTS, Widths, conjunction, operator_name

MAX_RULE_NODES = 2000
DEMANDED = "demanded"

_STATEMENT = re.compile(r"(\w+)\s+([\w.-]+)\s*:(.*)", re.S)
_DEFINITION = re.compile(r"define\s+(\w+)\s*\(([\w\s,]*)\)\s*=(.*)", re.S | re.I)
_COMMENT = re.compile(r"#(?![^\W\d]).*")
_SPELLED = {"not": "xor", "neg": "sub", "ne": "xor", "ule": "xor", "sle": "xor", "ugt": "ult", "sgt": "slt"}

Definitions = Mapping[str, tuple[tuple[str, ...], str]]


@dataclass(frozen=True)
class Instance:
    """A rule at fixed widths. Its variables that bind constants are named `#c`."""

    name: str
    kind: str
    left: Term
    right: Term
    given: Term  # One bit.

    @property
    def can_apply(self) -> bool:
        return self.given is not const(0, 1)


@dataclass(frozen=True, eq=False)
class Rule:
    """A statement of a rule file. It is parsed when first needed."""

    kind: str
    name: str
    file: str
    line: int
    left: str
    right: str
    condition: str
    definitions: Definitions = field(repr=False)

    def error(self, cause: object) -> InputError:
        return InputError(f"{self.file}:{self.line}: {self.kind} {self.name}: {cause}")

    @cached_property
    def _parsed(self) -> tuple[list[Node], list[int], Widths]:
        try:
            nodes: list[Node] = []
            texts = (self.left, self.right, self.condition or "1")
            roots = [_parse_expanded(text, nodes, self.definitions, {}) for text in texts]
            constants = {node.name for node in nodes if node.name.startswith("#")}
            nodes = [n._replace(name=f"#{n.name}") if f"#{n.name}" in constants else n for n in nodes]
            bound = {node.name for node in nodes[: roots[0] + 1]} | {"", "width", DEMANDED}
            if unbound := [node.name for node in nodes if node.name not in bound]:
                raise InputError(f"'{unbound[0]}' does not occur on the left side")
            same = [(roots[0], place) for place, node in enumerate(nodes) if node.name == DEMANDED]
            return nodes, roots, Widths(nodes, [(roots[0], roots[1]), *same])
        except InputError as error:
            raise self.error(error) from None

    def operators(self, side: str) -> frozenset[str]:
        """The operators that the `left` or `right` side names, as the language spells them."""
        nodes, roots, _ = self._parsed
        part = nodes[: roots[0] + 1] if side == "left" else nodes[roots[0] + 1 : roots[1] + 1]
        return frozenset(operator_name(node) for node in part if node.args)

    def mentions(self, operators: Collection[str]) -> bool:
        return any(node.op.removesuffix("()") in operators for node in self._parsed[0])

    @cached_property
    def root_operator(self) -> str:
        """The outermost operator of the pattern, found without typing the rule; `name` for a variable."""
        nodes = _parse_alone(self.left)
        root = nodes[-1]
        if self.kind == "fact" or root.op.removesuffix("()") in self.definitions:
            nodes = []
            root = nodes[_parse_expanded(self.left, nodes, self.definitions, {})]
        op = operator_name(nodes[root.args[0]] if self.kind == "fact" else root)
        return _SPELLED.get(op, op)

    def at(self, *widths: int, flag: int = 0) -> Instance | None:
        """The rule with these widths, the widest first, or None where it is ill typed.

        Comparisons and conditions that nothing else ties down are `flag` bits wide, or else widest.
        """
        typing = self._parsed[2]
        return self._instance(typing, typing.assign(widths, flag or widths[0], {}))

    def with_signatures(self, width: int, signature: Callable[[str], Sequence[int]]) -> Instance | None:
        """With flags of one bit, and for each instruction the widths of its result and its operands."""
        nodes, roots, _ = self._parsed
        pinned = {
            each: bits
            for place, node in enumerate(nodes)
            if node.op.startswith("rv.")
            for each, bits in zip((place, *node.args), signature(operator_name(node)[3:]), strict=True)
        }
        typing = Widths(nodes, [(roots[0], roots[1])], mixed=True)
        return self._instance(typing, typing.assign([width], 1, pinned))

    def _instance(self, typing: Widths, assigned: list[int] | None) -> Instance | None:
        if assigned is None:
            return None
        terms = typing.terms(assigned, {})
        left, right, given = (terms[root] for root in self._parsed[1])
        asked = {term.args[0] for term in terms if term.op in FACTS}
        if asked and not asked.issubset(postorder([left])):
            raise self.error("facts are known only of the parts of the left side")
        return Instance(
            self.name,
            self.kind,
            left,
            right,
            const(given.value != 0, 1) if given.is_const else conjunction(given),
        )

    def instances(self, widths: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Instance]]:
        """The rule at every choice from these widths at which it is well typed."""
        for chosen in combinations(sorted(widths, reverse=True), self._parsed[2].levels):
            if instance := self.at(*chosen):
                yield chosen, instance


def _parse_expanded(text: str, nodes: list[Node], definitions: Definitions, bound: Mapping[str, int]) -> int:
    """Like `parse`, with each use of a definition replaced by its body."""
    places: list[int] = []
    for op, operands, value, variable in _parse_alone(text):
        args = tuple([places[arg] for arg in operands]) if operands else ()
        if variable in bound:
            places.append(bound[variable])
        elif op[-1] == ")" and (name := op[:-2]) in definitions:
            parameters, body = definitions[name]
            if len(parameters) != len(args):
                raise InputError(f"{name} takes {len(parameters)} operands, not {len(args)}")
            others = {other: each for other, each in definitions.items() if other != name}
            places.append(_parse_expanded(body, nodes, others, dict(zip(parameters, args, strict=True))))
        else:
            places.append(len(nodes))
            nodes.append(Node(op, args, value, variable))
        if len(nodes) > MAX_RULE_NODES:
            raise InputError(f"more than {MAX_RULE_NODES:,} operators and operands")
    return places[-1]


@cache
def _parse_alone(text: str) -> list[Node]:
    nodes: list[Node] = []
    parse(text, nodes)
    return nodes


def _statements(text: str) -> list[tuple[int, str]]:
    """Each statement with its first line's number. An indented line that starts none continues the last."""
    found: list[tuple[int, str]] = []
    for number, line in enumerate(text.splitlines(), 1):
        bare = _COMMENT.sub("", line).strip()
        if bare and found and line[0].isspace() and not (_STATEMENT.match(bare) or _DEFINITION.match(bare)):
            found[-1] = found[-1][0], f"{found[-1][1]} {bare}"
        elif bare and not bare.startswith("#"):
            found.append((number, bare))
    return found


def parse_rules(text: str, file: str, definitions: dict[str, tuple[tuple[str, ...], str]]) -> list[Rule]:
    """The statements of a file. Its definitions are added to those given."""
    rules: list[Rule] = []
    for number, line in _statements(text):
        if definition := _DEFINITION.fullmatch(line):
            name, parameters, body = definition.groups()
            definitions[name.lower()] = tuple(parameters.replace(",", " ").split()), body
            continue
        statement = _STATEMENT.fullmatch(line)
        body, *condition = re.split(r"\bif\b", statement[3] if statement else "", maxsplit=1, flags=re.I)
        sides = re.split(r"(<?=>)", body)
        if not statement or len(sides) != 3 or (condition and not condition[0].strip()):
            raise InputError(
                f"{file}:{number}: expected 'rule NAME: LEFT => RIGHT [if CONDITION]', not '{line[:60]}'"
            )
        kind, name, (left, arrow, right) = statement[1].lower(), statement[2], sides
        rules.append(Rule(kind, name, file, number, left, right, "".join(condition), definitions))
        if arrow == "<=>":
            rules.append(
                Rule(kind, f"{name}-back", file, number, right, left, "".join(condition), definitions)
            )
    return rules


@cache
def _typed_meaning(text: str, operands: tuple[str, ...], xlen: int) -> tuple[Widths, list[int]]:
    nodes: list[Node] = []
    root = _parse_expanded(text, nodes, {}, {})
    for node in nodes:
        if node.op == "name" and node.name not in (*operands, "width"):
            raise InputError(
                f"'{node.name}' is not an operand of this format, which has {', '.join(operands)}"
            )
        if operator_name(node) in (*FACTS, "address", "test") or node.op.startswith("rv."):
            raise InputError(f"{operator_name(node)} cannot be part of an instruction's meaning")
    typing = Widths(nodes)
    pinned = {place: xlen for place, node in enumerate(nodes) if node.name in operands or place == root}
    widths = typing.assign([xlen], xlen, pinned)
    if widths is None:
        raise InputError(f"the widths do not agree, or a number does not fit, with {xlen}-bit registers")
    return typing, widths


def apply_meaning(text: str, operands: Mapping[str, Term], xlen: int) -> Term:
    """An instruction's meaning, for these register-wide operands."""
    typing, widths = _typed_meaning(text, tuple(operands), xlen)
    return typing.terms(widths, operands)[-1]


def is_constant_variable(term: Term) -> bool:
    return term.op == "var" and term.name.startswith("#")
