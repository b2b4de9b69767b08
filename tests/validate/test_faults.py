"""A fault that is planted in the compiler is never proved. Random trials are off: the proofs must find it."""

from __future__ import annotations

from dataclasses import replace

import pytest

import rvopt
from rvopt import emit, passes, pipeline
from rvopt.emit import inline_assembly
from rvopt.errors import RefutedError
from rvopt.ir.effects import Store
from rvopt.ir.function import Block, Branch, Edge, Jump, Return
from rvopt.ir.module import Address
from rvopt.lower import atomics, build_mir
from rvopt.rewrite.term import compare
from rvopt.validate import compiled
from rvopt.validate.chain import Chain
from rvopt.validate.proof import UnprovedError
from rvopt.validate.trials import random_trials
from tests.support import tools
from tests.validate.test_verify import plant_in_code, plant_in_encoder, proofs

LOOP = """
declare i32 @next(i32)
define void @f(ptr %p, i32 %n) sspreq {
entry:
  br label %loop
loop:
  %x = phi i32 [ %n, %entry ], [ %y, %loop ]
  %y = call i32 @next(i32 %x)
  %z = xor i32 %y, 1234
  store i32 %z, ptr %p
  %more = icmp ne i32 %y, 0
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""
DATA = """
@first = dso_local global i32 7, align 4
@second = dso_local global i32 9, align 4
@table = dso_local constant [2 x ptr] [ptr @second, ptr getelementptr (i8, ptr @outside, i32 4)], align 16
@outside = external global i64
@other = dso_local alias i8, getelementptr (i8, ptr @table, i32 4)
define i32 @f() {
  %x = load i32, ptr @first
  %y = load i32, ptr @second
  %sum = add i32 %x, %y
  ret i32 %sum
}
"""


@pytest.fixture(autouse=True)
def no_trials(monkeypatch):
    monkeypatch.setattr(compiled, "random_trials", lambda *_: None)


def outcome(ir=LOOP, **settings):
    """Its method, or else why it is not proved."""
    try:
        proof = proofs(ir, **{"march": "rv32imac", **settings})["f"]
    except RefutedError:
        return "refuted"
    return proof["method"] if proof["status"] == "proved" else f"undecided: {proof['reason']}"


def is_proved(ir=LOOP, **settings):
    return outcome(ir, **settings) in ("whole", "passes")


def after(monkeypatch, owner, name, change):
    """`owner` is a module, or a table of passes."""
    is_table = isinstance(owner, dict)
    own = owner[name] if is_table else getattr(owner, name)
    (monkeypatch.setitem if is_table else monkeypatch.setattr)(
        owner, name, lambda *given: change(own(*given))
    )


def with_rare_wrong_store(function):
    def changed(effect):
        if not isinstance(effect, Store) or effect.volatile:
            return effect
        return replace(effect, value=effect.value + compare("eq", effect.value, 0x5EC2E7, 32))

    blocks = {x: replace(y, effects=tuple(map(changed, y.effects))) for x, y in function.blocks.items()}
    return replace(function, blocks=blocks)


def with_wrong_immediate(function):
    for block in function.blocks:
        block.instrs = [replace(x, immediate=1235) if x.immediate == 1234 else x for x in block.instrs]
    return function


def test_without_a_fault_it_is_proved():
    assert (outcome(), outcome(objective="size"), outcome(DATA)) == ("passes", "passes", "whole")


@pytest.mark.parametrize("name", passes.IR_PASSES)
def test_in_an_ir_pass(monkeypatch, name):
    after(monkeypatch, passes.IR_PASSES, name, with_rare_wrong_store)
    assert "the value that is stored" in outcome()


def test_in_selection(monkeypatch):
    after(
        monkeypatch,
        passes,
        "select_instructions",
        lambda x: replace(x, function=with_wrong_immediate(x.function)),
    )
    assert "the value that is stored" in outcome()


@pytest.mark.parametrize("name", passes.MACHINE_PASSES)
def test_in_a_machine_pass(monkeypatch, name):
    after(monkeypatch, passes.MACHINE_PASSES, name, with_wrong_immediate)
    assert "the value that is stored" in outcome()


@pytest.mark.parametrize("name", passes.MODULE_PASSES)
def test_in_a_module_pass(monkeypatch, name):
    def faulty(module, own=passes.MODULE_PASSES[name]):
        own(module)
        module.functions = list(map(with_wrong_immediate, module.functions))

    monkeypatch.setitem(passes.MODULE_PASSES, name, faulty)
    assert "the value that is stored" in outcome(objective="size")


def test_in_the_assembler(monkeypatch):
    plant_in_encoder(monkeypatch, lambda op: replace(op, immediate=1235) if op.name == "xori" else op)
    assert "the value that is stored" in outcome()


@pytest.mark.parametrize(("right", "wrong"), [(b"\x25\x4d", b"\x35\x4d"), (b"next\0", b"nexu\0")])
def test_in_the_object_writer(monkeypatch, right, wrong):
    """The first is the upper half of an xori on a0."""
    after(monkeypatch, emit, "write_object", lambda contents: contents.replace(right, wrong))
    assert not is_proved()


def test_a_stack_guard_that_is_not_checked(monkeypatch):
    def unchecked(function):
        last = max(function.blocks)
        ends = {
            label: replace(block, terminator=Jump(block.terminator.then))
            for label, block in function.blocks.items()
            if isinstance(block.terminator, Branch) and block.terminator.then.target == last
        }
        return replace(function, blocks=function.blocks | ends)

    after(monkeypatch, passes.IR_PASSES, "stack-protector", unchecked)
    assert not is_proved()


@pytest.mark.parametrize("lost", ["lw", "flw", "fscsr"])
def test_an_interrupt_handler_that_does_not_restore_a_register(monkeypatch, lost):
    ir = 'declare void @g()\ndefine void @f() "interrupt"="machine" {\ncall void @g()\nret void\n}'
    assert is_proved(ir, march="rv32imf")
    monkeypatch.setenv("RVOPT_CACHE", "")
    plant_in_code(monkeypatch, lambda x: None if x.name == lost and x.defs in ((), (31,), (63,)) else x)
    assert "is kept" in outcome(ir, march="rv32imf")


@pytest.mark.parametrize("model", ["thread_local", "thread_local(initialexec)"])
def test_a_thread_local_is_not_refuted_for_want_of_a_proof(monkeypatch, model):
    def give_up(*_):
        raise UnprovedError("no proof")

    monkeypatch.setattr(compiled, "random_trials", random_trials)
    monkeypatch.setattr(Chain, "prove_code", give_up)
    ir = f"@x = external {model} global i32\n" + function_of("%r = load i32, ptr @x")
    assert outcome(ir, code_model="pic") == "undecided: no proof"


def changed_data(name, **changes):
    return lambda module: replace(
        module, data=tuple(replace(each, **changes) if each.name == name else each for each in module.data)
    )


def changed_symbol(name, **changes):
    return lambda x: replace(x, symbols=x.symbols | {name: replace(x.symbols[name], **changes)})


def moved_alias(name, offset):
    return lambda x: replace(
        x, aliases=tuple(replace(y, offset=offset) if y.name == name else y for y in x.aliases)
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (changed_data("merged.first", contents=(b"\7\0\0\0\x08\0\0\0",)), "'second' has other bytes"),
        (changed_data("merged.first", constant=True), "cannot be written"),
        (changed_data("table", constant=False), "'table' can be written"),
        (changed_data("table", contents=(Address("first", 0, 4), Address("outside", 4, 4))), "of 'second'"),
        (changed_data("table", contents=(Address("second", 0, 4), Address("outside", 0, 4))), "of 'outside'"),
        (changed_data("table", contents=(Address("second", 0, 4),)), "another size"),
        (changed_symbol("table", align=4), "misaligned"),
        (changed_symbol("table", binding="weak"), "another binding"),
        (moved_alias("second", 0), "'second' does not lie where"),
        (moved_alias("other", 0), "'other' does not lie where"),
    ],
)
def test_in_the_data_that_is_written(monkeypatch, change, reason):
    write = emit.write_object
    monkeypatch.setattr(emit, "write_object", lambda module, *rest: write(change(module), *rest))
    assert reason in outcome(DATA)


def test_in_the_merging_of_variables(monkeypatch):
    after(monkeypatch, pipeline, "with_merged_globals", changed_data("merged.first", contents=(8,)))
    assert "'first' has other bytes" in outcome(DATA)


def test_wrong_data_is_reported_where_there_is_no_function(monkeypatch):
    after(monkeypatch, emit, "write_object", lambda contents: contents.replace(b"right", b"wrong"))
    made = rvopt.compile_ir('@x = global [5 x i8] c"right"', rvopt.Settings(verify=True))
    assert made.proof_counts == {"data": 1}
    assert "'x' has other bytes" in made.warnings[0]


def function_of(body):
    return f"define i32 @f(ptr %p, i32 %x, i32 %y) {{\n{body}\nret i32 %r\n}}"


@pytest.mark.parametrize(
    ("body", "table", "key", "wrong"),
    [
        ("%r = load atomic i32, ptr %p acquire, align 4", "_FENCES", "acquire", (2, 2)),
        ("%r = atomicrmw add ptr %p, i32 %x seq_cst", "_BITS", "seq_cst", 2),
        ("%r = atomicrmw nand ptr %p, i32 %x release", "_BITS", "release", 0),
        ("%r = atomicrmw umin ptr %p, i32 %x monotonic", "_AMOS", "umin", "min"),
    ],
)
def test_in_the_mapping_of_atomics(monkeypatch, body, table, key, wrong):
    assert is_proved(function_of(body))
    monkeypatch.setenv("RVOPT_CACHE", "")
    monkeypatch.setitem(getattr(atomics, table), key, wrong)
    assert not is_proved(function_of(body))


def test_a_loop_of_lr_and_sc_that_overwrites_its_operand(monkeypatch):
    def overlapping(instr):
        return (
            instr.with_operands((instr.defs[0], instr.uses[2]), instr.uses)
            if "cmpxchg" in instr.name
            else instr
        )

    plant_in_code(monkeypatch, overlapping)
    assert not is_proved(function_of("%r = atomicrmw nand ptr %p, i32 %x release"))


@pytest.mark.parametrize(
    ("constraints", "change"),
    [
        ("=&r,r,r", lambda x: replace(x, results=(replace(x.results[0], is_early=False),))),
        ("=r,r,0", lambda x: replace(x, operands=(x.operands[0], x.operands[0]))),
        ("={t0},r,r", lambda x: replace(x, results=(replace(x.results[0], register=None),))),
        ("=r,r,r,~{a1}", lambda x: replace(x, clobbers=())),
        ("=r,r,r,~{s1}", lambda x: replace(x, clobbers=())),
    ],
)
def test_in_the_constraints_of_a_statement(monkeypatch, constraints, change):
    tools.tool("clang")
    call = f'%r = call i32 asm "sub $0, $1, $2", "{constraints}"(i32 %x, i32 %y)'
    ir = f"define i32 @f(i32 %x, i32 %y) {{\n{call}\nret i32 %r\n}}"
    assert is_proved(ir)
    monkeypatch.setenv("RVOPT_CACHE", "")
    own = build_mir.assembly_instruction
    monkeypatch.setattr(build_mir, "assembly_instruction", lambda first, *rest: own(change(first), *rest))
    assert not is_proved(ir)


def test_in_the_text_of_a_statement(monkeypatch):
    tools.tool("clang")
    monkeypatch.setattr(inline_assembly, "REGISTER_NAMES", ["a5"] * 32)
    assert "lacks the source's text" in outcome(function_of('%r = call i32 asm "neg $0, $1", "=r,r"(i32 %x)'))


def with_a_branch_on_data(function):
    """Both ways give the same result."""
    ((label, block),) = function.blocks.items()
    (result,), x = block.terminator.values, function.parameters[1].term
    shortcut = Return((replace(result, term=x.like(0)),))
    test = Branch(compare("eq", x, 0, 32), Edge(label + 101), Edge(label + 102))
    blocks = {label: Block((), (), test), label + 101: Block((), (), shortcut), label + 102: block}
    return replace(function, blocks=blocks)


@pytest.mark.parametrize("name", ["legalize-types", "split-edges"])
def test_a_branch_that_leaks(monkeypatch, name):
    ir = function_of("%r = mul i32 %x, %y")
    assert is_proved(ir, constant_time=True)
    monkeypatch.setenv("RVOPT_CACHE", "")
    after(monkeypatch, passes.IR_PASSES, name, with_a_branch_on_data)
    assert is_proved(ir)
    assert "a branch may depend on data" in outcome(ir, constant_time=True)


@pytest.mark.parametrize("result", [0, 31], ids=["to x0", "dead"])
def test_a_multiplication_that_leaks(monkeypatch, result):
    def with_a_product(function):
        instrs = function.blocks[0].instrs
        instrs.insert(0, replace(next(x for x in instrs if x.name == "mul"), defs=(result,), uses=(10, 11)))
        return function

    ir = function_of("%r = mul i32 %x, %y")
    after(monkeypatch, passes.MACHINE_PASSES, "align-targets", with_a_product)
    assert is_proved(ir)
    assert "an operand of a multiplication" in outcome(ir, constant_time=True)


def test_a_division_on_a_path_that_had_none(monkeypatch):
    def hoisted(function):
        division = next(x for block in function.blocks for x in block.instrs if x.name == "divu")
        function.blocks[0].instrs.insert(0, replace(division, defs=(31,), uses=(11, 12)))
        return function

    ir = """define void @f(ptr %p, i32 %x, i32 %y) {
      %skips = icmp eq ptr %p, null
      br i1 %skips, label %done, label %divide
    divide:
      %r = udiv i32 %x, %y
      store i32 %r, ptr %p
      br label %done
    done:
      ret void
    }"""
    after(monkeypatch, passes.MACHINE_PASSES, "align-targets", hoisted)
    assert is_proved(ir)
    assert not is_proved(ir, constant_time=True)


def test_a_fixed_loop_is_proved_only_if_nothing_in_it_leaks(monkeypatch):
    ir = "define i8 @f(i8 %x, i8 %y) {\n%r = mul i8 %x, %y\nret i8 %r\n}"
    assert is_proved(ir, march="rv32i", level=2, constant_time=True)
    monkeypatch.setenv("RVOPT_CACHE", "")
    leaking = rvopt.compile_ir(ir, rvopt.Settings(march="rv32i", level=1)).to_object()  # It calls __mulsi3.
    monkeypatch.setattr(emit, "write_object", lambda *_: leaking)
    assert "whose time may depend on data" in outcome(ir, march="rv32i", constant_time=True)
