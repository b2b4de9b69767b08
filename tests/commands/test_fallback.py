"""clang compiles the functions that rvopt refuses, and rvopt the rest of their file."""

import re
from pathlib import Path

import pytest

from tests.emit.programs import TARGETS, cc, link, rvopt, status
from tests.support import tools

MIXED = r"""
typedef float floats __attribute__((vector_size(16)));
#define APART __attribute__((noinline))
asm(".macro bump r\n addi \\r, \\r, 1\n.endm");
static volatile floats lanes = {1, 2, 3, 4};
static int calls;
volatile int one = 1;

APART static int many(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j, const char *k) {
    asm("here%=: bump %0" : "+r"(calls));
    return a + b + c + d + e + f + g + h + i * j + k[one];
}
APART static int refused(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j) {
    floats x = lanes;
    lanes = x * x;
    asm("here%=: bump %0" : "+r"(calls));
    return many(a, b, c, d, e, f, g, h, j, i, one ? "\1\2" : "\3\4") + lanes[2];
}
__attribute__((weak)) int other_name(int, int, int, int, int, int, int, int, int, int)
    __attribute__((alias("refused")));
__attribute__((weak)) int last(int n) { return (lanes + lanes)[n]; }

void _start(void) {
    int sum = refused(one, one, one, one, one, one, one, one, 2 * one, 3 * one);
    sum += other_name(0, 0, 0, 0, 0, 0, 0, 0, 0, 0) + many(0, 0, 0, 0, 0, 0, 0, one, one, one, "\0\0");
    register long a0 asm("a0") = sum + last(0) + calls, a7 asm("a7") = 93;
    asm volatile("ecall" : : "r"(a0), "r"(a7));
}
"""
RESULT = (8 + 6 + 2 + 9) + (2 + 81) + 2 + 2 + 5
THROWING = """
struct Guard { ~Guard(); };
void risky(int);
template <int N> struct Shared {
    static int count;
    __attribute__((noinline)) static void guarded() { Guard guard; risky(count++); }
};
template <int N> int Shared<N>::count = N;
int NAME() { Shared<3>::guarded(); return Shared<3>::count; }
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.c").write_text(MIXED)


def fallen(said):
    return re.findall(r"in function '(\w+)': .*; clang compiles this function instead", said)


@pytest.mark.parametrize(
    ("xlen", "flags"), [(32, "-O0 -g"), (64, "-O2 -g -fPIC"), (32, "-Os -ffunction-sections")]
)
def test_the_halves_share_static_functions_and_data(xlen, flags):
    words = [*TARGETS[xlen], *flags.split(), "-fstack-usage", "f.c"]
    assert sorted(fallen(cc(*words, "-c"))) == ["last", "refused"]
    assert sorted(re.findall(r"(?m)^f\.c.*:(\w+)\t", Path("f.su").read_text())) == [
        "_start",
        "last",
        "many",
        "refused",
    ]
    link("ld.lld", xlen, "f.o")
    assert status(xlen) == RESULT
    if "-g" in words:
        tools.run("llvm-dwarfdump", "--verify", "program")
        for name, line in ("refused", "1[3-7]"), ("many", "(9|10|11)"):
            address = re.search(rf"(\w+) t {name}\n", tools.run("llvm-nm", "program"))[1]
            assert re.search(f"f.c:{line}:", tools.run("llvm-symbolizer", "-e", "program", f"0x{address}"))
    cc(*words, "-S")
    tools.run("gnu-as", *TARGETS[xlen][:2], "f.s", "-o", "f.o")
    link("gnu-ld", xlen, "f.o")
    assert status(xlen) == RESULT


def test_a_cached_fallback_is_still_refused_on_request():
    for _ in range(2):
        assert fallen(cc("-c", "f.c"))
    assert rvopt("cc", "--no-fallback", "-c", "f.c").returncode == 2


def test_a_function_with_a_landing_pad_stays_in_its_comdat():
    Path("f.cc").write_text(THROWING)
    for name in "first", "second":
        said = cc("-O2", "-g", "-fPIC", f"-DNAME={name}", "-c", "f.cc", "-o", f"{name}.o")
        assert fallen(said) == ["_ZN6SharedILi3EE7guardedEv"]
    link("ld.lld", 64, "-shared", "first.o", "second.o")
    frames = tools.run("llvm-dwarfdump", "--eh-frame", "program")
    assert (frames.count(" FDE "), frames.count("LSDA Address")) == (3, 1)
