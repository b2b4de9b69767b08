"""The parser for the one language of expressions, rules and instruction meanings.

It keeps its own stacks, so nesting is not limited, and it is quick enough to read every built-in rule
at each start.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from rvopt.rewrite.errors import InputError

MAX_NODES = 200_000
MAX_DIGITS = 1200

_TOKEN = re.compile(r"#?[^\W\d][\w.]*|\d\w*|<<|>>|[<>=!]=|&&|\|\||\S")
_LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"]
_BINDING = {sign: level for level, signs in enumerate(_LEVELS, 2) for sign in signs.split()}
_PREFIX = {"-": "neg", "~": "not", "!": "!"}
_OPEN, _CHOICE, _TIGHTEST = 0, 1, 99


class Node(NamedTuple):
    """`number`, `name`, a sign such as `+`, or a function's name. `args` are earlier places in the list."""

    op: str
    args: tuple[int, ...] = ()
    value: int = 0
    name: str = ""


class _Pending(NamedTuple):
    op: str
    binding: int
    first_operand: int


def _number(token: str) -> int:
    try:
        if len(token) <= MAX_DIGITS:
            return int(token, 0)
    except ValueError:
        pass
    raise InputError(f"'{token[:40]}' is not a number: write decimal, 0x, 0o or 0b digits, with no suffix")


def parse(text: str, nodes: list[Node]) -> int:
    """Append the expression's nodes, operands first, and return the place of its root."""
    operands: list[int] = []
    pending: list[_Pending] = []

    def emit(node: Node) -> None:
        operands.append(len(nodes))
        nodes.append(node)

    def finish() -> None:
        op, _, first = pending.pop()
        args = tuple(operands[first:])
        if op == "(":
            return
        del operands[first:]
        if op == "neg" and nodes[args[0]].op == "number":
            emit(Node("number", value=-nodes.pop().value))
        else:
            emit(Node(op, args))

    def finish_down_to(binding: int) -> str:
        while pending and pending[-1].binding >= binding:
            finish()
        return pending[-1].op if pending else ""

    tokens = [*_TOKEN.findall(text), ""]
    if len(tokens) > MAX_NODES:
        raise InputError(f"the expression has more than {MAX_NODES:,} tokens")
    wants_operand, index = True, 0
    while True:
        token = tokens[index]
        index += 1
        found = f"'{token}'" if token else "the end"
        if wants_operand:
            if token in _PREFIX:
                pending.append(_Pending(_PREFIX[token], _TIGHTEST, len(operands)))
            elif token == "(":
                pending.append(_Pending(token, _OPEN, len(operands)))
            elif token[:1].isdigit():
                emit(Node("number", value=_number(token)))
                wants_operand = False
            elif not token.removeprefix("#")[:1].isidentifier():
                raise InputError(f"expected a variable, a number or '(', not {found}")
            elif tokens[index] == "(":
                pending.append(_Pending(token.lower() + "()", _OPEN, len(operands)))
                index += 1
            else:
                emit(Node("name", name=token))
                wants_operand = False
            continue
        wants_operand = True
        if token in _BINDING:
            finish_down_to(_BINDING[token])
            pending.append(_Pending(token, _BINDING[token], len(operands) - 1))
        elif token == "?":
            finish_down_to(_CHOICE + 1)
            pending.append(_Pending("?", _OPEN, len(operands) - 1))
        else:
            opener = finish_down_to(_CHOICE)
            if token == ":" and opener == "?":
                pending[-1] = _Pending("select()", _CHOICE, pending[-1].first_operand)
            elif token == ")" and opener not in ("", "?"):
                finish()
                wants_operand = False
            elif not token and not opener:
                return operands[0]
            elif token != "," or not opener.endswith("()"):
                expected = {"": "an operator", "?": "an operator or ':'"}.get(opener, "an operator or ')'")
                raise InputError(f"expected {expected}, not {found}")
