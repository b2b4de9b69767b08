"""Allocation of register groups under pressure: random functions run on symbols, before and after."""

import random

import pytest

from rvopt.codegen.context import CodegenContext
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.mir.parser import parse_function
from rvopt.mir.registers import FIRST_VIRTUAL, V0
from rvopt.mir.validator import validate
from rvopt.passes import MACHINE_PASSES

TARGET = parse_target("rv64imv")
SIZES = (1, 1, 1, 2, 2, 4, 8)


def random_text(chance):
    """A loop with a call on one side. Each instruction's name holds its operands' sizes."""
    sizes, known, lines = [], [], []

    def new(size):
        sizes.append(size)
        return f"%{len(sizes) - 1}"

    def old(size):
        return chance.choice(
            [each for each in known[-chance.choice((6, 40)) :] + first if sizes[int(each[1:])] == size]
        )

    def work(count):
        for _ in range(count):
            result, *sources = (chance.choice(SIZES) for _ in range(3))
            uses = [old(size) + ":early" * (size < result or chance.random() < 0.2) for size in sources]
            if chance.random() < 0.3:
                uses, sources = [*uses, old(1) + ":v0:early"], [*sources, 1]
            if chance.random() < 0.3:
                uses, sources = [*uses, old(result) + ":tied"], [*sources, result]
            known.append(new(result))
            name = ".".join(map(str, ("op", len(sizes), result, *sources)))
            lines.append(f"{known[-1]} = {name} {', '.join(uses)} !ordered")

    first = [new(size) for size in (8, 4, 2, 1)]
    carried = [chance.choice(SIZES) for _ in range(chance.randint(1, 14))]
    lines += "bb0:", "{}:v8, {}:v16, {}:v20, {}:v0 = entry".format(*first)
    work(chance.randint(0, 12))
    lines.append(f"jump -> bb1({', '.join(map(old, carried))})")
    known += (parameters := list(map(new, carried)))
    lines.append(f"bb1({', '.join(parameters)}) frequency=8:")
    work(chance.randint(0, 20))
    again, once_more = (", ".join(map(old, carried)) for _ in range(2))
    lines += f"beq a0, a1 -> bb1({again}), bb2", "bb2 frequency=4:"
    if chance.random() < 0.3:
        call = f"call {old(8)}:v16, {old(2)}:v8 [callee('g')]"
        known.append(new(4))
        lines.append(f"{known[-1]}:v8 = {call}")
    work(chance.randint(0, 10))
    lines += f"beq a0, a1 -> bb1({once_more}), bb3", "bb3:", f"ret {old(4)}:v8, {old(1)}:v0"
    classes = (f"class %{value} group('v', {size}, {16 * size}, 8)" for value, size in enumerate(sizes))
    return "\n".join((*classes, *lines))


def trace(function, choices):
    """What each instruction reads. A register holds a value's name and its own place in the group."""
    held, memory, seen, choices, block = {}, {}, [], iter(choices), function.blocks[0]

    def read(register, size):
        return held[register] if register >= FIRST_VIRTUAL else [held[register + at] for at in range(size)]

    def write(register, value):
        assert register >= FIRST_VIRTUAL or not (register - V0) % len(value)
        held.update({register: value} if register >= FIRST_VIRTUAL else enumerate(value, register))

    while True:
        for instr in block.code:
            name, defs, uses = instr.name, instr.defs, instr.uses
            if name == "addi":
                held[defs[0]] = instr.immediate
            elif name.startswith("vmv"):
                write(defs[0], read(uses[0], int(name[3])))
            elif name == "vse8.v":
                memory[held[uses[1]]] = read(uses[0], instr.immediate.need.lanes // 16)
            elif name == "vle8.v":
                write(defs[0], memory[held[uses[0]]])
            elif name not in ("jump", "beq"):
                given = {"entry": (8, 4, 2, 1), "call": (4, 8, 2), "ret": (4, 1)}
                sizes = given.get(name) or tuple(map(int, name.split(".")[2:]))
                seen.append((name, *map(read, uses, sizes[len(defs) :])))
                for index, size in enumerate(
                    sizes[1:] if name.startswith("op") and defs[0] < FIRST_VIRTUAL else ()
                ):
                    if max(defs[0], uses[index]) < min(defs[0] + sizes[0], uses[index] + size):
                        assert defs[0] == uses[index] and index not in instr.constraints.early_clobber
                held.update(dict.fromkeys(instr.clobbers))
                for index, register in enumerate(defs):
                    write(register, [(len(seen), index, at) for at in range(sizes[index])])
        if not block.successors:
            return seen
        edge = block.successors[next(choices) if block.branches else 0]
        held.update({parameter: held[value] for parameter, value in edge.copies.items()})
        block = edge.target


@pytest.mark.parametrize("objective", ["speed", "size"])
def test_every_instruction_reads_the_same_values(objective, seeds=range(150)):
    for seed in seeds:
        function = parse_function(random_text(random.Random(f"{objective} {seed}")), TARGET)
        path = 0, 1, 0, 0, 1, 1
        expected = trace(function, path)
        function = MACHINE_PASSES["vector-regalloc"](
            function, CodegenContext(Costs(TARGET, Options(objective)))
        )
        validate(function)
        assert trace(function, path) == expected, seed
