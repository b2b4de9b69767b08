"""`rvopt compile` and the Python API, as a user meets them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rvopt
from rvopt.cli import main
from rvopt.isel.riscv.target import parse_target
from tests.support import tools

EXAMPLE = tools.ROOT / "examples" / "average.ll"
RETURNS = "define i32 @f(i32 %x) {{\n  {}\n  ret i32 %x\n}}\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words, **options):
    return subprocess.run([sys.executable, "-m", "rvopt", *map(str, words)], capture_output=True, **options)


def compiled(capsys, *words):
    assert main(["compile", "-j1", *map(str, words)]) == 0
    return capsys.readouterr().out


BAD_IR = {
    "a wrong type": ("define i32 @f() {\n  ret i64 1\n}", "bad.ll:2:7: value doesn't match"),
    "a file cut short": ("define i32 @f() {\n  ret i32 1\n", "bad.ll:3:1: found end of file"),
    "another language": ("int main() { return 0; }", "bad.ll:1:1: expected top-level entity"),
    "a use before its definition": (RETURNS.format("%y = add i32 %y, 1"), "in function 'f': invalid IR"),
    "the same, with debug information": (
        RETURNS.format("%y = add i32 %y, 1")
        + '!llvm.module.flags = !{!0}\n!0 = !{i32 2, !"Debug Info Version", i32 3}',
        "in function 'f': invalid IR",
    ),
    "a NUL": (RETURNS.format("") + "\0junk", "bad.ll:5: a NUL byte"),
    "Latin-1": (b"\n; caf\xe9\n", "bad.ll:2: neither UTF-8 text nor bitcode"),
    "damaged bitcode": (b"BC\xc0\xde" + bytes(range(40)), "bad.ll: "),
    "float lanes": (RETURNS.format("%y = load <2 x float>, ptr null"), "in function 'f': "),
    "a scalable vector": (RETURNS.format("%y = load <vscale x 2 x i32>, ptr null"), "scalable vectors"),
    "an exception": (
        "define void @f() personality ptr @f {\n invoke void @f() to label %a unwind label %b\na: ret void\n"
        "b: %e = landingpad i32 cleanup\n resume i32 %e\n}",
        "in function 'f': the personality 'f' (exceptions)",
    ),
    "another intrinsic": (RETURNS.format("%y = call i64 @llvm.readcyclecounter()"), "llvm.readcyclecounter"),
    "a vendor's handler": ('define void @f() "interrupt"="qci-nest" {\n ret void\n}', "'interrupt'"),
    "another convention": ("define ghccc void @f() {\n ret void\n}", "calling convention 'ghccc'"),
    "an address space": (RETURNS.format("store i8 0, ptr addrspace(1) null"), "address spaces"),
    "half an address": ("@g = global i16 ptrtoint (ptr @g to i16)", "in 'g': the linker cannot compute"),
    "a wide integer": (RETURNS.format("%y = zext i32 %x to i8000000"), "past the limit of 1,024"),
    "a long vector": (RETURNS.format("%y = load <99999 x i8>, ptr null"), "past the limit of 4,096"),
    "a large value": (RETURNS.format("%y = load [9999999999 x i8], ptr null"), "past the limit of 1,024"),
    "a large variable": ("@g = global [9999999999 x i8] zeroinitializer", "in 'g': 9,999,999,999 bytes"),
    "a large slot": (RETURNS.format("%y = alloca [9999999999 x i8]"), "in function 'f': 9,999,999,999 bytes"),
    "a deep type": ("@g = global " + "{" * 200 + "i8" + "}" * 200 + " undef", "levels of nesting"),
    "a type too deep for LLVM": ("@g = global " + "{" * 400_000, "levels of nesting"),
}  # fmt: skip


@pytest.mark.parametrize("kind", BAD_IR)
def test_bad_ir_is_refused_with_its_cause_and_the_output_is_kept(kind, capsys):
    contents, message = BAD_IR[kind]
    Path("bad.ll").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    Path("out.s").write_text("before")
    assert main(["compile", "bad.ll", "-o", "out.s"]) == 2
    error = capsys.readouterr().err
    assert error.startswith("rvopt: error: bad.ll")
    assert message in error
    assert Path("out.s").read_text() == "before"
    assert sorted(os.listdir()) == ["bad.ll", "out.s"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("frobnicate", "unknown command 'frobnicate'"),
        ("compile", "either a file or -e"),
        ("compile good.ll -e x", "either a file or -e"),
        ("compile good.ll --marc rv32i", "unrecognized arguments: --marc"),
        ("compile good.ll -O7", "invalid choice"),
        ("compile good.ll -j 0", "at least 1"),
        ("compile good.ll --emit pdf", "invalid choice"),
        ("compile good.ll --march armv7", "must start with rv32 or rv64"),
        ("compile good.ll --march rv32i_zzz", "unknown extension 'zzz'"),
        ("compile good.ll --march rv32im --mabi lp64", "does not fit"),
        ("compile good.ll --march rv32im --mabi ilp32d", "does not fit"),
        ("compile good.ll --function averag", "did you mean 'average'"),
        ("compile good.ll --tune nothing", "nothing"),
        ("compile good.ll --isa none.toml", "none.toml: No such file"),
        ("compile good.ll --rules none.rules", "none.rules: No such file"),
        ("compile none.ll", "none.ll: No such file"),
        ("compile .", ".: Is a directory"),
        ("compile good.ll -o .", ".: Is a directory"),
        ("compile good.ll -o none/out.s", "none/out.s: No such file"),
        ("compile good.ll -o ./good.ll", "would overwrite the input"),
        ("compile -e x+", "expression"),
    ],
)
def test_a_bad_command_line_is_refused(words, message, capsys):
    Path("good.ll").write_bytes(EXAMPLE.read_bytes())
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["", "compile", "verify-rules", "check", "compare", "cc"])
def test_help_has_an_example(name):
    done = command(*name.split(), "--help", text=True)
    assert done.returncode == 0
    assert f"rvopt {name}" in done.stdout.partition("\nexample")[2]


def test_the_example_computes_its_mean():
    result = rvopt.compile_file(EXAMPLE)
    cases = [[0, 0, 1], [0, 1, 1], [255, 255, 255], [10, 200, 77]]
    answers = tools.call(result.to_binary(), parse_target(result.march), cases)
    assert [low for low, _ in answers] == [0, 1, 255, 96]


def test_formats_agree_and_follow_the_suffix(capsys):
    for name in "a.json", "a.bin", "a.hex", "a.O", "a.s":
        compiled(capsys, EXAMPLE, "-o", name)
    (function,) = json.loads(Path("a.json").read_text())["functions"]
    code = Path("a.bin").read_bytes()
    assert (function["name"], function["bytes"], function["code"]) == ("average", len(code), code.hex())
    assert len(code) == 4 * len(function["instructions"])
    assert Path("a.O").read_bytes().startswith(b"\x7fELF")
    assert code in Path("a.O").read_bytes()
    assert Path("a.s").read_text() == compiled(capsys, EXAMPLE) == rvopt.compile_file(EXAMPLE).to_assembly()
    assert Path("a.hex").read_text() == compiled(capsys, EXAMPLE, "--emit", "hex")
    compiled(capsys, "-c", EXAMPLE)
    assert Path("average.o").read_bytes() == Path("a.O").read_bytes()


def test_gcc_spellings_and_letter_case(capsys):
    ours = compiled(
        capsys, EXAMPLE, "--march", "rv32gcv", "--mabi", "ilp32f", "--objective", "size", "--emit", "json"
    )
    assert compiled(capsys, EXAMPLE, "-march=RV32GCV", "-mabi=ILP32F", "-Os", "--emit=json") == ours
    assert (json.loads(ours)["mabi"], json.loads(ours)["objective"]) == ("ilp32f", "size")


def test_an_expression_may_start_with_a_minus(capsys):
    code = json.loads(compiled(capsys, "-e", "-x", "--emit", "json"))["functions"][0]["code"]
    assert tools.call(bytes.fromhex(code), parse_target("rv32im"), [[5]])[0][0] == 2**32 - 5


def test_windows_text_and_standard_input_give_the_same_code(capsys):
    untidy = b"\xef\xbb\xbf" + EXAMPLE.read_bytes().replace(b"\n", b"\r\n")
    Path("größe 1.LL").write_bytes(untidy)
    expected = compiled(capsys, EXAMPLE)
    assert compiled(capsys, "größe 1.LL") == expected
    assert command("compile", "-", input=untidy).stdout.decode() == expected


def test_loads_that_nothing_wrote_get_a_warning():
    result = rvopt.compile_ir(RETURNS.format("%p = alloca i32\n %y = load i32, i32* %p"))
    assert result.warnings == (
        "<ir>: in function 'f': warning: a load reads stack memory that nothing wrote",
    )


def test_an_empty_file_gets_a_warning(capsys):
    Path("empty.ll").touch()
    assert main(["compile", "empty.ll"]) == 0
    assert capsys.readouterr().err == "empty.ll: warning: no function or data is defined\n"


def test_c_goes_through_clang(capsys):
    tools.tool("clang")
    Path("headers").mkdir()
    Path("headers/a.h").write_text("#define A 12")
    Path("-f.c").write_text('#include "a.h"\nint f(void) { int a = A, b = B; return a * b; }')
    report = json.loads(compiled(capsys, "-Iheaders", "-D", "B=11", "-O1", "--emit=json", "./-f.c"))
    assert [text.split() for text in report["functions"][0]["instructions"]] == [
        ["li", "a0,", "132"],
        ["ret"],
    ]
    assert main(["compile", "./-f.c"]) == 2
    assert "-f.c:1:10: fatal error: 'a.h' file not found" in capsys.readouterr().err


@pytest.mark.parametrize(("march", "library"), [("rv64gc", "__GLIBC__"), ("rv32imc", "__PICOLIBC__")])
def test_c_has_the_headers_that_cc_gives_it(march, library):
    tools.tool("clang")
    Path("f.c").write_text(f"#include <stdio.h>\nint version = {library};")
    for words in ["cc"], ["compile"]:
        done = command(*words, f"-march={march}", "-c", "f.c", text=True)
        assert done.returncode == 0, done.stderr


def test_c_without_clang_says_so():
    Path("f.c").write_text("int x;")
    done = command("compile", "f.c", env={"PATH": os.getcwd()}, text=True)
    assert done.returncode == 2
    assert "C needs clang" in done.stderr


def test_any_number_of_jobs_gives_the_same_bytes():
    lines = [f"%a = mul i32 %x, {n * 37}\n %b = udiv i32 %a, {n}\n ret i32 %b" for n in range(3, 9)]
    text = "".join(f"define i32 @f{n}(i32 %x) {{\n {line}\n}}\n" for n, line in enumerate(lines))
    alone = rvopt.compile_ir(text).to_object()
    assert (
        rvopt.compile_ir(text, rvopt.Settings(jobs=2)).to_object() == alone
    )  # egglog has run in this process.
    assert command("compile", "-", "-j3", "--emit=obj", input=text.encode()).stdout == alone


def test_an_error_in_a_worker_is_reported_like_any_other():
    text = RETURNS.format("") + RETURNS.format("call i64 @llvm.readcyclecounter()").replace("@f", "@g")
    done = command("compile", "-", "-j2", input=text, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("rvopt: error: <stdin>: in function 'g': the intrinsic")


def test_output_follows_a_link_and_leaves_a_device_alone(capsys):
    Path("link.s").symlink_to("real.s")
    compiled(capsys, EXAMPLE, "-o", "link.s")
    assert Path("link.s").is_symlink()
    assert "average:" in Path("real.s").read_text()
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    compiled(capsys, EXAMPLE, "-o", "pipe")
    assert os.read(reader, 10_000) == Path("real.s").read_bytes()
    os.close(reader)


def test_a_refuted_rule_stops_the_compile(capsys):
    Path("wrong.rules").write_text("rule wrong: x + y => x | y\n")
    assert main(["compile", str(EXAMPLE), "--rules", "wrong.rules", "-o", "out.s"]) == 1
    assert "wrong.rules:1" in capsys.readouterr().err
    assert not Path("out.s").exists()


def test_the_public_names_all_exist_and_settings_are_checked():
    assert all(getattr(rvopt, name).__doc__ for name in rvopt.__all__)
    for wrong in {"level": 4}, {"objective": "fast"}, {"functions": "f"}, {"code_model": "large"}:
        with pytest.raises(rvopt.InputError, match=next(iter(wrong))):
            rvopt.Settings(**wrong)


def test_the_example_in_the_api_page_runs(capsys):
    page = (EXAMPLE.parents[1] / "docs" / "api.md").read_text()
    exec(page.partition("```python")[2].partition("```")[0], {})
    assert capsys.readouterr().out.startswith("expression 2 proved")
    assert all(f"`{name}" in page or f"### {name}" in page for name in rvopt.__all__)
