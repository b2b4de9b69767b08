"""Reads the text that `printer.py` writes. A line that starts with `#` is a comment."""

from __future__ import annotations

import ast
import re
from typing import Any

from rvopt.isel.riscv.op import Register
from rvopt.isel.riscv.target import Target
from rvopt.mir.convention import Convention
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import Callee
from rvopt.mir.instruction import (
    TERMINATORS,
    UNCONSTRAINED,
    Constraints,
    MachineInstr,
    Operand,
    Ordering,
)
from rvopt.mir.printer import PROPERTIES, RECORDS, usual_clobbers, usual_ordering
from rvopt.mir.registers import BANKS, FIRST_VIRTUAL, register_name
from rvopt.rewrite.errors import InputError

_NUMBERS = {register_name(register): register for bank in BANKS.values() for register in bank}
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_FUNCTION = re.compile(rf"function ({_STRING})(?: (\S+))?")
_CONVENTION = re.compile(r"convention (\S+)" + r" \((.*?)\)" * 4 + r" (\d+)" * 3 + r"(?: (.*))?")
_HEADER = re.compile(r"bb(\d+)(?:\((.*)\))?(?: frequency=(\S+))?( frameless)?( cut-point)?:")
_OPERANDS = r"[%\w][%\w:]*(?:, [%\w:]+)*"
_INSTRUCTION = re.compile(
    rf"(?:(?P<defs>{_OPERANDS}) = )?(?P<name>[\w.]+)(?: (?P<uses>{_OPERANDS}))?"
    rf"""(?: \[(?P<immediate>(?:{_STRING}|[^]'"])*)\])?"""
    r"(?: !(?P<ordering>pure|load|store|ordered))?(?: !clobbers\((?P<clobbers>.*?)\))?"
    r"(?: @(?P<location>\d+))?(?: -> (?P<edges>.*))?"
)
_EDGE = re.compile(r"bb(\d+)(?:\((.*)\))?(?: (\S+))?")


def parse_function(text: str, target: Target) -> MachineFunction:
    return _MirParser(target).parse(text)


def _match(pattern: re.Pattern[str], text: str, what: str) -> re.Match[str]:
    if not (match := pattern.fullmatch(text)):
        raise ValueError(f"expected {what}")
    return match


class _MirParser:
    def __init__(self, target: Target) -> None:
        standard = Convention.of(target)
        self.conventions = {each.name: each for each in (standard, standard.for_routines)}
        self.function = MachineFunction("", standard)
        self.edges: dict[
            MachineBlock, tuple[int, str]
        ] = {}  # Of each finished block, with the line's number.

    def parse(self, text: str) -> MachineFunction:
        lines, number = [line.strip() for line in text.split("\n")], 0
        try:
            for number, line in enumerate(lines):
                if line and not line.startswith("#"):
                    self._line(line, number)
            blocks = self.function.by_label()
            if not blocks or len(self.edges) != len(self.function.blocks):
                raise ValueError("a function needs blocks, and each needs a terminator")
            for block in self.function.blocks:
                number, edges = self.edges[block]
                self._connect(block, re.split(r", (?=bb)", edges) if edges else [], blocks)
        except (ValueError, TypeError, SyntaxError) as error:
            raise InputError(f"line {number + 1}: {error}: {lines[number]}") from error
        self.function.next_label = max(blocks) + 1
        return self.function

    def _line(self, line: str, number: int) -> None:
        function, (word, _, rest) = self.function, line.partition(" ")
        if header := _HEADER.fullmatch(line):
            label, parameters, frequency, frameless, cut = header.groups()
            block = MachineBlock(int(label), self._registers(parameters), frequency=float(frequency or 1))
            block.framed, block.is_cut_point = not frameless, bool(cut)
            function.blocks.append(block)
        elif function.blocks:
            block, match = function.blocks[-1], _match(_INSTRUCTION, line, "an instruction")
            if block in self.edges:
                raise ValueError("expected a label after a terminator")
            instr = self._instruction(match)
            if instr.name in TERMINATORS:
                block.terminator, self.edges[block] = instr, (number, match["edges"])
            elif match["edges"]:
                raise ValueError("only a terminator has successors")
            else:
                block.instrs.append(instr)
        elif word == "convention":
            name, *parts = _match(
                _CONVENTION, line, "a name, four lists of registers and three numbers"
            ).groups()
            arguments, results, saved, clobbers = (tuple(self._registers(each)) for each in parts[:4])
            alignment, word_bytes, pairs = map(int, parts[4:7])
            float_bits, flen, reserved, *link = self._value(parts[7] or "0, 0, ()")
            self.conventions[name] = Convention(
                name,
                arguments,
                results,
                saved,
                frozenset(clobbers),
                alignment,
                word_bytes,
                bool(pairs),
                float_bits,
                flen,
                frozenset(reserved),
                *link,
            )
        elif word == "function":
            name, convention = _match(_FUNCTION, line, "a name in quotes").groups()
            function.name, function.convention = self._value(name), self._convention(convention)
        elif word == "anchored":
            function.anchored = set(self._registers(rest))
        elif word == "class":
            register, _, kind = rest.partition(" ")
            function.classes[self._register(register)] = self._value(kind)
        elif word in PROPERTIES:
            value, empty = self._value(rest), getattr(function, word)
            setattr(function, word, value if empty is None else type(empty)(value))
        else:
            raise ValueError("expected a property of the function, or a label")

    def _connect(self, block: MachineBlock, edges: list[str], blocks: dict[int, MachineBlock]) -> None:
        for edge in edges:
            label, names, probability = _match(_EDGE, edge, "a successor").groups()
            target, arguments = blocks.get(int(label)), self._registers(names)
            if not target or len(arguments) != len(target.parameters):
                raise ValueError(f"there is no bb{label} with {len(arguments)} parameters")
            block.connect(target, arguments, float(probability or 1 / len(edges)))

    def _instruction(self, match: re.Match[str]) -> MachineInstr:
        name, immediate = match["name"], self._value(match["immediate"] or "None")
        defs, uses = self._operands(match["defs"], True), self._operands(match["uses"], False)
        fixed_defs, fixed_uses = (
            tuple(each.fixed for each in side) if any(each.fixed is not None for each in side) else ()
            for side in (defs, uses)
        )
        listed = match["clobbers"]
        rules = Constraints(
            fixed_defs,
            fixed_uses,
            next((index for index, each in enumerate(uses) if each.tied), None),
            tuple(index for index, each in enumerate(uses) if each.early_clobber),
            usual_clobbers(name, immediate) if listed is None else frozenset(self._registers(listed)),
        )
        return MachineInstr(
            name,
            tuple(each.register for each in defs),
            tuple(each.register for each in uses),
            immediate,
            Ordering[match["ordering"].upper()] if match["ordering"] else usual_ordering(name),
            UNCONSTRAINED if rules == UNCONSTRAINED else rules,
            int(match["location"]) if match["location"] else None,
        )

    def _operands(self, text: str | None, is_def: bool) -> list[Operand]:
        found = []
        for each in text.split(", ") if text else ():
            name, *marks = each.split(":")
            fixed = next((self._register(mark) for mark in marks if mark not in ("tied", "early")), None)
            tied, early = "tied" in marks, "early" in marks
            found.append(Operand(self._register(name), is_def, fixed=fixed, tied=tied, early_clobber=early))
        return found

    def _registers(self, text: str | None) -> list[Register]:
        return [self._register(name) for name in text.split(", ")] if text else []

    def _register(self, name: str) -> Register:
        if name in _NUMBERS:
            return _NUMBERS[name]
        if not re.fullmatch(r"%\d+", name):
            raise ValueError(f"{name} is not a register")
        register = FIRST_VIRTUAL + int(name[1:])
        self.function.next_register = max(self.function.next_register, register + 1)
        return register

    def _convention(self, name: str | None = None) -> Convention:
        if name and name not in self.conventions:
            raise ValueError(f"the convention {name} is not declared")
        return self.conventions[name or next(iter(self.conventions))]

    def _value(self, text: str) -> Any:
        return self._evaluate(ast.parse(text, mode="eval").body)

    def _evaluate(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Call(ast.Name("callee"), [symbol, *convention], []):
                return Callee(self._evaluate(symbol), self._convention(*map(self._evaluate, convention)))
            case ast.Call(ast.Name(name), arguments, []) if name in RECORDS:
                return RECORDS[name](*map(self._evaluate, arguments))
            case ast.Tuple(items):
                return tuple(map(self._evaluate, items))
            case ast.Dict(keys, values):
                return dict(zip(map(self._evaluate, keys), map(self._evaluate, values), strict=True))
            case ast.Constant() | ast.UnaryOp():
                return ast.literal_eval(node)
        raise ValueError(f"expected a number, a string or one of {', '.join(RECORDS)}")
