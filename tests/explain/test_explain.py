"""`--explain` tells how the code was found, and does not change it."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import rvopt
from rvopt.cli import main
from tests.support import tools

LOOP = """define i32 @f(ptr %p, i32 %n) {
  br label %loop
loop:
  %i = phi i32 [0, %0], [%next, %loop]
  %sum = phi i32 [1, %0], [%more, %loop]
  %at = getelementptr [3 x i32], ptr %p, i32 %i, i32 1
  %x = load i32, ptr %at
  %q = urem i32 %x, 10
  %scaled = mul i32 %sum, 33
  %more = xor i32 %scaled, %q
  %next = add i32 %i, 1
  %again = icmp ult i32 %next, %n
  br i1 %again, label %loop, label %end
end:
  ret i32 %more
}"""
LONG = "u32 x, u32 y: " + " ^ ".join(f"(x * {n} + y >> {n % 7})" for n in range(3, 40, 2))


def explained(expression, **settings):
    result = rvopt.compile_expression(expression, rvopt.Settings(explain=True, **settings))
    return result.functions[0].explanation


def rules(lines):
    return [line.split()[0] for line in lines if line.startswith("  ")]


def test_the_steps_lead_from_the_source_to_the_instructions():
    lines = explained("x * 10 + y", march="rv32im_zba", level=3)
    assert lines[0] == "cost in cycles: 5 at -O0, 2 as selected, 2 as emitted"
    assert re.fullmatch(r"source: e\d+ = \(x \* 10\) \+ y", lines[1])
    assert {"mul-by-constant", "sh2add", "sh1add"} <= set(rules(lines))
    assert "mul" not in rules(lines)
    assert lines[-1].startswith("proved minimal")


def test_a_users_rule_is_named_only_where_it_led_to_the_code(tmp_path):
    path = tmp_path / "mine.rules"
    path.write_text(
        "rule helps: umax(x & y, z) ^ umin(x & y, z) ^ (x & y) => z\nrule idle: x ^ y => (x | y) ^ (x & y)\n"
    )
    names = rules(explained("(umax(x & y, z) ^ umin(x & y, z) ^ (x & y)) + y", rules=[path], level=1))
    assert "helps" in names
    assert "idle" not in names


def test_minimal_is_claimed_only_where_it_was_proved():
    assert explained("u32 x: x % 7", march="rv32im_zba", level=3)[-1].startswith("not proved minimal: ")
    assert not any("minimal" in line for line in explained("x + y"))


def test_the_ending_says_saturated_or_names_the_budget():
    assert "nodes; stopped at the lower bound" in explained("x + y", level=1)[-1]
    assert "nodes; saturated" in explained("x + (y ^ z)", level=1)[-1]
    assert re.search(r"stopped by the budget of \d+ \w", explained("~(~x & ~y) - (x & z) + y * z")[-2])


def test_a_long_function_has_its_rules_counted():
    lines = explained(LONG, level=1)
    assert lines[1] == f"rules: {sum(map(int, rules(lines)))} steps"


@pytest.mark.parametrize(
    ("compile_it", "text", "march"),
    [(rvopt.compile_ir, LOOP, "rv64imc_zba"), (rvopt.compile_expression, LONG, "rv32im")],
    ids=["loop", "long"],
)
def test_explaining_does_not_change_the_code(compile_it, text, march):
    plain, told = (
        compile_it(text, rvopt.Settings(march=march, level=1, explain=each)) for each in (False, True)
    )
    assert told.to_object() == plain.to_object()
    assert "# cost in cycles" in told.to_assembly()


def test_the_drawing_marks_the_chosen_nodes_and_keeps_names_as_text(tmp_path):
    name = r"<b>&amp;\N"
    text = 'define i32 @"<b>&amp;\\5CN"(i32 %"<x>", i32 %y) {\n'
    text += ' %a = shl i32 %"<x>", 2\n %r = add i32 %a, %y\n ret i32 %r\n}'
    source, drawing = Path(tmp_path, "f.ll"), Path(tmp_path, "f.dot")
    source.write_text(text)
    assert main(["compile", str(source), "--march", "rv32im_zba", "-j1", "-o", str(drawing)]) == 0
    assert re.findall(r'#8fd694"><b>([\w.]+)', drawing.read_text()) == ["rv.sh2add"]
    texts = [each.text for each in ElementTree.fromstring(tools.run("dot", "-Tsvg", drawing)).iter()]
    assert name in texts
    assert any("<x>" in each for each in texts if each)
