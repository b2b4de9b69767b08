"""Runs one vector instruction on terms, by RVV 1.0. What may be reserved or illegal raises UnprovedError."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple, Protocol

from rvopt.isel.riscv.vector.table import Row
from rvopt.isel.riscv.vector.unit import LARGEST_GROUP, Unit
from rvopt.isel.vector.decoder import VectorInstruction, lane_meaning
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.lanes import Lanes, combined, indexed
from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, apply, compare, const, postorder, resize, var
from rvopt.validate.guards import choose
from rvopt.validate.machine import Registers, normalized
from rvopt.validate.proof import UnprovedError
from rvopt.validate.vector.bits import Bits, as_lanes, joined, length, parts, prefix, simplified
from rvopt.validate.vector.registers import Setting, VectorState


class Port(Protocol):
    """Memory, for accesses whose elements have `align` bytes."""

    def read(self, address: Term, size: int, align: int) -> Term: ...

    def write(self, address: Term, value: Term, align: int) -> None: ...


class _Group(NamedTuple):
    start: int
    registers: int
    eew: int
    is_fractional: bool = False

    @property
    def end(self) -> int:
        return self.start + self.registers

    def overlaps(self, other: _Group) -> bool:
        return self.start < other.end and other.start < self.end

    def may_overwrite(self, source: _Group) -> bool:
        if self.eew == source.eew or not self.overlaps(source):
            return True
        if self.eew < source.eew:
            return self.start == source.start
        return source.eew > 1 and not source.is_fractional and self.end == source.end


def _fitted(scalar: Term, width: int) -> Term:
    return simplified(resize(scalar, width, "sext"))


class Execution:
    """`run` changes `state`, and the integer registers in place."""

    def __init__(
        self,
        instruction: VectorInstruction,
        offset: int,
        unit: Unit,
        state: VectorState,
        registers: Registers,
        port: Port,
    ) -> None:
        self.state = state
        self._instruction, self._fields, self._offset = instruction, instruction.fields, offset
        self._unit, self._registers, self._port = unit, registers, port
        self._sources: list[_Group] = []
        self._unknowns = 0

    def run(self) -> None:
        name, fields = self._instruction.name, self._fields
        if name == "csrwi":
            self._require(fields["uimm"] < 4, "sets a reserved bit")
            self.state = replace(self.state, vxrm=fields["uimm"])
        elif "vtype" in fields:
            self._configure(fields["vtype"])
        elif self._instruction.rows:
            self._compute()
        elif "rs1" in fields:
            self._access(name.removesuffix(".v"))
        else:
            self._move(int(name.removeprefix("vmv").removesuffix("r.v")))
        for one, other in combinations(self._sources, 2):
            self._require(one.eew == other.eew or not one.overlaps(other), "reads a register at two widths")

    def _fault(self, what: str) -> UnprovedError:
        return UnprovedError(f"the {self._instruction.name} at offset {self._offset:#x} {what}")

    def _require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise self._fault(otherwise)

    # Settings.

    @property
    def _setting(self) -> Setting:
        if self.state.setting is None:
            raise self._fault("may run before vtype is set")
        return self.state.setting

    def _known(self, value: int | None) -> int:
        if value is None:
            raise self._fault("runs under a setting that depends on the path")
        return value

    @property
    def _vl(self) -> int:
        return self._known(self._setting.vl)

    @property
    def _sew(self) -> int:
        return self._known(self._setting.sew)

    @property
    def _ratio(self) -> int:
        return self._known(self._setting.ratio)

    def _configure(self, vtype: int) -> None:
        sew, grouping = 8 << (vtype >> 3 & 7), vtype & 7
        ratio = sew >> grouping if grouping < 4 else sew << 8 - grouping
        self._require(max(sew, ratio) <= self._unit.elen, "sets a vtype that the target may lack")
        if self._fields.get("rs1") == 0:
            self._require(ratio == self._ratio, "keeps vl but changes VLMAX")
            vl = self._setting.vl
        else:
            # Up to the least VLMAX, vl is the length that was asked for, on every core.
            vl = self._constant(self._scalar())
            self._require(0 < vl <= self._unit.vlen // ratio, "sets a vl that is zero or depends on VLEN")
        self.state = replace(self.state, setting=Setting(vl, sew, ratio, not vtype & 64, not vtype & 128))

    # Operands.

    def _scalar(self) -> Term:
        fields = self._fields
        if "rs1" in fields:
            return self._registers[fields["rs1"]]
        return const(fields["simm" if "simm" in fields else "uimm"], self._unit.xlen)

    def _constant(self, term: Term) -> int:
        self._require(term.is_const, "has a length or an offset that is not a constant")
        return term.value

    def _unknown(self, width: int) -> Term:
        self._unknowns += 1
        return var(f"lane {self._unknowns} at {self._offset}", width)

    def _single(self, name: str, eew: int) -> _Group:
        """A mask, or a register of which only the first element counts."""
        self._require(self._unit.has_lanes_of(eew), "has elements of a width that the target lacks")
        return _Group(self._fields[name], 1, eew)

    def _group(self, name: str, eew: int) -> _Group:
        group = self._single(name, eew)
        if eew == 1:
            return group
        registers = max(1, eew // self._ratio)
        self._require(registers <= LARGEST_GROUP, "needs a group of over eight registers")
        self._require(group.start % registers == 0, "has a misaligned register group")
        return _Group(group.start, registers, eew, eew < self._ratio)

    def _held(self, group: _Group, count: int) -> Bits:
        """Bits of which nothing is known get variables, so that another read finds the same."""
        size = group.eew * count
        bits = prefix(self.state.groups.get(group.start, ()), size)
        if missing := size - length(bits):
            widths = [missing % group.eew] + [group.eew] * (missing // group.eew)
            bits = [*bits, *(self._unknown(width) for width in widths if width)]
            self.state = replace(self.state, groups={**self.state.groups, group.start: bits})
        return bits

    def _read(self, group: _Group, count: int) -> Lanes:
        self._sources.append(group)
        return as_lanes(self._held(group, count), group.eew, count)

    def _mask(self) -> Lanes:
        return self._read(_Group(0, 1, 1), self._vl)

    def _old(self, group: _Group, count: int) -> Lanes:
        return as_lanes(self._held(group, count), group.eew, count)

    def _write(self, group: _Group, bits: Bits, is_masked: bool) -> None:
        """Writes the body, and deals with the tail and the inactive elements by the policies."""
        setting, mask = self._setting, self._mask() if is_masked else []
        self._require(all(map(group.may_overwrite, self._sources)), "overlaps a source in a reserved way")
        is_agnostic = any(group.overlaps(each) and group.eew != each.eew for each in self._sources)
        if mask:
            if setting.keeps_masked and not is_agnostic:
                old = self._old(group, len(mask))
            else:
                old = [self._unknown(group.eew) for _ in mask]
            bits = list(map(choose, mask, as_lanes(bits, group.eew, len(mask)), old))
        keeps_tail = setting.keeps_tail and group.eew > 1 and not is_agnostic
        self.state = self.state.written(group.start, group.registers, bits, keeps_tail)

    def _write_scalar(self, value: Term) -> None:
        if self._fields["rd"]:
            self._registers[self._fields["rd"]] = _fitted(value, self._unit.xlen)

    # Moves and accesses.

    def _move(self, registers: int) -> None:
        to, source = self._fields["vd"], self._fields["vs2"]
        self._require(self.state.setting is not None, "may run before vtype is set")
        self._require(to % registers == source % registers == 0, "has a misaligned register group")
        self.state = self.state.moved(to, source, registers)

    def _access(self, stem: str) -> None:
        """An inactive element counts as read, or as written with what it held. That only adds duties."""
        address, port, is_masked = self._scalar(), self._port, self._instruction.is_masked
        name = "vd" if "vd" in self._fields else "vs3"
        if stem in ("vlm", "vsm"):
            group, count, align = self._single(name, 1), self._vl + -self._vl % 8, 1
        else:
            group, count = self._group(name, int(stem.lstrip("vlse"))), self._vl
            align = group.eew // 8
        size = group.eew * count // 8
        if name == "vs3":
            self._sources.append(group)
            bits = self._held(group, count)
            if is_masked:
                old = as_lanes(parts(port.read(address, size, align)), group.eew, count)
                bits = list(map(choose, self._mask(), as_lanes(bits, group.eew, count), old))
            port.write(address, joined(bits), align)
        elif "rs2" in self._fields:
            stride = self._constant(self._registers[self._fields["rs2"]])
            elements = [port.read(normalized(address + at * stride), align, align) for at in range(count)]
            self._write(group, elements, is_masked)
        else:
            self._write(group, parts(port.read(address, size, align)), is_masked)

    # The rows of the table.

    def _compute(self) -> None:
        rows = self._instruction.rows
        is_exact = self._fields.get("uimm") == 0  # A shift by nothing is the same in every mode.
        row = next((each for each in rows if is_exact or each.rounding in (None, self.state.vxrm)), None)
        if row is None:
            raise self._fault("runs under a rounding mode that is not set, or not handled")
        if row.meaning:
            self._by_lanes(row)
        elif row.reduces:
            self._reduce(row)
        elif row.key == "vmv_x":
            self._write_scalar(self._read(self._single("vs2", self._sew), 1)[0])
        elif row.key == "vmv_s":
            self._write(self._single("vd", self._sew), [_fitted(self._scalar(), self._sew)], False)
        elif row.key == "vcpop":
            self._require(not self._instruction.is_masked, "is masked, which is not handled")
            count = fold(apply("popcount", joined(self._read(self._single("vs2", 1), self._vl))))
            self._write_scalar(fold(resize(count, self._unit.xlen)))
        else:
            result = self._group("vd", self._sew)
            lanes = self._permuted(row, result)
            is_apart = not row.apart or not any(map(result.overlaps, self._sources))
            self._require(is_apart, "overlaps a source in a reserved way")
            self._write(result, lanes, self._instruction.is_masked)

    def _by_lanes(self, row: Row) -> None:
        sew = 8 if row.types == "m:mm" else self._sew
        width, *widths = row.widths(sew)
        self._require(min(widths) >= 8 or "m" in row.types, "has elements of a width that the target lacks")
        self._require(not row.high or sew < 64 or self._unit.has_wide_high, "is not on the target at 64 bits")
        result = self._group("vd", width)
        operands = [self._operand(row, *each) for each in zip(row.operands, widths, strict=True)]
        names, meaning = lane_meaning(row, sew)
        steps = [term for term in postorder([meaning]) if term.args]

        def lane(values: Sequence[Term]) -> Term:
            done = dict(zip(names, values, strict=True))
            for term in steps:
                done[term] = simplified(term.with_args([done.get(arg, arg) for arg in term.args]))
            return done[meaning]

        lanes = list(map(lane, zip(*operands, strict=True)))
        self._write(result, lanes, self._instruction.is_masked and not row.reads_v0)

    def _operand(self, row: Row, letter: str, width: int) -> Lanes:
        if letter == "c" and row.reads_v0:
            return self._mask()
        name = {"a": "vs2", "b": "vs1", "c": "vd"}[letter]
        if name not in self._fields:
            return [_fitted(self._scalar(), width)] * self._vl
        return self._read(self._group(name, width), self._vl)

    def _reduce(self, row: Row) -> None:
        self._require(not self._instruction.is_masked, "is masked, which is not handled")
        (op, _, extension), width = row.reduces.partition(" "), row.widths(self._sew)[0]
        lanes = [fold(resize(each, width, extension)) for each in self._operand(row, "a", self._sew)]
        lanes += self._read(self._single("vs1", width), 1)
        total = to_primitives(combined(op, lanes), {each: each for each in lanes})
        result = self._single("vd", width)  # It may overlap any source.
        keeps_tail = self._setting.keeps_tail and not extension
        self.state = self.state.written(result.start, 1, [total], keeps_tail)

    def _permuted(self, row: Row, result: _Group) -> Lanes:
        sew, vl = result.eew, self._vl
        if row.key == "vid":
            return [const(at, sew) for at in range(vl)]
        if row.key == "vmv_v":
            return self._operand(row, "b", sew)
        # Past the least VLMAX, an element is zero on some cores and not on others.
        source = self._read(self._group("vs2", sew), self._unit.vlen // self._ratio)

        def element(index: Term, beyond: int = 0) -> Term:
            if index.is_const and index.value + beyond < len(source):
                return source[index.value + beyond]
            if index.is_const or beyond or len(source) >> index.width:
                return self._unknown(sew)
            return choose(compare("ult", index, len(source)), indexed(source, index), self._unknown(sew))

        match row.key:
            case "vrgather" if "vs1" in self._fields:
                return list(map(element, self._operand(row, "b", sew)))
            case "vrgather":
                return [element(self._scalar())] * vl
            case "vslidedown":
                return [element(self._scalar(), at) for at in range(vl)]
            case "vslideup":
                return (self._old(result, min(self._constant(self._scalar()), vl)) + source)[:vl]
            case "vslide1up":
                return [_fitted(self._scalar(), sew), *source[: vl - 1]]
            case "vslide1down":
                return [*source[1:vl], _fitted(self._scalar(), sew)]
        raise self._fault("is not handled")
