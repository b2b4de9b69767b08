"""What the psABI passes through memory: byval copies, and arguments and results of over two words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from rvopt.ir.builder import BlockBuilder, expand_effects
from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Passed, ResultLayout, Store
from rvopt.ir.function import Block, Function, Return
from rvopt.midend.addresses import alignment_at, displaced
from rvopt.midend.context import Context
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.term import Term, const, resize


def word_count(term: Term, xlen: int) -> int:
    return 0 if term.lanes else -(-term.width // xlen)


def lower_indirect_arguments(function: Function, context: Context) -> Function:
    """Afterwards, each argument and each call's results together fit two registers."""
    function = expand_effects(function, lambda effect, builder: _call(effect, builder, context))
    parameters: list[Passed] = []
    loads: list[Effect] = []
    for parameter in function.parameters:
        if _in_memory([parameter], context):
            parameters.append(Passed(context.variable(name=parameter.term.name)))
            loads += _Record([parameter], None, context).loads(parameters[-1].term)
        else:
            parameters.append(parameter)
    blocks = dict(function.blocks)
    entry = blocks[function.entry]
    blocks[function.entry] = replace(entry, effects=(*loads, *entry.effects))
    ends = (block.terminator for block in blocks.values())
    returned = next((end.values for end in ends if isinstance(end, Return)), ())
    formats = zip_longest(function.result_widths, function.result_floating, fillvalue=0)
    if _in_memory(returned or [Passed(const(0, width), floating=bits) for width, bits in formats], context):
        answer = context.variable(name="result")
        parameters.insert(0, Passed(answer))
        for label, block in blocks.items():
            if isinstance(block.terminator, Return):
                stores = _Record(block.terminator.values, function.result_layout, context).stores(answer)
                blocks[label] = Block(
                    block.parameters, (*block.effects, *stores), replace(block.terminator, values=())
                )
    return replace(function, parameters=tuple(parameters), blocks=blocks)


def _in_memory(values: Sequence[Passed], context: Context) -> bool:
    registers = context.conventions["c"].float_registers([value.floating for value in values])
    pairs = zip(values, registers, strict=True)
    return sum(1 if register else word_count(value.term, context.xlen) for value, register in pairs) > 2


class _Record:
    """Values in memory. Without a layout, there is one integer."""

    def __init__(self, values: Sequence[Passed], layout: ResultLayout | None, context: Context) -> None:
        sizes, most = [-(-value.term.width // 8) for value in values], 2 * context.word_bytes
        layout = layout or ResultLayout((0,), sizes[0] + -sizes[0] % most, most)
        align = min(layout.align, most)
        self.members = [
            (value.term, offset, size, alignment_at(align, offset))
            for value, offset, size in zip(values, layout.offsets, sizes, strict=True)
        ]
        # LLVM's callees take even a packed struct to be aligned to a word.
        self.size, self.align = layout.size, max(align, context.word_bytes)

    def loads(self, address: Term) -> list[Effect]:
        return [Load(term, displaced(address, at), size, align) for term, at, size, align in self.members]

    def stores(self, address: Term) -> list[Effect]:
        return [Store(displaced(address, at), term, size, align) for term, at, size, align in self.members]


def _call(call: Effect, builder: BlockBuilder, context: Context) -> None:
    if not isinstance(call, Call):
        builder.add(call)
        return
    slots_before = len(context.slots)
    arguments = []
    for argument in call.arguments:
        if argument.byval_size:
            align = argument.byval_align
            copy = context.slot(argument.byval_size, max(align, context.word_bytes))
            operands = copy, argument.term, context.word(argument.byval_size)
            builder.add(Intrinsic("memcpy", (), operands, (align, align)))
            argument = Passed(copy)
        elif _in_memory([argument], context):
            if argument.extension:  # It fills the last word, as it would in registers.
                width = word_count(argument.term, context.xlen) * context.xlen
                argument = Passed(resize(argument.term, width, argument.extension))
            record = _Record([argument], None, context)
            # LLVM reads such an integer as if its width were a power of two.
            argument = Passed(context.slot(1 << (record.size - 1).bit_length(), record.align))
            builder.add(*record.stores(argument.term))
        arguments.append(argument)
    loads: list[Effect] = []
    if _in_memory(call.results, context):
        record = _Record(call.results, call.result_layout, context)
        answer = context.slot(record.size, record.align)
        arguments.insert(0, Passed(answer))
        loads = record.loads(answer)
        call = replace(call, results=(), fixed=None if call.fixed is None else call.fixed + 1)
    if len(context.slots) > slots_before:
        if call.tail == "must":
            raise UnsupportedError("a musttail call cannot pass or return values through memory")
        call = replace(call, tail="")
        context.temporaries(slots_before)
    builder.add(replace(call, arguments=tuple(arguments)), *loads)
