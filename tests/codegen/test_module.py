"""Code that relies on other functions' code: known clobbers, shared routines, merging and order."""

import json
import re
from pathlib import Path
from random import Random

import pytest

import rvopt
from rvopt.codegen.context import CodegenContext
from rvopt.codegen.frame import note
from rvopt.codegen.module.outline import outline
from rvopt.codegen.module.program import MachineModule
from rvopt.ir.module import Symbol
from rvopt.isel.riscv import zcmp
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import A0, RA, T1, Op
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.mir.convention import Convention
from rvopt.mir.function import MachineFunction
from rvopt.mir.instruction import MachineInstr, transfer
from tests.emit.test_debug_info import debug
from tests.support import tools
from tests.support.in_process import cc, code_bytes, symbols
from tests.support.native import SOURCES, Toolchain

SHARING = SOURCES / "sharing.c"
SMALL = ("--no-fallback", "-march=rv32imc", "-Oz", "-w")
CALLER = """
%s __attribute__((noinline)) int callee(int x) { return %s; }
int caller(int x, int y) { return callee(x) + y; }
"""


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(own_cache, shared_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("RVOPT_CACHE", shared_cache)
    monkeypatch.chdir(tmp_path)


def assembly(text, *flags):
    Path("f.c").write_text(text)
    cc("--no-fallback", "-march=rv32imc", *flags, "-S", "f.c")
    return Path("f.s").read_text()


def body(text, name):
    return text.partition(f"\n{name}:")[2].partition("\t.size")[0]


@pytest.mark.parametrize(
    ("march", "flags", "shown"),
    [
        ("rv32imc", "", "__rvopt_save_ __rvopt_restore_ outlined."),
        ("rv32emc", "-mno-relax -ffunction-sections", "outlined."),
        ("rv64imc", "-msave-restore -fPIC", "__riscv_save_ __riscv_restore_"),
        ("rv32imc_zcmp", "", "cm.push cm.popret cm.popretz cm.mvsa01 cm.mva01s"),
        ("rv64imc_zcmp", "", "cm.push cm.popret"),
    ],
)
def test_shared_code_runs(tmp_path, march, flags, shown):
    toolchain = Toolchain(tmp_path, march.removesuffix("_zcmp"))
    handler = [toolchain.clang(SOURCES / "zcmp.c")] if "zcmp" in march else []

    def output(name):
        return tools.run(*tools.qemu(parse_target(march)), toolchain.link(name, *handler), timeout=20)

    expected = output(toolchain.clang(SHARING))
    words = "--no-fallback", *toolchain.clang_flags, f"-march={march}", "-Oz", *flags.split(), SHARING
    cc(*words, "-c", "-o", "f.o")
    assert output("f.o") == expected
    cc(*words, "-S", "-o", "f.s")
    assert [each for each in shown.split() if each not in Path("f.s").read_text()] == []
    tools.run("gnu-as", *toolchain.flags[:2], "f.s", "-o", "gnu.o")
    assert output("gnu.o") == expected


@pytest.mark.parametrize("xlen", [32, 64])
def test_zcmp_is_encoded_as_llvm_does(xlen):
    word = xlen // 8
    ops = [
        Op(name, None, (last,), zcmp.least_bytes(count, word) + extra)
        for name in ("cm.push", "cm.pop", "cm.popret", "cm.popretz")
        for count, last in enumerate(zcmp.SAVED, 1)
        for extra in range(0, zcmp.MOST_EXTRA_BYTES + 1, 16)
        if count == zcmp.list_length(count)
    ]
    pairs = [(first, second) for first in zcmp.MOVABLE for second in zcmp.MOVABLE if first != second]
    ops += (Op(name, None, pair) for name in ("cm.mvsa01", "cm.mva01s") for pair in pairs)
    text = "\n".join(map(zcmp.text, ops))
    printed = tools.run("llvm-mc", f"-triple=riscv{xlen}", "-mattr=+zcmp", "-show-encoding", stdin=text)
    found = [int(high + low, 16) for low, high in re.findall(r"\[0x(..),0x(..)\]", printed)]
    assert found == [zcmp.encode(op, word) for op in ops]


def test_only_functions_whose_addresses_mean_nothing_are_merged():
    cc(*SMALL, "-c", SHARING)
    found = symbols("sharing.o")
    assert found["twin_one"] == found["twin_two"]
    assert found["taken_one"] != found["taken_two"]
    assert found["exported_one"] != found["exported_two"]


def test_neither_processes_nor_debug_information_change_an_instruction(tmp_path, monkeypatch):
    toolchain = Toolchain(tmp_path, "rv32imc")
    cc(*SMALL, "-c", SHARING)
    expected = code_bytes(toolchain.link("sharing.o"))
    monkeypatch.setenv("RVOPT_CACHE", "")
    cc(*SMALL, "--jobs", "2", "-g", "-c", SHARING)
    assert code_bytes(toolchain.link("sharing.o")) == expected


def test_a_debugger_walks_the_stack_through_the_routines(tmp_path):
    cc(*SMALL, "-g", "-c", SHARING)
    Toolchain(tmp_path, "rv32imc").link("sharing.o")
    printed = debug(32, "break *step_one", "continue", *["stepi", "backtrace", "echo --\\n"] * 60)
    stacks = [re.findall(r"(?m)^#\d+ +(?:\S+ in )?(\S+) ", each) for each in printed.split("--\n")[:-1]]
    for stack in stacks:
        # A routine's notes give t0 as ra, which hides the ra that its caller has yet to save.
        callers = ["step_one"] if stack[0].startswith("__rvopt_save") else ["many", "run", "_start"]
        assert stack[-len(callers) :] == callers
    assert {"outlined", "__rvopt_save"} <= {re.sub(r"[._]\d+", "", stack[0]) for stack in stacks}


@pytest.mark.parametrize(
    ("flag", "absent"),
    [
        ("-mno-outline", "outlined"),
        ("-O2", "outlined __rvopt"),
        ("-O0", "outlined __rvopt merged"),
    ],
)
def test_what_turns_sharing_off(flag, absent):
    text = assembly(SHARING.read_text(), f"-I{SOURCES}", "-Oz", flag)
    assert [each for each in absent.split() if each in text] == []


def test_proofs_change_no_code():
    source = CALLER % ("static", "x + 1") + "int a, b; int sum(void) { return caller(a, b) + b; }"
    flags = "-Oz", "-march=rv32imc_zcmp", "-msave-restore"
    assert re.sub(r"\t# proved.*\n", "", assembly(source, "--verify", *flags)) == assembly(source, *flags)


@pytest.mark.parametrize(
    ("kind", "flags", "is_known"),
    [
        ("static", [], True),
        ("", [], False),
        ("__attribute__((weak))", [], False),
        ("", ["-fPIC"], False),
        ('__attribute__((visibility("hidden")))', ["-fPIC"], False),
    ],
)
def test_a_call_clobbers_only_what_a_static_callee_writes(kind, flags, is_known):
    caller = body(assembly(CALLER % (kind, "x + 1"), "-O1", *flags), "caller")
    assert (caller.count("\tsw\t") == 1) == is_known  # That of ra.


def test_a_cached_caller_follows_its_callee(monkeypatch):
    before = assembly(CALLER % ("static", "x + 1"), "-O1")
    changed = CALLER % ("static", '({ asm volatile("li a1, 0" ::: "a1"); x + 1; })')
    after = assembly(changed, "-O1")
    assert body(before, "caller") != body(after, "caller")
    monkeypatch.setenv("RVOPT_CACHE", "")
    assert assembly(changed, "-O1") == after


def test_a_callee_without_floating_point_may_call_one_with_it():
    source = """
        void other(void);
        __attribute__((noinline)) static void middle(void) { other(); other(); }
        __attribute__((target("arch=+f"))) void top(volatile float *p) {
            float x = *p * *p;
            middle();
            *p = x + *p;
        }
    """
    after = body(assembly(source, "-O1"), "top").partition("call\tmiddle")[2]
    written = set()
    for name, result, rest in re.findall(r"\t(f\S+)\t(\w+), (.*)", after):
        assert written.issuperset(re.findall(r"\bf[ast]\d+", rest + f" {result}" * (name == "fsw")))
        written.add(result)


def test_functions_move_near_their_callees_but_raw_bytes_keep_the_order():
    filler = "".join(f"  store volatile i32 {100 * n}, ptr %p\n" for n in range(450))
    ir = (
        "define i32 @first(ptr %p) {\n %x = call i32 @last(ptr %p)\n %y = add i32 %x, 1\n ret i32 %y\n}\n"
        f"define void @filler(ptr %p) {{\n{filler} ret void\n}}\n"
        "define i32 @last(ptr %p) {\n %x = load i32, ptr %p\n ret i32 %x\n}\n"
    )
    made = rvopt.compile_ir(ir, rvopt.Settings(march="rv32imc", objective="size", level=1))
    Path("f.o").write_bytes(made.to_object())
    found = symbols("f.o")
    assert abs(found["last"][1] - found["first"][1]) < 100
    names = [each["name"] for each in json.loads(made.to_json())["functions"]]
    assert names == [each.name for each in made.functions]
    assert names[:3] == ["first", "filler", "last"]
    raw = made.to_binary()
    assert raw.index(made.functions[2].code) > len(made.functions[1].code)
    assert tools.call(raw, parse_target("rv32imc"), [[tools.STACK_TOP + 0x100]])[0][0] == 1


def mixing(seed):
    """Many values are live across rounds, and the rounds have shorter runs in common."""
    random, names = Random(seed), "abcdefghijklmn"
    runs = [
        "".join(
            f"p[{random.randrange(16)}] += p[{random.randrange(16)}] ^ {random.randrange(99)};"
            for _ in range(2)
        )
        for _ in range(3)
    ]
    rounds = ["".join(random.choices(runs, k=3)) for _ in range(3)]
    steps = (f"{random.choice(rounds)} q[{at}] = {random.choice(names)};" for at in range(16))
    first = "".join(f"int {name} = q[{at}];" for at, name in enumerate(names))
    last = "".join(f"q[0] = {name};" for name in names)
    return (
        f"void z(void); void f(volatile int *p, volatile int *q) {{ z(); {first} {''.join(steps)} {last} }}"
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_routine_made_from_a_routine_keeps_what_its_callers_hold(seed):
    Path("f.c").write_text(mixing(seed))
    assert "proved 1 of 1" in cc(*SMALL, "--verify", "-c", "f.c")


@pytest.mark.parametrize("operand", [T1, A0])
def test_no_jump_by_way_of_t1_leads_to_a_routine_that_reads_it(operand):
    target = parse_target("rv32im")
    standard, context = Convention.of(target), CodegenContext(Costs(target, Options("size")), is_alone=False)
    call = transfer("call", [(operand, operand)], (), "routine", standard.shared(RA, frozenset([T1])))
    work = [MachineInstr("addi", (operand,), (operand,), step) for step in range(1, 6)]
    functions = [MachineFunction(f"f{number}", standard) for number in range(3)]
    for number, function in enumerate(functions):
        function.blocks.append(block := function.new_block(1))
        block.instrs = [note("offset", RA, -4), *work, call, MachineInstr("addi", (A0,), (A0,), number)]
    symbols = {each.name: Symbol(each.name, "function") for each in functions}
    outline(module := MachineModule(functions, symbols, target, lambda _: context))
    jumps = [instr for each in module.functions for instr in each.instructions() if instr.name == "tail"]
    assert len(jumps) == (operand != T1)
