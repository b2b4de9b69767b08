"""Finds the C functions for which clang's IR has settled what C leaves open. It may name one needlessly.

Their operands' order of evaluation matters, or they may write to a `const` variable whose reads clang folded.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import permutations
from typing import Any, NamedTuple

Node = dict[str, Any]
_MEMORY = "memory"  # Whatever a pointer can reach.
_UNORDERED = ("BinaryOperator", "CompoundAssignOperator", "CallExpr", "ArraySubscriptExpr", "InitListExpr")
_WRITING_BUILTINS = re.compile(r"mem(p?cpy|move|set)|bzero|_overflow$|^__builtin_(add|sub)c")
_SEQUENCED = (",", "&&", "||")


class _Effects(NamedTuple):
    """Each is a set of variables' ids."""

    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()


def _children(node: Node) -> list[Node]:
    return [each for each in (*node.get("inner", ()), *node.get("array_filler", ())) if each]


def _walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += _children(node)


def _variable(lvalue: Node) -> str:
    while lvalue["kind"] == "ParenExpr" or (lvalue["kind"] == "MemberExpr" and not lvalue["isArrow"]):
        lvalue = lvalue["inner"][0]
    return str(lvalue["referencedDecl"]["id"]) if lvalue["kind"] == "DeclRefExpr" else _MEMORY


def _casts_const_away(node: Node) -> bool:
    """Whether it is as in `(int *)&constant`."""
    if node.get("kind") != "CStyleCastExpr" or node["type"]["qualType"].startswith("const "):
        return False
    operand = node["inner"][0]
    return operand.get("opcode") == "&" and str(operand["type"]["qualType"]).startswith("const ")


class Sequencing:
    def __init__(self, tree: Node) -> None:
        functions = (each for each in _children(tree) if each["kind"] == "FunctionDecl")
        self._bodies = {
            each["name"]: each
            for each in functions
            if any(part["kind"] == "CompoundStmt" for part in _children(each))
        }
        self._summaries: dict[str, _Effects] = {}
        self._doubtful: set[str] = set()

    def is_doubtful(self, function: str) -> bool:
        self._summary(function)
        return function in self._doubtful or function not in self._bodies

    def _summary(self, function: str) -> _Effects:
        """What a call does. One that is not defined here ends a run, and so does nothing."""
        if function not in self._summaries:
            self._summaries[function] = _Effects()
            if body := self._bodies.get(function):
                self._summaries[function] = _Effects(
                    frozenset([_MEMORY]), frozenset([_MEMORY])
                )  # In recursion.
                found = self._effects(body, function, self._private(body))
                self._summaries[function] = _Effects(found.reads & {_MEMORY}, found.writes & {_MEMORY})
        return self._summaries[function]

    def _private(self, body: Node) -> set[str]:
        """The local variables that no pointer reaches."""
        nodes = list(_walk(body))
        return {
            each["id"]
            for each in nodes
            if each["kind"] in ("VarDecl", "ParmVarDecl")
            and each.get("storageClass") not in ("static", "extern")
        } - {
            _variable(each["inner"][0])
            for each in nodes
            if (each["kind"], each.get("opcode")) == ("UnaryOperator", "&")
            or each.get("castKind") == "ArrayToPointerDecay"
        }

    def _effects(self, node: Node, function: str, private: set[str]) -> _Effects:
        children, kind, opcode = _children(node), node.get("kind"), node.get("opcode")
        parts = [self._effects(each, function, private) for each in children]
        reads, writes = ({name for part in parts for name in part[side]} for side in (0, 1))
        if kind in _UNORDERED and opcode not in _SEQUENCED:
            if kind == "CompoundAssignOperator":
                parts[0] = parts[0]._replace(reads=parts[0].reads | {self._place(children[0], private)})
            if any(one.writes & (other.reads | other.writes) for one, other in permutations(parts, 2)):
                self._doubtful.add(function)
        if _casts_const_away(node):
            self._doubtful.add(function)
        is_update = kind == "CompoundAssignOperator" or opcode in ("++", "--")
        if is_update or node.get("castKind") == "LValueToRValue":
            reads.add(self._place(children[0], private))
        if is_update or opcode == "=":
            place = self._place(children[0], private)
            has_call = any(each["kind"] == "CallExpr" for each in _walk(node)) if place in writes else False
            if place in writes and not has_call:  # As in `i = i++`. A call ends before the assignment.
                self._doubtful.add(function)
            writes.add(place)
        if (named := node.get("referencedDecl", {})).get("kind") == "FunctionDecl":
            return self._callee(named["name"], function)
        if kind == "CallExpr":
            # The callee runs after its arguments, but in no order with other operands.
            names = [each["referencedDecl"] for each in _walk(children[0]) if "referencedDecl" in each]
            called = [self._summary(each["name"]) for each in names if each["kind"] == "FunctionDecl"]
            if not called or any(_WRITING_BUILTINS.search(each.get("name", "")) for each in names):
                called = [_Effects(frozenset([_MEMORY]), frozenset([_MEMORY]))]
            reads.update(*(each.reads for each in called))
            writes.update(*(each.writes for each in called))
        return _Effects(frozenset(reads), frozenset(writes))

    def _callee(self, name: str, function: str) -> _Effects:
        self._summary(name)
        if name in self._doubtful:
            self._doubtful.add(function)
        return _Effects()

    def _place(self, lvalue: Node, private: set[str]) -> str:
        return name if (name := _variable(lvalue)) in private else _MEMORY
