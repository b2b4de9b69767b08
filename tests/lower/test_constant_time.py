"""Constant-time code leaves the same trace for every secret, and computes what LLVM's code does."""

import random
import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import rvopt
from rvopt.frontend.clang.middle_end import make_ir
from rvopt.isel.riscv.target import parse_target
from tests.commands.test_cc import cc, in_an_empty_folder  # noqa: F401
from tests.support import tools
from tests.support.traces import Program

FOLDER = Path(__file__).with_name("constant_time")
MARK = '__attribute__((annotate("constant_time")))'
SECRETS = [
    bytes(64),
    b"\xff" * 64,
    b"\1\0\0\0" * 16,
    *(random.Random(seed).randbytes(64) for seed in range(3)),
]
MEMSET = """void *memset(void *to, int byte, __SIZE_TYPE__ n) {
    for (volatile char *p = to; n; n--) *p++ = byte;
    return to; }"""


def settings(march, level, **others):
    objective, level = ("size", 2) if level in "sz" else ("speed", int(level))
    return rvopt.Settings(march=march, level=level, objective=objective, **others)


def linked(march, *inputs):
    with TemporaryDirectory() as folder:
        Path(folder, "memset.c").write_text(MEMSET)
        xlen, program = parse_target(march).xlen, Path(folder, "program")
        tools.link(program, xlen, "-Wl,-e,0", Path(folder, "memset.c"), *inputs)
        return Program(program)


def loaded(compilation, tmp_path):
    (tmp_path / "code.o").write_bytes(compilation.to_object())
    return linked(compilation.march, tmp_path / "code.o")


@cache
def reference(path):
    return linked("rv64im", "-march=rv64im", path)


def check(program, name, like=None, may_multiply=False, may_divide=False):
    traces = [program.run(name, secret) for secret in SECRETS]
    if like:
        assert [each.output for each in traces] == [like.run(name, each).output for each in SECRETS], name
    for trace in traces[1:]:
        assert trace.places == traces[0].places, name
        assert may_multiply or trace.multiplied == traces[0].multiplied, name
        assert may_divide or trace.divided == traces[0].divided, name


def check_cases(program, path):
    names = re.findall(r"^CASE\((\w+)\)", path.read_text(), re.M)
    assert names
    for name in names:
        check(program, name, reference(path), path.stem == "products", name == "variable_quotients")


@pytest.mark.parametrize(
    ("source", "march", "level"),
    [
        ("masks", "rv32im", "0"),
        ("masks", "rv32i", "1"),
        ("masks", "rv64imc", "z"),
        ("products", "rv32im", "0"),
        ("products", "rv32i", "1"),
        ("products", "rv64i", "0"),
        ("products", "rv32i_zmmul", "1"),
        ("products", "rv64imc", "z"),
    ],
)
def test_traces_do_not_depend_on_secrets(source, march, level, tmp_path):
    path = FOLDER / f"{source}.c"
    check_cases(loaded(rvopt.compile_file(path, settings(march, level, constant_time=True)), tmp_path), path)


def test_without_the_option_the_traces_differ(tmp_path):
    compilation = rvopt.compile_file(FOLDER / "masks.c", settings("rv32im", "1", functions=["shifts"]))
    with pytest.raises(AssertionError, match="shifts"):
        check(loaded(compilation, tmp_path), "shifts")


def built_by_cc(march, *words):
    done = cc(f"-march={march}", "--jobs=1", f"-I{FOLDER}", "-c", *words, "-o", "f.o")
    assert (done.returncode, done.stderr) == (0, "")
    return linked(march, "f.o")


SWAPS = """#include "common.h"
void cswap(u32 *a, u32 *b, u32 secret) {
    u32 mask = -(u32)(secret != 0);
    for (int i = 0; i < 40; i++) {
        u32 t = mask & (a[i] ^ b[i]);
        a[i] ^= t;
        b[i] ^= t;
    }
}
void cmov(u32 *restrict r, const u32 *restrict a, _Bool secret) {
    u32 m = -(u32)secret;
    for (int i = 0; i < 64; i++) r[i] ^= (r[i] ^ a[i]) & m;
}
CASE(swap) { cswap(out, out + 40, s[0]); }
CASE(move) { cmov(out, out + 64, s[0] & 1); }
"""


@pytest.mark.parametrize(
    ("level", "request_"),
    [
        *((level, "--constant-time") for level in ("-O0", "-O1", "-O2", "-O3", "-Os", "-Oz")),
        *((level, f"-DMARK={MARK}") for level in ("-O0", "-Oz")),
    ],
)
def test_cc_keeps_masks_at_every_level(level, request_):
    Path("f.c").write_text(SWAPS)
    program, like = built_by_cc("rv32imc", level, request_, "f.c"), linked("rv64im", f"-I{FOLDER}", "f.c")
    check(program, "swap", like)
    check(program, "move", like)


def test_a_marked_function_is_not_inlined_into_an_ordinary_one_which_is_still_optimized():
    source = SWAPS.replace(
        "void cswap", '__attribute__((annotate("constant-time"), always_inline)) static void cswap'
    )
    Path("f.c").write_text(source + "CASE(sum) { u32 t = 0; while (public--) t += 3; *out = t; }\n")
    program = built_by_cc("rv32im", "-O3", "-g", "-MD", "f.c")
    check(program, "swap")
    assert len(program.run("sum", SECRETS[0], 1000).places) < 10
    assert "common.h" in Path("f.d").read_text()


def test_macros_and_builtins_see_an_optimizing_build():
    Path("f.c").write_text(
        """int absent(void) __attribute__((error("folded away")));
        static inline __attribute__((always_inline)) int known(int x) { return __builtin_constant_p(x); }
        static inline int hide(int x) { __asm__ volatile("" : "+r"(x)); return x; }
        static int odd(int n);
        static int even(int n) { return n ? odd(n - 1) : 1; }
        static int odd(int n) { return n ? even(n - 1) : 0; }
        void f(int *out, const int *s, int public) {
            out[0] = __OPTIMIZE__ + 2 * known(5) + 4 * even(public + 1);
            out[1] = known(s[0]) ? absent() : hide(s[0]);
        }"""
    )
    output = built_by_cc("rv32im", "-O2", "--constant-time", "f.c").run("f", b"\x2a\0\0\0").output
    assert output[:8] == b"\7\0\0\0\x2a\0\0\0"


@pytest.mark.parametrize(
    ("rest", "flags"),
    [("", ["-fno-use-init-array"]), ("", ["-g", "-gsplit-dwarf"])],
)
def test_a_file_with_a_marked_function_never_goes_to_clang(rest, flags):
    Path("f.c").write_text(f"{MARK} int f(int x) {{ return x; }}\n{rest}\n")
    done = cc("-O2", *flags, "-c", "f.c")
    assert done.returncode == 2
    assert "it has a constant-time function" in done.stderr
    assert not Path("f.o").exists()


def test_other_files_take_one_run_of_clang():
    Path("f.c").write_text(
        f'{MARK} int f(int);\n__attribute__((annotate("other"))) int g(int x) {{ return f(x); }}'
    )
    runs = []

    def clang(options, bitcode):
        runs.append(options)
        tools.run("clang", "--target=riscv32", "-O2", "-c", "-emit-llvm", "f.c")
        return Path("f.bc").read_bytes()

    make_ir(clang, "f.c", everywhere=False)
    assert runs == [()]


def test_the_attribute_holds_for_ir_that_cc_is_given():
    Path("f.c").write_text(SWAPS)
    flags = ["--target=riscv32", "-march=rv32im", "-O3", "-Xclang", "-disable-llvm-passes", f"-I{FOLDER}"]
    ir = tools.run("clang", *flags, "-S", "-emit-llvm", "f.c", "-o", "-")
    Path("f.ll").write_text(ir.replace("attributes #0 = {", 'attributes #0 = { "constant-time"'))
    check(built_by_cc("rv32im", "-O2", "-w", "-Qunused-arguments", "f.ll"), "swap")


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [(f"{MARK} int key;", [], "only for functions"), ("", ["--constant-time", "-emit-llvm"], "-emit-llvm")],
)
def test_a_request_that_cannot_be_met_is_refused(source, flags, cause):
    Path("f.c").write_text(source)
    done = cc(*flags, "-c", "f.c")
    assert done.returncode == 2
    assert cause in done.stderr


def test_a_clang_that_cannot_read_the_ir_again_is_skipped(tmp_path):
    Path("f.c").write_text(SWAPS)

    def clang(options, bitcode):
        if bitcode:
            raise rvopt.InputError("unknown attribute kind")
        passed = [word for option in options for word in ("-Xclang", option)]
        tools.run("clang", "--target=riscv32", "-O2", f"-I{FOLDER}", *passed, "-c", "-emit-llvm", "f.c")
        return Path("f.bc").read_bytes()

    bitcode, (warning,) = make_ir(clang, "f.c", everywhere=True)
    assert "neither optimizes nor instruments" in warning
    check(loaded(rvopt.compile_ir(bitcode, rvopt.Settings(level=0)), tmp_path), "swap")


def test_cc_writes_no_optimized_ir_of_a_marked_function():
    source = "int f(int x) { return x; }"
    words = "-O2", "-S", "-emit-llvm", "-x", "c", "-", "-o", "-"
    assert "ret i32" in cc(*words, input=source).stdout
    done = cc(*words, input='__attribute__((annotate("constant_time"))) ' + source)
    assert (done.returncode, done.stdout, "constant time does not hold" in done.stderr) == (2, "", True)
