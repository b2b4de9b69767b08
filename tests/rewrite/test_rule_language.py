import pytest

import rvopt
from rvopt.frontend.expression import parse_expression
from rvopt.isel.user_rules import file_rules
from rvopt.rewrite.errors import InputError
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.rule import parse_rules
from rvopt.rewrite.term import signed


def value_of(text, *arguments):
    function = parse_expression(text, 32)
    result = function.blocks[0].terminator.values[0].term
    values = {
        p.term: value % 2**p.term.width for p, value in zip(function.parameters, arguments, strict=True)
    }
    return signed(evaluate(result, values), result.width), result.width


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ("1 + 2 * 3 << 1", (), (14, 32)),
        ("x - y - 1", (10, 3), (6, 32)),
        ("x & 6 == 6", (3,), (1, 32)),
        ("x ? 1 : y ? 2 : 3", (0, 0), (3, 32)),
        ("-x * ~y + !x", (2, 0), (2, 32)),
        ("x / 2 + (x >> 1) + (x < 0)", (-3,), (-2, 32)),
        ("u32 x: x / 2 + (x < 0)", (-2,), (0x7FFFFFFF, 32)),
        ("u32 x, i16 y: x / 10 + y", (100, -1), (9, 32)),
        ("i16 y, u32 x: x % 10 + y", (-1, 13), (2, 32)),
        ("u8 x: x + 1", (255,), (0, 8)),
        ("u8 x: x + 256", (255,), (511, 16)),
        ("x + 0x100000000", (-1,), (0xFFFFFFFF, 64)),
        ("U8 x: ZEXT32(x) * 0X101", (255,), (0xFFFF, 32)),
        ("x && y || 0", (4, 2), (1, 32)),
        ("größe + 1", (1,), (2, 32)),
        ("(" * 5000 + "x" + " + 1)" * 5000, (0,), (5000, 32)),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_expression_means_what_the_manual_says(text, arguments, expected):
    assert value_of(text, *arguments) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not the end"),
        ("x +", "not the end"),
        ("(x", "')'"),
        ("x y", "an operator, not 'y'"),
        ("x ? y", "':'"),
        ("x, y", "not ','"),
        ("10u", "not a number"),
        ("popcnt(x)", "did you mean popcount"),
        ("umin(x)", "takes 2 operands"),
        ("f32 x: x", "not a type"),
        ("u8 x, u8 x: x", "twice"),
        ("u2000 x: x", "1 to 1024"),
        ("zext(x)", "give a width"),
        ("#c + 1", "only a rule"),
        ("rv.add(x, y)", "cannot be used"),
        ("x" + "+x" * 200_000, "more than"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_expression_names_its_cause(text, cause):
    with pytest.raises(InputError, match=r"^expression: ") as caught:
        parse_expression(text, 32)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rule a: x >> 1 => x", "write lshr(a, b) or ashr(a, b)"),
        ("rule a: x + 1", "expected 'rule NAME"),
        ("rule a: x + 1 => y", "'y' does not occur on the left"),
        ("rule a: x + y => rv.addi(x, y)", "must be a constant"),
        ("rule a: x + y => rv.addd(x, y)", "did you mean rv.add"),
        ("rule a: x + y => rv.add(x)", "takes (rs1, rs2)"),
        ("rule a: i8(x) + i16(y) => x", "well typed at no width"),
        ("rule a: x + y => x if zeros(x * y) == 0", "parts of the left side"),
        ("expand a: x + 0 => x", "starts with 'rule' or 'define'"),
    ],
)
def test_a_bad_rule_names_its_line_and_cause(tmp_path, text, cause):
    path = tmp_path / "mine.rules"
    path.write_text(f"# A comment.\n{text}\n")
    with pytest.raises(InputError, match=r"mine\.rules:2: ") as caught:
        file_rules(path)
    assert cause in str(caught.value)


def test_a_rule_stands_only_where_its_numbers_fit():
    (rule,) = parse_rules("rule a: x & 0xffff => x if ult(x, 65535)", "", {})
    assert [widths for widths, _ in rule.instances((8, 16, 32))] == [(32,), (16,)]


def test_a_file_from_windows_reads_like_a_clean_one(tmp_path):
    text = "define twice(v) = v + v\nrule a: twice(x) & #c  # why\n  <=> x << 1 & c\n"
    (tmp_path / "clean.rules").write_text(text)
    (tmp_path / "saved.rules").write_text(text.replace("rule", "RULE"), encoding="utf-8-sig", newline="\r\n")
    clean, saved = (file_rules(tmp_path / name)[0].at(32) for name in ("clean.rules", "saved.rules"))
    assert clean == saved
    assert str(clean.left) == "(x + x) & #c"


def test_a_two_way_rule_binds_its_constants_on_either_side():
    forward, back = parse_rules("rule a: (x + #c) + y <=> (x + y) + c", "", {})
    assert (back.at(32).left, back.at(32).right) == (forward.at(32).right, forward.at(32).left)


def test_a_users_rule_is_used_and_a_useless_one_is_named(tmp_path):
    path = tmp_path / "mine.rules"
    path.write_text(
        "rule parity-of-square: zext(trunc1(x * x + x)) => 0\n"
        "rule product: (x + y) * (x - y) + y * y => x * x\n"
        "rule anything: x => x + 0\n"
    )
    settings = rvopt.Settings(march="rv32im", level=1, rules=[path])
    compilation = rvopt.compile_expression("(x + y) * (x - y) + y * y", settings)
    assert rvopt.compile_expression("x * x + x & 1", settings).functions[0].instructions == (
        "li a0, 0",
        "ret",
    )
    assert compilation.functions[0].instructions == ("mul a0, a0, a0", "ret")
    assert [warning.split(": ")[2].split()[1] for warning in compilation.warnings] == ["anything"]
