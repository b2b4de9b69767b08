"""Random machine functions: any control flow, with calls, selects, a frame and any register pressure."""

from dataclasses import replace

from rvopt.ir.cfg import Dominators, Loops, edge_probabilities, frequencies
from rvopt.ir.function import Slot
from rvopt.isel.riscv.op import A0, A1, SP, T0, T2, ZERO, SymbolPart
from rvopt.mir.convention import Convention
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import FrameAddress, JumpTable
from rvopt.mir.instruction import LOAD, OPPOSITE, ORDERED, PURE, STORE, MachineInstr, transfer

BRANCHES = tuple(OPPOSITE)


def random_function(chance, target, blocks=6, steps=12):
    return _Maker(chance, target, blocks, steps).function()


def op(name, result, uses, immediate=None, ordering=PURE):
    return MachineInstr(name, (result,) if result else (), uses, immediate, ordering)


class _Maker:
    def __init__(self, chance, target, blocks, steps):
        self.chance, self.steps = chance, steps
        self.convention = standard = Convention.of(target)
        self.arguments, self.made = standard.arguments, MachineFunction("random", standard)
        thrifty = replace(standard, name="thrifty", clobbers=standard.clobbers - {T0, T2})
        greedy = replace(standard, name="greedy", clobbers=standard.clobbers | {standard.callee_saved[1]})
        self.conventions = chance.choice(([standard], [standard], [standard, thrifty, greedy]))
        self.load, self.store = ("lw", "sw") if target.xlen == 32 else ("ld", "sd")
        self.reach = chance.choice((3, 8, 30, 100))  # How far back operands come from.
        self.calls = chance.choice((0, 0, 0.02, 0.15))
        sizes = chance.choice(((), (), (8, 16), (8, 3000), (16, 70000, 8)))
        self.slots = tuple(Slot(size, target.word_bytes) for size in sizes)
        self.shape = {}
        for label in range(blocks):
            onward = [label + 1] if label + 1 < blocks and chance.random() < 0.9 else []
            lowest = 1 if chance.random() < 0.3 else label + 1
            more = chance.choice((0, 1, 1, 1, 3)) if onward else 0
            self.shape[label] = onward + [chance.randrange(lowest, blocks) for _ in range(more)]
            chance.shuffle(self.shape[label])

    def fresh(self):
        return self.made.new_register()

    def operand(self, known):
        return self.chance.choice(known[-self.reach :]) if self.chance.random() < 0.95 else ZERO

    def bindings(self, known, most):
        count = self.chance.randint(0, most)
        return tuple((register, self.operand(known)) for register in self.arguments[:count])

    def callee(self, known):
        return self.chance.choice(("f", "g", self.chance.choice(known)))

    def address(self):
        if self.slots and self.chance.random() < 0.7:
            index = self.chance.randrange(len(self.slots))
            return FrameAddress("slot", index, self.chance.randrange(0, self.slots[index].size, 8))
        return FrameAddress("incoming", 0, self.chance.choice((0, 8, 16, 24, 4000 if self.slots else 32)))

    def step(self, known):
        chance, result, operand = self.chance, self.fresh(), lambda: self.operand(known)
        if chance.random() < self.calls:
            results = ((A0, result), (A1, self.fresh()))[: chance.randint(0, 2)]
            convention = chance.choice(self.conventions)
            return transfer("call", self.bindings(known, 8), results, self.callee(known), convention)
        match chance.randrange(16):
            case 0:
                defs = tuple(self.fresh() for _ in range(chance.choice((1, 1, 2))))
                uses = tuple(operand() for _ in range(2 + 2 * len(defs)))
                return MachineInstr("select", defs, uses, chance.choice(BRANCHES))
            case 1 | 2:
                return op(self.store, None, (chance.choice(known), operand()), 0, STORE)
            case 3 if (address := self.address()).area == "slot":
                return op(self.store, None, (SP, operand()), address, STORE)
            case 3 if self.calls:
                self.made.outgoing_bytes = 16
                return op(self.store, None, (SP, operand()), FrameAddress("outgoing", 0, 8), STORE)
            case 4:
                return op(
                    self.load, result, (chance.choice(known),), 0, ORDERED if chance.random() < 0.2 else LOAD
                )
            case 5:
                return op(self.load, result, (SP,), self.address(), LOAD)
            case 6 if (address := self.address()).area == "slot":
                return op("addi", result, (SP,), FrameAddress("slot", address.index))
            case 7:
                return op("addi", result, (ZERO,), chance.choice((0, 1, 5, -700)))
            case 8:
                return op("lui", result, (), chance.choice((1, 77777, SymbolPart("hi", "data"))))
            case 9:
                return op("mv", result, (operand(),))
            case 10 | 11:
                return op(chance.choice(("xori", "slli", "andi")), result, (operand(),), 3)
        return op(chance.choice(("xor", "sub", "and", "sltu")), result, (operand(), operand()))

    def terminator(self, block, known):
        count = len(block.successors)
        if count > 2:
            table, address = f".Ltable.{block.label}", self.fresh()
            block.instrs.append(op("xori", address, (self.operand(known),), SymbolPart("lo", table)))
            return op("jump_table", None, (address,), JumpTable(table, tuple(range(count))), ORDERED)
        if count == 2:
            return op(
                self.chance.choice(BRANCHES), None, (self.operand(known), self.operand(known)), None, ORDERED
            )
        if count:
            return op("jump", None, (), None, ORDERED)
        if self.chance.random() < 0.1:
            block.instrs.append(op("unimp", None, (), None, ORDERED))
            return block.terminator
        if self.chance.random() < 0.25:
            return transfer("tail", self.bindings(known, 8), (), self.callee(known), self.convention)
        return transfer("ret", self.bindings(known, 2))

    def function(self):
        chance, dominators = self.chance, Dominators(self.shape)
        loops = Loops(dominators)
        weights = {
            label: [chance.choice((1, 4, 30)) for _ in targets] for label, targets in self.shape.items()
        }
        shares = edge_probabilities(self.shape, loops, weights)
        runs = frequencies(self.shape, dominators, loops, shares)
        counts = {label: chance.randint(0, self.reach // 2) if label else 0 for label in self.shape}
        parameters = tuple((register, self.fresh()) for register in self.arguments[: chance.randint(1, 8)])
        blocks = {
            label: MachineBlock(label, [self.fresh() for _ in range(counts[label])], frequency=runs[label])
            for label in dominators.order
        }
        blocks[0].instrs.append(transfer("entry", defs=parameters))
        visible = {}
        for label, block in blocks.items():
            above = visible[dominators.parent[label]] if label else [value for _, value in parameters]
            visible[label] = known = above[-self.reach :] + block.parameters
            for _ in range(chance.randint(0, self.steps)):
                block.instrs.append(self.step(known))
                known += block.instrs[-1].defs
            for target, share in zip(self.shape[label], shares[label], strict=True):
                block.connect(blocks[target], [self.operand(known) for _ in range(counts[target])], share)
            block.terminator = self.terminator(block, known)
        return replace(
            self.made,
            blocks=list(blocks.values()),
            slots=list(self.slots),
            first_variadic=chance.choice((None,) * 9 + (self.arguments[-3],)),
            attributes=frozenset(chance.choice(((),) * 12 + (("frame-pointer",), ("returns-twice",)))),
            next_label=len(self.shape),
        )
