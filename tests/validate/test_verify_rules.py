"""`rvopt verify-rules`, and the proof of a user's rules before use."""

from __future__ import annotations

import json
from pathlib import Path
from random import Random

import pytest

import rvopt
from rvopt.cli import main
from rvopt.isel.obligations import builtin_statements
from rvopt.rewrite.claim import Claim, Statement
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.term import Term, mask, postorder, substitute, variables
from rvopt.validate import rules
from tests.support import tools

RULES = Path(__file__).with_name("rules")
CUSTOM = tools.ROOT / "benchmarks/corpus/rules/custom.toml"


def run(capsys, *words):
    status = main(["verify-rules", "-j1", *map(str, words)])
    return status, capsys.readouterr()


def test_proves_the_right_rules(capsys):
    status, printed = run(capsys, RULES / "right.rules")
    assert status == 0
    assert printed.out.split() == [str(RULES / "right.rules"), "8", "proved", "total", "8", "proved"]


def test_refutes_each_wrong_rule_with_values(capsys):
    status, printed = run(capsys, RULES / "wrong.rules", "--json")
    found = {each["name"]: each for each in json.loads(printed.out)["rules"]}
    assert status == 1
    assert [each["status"] for each in found.values()] == ["refuted"] * 8
    ones = hex(mask(int(found["self-quotient"]["widths"][0].split()[0])))
    assert found["self-quotient"]["line"] == 13
    assert found["self-quotient"]["counterexample"] == {"values": {"x": "0x0"}, "left": ones, "right": "0x1"}


def test_a_rule_that_is_wrong_at_one_width_is_refuted_there(tmp_path):
    (tmp_path / "a.rules").write_text("rule sign: lshr(x, 31) => slt(x, 0)\n")
    (proof,) = rvopt.verify_rules([tmp_path / "a.rules"])
    assert (proof.status, proof.widths) == ("refuted", ("64 bits",))
    assert proof.left == proof.values["x"] >> 31 != proof.right


def test_a_condition_that_never_holds_is_reported(tmp_path, capsys):
    text = "rule never: x + #c => x if ult(c, 4) && ult(9, c)\n"
    text += "rule once: x & #c => x if c == 255 && width == 8\n"
    (tmp_path / "a.rules").write_text(text)
    status, printed = run(capsys, tmp_path / "a.rules")
    assert status == 2
    assert "a.rules:1: rule never never applies" in printed.out
    assert "1 proved, 1 vacuous" in printed.out


def test_an_undecided_rule_is_neither_proved_nor_used(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(rules, "_EFFORT", 0)
    (tmp_path / "a.rules").write_text("rule lowest: x & -x => x ^ x & x - 1\n")
    assert run(capsys, tmp_path / "a.rules")[0] == 3
    with pytest.raises(rvopt.UndecidedError, match="rule lowest is undecided"):
        rules.proved_rules(tmp_path / "a.rules", ())


def test_a_refuted_rule_stops_a_compile(capsys):
    assert main(["compile", "-e", "x - y", "--rules", str(RULES / "wrong.rules")]) == 1
    assert "rule sub-commutes is refuted" in capsys.readouterr().err


def test_rules_may_name_declared_instructions(tmp_path, capsys):
    (tmp_path / "a.rules").write_text(
        "rule right: umax(x, y) => rv.larger(y, x)\nrule wrong: smax(x, y) => rv.larger(x, y)\n"
    )
    status, printed = run(capsys, tmp_path / "a.rules", "--isa", CUSTOM, "--json")
    found = {each["name"]: each["status"] for each in json.loads(printed.out)["rules"]}
    assert status == 1
    assert found == {"larger": "proved", "index4": "proved", "right": "proved", "wrong": "refuted"}
    assert run(capsys, tmp_path / "a.rules")[0] == 2


SWAPS = {"add": "sub", "sub": "add", "and": "or", "or": "xor", "xor": "or", "lshr": "ashr", "ashr": "lshr"}
SWAPS |= {
    "ult": "slt",
    "slt": "ult",
    "udiv": "sdiv",
    "mulhu": "mulhs",
    "smin": "umin",
    "shl": "lshr",
    "mul": "add",
}


def mutated(claim: Claim, random: Random) -> Claim | None:
    """With one operator or constant of the right side changed, or without its condition."""
    parts = [term for term in postorder([claim.right]) if term.op in SWAPS or term.is_const]
    if not parts or (not claim.given.is_const and random.random() < 0.3):
        return (
            None
            if claim.given.is_const
            else Claim(claim.left, claim.right, claim.given.like(1), claim.widths)
        )
    part = random.choice(parts)
    other = part.like(part.value + 1) if part.is_const else Term(SWAPS[part.op], part.width, part.args)
    return Claim(claim.left, substitute(claim.right, {part: other}), claim.given, claim.widths)


def test_mutated_built_in_rules_are_refuted():
    random, statuses = Random(1), []
    for statement in random.sample(builtin_statements(), 120):
        claim = mutated(statement.claims()[-1], random)
        if claim is None:
            continue
        proof = rules.prove_statement(
            Statement(statement.name, statement.file, 0, lambda claim=claim: [claim])
        )
        statuses.append(proof.status)
        # A mutation may leave a rule true. Where the prover says so, no values may show otherwise.
        inputs = variables(claim.left, claim.right, claim.given)
        program = Program([claim.left, claim.right, claim.given], inputs)
        for _ in range(200 * (proof.status != "refuted")):
            values = [
                random.getrandbits(random.randint(1, each.width)) * random.choice((1, -1)) & mask(each.width)
                for each in inputs
            ]
            left, right, given = program(*values)
            assert left == right or not given, statement.name
    assert "undecided" not in statuses
    assert statuses.count("refuted") > 0.8 * len(statuses) > 50
