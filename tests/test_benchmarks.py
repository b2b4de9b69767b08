import pytest

from benchmarks import report, results, slices, toolchain
from benchmarks.kernels import Row, check_functions, prices
from benchmarks.results import Quality, Run, Time
from benchmarks.toolchain import Target
from tests.support import tools

ROWS = [
    Row("wins", 6, {"llvm": 10, "gcc": 8}),
    Row("loses", 3, {"llvm": 2}),
    Row("wrong", 1, {"llvm": 90}, fault="gave 1 for 2"),
]


def priced(rows, **goals):
    result = Quality(
        "kernels", "rv32im", "speed", "-O2", len(rows), [r.fault for r in rows if r.fault], **goals
    )
    result.price(rows, whole_programs=False)
    return result


@pytest.fixture
def toolchain_present():
    for name in ("clang-22", "llc-22", "ld.lld-22", "qemu-riscv32", "gnu-gcc"):
        tools.tool(name)
    if not toolchain.PICOLIBC.exists():
        tools.missing("picolibc is not installed")


def test_cost_is_beside_the_better_peer_and_wrong_code_has_none():
    result = priced(ROWS, goal=1)
    assert (result.ratio, result.peers) == (9 / 10, {"llvm": 9 / 12, "gcc": 6 / 8})
    assert (result.better, result.losses, result.met) == (1, [("loses", 3, 2)], False)
    assert priced(ROWS[:2], goal=0.9).met
    assert not priced(ROWS[:2], goal=0.9, goal_worse=0.03).met


def test_publishing_shows_losses_and_keeps_the_rest_of_the_page(tmp_path):
    pytest.importorskip("matplotlib")
    timing = Time("png.c, -O2", 30, 50, 200, "llc -O3", 0.4, goal=60)
    results.save(tmp_path / "results.json", {"kernels": Run("a machine", [priced(ROWS, goal=1), timing])})
    page = tmp_path / "page.md"
    page.write_text(f"before\n{report.START}\nstale\n{report.END}\nafter\n")
    report.publish(results.load(tmp_path / "results.json"), page)
    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("\nafter\n") and "stale" not in text
    assert all(part in text for part in ("`loses` 3 for 2", "gave 1 for 2", "| 75.0 | **missed** 60 |"))
    assert "0.900" in (tmp_path / "page.svg").read_text()


def test_slices_are_whole_expressions_without_promises(toolchain_present, tmp_path):
    ir = (
        "define i32 @f(ptr %p, i32 %n) {\n  %x = load i32, ptr %p\n  %a = add nsw i32 %x, 3\n"
        "  %b = mul nuw i32 %a, %n\n  %c = xor i32 %b, %x\n  ret i32 %c\n}\n"
    )
    text = slices.cut([ir], Target("rv32im"), 10, tmp_path, tmp_path / "cut.ll").read_text()
    assert text.count("define ") == 1
    assert " mul i32" in text and "load" not in text and "nsw" not in text


def test_right_code_is_priced_and_wrong_code_is_caught(toolchain_present, tmp_path, monkeypatch):
    source = tmp_path / "kernel.c"
    source.write_text("unsigned tenth(unsigned short x) { return x / 10; }\n")
    [row], usage = check_functions(source, Target("rv32im"), ["-O1"], tmp_path)
    assert (row.fault, row.ours, row.peers["llvm"]) == ("", 4, 6)
    assert usage.megabytes > 10
    other = tmp_path / "other.c"
    other.write_text(source.read_text().replace("10", "11"))
    monkeypatch.setattr(Target, "rvopt_object", lambda target, ir, out, flags: target.gcc_object(other, out))
    [row], _ = check_functions(source, Target("rv32im"), [], tmp_path)
    assert row.fault.startswith("gave ")


def test_a_call_is_charged_to_its_own_function(tmp_path, toolchain_present):
    source, target = tmp_path / "calls.c", Target("rv32i")
    source.write_text(
        "".join(f"int add{n}(int x) {{ return x + {n}; }}\n" for n in range(1, 9))
        + "int times(int x, int y) { return x * y; }\nint last(int x) { return -x; }\n"
    )
    found = prices(target.llvm_object(target.c_to_ir(source, tmp_path / "a.ll"), tmp_path / "a.o"), "speed")
    assert [name for name, price in found.items() if price.cost > 30] == ["times"]
