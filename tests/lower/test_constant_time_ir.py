"""The back end adds no branch, multiplication or division to constant-time IR."""

import random
import re

import pytest

import rvopt
from rvopt.isel.riscv.target import parse_target
from tests.support import tools
from tests.support.native import SOURCES, Toolchain
from tests.support.random_programs import RandomFunction, run_and_compare
from tests.support.random_vectors import RandomVectors, Runner

ARITHMETIC = re.compile("mul|macc|madd|div|rem")
BRANCH = re.compile("b(eq|ne|[lg][te])|j|call|tail")


def mnemonics(ir, march="rv32im", constant_time=True, **others):
    compilation = rvopt.compile_ir(ir, rvopt.Settings(march=march, constant_time=constant_time, **others))
    return [line.split()[0] for function in compilation.functions for line in function.instructions]


@pytest.mark.parametrize("march", ["rv32i", "rv32ec_zmmul", "rv32im", "rv64i", "rv64imc_zba_zbb_zbs_zicond"])
@pytest.mark.parametrize("seed", range(3))
def test_random_expressions(march, seed):
    function = RandomFunction(random.Random(f"{march} {seed}"), parse_target(march), 2 + seed % 4)
    level, objective = seed % 3, ("speed", "size")[seed % 2]
    run_and_compare(
        function, rvopt.Settings(march=march, level=level, objective=objective, constant_time=True)
    )
    names = mnemonics(function.ir, march, level=level, objective=objective)
    assert not {"call", "tail"}.intersection(names)
    if not ARITHMETIC.search(function.ir):
        assert not any(map(ARITHMETIC.search, names))
        assert "fsh" in function.ir or not any(map(BRANCH.match, names))


@pytest.mark.parametrize("options", [{"level": 0}, {"level": 2}, {"objective": "size"}])
def test_a_rotation_at_an_odd_width_neither_divides_nor_multiplies(options):
    ir = """define i24 @rotate(i24 %x, i24 %n) {
      %r = call i24 @llvm.fshl.i24(i24 %x, i24 %x, i24 %n)
      ret i24 %r }"""
    assert not any(map(ARITHMETIC.search, mnemonics(ir, **options)))
    code = rvopt.compile_ir(ir, rvopt.Settings(march="rv32im", constant_time=True, **options)).to_binary()
    counts = [0, 1, 23, 24, 25, 1000, 0xFFFFFF]
    results = tools.call(code, parse_target("rv32im"), [[0x123456, count] for count in counts])
    assert [low & 0xFFFFFF for low, _ in results] == [
        0x123456123456 >> 24 - n % 24 & 0xFFFFFF for n in counts
    ]


@pytest.mark.parametrize("width", [24, 64, 128, 256])
def test_a_byte_is_repeated_without_a_multiplier(width):
    ir = f"""define void @f(ptr %p, i8 %byte) {{
      %wide = zext i8 %byte to i{width}
      %all = mul i{width} %wide, {(1 << width) // 255}
      store i{width} %all, ptr %p, align 8
      ret void }}"""
    assert not any(map(ARITHMETIC.search, mnemonics(ir, "rv64im", level=0)))


def test_a_product_stays_in_its_arm():
    ir = """define i32 @f(i32 %x, i32 %y, i1 %c) {
      br i1 %c, label %arm, label %end
      arm: %p = mul i32 %x, %y
      br label %end
      end: %r = phi i32 [%p, %arm], [%x, %0]
      ret i32 %r }"""
    first = next(name for name in mnemonics(ir, "rv32im_zicond") if name == "mul" or BRANCH.match(name))
    assert first != "mul"


@pytest.mark.parametrize(("march", "status"), [("rv32i", "undecided"), ("rv32im", "proved")])
def test_products_and_quotients_are_proved_unless_they_are_loops(march, status):
    ir = """define i32 @f(ptr %p, i32 %y) {
      br label %loop
      loop: %x = load volatile i32, ptr %p
      %m = mul i32 %x, %y
      %q = udiv i32 %m, %x
      %again = icmp ne i32 %q, 0
      br i1 %again, label %loop, label %end
      end: ret i32 %m }"""
    compilation = rvopt.compile_ir(ir, rvopt.Settings(march=march, level=1, constant_time=True, verify=True))
    assert compilation.functions[0].proof == status


def test_a_custom_instruction_that_multiplies_is_not_used(tmp_path):
    (tmp_path / "isa.toml").write_text(
        '[[instruction]]\nname = "times"\nformat = "R"\nopcode = 0x0b\nfunct3 = 0\nfunct7 = 0\n'
        'semantics = "rs1 * 33 + rs2"\n'
    )
    ir = """define i32 @f(i32 %x, i32 %y) {
      %s = shl i32 %x, 5
      %a = add i32 %s, %x
      %r = add i32 %a, %y
      ret i32 %r }"""
    assert mnemonics(ir, constant_time=False, isa=[tmp_path / "isa.toml"]) == ["times", "ret"]
    assert sorted(mnemonics(ir, isa=[tmp_path / "isa.toml"])) == ["add", "add", "ret", "slli"]


def test_the_attribute_covers_a_function_and_its_callees_alone():
    count = "(i64 %x) {\n %n = call i64 @llvm.ctpop.i64(i64 %x)\n ret i64 %n }\n"
    ir = f"""define i64 @helper{count} define i64 @other{count}
    define i64 @marked(i64 %x) "constant-time" {{
      %n = call i64 @helper(i64 %x)
      ret i64 %n }}"""
    functions = rvopt.compile_ir(ir, rvopt.Settings(march="rv64im", objective="size")).functions
    assert [each.name for each in functions if "mul" in " ".join(each.instructions)] == ["other"]


def test_a_masked_vector_store_writes_every_lane():
    ir = """define void @f(ptr %p, <4 x i32> %x) {
      %old = load <4 x i32>, ptr %p
      %c = icmp slt <4 x i32> %x, zeroinitializer
      %new = select <4 x i1> %c, <4 x i32> %x, <4 x i32> %old
      store <4 x i32> %new, ptr %p
      ret void }"""
    assert "vse32.v" in mnemonics(ir, "rv64gcv", constant_time=False)
    names = mnemonics(ir, "rv64gcv")
    assert names.count("sw") == 4
    assert not any(map(BRANCH.match, names))


def test_random_vector_functions(tmp_path):
    functions = [RandomVectors(random.Random(n), f"f{n}", 1, (2, 3, 4)).text for n in range(3)]
    assert not Runner(tmp_path, "rv64imv").differing(functions, (128,), level=0, jobs=1, constant_time=True)


@pytest.mark.parametrize(("name", "march", "level"), [("loops", "rv32im", 1), ("division", "rv32i", 0)])
def test_programs_agree_with_clang(tmp_path, name, march, level):
    toolchain, source = Toolchain(tmp_path, march), SOURCES / f"{name}.c"
    expected = toolchain.output(toolchain.clang(source, "-DREFERENCE"))
    assert toolchain.output(toolchain.rvopt(source, "-O1", level=level, constant_time=True)) == expected
