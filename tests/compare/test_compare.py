"""`rvopt compare`: prices, the ranking, cut-outs, declared instructions and the page."""

import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from rvopt.cli import main
from rvopt.compare.cutting import expressions
from rvopt.compare.measure import c_definitions
from rvopt.compare.page import page
from rvopt.compare.pricing import charge_branches, price_object
from rvopt.compare.report import Priced, Report, Row
from rvopt.frontend.llvm.module import read
from rvopt.frontend.llvm.unit import load
from rvopt.isel.riscv.target import Options, parse_target
from tests.support import tools

# LLVM divides by a 32-bit reciprocal, where a byte needs only a small one.
IR = """
define i32 @same(i32 %x, i32 %y) {
  %r = add i32 %x, %y
  ret i32 %r
}
define void @large(ptr %p, i32 %y) {
  %x = load i8, ptr %p
  %wide = zext i8 %x to i32
  %q = udiv i32 %wide, 10
  %s = xor i32 %q, %y
  %t = add i32 %s, %y
  store i32 %t, ptr %p
  ret void
}
define <2 x float> @real(<2 x float> %x) {
  %r = fadd <2 x float> %x, %x
  ret <2 x float> %r
}
"""
MARKUP = '</pre><script>document.title="run"</script><img src=x>[bold]\x1b[31m'


@pytest.fixture
def compare(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, ir=IR, status=0):
        Path("input.ll").write_text(ir)
        assert main(["compare", "-j1", *words]) == status
        printed = capfd.readouterr()
        return printed.err if status else json.loads(printed.out) if "--json" in words else printed.out

    return run


def test_functions_are_ranked_priced_and_proved(compare):
    report = compare("input.ll", "--march", "rv32im", "--json")
    large, same = report["functions"]
    assert (large["name"], same["name"]) == ("large", "same")
    assert (
        same["rvopt"]
        == same["peers"]["llvm"]
        == {"instructions": ["add a0, a0, a1", "ret"], "cost": 1, "bytes": 8}
    )
    assert large["saving"] == large["peers"]["llvm"]["cost"] - large["rvopt"]["cost"] > 0
    assert large["proof"] == same["proof"] == "proved"
    assert large["rules"]
    assert [(each["name"], "float" in each["reason"]) for each in report["skipped"]] == [("real", True)]
    assert (report["totals"]["wins"], report["totals"]["ties"], report["totals"]["losses"]) == (1, 1, 0)


def test_a_function_with_loops_is_marked(compare):
    table = compare(
        "input.ll", "--no-verify", ir=IR + "define void @spin() {\nbr label %a\na: br label %a\n}"
    )
    assert re.findall(r"^(\w+ )?\* ", table, re.M) == ["spin ", ""]


def test_the_table_shows_names_as_text(compare):
    name = "".join(f"\\{ord(each):02x}" for each in MARKUP)
    table = compare("input.ll", "--no-verify", "--function", MARKUP, ir=IR.replace("@same", f'@"{name}"'))
    assert re.search(r"<img src=x>\[bold\]\\x1b\[31m +1 +1 +0 +not run", table)
    assert "large" not in table


def test_the_peer_gets_the_target_that_was_asked_for(compare):
    ir = IR.replace("%y) {", "%y) #0 {") + 'attributes #0 = { "target-features"="+m,+c,+zbb" }\n'
    (large,) = compare("input.ll", "--march", "rv64i", "--function", "large", "--json", "--no-verify", ir=ir)[
        "functions"
    ]
    theirs = large["peers"]["llvm"]
    assert not any(line.startswith(("mul", ".insn")) for line in theirs["instructions"])


def test_a_cutout_is_minimal_and_wins_on_its_own(compare):
    (cutout,) = compare("input.ll", "--march", "rv32im", "--json", "--cutouts", "out/missed")["cutouts"]
    text = Path(cutout["file"]).read_text()
    assert cutout["function"] == "large"
    assert re.findall(r"^  %\w+ = (\w+)", text, re.M) == ["zext", "udiv"]
    for side in (cutout["rvopt"], cutout["peers"]["llvm"]):
        assert all(f"; {line}" in re.sub(" +", " ", text) for line in side["instructions"])
    (again,) = compare(cutout["file"], "--march", "rv32im", "--json")["functions"]
    assert again["saving"] == cutout["saving"] > 0


def test_each_declared_instruction_has_its_uses_and_saving(compare):
    Path("isa.toml").write_text(
        """instruction = [
        { name = "mix", format = "R", opcode = 0x0b, funct3 = 0, funct7 = 0, semantics = "(rs1^rs2) + rs2" },
        { name = "idle", format = "unary", opcode = 0x0b, funct3 = 1, funct12 = 0, semantics = "bswap(rs1)" },
        ]"""
    )
    assert compare("input.ll", "--march", "rv32im", "--isa", "isa.toml", "--json")["custom"] == {
        "saving": 1,
        "instructions": [
            {"name": "mix", "uses": 1, "functions": 1, "saving": 1},
            {"name": "idle", "uses": 0, "functions": 0, "saving": 0},
        ],
    }


def test_c_against_every_peer(compare):
    tools.tool("clang"), tools.tool("gnu-gcc")
    Path("f.c").write_text("int f(int x, int y) { return x * y; }\n")
    peers = "--against", "llvm", "--against", "clang", "--against", "gcc"
    (row,) = compare("f.c", "--march", "rv32imc_zicond", "-Os", "--json", *peers)["functions"]
    assert {peer: each["cost"] for peer, each in row["peers"].items()} == {"llvm": 6, "clang": 6, "gcc": 6}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.ll"], "absent.ll: No such file"),
        (["input.ll", "--function", "other"], "no function named 'other'"),
        (["input.ll", "--function", "real"], "nothing to compare: .*'real'"),
        (["input.ll", "--html", "input.ll"], "would overwrite the input"),
        (["input.ll", "--cutouts", "input.ll/out"], "Not a directory"),
        (["input.ll", "--against", "icc"], "invalid choice"),
    ],
)
def test_bad_input(compare, words, message):
    assert re.search(message, compare(*words, status=2))
    assert os.listdir() == ["input.ll"]


def test_inline_assembly_is_skipped_by_name(compare):
    tools.tool("clang")
    ir = 'define void @f() {\n call void asm "nop", ""()\n ret void\n}'
    assert "inline assembly is not priced" in compare("input.ll", "--against", "clang", ir=ir, status=2)


def test_an_object_is_listed_and_priced(tmp_path):
    text = """.type f,@function
    f: lui a1, %hi(k); ld a1, %lo(k)(a1); 1: divu a0, a0, a1; call g; bnez a0, 1b; aes64es a0, a0, a0; ret
    .size f,.-f
    .section .rodata.cst8,"aM",@progbits,8; k: .8byte 0x123456789"""
    flags = "-triple=riscv64", "-mattr=+m,+c,+zkne,+relax", "-filetype=obj"
    tools.run("llvm-mc", *flags, "-o", tmp_path / "f.o", stdin=text)
    contents, target = (tmp_path / "f.o").read_bytes(), parse_target("rv64imc_zkne")
    priced = price_object(contents, target, Options())["f"]
    assert priced.instructions == (
        "lui a1, %hi(=0x123456789)",
        "ld a1, %lo(=0x123456789)(a1)",
        ".L1: divu a0, a0, a1",
        "call g",
        "bnez a0, .L1",
        ".insn 4, 0x32a50533",
        "ret",
    )
    assert priced.cost == 1 + 2 + 20 + 32 + 1 + 1
    assert price_object(contents, target, Options("size"))["f"].cost == 28 + 8
    assert charge_branches(priced, {"peer": Priced((), 0, 0, 0)}, Options()).cost == priced.cost + 3
    assert charge_branches(priced, {"peer": Priced((), 0, 0, 2)}, Options()).cost == priced.cost


def cut(parameters, lines):
    text = "\n".join([f"define i32 @f({parameters}) {{", *lines, "}"])
    return expressions(read(load(text, "f.ll"), 32).functions["f"])


def test_expressions_cover_a_long_chain_within_the_limits():
    body = [f"%v{n + 1} = add nsw i32 %v{n}, %{'abcdefgh'[n % 8]}" for n in range(100)]
    found = cut(", ".join(f"i32 %{name}" for name in ["v0", *"abcdefgh"]), [*body, "ret i32 %v100"])
    assert {value for each in found for value in each.operations} == {f"%v{n + 1}" for n in range(100)}
    assert max(len(each.inputs) for each in found) == 6
    circle = ["ret i32 0", "dead:", "%a = add i32 %b, 1", "%b = add i32 %a, %x", "ret i32 %b"]
    assert cut("i32 %x", circle) == []


def test_expressions_are_cut_from_between_unsupported_instructions():
    lines = [
        "%a = fptosi float %f to i8",
        "%b = load i32, ptr %p",
        "%c = zext nneg i8 %a to i32",
        "%d = tail call noundef range(i32 0, 33) i32 @llvm.ctlz.i32(i32 %b, i1 false)",
        "%e = icmp samesign ult i32 %c, -3",
        "%g = select i1 %e, i32 %d, i32 7",
        "%h = add i32 %g, ptrtoint (ptr @f to i32)",
        "%i = xor i32 %h, undef",
        '%j = call i32 asm "", "=r,0"(i32 %i)',
        "ret i32 %j",
    ]
    (found,) = cut("float %f, ptr %p", lines)
    assert found.function("g").splitlines() == [
        "define signext i32 @g(i8 zeroext %x, i32 signext %y) {",
        "  %t1 = zext nneg i8 %x to i32",
        "  %t2 = icmp samesign ult i32 %t1, -3",
        "  %t3 = call i32 @llvm.ctlz.i32(i32 %y, i1 0)",
        "  %t4 = select i1 %t2, i32 %t3, i32 7",
        "  ret i32 %t4",
        "}",
    ]


def test_c_definitions_are_found_among_comments_and_macros():
    first = "static int f(int x) {\n  if (x) { return '}'; }\n  return g(x); /* } */\n}"
    second = "__attribute__((cold)) void\nh(void (*p)(int)) {}"
    found = c_definitions(
        f"#define OPEN {{\nint g(int);\nstruct s {{ int a; }} v;\n// g() {{\n{first}\n{second}"
    )
    assert (found["f"], found["h"]) == (first, second)
    assert "g" not in found


class Document(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_a_browser_shows_losses_and_keeps_names_as_text(tmp_path):
    def row(name, ours, theirs):
        priced = [Priced((f"call {name}",), cost, 8, 0) for cost in (ours, theirs)]
        return Row(name, name, priced[0], {"llvm": priced[1]}, name, name, "proved", (name,))

    report = Report("rv32im", "speed", 2, {"llvm": "LLVM 22"}, [row(MARKUP, 1, 3), row("g", 5, 1)])
    (tmp_path / "page.html").write_text(page(report), encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    address = (tmp_path / "page.html").as_uri()
    shown = Document(
        tools.run(
            "chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", address
        )
    )
    assert not {"script", "img", "link"} & {tag for tag, _ in shown.tags}
    assert shown.text.count(MARKUP.replace("\x1b", "\\x1b")) == 7
    bars = [(attributes["x"], attributes["width"]) for tag, attributes in shown.tags if tag == "rect"]
    assert bars == [("50.00%", "25.00%"), ("0.00%", "50.00%")]
    assert "1 won, 0 tied, 1 lost" in shown.text
