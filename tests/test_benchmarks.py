import pytest

from benchmarks import builds, download, report, results, slices, store, suites, toolchain
from benchmarks.builds import Figures, Outcome, Trial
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


def test_data_counts_beyond_the_least_and_bytes_are_beside_the_fastest_peer():
    peers = {"llvm -Oz -flto": Figures("", 50, 100, 30, 64), "gcc -Os": Figures("", 40, 120, 20, 0)}
    outcome = Outcome("a", "size", peers, Figures("", 30, 90, 25, 80))
    assert outcome.cost() == Row("a", 95, {"llvm": 110, "gcc": 120})
    assert outcome.bytes_beside_fastest() == Row("a", 90, {"fastest": 120})
    assert outcome.stack() == Row("a", 80, {"llvm": 64})


def test_the_worst_program_has_a_goal_and_held_out_programs_a_picture(tmp_path):
    pytest.importorskip("matplotlib")
    result = Quality(results.HELD_OUT_FIRMWARE, "rv32imc", "size", "-Oz", 2, [], goal=1, goal_worst=1.2)
    result.price([ROWS[0], Row("loses", 5, {"llvm": 4})], whole_programs=True)
    assert result.ratio < 1
    assert report.cells(result)[-2:] == ["loses 1.250", "**missed** 1, worst 1.2"]
    report.publish({"held-out-firmware": Run("a machine", [result])}, tmp_path / "page.md")
    assert "(firmware.svg)" in (tmp_path / "page.md").read_text()
    assert "125.0%" in (tmp_path / "firmware.svg").read_text()


def test_a_result_is_made_once_and_a_failure_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "CACHE", tmp_path)
    with pytest.raises(ZeroDivisionError):
        store.remembered("key", lambda: 1 / 0)
    assert [store.remembered("key", lambda: 1), store.remembered("key", lambda: 2)] == [1, 1]


def test_peers_are_built_once_and_a_wrong_build_is_a_fault(toolchain_present, tmp_path, monkeypatch):
    (tmp_path / "main.c").write_text("#include <stdio.h>\nint main(void) { return puts(WORD) < 0; }\n")
    monkeypatch.setattr(store, "CACHE", tmp_path / "cache")
    monkeypatch.setattr(builds, "_libraries", builds._libraries.__wrapped__)
    monkeypatch.setattr(download, "lay_out", lambda name: (tmp_path, ['-DWORD="right"']))
    first = builds.compare("word", Trial(suites.SMALL), tmp_path / "first")
    assert (first.fault, first.ours.printed, len(first.peers)) == ("", "right\n", 10)
    assert 0 < first.cost().ours < 100
    (tmp_path / "main.c").write_text("int main(void) { return 0; }\n")  # Only rvopt builds again.
    second = builds.compare("word", Trial(suites.SMALL), tmp_path / "second")
    assert second.peers == first.peers and second.fault.startswith("printed ''")
