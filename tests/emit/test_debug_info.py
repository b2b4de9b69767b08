"""DWARF, as LLVM's verifier and gdb read it; and .stack_sizes."""

import re
import subprocess
import time
from pathlib import Path

import pytest

from tests.emit.programs import TARGETS, cc, contents, link, rvopt
from tests.support import tools

PROGRAM = Path(__file__).with_name("debugged.c")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def line_of(text):
    return next(number for number, line in enumerate(PROGRAM.read_text().split("\n"), 1) if text in line)


def debug(xlen, *commands):
    tools.tool("gdb-multiarch")
    Path("script").write_text("\n".join(["target remote ./gdb", *commands, "kill"]))
    with subprocess.Popen([tools.tool(f"qemu-riscv{xlen}"), "-g", "./gdb", "program"]) as emulator:
        try:
            while not Path("gdb").exists() and emulator.poll() is None:
                time.sleep(0.02)
            return tools.run("gdb-multiarch", "-batch", "-nx", "-x", "script", "program")
        finally:
            emulator.kill()


def frames(printed):
    return [
        (name, int(line)) for name, line in re.findall(r"(?m)^#\d+ +(?:\S+ in )?(\w+) .*:(\d+)$", printed)
    ]


@pytest.mark.parametrize(
    ("xlen", "version", "assembler", "linker"),
    [(32, 5, "", "ld.lld"), (64, 4, "", "gnu-ld"), (64, 5, "gnu-as", "gnu-ld"), (32, 2, "gnu-as", "ld.lld")],
)
def test_gdb_shows_lines_frames_and_variables(xlen, version, assembler, linker):
    flags = ["--no-fallback", *TARGETS[xlen], f"-gdwarf-{version}", "-ffunction-sections", PROGRAM]
    cc(*flags, *(["-S", "-o", "f.s"] if assembler else ["-c", "-o", "f.o"]))
    if assembler:
        tools.run(assembler, *TARGETS[xlen][:2], "f.s", "-o", "f.o")
    link(linker, xlen, "f.o")
    tools.run("llvm-dwarfdump", "--verify", "program")
    link(linker, xlen, "--gc-sections", "f.o")
    stop = line_of("to stop at")
    printed = debug(
        xlen,
        *("break outer", "continue", f"break debugged.c:{stop}", "continue", "continue"),
        *("print count", "print local.real", "print calls", "print copy.name", "print origin", "print shade"),
        *("break leaf", "continue", "backtrace", "up", "print twice", "up 2", "print aligned"),
    )
    assert (
        f"outer (count=3, copy=..., real=1.5, wide=-5000000000) at {PROGRAM}:{line_of('number local')}"
        in printed
    )
    values = re.findall(r"(?m)^\$\d+ = (.*)", re.sub("0x[0-9a-f]+ ", "", printed))
    origin = '{x = 7, low = 5, high = 300, name = {"ab", "cd"}, next = <origin>}'
    assert values == ["101", "1.5", "41", '{"ab", "cd"}', origin, "BLUE", "202", "3"]
    assert frames(printed)[:5] == [
        ("leaf", line_of("sink = value")),
        ("inlined", line_of("inlined call")),
        ("outer", stop),
        ("dynamic", line_of("sink = outer")),
        ("_start", line_of("dynamic(sink")),
    ]


@pytest.mark.parametrize("kind", ["-g", "-gline-tables-only"])
def test_optimized_code_has_lines_and_inlined_frames(kind):
    cc("--no-fallback", *TARGETS[64], "-O2", kind, PROGRAM, "-c", "-o", "f.o")
    link("ld.lld", 64, "f.o")
    tools.run("llvm-dwarfdump", "--verify", "program")
    printed = debug(64, "break leaf", *["continue"] * 4, "backtrace")
    assert frames(printed)[1:3] == [("inlined", line_of("inlined call")), ("outer", line_of("to stop at"))]


@pytest.mark.parametrize(("xlen", "level"), [(32, "-O0"), (32, "-Os"), (64, "-O2")])
def test_it_changes_no_instruction(xlen, level):
    results = []
    for more in [], ["-g"]:
        cc("--no-fallback", *TARGETS[xlen], level, *more, PROGRAM, "-c", "-o", "f.o")
        link(
            "ld.lld", xlen, "-Ttext=0x20000", "-Tdata=0x40000", "-Tbss=0x50000", "--defsym=memcpy=leaf", "f.o"
        )
        results.append(contents("program", ".text"))
    assert results[0] == results[1]


def test_compile_describes_c_and_ir_with_metadata():
    Path("f.c").write_text("int f(int x) {\n return x + 1;\n}\n")
    tools.run("clang", "--target=riscv32", "-g", "-S", "-emit-llvm", "f.c")
    for words in ["-g", "f.c"], ["f.ll"]:
        assert rvopt("compile", *words, "-o", "f.o").returncode == 0
        assert "f.c:2" in tools.run("llvm-symbolizer", "-e", "f.o", "0x0", "0x10", "0x14")
    Path("f.ll").write_text(Path("f.ll").read_text().replace('Info Version", i32 3', 'Info Version", i32 1'))
    assert "its debug information is invalid" in rvopt("compile", "f.ll").stderr


def test_gdb_reads_classes():
    Path("f.cc").write_text(
        "namespace n { struct B { int b = 5; virtual int g(); }; "
        "struct D : B { int d = 6; }; int B::g() { return b; } D object; }"
    )
    cc("--no-fallback", "-g", "-c", "f.cc")
    commands = ["-ex", "print n::object.b + n::object.d", "-ex", "ptype n::D"]
    printed = tools.run("gdb-multiarch", "-batch", "-nx", *commands, "f.o")
    assert printed.startswith("$1 = 11\ntype = struct n::D : public n::B {")


def test_a_thread_local_variable_has_its_offset():
    Path("f.c").write_text("__thread int first = 1, second = 2; void _start(void) { first = second; }")
    cc("--no-fallback", *TARGETS[64], "-g", "-c", "f.c")
    link("ld.lld", 64, "f.o")
    described = tools.run("llvm-dwarfdump", "--name=second", "program")
    assert "DW_OP_const8u 0x4, DW_OP_form_tls_address" in described


@pytest.mark.parametrize("more", [[], ["-g"]])
def test_stack_sizes_follow_their_functions(more):
    flags = ["-fstack-size-section", "-fstack-usage", "-ffunction-sections", *more]
    cc("--no-fallback", *TARGETS[32], *flags, PROGRAM, "-c", "-o", "f.o")
    usage = re.findall(r":(\w+)\t(\d+)\tstatic", Path("f.su").read_text())
    for linker in "ld.lld", "gnu-ld":
        link(linker, 32, "--gc-sections", "f.o")
        listed = re.findall(r"(\d+) +(\w+)\n", tools.run("llvm-readelf", "--stack-sizes", "program"))
        assert {name: size for size, name in listed} == {
            name: size for name, size in usage if name != "unused"
        }
        assert len(listed) == 3
