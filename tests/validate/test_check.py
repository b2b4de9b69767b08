"""`rvopt check`, on hand-written assembly and on what LLVM and GCC make."""

from __future__ import annotations

import json
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from benchmarks.mutations import loop_mutations, mutations
from rvopt.cli import main
from rvopt.validate.foreign.attempt import Attempt
from tests.support import tools

CORPUS = tools.ROOT / "benchmarks/corpus"
SOURCES = Path(__file__).with_name("check")


def assemble(folder: Path, body: str, march: str) -> Path:
    text = ".globl f\nf:\n" + body.replace(";", "\n") + "\n"
    flags = f"--target=riscv{march[2:4]}", f"-march={march}", "-c", "-x", "assembler", "-"
    tools.run("clang", *flags, "-o", folder / "f.o", stdin=text)
    return folder / "f.o"


@pytest.fixture
def check(capsys):
    def run(source, object_file, *flags):
        status = main(["check", str(source), str(object_file), "--json", "-j1", *flags])
        functions = json.loads(capsys.readouterr().out)["functions"]
        statuses = {each["status"] for each in functions}
        assert status == (1 if "refuted" in statuses else 3 if "undecided" in statuses else 0)
        return {each["name"]: each for each in functions}

    return run


@pytest.fixture
def check_text(tmp_path, check):
    def run(ir, body, march="rv32im"):
        (tmp_path / "f.ll").write_text(ir.replace(";", "\n"))
        return check(tmp_path / "f.ll", assemble(tmp_path, body, march))["f"]

    return run


ADD = "define i32 @f(i32 %a, i32 %b) {; %r = add i32 %a, %b; ret i32 %r; }"
BYTE = "define zeroext i8 @f(i8 %a) {; ret i8 %a; }"
WORD = "define signext i32 @f(i32 signext %a) {; %r = add FLAG i32 %a, 1; ret i32 %r; }"
SHIFT = "define i64 @f(i64 %a) {; %r = mul i64 %a, 81985529216486895; ret i64 %r; }"
POOL = "lui a1, %hi(k); ld a1, %lo(k)(a1); mul a0, a0, a1; ret; .section .rodata; .p2align 3; k: .quad "
GUARDED = """define i32 @f(ptr %p) {; %z = icmp eq ptr %p, null; br i1 %z, label %no, label %yes
    yes: %v = load i32, ptr %p; ret i32 %v; no: ret i32 0; }"""
SWAP = """define void @f(ptr %p, ptr %q) {; %x = load i32, ptr %p; %y = load i32, ptr %q
    store i32 %y, ptr %p; store i32 %x, ptr %q; ret void; }"""
XOR_SWAP = (
    "lw a2, 0(a0); lw a3, 0(a1); xor a2, a2, a3; sw a2, 0(a0); lw a3, 0(a1); xor a3, a3, a2; sw a3, 0(a1)"
)
NINTH = "define i32 @f(i32, i32, i32, i32, i32, i32, i32, i32, i32 %x, i64 %y) {; RESULT; }"
NINTH = NINTH.replace("RESULT", "%r = trunc i64 %y to i32; ret i32 %r")
WIDE = "define i128 @f(i128 %x) {; ret i128 %x; }"
COPY = "".join(f"lw a2, {at}(a1); sw a2, {at}(a0); " for at in (0, 4, 8))
DIVIDE = "define i32 @f(i32 %a, i32 %b) {; %r = udiv i32 %a, %b; ret i32 %r; }"
RARE = "li a2, 0x12345678; bne a0, a2, 1f; addi a0, a0, 1; 1: add a0, a0, a1; ret"
FROZEN = "define i32 @f(i32 %a) {; %p = shl i32 1, %a; %r = freeze i32 %p; ret i32 %r; }"
TABLES = """@t = dso_local constant [2 x i8] [i8 3, i8 5]; @u = external constant [2 x i8]
    define zeroext i8 @f(i32 %i) {; %p = getelementptr i8, ptr @NAME, i32 %i
    %v = load i8, ptr %p; ret i8 %v; }"""
LOOK_UP = "la a1, NAME; add a0, a0, a1; lbu a0, 0(a0); ret; "
LOOK_UP += ".section .rodata; .globl t, u; u: .byte 1, 2; t: .byte 3, "

MEMORY = """define void @f(ptr %p, ptr %q) {
    call void @llvm.NAME(ptr %p, ptr %q, i32 40, i1 false); ret void; }"""
MEMMOVE, MEMCPY = (MEMORY.replace("NAME", name) for name in ("memmove", "memcpy"))
LOAD = "define i32 @f(ptr %p) {; %v = load i32, ptr %p, align ALIGN; ret i32 %v; }"
EXTERNAL = """@g = external global i32; define i32 @f(i1 zeroext %c) {; br i1 %c, label %yes, label %no
    yes: %v = load i32, ptr @g; ret i32 %v; no: ret i32 0; }"""
SPECULATED = "la a1, g; lw a1, 0(a1); neg a0, a0; and a0, a0, a1; ret; "
SET = "@g = dso_local global i32 0; define void @f(i32 %v) {; store i32 %v, ptr @g; ret void; }"
STORE = "la a1, g; sw a0, 0(a1); ret; SECTION; .p2align 2; .globl g; g: .word 0"
CHECKED = """define i32 @f(i32 %a, i32 %b) {; %z = icmp eq i32 %b, 0; br i1 %z, label %no, label %yes
    yes: %r = udiv i32 %a, %b; ret i32 %r; no: ret i32 -1; }"""
HALF_SET = """define {i32, i32} @f(i1 zeroext %c) {; br i1 %c, label %yes, label %no
    yes: ret {i32, i32} {i32 1, i32 2}
    no: %r = insertvalue {i32, i32} poison, i32 0, 0
    ret {i32, i32} %r; }"""
UNDEF = "define i32 @f(ptr %p) {; store i32 undef, ptr %p; %r = and i32 undef, 3; ret i32 %r; }"
FROZEN_UNDEF = """define {i32, i32} @f() {; %v = freeze i32 undef
    %a = insertvalue {i32, i32} poison, i32 %v, 0
    %b = insertvalue {i32, i32} %a, i32 %v, 1; ret {i32, i32} %b; }"""
BEFORE = """define zeroext i1 @f(ptr %p, i32 %n) {; %q = getelementptr FLAG i32, ptr %p, i32 %n
    %r = icmp ult ptr %q, %p; ret i1 %r; }"""
IS_NULL = "define zeroext i1 @f(ptr FLAG %p) {; %r = icmp eq ptr %p, null; ret i1 %r; }"
LOW_BITS = "define i32 @f(ptr FLAG %p) {; %n = ptrtoint ptr %p to i32; %r = and i32 %n, 7; ret i32 %r; }"

USE = "declare void @use(ptr); declare void @stop() noreturn; declare i32 @g(i32); "
CALL = USE + "define i32 @f(i32 %a) {; %r = call i32 @g(i32 %a); %s = add i32 %r, %a; ret i32 %s; }"
PUSH, POP = (
    "addi sp, sp, -16; sw ra, 12(sp); sw s0, 8(sp); ",
    "lw ra, 12(sp); lw s0, 8(sp); addi sp, sp, 16; ",
)
SLOT = (
    USE
    + """define i32 @f(i32 %a) {; %p = alloca i32; store i32 %a, ptr %p; call void @use(ptr %p)
    %r = load i32, ptr %p; ret i32 %r; }"""
)
PASSED = (
    USE
    + """define internal void @h(ptr %p) {; tail call void @use(ptr %p); ret void; }
    define void @f(i32 %a) {; %p = alloca i32; store i32 %a, ptr %p; call void @h(ptr %p); ret void; }"""
)
ACROSS = USE + "define i32 @f(ptr %p) {; call void @use(ptr %p); %r = load i32, ptr %p; ret i32 %r; }"
STOP = (
    USE
    + """define i32 @f(i32 %a) {; %z = icmp eq i32 %a, 0; br i1 %z, label %no, label %yes
    yes: ret i32 %a; no: call void @stop(); unreachable; }"""
)
TWICE = "define void @f(ptr %p) {; store volatile i32 0, ptr %p; store volatile i32 0, ptr %p; ret void; }"
POWER = """define i32 @f(i32 %a, i32 %n) {; e: br label %l; l: %i = phi i32 [0, %e], [%j, %l]
    %x = phi i32 [%a, %e], [%y, %l]; %y = mul i32 %x, 3; %j = add i32 %i, 1
    %c = icmp eq i32 %j, TRIPS; br i1 %c, label %d, label %l; d: ret i32 %y; }"""
FIXED, OPEN = POWER.replace("TRIPS", "6"), POWER.replace("TRIPS", "%n")
TRIPLE = "li a2, 0; 1: slli a3, a0, 1; add a0, a0, a3; addi a2, a2, 1; "
TEXT = (
    USE
    + """@s = private unnamed_addr constant [3 x i8] c"ab\\00"
    define void @f() {; call void @use(ptr @s); ret void; }"""
)
RODATA = "la a0, 1f; tail use; .section .rodata; .byte 9; 1: .asciz "

CASES = {
    "a call": (CALL, PUSH + "mv s0, a0; call g; add a0, a0, s0; " + POP + "ret", "proved"),
    "a call clobbers": (CALL, PUSH + "mv a1, a0; call g; add a0, a0, a1; " + POP + "ret", "undecided"),
    "another callee": (CALL, PUSH + "mv s0, a0; call k; add a0, a0, s0; " + POP + "ret", "undecided"),
    "a slot": (SLOT, PUSH + "sw a0, 4(sp); addi a0, sp, 4; call use; lw a0, 4(sp); " + POP + "ret", "proved"),
    "a slot on a saved register": (
        SLOT,
        PUSH + "sw a0, 8(sp); addi a0, sp, 8; call use; lw a0, 8(sp); " + POP + "ret",
        "undecided",
    ),
    "a slot is not set": (SLOT, PUSH + "addi a0, sp, 4; call use; lw a0, 4(sp); " + POP + "ret", "undecided"),
    "a slot outlives a call": (PASSED, PUSH + "sw a0, 0(sp); mv a0, sp; call use; " + POP + "ret", "proved"),
    "a slot dies in a tail call": (
        PASSED,
        PUSH + "sw a0, 0(sp); mv a0, sp; " + POP + "tail use",
        "undecided",
    ),
    "a load passes a call": (ACROSS, PUSH + "lw s0, 0(a0); call use; mv a0, s0; " + POP + "ret", "undecided"),
    "a call that does not return": (STOP, "beqz a0, 1f; ret; 1: call stop", "proved"),
    "that call is left out": (STOP, "ret", "undecided"),
    "volatile stores": (TWICE, "sw zero, 0(a0); sw zero, 0(a0); ret", "proved"),
    "a volatile store is left out": (TWICE, "sw zero, 0(a0); ret", "undecided"),
    "a fixed loop is folded": (FIXED, "li a1, 729; mul a0, a0, a1; ret", "proved"),
    "a fixed loop is short": (FIXED, "li a1, 5; " + TRIPLE + "bne a2, a1, 1b; ret", "refuted"),
    "an open loop": (OPEN, TRIPLE + "bne a2, a1, 1b; ret", "proved"),
    "wrong within the bound": (OPEN, "andi a1, a1, -3; " + TRIPLE + "bltu a2, a1, 1b; ret", "refuted"),
    "an unnamed constant": (TEXT, RODATA + '"ab"', "proved"),
    "a wrong unnamed constant": (TEXT, RODATA + '"ac"', "undecided"),
    "memmove": (MEMMOVE, "li a2, 40; tail memmove", "proved"),
    "memcpy": (MEMCPY, "li a2, 40; tail memcpy", "proved"),
    "memcpy for memmove": (MEMMOVE, "li a2, 40; tail memcpy", "undecided"),
    "its own memcpy": (
        MEMCPY,
        'li a2, 40; tail memcpy; .section .text.m, "ax"; .weak memcpy; memcpy: ret',
        "undecided",
    ),
    "an aligned load": (LOAD.replace("ALIGN", "4"), "lw a0, 0(a0); ret", "proved"),
    "a misaligned load": (LOAD.replace("ALIGN", "2"), "lw a0, 0(a0); ret", "undecided"),
    "a misaligned load with Zicclsm": (
        LOAD.replace("ALIGN", "1"),
        "lw a0, 0(a0); ret",
        "proved",
        "rv32i_zicclsm",
    ),
    "a misaligned spill": (
        ADD,
        "addi sp, sp, -16; sw a1, 2(sp); lw a2, 2(sp); add a0, a0, a2; addi sp, sp, 16; ret",
        "undecided",
    ),
    "a misaligned pool": (
        SHIFT,
        POOL.replace("k:", ".byte 0; k:") + "81985529216486895",
        "undecided",
        "rv64im",
    ),
    "a variable": (SET, STORE.replace("SECTION", ".data"), "proved"),
    "a misaligned variable": (SET, STORE.replace("SECTION; .p2align 2", ".data"), "undecided"),
    "a variable that cannot be written": (SET, STORE.replace("SECTION", ".section .rodata"), "undecided"),
    "an unchanged byte is written": (
        LOAD.replace("ALIGN", "4"),
        "lw a1, 0(a0); sw a1, 0(a0); mv a0, a1; ret",
        "undecided",
    ),
    "a variable is read early": (EXTERNAL, SPECULATED, "proved"),
    "a weak variable is read early": (EXTERNAL.replace("external", "extern_weak"), SPECULATED, "undecided"),
    "a read beyond a variable": (EXTERNAL, "la a1, g; lw a1, 4(a1); " + SPECULATED, "undecided"),
    "a read of another symbol": (ADD, "la a2, device; lw a2, 0(a2); add a0, a0, a1; ret", "undecided"),
    "a weak constant pool": (SHIFT, ".weak k; " + POOL + "81985529216486895", "refuted", "rv64im"),
    "a weak helper": (ADD, "j helper; .weak helper; helper: add a0, a0, a1; ret", "undecided"),
    "a misaligned jump": (ADD, "j 1f; .2byte 0; 1: add a0, a0, a1; ret", "undecided"),
    "gp is borrowed": (ADD, "mv a2, gp; add gp, a0, a1; mv a0, gp; mv gp, a2; ret", "undecided"),
    "a routine gets a zero divisor": (CHECKED, "tail __udivsi3", "undecided", "rv32i"),
    "a member is left out": (HALF_SET, "li a1, 2; ret", "proved"),
    "the member beside it is wrong": (HALF_SET, "li a0, 1; li a1, 2; ret", "refuted"),
    "undef is any value": (UNDEF, "li a0, 2; ret", "proved"),
    "undef has its other bits": (UNDEF, "li a0, 4; ret", "refuted"),
    "frozen undef is one value": (FROZEN_UNDEF, "li a0, 1; li a1, 2; ret", "undecided"),
    "an address may wrap": (BEFORE.replace("FLAG", ""), "sltz a0, a1; ret", "refuted"),
    "an address in bounds may not": (BEFORE.replace("FLAG", "inbounds"), "sltz a0, a1; ret", "undecided"),
    "a pointer may be null": (IS_NULL.replace("FLAG", ""), "li a0, 0; ret", "refuted"),
    "nonnull": (IS_NULL.replace("FLAG", "nonnull"), "li a0, 0; ret", "undecided"),
    "dereferenceable": (IS_NULL.replace("FLAG", "dereferenceable(4)"), "li a0, 0; ret", "undecided"),
    "align": (LOW_BITS.replace("FLAG", "align 8"), "li a0, 0; ret", "undecided"),
    "plain": (ADD, "add a0, a1, a0; ret", "proved"),
    "another operator": (ADD, "or a0, a0, a1; ret", "refuted"),
    "wrong on one input": (ADD, RARE, "refuted"),
    "a saved register is lost": (ADD, "add s1, a0, a1; mv a0, s1; ret", "refuted"),
    "a saved register is restored": (
        ADD,
        "addi sp, sp, -16; sw s1, 4(sp); add s1, a0, a1; mv a0, s1; lw s1, 4(sp); addi sp, sp, 16; ret",
        "proved",
    ),
    "the stack pointer is lost": (ADD, "addi sp, sp, -16; add a0, a0, a1; ret", "refuted"),
    "a store below the stack pointer": (
        ADD,
        "sw a1, -4(sp); lw a2, -4(sp); add a0, a0, a2; ret",
        "undecided",
    ),
    "a store into the caller's frame": (ADD, "sw a1, 0(sp); add a0, a0, a1; ret", "undecided"),
    "the wrong return address": (ADD, "add a0, a0, a1; jr 4(ra)", "refuted"),
    "a link that clobbers the result": (ADD, "add a0, a0, a1; jalr a0, 0(ra)", "refuted"),
    "a loop": (ADD, "1: beqz a1, 2f; addi a0, a0, 1; addi a1, a1, -1; j 1b; 2: ret", "undecided"),
    "an unknown instruction": (ADD, ".word 0xb; add a0, a0, a1; ret", "undecided"),
    "a trap": (ADD, "unimp", "refuted"),
    "upper bits are cleared": (BYTE, "andi a0, a0, 255; ret", "proved"),
    "upper bits are unknown": (BYTE, "ret", "refuted"),
    "poison does not count": (WORD.replace("FLAG", "nsw"), "addi a0, a0, 1; ret", "proved", "rv64i"),
    "a result is not extended": (WORD.replace("FLAG", ""), "addi a0, a0, 1; ret", "refuted", "rv64i"),
    "frozen poison may be anything": (FROZEN, "sltiu a1, a0, 32; sll a0, a1, a0; ret", "undecided"),
    "a constant pool": (SHIFT, POOL + "81985529216486895", "proved", "rv64im"),
    "a wrong constant pool": (SHIFT, POOL + "81985529216486894", "refuted", "rv64im"),
    "a table": (TABLES.replace("NAME", "t"), LOOK_UP.replace("NAME", "t") + "5", "proved"),
    "a wrong table": (TABLES.replace("NAME", "t"), LOOK_UP.replace("NAME", "t") + "6", "refuted"),
    "a table's neighbour": (TABLES.replace("NAME", "u"), LOOK_UP.replace("NAME", "t") + "5", "undecided"),
    "a guarded load": (GUARDED, "beqz a0, 1f; lw a0, 0(a0); 1: ret", "proved"),
    "a load above its guard": (GUARDED, "lw a1, 0(a0); beqz a0, 1f; mv a0, a1; 1: ret", "undecided"),
    "stores in another order": (
        SWAP,
        "lw a2, 0(a0); lw a3, 0(a1); sw a2, 0(a1); sw a3, 0(a0); ret",
        "proved",
    ),
    "wrong where pointers are equal": (
        SWAP,
        XOR_SWAP + "; lw a2, 0(a0); xor a2, a2, a3; sw a2, 0(a0); ret",
        "refuted",
    ),
    "a store too wide": (
        SWAP,
        "lw a2, 0(a0); lw a3, 0(a1); sw a2, 0(a1); sw a3, 0(a0); sb a3, 4(a0); ret",
        "refuted",
    ),
    "a pair on the stack": (NINTH, "lw a0, 8(sp); ret", "proved"),
    "a pair on the stack is aligned": (NINTH, "lw a0, 4(sp); ret", "refuted"),
    "through memory": (WIDE, COPY + "lw a2, 12(a1); sw a2, 12(a0); ret", "proved"),
    "through memory, less a word": (WIDE, COPY + "ret", "refuted"),
    "libgcc": (DIVIDE, "tail __udivsi3", "proved", "rv32i"),
    "the wrong routine": (DIVIDE, "tail __divsi3", "refuted", "rv32i"),
    "a call loses the return address": (DIVIDE, "call __udivsi3; ret", "refuted", "rv32i"),
    "always undefined": ("define i32 @f() {; unreachable; }", "ret", "undecided"),
}


@pytest.mark.parametrize("name", CASES)
def test_hand_written(check_text, name):
    ir, body, status, *march = CASES[name]
    found = check_text(ir, body, *march)
    assert found["status"] == status, found


def test_code_that_is_wrong_only_beyond_the_bound_is_undecided_and_the_reason_gives_the_bound(check_text):
    found = check_text(OPEN, "li a4, 100000; " + TRIPLE + "beq a2, a4, 2f; bne a2, a1, 1b; 2: ret")
    assert found["status"] == "undecided"
    assert "up to 4 trips" in found["reason"]


def test_prints_each_result_as_it_comes(tmp_path, capsys, monkeypatch):
    (tmp_path / "f.ll").write_text(f"{ADD};{ADD.replace('@f', '@g')}".replace(";", "\n"))
    object_file, printed = assemble(tmp_path, ".globl g; g: add a0, a0, a1; ret", "rv32i"), []
    unroll = Attempt.unroll
    monkeypatch.setattr(
        Attempt, "unroll", lambda self: printed.append(capsys.readouterr().out) or unroll(self)
    )
    assert main(["check", str(tmp_path / "f.ll"), str(object_file), "-j1"]) == 0
    assert printed == ["", "f: proved\n"]


def test_a_refutation_gives_the_arguments_and_both_results(check_text):
    example = check_text(ADD, RARE)["counterexample"]
    first, second = (int(each, 16) for each in example["arguments"])
    assert first == 0x12345678
    assert int(example["source"], 16) == (first + second) % 2**32
    assert int(example["code"], 16) == (first + second + 1) % 2**32


C = """
struct big { int a[6]; };
int total, counts[8];
static inline int twice(int x) { return 2 * x; }
int helper(int x) { return twice(x) + 1; }
int tally(int i) { total += i; counts[i & 7] = total; return total; }
int digit(unsigned i) { static const char t[] = "0123456789"; return i < 10 ? t[i] : -1; }
int local(int i, int v) { int a[4] = {v, v + 1, v * 2, 7}; return a[i & 3]; }
struct big make(int v) { struct big b = {{v, 1, 2, 3, v, 5}}; return b; }
long long divide(long long a, long long b) { return a / b; }
int checked(int x) { if (x == 5) __builtin_trap(); return x + 1; }
int pick(int x, int y) {
    switch (x) { case 0: return y + 1; case 1: return y * 3; case 2: return y ^ 7; case 3: return y >> 2;
                 case 4: return -y; case 5: return y & 9; default: return 0; }
}
int overflows(int x) { return x + 1 > x; }
"""


@pytest.mark.parametrize(
    "compiler",
    ["clang --target=riscv32 -march=rv32imc -O2", "gnu-gcc -march=rv64gc -mabi=lp64d -mcmodel=medany -O2"],
)
def test_proves_what_compilers_make_of_c(tmp_path, check, compiler):
    (tmp_path / "f.c").write_text(C)
    tools.tool("clang")
    tools.run(*compiler.split(), "-c", tmp_path / "f.c", "-o", tmp_path / "f.o")
    found = check(tmp_path / "f.c", tmp_path / "f.o")
    assert len(found) == 9
    assert [each for each in found.values() if each["status"] != "proved"] == []


def compile_and_check(folder, check, name, compiler):
    tools.tool("clang")
    tools.run(*compiler.split(), "-w", "-c", SOURCES / name, "-o", folder / "f.o")
    return {name: each["status"] for name, each in check(SOURCES / name, folder / "f.o").items()}


@pytest.mark.parametrize(
    "compiler", ["gnu-gcc -march=rv32imc -mabi=ilp32 -O2", "gnu-gcc -march=rv64gc -mabi=lp64d -O0"]
)
def test_what_c_leaves_open_refutes_nothing(tmp_path, check, compiler):
    found = compile_and_check(tmp_path, check, "open.c", compiler)
    assert [name for name, status in found.items() if status == "refuted"] == []
    assert found["make"] == found["unset"] == "proved"


@pytest.mark.parametrize(("number", "status"), [(1, "proved"), (2, "refuted")])
def test_what_c_defines_is_proved_or_refuted(tmp_path, check, number, status):
    found = compile_and_check(
        tmp_path, check, "plain.c", f"gnu-gcc -march=rv32imc -mabi=ilp32 -O2 -DK={number}"
    )
    assert found == dict.fromkeys(found, status)


@pytest.mark.parametrize(
    ("text", "flag", "reason"),
    [
        (
            "void *memmove(void *, const void *, unsigned); void f(char *p, char *q) { memmove(p, q, 40); }",
            "-Dmemmove=memcpy",
            "memcpy do not overlap",
        ),
        ("unsigned f(unsigned char *p) { return p[0] | p[1] << 8; }", "-mno-strict-align", "are aligned"),
        ("void f(char *p) { p[1] = p[2] = p[3] = p[4] = 0; }", "-mno-strict-align", "are aligned"),
    ],
)
def test_unsafe_code_is_not_proved(tmp_path, check, text, flag, reason):
    (tmp_path / "f.c").write_text(text)
    flags = "--target=riscv32", "-march=rv32im", "-O2", flag
    tools.run("clang", *flags, "-c", tmp_path / "f.c", "-o", tmp_path / "f.o")
    assert reason in check(tmp_path / "f.c", tmp_path / "f.o", "--march", "rv32im")["f"]["reason"]


def test_what_the_optimizer_makes_of_undefined_c_is_not_held_against_an_object(tmp_path, check):
    (tmp_path / "f.c").write_text("int f(int x) { return x + 1 > x; }")
    assert (
        check(tmp_path / "f.c", assemble(tmp_path, "addi a1, a0, 1; slt a0, a0, a1; ret", "rv32i"))["f"][
            "status"
        ]
        == "proved"
    )
    assert (
        check(tmp_path / "f.c", assemble(tmp_path, "snez a0, a0; ret", "rv32i"))["f"]["status"] == "refuted"
    )


def test_proves_the_kernels_and_no_mutation_of_them_that_an_emulator_shows_wrong(tmp_path, check):
    flags = "--target=riscv32", "-march=rv32im", "-O2", "-ffreestanding", "-mno-relax", "-ffunction-sections"
    ir, object_file = tmp_path / "bits.ll", tmp_path / "bits.o"
    tools.run("clang", *flags, "-S", "-emit-llvm", CORPUS / "kernels/bits.c", "-o", ir)
    tools.run("clang", *flags, "-Xclang", "-disable-llvm-passes", "-c", ir, "-o", object_file)
    assert {each["status"] for each in check(ir, object_file).values()} == {"proved"}
    wrong = [each for each in mutations(ir, object_file, "rv32im", 25) if each.differs]
    assert len(wrong) > 15
    assert [each for each in wrong if each.status != "refuted"] == []


@pytest.mark.parametrize("compiler", ["clang --target=riscv32", "gnu-gcc -mabi=ilp32"])
def test_proves_loops_and_calls_and_no_mutation_of_them_that_an_emulator_shows_wrong(
    tmp_path, check, compiler
):
    flags = "-march=rv32im", "-O2", "-fno-builtin", "-mno-relax", "-ffunction-sections"
    source, object_file = CORPUS / "sources/loops.c", tmp_path / "loops.o"
    tools.tool("clang")
    tools.tool("ld.lld")
    tools.run(*compiler.split(), *flags, "-c", source, "-o", object_file)
    assert {each["status"] for each in check(source, object_file).values()} == {"proved"}
    wrong = [each.status for each in loop_mutations(source, object_file, 6) if each.differs]
    assert "refuted" in wrong
    assert "proved" not in wrong


@pytest.mark.parametrize(
    ("damage", "flags", "message"),
    [
        (lambda data: b"f: ret\n", [], "not an ELF object"),
        (lambda data: data[:100], [], "damaged ELF object"),
        (lambda data: data[:18] + b"\x3e" + data[19:], [], "not an object for little-endian RISC-V"),
        (lambda data: data.replace(b"\0f\0", b"\0g\0"), [], "does not define 'f'"),
        (lambda data: data, ["--march", "rv64i"], "an object for RV32"),
    ],
)
def test_bad_objects(tmp_path, capsys, damage, flags, message):
    (tmp_path / "f.ll").write_text(ADD.replace(";", "\n"))
    path = assemble(tmp_path, "ret", "rv32i")
    path.write_bytes(damage(path.read_bytes()))
    assert main(["check", str(tmp_path / "f.ll"), str(path), *flags]) == 2
    assert message in capsys.readouterr().err


NEIGHBOUR = """@v = external global [4 x i32], align ALIGN
    define i32 @f() {; %p = getelementptr i8, ptr @v, i32 4; %x = load i32, ptr %p; ret i32 %x; }"""


@pytest.mark.parametrize(("align", "is_proved"), [(8, True), (4, False)])
def test_two_addresses_share_a_high_part_only_within_an_aligned_piece(check_text, align, is_proved):
    found = check_text(NEIGHBOUR.replace("ALIGN", str(align)), "lui a0, %hi(v); lw a0, %lo(v+4)(a0); ret")
    assert (found["status"] == "proved") == is_proved


def test_a_section_may_give_its_alignment_as_zero(tmp_path, check):
    (tmp_path / "f.ll").write_text("@v = global i8 3\ndefine i8 @f() {\n%x = load i8, ptr @v\nret i8 %x\n}")
    path = assemble(
        tmp_path, "lui a0, %hi(v); lbu a0, %lo(v)(a0); ret; .data; .globl v; v: .byte 3", "rv32im"
    )
    data = bytearray(path.read_bytes())
    with path.open("rb") as file:
        elf = ELFFile(file)
        at = elf["e_shoff"] + elf.get_section_index(".data") * elf["e_shentsize"] + 32
    data[at : at + 4] = bytes(4)
    path.write_bytes(data)
    assert check(tmp_path / "f.ll", path)["f"]["status"] == "proved"
