"""Proofs of functions with vectors: right code is proved, and code with a planted fault is not."""

from __future__ import annotations

import random
from dataclasses import replace
from functools import cache

import pytest

import rvopt
from rvopt.isel.riscv.op import REGISTER_NAMES
from rvopt.isel.riscv.vector import forms
from rvopt.isel.riscv.vector.table import rows
from rvopt.isel.riscv.vector.unit import WIDTHS
from rvopt.isel.vector.decoder import decode
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.term import apply, concat, const, mask, resize, var
from rvopt.validate import compiled
from rvopt.validate.proof import Proof, UnprovedError
from rvopt.validate.vector import bits, prove_vectors
from rvopt.validate.vector.registers import VectorState
from rvopt.validate.vector.shapes import shape_of
from rvopt.verify.goal import Goal
from tests.lower.test_vectors import HEAD, SELECTED, SIGNATURES, WIDENED, lane_wise
from tests.support.random_vectors import RandomVectors, type_name

AVERAGE = WIDENED.format("z") + "%s = add W %x, %y; %h = lshr W %s, splat (i32 1); %r = trunc W %h to T"
FUNCTIONS = {
    "subtract": lane_wise("%r = sub T %a, %b"),
    "masked": lane_wise("%c = icmp slt T %b, splat (i16 3); %s = xor T %a, %b; %r = select M %c, T %s, T %a"),
    "average": lane_wise(AVERAGE),
    "first lane": lane_wise("%t = trunc i32 %k to i16; %r = insertelement T %a, i16 %t, i32 0"),
    "any lane": lane_wise("%x = extractelement T %b, i32 %k; %r = insertelement T %a, i16 %x, i64 %w"),
    "groups": lane_wise("%r = sub T %a, %b", lanes=8, width=32),
    "bytes": lane_wise("%r = mul T %a, %b", align=1),
    "reverse": lane_wise(
        "%r = shufflevector T %a, T %b, <4 x i32> <i32 3, i32 2, i32 1, i32 0>", lanes=4, width=32
    ),
    "pool": lane_wise("%r = add T %a, <i64 1, i64 77777777777, i64 5>", lanes=3, width=64),
    "odd lanes": lane_wise("%r = sub T %a, %b").replace("<8 x i16>", "<4 x i24>"),
    "widen": """define <8 x i32> @f(<8 x i16> %a, <8 x i16> %b) {
      %x = zext <8 x i16> %a to <8 x i32>
      %y = zext <8 x i16> %b to <8 x i32>
      %r = mul <8 x i32> %x, %y
      ret <8 x i32> %r }""",
    "least": """define i8 @f(<8 x i8> %a) {
      %b = mul <8 x i8> %a, splat (i8 9)
      %r = call i8 @llvm.vector.reduce.umin(<8 x i8> %b)
      ret i8 %r }""",
    "overlap": HEAD
    + """%a = load <4 x i16>, ptr %in, align 2
      %n = xor <4 x i16> %a, splat (i16 1)
      store <4 x i16> %n, ptr %out, align 2
      %b = load <4 x i16>, ptr %in, align 2
      %r = mul <4 x i16> %b, %n
      store <4 x i16> %r, ptr %in, align 2
      ret void }""",
    "branch": HEAD
    + """%a = load <4 x i32>, ptr %in
      %c = icmp ult i64 %w, 5000000000
      br i1 %c, label %store, label %join
    store:
      store <4 x i32> %a, ptr %out
      %b = load <4 x i32>, ptr %in
      %d = udiv <4 x i32> %b, splat (i32 10)
      br label %join
    join:
      %r = phi <4 x i32> [%a, %0], [%d, %store]
      store <4 x i32> %r, ptr %in
      ret void }""",
}


@cache
def subject_of(text, march="rv64imv", **settings):
    found = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RVOPT_CACHE", "")
        patch.setattr(compiled, "prove_vectors", lambda subject: found.append(subject) or Proof("proved"))
        rvopt.compile_ir(text, rvopt.Settings(march=march, verify=True, jobs=1, **settings))
    (subject,) = found
    return subject


def outcome(subject):
    try:
        return prove_vectors(subject).status
    except UnprovedError as error:
        return str(error)


@pytest.mark.parametrize("march", ["rv64imv", "rv32imc_zve32x", "rv32im"])
def test_each_kind_is_proved(march):
    found = {name: outcome(subject_of(text, march)) for name, text in FUNCTIONS.items()}
    assert found == dict.fromkeys(FUNCTIONS, "proved")


def test_selected_instructions_are_proved():
    assert {outcome(subject_of(lane_wise(body), "rv32imv")) for body in SELECTED} == {"proved"}


def test_pieces_and_spills_are_proved():
    text = lane_wise("%n = xor T %a, splat (i32 -1); %m = mul T %n, %b; %r = sub T %m, %a", 160, 32, 4)
    assert outcome(subject_of(text)) == "proved"


@pytest.mark.parametrize(("march", "count"), [("rv64imv", 5), ("rv32im", 4)])
def test_arguments_and_results_are_proved(march, count):
    for result, arguments in SIGNATURES[:count]:
        passed = [f"{type_name(each)} %a{n}" for n, each in enumerate(arguments)]
        stores = "".join(
            f"%p{n} = getelementptr i8, ptr %p, i32 {256 * n}\nstore {each}, ptr %p{n}, align 8\n"
            for n, each in enumerate(passed)
        )
        kind = type_name(result)
        text = f"define {kind} @f({', '.join(passed)}, ptr %p) {{\n{stores}"
        text += f"%r = load {kind}, ptr %p, align 8\nret {kind} %r }}"
        assert outcome(subject_of(text, march)) == "proved", text


class LoopFree(RandomVectors):
    def loop(self, size):
        self.store(size)

    def called(self, kind, depth):
        return self.value(kind, depth)


@pytest.mark.parametrize("seed", range(1, 7))
def test_random_functions_are_proved(seed):
    text = LoopFree(random.Random(seed), "f", 1, (2, 3, 4, 8)).text
    assert outcome(subject_of(text, ("rv64imv", "rv32imv")[seed % 2], level=seed % 3)) == "proved"


def test_the_status_reaches_the_user():
    settings = rvopt.Settings(march="rv64gcv", verify=True, jobs=1)
    assert "# proved" in rvopt.compile_ir(FUNCTIONS["subtract"], settings).to_assembly()


def test_loops_and_calls_are_undecided():
    load = "%a = load <4 x i32>, ptr %in\nstore <4 x i32> %a, ptr %out\n"
    assert "loop" in outcome(subject_of(f"{HEAD}br label %l\nl:\n{load}br label %l }}"))
    assert "calls" in outcome(subject_of(f"declare void @g()\n{HEAD}{load}call void @g()\nret void }}"))


def instructions(subject):
    """Their words, by offset."""
    data = subject.image.data
    offsets = (at for at in range(subject.image.entry, len(data), 4) if decode(data, at))
    return {at: int.from_bytes(data[at : at + 4], "little") for at in offsets}


def patched(subject, words):
    data = bytearray(subject.image.data)
    for at, word in words.items():
        data[at : at + 4] = word.to_bytes(4, "little")
    return replace(subject, image=replace(subject.image, data=bytes(data)))


def put(**values):
    """Changes fields of an instruction. A value may be a function that takes the reader of the old fields."""
    places = {"vd": (7, 5), "width": (12, 3), "vs1": (15, 5), "vs2": (20, 5), "vm": (25, 1)}
    places |= {
        "funct6": (26, 6),
        "imm": (15, 5),
        "lmul": (20, 3),
        "sew": (23, 3),
        "ta": (26, 1),
        "ma": (27, 1),
    }

    def change(old):
        word = old
        for name, value in values.items():
            low, size = places[name]
            new = (
                value(lambda each: old >> places[each][0] & mask(places[each][1]))
                if callable(value)
                else value
            )
            word = word & ~(mask(size) << low) | new << low
        return word

    return change


FAULTS = {
    "instruction": ("subtract", "vsub.vv", put(funct6=0), "what it stores"),
    "operands": (
        "subtract",
        "vsub.vv",
        put(vs1=lambda old: old("vs2"), vs2=lambda old: old("vs1")),
        "stores",
    ),
    "register": ("subtract", "vsub.vv", put(vd=20), "what it stores"),
    "short vl": ("subtract", "vsetivli", put(imm=7), "what it stores"),
    "vl past VLMAX": ("subtract", "vsetivli", put(imm=9), "depends on VLEN"),
    "long vl": ("pool", "vsetivli", put(imm=4), "stays within|only where the source does"),
    "SEW": ("subtract", "vsetivli", put(sew=0, lmul=7), "what it stores"),
    "small LMUL": ("groups", "vsetivli", put(lmul=0), "depends on VLEN"),
    "large LMUL": ("groups", "vsetivli", put(lmul=2), "misaligned register group"),
    "reserved LMUL": ("groups", "vsetivli", put(lmul=4), "vtype that the target may lack"),
    "no setting": ("subtract", "vsetivli", lambda word: 0x13, "before vtype is set"),
    "no mask": ("masked", "vxor.vv", put(vm=1), "what it stores"),
    "a mask": ("subtract", "vsub.vv", put(vm=0), "what it stores"),
    "a masked store": ("subtract", "vse16.v", put(vm=0), "what it stores"),
    "over the mask": ("masked", "vxor.vv", put(vd=0), "overlaps a source"),
    "mask policy": ("masked", "vsetivli", put(ma=1), "what it stores"),
    "tail policy": ("first lane", "vsetivli", put(ta=1), "what it stores"),
    "rounding mode": ("average", "csrwi", put(imm=0), "what it stores"),
    "no rounding mode": ("average", "csrwi", lambda word: 0x13, "rounding mode"),
    "widening overlap": ("widen", "vwmulu.vv", put(vd=8), "overlaps a source"),
    "gather overlap": ("reverse", "vrgather.vv", put(vd=lambda old: old("vs2")), "overlaps a source"),
    "reduction": ("least", "vredminu.vs", put(funct6=5), "the result"),
    "slide": ("any lane", "vslidedown.vx", put(vs1=0), "what it stores"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_not_proved(fault):
    name, mnemonic, change, reasons = FAULTS[fault]
    subject = subject_of(FUNCTIONS[name])
    words = {
        at: change(word) for at, word in instructions(subject).items() if forms.decode(word).name == mnemonic
    }
    assert words
    found = outcome(patched(subject, words))
    assert any(reason in found for reason in reasons.split("|")), found


def test_an_access_needs_the_alignment_of_its_elements():
    aligned = subject_of(lane_wise("%r = sub T %a, %b", align=2))
    assert "aligned" in outcome(
        replace(subject_of(lane_wise("%r = sub T %a, %b", align=1)), image=aligned.image)
    )


def test_a_load_may_not_pass_a_store_that_may_overlap_it():
    text = FUNCTIONS["overlap"]
    early = subject_of(text.replace("mul <4 x i16> %b", "mul <4 x i16> %a"))
    assert "what it stores" in outcome(replace(subject_of(text), image=early.image))


def test_code_for_a_longer_vlen_is_not_proved():
    longer = subject_of(FUNCTIONS["groups"], "rv64imv_zvl256b")
    assert outcome(longer) == "proved"
    assert "depends on VLEN" in outcome(replace(longer, target=subject_of(FUNCTIONS["groups"]).target))


@pytest.mark.parametrize("name", ["subtract", "average", "reverse", "widen"])
def test_no_change_of_one_bit_is_proved(name):
    """Settings are left out: these functions are right under other policies too."""
    subject, chance = subject_of(FUNCTIONS[name]), random.Random(name)
    words = [each for each in instructions(subject).items() if forms.decode(each[1]).name != "vsetivli"]
    for at, word in chance.choices(words, k=30):
        word ^= 1 << chance.choice([*range(7, 12), *range(15, 32)])
        op = forms.decode(word)
        assert outcome(patched(subject, {at: word})) != "proved", op and forms.text(op, REGISTER_NAMES)


def test_a_group_is_known_only_from_its_first_register():
    lanes = [var(f"x{at}", 32) for at in range(8)]
    state = VectorState(128).written(8, 2, lanes)
    assert state.moved(2, 9, 1).groups[2] == ()  # At a longer VLEN, v9 holds none of the lanes.
    assert state.moved(2, 8, 1).groups[2] == lanes[:4]
    assert state.written(9, 1, lanes[:1]).groups[8] == lanes[:4]
    assert state.written(8, 2, lanes[7:], keeps_tail=True).groups[8] == lanes[7:] + lanes[1:]


def test_every_row_decodes():
    words = (form.bits.to_bytes(4, "little") for form in forms.forms().values())
    assert {row.key for word in words for row in decode(word, 0).rows} == set(rows())


def test_fields_keep_their_values():
    chance = random.Random(0)
    values = {var(f"x{width}", width): chance.getrandbits(width) for width in WIDTHS}
    terms = [*values, const(0xA5C3, 16)]
    for _ in range(600):
        x, y = chance.choice(terms), chance.choice(terms)
        low = chance.randrange(x.width)
        width = chance.randint(1, x.width - low)
        shifted = apply("lshr", x, low)
        assert evaluate(bits.field(x, low, width), values) == evaluate(x, values) >> low & mask(width)
        assert evaluate(bits.joined([x, y]), values) == evaluate(concat(y, x), values)
        made = (
            shifted,
            resize(shifted, width),
            concat(x, y),
            resize(x, x.width + 8, chance.choice(("zext", "sext"))),
        )
        terms += [each for each in made if each.width <= 256]


def test_lanes_share_a_shape_but_not_their_variables():
    a, b, c, d = bits.as_lanes([var("v", 32)], 8, 4)
    assert shape_of(Goal(a + b, b + a)) == shape_of(Goal(c + d, d + c))
    assert shape_of(Goal(a - b, a - b + 0)) != shape_of(Goal(a - b, a - c + 0))
    low, both = shape_of(Goal(a, a + 0)), shape_of(Goal(resize(a, 16), bits.joined([a, b])))
    assert len(low.inputs) == 1
    assert len(both.inputs) == 2
