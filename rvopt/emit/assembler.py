"""Encodes a machine function: expands pseudo-instructions, compresses, and relaxes branches."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, count, islice

from rvopt.emit.code import Code, Placed, Reference, ReferenceKind, Statement
from rvopt.emit.source_places import instruction_locations, slot_variables
from rvopt.ir.assembly import AssemblyText
from rvopt.ir.module import Symbol, needs_got
from rvopt.isel.riscv import zcmp
from rvopt.isel.riscv.compressed import compress
from rvopt.isel.riscv.encoding import encode
from rvopt.isel.riscv.op import RA, T1, ZERO, Op, SymbolPart, VectorFields
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Target
from rvopt.isel.riscv.vector import forms
from rvopt.mir.function import MachineFunction, StackUsage
from rvopt.mir.immediates import CutPoint, FrameNote, JumpTable
from rvopt.mir.instruction import COMPARE_EXCHANGES, JUMP, OPPOSITE, MachineInstr
from rvopt.rewrite.term import signed

REACH: dict[ReferenceKind, int] = {
    "rvc_branch": 1 << 8,
    "rvc_jump": 1 << 11,
    "branch": 1 << 12,
    "jal": 1 << 20,
}


_NOP = Op("addi", ZERO, (ZERO,), 0)
# The relocation for each part of a symbol: in general, and in a store.
_PARTS: dict[str, tuple[ReferenceKind, ReferenceKind]] = {
    "hi": ("hi20", "hi20"),
    "lo": ("lo12_i", "lo12_s"),
    "tprel_hi": ("tprel_hi20", "tprel_hi20"),
    "tprel_add": ("tprel_add", "tprel_add"),
    "tprel_lo": ("tprel_lo12_i", "tprel_lo12_s"),
}


@dataclass(frozen=True)
class _Encoded:
    op: Op
    data: bytes
    reference: Reference | None = None
    statement: Statement | None = None
    location: int | None = None


@dataclass
class _Branch:
    op: Op
    label: int
    kind: ReferenceKind
    location: int | None = None


@dataclass(frozen=True)
class _Label:
    number: int


@dataclass(frozen=True)
class _Align:
    label: int
    may_pad: bool


_Item = _Encoded | _Branch | _Label | _Align | FrameNote


def word_load(target: Target) -> str:
    return "lw" if target.xlen == 32 else "ld"


def assemble(function: MachineFunction, target: Target, symbols: Mapping[str, Symbol]) -> Code:
    return _Assembler(function, target, symbols).run()


def _size(item: _Item) -> int:
    if isinstance(item, _Branch):
        return 2 if item.kind.startswith("rvc") else 4
    return len(item.data) if isinstance(item, _Encoded) else 0


class _Assembler:
    def __init__(self, function: MachineFunction, target: Target, symbols: Mapping[str, Symbol]) -> None:
        self.function, self.target, self.symbols = function, target, symbols
        self.table = instructions(target)
        self.fresh_labels = count(-1, -1)
        self.tables = {
            table.name: tuple(block.successors[entry].target.label for entry in table.entries)
            for block in function.blocks
            if isinstance(table := block.terminator.immediate, JumpTable)
        }

    def _items(self) -> Iterator[_Item]:
        closings = {block: block.closing(following) for block, following in self.function.with_following()}
        named = {target.label for closing in closings.values() for _, target in closing if target}
        named.update(*self.tables.values())
        for block, closing in closings.items():
            yield from (
                _Align(block.label, bool(each.immediate))
                for each in block.instrs[:1]
                if each.name == "align" and block.label in named
            )
            yield from [_Label(block.label)] * (block.label in named)
            steps = [*((instr, None) for instr in block.instrs if instr.name != "align"), *closing]
            locations = instruction_locations([instr for instr, _ in steps], block, self.function)
            for (instr, target), location in zip(steps, locations, strict=True):
                for item in [self._branch(instr.to_op(), target.label)] if target else self._expand(instr):
                    if location is not None and isinstance(item, _Encoded | _Branch):
                        item = replace(item, location=location)
                    yield item

    def run(self) -> Code:
        items, settled, may_align = list(self._items()), False, "aligned" in self.function.attributes
        while not settled:  # Branches only ever grow, so this ends.
            offsets = list(accumulate(map(_size, items), initial=0))
            labels = {
                item.number: at for item, at in zip(items, offsets, strict=False) if isinstance(item, _Label)
            }
            items, settled = self._lengthen(items, offsets, labels)
            if settled and may_align:  # A branch that grows after this costs a cycle at most.
                items, settled, may_align = self._aligned(items), False, False

        data, placed, notes = bytearray(), [], []
        for item in items:
            if isinstance(item, _Branch):
                op = replace(item.op, immediate=labels[item.label] - len(data))
                encoded = self._encode(op, Reference(item.kind, item.label), short=_size(item) == 2)
                item = replace(encoded, location=item.location)
            if isinstance(item, _Encoded):
                placed.append(
                    Placed(len(data), len(item.data), item.op, item.reference, item.statement, item.location)
                )
                data += item.data
            elif isinstance(item, FrameNote):
                notes.append((len(data), item))
        name, stack = self.function.name, self.function.stack or StackUsage()
        return Code(
            name,
            bytes(data),
            tuple(placed),
            labels,
            tuple(notes),
            self.tables,
            stack,
            self.target,
            slot_variables(self.function),
            4 if "aligned" in self.function.attributes else 2,
        )

    def _aligned(self, items: list[_Item]) -> list[_Item]:
        """Best by the long form of an earlier instruction. Past a call, only the linker knows the offset."""
        done: list[_Item] = []
        offset, is_known, short = 0, True, None
        sizes = [_size(item) for item in items]
        for index, item in enumerate(items):
            if isinstance(item, _Align) and next(filter(None, islice(sizes, index, None)), 0) == 4:
                if not is_known and item.may_pad:
                    done.append(
                        replace(self._encode(_NOP, short=True), reference=Reference("align", item.label))
                    )
                elif is_known and offset % 4 and short is not None:
                    widened = done[short]
                    assert isinstance(widened, _Encoded)
                    done[short] = replace(self._encode(widened.op), location=widened.location)
                elif is_known and offset % 4 and item.may_pad:
                    done.append(self._encode(_NOP, short=True))
                elif not is_known or offset % 4:
                    continue
                offset, is_known, short = 0, True, None
            elif isinstance(item, _Encoded):
                is_call = item.reference and item.reference.kind == "call_plt"
                may_be_short = is_call and (self.target.xlen == 32 or item.op.result != RA)
                is_known &= not (item.statement or (may_be_short and self.target.relax))
                is_target = bool(done) and isinstance(done[-1], _Label)
                short = (
                    len(done)
                    if len(item.data) == 2 and item.op.name in self.table and not is_target
                    else short
                )
            offset += sizes[index]
            done.append(item)
        return done

    def _encode(self, op: Op, reference: Reference | None = None, short: bool = False) -> _Encoded:
        if isinstance(op.immediate, VectorFields):
            return _Encoded(op, forms.encode(op).to_bytes(4, "little"))
        if op.name in zcmp.NAMES:
            return _Encoded(op, zcmp.encode(op, self.target.word_bytes).to_bytes(2, "little"))
        if op.name not in self.table:
            raise ValueError(f"{self.function.name}: {op} is not an instruction of {self.target.march}")
        word = encode(self.table[op.name], op)  # Even for a short form, since it checks the operands.
        if short and (compressed := compress(op, self.target)):
            _, op, half = compressed
            return _Encoded(op, half.to_bytes(2, "little"), reference)
        return _Encoded(op, word.to_bytes(4, "little"), reference)

    def _expand(self, instr: MachineInstr) -> Iterator[_Item]:
        if isinstance(instr.immediate, CutPoint):
            return
        if isinstance(instr.immediate, FrameNote):
            yield instr.immediate
        elif isinstance(instr.immediate, AssemblyText):
            if not instr.immediate.is_blank:
                text = "".join(each if isinstance(each, str) else "0" for each in instr.immediate.pieces)
                lines = sum(bool(line.strip()) for line in text.split("\n"))
                statement = Statement(instr.immediate, (*instr.defs, *instr.uses))
                yield _Encoded(Op("asm"), bytes(4 * lines), statement=statement)
        elif instr.name in COMPARE_EXCHANGES:
            yield from self._compare_exchange(instr)
        elif not isinstance(part := (op := instr.to_op()).immediate, SymbolPart):
            yield self._encode(op, short=True)
        elif part.part == "whole":
            yield from self._pc_relative(op, part.symbol, signed(part.offset, 64))
        else:
            row = self.table[op.name]
            reference = Reference(
                _PARTS[part.part][row.kind == "store"], part.symbol, signed(part.offset, 32)
            )
            yield self._encode(replace(op, immediate=0 if row.immediate else None), reference)

    def _compare_exchange(self, instr: MachineInstr) -> Iterator[_Item]:
        """It is one instruction until here, since a spill within the loop might keep it from ever ending."""
        (old, failed), (address, expected, new), size = instr.defs, instr.uses, instr.name[-1]
        assert isinstance(instr.immediate, int)
        again, done = next(self.fresh_labels), next(self.fresh_labels)
        yield _Label(again)
        yield self._encode(Op(f"lr.{size}", old, (address,), instr.immediate // 4))
        yield self._branch(Op("bne", None, (old, expected), 0), done)
        yield self._encode(Op(f"sc.{size}", failed, (address, new), instr.immediate % 4))
        yield self._branch(Op("bne", None, (failed, ZERO), 0), again)
        yield _Label(done)

    def _pc_relative(self, op: Op, symbol: str, offset: int) -> Iterator[_Item]:
        if op.name in ("call", "tail"):
            base, link = (op.result or RA,) * 2 if op.name == "call" else (T1, ZERO)
            yield self._encode(Op("auipc", base, (), 0), Reference("call_plt", symbol, offset))
            yield self._encode(Op("jalr", link, (base,), 0))
            return
        assert op.result is not None
        if op.name.startswith("la.tls."):
            label, is_offset = next(self.fresh_labels), op.name == "la.tls.ie"
            yield _Label(label)
            yield self._encode(
                Op("auipc", op.result, (), 0),
                Reference("tls_got_hi20" if is_offset else "tls_gd_hi20", symbol),
            )
            low = Op(word_load(self.target) if is_offset else "addi", op.result, (op.result,), 0)
            yield self._encode(low, Reference("pcrel_lo12_i", label))
            return
        through_got = symbol not in self.tables and needs_got(symbol, self.symbols, self.target)
        if through_got and op.name != "la":
            raise ValueError(f"{self.function.name}: {op} needs the GOT")
        second = word_load(self.target) if through_got else "addi" if op.name == "la" else op.name
        label = next(self.fresh_labels)
        yield _Label(label)
        high = Reference("got_hi20", symbol) if through_got else Reference("pcrel_hi20", symbol, offset)
        yield self._encode(Op("auipc", op.result, (), 0), high)
        yield self._encode(Op(second, op.result, (op.result,), 0), Reference("pcrel_lo12_i", label))
        if through_got and offset:
            yield self._encode(Op("addi", op.result, (op.result,), offset), short=True)

    def _branch(self, op: Op, label: int) -> _Branch:
        """In its shortest form."""
        if op.name == "jal":
            return _Branch(op, label, "rvc_jump" if self.target.has("zca") else "jal")
        compressed = compress(op, self.target)
        return _Branch(compressed[1], label, "rvc_branch") if compressed else _Branch(op, label, "branch")

    def _lengthen(
        self, items: list[_Item], offsets: list[int], labels: dict[int, int]
    ) -> tuple[list[_Item], bool]:
        """Takes each branch that falls short to its next form. Also says whether all reached."""
        changes: dict[int, list[_Item]] = {}
        too_far = []
        for index, item in enumerate(items):
            if not isinstance(item, _Branch):
                continue
            distance = labels[item.label] - offsets[index]
            if -REACH[item.kind] <= distance < REACH[item.kind]:
                continue
            if item.kind == "jal":
                too_far.append((index, item, distance))
            elif item.kind == "branch":
                past = next(self.fresh_labels)
                skip = self._branch(replace(item.op, name=OPPOSITE[item.op.name]), past)
                skip.location = item.location
                changes[index] = [skip, self._branch(JUMP.to_op(), item.label), _Label(past)]
            else:
                changes[index] = [replace(item, kind="jal" if item.kind == "rvc_jump" else "branch")]
        for index, item, distance in too_far:
            # No register is free for auipc, so the jump goes by way of another, set among the code between.
            middle = bisect_left(
                offsets, offsets[index] + (REACH["jal"] // 2 if distance > 0 else -REACH["jal"] // 2)
            )
            middle = next(at for at in range(middle, len(items)) if not _is_second_half(items, at))
            island, past = next(self.fresh_labels), next(self.fresh_labels)
            hop: list[_Item] = [
                self._branch(JUMP.to_op(), past),
                _Label(island),
                self._branch(JUMP.to_op(), item.label),
                _Label(past),
            ]
            changes[middle] = hop + changes.get(middle, [items[middle]])
            item.label = island
        return [new for index, item in enumerate(items) for new in changes.get(index) or (item,)], not changes


def _is_second_half(items: list[_Item], index: int) -> bool:
    """Whether the item must directly follow the one before it: a label's auipc, or what follows an auipc."""
    pair = items[index - 1 : index + 1]
    return any(isinstance(item, _Encoded) and item.op.name == "auipc" for item in pair)
