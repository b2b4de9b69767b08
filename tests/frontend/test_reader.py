"""LLVM IR as terms, data and symbols."""

import random
import re

import pytest
from elftools.elf.elffile import ELFFile

from rvopt import Settings
from rvopt.frontend.source import from_ir
from rvopt.ir.effects import Call, Load, Store
from rvopt.ir.module import Address, Alias, Comdat
from rvopt.ir.printer import print_function
from rvopt.rewrite.term import mask, signed
from tests.support import tools
from tests.support.interpreter import UndefinedError, interpret

X86 = 'target datalayout = "e-m:e-i64:64-n8:16:32:64-S128"\ntarget triple = "x86_64-pc-linux-gnu"\n'


def read(text, march="rv32im", exact=False, **settings):
    return from_ir(text, "test.ll", Settings(march=march, **settings), exact)


def function(text, **keywords):
    return read(text, **keywords).module.functions["f"]()


def binary(width, line, result="T", **keywords):
    text = f"define {result} @f(T %x, T %y) {{\n %r = {line}\n ret {result} %r\n}}"
    return function(text.replace("T", f"i{width}"), **keywords)


def clamp(value, width, sign):
    return max(-(1 << width - 1), min(value, mask(width - 1))) if sign else max(0, min(value, mask(width)))


def toward_zero(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def fits(value, width, sign):
    return value if value == clamp(value, width, sign) else None


# Each takes the width and the operands, unsigned and signed. None is poison or undefined behaviour.
MEANINGS = {
    "add nsw T %x, %y": lambda w, x, y, s, t: fits(s + t, w, True),
    "sub nuw T %x, %y": lambda w, x, y, s, t: fits(x - y, w, False),
    "mul nuw T %x, %y": lambda w, x, y, s, t: fits(x * y, w, False),
    "mul nsw T %x, %y": lambda w, x, y, s, t: fits(s * t, w, True),
    "or disjoint T %x, %y": lambda w, x, y, s, t: None if x & y else x + y,
    "shl T %x, %y": lambda w, x, y, s, t: x << y if y < w else None,
    "shl nsw T %x, %y": lambda w, x, y, s, t: fits(s << y, w, True) if y < w else None,
    "lshr exact T %x, %y": lambda w, x, y, s, t: x >> y if y < w and not x & mask(y) else None,
    "ashr T %x, %y": lambda w, x, y, s, t: s >> y if y < w else None,
    "urem T %x, %y": lambda w, x, y, s, t: x % y if y else None,
    "sdiv T %x, %y": lambda w, x, y, s, t: fits(toward_zero(s, t), w, True) if y else None,
    "sdiv exact T %x, -6": lambda w, x, y, s, t: None if s % 6 else s // -6,
    "udiv exact T %x, 12": lambda w, x, y, s, t: None if x % 12 else x // 12,
    "call T @llvm.abs(T %x, i1 true)": lambda w, x, y, s, t: fits(abs(s), w, True),
    "call T @llvm.ctlz(T %x, i1 true)": lambda w, x, y, s, t: w - x.bit_length() if x else None,
    "call T @llvm.fshl(T %x, T %x, T %y)": lambda w, x, y, s, t: (x << w | x) << y % w >> w,
    "call T @llvm.fshr(T %y, T %x, T %y)": lambda w, x, y, s, t: (y << w | x) >> y % w,
    "call T @llvm.ssub.sat(T %x, T %y)": lambda w, x, y, s, t: clamp(s - t, w, True),
    "call T @llvm.uadd.sat(T %x, T %y)": lambda w, x, y, s, t: clamp(x + y, w, False),
    "call T @llvm.sshl.sat(T %x, T %y)": lambda w, x, y, s, t: clamp(s << y, w, True) if y < w else None,
    "call T @llvm.ushl.sat(T %x, T %y)": lambda w, x, y, s, t: clamp(x << y, w, False) if y < w else None,
    "call T @llvm.scmp(T %x, T %y)": lambda w, x, y, s, t: (s > t) - (s < t),
    "call T @llvm.expect(T %x, T 1)": lambda w, x, y, s, t: x,
    "call range(T -3, 9) T @llvm.smin(T %x, T %y)": lambda w, x, y, s, t: (
        min(s, t) if -3 <= min(s, t) < 9 else None
    ),
}


@pytest.mark.parametrize("line", MEANINGS)
def test_an_operation_has_its_value_and_the_exact_reading_knows_its_poison(line):
    rng = random.Random(line)
    for width in (5, 32, 72):
        plain, exact = binary(width, line), binary(width, line, exact=True)
        edges = [0, 1, 2, 3, 12, -12, width - 1, width, -1, 1 << width - 1, mask(width - 1)]
        for _ in range(60):
            x, y = (rng.choice([*edges, rng.getrandbits(width)]) & mask(width) for _ in range(2))
            expected = MEANINGS[line](width, x, y, signed(x, width), signed(y, width))
            if expected is None:
                with pytest.raises(UndefinedError):
                    interpret(exact, [x, y])
            else:
                assert interpret(plain, [x, y])[0] == interpret(exact, [x, y])[0] == [expected & mask(width)]


@pytest.mark.parametrize("name", ["uadd", "usub", "umul", "sadd", "ssub", "smul"])
def test_overflow_intrinsics(name):
    read_back = binary(3, f"call {{T, i1}} @llvm.{name}.with.overflow(T %x, T %y)", "{T, i1}")
    for x in range(8):
        for y in range(8):
            s, t = (signed(x, 3), signed(y, 3)) if name[0] == "s" else (x, y)
            whole = {"add": s + t, "sub": s - t, "mul": s * t}[name[1:]]
            assert interpret(read_back, [x, y])[0] == [whole & 7, fits(whole, 3, name[0] == "s") is None]


def test_poison_counts_only_where_it_is_chosen_or_frozen():
    text = """define i8 @f(i8 %x, i8 %how) {
      %p = add nuw i8 %x, 1
      switch i8 %how, label %end [i8 1, label %choose  i8 2, label %freeze]
    choose:
      %big = icmp eq i8 %x, -1
      %s = select i1 %big, i8 7, i8 %p
      br label %end
    freeze:
      %z = freeze i8 %p
      br label %end
    end:
      %r = phi i8 [%p, %0], [%s, %choose], [%z, %freeze]
      ret i8 %r
    }"""
    exact = function(text, exact=True)
    assert [interpret(exact, [4, how])[0] for how in range(3)] == [[5]] * 3
    assert interpret(exact, [255, 1])[0] == [7]
    for how, intrinsic in (0, "assume"), (2, "determined"):
        with pytest.raises(UndefinedError, match=intrinsic):
            interpret(exact, [255, how])


@pytest.mark.parametrize(
    ("header", "march", "offset"),
    [
        ("", "rv32im", 24 * 2 + 12 + 2 * 2),
        ("", "rv64im", 32 * 2 + 16 + 2 * 2),
        (X86, "rv32im", 32 * 2 + 16 + 2 * 2),
    ],
)
def test_getelementptr_follows_the_data_layout(header, march, offset):
    text = """%s = type { i64, ptr, [5 x i16] }
    define ptr @f(ptr %p, i8 %i) {
      %q = getelementptr inbounds %s, ptr %p, i32 2, i32 2, i8 %i
      ret ptr %q
    }"""
    assert interpret(function(header + text, march=march), [1000, 2])[0] == [1000 + offset]
    assert interpret(function(header + text, march=march), [1000, -1])[0] == [1000 + offset - 6]


def test_aggregates_are_flattened():
    text = """define { i8, [2 x { i16, i32 }] } @f(ptr %p, i32 %x) {
      %v = insertvalue { i8, [2 x { i16, i32 }] } { i8 1, [2 x { i16, i32 }] zeroinitializer },
        i32 %x, 1, 0, 1
      %w = extractvalue { i8, [2 x { i16, i32 }] } %v, 1, 0
      store { i16, i32 } %w, ptr %p
      ret { i8, [2 x { i16, i32 }] } %v
    }"""
    results, stored = interpret(function(text), [16, 9])
    assert results == [1, 0, 9, 0, 0]
    assert stored == [(16, 0), (17, 0), (20, 9), (21, 0), (22, 0), (23, 0)]


def test_text_without_a_layout_has_riscv_alignments():
    (block,) = function("define i64 @f(ptr %p) {\n %x = load i64, ptr %p\n ret i64 %x\n}").blocks.values()
    assert [(effect.size, effect.align) for effect in block.effects if isinstance(effect, Load)] == [(8, 8)]


def test_a_bool_is_loaded_as_one_bit_unless_poison_is_tracked():
    text = "define i8 @f(ptr %p) {\n %b = load i8, ptr %p, !range !{i8 0, i8 2}, !noundef !{}\n ret i8 %b\n}"
    assert function(text).blocks[0].effects[0].result.width == 1
    assert interpret(function(text, exact=True), [0]) == ([0], [])
    with pytest.raises(UndefinedError):
        interpret(function(text, exact=True), [2])


def test_calls_take_attributes_from_the_declaration_too():
    text = """declare zeroext i8 @g(i16 signext, [2 x i32], ptr byval([5 x i32]) align 8, ...)
    define void @f(ptr %p) {
      %r = tail call i8 (i16, [2 x i32], ptr, ...) @g(i16 1, [2 x i32] [i32 2, i32 3], ptr %p, i8 zeroext 4)
      ret void
    }"""
    (call,) = function(text).blocks[0].effects
    assert (call.fixed, call.tail, call.results[0].extension) == (4, "may", "zext")
    assert [each.extension for each in call.arguments] == ["sext", "", "", "", "zext"]
    assert (call.arguments[3].byval_size, call.arguments[3].byval_align) == (20, 8)


def test_foreign_ir_is_retargeted_with_a_warning():
    text = "declare void @g(i32)\ndefine i32 @f(i32 %x) {\n call void @g(i32 %x)\n ret i32 %x\n}"
    source = read(X86 + text, march=None)
    body = source.module.functions["f"]()
    assert source.target.march == "rv64im"
    assert "x86_64-pc-linux-gnu" in source.warnings[0]
    assert body.parameters[0].extension == ""
    assert body.blocks[0].effects[0].arguments[0].extension == "sext"
    assert body.blocks[0].terminator.values[0].extension == "sext"
    mips = read(
        'target datalayout = "E-m:m-p:32:32-i64:64"\ntarget triple = "mips-linux-gnu"\n' + text, march=None
    )
    assert mips.target.xlen == 32
    assert "big-endian" in mips.warnings[0]


def test_the_target_comes_from_the_ir():
    flags = [
        "--target=riscv64-linux-gnu",
        "-march=rv64gc_zba",
        "-fPIC",
        "-mno-relax",
        "-O1",
        "-S",
        "-emit-llvm",
        "-o",
        "-",
        "-x",
        "c",
        "-",
    ]
    for code in "int f(void) { return 1; }", "int x;":
        target = read(tools.run("clang", *flags, stdin=code), march=None).target
        assert (target.xlen, target.abi, target.code_model) == (64, "lp64d", "pic")
        assert {"m", "d", "c", "zba"} <= target.extensions
        assert not target.has("zbb")
    assert not read(tools.run("clang", *flags, stdin="void f(void) {}"), march=None).target.relax


def test_debug_records_change_nothing(tmp_path):
    code = "int g(int); int f(int x) { int y = g(x) * 3; for (int i = 0; i < x; i++) y += g(i); return y; }"
    flags = ["--target=riscv32-unknown-elf", "-O1", "-emit-llvm", "-x", "c", "-"]
    plain = function(tools.run("clang", *flags, "-S", "-o", "-", stdin=code))
    described = function(tools.run("clang", *flags, "-g", "-S", "-o", "-", stdin=code))
    assert re.sub(
        r" \{location=\d+\}|, location=\d+|location=\d+, ", "", print_function(described)
    ) == print_function(plain)
    tools.run("clang", *flags, "-g", "-c", "-o", tmp_path / "f.bc", stdin=code)
    assert function((tmp_path / "f.bc").read_bytes()) == described


def test_typed_pointers_and_branch_weights():
    text = """define void @f(i32* %p, i1 %c) {
      br i1 %c, label %yes, label %no, !prof !0
    yes:
      %q = bitcast i32* %p to i8*
      store i8 1, i8* %q
      ret void
    no:
      ret void
    }
    !0 = !{!"branch_weights", i32 1, i32 999}"""
    body = function(text)
    assert body.blocks[0].terminator.likelihood < 0.01
    assert isinstance(body.blocks[1].effects[0], Store)


def test_computed_goto_is_a_switch():
    text = """define i32 @f(i1 %c) {
      %to = select i1 %c, ptr blockaddress(@f, %one), ptr blockaddress(@f, %two)
      indirectbr ptr %to, [label %two, label %one]
    one: ret i32 1
    two: ret i32 2
    }"""
    assert [interpret(function(text), [c])[0] for c in (1, 0)] == [[1], [2]]


def test_vector_terms():
    text = """define i32 @f(<4 x i32> %v, i32 %x) {
      %one = insertelement <4 x i32> poison, i32 %x, i64 0
      %all = shufflevector <4 x i32> %one, <4 x i32> poison, <4 x i32> zeroinitializer
      %sum = add <4 x i32> %all, <i32 7, i32 poison, i32 7, i32 7>
      %turned = shufflevector <4 x i32> %sum, <4 x i32> %v, <4 x i32> <i32 2, i32 3, i32 poison, i32 0>
      %r = call i32 @llvm.vector.reduce.umax(<4 x i32> %turned)
      ret i32 %r
    }"""
    result = function(text).blocks[0].terminator.values[0].term
    assert repr(result) == "reduce_umax(shuffle(splat(%x) + 7, %v, lanes(2, 3, 4, 0)))"


INITIALIZERS = [
    "{ i1, i24, i64, i128 } { i1 true, i24 -2, i64 3, i128 -4 }",
    '<{ i8, i32, [3 x i8] }> <{ i8 1, i32 2, [3 x i8] c"\\\\\\22\\FF" }>',
    "[2 x { i16, [40 x i8] }] [{ i16, [40 x i8] } zeroinitializer,"
    " { i16, [40 x i8] } { i16 5, [40 x i8] undef }]",
    "{ float, double, half, float } { float 1.5, double -0.1, half 0xH3C01, float 0x7FF4000020000000 }",
    "fp128 0xL00000000000000013FFF000000000002",
    "{ <3 x i16>, <4 x i8>, <2 x float> } { <3 x i16> <i16 1, i16 2, i16 3>, <4 x i8> splat (i8 9),"
    " <2 x float> splat (float 2.0) }",
    "<10 x i1> <i1 1, i1 0, i1 1, i1 1, i1 0, i1 0, i1 0, i1 0, i1 0, i1 1>",
    "ptr inttoptr (i32 4096 to ptr)",
    "ptr getelementptr ({ i8, i64 }, ptr null, i32 1, i32 1)",
]


@pytest.mark.parametrize("xlen", [32, 64])
def test_initializers_have_the_bytes_that_llvm_gives_them(xlen, tmp_path):
    text = "".join(f'@g{i} = global {each}, section ".s{i}"\n' for i, each in enumerate(INITIALIZERS))
    tools.run("llc", f"-mtriple=riscv{xlen}", "-filetype=obj", "-o", tmp_path / "g.o", stdin=text)
    with open(tmp_path / "g.o", "rb") as file:
        expected = [ELFFile(file).get_section_by_name(f".s{i}").data() for i in range(len(INITIALIZERS))]
    assert [b"".join(map(bytes, data.contents)) for data in read(text, f"rv{xlen}i").module.data] == expected


def test_symbols_aliases_and_addresses():
    text = """$group = comdat any
    @0 = private constant [4 x i8] c"abcd"
    @"\\01raw é" = extern_weak global i8
    @unused = external global i8
    @table = weak_odr hidden global { ptr, ptr, i32 } {
        ptr getelementptr (i8, ptr @0, i32 -1), ptr @"\\01raw é",
        i32 trunc (i64 sub (i64 ptrtoint (ptr @0 to i64), i64 ptrtoint (ptr @table to i64)) to i32) },
        section "mine", comdat($group), align 32
    @second = internal alias i8, getelementptr (i8, ptr @table, i32 8)
    @third = alias i8, getelementptr (i8, ptr @second, i32 8)
    @llvm.used = appending global [1 x ptr] [ptr @table], section "llvm.metadata"
    @llvm.global_ctors = appending global [1 x { i32, ptr, ptr }]
        [{ i32, ptr, ptr } { i32 101, ptr @f, ptr null }]
    define dso_local void @f() { ret void }"""
    module = read(text, "rv64i").module
    data, table = {each.name: each.contents for each in module.data}, module.symbols["table"]
    assert data["table"] == (
        Address("__unnamed_0", -1, 8),
        Address("raw é", 0, 8),
        Address("__unnamed_0", 0, 4, "table"),
        4,
    )
    assert (table.binding, table.visibility, table.section, table.comdat, table.align) == (
        "weak",
        "hidden",
        "mine",
        Comdat("group"),
        32,
    )
    assert (module.symbols["raw é"].binding, module.symbols["raw é"].defined) == ("weak", False)
    assert module.aliases == (Alias("second", "table", 8), Alias("third", "table", 16))
    assert [data[s.name] for s in module.symbols.values() if s.section == ".init_array.00101"] == [
        (Address("f", 0, 8),)
    ]
    assert not module.symbols["f"].preemptible
    assert not {"unused", "llvm.used"} & set(module.symbols)


def test_one_function_brings_the_static_things_that_it_needs():
    text = """@count = internal global i32 0
    @other = internal global i32 0
    define internal ptr @helper() { ret ptr @count }
    define float @shared(float %x) { ret float %x }
    define ptr @f() {
      %p = call ptr @helper()
      ret ptr @shared
    }"""
    module = read(text, functions=["f"]).module
    assert (list(module.functions), [each.name for each in module.data]) == (["helper", "f"], ["count"])
    assert not module.symbols["shared"].defined
    assert isinstance(module.functions["f"]().blocks[0].effects[0], Call)
