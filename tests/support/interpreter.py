"""Runs a scalar function as the reader and the tidying passes have it, before any instruction is selected."""

from rvopt.frontend.llvm.notes import is_note
from rvopt.ir.effects import Call, Load, Store
from rvopt.ir.function import Branch, Jump, Return, Switch
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.term import mask, slot

SLOTS_START = 0x7000_0000


class UndefinedError(Exception):
    """An `assume` failed."""


def interpret(function, arguments, xlen=32, most_blocks=200):
    """The results, or None if it runs too long, and a trace of calls and of stores outside the frame.

    Slots start as zeros, and other memory as a function of its address. A call gives the trace's length.
    """
    values = {
        p.term: value & mask(p.term.width) for p, value in zip(function.parameters, arguments, strict=True)
    }
    values |= {slot(index, xlen): SLOTS_START + 0x1000 * index for index in range(len(function.slots))}
    memory, trace = {}, []

    def value_of(term):
        return term.name if term.op == "symbol" else evaluate(term, values)

    def in_frame(address):
        return 0 <= address - SLOTS_START < 0x100_0000

    def read(address, size):
        return [memory.get(at, 0 if in_frame(at) else at * 73 % 251) for at in range(address, address + size)]

    def write(address, contents):
        memory.update(enumerate(contents, address))
        if not in_frame(address):
            trace.extend(enumerate(contents, address))

    block = function.blocks[function.entry]
    for _ in range(most_blocks):
        for effect in block.effects:
            if isinstance(effect, Load):
                loaded = int.from_bytes(bytes(read(value_of(effect.address), effect.size)), "little")
                values[effect.result] = loaded & mask(effect.result.width)
            elif isinstance(effect, Store):
                write(value_of(effect.address), value_of(effect.value).to_bytes(effect.size, "little"))
            elif isinstance(effect, Call):
                trace.append((value_of(effect.callee), *(value_of(each.term) for each in effect.arguments)))
                values |= {each.term: len(trace) & mask(each.term.width) for each in effect.results}
            elif effect.name in ("assume", "determined"):
                if not value_of(effect.operands[0]):
                    raise UndefinedError(effect.name)
            elif effect.name == "freeze":
                values[effect.results[0]] = value_of(effect.operands[0])
            elif not is_note(effect):
                to, source, size = map(value_of, effect.operands)
                write(to, [source] * size if effect.name == "memset" else read(source, size))
        match block.terminator:
            case Return(results):
                return [value_of(each.term) for each in results], trace
            case Jump(edge):
                pass
            case Branch(condition, then, otherwise):
                edge = then if value_of(condition) else otherwise
            case Switch(value, cases, default):
                edge = dict(cases).get(value_of(value), default)
        block = function.blocks[edge.target]
        values |= dict(zip(block.parameters, [value_of(each) for each in edge.arguments], strict=True))
    return None
