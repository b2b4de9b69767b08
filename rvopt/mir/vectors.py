"""Vector instructions that the code generator makes itself."""

from __future__ import annotations

from rvopt.isel.riscv.op import Register
from rvopt.mir.immediates import VectorInfo, VectorNeed
from rvopt.mir.instruction import LOAD, STORE, MachineInstr
from rvopt.mir.registers import RegisterClass


def access_form(lanes: int, width: int, is_store: bool) -> tuple[str, VectorNeed]:
    """The unit-stride load or store of a vector or a mask."""
    return f"v{'s' if is_store else 'l'}{'m' if width == 1 else f'e{width}'}.v", VectorNeed(
        lanes, max(width, 8)
    )


def vector_access(vector: Register, address: Register, kind: RegisterClass, is_store: bool) -> MachineInstr:
    name, need = access_form(kind.lanes, kind.width, is_store)
    if is_store:
        return MachineInstr(name, (), (vector, address), VectorInfo((None, None), need), STORE)
    return MachineInstr(name, (vector,), (address,), VectorInfo((None,), need), LOAD)


def vector_move(result: Register, source: Register, size: int) -> MachineInstr:
    return MachineInstr(f"vmv{size}r.v", (result,), (source,), VectorInfo((None,), VectorNeed()))
