"""Random machine functions: any control flow, with calls, Picks, a frame and any register pressure."""

from rvopt.ir.cfg import Dominators, Loops, edge_probabilities, frequencies
from rvopt.ir.function import Slot
from rvopt.isel.riscv.op import A0, A1, FIRST_VIRTUAL, SP, ZERO, FrameAddress, Op, SymbolPart
from rvopt.mir import function as m

BRANCHES = ("beq", "bne", "blt", "bge", "bltu", "bgeu")


def random_function(chance, target, blocks=6, steps=12):
    return _Maker(chance, target, blocks, steps).function()


class _Maker:
    def __init__(self, chance, target, blocks, steps):
        self.chance, self.steps = chance, steps
        self.arguments = range(A0, A0 + (6 if target.abi.endswith("e") else 8))
        self.load, self.store = ("lw", "sw") if target.xlen == 32 else ("ld", "sd")
        self.last = FIRST_VIRTUAL
        self.reach = chance.choice((3, 8, 30, 100))  # How far back operands come from.
        self.calls = chance.choice((0, 0, 0.02, 0.15))
        sizes = chance.choice(((), (), (8, 16), (8, 3000), (16, 70000, 8)))
        self.slots = tuple(Slot(size, target.word_bytes) for size in sizes)
        self.outgoing = 0
        self.shape = {}
        for label in range(blocks):
            onward = [label + 1] if label + 1 < blocks and chance.random() < 0.9 else []
            lowest = 1 if chance.random() < 0.3 else label + 1
            more = chance.choice((0, 1, 1, 1, 3)) if onward else 0
            self.shape[label] = onward + [chance.randrange(lowest, blocks) for _ in range(more)]
            chance.shuffle(self.shape[label])

    def fresh(self):
        self.last += 1
        return self.last

    def operand(self, known):
        return self.chance.choice(known[-self.reach :]) if self.chance.random() < 0.95 else ZERO

    def condition(self, known):
        return m.Condition(self.chance.choice(BRANCHES), self.operand(known), self.operand(known))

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
            call = m.CallOp(self.callee(known), self.bindings(known, 8), results)
            return call, [value for _, value in results]
        match chance.randrange(16):
            case 0:
                choices = tuple((self.fresh(), operand(), operand()) for _ in range(chance.choice((1, 1, 2))))
                return m.Pick(self.condition(known), choices), [choice[0] for choice in choices]
            case 1 | 2:
                return Op(self.store, None, (chance.choice(known), operand()), 0), []
            case 3 if (address := self.address()).area == "slot":
                return Op(self.store, None, (SP, operand()), address), []
            case 3 if self.calls:
                self.outgoing = 16
                return Op(self.store, None, (SP, operand()), FrameAddress("outgoing", 0, 8)), []
            case 4:
                op = Op(self.load, result, (chance.choice(known),), 0, chance.random() < 0.2)
            case 5:
                op = Op(self.load, result, (SP,), self.address())
            case 6 if (address := self.address()).area == "slot":
                op = Op("addi", result, (SP,), FrameAddress("slot", address.index))
            case 7:
                op = Op("addi", result, (ZERO,), chance.choice((0, 1, 5, -700)))
            case 8:
                op = Op("lui", result, (), chance.choice((1, 77777, SymbolPart("hi", "data"))))
            case 9:
                op = Op("mv", result, (operand(),))
            case 10 | 11:
                op = Op(chance.choice(("xori", "slli", "andi")), result, (operand(),), 3)
            case _:
                op = Op(chance.choice(("xor", "sub", "and", "sltu")), result, (operand(), operand()))
        return op, [result]

    def exit(self, label, known, steps, counts, shares):
        gotos = [
            m.Goto(to, tuple(self.operand(known) for _ in range(counts[to]))) for to in self.shape[label]
        ]
        if len(gotos) > 2:
            table, address = f".Ltable.{label}", self.fresh()
            steps.append(Op("xori", address, (self.operand(known),), SymbolPart("lo", table)))
            return m.Dispatch(address, table, tuple(gotos))
        if gotos:
            return m.Fork(self.condition(known), *gotos, shares[0]) if len(gotos) == 2 else gotos[0]
        if self.chance.random() < 0.1:
            steps.append(Op("unimp"))
            return m.Halt()
        if self.chance.random() < 0.25:
            return m.Leave(self.bindings(known, 8), self.callee(known))
        return m.Leave(self.bindings(known, 2))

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
        visible, blocks = {}, {}
        for label in dominators.order:
            own = [self.fresh() for _ in range(counts[label])]
            above = visible[dominators.parent[label]] if label else [value for _, value in parameters]
            visible[label] = known = above[-self.reach :] + own
            steps = []
            for _ in range(chance.randint(0, self.steps)):
                step, results = self.step(known)
                steps.append(step)
                known += results
            exit = self.exit(label, known, steps, counts, shares[label])
            blocks[label] = m.MachineBlock(tuple(own), tuple(steps), exit, runs[label])
        variadic = chance.choice((None,) * 9 + (self.arguments[-3],))
        attributes = frozenset(chance.choice(((),) * 12 + (("frame-pointer",), ("returns-twice",))))
        return m.MachineFunction(
            "random", parameters, blocks, self.slots, self.outgoing, variadic, attributes
        )
