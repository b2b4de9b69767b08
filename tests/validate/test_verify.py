"""`rvopt compile --verify`: it proves right code, and catches faults planted in the back end."""

from __future__ import annotations

import json
from dataclasses import replace
from random import Random

import pytest

import rvopt
from rvopt import emit, passes, pipeline
from rvopt.cli import main
from rvopt.codegen.regalloc.parallel_moves import MoveSequencer
from rvopt.emit import assembler
from rvopt.errors import RefutedError
from rvopt.mir.instruction import NOTES, OPPOSITE
from rvopt.validate import compiled
from rvopt.validate.subject import Subject
from rvopt.validate.trials import random_trials

IR = """
@table = dso_local global [16 x i32] zeroinitializer, align 4
declare i32 @outside(i32, ptr)
declare void @many(i32, i32, i32, i32, i32, i32, i32, i32, i32, i64)
declare void @llvm.va_start(ptr)

define i32 @mix(i32 %a, i32 %b) {
  %d = sub i32 %a, %b
  %q = udiv i32 %d, 7
  %r = xor i32 %q, 1234
  ret i32 %r
}

define i32 @fibonacci(i32 %n, i32 %first, i32 %second) {
entry:
  br label %loop
loop:
  %i = phi i32 [ %n, %entry ], [ %j, %loop ]
  %a = phi i32 [ %first, %entry ], [ %b, %loop ]
  %b = phi i32 [ %second, %entry ], [ %a, %loop ]
  %j = sub i32 %i, 1
  %more = icmp sgt i32 %j, 0
  br i1 %more, label %loop, label %done
done:
  %r = sub i32 %a, %b
  ret i32 %r
}

define i32 @walk(ptr %p, i32 %n) {
entry:
  %local = alloca i32
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %sum = phi i32 [ 0, %entry ], [ %total, %loop ]
  %at = getelementptr i8, ptr %p, i32 %i
  %byte = load i8, ptr %at
  %wide = sext i8 %byte to i32
  store i32 %wide, ptr %local
  %got = call i32 @outside(i32 %sum, ptr %local)
  %low = and i32 %got, 15
  %cell = getelementptr i32, ptr @table, i32 %low
  store i32 %wide, ptr %cell
  %total = sub i32 %sum, %got
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret i32 %total
}

define i32 @choose(i32 %k, i32 %x, i32, i32, i32, i32, i32, i32, i32 %ninth) {
entry:
  switch i32 %k, label %other [ i32 0, label %a  i32 1, label %b  i32 2, label %c  i32 3, label %d
                                i32 4, label %a  i32 5, label %e ]
a:
  %tail = tail call i32 @outside(i32 %x, ptr null)
  ret i32 %tail
b:
  call void @many(i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 %x, i64 5000000000)
  ret i32 %ninth
c:
  store volatile i32 %x, ptr @table
  ret i32 2
d:
  %product = mul i32 %x, %ninth
  store i32 %product, ptr @table
  ret i32 %product
e:
  store i32 5, ptr @table
  ret i32 %x
other:
  ret i32 -1
}

define void @give_up(i32 %a, i32 %b) {
  %d = sub i32 %a, %b
  call i32 @outside(i32 %d, ptr null)
  unreachable
}

define i32 @variadic(i32 %n, ...) {
  %list = alloca ptr
  call void @llvm.va_start(ptr %list)
  %r = call i32 @outside(i32 %n, ptr %list)
  ret i32 %r
}
"""


def proofs(ir=IR, **settings):
    compilation = rvopt.compile_ir(ir, rvopt.Settings(**{"verify": True, "level": 1, **settings}))
    return {each["name"]: each["proof"] for each in json.loads(compilation.to_json())["functions"]}


@pytest.mark.parametrize(
    "settings",
    [
        {"march": "rv32imc", "objective": "size"},
        {"march": "rv32e", "code_model": "pic"},
        {"march": "rv64imc_zba_zbb_zicond", "code_model": "medany"},
    ],
    ids=str,
)
def test_proves_loops_calls_frames_and_tables(settings):
    found = proofs(**settings)
    assert found.pop("mix") == {"status": "proved", "method": "whole"}
    assert list(found.values()) == [{"status": "proved", "method": "passes"}] * 5, found


def test_the_status_is_in_the_assembly(capsys):
    assert main(["compile", "-e", "u32 x: x / 10", "--verify"]) == 0
    assert "# proved" in capsys.readouterr().out


def test_an_undecided_function_is_written_with_its_reason(tmp_path, capsys):
    ir = "declare void @g(ptr)\ndefine void @f(i32 %n) {\n"
    ir += "%p = alloca i8, i32 %n\ncall void @g(ptr %p)\nret void\n}"
    (tmp_path / "f.ll").write_text(ir)
    assert main(["compile", str(tmp_path / "f.ll"), "--verify", "-o", str(tmp_path / "f.s")]) == 3
    assert "# undecided: it uses alloca" in (tmp_path / "f.s").read_text()
    assert "undecided" in capsys.readouterr().err


def plant_in_encoder(monkeypatch, change):
    encode = assembler.encode
    monkeypatch.setattr(assembler, "encode", lambda row, op: encode(row, change(op)))


def plant_in_code(monkeypatch, change):
    """`change` gives each instruction's replacement, or None to drop it."""

    def faulty(function, context):
        function = frame(function, context)
        for block in function.blocks:
            block.instrs = list(filter(None, map(change, block.instrs)))
            block.terminator = change(block.terminator)
        return function

    frame = passes.MACHINE_PASSES["frame"]
    monkeypatch.setitem(passes.MACHINE_PASSES, "frame", faulty)


def swapped_operands(monkeypatch):
    plant_in_encoder(
        monkeypatch, lambda op: replace(op, sources=op.sources[::-1]) if op.name == "sub" else op
    )


def lost_immediate_bit(monkeypatch):
    plant_in_encoder(
        monkeypatch, lambda op: replace(op, immediate=op.immediate & ~8) if op.name == "andi" else op
    )


def moves_in_any_order(monkeypatch):
    sequence = MoveSequencer.sequence
    monkeypatch.setattr(
        MoveSequencer,
        "sequence",
        lambda self, moves, values: [
            each for move in moves.items() for each in sequence(self, dict([move]), values)
        ],
    )


def saved_register_not_restored(monkeypatch):
    plant_in_code(monkeypatch, lambda instr: None if (instr.name, instr.defs) == ("lw", (9,)) else instr)


def value_kept_in_a_temporary(monkeypatch):
    def moved(registers):
        return tuple(31 if register == 9 else register for register in registers)

    plant_in_code(monkeypatch, lambda instr: instr.with_operands(moved(instr.defs), moved(instr.uses)))


@pytest.mark.parametrize(
    ("plant", "function"),
    [
        (swapped_operands, "mix"),
        (swapped_operands, "fibonacci"),
        (lost_immediate_bit, "walk"),
        (moves_in_any_order, "fibonacci"),
        (saved_register_not_restored, "walk"),
        (value_kept_in_a_temporary, "walk"),
    ],
)
def test_a_planted_fault_is_refuted_and_nothing_is_written(tmp_path, monkeypatch, capsys, plant, function):
    (tmp_path / "f.ll").write_text(IR)
    plant(monkeypatch)
    words = [
        "compile",
        str(tmp_path / "f.ll"),
        "--march",
        "rv32im",
        "-O1",
        "--function",
        function,
        "--verify",
    ]
    assert main([*words, "-j1", "-o", str(tmp_path / "f.o")]) == 1
    assert f"in function '{function}': refuted" in capsys.readouterr().err
    assert not (tmp_path / "f.o").exists()


FIXED = (*NOTES, "jump", "unreachable", "ret")


def mutate(instr, random):
    if instr.name in OPPOSITE:
        return replace(instr, name=random.choice(sorted(OPPOSITE.keys() - {instr.name})))
    if isinstance(instr.immediate, int) and random.random() < 0.5:
        return replace(instr, immediate=instr.immediate ^ 4)
    if instr.defs and random.random() < 0.5:
        return replace(instr, defs=(random.randrange(8, 16),))
    return replace(instr, uses=(*instr.uses[:-1], random.randrange(8, 16))) if instr.uses else instr


@pytest.mark.parametrize("function", ["fibonacci", "walk", "choose", "give_up"])
def test_no_change_is_proved_that_a_run_shows_wrong(monkeypatch, function):
    monkeypatch.setenv("RVOPT_CACHE", "")
    random, assemble, subjects, wrong = Random(0), pipeline.assemble, [], 0

    def mutated(machine, *rest):
        places = [(x, at) for x in machine.blocks for at, each in enumerate(x.code) if each.name not in FIXED]
        block, index = random.choice(places)
        code = block.code
        code[index] = mutate(code[index], random)
        *block.instrs, block.terminator = code
        return assemble(machine, *rest)

    def noted(*given, **named):
        subjects.append(Subject(*given, **named))
        return subjects[-1]

    monkeypatch.setattr(pipeline, "assemble", mutated)
    monkeypatch.setattr(compiled, "Subject", noted)
    monkeypatch.setattr(compiled, "random_trials", lambda *_: None)
    for _ in range(8):
        proof = proofs(march="rv32im", functions=[function])[function]
        found = random_trials(subjects[-1], 6)
        assert proof["status"] != "proved" or not found, found
        wrong += bool(found)
    assert wrong


def test_a_wrong_argument_of_a_call_that_never_returns_is_not_proved(monkeypatch):
    swapped_operands(monkeypatch)
    monkeypatch.setattr(compiled, "random_trials", lambda *_: None)
    assert "could not prove an argument" in proofs(march="rv32im", functions=["give_up"])["give_up"]["reason"]


@pytest.mark.parametrize(
    ("body", "right", "wrong", "what"),
    [
        ("%v = load i32, ptr %p, align 1\nstore i32 %v, ptr %q", "align 1", "align 4", "is misaligned"),
        ("call void @llvm.memmove(ptr %p, ptr %q, i32 200, i1 false)", "memmove", "memcpy", "memcpy overlap"),
    ],
)
def test_unsafe_code_is_refuted(monkeypatch, body, right, wrong, what):
    ir = f"define void @f(ptr %p, ptr %q) {{\n{body}\nret void\n}}"
    for text in (ir, ir.replace(right, wrong)):
        assert proofs(text, march="rv32im")["f"] == {"status": "proved", "method": "whole"}
    monkeypatch.setenv("RVOPT_CACHE", "")
    other = rvopt.compile_ir(ir.replace(right, wrong), rvopt.Settings(march="rv32im", level=1)).to_object()
    monkeypatch.setattr(emit, "write_object", lambda *_: other)
    with pytest.raises(RefutedError, match=what):
        proofs(ir, march="rv32im")


def test_a_routine_that_the_module_defines_is_not_taken_for_libgccs():
    ir = "define i32 @__mulsi3(i32 %a, i32 %b) {\n%r = mul i32 %a, %b\nret i32 %r\n}"
    assert proofs(ir, march="rv32i")["__mulsi3"].get("method") != "whole"
