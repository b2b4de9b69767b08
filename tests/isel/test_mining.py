"""From what the search finds to rules."""

import pytest

from rvopt import mine
from rvopt.isel.search.mining.generalise import Example, as_rule
from rvopt.isel.search.mining.shapes import shapes
from rvopt.isel.user_rules import file_statements
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import variables
from rvopt.verify.prove import prove


@pytest.mark.parametrize(
    ("instance", "bits", "rule"),
    [
        ("(x + 40) + 100 => x + 140", {}, "(x + #c) + #d => x + (c + d)"),
        ("x & -y => x * y", {"y": 1}, "x & (0 - y) => x * y if is_flag(y)"),
        ("64 - (x & 63) => -(x | -64)", {}, "#c - (x & #d) => 0 - (x | "),
    ],
)
def test_constants_and_facts_become_variables_and_conditions(instance, bits, rule):
    sides = as_rule(instance).at(32)
    facts = {each: Facts.extended(32, bits.get(each.name, 32), "zext") for each in variables(sides.left)}
    assert Example(sides.left, sides.right, facts).rules()[0].startswith(rule)


def test_an_accident_of_one_constant_gives_no_rule():
    sides = as_rule("lshr(x * 205, 11) => mulhu(x, 0x1999a000)").at(32)
    assert (
        Example(sides.left, sides.right, {variables(sides.left)[0]: Facts.extended(32, 8, "zext")}).rules()
        == []
    )


def test_shapes_are_distinct_and_the_same_each_time():
    regions, _ = shapes(32, 200)
    assert len(set(regions)) == 200
    assert regions == shapes(32, 200)[0]


def test_rules_mined_from_a_file_are_proved(tmp_path, monkeypatch):
    monkeypatch.setenv("RVOPT_CACHE", "")
    source, output = tmp_path / "own.ll", tmp_path / "own.rules"
    source.write_text(
        """define i32 @f(i32 %x) {
          %low = and i32 %x, 1
          %even = add i32 %x, %low
          %odd = add i32 %even, -1
          ret i32 %odd
        }"""
    )
    assert mine.main([str(source), "--march", "rv32i", "-o", str(output)]) == 0
    claims = [claim for statement in file_statements(output) for claim in statement.claims()]
    assert claims
    assert all(prove(claim.left, claim.right, claim.given).status == "proved" for claim in claims)


def test_bad_input_leaves_the_output_alone(tmp_path, capsys):
    output = tmp_path / "own.rules"
    output.write_text("kept")
    with pytest.raises(SystemExit) as stop:
        mine.main([str(tmp_path / "absent.ll"), "-o", str(output)])
    assert stop.value.code == 2
    assert "absent.ll" in capsys.readouterr().err
    assert output.read_text() == "kept"
