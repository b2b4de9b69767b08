"""Code to files: both assemblers read our text as we do, and both linkers make our objects run."""

import io
import pickle
import random
import re
import subprocess
import time
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from rvopt.emit import (
    Extras,
    assemble,
    assembler,
    cost,
    instruction_texts,
    write_assembly,
    write_hex,
    write_object,
    write_raw,
)
from rvopt.ir.module import Address, Alias, Comdat, Data, Module, Symbol
from rvopt.isel.riscv.compressed import size
from rvopt.isel.riscv.instruction import FORMATS
from rvopt.isel.riscv.op import A0, A1, RA, S1, SP, T0, ZERO, Op, SymbolPart
from rvopt.isel.riscv.pool import pool_symbol
from rvopt.isel.riscv.table import instructions, read_custom
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.mir.convention import Convention
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.immediates import FrameNote, JumpTable
from rvopt.mir.instruction import MachineInstr
from rvopt.rewrite.errors import InputError
from rvopt.settings import SectionOptions
from tests.support import tools

RETURN = Op("jalr", ZERO, (RA,), 0)
ROUTES = ("object", "llvm-mc", "gnu-as")
LINKERS = ("ld.lld", "gnu-ld")


class Label(int):
    pass


def branch(name, left, right, label):
    return MachineInstr(name, (), (left, right)), label


def listed(name, lines, tables=None):
    """A finished function from `Op`s, notes, labels and branches. An indirect jump uses the table, if any."""
    blocks = {line: MachineBlock(int(line)) for line in lines if isinstance(line, Label)}
    function = MachineFunction(name, Convention.of(parse_target("rv32i")), [MachineBlock(100)])
    for line in lines:
        block, following = function.blocks[-1], MachineBlock(100 + len(function.blocks))
        if isinstance(line, Label):
            block.jump_to(following := blocks[line])
        elif isinstance(line, tuple):
            block.terminator = line[0]
            for target in (blocks[line[1]], following)[: 1 + block.branches]:
                block.connect(target)
        elif isinstance(line, FrameNote):
            block.instrs.append(MachineInstr("cfi", immediate=line))
            continue
        elif tables and line.name == "jalr" and line.result == ZERO and line != RETURN:
            ((table, labels),) = tables.items()
            block.terminator = MachineInstr(
                "jump_table", (), line.sources, JumpTable(table, range(len(labels)))
            )
            for label in labels:
                block.connect(blocks[label])
        else:
            defs = () if line.result is None else (line.result,)
            block.instrs.append(MachineInstr(line.name, defs, line.sources, line.immediate))
            continue
        function.blocks.append(following)
    return function


def li(register, value):
    return Op("addi", register, (ZERO,), value)


def call(name, kind="call"):
    return Op(kind, None, (), SymbolPart("whole", name))


def address(register, name, target, offset=0):
    if target.code_model != "medlow":
        return [Op("la", register, (), SymbolPart("whole", name, offset))]
    high, low = SymbolPart("hi", name, offset), SymbolPart("lo", name, offset)
    return [Op("lui", register, (), high), Op("addi", register, (register,), low)]


def word(target):
    return ("lw", "sw") if target.xlen == 32 else ("ld", "sd")


def framed(name, body, target, tables=None):
    load, store = word(target)
    enter = [Op("addi", SP, (SP,), -16), FrameNote("def_cfa_offset", (16,))]
    enter += [Op(store, None, (SP, RA), 8), FrameNote("offset", (RA, -8))]
    enter += [Op(store, None, (SP, S1), 0), FrameNote("offset", (S1, -16))]
    leave = [Op(load, RA, (SP,), 8), FrameNote("restore", (RA,)), Op(load, S1, (SP,), 0)]
    leave += [Op("addi", SP, (SP,), 16), FrameNote("def_cfa_offset", (0,)), RETURN]
    return listed(name, (*enter, *body, *leave), tables or {})


def unit(target, listings, symbols=(), data=(), aliases=()):
    table = {each.name: Symbol(each.name, "function") for each in listings}
    table |= {each.name: Symbol(each.name, "object", align=8) for each in data}
    table |= {each.name: each for each in symbols}
    module = Module("unit.ll", table, {}, tuple(data), tuple(aliases))
    return module, [assemble(each, target, table) for each in listings]


def build(route, path, module, codes, target, layout=None):
    if route == "object":
        path.write_bytes(write_object(module, codes, target, layout))
        return path
    source = path.with_suffix(".s")
    source.write_text(write_assembly(module, codes, target, layout), encoding="utf-8")
    if route == "gnu-as":
        tools.run(
            route, f"-march=rv{target.xlen}i", f"-mabi={target.abi}", "--fatal-warnings", source, "-o", path
        )
    else:
        flags = (
            f"-triple=riscv{target.xlen}",
            f"-target-abi={target.abi}",
            "-filetype=obj",
            "--fatal-warnings",
        )
        flags += tuple(f"-mattr=+{letter}" for letter in "edc" if target.has(letter))
        tools.run(route, *flags, source, "-o", path)
    return path


def link(linker, program, target, *arguments):
    tools.run(linker, "-m", f"elf{target.xlen}lriscv", *arguments, "-o", program)
    return program


def elf(path):
    return ELFFile(io.BytesIO(path.read_bytes()))


def symbols_of(path):
    return {each.name: each for each in elf(path).get_section_by_name(".symtab").iter_symbols()}


def exit_status(program, target):
    name, *arguments = tools.qemu(target)
    return subprocess.run([tools.tool(name), *arguments, program], timeout=60).returncode


def start(folder, target):
    """An object that calls main and exits with its result."""
    path = folder / "start.o"
    text = ".globl _start\n_start: .cfi_startproc\n.cfi_undefined ra\n.option push\n.option norelax\n"
    text += ".weak __global_pointer$\nlla gp, __global_pointer$\n.option pop\n"
    text += "call main\nli a7, 93\necall\n.cfi_endproc\n"
    tools.run("llvm-mc", f"-triple=riscv{target.xlen}", "-filetype=obj", "-o", path, stdin=text)
    return path


def random_listing(target, rng, length):
    rows = [each for each in instructions(target).values() if each.kind in ("compute", "load", "store")]
    lines = []
    for _ in range(length):
        each = rng.choice(rows)
        names = FORMATS[each.format].registers
        registers = [rng.choice([1, 2, 8, 8, 8, 9, 15, 16, 31] + [0] * (name != "rd")) for name in names]
        immediate = None
        if each.immediate:
            immediate = rng.choice(
                [n for n in (-2048, -32, -1, 0, 1, 4, 16, 31, 32, 255) if each.immediate.holds(n)]
            )
        lines.append(Op(each.name, registers.pop(0) if "rd" in names else None, tuple(registers), immediate))
    return lines


CUSTOM = """instruction = [
  { name = "r", format = "R", opcode = 0x0b, funct3 = 0, funct7 = 0x7f, semantics = "rs1 - rs2" },
  { name = "i", format = "I", opcode = 0x0b, funct3 = 1, semantics = "rs1 * imm" },
  { name = "u", format = "I", opcode = 0x0b, funct3 = 2, signed = false, semantics = "rs1 & imm" },
  { name = "s", format = "shift", opcode = 0x0b, funct3 = 3, funct7 = 0x7e, semantics = "rotl(rs1, imm)" },
  { name = "n", format = "unary", opcode = 0x0b, funct3 = 4, funct12 = 0xfff, semantics = "abs(rs1)" },
  { name = "mac", format = "R4", opcode = 0x2b, funct3 = 7, funct2 = 3, semantics = "rs1 * rs2 + rs3" },
  { name = "k", format = "U", opcode = 0x5b, semantics = "imm" },
]"""


@pytest.mark.parametrize("route", ROUTES[1:])
@pytest.mark.parametrize(
    "march", ["rv32im_zbkb", "rv32imc_zba_zbb_zbs_zicond", "rv64imc_zba_zbb_zbkb_zicond_zcb"]
)
def test_assemblers_make_our_bytes(tmp_path, march, route):
    target = parse_target(march)
    (tmp_path / "custom.toml").write_text(CUSTOM)
    target = replace(target, custom=read_custom(tmp_path / "custom.toml", target))
    lines = random_listing(target, random.Random(march), 3000)
    module, codes = unit(target, [listed("f", lines)])
    theirs = elf(build(route, tmp_path / "f.o", module, codes, target)).get_section_by_name(".text").data()
    for placed, text in zip(codes[0].instructions, instruction_texts(codes[0]), strict=True):
        span = slice(placed.offset, placed.offset + placed.size)
        assert theirs[span] == codes[0].data[span], text
    assert [size(op, target) for op in lines] == [placed.size for placed in codes[0].instructions]


def counting(count):
    return [Op("addi", A1, (A1,), 100)] * count


@pytest.mark.parametrize("march", ["rv32i", "rv64ic"])
def test_branches_reach_at_every_boundary(march):
    """A forward branch skips some additions, which a backward branch then runs twice."""
    target = parse_target(march)
    for count in (*range(61, 66), *range(509, 514), *range(1020, 1026)):
        lines = [li(A1, 0), li(12, 2), branch("beq", ZERO, A0, 2), Label(1), *counting(count)]
        lines += [Op("addi", 12, (12,), -1), branch("bne", 12, ZERO, 1), Label(2), RETURN]
        code = assemble(listed("f", tuple(lines)), target, {})
        assert tools.call(code.data, target, [[0], [1]]) == [(0, 0), (1, 200 * count)]


def test_a_jump_beyond_the_reach_of_jal_goes_by_way_of_others(monkeypatch):
    monkeypatch.setitem(assembler.REACH, "jal", 1 << 13)
    target = parse_target("rv32ic")
    padding = [Op("la", T0, (), SymbolPart("whole", "f"))] * 20 + counting(20)
    lines = [li(A1, 0), li(12, 2), branch("beq", A0, ZERO, 2), Label(1), *padding * 90]
    lines += [Op("addi", 12, (12,), -1), branch("bne", 12, ZERO, 1), Label(2), RETURN]
    module, codes = unit(target, [listed("f", tuple(lines))])
    code = write_raw(module, codes, target)
    assert tools.call(code, target, [[0], [1]]) == [(0, 0), (1, 2 * 100 * 20 * 90)]
    jumps = [each.op.immediate for each in codes[0].instructions if each.op.name == "jal"]
    assert 1 << 12 < max(map(abs, jumps)) <= 1 << 13


def whole_program(target):
    """Uses each kind of symbol and relocation. Its main returns 100."""
    load, _ = word(target)
    size = target.word_bytes

    def add(*lines):
        return [*lines, Op("add", S1, (S1, A0))]

    def read(name, offset=0):
        return add(*address(A0, name, target, offset), Op("lw", A0, (A0,), 0))

    switch = [call("one"), Op("slli", A1, (S1,), 2), *address(A0, "cases", target), Op("add", A1, (A1, A0))]
    switch += [Op("lw", A1, (A1,), 0), *[Op("add", A1, (A1, A0))] * (target.code_model != "medlow")]
    switch += [Op("jalr", ZERO, (A1,), 0), Label(0), call("one"), Op("unimp"), Label(1), li(A0, 7)]
    pick = framed("pick", [Op("mv", S1, (A0,)), *switch], target, {"cases": (0, 0, 1)})

    body = [li(S1, 0), Label(0), *add(call("one")), li(T0, 3), branch("blt", S1, T0, 0)]  # 3
    body += [(MachineInstr("jump"), 1), call("one"), call("one"), Op("unimp"), Label(1)]
    body += add(li(A0, 2), call("pick"))  # 10
    body += [*add(call("é ü")), *add(call("a0")), *add(call("other name")), *add(call("aligned"))]  # 14
    body += [*read("numbers", 4), *read("second"), *read(".str"), *read("zeros", 4096), *read("shared")]  # 74
    body += add(*address(A0, "pointers", target), Op(load, A0, (A0,), size), Op("lw", A0, (A0,), 0))  # 94
    body += add(*address(A0, "pointers", target), Op(load, A0, (A0,), 0), Op("jalr", RA, (A0,), 0))  # 95
    relative = [Op("lw", A1, (A0,), 0), Op("add", A0, (A0, A1)), Op("jalr", RA, (A0,), 0)]
    body += add(*address(A0, "offsets", target), *relative)  # 96
    body += add(*address(A0, "absent", target))
    body += add(*address(A0, "aligned", target), Op("andi", A0, (A0,), 63))
    body += add(Op("lw", A0, (), SymbolPart("whole", pool_symbol(4))))  # 100
    one = (li(A0, 1), RETURN)
    listings = [
        framed("main", [*body, Op("mv", A0, (S1,))], target),
        listed("a0", (call("one", "tail"),)),
        *(listed(name, one) for name in ("aligned", "one", "é ü")),
        pick,
    ]
    symbols = [
        Symbol("aligned", "function", align=64, visibility="hidden"),
        Symbol("one", "function", binding="local"),
        Symbol("é ü", "function", binding="private", section=".text.cold"),
        Symbol("pick", "function", binding="weak", comdat=Comdat("pick")),
        Symbol("other name", "function", binding="weak", preemptible=True),
        Symbol("second", "object"),
        Symbol(".str", "object", binding="private", align=4),
        Symbol("shared", "object", binding="common", align=16, preemptible=True),
        Symbol("absent", "object", defined=False, binding="weak"),
        Symbol("constructors", "object", binding="private", section=".init_array.00101", align=size),
    ]
    data = [
        Data("numbers", (4, (20).to_bytes(4, "little"), bytes(range(256)))),
        Data(".str", (b"\x14\0\0\0",), constant=True),
        Data("zeros", (5000,)),
        Data("shared", (8,)),
        Data("pointers", (Address("one", 0, size), Address("numbers", 4, size)), constant=True),
        Data("offsets", (Address("one", 0, 4, "offsets"),), constant=True),
        Data("constructors", (Address("one", 0, size),), constant=True),
    ]
    return unit(target, listings, symbols, data, [Alias("other name", "a0"), Alias("second", "numbers", 4)])


@pytest.mark.parametrize(
    ("march", "changes", "layout"),
    [
        ("rv32imc_zicond", {}, SectionOptions()),
        ("rv64im", {"code_model": "medany"}, SectionOptions(function_sections=True, data_sections=True)),
        ("rv64imc", {"code_model": "pic"}, SectionOptions(unwind_tables=False)),
        ("rv32i", {"code_model": "pic", "relax": False}, SectionOptions()),
    ],
)
@pytest.mark.parametrize("route", ROUTES)
def test_programs_link_and_run(tmp_path, route, march, changes, layout):
    target = replace(parse_target(march), **changes)
    module, codes = whole_program(target)
    ours = build(route, tmp_path / "unit.o", module, codes, target, layout)
    for linker in LINKERS:
        program = link(linker, tmp_path / "program", target, "--gc-sections", start(tmp_path, target), ours)
        assert exit_status(program, target) == 100, linker
        relaxed = symbols_of(program)["main"]["st_size"] < len(codes[0].data)
        assert relaxed == target.relax


def test_objects_have_the_symbols_and_sections_that_llvm_mc_gives(tmp_path):
    def summary(route):
        path = build(route, tmp_path / "unit.o", *whole_program(target), target)
        sections = list(elf(path).iter_sections())
        loaded = {
            s.name: (s["sh_type"], s["sh_flags"]) for s in sections if s["sh_flags"] & 2 and s["sh_size"]
        }
        return (
            loaded,
            elf(path)["e_flags"],
            {
                name: (
                    dict(each["st_info"]),
                    each["st_other"]["visibility"],
                    name in ("main", "second") or each["st_size"],
                )
                for name, each in symbols_of(path).items()
                if not name.startswith((".L", "$"))
            },
        )

    target = replace(parse_target("rv64gc"), code_model="pic")
    assert summary("object") == summary("llvm-mc")


def test_position_independent_code_links_into_a_shared_object(tmp_path):
    target = replace(parse_target("rv64imc"), code_model="pic")
    lines = (*address(A0, "elsewhere", target, 8), *address(A1, "memcpy", target), call("puts", "tail"))
    symbols = [Symbol("elsewhere", "object", defined=False, preemptible=True)]
    module, codes = unit(
        target, [listed("f", lines)], symbols, [Data("p", (Address("f", 0, 8),), constant=True)]
    )
    ours = build("object", tmp_path / "f.o", module, codes, target)
    library = link("ld.lld", tmp_path / "f.so", target, "-shared", "-z", "text", ours)
    relocated = re.findall(r"R_RISCV_(\w+) +\w+ (\w+)", tools.run("llvm-readelf", "-r", library))
    assert sorted(relocated) == [("64", "elsewhere"), ("64", "f"), ("64", "memcpy"), ("JUMP_SLOT", "puts")]


@pytest.mark.parametrize("linker", LINKERS)
def test_a_comdat_group_is_kept_once(tmp_path, linker):
    target = parse_target("rv32ic")
    module, codes = whole_program(target)
    first = build("object", tmp_path / "first.o", module, codes, target)
    again = replace(module, data=(), aliases=(), symbols={"pick": module.symbols["pick"]})
    second = build("object", tmp_path / "second.o", again, codes[-1:], target)
    sizes = []
    for objects in ([first], [first, second]):
        program = link(linker, tmp_path / "program", target, start(tmp_path, target), *objects)
        sizes.append(elf(program).get_section_by_name(".text")["sh_size"])
        assert exit_status(program, target) == 100
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    ("march", "abi", "flags"),
    [
        ("rv32i", None, 0),
        ("rv32gcv", "ilp32f", 3),
        ("rv64gc", None, 5),
        ("rv32ec", None, 9),
        ("rv64g_ztso", "lp64", 16),
    ],
)
def test_flags_and_attributes(tmp_path, march, abi, flags):
    target = parse_target(march, abi)
    ours = build("object", tmp_path / "f.o", *unit(target, [listed("f", (RETURN,))]), target)
    assert elf(ours)["e_flags"] == flags
    assert elf(ours).get_section_by_name(".note.GNU-stack") is not None
    assert parse_target(re.search(r"rv\d\d\w+", tools.run("llvm-readelf", "-A", ours))[0], abi) == target
    for route in ROUTES[1:]:
        build(route, tmp_path / "assembled.o", *unit(target, [listed("f", (RETURN,))]), target)
    for linker in LINKERS:
        assert elf(link(linker, tmp_path / "program", target, "-e", "f", ours))["e_flags"] == flags


@pytest.mark.parametrize("unwind_tables", [True, False])
@pytest.mark.parametrize("linker", LINKERS)
def test_a_debugger_walks_the_stack_at_every_instruction(tmp_path, linker, unwind_tables):
    target = parse_target("rv32imc" if unwind_tables else "rv64imc")
    listings = [
        framed("main", [call("outer")], target),
        framed("outer", [call("leaf")] * 9 + [call("inner")] + counting(70) + [call("leaf")], target),
        framed("inner", [call("leaf")], target),
        listed("leaf", (RETURN,)),
    ]
    ours = build(
        "object",
        tmp_path / "unit.o",
        *unit(target, listings),
        target,
        SectionOptions(unwind_tables=unwind_tables),
    )
    program = link(linker, tmp_path / "program", target, start(tmp_path, target), ours)
    socket, script = tmp_path / "gdb", tmp_path / "script"
    script.write_text(
        f"target remote {socket}\nset backtrace past-main\nbreak *main\ncontinue\nset $end = $ra\n"
        "while $pc != $end\nbacktrace\nstepi\nend\nkill\n"
    )
    tools.tool("gdb-multiarch")
    name, *arguments = tools.qemu(target)
    with subprocess.Popen([tools.tool(name), *arguments, "-g", socket, program]) as emulator:
        try:
            while not socket.exists() and emulator.poll() is None:
                time.sleep(0.02)
            printed = tools.run("gdb-multiarch", "-batch", "-nx", "-x", script, program)
        finally:
            emulator.kill()
    stacks = {" ".join(re.findall(r"#\d+ .* in (\S+)", "#0" + each)) for each in printed.split("#0")[1:]}
    callers = ["", "outer ", "leaf outer ", "inner outer ", "leaf inner outer "]
    assert stacks == {f"{each}main _start" for each in callers}


def test_raw_bytes_hold_calls_and_constants():
    target = parse_target("rv64ic")
    load = Op("ld", A0, (), SymbolPart("whole", pool_symbol(-0x123456789ABCDEF)))
    module, codes = unit(target, [listed("f", (call("g", "tail"),)), listed("g", (load, RETURN))])
    code = write_raw(module, codes, target)
    assert tools.call(code, target, [[0]])[0][0] == 2**64 - 0x123456789ABCDEF
    assert bytes.fromhex(write_hex(module, codes, target)) == code


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (call("puts"), "'f' refers to 'puts', which is not defined here"),
        (Op("lui", A0, (), SymbolPart("hi", "f")), "absolute"),
    ],
)
def test_raw_bytes_cannot_hold_a_relocation(line, message):
    target = parse_target("rv32i")
    with pytest.raises(InputError, match=f"unit.ll: .*{message}"):
        write_raw(*unit(target, [listed("f", (line,))]), target)


@pytest.mark.parametrize("route", ROUTES)
def test_names_stay_names(tmp_path, route):
    target = parse_target("rv32ic")
    names = [
        "a b",
        *["ra", "x5", "1", "1f", "a,b", "a(b)", "a#b", "a;b", "a+1", "%hi", "$x", "a:", "é", "a'b", "/*"],
    ]
    listings = [listed(name, (*address(A0, name, target), call(name), call(name, "tail"))) for name in names]
    module, codes = unit(target, listings, data=[Data("all", tuple(Address(name, 0, 4) for name in names))])
    ours = symbols_of(build(route, tmp_path / "f.o", module, codes, target))
    assert {name: ours[name]["st_size"] for name in names} == dict.fromkeys(names, 24)
    assert [name for name, each in ours.items() if name and each["st_shndx"] == "SHN_UNDEF"] == []


@pytest.mark.parametrize("name", ["a\nb", 'a"b', "a\\b", ".Lf", "."])
def test_names_that_only_objects_can_hold(tmp_path, name):
    target = parse_target("rv32i")
    module, codes = unit(target, [listed(name, (call(name, "tail"),))])
    assert symbols_of(build("object", tmp_path / "f.o", module, codes, target))[name]["st_size"] == 8
    with pytest.raises(InputError, match=r"unit\.ll: .* use --emit obj"):
        write_assembly(module, codes, target)


def test_comments_stay_comments():
    target = parse_target("rv32i")
    module, codes = unit(target, [listed("f", (RETURN,))])
    plain = write_assembly(module, codes, target).splitlines()
    commented = write_assembly(
        module, codes, target, extras=Extras({"f": ["one\rebreak\nebreak\0"]})
    ).splitlines()
    assert [line for line in commented if line not in plain] == ["\t# one", "\t# ebreak", "\t# ebreak\\x00"]


def test_texts_and_costs():
    target = parse_target("rv32imc")
    lines = (Label(4), Op("mul", A0, (A0, A1)), Op("xori", A0, (A0,), -1), call("g"))
    code = assemble(listed("f", (*lines, branch("bne", A0, ZERO, 4), RETURN)), target, {})
    assert instruction_texts(code) == [
        ".L4: mul a0, a0, a1",
        "not a0, a0",
        "call g",
        "bnez a0, .L4",
        "ret",
    ]
    assert cost(code, Options()) == 3 + 1 + 32 + 1
    assert cost(code, Options(latencies=(("mul", 5),))) == 5 + 1 + 32 + 1
    assert cost(code, Options(objective="size")) == 20
    assert pickle.loads(pickle.dumps(code)) == code
