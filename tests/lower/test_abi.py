"""Functions of random signatures, compiled by rvopt, call and are called by LLVM's and GCC's."""

import random

import pytest

import rvopt
from rvopt.cli import main
from tests.support import tools
from tests.support.native import Toolchain
from tests.support.random_signatures import Signatures

SCALARS = ["signed char", "u8", "short", "u16", "int", "u32", "i64", "u64", "_Bool"]
RECORDS = {
    "bytes": ("u8", 3),
    "halves": ("short", 2),
    "ints": ("int", 2),
    "aligned": ("i64", 1),
    "three": ("int", 3),
    "large": ("i64", 3),
}
HEADER = '#include <stdarg.h>\n#include "common.h"\nextern u32 state;\n' + "".join(
    f"typedef struct {{ {member} m[{count}]; }} {name};\n" for name, (member, count) in RECORDS.items()
)


def made(kind, chance):
    """An expression of a type, whose value the compiler cannot know."""
    if kind in RECORDS:
        member, count = RECORDS[kind]
        return f"({kind}){{{{{', '.join(made(member, chance) for _ in range(count))}}}}}"
    value = f"(state ^ {chance.getrandbits(64)}u)"
    return f"({kind})({value} - ((__int128)state << 70))" if kind == "__int128" else f"({kind}){value}"


def shown(kind, name):
    if kind in RECORDS:
        return f'show("{kind}", digest(&{name}, sizeof {name}));'
    return f'show("{kind}", {name}' + (f" + ({name} >> 64));" if kind == "__int128" else ");")


def programs(seed, xlen, count):
    """The text of the callers and of the callees."""
    chance = random.Random(seed)
    kinds = SCALARS + list(RECORDS) + ["__int128"] * 3 * (xlen == 64)
    promoted = [kind for kind in kinds if kind not in ("signed char", "u8", "short", "u16", "_Bool")]
    callers, callees, calls = [], [], []
    for number in range(count):
        result = chance.choice(kinds)
        named = [*chance.choices(kinds, k=chance.choice([0, 2, 5, 7, 10])), chance.choice(promoted)]
        unnamed = chance.choices(promoted, k=chance.choice([0, 6]))
        parameters = [f"{kind} p{index}" for index, kind in enumerate(named)] + ["..."] * bool(unnamed)
        signature = f"{result} f{number}({', '.join(parameters)})"
        body = [shown(kind, f"p{index}") for index, kind in enumerate(named)]
        if unnamed:
            body.append(f"va_list rest; va_start(rest, p{len(named) - 1});")
            body += [f"{{ {kind} x = va_arg(rest, {kind}); {shown(kind, 'x')} }}" for kind in unnamed]
        callees.append(f"{signature} {{ {' '.join(body)} return {made(result, chance)}; }}")
        arguments = ", ".join(made(kind, chance) for kind in named + unnamed)
        callers.append(f"{signature};")
        calls.append(f"{{ {result} x = f{number}({arguments}); {shown(result, 'x')} }}")
    callers.append(f"u32 state = 0x9e3779b9; void run(void) {{ {' '.join(calls)} }}")
    return HEADER + "\n".join(callers), HEADER + "\n".join(callees)


@pytest.mark.parametrize(
    ("march", "mabi"), [("rv32im", "ilp32"), ("rv32em", "ilp32e"), ("rv64imfd", "lp64d")]
)
def test_calls_between_compilers(tmp_path, march, mabi, seed=1, count=8):
    toolchain = Toolchain(tmp_path, march, mabi)
    caller, callee = tmp_path / "caller.c", tmp_path / "callee.c"
    for path, text in zip(
        (caller, callee), programs(f"{mabi} {seed}", toolchain.target.xlen, count), strict=True
    ):
        path.write_text(text)
    ours = [toolchain.rvopt(path, "-O1", level=0) for path in (caller, callee)]
    for compiler in (toolchain.clang, toolchain.gcc):
        theirs = [compiler(path) for path in (caller, callee)]
        expected = toolchain.output(*theirs)
        assert len(expected) > 2 * count
        assert toolchain.output(ours[0], theirs[1]) == expected
        assert toolchain.output(theirs[0], ours[1]) == expected


ABIS = {
    "ilp32": "rv32im", "ilp32e": "rv32em", "ilp32f": "rv32imf", "ilp32d": "rv32imfd",
    "lp64": "rv64im", "lp64e": "rv64em", "lp64f": "rv64imf", "lp64d": "rv64imfd",
}  # fmt: skip


class Linker(Toolchain):
    """Builds IR. The programs need no libgcc, which not every ABI has."""

    def __init__(self, folder, mabi):
        super().__init__(folder, ABIS[mabi], mabi)

    def llc(self, name, ir):
        features = ",".join(f"+{letter}" for letter in self.march[4:].removeprefix("i"))
        flags = f"-mtriple=riscv{self.target.xlen}", f"-mattr={features}", f"-target-abi={self.target.abi}"
        tools.run("llc", *flags, "-O1", "-filetype=obj", "-o", self.folder / f"{name}.llc.o", stdin=ir)
        return self.folder / f"{name}.llc.o"

    def ours(self, name, ir, level=0):
        settings = rvopt.Settings(march=self.march, mabi=self.target.abi, level=level, jobs=1)
        (self.folder / f"{name}.o").write_bytes(rvopt.compile_ir(ir, settings).to_object())
        return self.folder / f"{name}.o"

    def link(self, *objects):
        tools.run("ld.lld", "-static", self.start, *objects, "-o", self.folder / "program")
        return self.folder / "program"


@pytest.mark.parametrize("mabi", ABIS)
def test_random_signatures_pass_as_llvm_passes_them(tmp_path, mabi, seed=1, count=6, level=0):
    linker = Linker(tmp_path, mabi)
    made = Signatures(f"{mabi} {seed}", linker.target, count)
    callers, callees = linker.llc("callers", made.callers), linker.llc("callees", made.plain_callees)
    assert linker.output(callers, callees) == made.output
    assert linker.output(linker.ours("callers", made.callers, level), callees) == made.output
    assert linker.output(callers, linker.ours("callees", made.callees, level)) == made.output


@pytest.mark.parametrize(
    ("kind", "indices", "offsets"),
    [
        ("{i8, {i8, i32}}", ("0", "1, 0", "1, 1"), (0, 4, 8)),
        ("<{i8, i8, i32}>", ("0", "1", "2"), (0, 1, 2)),
        ("{{i8, [0 x i64]}, i8, i32, <8 x i32>}", ("0, 0", "1", "2"), (0, 8, 12)),
    ],
)
def test_a_result_in_memory_has_the_data_layout(tmp_path, kind, indices, offsets):
    first, second, third = indices
    callee = f"""target triple = "riscv32"
        define {kind} @f(i8 %a, i8 %b, i32 %c) {{
          %1 = insertvalue {kind} zeroinitializer, i8 %a, {first}
          %2 = insertvalue {kind} %1, i8 %b, {second}
          %3 = insertvalue {kind} %2, i32 %c, {third}
          ret {kind} %3
        }}"""
    size = 64 if "<8" in kind else offsets[-1] + 4
    (tmp_path / "caller.c").write_text(
        f"""#include "common.h"
        void f(u8 *, u8, u8, u32);
        void run(void) {{
          _Alignas(32) u8 bytes[65] = {{[{size}] = 9}};
          f(bytes, 1, 2, 0x04000003);
          int places[] = {{{", ".join(map(str, offsets))}, {offsets[-1] + 3}, {size}}};
          for (int i = 0; i < 5; i++) show("=", bytes[places[i]]);
        }}"""
    )
    linker = Linker(tmp_path, "ilp32")
    caller = linker.clang(tmp_path / "caller.c")
    for theirs in (linker.llc("f", callee), linker.ours("f", callee)):
        assert linker.output(caller, theirs) == [f"= {byte:016x}" for byte in (1, 2, 3, 4, 9)]
    if "<8" not in kind:
        (tmp_path / "f.ll").write_text(callee)
        for name in ("f.llc.o", "f.o"):
            assert main(["check", str(tmp_path / "f.ll"), str(tmp_path / name), "-j1"]) == 0


@pytest.mark.parametrize("depth", [0, 4])
def test_va_arg_reads_an_unaligned_pair_on_ilp32e(tmp_path, depth):
    callee = """define i64 @get(i32 %n, ...) {
          %list = alloca ptr
          call void @llvm.va_start(ptr %list)
          %value = va_arg ptr %list, i64
          ret i64 %value
        }"""
    (tmp_path / "caller.s").write_text(
        f""".globl run
        run: mv s0, sp; mv s1, ra; andi sp, sp, -8; addi sp, sp, -{depth}
          li a0, 1; li a1, 3; li a2, 2; li a3, 7; call get
          mv a2, a1; mv a1, a0; la a0, label; mv sp, s0; mv ra, s1; tail show
        label: .asciz "=" """
    )
    linker = Linker(tmp_path, "ilp32e")
    assert linker.output(linker.clang(tmp_path / "caller.s"), linker.ours("get", callee)) == [
        "= 0000000200000003"
    ]
