"""What lowering's decisions look like in the finished code, and what it refuses."""

import pytest

import rvopt
from rvopt.isel.riscv.target import parse_target
from tests.support import tools


def compiled(ir, march="rv32im", **settings):
    return rvopt.compile_ir(ir, rvopt.Settings(march=march, level=1, **settings))


def mnemonics(ir, march="rv32im", **settings):
    return [line.split()[0] for line in compiled(ir, march, **settings).functions[0].instructions]


@pytest.mark.parametrize(
    ("narrow", "extension", "load"),
    [
        ("i8", "sext", "lb"),
        ("i8", "zext", "lbu"),
        ("i16", "sext", "lh"),
        ("i32", "sext", "lw"),
        ("i32", "zext", "lwu"),
    ],
)
def test_a_load_extends_as_its_user_wants(narrow, extension, load):
    ir = f"""define i64 @f(ptr %p) {{
      %v = load {narrow}, ptr %p
      %w = {extension} {narrow} %v to i64
      ret i64 %w }}"""
    assert mnemonics(ir, "rv64im") == [load, "ret"]


def test_no_access_is_wider_than_its_alignment():
    names = mnemonics("define i32 @f(ptr %p) { %v = load i32, ptr %p, align 2\n ret i32 %v }")
    assert [name for name in names if name.startswith("l")] == ["lhu", "lhu"]


def test_volatile_loads_stay_whole_and_stay():
    ir = """define zeroext i8 @f(ptr %p) {
      %unused = load volatile i32, ptr %p
      %v = load volatile i32, ptr %p
      %b = trunc i32 %v to i8
      ret i8 %b }"""
    assert mnemonics(ir)[:2] == ["lw", "lw"]


def test_a_load_and_a_store_share_a_symbols_upper_part():
    ir = """@g = global i32 0
      define void @f(i32 %x) {
        %v = load i32, ptr @g
        %s = add i32 %v, %x
        store i32 %s, ptr @g
        ret void }"""
    assert mnemonics(ir) == ["lui", "lw", "add", "sw", "ret"]


def test_far_members_share_a_base():
    ir = """define void @f(ptr %p) {
      %a = getelementptr i8, ptr %p, i32 70000
      %b = getelementptr i8, ptr %p, i32 70008
      store i32 0, ptr %a
      store i32 0, ptr %b
      ret void }"""
    assert mnemonics(ir) == ["lui", "add", "sw", "sw", "ret"]


def test_a_call_before_a_shared_return_is_a_jump():
    ir = """declare i32 @g(i32)
      define i32 @f(i32 %x) {
        %c = icmp eq i32 %x, 0
        br i1 %c, label %out, label %call
      call:
        %r = tail call i32 @g(i32 %x)
        br label %out
      out:
        %v = phi i32 [7, %0], [%r, %call]
        ret i32 %v }"""
    assert "tail" in mnemonics(ir)
    assert "tail" not in mnemonics(ir.replace("tail call", "call"))


@pytest.mark.parametrize("name", ["add", "addi", "mul"])
def test_a_callee_named_like_an_instruction_keeps_the_frame(name):
    ir = f"""declare i32 @{name}(ptr)
      define i32 @f(i32 %x, i32 %y) {{
        %p = alloca i32
        %s = add i32 %x, %y
        %t = add i32 %s, 5
        %v = mul i32 %t, %y
        store i32 %v, ptr %p
        %r = call i32 @{name}(ptr %p)
        ret i32 %r }}"""
    assert "tail" not in mnemonics(ir)


def test_a_bool_that_may_be_poison_is_masked():
    ir = """define zeroext i1 @f(i8 %byte, i1 zeroext %c) {
      %p = alloca i8
      store volatile i8 %byte, ptr %p
      %v = load i8, ptr %p, !range !{i8 0, i8 2}
      %t = trunc nuw i8 %v to i1
      %r = select i1 %c, i1 true, i1 %t
      ret i1 %r }"""
    assert tools.call(compiled(ir).to_binary(), parse_target("rv32im"), [[0xFE, 1]])[0][0] == 1
    assert "andi" not in mnemonics(ir.replace("2}", "2}, !noundef !{}"))


def test_lp64e_aligns_a_variadic_pair():
    ir = "declare void @g(i64, ...)\n define void @f() { call void (i64, ...) @g(i64 1, i128 2)\n ret void }"
    assert "li a2, 2" in compiled(ir, "rv64em", mabi="lp64e").functions[0].instructions


def test_a_function_that_never_returns_still_takes_the_result_pointer():
    ir = "define i128 @f(ptr %p) { store volatile i32 0, ptr %p\n unreachable }"
    assert compiled(ir).functions[0].instructions[0].endswith("(a1)")


def test_the_return_address_and_the_frame_address():
    ir = """define i32 @f() {
      %r = call ptr @llvm.returnaddress(i32 0)
      %f = call ptr @llvm.frameaddress.p0(i32 0)
      %a = ptrtoint ptr %r to i32
      %b = ptrtoint ptr %f to i32
      %s = add i32 %a, %b
      ret i32 %s }"""
    ((result, _),) = tools.call(compiled(ir).to_binary(), parse_target("rv32im"), [[0]])
    assert result == tools.STOP + tools.STACK_TOP


def test_constant_time_selects_and_wide_shifts_have_no_branch():
    ir = """define i64 @f(i64 %x, i64 %y, i64 %n) {
      %c = icmp ult i64 %x, %y
      %s = shl i64 %x, %n
      %v = select i1 %c, i64 %s, i64 %y
      ret i64 %v }"""
    assert not [name for name in mnemonics(ir, constant_time=True) if name.startswith(("b", "j"))]


@pytest.mark.parametrize(("march", "operation"), [("rv32i", "mul i32"), ("rv32im", "udiv i64")])
def test_constant_time_calls_no_routine_that_branches(march, operation):
    kind = operation.split()[1]
    ir = f"define {kind} @f({kind} %x, {kind} %y) {{ %v = {operation} %x, %y\n ret {kind} %v }}"
    assert "call" in mnemonics(ir, march) or "tail" in mnemonics(ir, march)
    assert not {"call", "tail"}.intersection(mnemonics(ir, march, constant_time=True))


@pytest.mark.parametrize(
    ("march", "kind", "operands", "routines"),
    [
        ("rv32i", "i64", "%x, %y", ["__muldi3"]),
        ("rv32i", "i40", "%x, %y", ["__muldi3"]),
        ("rv64i", "i128", "%x, %y", ["__multi3"]),
        ("rv32i", "i64", "%x, 7046029254386353131", ["__muldi3"]),
        ("rv32i", "i64", "%x, 1000", []),
        ("rv32i", "i64", "1000, %x", []),
        ("rv32i_zmmul", "i64", "%x, %y", []),
    ],
)
def test_a_double_word_product_takes_at_most_one_call(march, kind, operands, routines):
    ir = f"define {kind} @f({kind} %x, {kind} %y) {{ %v = mul {kind} {operands}\n ret {kind} %v }}"
    (function,) = compiled(ir, march, verify=True).functions
    assert [line.split()[1] for line in function.instructions if "__" in line] == routines
    assert function.proof == "proved"


def test_musttail_through_memory_is_refused():
    ir = "declare i128 @g()\n define i128 @f() { %v = musttail call i128 @g()\n ret i128 %v }"
    with pytest.raises(rvopt.UnsupportedError, match="musttail"):
        compiled(ir)
