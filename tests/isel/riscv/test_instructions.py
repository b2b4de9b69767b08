"""The instruction tables are trusted, so every row is held against an emulator and against llvm-mc."""

import random
import re
from dataclasses import replace
from fractions import Fraction

import pytest

from rvopt.emit.syntax import insn_directive, op_text
from rvopt.isel.riscv.compressed import FORMS, compress, size
from rvopt.isel.riscv.encoding import decode, encode
from rvopt.isel.riscv.instruction import FORMATS
from rvopt.isel.riscv.op import A0, A1, F0, RA, SP, ZERO, Op
from rvopt.isel.riscv.table import all_instructions, instructions
from rvopt.isel.riscv.target import parse_target
from rvopt.mir.instruction import FROM_FLOAT, TO_FLOAT
from rvopt.rewrite import ieee
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.floats import OPERATORS, TYPES
from rvopt.rewrite.term import mask, signed, var
from tests.support import tools

EVERYTHING = "m_zba_zbb_zbs_zbkb_zicond"
A2, A3 = 12, 13
RETURN = Op("jalr", ZERO, (RA,), 0)
both_widths = pytest.mark.parametrize("xlen", [32, 64])


def raw(ops, target):
    return b"".join(encode(instructions(target)[op.name], op).to_bytes(4, "little") for op in ops)


def immediates(instruction, rng):
    field = instruction.immediate
    if field is None:
        return [None]
    least = -(1 << field.bits - 1) if field.signed else 0
    most = least + mask(field.bits)
    values = [least, most, 0, 1, *(1 << bit for bit in range(field.bits - 1)), rng.randint(least, most)]
    return [value & ~1 if instruction.format in ("branch", "jump") else value for value in values]


def edge_values(xlen):
    powers = [1 << bit for bit in (0, 5, 7, 15, 31, 32, 63) if bit < xlen]
    return sorted({value & mask(xlen) for power in powers for value in (power, power - 1, -power)})


def run_each(target, bodies, inputs):
    """Runs every body, each of the same length, on every input in a1 and a2. Returns a0 by body and input."""
    dispatch = [Op("auipc", A3, (), 0), Op("add", A3, (A3, A0)), Op("jalr", ZERO, (A3,), 12)]
    code = raw([*dispatch, *(op for body in bodies for op in body)], target)
    cases = [(4 * len(bodies[0]) * index, *pair) for index in range(len(bodies)) for pair in inputs]
    results = [a0 for a0, _ in tools.call(code, target, cases)]
    return [results[start : start + len(inputs)] for start in range(0, len(results), len(inputs))]


def meaning(instruction, immediate):
    x, y = var("x", instruction.xlen), var("y", instruction.xlen)
    operands = {"rs1": x, "rs2": y, "imm": x.like(immediate or 0)}
    return Program([instruction.meaning(*map(operands.get, instruction.operands))], [x, y])


@both_widths
def test_each_computation_means_what_an_emulator_does(xlen):
    target, rng = parse_target(f"rv{xlen}i{EVERYTHING}"), random.Random(xlen)
    assert all(
        name in instructions(target) for name, row in all_instructions(xlen).items() if row.kind == "compute"
    )
    edges = edge_values(xlen)
    scattered = [(rng.getrandbits(xlen), rng.getrandbits(rng.randint(1, xlen))) for _ in range(40)]
    computations = [each for each in instructions(target).values() if each.kind == "compute"]
    for with_immediate, inputs in (
        (False, [(x, y) for x in edges for y in edges] + scattered),
        (True, [(x, 0) for x in edges] + scattered[:8]),
    ):
        chosen = [each for each in computations if bool(each.immediate) == with_immediate]
        rows = [(each, immediate) for each in chosen for immediate in immediates(each, rng)]
        bodies = [
            [Op(each.name, A0, (A1, A2)[: len(each.operands) - with_immediate], immediate), RETURN]
            for each, immediate in rows
        ]
        for (each, immediate), results in zip(rows, run_each(target, bodies, inputs), strict=True):
            program = meaning(each, immediate)
            if each.name == "ctzw":  # QEMU 7.2 counts on into the upper word. The manual stops at 32.
                results = [min(result, 32) for result in results]
            assert results == [program(*pair)[0] for pair in inputs], (each.name, immediate)


@both_widths
def test_each_branch_is_taken_when_its_semantics_says(xlen):
    target = parse_target(f"rv{xlen}i")
    branches = [each for each in instructions(target).values() if each.kind == "branch"]
    one, zero = Op("addi", A0, (ZERO,), 1), Op("addi", A0, (ZERO,), 0)
    bodies = [[one, Op(each.name, None, (A1, A2), 8), zero, RETURN] for each in branches]
    inputs = [(x, y) for x in edge_values(xlen) for y in edge_values(xlen)]
    for each, results in zip(branches, run_each(target, bodies, inputs), strict=True):
        program = meaning(each, None)
        assert results == [program(*pair)[0] for pair in inputs], each.name


@both_widths
def test_each_access_has_its_size_and_extension(xlen):
    target = parse_target(f"rv{xlen}i")
    load, store = ("lw", "sw") if xlen == 32 else ("ld", "sd")
    accesses = [each for each in instructions(target).values() if each.kind in ("load", "store")]
    bodies = [
        [Op(store, None, (SP, A1), -16), Op(each.name, A0, (SP,), -16), RETURN, RETURN]
        if each.kind == "load"
        else [
            Op(store, None, (SP, A2), -16),
            Op(each.name, None, (SP, A1), -16),
            Op(load, A0, (SP,), -16),
            RETURN,
        ]
        for each in accesses
    ]
    inputs = [(x, 0x5A5A5A5A5A5A5A5A & mask(xlen)) for x in edge_values(xlen)]
    for each, results in zip(accesses, run_each(target, bodies, inputs), strict=True):
        kept = mask(8 * each.access_bytes)
        if each.kind == "store":
            assert results == [x & kept | old & ~kept for x, old in inputs]
        elif each.load_extension == "sext":
            assert results == [signed(x, 8 * each.access_bytes) & mask(xlen) for x, _ in inputs]
        else:
            assert results == [x & kept for x, _ in inputs]


def float_values(bits, rng):
    """Zeros, subnormal numbers, halves, the edges of integer types, infinities and NaNs."""
    kind = TYPES[f"f{bits}"]
    numbers = [0, 0.5, 1, 1.5, 2.5, 0.1, 2**23 + 1, *(2**n + d for n in (31, 32, 63, 64) for d in (0, -0.5))]
    sizes = [ieee.encode(ieee.Number(False, Fraction(each)), kind) for each in numbers]
    sizes += [
        1,
        1 << kind.precision - 1,
        *(ieee.infinity(kind) + d for d in (-1, 0, 1)),
        ieee.canonical_nan(kind) + 1,
    ]
    return [size | sign << bits - 1 for size in sizes for sign in (0, 1)] + [
        rng.getrandbits(bits) for _ in range(8)
    ]


@pytest.mark.parametrize("march", ["rv32if", "rv64ifd", "rv64i_zdinx"])
def test_each_floating_point_instruction_means_what_an_emulator_does(march):
    target, rng = parse_target(march), random.Random(0)
    rows, xlen = [each for each in instructions(target).values() if each.kind == "float"], target.xlen
    nop, bodies, cases, expected = Op("addi", ZERO, (ZERO,), 0), [], [], []
    for row in rows:
        made, *read = row.floating or [0] * (1 + len(row.operands))
        sources = [A1 + at + F0 * bool(bits) for at, bits in enumerate(read)]
        moves = [Op(TO_FLOAT[bits], at, (at - F0,)) for at, bits in zip(sources, read, strict=True) if bits]
        last = Op(FROM_FLOAT[made], A0, (F0,)) if made else nop
        bodies += [
            *moves,
            *[nop] * (3 - len(moves)),
            Op(row.name, F0 if made else A0, tuple(sources)),
            last,
            RETURN,
        ]
        operands = [var(name, xlen) for name in row.operands]
        program = Program([row.meaning(*operands)], operands)
        kinds = OPERATORS[row.meaning(*operands).op].operands
        pools = [float_values(kind.bits, rng) if kind.precision else edge_values(xlen) for kind in kinds]
        for values in [[rng.choice(pool) for pool in pools] for _ in range(60 * len(pools))]:
            cases.append((4 * len(bodies) - 24, *values))
            expected.append((row.name, *values, program(*values)[0]))
    dispatch = [Op("auipc", 14, (), 0), Op("add", 14, (14, A0)), Op("jalr", ZERO, (14,), 12)]
    results = tools.call(raw([*dispatch, *bodies], target), target, cases)
    assert [(*each[:-1], a0) for each, (a0, _) in zip(expected, results, strict=True)] == expected


def llvm_encodings(lines, target):
    features = ",".join(f"+{name}" for name in sorted(target.extensions - {"i"}))
    arguments = f"-triple=riscv{target.xlen}", f"-mattr={features}", "-show-encoding"
    listing = tools.run("llvm-mc", *arguments, stdin="\n".join(lines))
    return [
        bytes(int(byte, 16) for byte in found.split(","))
        for found in re.findall(r"encoding: \[(.*)\]", listing)
    ]


def sample_ops(target, rng, registers, repeats):
    for each in instructions(target).values():
        names = FORMATS[each.format].registers
        for immediate in immediates(each, rng) * (repeats if each.immediate else 8 * repeats):
            chosen = [rng.choice(registers) + F0 * bool(bits) for bits in each.floating or [0] * len(names)]
            if each.format == "fence":  # An assembler takes no other fm, and no empty set.
                immediate = rng.choice((0x833, 0x010, rng.randint(1, 15) << 4 | rng.randint(1, 15)))
            yield Op(each.name, chosen.pop(0) if "rd" in names else None, tuple(chosen), immediate)


@both_widths
@pytest.mark.parametrize("floats", ["d", "zdinx"])
def test_each_encoding_is_that_of_llvm_mc_and_decodes_again(xlen, floats):
    target = parse_target(
        f"rv{xlen}i{EVERYTHING.replace('m', 'ma', 1)}_zbc_zbkx_zihintpause".replace("a_", f"a_{floats}_", 1)
    )
    table = instructions(target)
    assert floats != "d" or table == all_instructions(xlen)
    ops = list(sample_ops(target, random.Random(xlen), [0, 0, 1, *range(32)], 2))
    ours = [raw([op], target) for op in ops]
    assert llvm_encodings([op_text(table[op.name], op) for op in ops], target) == ours
    for op, data in zip(ops, ours, strict=True):
        if op.name == ("pack" if xlen == 32 else "packw") and op.sources[1] == ZERO:
            op = Op("zext.h", op.result, op.sources[:1])
        assert decode(data, target).op == op

    computations = [
        (op, data) for op, data in zip(ops, ours, strict=True) if table[op.name].kind == "compute"
    ]
    directives = [
        insn_directive(table[op.name], op, int.from_bytes(data, "little")) for op, data in computations
    ]
    assert llvm_encodings(directives, target) == [data for _, data in computations]


@both_widths
def test_every_short_form_expands_to_what_llvm_mc_compresses(xlen):
    target = parse_target(f"rv{xlen}imfdc_zcb_zba_zbb_zihintpause")
    halves = [half.to_bytes(2, "little") for half in range(1 << 16) if half & 3 != 3]
    found = [(data, decoded) for data in halves if (decoded := decode(data, target))]
    theirs = llvm_encodings([op_text(each.instruction, each.op) for _, each in found], target)
    used = set()
    for (data, each), expected in zip(found, theirs, strict=True):
        form, _, half = compress(each.op, target)
        used.add(form.name)
        assert half.to_bytes(2, "little") == expected
        assert data == expected or each.op.sources == (SP,)  # c.addi does some of c.addi16sp's work.
    assert used == {form.name for form in FORMS if form.xlen in (None, xlen) and target.has(form.extension)}


@both_widths
def test_whatever_llvm_mc_compresses_has_size_two(xlen):
    target = parse_target(f"rv{xlen}imfdc_zcb_zba_zbb_zihintpause")
    ops = list(sample_ops(target, random.Random(xlen), [0, 1, 2, 8, 8, 8, 15, 16], 8))
    theirs = llvm_encodings([op_text(instructions(target)[op.name], op) for op in ops], target)
    for op, data in zip(ops, theirs, strict=True):
        if len(data) == 2 and decode(data, target):  # Leave out hints.
            assert size(op, target) == 2, op


def test_decoding_keeps_to_the_target():
    multiply = raw([Op("mul", A0, (A0, 17))], parse_target("rv32im"))
    assert decode(multiply, parse_target("rv32i_zmmul")).op.name == "mul"
    for march, data in [
        ("rv32i", multiply),
        ("rv32em", multiply),
        ("rv32im", multiply[:3]),
        ("rv32im", b"\x82\x80"),
        ("rv32ic", b"\x02\x15"),  # A shift by 32.
        ("rv32ic", b""),
    ]:
        assert decode(data, parse_target(march)) is None


@pytest.mark.parametrize(
    "change",
    [
        {"immediate": 2048},
        {"immediate": None},
        {"result": 64},
        {"sources": (A0, A1)},
        {"name": "slli", "immediate": 32},
    ],
)
def test_operands_that_do_not_fit_are_never_encoded(change):
    with pytest.raises(ValueError, match="wrong"):
        raw([replace(Op("addi", A0, (A0,), 1), **change)], parse_target("rv32i"))
