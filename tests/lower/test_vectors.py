"""Vector code, run under QEMU with agnostic lanes set to ones, and the shape of what is selected."""

import random
import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rvopt
from rvopt.isel.riscv.target import parse_target
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.vector import plans
from rvopt.isel.vector.moves import Mover
from rvopt.isel.vector.rules import lane_rules, own_instances, row_rules, written_out
from rvopt.rewrite.claim import claim_of
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.term import Term, const, var
from rvopt.verify.prove import prove
from tests.support import tools
from tests.support.random_vectors import RandomVectors, Runner, type_name

HEAD = "define void @f0(ptr %out, ptr %in, i32 %k, i64 %w) {\n"


def instructions(text, march="rv64gcv", **options):
    assembly = rvopt.compile_ir(text, rvopt.Settings(march=march, **options)).to_assembly()
    return [" ".join(line.split()) for line in assembly.splitlines() if re.match(r"\t\w|\.LB\d+_\d+:", line)]


def mnemonics(text, **options):
    return [line.split()[0] for line in instructions(text, **options)]


def lane_wise(body, lanes=8, width=16, align=8):
    """A function that stores %r, made from %a and %b. T is their type and W the type twice as wide."""
    text = f"""{HEAD}%a = load T, ptr %in, align {align}
      %next = getelementptr T, ptr %in, i32 1
      %b = load T, ptr %next, align {align}
      {body.replace("; ", chr(10))}
      store T %r, ptr %out, align {align}
      ret void }}\n"""
    kinds = {"T": width, "W": 2 * width, "M": 1}
    return re.sub(r"\b[TWM]\b", lambda found: type_name((lanes, kinds[found[0]])), text)


@pytest.mark.parametrize(
    ("march", "vlens"),
    [
        ("rv64imv", (128, 256, 1024)),
        ("rv32imv", (128, 512)),
        ("rv32im_zve32x", (128,)),
        ("rv64im_zve64x_zvl256b", (256, 1024)),
        ("rv32im", (128,)),
    ],
)
@settings(
    max_examples=2, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(seed=st.integers(0, 1 << 32), level=st.sampled_from((2, 1, 0)), size=st.integers(1, 2))
def test_random_functions_agree_with_llvms_scalar_code(march, vlens, tmp_path, seed, level, size):
    counts = (2, 3, 4, 8) if march == "rv32im" else (2, 3, 4, 5, 8, 16, 24)
    functions = [
        RandomVectors(random.Random(f"{march} {seed} {n}"), f"f{n}", size, counts).text for n in range(5)
    ]
    assert not Runner(tmp_path, march).differing(functions, vlens, level=level, jobs=1)


@pytest.mark.parametrize("march", ["rv64imv", "rv32im_zve32x"])
def test_vectors_swap_in_switches_and_irreducible_loops(march, tmp_path):
    functions = [RandomVectors(random.Random(n), f"f{n}", 1, (3, 4, 16), True).text for n in range(2)]
    assert not Runner(tmp_path, march).differing(functions, (128, 512), jobs=1)


def test_the_runner_sees_a_wrong_lane(tmp_path):
    runner = Runner(tmp_path, "rv64imv")
    right, wrong = (lane_wise(f"%r = insertelement T %a, i16 5, i32 {at}") for at in (6, 7))
    assert runner.outputs(1, runner.by_llvm(right, "right")) != runner.outputs(1, runner.by_rvopt(wrong))


def test_not_on_256_bytes_from_c(tmp_path):
    tools.tool("clang")
    source = tmp_path / "not.c"
    source.write_text("typedef int V __attribute__((vector_size(256)));\nV flip(V v) { return ~v; }\n")
    assembly = rvopt.compile_file(source, rvopt.Settings(march="rv32gcv", mabi="ilp32f")).to_assembly()
    assert assembly.count("vnot.v") == 2
    assert assembly.count("vsetvli") == 1


WIDENED = "%x = {0}ext T %a to W; %y = {0}ext T %b to W; "
SELECTED = {
    "%r = sub T splat (i16 5), %a": "vrsub.vi",
    "%r = add T splat (i16 100), %a": "li vadd.vx",
    "%p = mul T %a, %a; %r = add T %p, %b": "vmacc.vv",
    "%r = mul T %a, splat (i16 9)": "vsll.vi vadd.vv",
    "%r = udiv T %a, splat (i16 10)": "lui addi vmulhu.vx vsrl.vi",
    "%n = and T %b, splat (i16 15); %r = shl T %a, %n": "vsll.vv",
    "%c = icmp ult T %a, %b; %r = select M %c, T %b, T %a": "vmaxu.vv",
    "%c = icmp slt T %b, splat (i16 3); %s = xor T %a, %b; %r = select M %c, T %s, T %a": "vmsle.vi vxor.vv",
    "%r = call T @llvm.ssub.sat(T %a, T %b)": "vssub.vv",
    WIDENED.format("s")
    + "%p = mul W %x, %y; %h = lshr W %p, splat (i32 16); %r = trunc W %h to T": "vmulh.vv",
    WIDENED.format("z") + "%s = add W %x, splat (i32 1); %t = add W %s, %y; "
    "%h = lshr W %t, splat (i32 1); %r = trunc W %h to T": "csrwi vaaddu.vv",
    "%r = shufflevector T %a, T %b, "
    "<8 x i32> <i32 3, i32 4, i32 5, i32 6, i32 7, i32 8, i32 9, i32 10>": "vslidedown.vi vslideup.vi",
}


@pytest.mark.parametrize("body", SELECTED)
def test_selection(body):
    found = mnemonics(lane_wise(body))
    assert found.count("vsetivli") == 1
    work = [each for each in found if each not in ("vsetivli", "vle16.v", "vse16.v", "ret")]
    moved = ["addi"] * ("%b" in body)  # To reach the second operand.
    assert sorted(work) == sorted(SELECTED[body].split() + moved)


def test_every_rule_and_row_is_well_typed_at_some_width():
    assert not [rule.name for rule in (*row_rules().values(), *lane_rules()) if not own_instances(rule)]


def test_a_longer_vlen_needs_fewer_pieces():
    text = lane_wise("%r = add T %a, %b", lanes=128, width=32)
    assert mnemonics(text).count("vadd.vv") > mnemonics(text, march="rv64gcv_zvl512b").count("vadd.vv") == 1


@pytest.mark.parametrize(("lanes", "align", "spills"), [(64, 4, False), (128, 512, False), (160, 4, True)])
def test_long_vectors_spill_only_where_pointers_may_overlap(lanes, align, spills, tmp_path):
    text = lane_wise("%n = xor T %a, splat (i32 -1); %m = mul T %n, %b; %r = sub T %m, %a", lanes, 32, align)
    assert any("sp" in line for line in instructions(text)) == spills
    if align == 4:
        assert not Runner(tmp_path, "rv64imv").differing([text], (128, 256))


def test_many_live_vectors_spill_and_survive_a_call(tmp_path):
    lines = [
        f"%p{n} = getelementptr i8, ptr %in, i32 {24 * n}\n%v{n} = load <8 x i32>, ptr %p{n}, align 4"
        for n in range(20)
    ]
    lines += [
        "store i32 %k, ptr %out",
        "%m = icmp slt <8 x i32> %v0, %v1",
        "store <8 x i32> %v2, ptr %in, align 4",
    ]
    lines += ["call void @clobber()", "%s0 = select <8 x i1> %m, <8 x i32> %v0, <8 x i32> splat (i32 77)"]
    lines += [f"%s{n} = {('mul', 'add')[n % 2]} <8 x i32> %s{n - 1}, %v{n}" for n in range(1, 20)]
    text = HEAD + "\n".join(lines) + "\nstore <8 x i32> %s19, ptr %out, align 4\nret void }\n"
    assert not Runner(tmp_path, "rv32imv").differing([text], (128, 1024))


def test_a_vector_survives_until_a_second_return_from_setjmp(tmp_path):
    text = f"""declare i32 @setjmp(ptr) returns_twice
      declare void @longjmp(ptr)
      declare void @clobber()
      {HEAD}%state = alloca [14 x i64]
        %a = load <4 x i32>, ptr %in, align 4
        %second = call i32 @setjmp(ptr %state) returns_twice
        %is_first = icmp eq i32 %second, 0
        br i1 %is_first, label %first, label %again
      first:
        %b = load <4 x i32>, ptr %out, align 4
        %square = mul <4 x i32> %b, %b
        %sum = add <4 x i32> %a, %square
        store <4 x i32> %sum, ptr %out, align 4
        call void @clobber()
        store <4 x i32> %sum, ptr %in, align 4
        call void @longjmp(ptr %state)
        unreachable
      again:
        store <4 x i32> %a, ptr %out, align 4
        ret void }}"""
    kept = list(enumerate(["ra", "sp", *(f"s{n}" for n in range(12))]))
    save, restore = ("".join(f"{op} {name}, {8 * n}(a0); " for n, name in kept) for op in ("sd", "ld"))
    (tmp_path / "jumps.s").write_text(
        f".globl setjmp, longjmp\nsetjmp: {save}li a0, 0; ret\nlongjmp: {restore}li a0, 1; ret\n"
    )
    runner = Runner(tmp_path, "rv64imv")
    jumps = runner.scalar.clang(tmp_path / "jumps.s")
    expected = runner.outputs(1, runner.by_llvm(text, "theirs"), jumps)
    assert runner.outputs(1, runner.by_rvopt(text), jumps) == expected


def test_narrowing_under_a_mask_does_not_overlap_its_source():
    """The overlap would make the old lanes agnostic, though QEMU keeps them."""
    lines = instructions(
        """define <2 x i16> @f(<2 x i32> %a, <2 x i1> %m) {
          %halves = bitcast <2 x i32> %a to <4 x i16>
          %old = shufflevector <4 x i16> %halves, <4 x i16> poison, <2 x i32> <i32 0, i32 1>
          %new = trunc <2 x i32> %a to <2 x i16>
          %r = select <2 x i1> %m, <2 x i16> %new, <2 x i16> %old
          ret <2 x i16> %r }"""
    )
    ((result, source),) = re.findall(r"vnsrl\.wi (v\d+), (v\d+), 0, v0\.t", "\n".join(lines))
    assert result != source


def test_a_loop_sets_nothing_and_copies_nothing():
    lines = instructions(
        """define void @f(ptr %out, ptr %in, i64 %n) {
        entry: br label %loop
        loop:
          %i = phi i64 [0, %entry], [%j, %loop]
          %sum = phi <8 x i16> [zeroinitializer, %entry], [%more, %loop]
          %p = getelementptr <8 x i16>, ptr %in, i64 %i
          %v = load <8 x i16>, ptr %p
          %x = xor <8 x i16> %v, <i16 3, i16 100, i16 4, i16 1, i16 5, i16 9, i16 2, i16 6>
          %more = add <8 x i16> %sum, %x
          %j = add i64 %i, 1
          %again = icmp ne i64 %j, %n
          br i1 %again, label %loop, label %end
        end:
          store <8 x i16> %more, ptr %out
          ret void
        }"""
    )
    start = next(index for index, line in enumerate(lines) if line.endswith(":"))
    assert [line.split()[0] for line in lines[start:] if line[0] == "v"] == [
        "vle16.v",
        "vxor.vv",
        "vadd.vv",
        "vse16.v",
    ]
    assert not any(line.startswith("slli") for line in lines[start:])


def test_a_store_of_some_old_lanes_is_masked():
    body = "%o = load T, ptr %out; %c = icmp eq T %a, %b; %r = select M %c, T %o, T %a"
    assert re.fullmatch(r"vse16\.v v\d+, \(a0\), v0\.t", instructions(lane_wise(body))[-2])


def test_under_aligned_lanes_move_as_bytes():
    found = mnemonics(lane_wise("%r = add T %a, %b", align=1))
    assert {each for each in found if re.match(r"v[ls]e\d", each)} == {"vle8.v", "vse8.v"}


SIGNATURES = [
    ((4, 32), [(4, 32), (4, 32)]),
    ((3, 16), [(4, 1), (3, 16), (12, 32), (3, 1)]),
    ((2, 8), [(2, 8), (1, 64), (2, 64)]),
    ((8, 1), [(8, 1), (8, 8)]),
    ((64, 32), [(64, 32), (64, 32)]),
    ((128, 32), [(32, 32), (64, 32)]),
]


@pytest.mark.parametrize("march", ["rv64imv", "rv32imv", "rv32im"])
def test_vectors_pass_to_and_from_llvms_code(march, tmp_path):
    callers, callees = [], []
    for number, (result, arguments) in enumerate(SIGNATURES[: 4 if march == "rv32im" else None]):
        kind = type_name(result)
        passed = ", ".join(
            [*(f"{type_name(each)} %a{n}" for n, each in enumerate(arguments)), "i32 %k", "ptr %out"]
        )
        places = [f"%p{n} = getelementptr i8, ptr %PLACE, i32 {256 * n}\n" for n in range(len(arguments))]
        loads = "".join(
            f"{place}%a{n} = load {type_name(each)}, ptr %p{n}, align 8\n"
            for n, (place, each) in enumerate(zip(places, arguments, strict=True))
        )
        stores = "".join(
            f"{place}store {type_name(each)} %a{n}, ptr %p{n}, align 8\n"
            for n, (place, each) in enumerate(zip(places, arguments, strict=True))
            if each[0] * each[1] % 8 == 0
        )
        callers.append(
            f"declare {kind} @g{number}({passed})\n{HEAD.replace('f0', f'f{number}')}"
            f"{loads.replace('PLACE', 'in')}%r = call {kind} @g{number}({passed})\n"
            f"store {kind} %r, ptr %in, align 8\nret void }}\n"
        )
        callees.append(
            f"define {kind} @g{number}({passed}) {{\n{stores.replace('PLACE', 'out')}store i32 %k, ptr %p1\n"
            f"%r = load {kind}, ptr %out, align 8\nret {kind} %r }}\n"
        )
    runner, texts = Runner(tmp_path, march), ["".join(callers), "".join(callees)]
    theirs = [runner.by_llvm(text, f"theirs{n}", f"-march={march}") for n, text in enumerate(texts)]
    expected = runner.outputs(len(callers), *theirs)
    for side in (0, 1):
        assert runner.outputs(len(callers), runner.by_rvopt(texts[side]), theirs[1 - side]) == expected


@pytest.mark.parametrize(
    ("signature", "cause"),
    [
        ("<48 x i32> %a", "no convention passes <48 x i32>"),
        (
            f"<64 x i32> %a, {', '.join(f'i64 %n{n}' for n in range(8))}, <4 x i32> %b",
            "would go on the stack",
        ),
    ],
)
def test_an_argument_with_no_convention_is_refused(signature, cause):
    with pytest.raises(rvopt.InputError, match=f"in function 'f'.*{cause}"):
        instructions(f"define void @f({signature}) {{ ret void }}")


@pytest.mark.parametrize("lanes", ["<4 x i24>", "<2 x i128>"])
def test_lanes_that_the_unit_lacks_become_scalars(lanes, tmp_path):
    text = lane_wise("%s = sub T %a, %b; %r = mul T %s, %a").replace("<8 x i16>", lanes)
    assert not any(each.startswith("v") for each in mnemonics(text))
    assert not Runner(tmp_path, "rv64imv").differing([text], (128,))


def test_assemblers_make_the_same_code(tmp_path):
    text = "declare void @clobber()\n" + RandomVectors(random.Random(7), "f0", 2, (4, 8, 16)).text
    runner = Runner(tmp_path, "rv64imv")
    compiled = rvopt.compile_ir(text, rvopt.Settings(march="rv64imv", mabi="lp64"))
    (tmp_path / "f.s").write_text(compiled.to_assembly())
    tools.run("gnu-as", "-march=rv64imv", "-mabi=lp64", tmp_path / "f.s", "-o", tmp_path / "gnu.o")
    objects = [tmp_path / "gnu.o", runner.scalar.clang(tmp_path / "f.s"), runner.by_llvm(text, "theirs")]
    by_gnu, by_llvm_mc, expected = (runner.outputs(1, each) for each in objects)
    assert by_gnu == by_llvm_mc == expected


def test_raw_bytes_hold_their_constants():
    text = """define i16 @f(i16 %x) {
      %v = insertelement <5 x i16> <i16 3, i16 1, i16 4, i16 1, i16 5>, i16 %x, i32 1
      %p = mul <5 x i16> %v, <i16 2, i16 7, i16 1, i16 8, i16 20>
      %r = call i16 @llvm.vector.reduce.add(<5 x i16> %p)
      ret i16 %r }"""
    code = rvopt.compile_ir(text, rvopt.Settings(march="rv32imv")).to_binary()
    assert tools.call(code, parse_target("rv32imv"), [[10]])[0][0] == 6 + 70 + 4 + 8 + 100


def test_a_wrong_plan_is_refused(monkeypatch):
    monkeypatch.setattr(Mover, "_number", lambda self, value: const(value + 1, 64))
    whole = var("planted", 16, 8)
    crossing = plans.Crossing(
        Term("extract", 16, (whole, const(3, 64))), ((whole, (8,)),), (), Unit(64, 128, 64, True)
    )
    with pytest.raises(UnsupportedError, match="refuted"):
        plans.proved(crossing)


def test_a_rule_with_the_other_rounding_is_refuted():
    (instance, *_) = own_instances(next(rule for rule in lane_rules() if rule.name == "average"))
    wrong = replace(
        instance, right=written_out(Term("rv.vaaddu_up", instance.right.width, instance.right.args))
    )
    claim = claim_of(wrong, "")
    assert prove(claim.left, claim.right, claim.given).status == "refuted"


def test_nothing_is_derived_of_masks():
    """The transfer functions are proved from 8 bits, and some are false at one."""
    assert Analysis({}).of(var("m", 1) | var("n", 1)) == Facts.unknown(1)


def test_explain_names_the_rules_for_lanes():
    compiled = rvopt.compile_ir(
        lane_wise("%r = mul T %a, splat (i16 9)"), rvopt.Settings(march="rv64gcv", explain=True)
    )
    assert "mul-power-plus-one" in compiled.to_assembly()
    assert "rv.vsll" in compiled.to_assembly()
