"""Makes the working graph of a machine function: without copies or dead code, and with recipes."""

from __future__ import annotations

from rvopt.codegen.regalloc.compressible import is_short
from rvopt.codegen.regalloc.frame import return_address_home
from rvopt.codegen.regalloc.graph import (
    Block,
    Exit,
    Graph,
    Receive,
    Send,
    Step,
    TableJump,
    reads,
    with_reads,
    writes,
)
from rvopt.codegen.regalloc.registers import Machine
from rvopt.ir.cfg import Dominators, Loops
from rvopt.isel.riscv.op import A0, FIRST_VIRTUAL, RA, SP, T1, ZERO, FrameAddress, Op, Register
from rvopt.mir import function as given
from rvopt.mir.function import Binding, Pick

_LEAST_TRIPS = 4
_CALLEE = A0 + 5  # The last register that compressed loads can fill.


def prepare(function: given.MachineFunction, machine: Machine) -> Graph:
    graph = _translate(function, machine)
    _drop_dead_code(graph)
    _find_recipes(graph)
    return graph


def _gotos(exit: given.Exit) -> tuple[given.Goto, ...]:
    if isinstance(exit, given.Goto):
        return (exit,)
    if isinstance(exit, given.Fork):
        return exit.then, exit.otherwise
    return exit.targets if isinstance(exit, given.Dispatch) else ()


def _frequencies(function: given.MachineFunction) -> dict[int, float]:
    """In reverse postorder. A loop behind many tests seems rare, but it is dear to be wrong about that."""
    shape = {label: [goto.target for goto in _gotos(block.exit)] for label, block in function.blocks.items()}
    dominators = Dominators(shape)
    runs = {label: function.blocks[label].frequency for label in dominators.order}
    for loop in Loops(dominators).all:
        if not loop.parent and 0 < (header := runs[loop.header]) < _LEAST_TRIPS:
            runs.update((label, runs[label] * _LEAST_TRIPS / header) for label in loop.blocks)
    return runs


def _translate(function: given.MachineFunction, machine: Machine) -> Graph:
    graph = Graph(function, machine, [], FIRST_VIRTUAL)
    blocks: dict[int, Block] = {}
    for label, frequency in _frequencies(function).items():
        blocks[label] = graph.new_block(list(function.blocks[label].parameters), [], frequency)
        blocks[label].origin = label
    graph.blocks = list(blocks.values())
    home = return_address_home(function, machine)
    graph.blocks[0].steps = [
        Receive(tuple(binding for binding in function.parameters if binding[0] != RA)),
        *(machine.load(value, home) for register, value in function.parameters if register == RA),
    ]
    aliases: dict[Register, Register] = {}

    def rename(register: Register) -> Register:
        return aliases.get(register, register)

    for label, block in blocks.items():
        for step in function.blocks[label].steps:
            if isinstance(step, given.CallOp):
                send = _send("call", step.callee, step.arguments)
                block.steps += with_reads(send, rename), Receive(step.results)
            elif isinstance(step, Op) and step.result is not None and _is_copy(step):
                aliases[step.result] = rename(step.sources[0])
            else:
                block.steps.append(with_reads(step, rename) if aliases else step)
        block.exit, shares = _translate_exit(function.blocks[label].exit)
        block.exit = with_reads(block.exit, rename)
        for goto, share in shares:
            graph.connect(block, blocks[goto.target], [*map(rename, goto.arguments)], block.frequency * share)
        defined = [value for step in block.steps for value in writes(step)]
        graph.last_value = max([graph.last_value, *block.parameters, *defined])
    graph.last_value = max([graph.last_value, *aliases])
    return graph


def _is_copy(op: Op) -> bool:
    return (
        (op.name == "mv" or (op.name == "addi" and op.immediate == 0))
        and (op.result or 0) >= FIRST_VIRTUAL
        and (op.sources[0] == ZERO or op.sources[0] >= FIRST_VIRTUAL)
    )


def _send(name: str, callee: str | Register | None, bindings: tuple[Binding, ...]) -> Send:
    if isinstance(callee, Register):
        return Send(name, (*bindings, (T1 if _CALLEE in dict(bindings) else _CALLEE, callee)))
    return Send(name, bindings, callee)


def _translate_exit(exit: given.Exit) -> tuple[Exit, list[tuple[given.Goto, float]]]:
    """With each distinct edge, and its share of the runs."""
    if isinstance(exit, given.Leave):
        return _send("ret" if exit.callee is None else "tail", exit.callee, exit.values), []
    if isinstance(exit, given.Fork):
        return exit.condition, [(exit.then, exit.likelihood), (exit.otherwise, 1 - exit.likelihood)]
    if isinstance(exit, given.Dispatch):
        index = {goto: number for number, goto in enumerate(dict.fromkeys(exit.targets))}
        entries = tuple(index[goto] for goto in exit.targets)
        return TableJump(exit.address, exit.table, entries), [(goto, 1 / len(index)) for goto in index]
    return None, [(goto, 1.0) for goto in _gotos(exit)]


def _drop_dead_code(graph: Graph) -> None:
    is_removable = graph.machine.is_removable
    operands: dict[Register, list[Register]] = {}
    pending: list[Register] = []
    for block in graph.blocks:
        for parameter in block.parameters:
            operands[parameter] = [edge.copies[parameter] for edge in block.predecessors]
        for step in block.steps:
            if isinstance(step, Pick):
                for result, *arms in step.choices:
                    operands[result] = [*arms, *reads(step.condition)]
            elif isinstance(step, Op) and (step.result or 0) >= FIRST_VIRTUAL and is_removable(step):
                operands[step.result or 0] = list(step.sources)
            else:
                pending += reads(step)
        pending += reads(block.exit)
    live: set[Register] = set()
    while pending:
        value = pending.pop()
        if value not in live:
            live.add(value)
            pending += operands.get(value, ())
    for block in graph.blocks:
        block.parameters = [parameter for parameter in block.parameters if parameter in live]
        for edge in block.predecessors:
            edge.copies = {parameter: edge.copies[parameter] for parameter in block.parameters}
        steps: list[Step] = []
        for step in block.steps:
            if isinstance(step, Receive):
                steps.append(Receive(tuple(binding for binding in step.bindings if binding[1] in live)))
            elif isinstance(step, Pick):
                if choices := tuple(choice for choice in step.choices if choice[0] in live):
                    steps.append(Pick(step.condition, choices))
            elif isinstance(step, Send) or step.result in live or step.result not in operands:
                steps.append(step)
        block.steps = steps


def _find_recipes(graph: Graph) -> None:
    machine, recipes = graph.machine, graph.recipes
    ops = [step for block in graph.blocks for step in block.steps if isinstance(step, Op)]
    arguments_stay = not any(op.result is None and _is_incoming(op) for op in ops)
    for op in ops:
        if op.result is None or op.result < FIRST_VIRTUAL or len(op.sources) > 1:
            continue
        source = op.sources[0] if op.sources else ZERO
        if source == ZERO or (source == SP and isinstance(op.immediate, FrameAddress)):
            if machine.is_pure(op) or (arguments_stay and _is_incoming(op) and machine.is_plain_load(op)):
                recipes[op.result] = (op,)
        elif source in recipes and recipe_cost(recipes[source], machine) == 1 and machine.is_pure(op):
            recipes[op.result] = (*recipes[source], op)


def _is_incoming(op: Op) -> bool:
    return isinstance(op.immediate, FrameAddress) and op.immediate.area == "incoming"


def recipe_cost(recipe: tuple[Op, ...], machine: Machine) -> int:
    """In moves."""
    return sum(2 if op.name == "la" else 1 if machine.is_pure(op) else machine.load_cost for op in recipe)


def make_constants_in_place(graph: Graph, kept: set[Register]) -> None:
    """A constant that is only ever moved somewhere needs no register of its own: make it there."""
    machine = graph.machine
    moved: dict[Register, int] = {}
    operands = set(kept)
    for block in graph.blocks:
        for step in (*block.steps, block.exit):
            if isinstance(step, Send):
                for value in reads(step):
                    moved[value] = moved.get(value, 0) + 1
            else:
                operands.update(reads(step))
        for edge in block.successors:
            for value in edge.copies.values():
                moved[value] = moved.get(value, 0) + 1
    for value, recipe in graph.recipes.items():
        if value not in moved or value in operands or recipe_cost(recipe, machine) > 1:
            continue
        if machine.is_pure(recipe[0]) and (
            moved[value] == 1 or not machine.for_size or is_short(recipe[0], machine)
        ):
            graph.unheld.add(value)
    if graph.unheld:
        for block in graph.blocks:
            block.steps = [s for s in block.steps if not (isinstance(s, Op) and s.result in graph.unheld)]
