"""Random functions on vectors, as LLVM IR with no poison, and a way to run them under QEMU."""

import random
from pathlib import Path

import rvopt
from rvopt.isel.riscv.target import parse_target
from tests.support import tools
from tests.support.native import Toolchain

BUFFER = 2048
WIDTHS = (8, 16, 32, 64)
COUNTS = (1, 2, 3, 4, 4, 5, 8, 8, 12, 16, 16, 32, 40, 64)
PREDICATES = ("eq", "ne", "ult", "ule", "ugt", "uge", "slt", "sle", "sgt", "sge")
REDUCTIONS = ("add", "mul", "and", "or", "xor", "umin", "umax", "smin", "smax")
DRIVER = """
#include "common.h"
typedef void Function(void *, void *, u32, u64);
extern Function %(names)s;
static Function *const functions[] = {%(names)s};
static _Alignas(256) u8 memory[2 * %(size)d];
void run(void) {
  EACH (word f = 0; f < sizeof functions / sizeof *functions; f++)
    EACH (int trial = 0; trial < 6; trial++) {
      u64 scalars[2];
      scramble(memory, sizeof memory), scramble(scalars, sizeof scalars);
      /* Some trials have only extreme bytes, and in some the two pointers overlap. */
      if (trial & 1)
        EACH (word i = 0; i < sizeof memory; i++)
          memory[i] = "\\0\\0\\0\\377\\377\\177\\200\\1"[memory[i] >> 5];
      functions[f](memory + (trial < 4 ? %(size)d : 24), memory, scalars[0], scalars[1]);
      show("f", (u64)f << 32 | digest(memory, sizeof memory));
    }
}
"""


def type_name(kind):
    lanes, width = kind
    return f"<{lanes} x i{width}>" if lanes else f"i{width}"


class RandomVectors:
    """`void name(ptr %out, ptr %in, i32 %k, i64 %w)`. A kind is (lanes, width); a scalar has no lanes."""

    def __init__(self, chance: random.Random, name: str, size: int, counts=COUNTS, is_tangled=False):
        self.chance, self.lines, self.block = chance, ["entry:"], "entry"
        self.counts = chance.sample(counts, 2)
        self.values = {(0, 32): ["%k"], (0, 64): ["%w"]}
        if is_tangled:
            self.tangle(size)
        for _ in range(0 if is_tangled else chance.randint(1, 3)):
            chance.choice((self.store, self.store, self.store, self.loop, self.diamond))(size)
        head = f"define void @{name}(ptr %out, ptr %in, i32 %k, i64 %w) {{"
        self.text = "\n".join([head, *self.lines, "ret void\n}\n"])

    def emit(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def call(self, name, kind, *operands):
        listed = ", ".join(f"{type_name(each)} {value}" for each, value in operands)
        return self.emit(f"call {type_name(kind)} @{name}({listed})")

    def binary(self, op, kind, x, y):
        return self.emit(f"{op} {type_name(kind)} {x}, {y}")

    def cast(self, op, old, value, new):
        return value if old == new else self.emit(f"{op} {type_name(old)} {value} to {type_name(new)}")

    def kind(self):
        return self.chance.choice(self.counts), self.chance.choice(WIDTHS)

    def number(self, width):
        power = 1 << self.chance.randrange(width)
        choices = (
            0,
            1,
            -1,
            self.chance.randint(-17, 33),
            power,
            power - 1,
            -power,
            self.chance.getrandbits(width),
        )
        return self.chance.choice(choices) % (1 << width)

    def all_of(self, kind, number):
        return f"splat (i{kind[1]} {number % (1 << kind[1])})" if kind[0] else str(number % (1 << kind[1]))

    def address(self, kind):
        align = self.chance.choice((1, 8, 8, 8))
        base, offset = self.chance.choice(("%in", "%in", "%out")), align * self.chance.randrange(64)
        return f"ptr {self.emit(f'getelementptr i8, ptr {base}, i32 {offset}')}, align {align}"

    # Statements.

    def store(self, size):
        kind = self.kind() if self.chance.random() < 0.85 else (0, self.chance.choice(WIDTHS))
        value, address, name = self.value(kind, size), self.address(kind), type_name(kind)
        if kind[0] and self.chance.random() < 0.2:
            arms = self.chance.sample(
                [f"{name} {value}", f"{name} {self.emit(f'load {name}, {address}')}"], 2
            )
            value = self.emit(f"select <{kind[0]} x i1> {self.value((kind[0], 1), 1)}, {', '.join(arms)}")
        self.lines.append(f"store {name} {value}, {address}")

    def start(self, label):
        self.lines.append(f"{label}:")
        self.block = label

    def loop(self, size):
        kind, label, before = self.kind(), f"loop{len(self.lines)}", self.block
        first = self.value(kind, 1)
        self.lines.append(f"br label %{label}")
        self.start(label)
        place = len(self.lines)
        carried, counter = self.emit(""), self.emit("")
        self.values[kind] = [carried]
        self.values[0, 32].append(counter)
        following = self.binary("add", kind, carried, self.value(kind, size))
        if self.chance.random() < 0.5:
            self.chance.choice((self.store, self.diamond))(size - 1)
        step = self.binary("add", (0, 32), counter, 1)
        self.lines[place] += f"phi {type_name(kind)} [{first}, %{before}], [{following}, %{self.block}]"
        self.lines[place + 1] += f"phi i32 [0, %{before}], [{step}, %{self.block}]"
        again = self.emit(f"icmp ult i32 {counter}, {self.binary('and', (0, 32), '%k', 3)}")
        self.lines.append(f"br i1 {again}, label %{label}, label %{label}.end")
        self.start(f"{label}.end")
        self.lines.append(
            f"store {type_name(kind)} {self.chance.choice((carried, following))}, {self.address(kind)}"
        )

    def diamond(self, size):
        kind, label, known, arms = self.kind(), f"fork{len(self.lines)}", self.values, []
        self.lines.append(f"br i1 {self.value((0, 1), 1)}, label %{label}.0, label %{label}.1")
        for side in (0, 1):
            self.values = {each: list(names) for each, names in known.items()}
            self.start(f"{label}.{side}")
            if self.chance.random() < 0.5:
                self.store(size - 1)
            arms.append(f"[{self.value(kind, size - 1)}, %{self.block}]")
            self.lines.append(f"br label %{label}.end")
        self.start(f"{label}.end")
        self.values = known | {kind: [self.emit(f"phi {type_name(kind)} {', '.join(arms)}")]}
        self.lines.append(f"store {type_name(kind)} {self.values[kind][0]}, {self.address(kind)}")

    def tangle(self, size):
        """Blocks that jump anywhere among themselves, and update and swap many variables."""
        chance, label, known = self.chance, f"tangle{len(self.lines)}", self.values
        kinds = [self.kind(), self.kind(), (chance.choice(self.counts), 1), (0, 32)]
        places = [(kind, f"%{label}.v{n}") for n, kind in enumerate(chance.choices(kinds, k=3 + 4 * size))]
        self.lines[0] += "".join(f"\n{place} = alloca {type_name(kind)}" for kind, place in places)
        self.lines[0] += f"\n%{label}.fuel = alloca i32"
        self.lines += [f"store {type_name(kind)} {self.value(kind, 0)}, ptr {at}" for kind, at in places]
        self.lines.append(f"store i32 0, ptr %{label}.fuel")
        blocks = [f"{label}.{n}" for n in range(chance.randint(2, 4))]

        def jump(fuel):
            bits = self.binary("and", (0, 32), self.binary("lshr", (0, 32), "%k", fuel), 7)
            cases = " ".join(f"i32 {n}, label %{chance.choice(blocks)}" for n in range(chance.choice((2, 7))))
            self.lines.append(f"switch i32 {bits}, label %{chance.choice(blocks)} [{cases}]")

        jump(0)
        for block in blocks:
            self.start(block)
            self.values = {each: list(names) for each, names in known.items()}
            held = [(kind, self.emit(f"load {type_name(kind)}, ptr {at}")) for kind, at in places]
            self.values |= {kind: [name for each, name in held if each == kind] for kind, _ in held}
            for kind, place in chance.sample(places, chance.randint(1, 4)):
                value = self.value(kind, chance.randint(0, size))
                self.lines.append(f"store {type_name(kind)} {value}, ptr {place}")
            if chance.random() < 0.3:
                self.store(size - 1)
            fuel = self.binary("add", (0, 32), self.emit(f"load i32, ptr %{label}.fuel"), 3)
            self.lines.append(f"store i32 {fuel}, ptr %{label}.fuel")
            again = self.emit(f"icmp ult i32 {fuel}, 24")
            self.lines.append(f"br i1 {again}, label %{block}.on, label %{label}.end")
            self.start(f"{block}.on")
            jump(fuel)
        self.start(f"{label}.end")
        self.values = known
        for number, (kind, place) in enumerate(places):
            whole = kind[0], max(kind[1], 8)
            value = self.cast("zext", kind, self.emit(f"load {type_name(kind)}, ptr {place}"), whole)
            address = self.emit(f"getelementptr i8, ptr %out, i32 {120 * number}")
            self.lines.append(f"store {type_name(whole)} {value}, ptr {address}, align 8")

    # Values.

    def value(self, kind, depth):
        known = self.values.setdefault(kind, [])
        if known and self.chance.random() < (0.6 if depth <= 0 else 0.15):
            return self.chance.choice(known)
        lanes, width = kind
        ways = [self.leaf] if depth <= 0 and width > 1 else [self.comparison] * 3 * (width == 1)
        if depth > 0:
            ways += [self.arithmetic, self.arithmetic, self.choice, self.resized, self.recast]
            ways += (
                [self.shuffled, self.inserted, self.splat] if lanes else [self.extracted, self.reduced] * 2
            )
            ways += [self.shifted, self.divided, self.intrinsic, self.widened, self.called] * (width > 1)
        known.append(self.chance.choice(ways)(kind, depth - 1))
        return known[-1]

    def operand(self, kind, depth):
        """Often the same in every lane."""
        draw = self.chance.random()
        if draw < 0.3:
            return self.all_of(kind, self.number(kind[1]))
        return self.splat(kind, 0) if draw < 0.45 and kind[0] else self.value(kind, depth)

    def leaf(self, kind, depth):
        (lanes, width), draw = kind, self.chance.random()
        if draw < 0.85 or not lanes:
            return self.emit(f"load {type_name(kind)}, {self.address(kind)}")
        start, step = self.number(width), self.chance.choice((1, -1, 2, 3))
        numbers = [self.number(width) if draw < 0.93 else start + step * at for at in range(lanes)]
        return f"<{', '.join(f'i{width} {each % (1 << width)}' for each in numbers)}>"

    def pair(self, kind, depth):
        return self.chance.sample([self.value(kind, depth), self.operand(kind, depth)], 2)

    def arithmetic(self, kind, depth):
        op = self.chance.choice(("add", "add", "sub", "mul", "and", "or", "xor"))
        return self.binary(op, kind, *self.pair(kind, depth))

    def shifted(self, kind, depth):
        count = self.binary("and", kind, self.operand(kind, depth), self.all_of(kind, kind[1] - 1))
        return self.binary(self.chance.choice(("shl", "lshr", "ashr")), kind, self.value(kind, depth), count)

    def divided(self, kind, depth):
        divisor = self.all_of(kind, self.chance.choice((2, 3, 7, 8, 10, 15, 100, -3, -8)))
        if self.chance.random() < 0.3:
            small = self.binary("and", kind, self.value(kind, depth), self.all_of(kind, 127))
            divisor = self.binary("or", kind, small, self.all_of(kind, 1))
        return self.binary(
            self.chance.choice(("udiv", "sdiv", "urem", "srem")), kind, self.value(kind, depth), divisor
        )

    def intrinsic(self, kind, depth):
        twos = ("umin", "umax", "smin", "smax", "uadd.sat", "usub.sat", "sadd.sat", "ssub.sat")
        name = self.chance.choice((*twos, "abs", "ctpop", "ctlz", "cttz", "bitreverse", "fshl", "fshr"))
        operands = [(kind, each) for each in self.pair(kind, depth)]
        if name.startswith("fsh"):
            operands = [operands[0], self.chance.choice(operands), (kind, self.operand(kind, depth))]
        elif name not in twos:
            operands[1:] = [((0, 1), "false")] * (name in ("abs", "ctlz", "cttz"))
        return self.call(f"llvm.{name}", kind, *operands)

    def widened(self, kind, depth):
        """Fixed-point arithmetic: extend, combine, round, shift, clamp and narrow."""
        width, sign = kind[1], self.chance.choice("zs")
        wide = kind[0], width * self.chance.choice((2, 2, 4) if width <= 16 else (2,))
        x, y = (self.cast(f"{sign}ext", kind, each, wide) for each in self.pair(kind, depth))
        value = self.binary(self.chance.choice(("add", "sub", "mul")), wide, x, y)
        if count := self.chance.choice((0, 1, 1, 3, width - 1, width, width + 1)):
            if self.chance.random() < 0.5:
                value = self.binary("add", wide, value, self.all_of(wide, 1 << count - 1))
            value = self.binary("ashr" if sign == "s" else "lshr", wide, value, self.all_of(wide, count))
        top = 1 << width - 1
        clamps = (
            (),
            (("umin", 2 * top - 1),),
            (("smin", top - 1), ("smax", -top)),
            (("smax", 0), ("smin", 2 * top - 1)),
        )
        for name, bound in self.chance.choice(clamps):
            value = self.call(f"llvm.{name}", wide, (wide, value), (wide, self.all_of(wide, bound)))
        return self.cast("trunc", wide, value, kind)

    def called(self, kind, depth):
        """Calls a function that may change every vector register and setting."""
        value = self.value(kind, depth)
        if self.chance.random() < 0.3:
            self.lines.append("call void @clobber()")
        return value

    def comparison(self, kind, depth):
        compared = kind[0], self.chance.choice(WIDTHS)
        return self.binary(f"icmp {self.chance.choice(PREDICATES)}", compared, *self.pair(compared, depth))

    def choice(self, kind, depth):
        condition = self.chance.choice((kind[0], kind[0], kind[0], 0)), 1
        arms = ", ".join(f"{type_name(kind)} {each}" for each in self.pair(kind, depth))
        return self.emit(f"select {type_name(condition)} {self.value(condition, depth)}, {arms}")

    def resized(self, kind, depth):
        old = kind[0], self.chance.choice((1, *WIDTHS))
        op = "trunc" if old[1] > kind[1] else self.chance.choice(("zext", "sext"))
        return self.cast(op, old, self.value(old, depth), kind)

    def recast(self, kind, depth):
        bits = kind[1] * (kind[0] or 1)
        kinds = [
            (bits // width, width) for width in (1, *WIDTHS) if bits % width == 0 and bits // width <= 128
        ]
        old = self.chance.choice(kinds + [(0, bits)] * (bits in WIDTHS))
        return self.cast("bitcast", old, self.value(old, depth), kind)

    def index(self, lanes):
        if self.chance.random() < 0.7:
            return self.chance.choice((0, lanes - 1, self.chance.randrange(lanes)))
        return self.binary("urem", (0, 32), self.value((0, 32), 0), lanes)

    def splat(self, kind, depth):
        name = type_name(kind)
        one = self.emit(f"insertelement {name} poison, i{kind[1]} {self.value((0, kind[1]), depth)}, i32 0")
        return self.emit(f"shufflevector {name} {one}, {name} poison, <{kind[0]} x i32> zeroinitializer")

    def inserted(self, kind, depth):
        value = self.operand(kind, depth)
        for _ in range(self.chance.choice((1, 1, 2, 4))):
            lane = self.operand((0, kind[1]), min(depth, 1))
            value = self.emit(
                f"insertelement {type_name(kind)} {value}, i{kind[1]} {lane}, i32 {self.index(kind[0])}"
            )
        return value

    def extracted(self, kind, depth):
        whole = self.chance.choice(self.counts), kind[1]
        return self.emit(
            f"extractelement {type_name(whole)} {self.value(whole, depth)}, i32 {self.index(whole[0])}"
        )

    def reduced(self, kind, depth):
        whole = self.chance.choice(self.counts), kind[1]
        return self.call(
            f"llvm.vector.reduce.{self.chance.choice(REDUCTIONS)}", kind, (whole, self.value(whole, depth))
        )

    def shuffled(self, kind, depth):
        old = self.chance.choice(self.counts), kind[1]
        count, start = old[0], self.chance.randrange(old[0])
        pattern = self.chance.choice(
            (
                lambda at: self.chance.randrange(2 * count),
                lambda at: self.chance.randrange(count),
                lambda at: start + at,
                lambda at: (start + at) % count,
                lambda at: count - 1 - at,
                lambda at: at // 2 + at % 2 * count,
                lambda at: 2 * at + start % 2,
                lambda at: at + count * self.chance.randrange(2),
                lambda at: start,
            )
        )
        order = ", ".join(f"i32 {pattern(at) % (2 * count)}" for at in range(kind[0]))
        sources = ", ".join(f"{type_name(old)} {each}" for each in self.pair(old, depth))
        return self.emit(f"shufflevector {sources}, <{kind[0]} x i32> <{order}>")


class Runner:
    """Runs modules of functions named f0, f1 and so on."""

    def __init__(self, folder: Path, march: str):
        self.folder, self.march = folder, march
        self.scalar = Toolchain(folder, f"{march[:4]}im")
        self.target = parse_target(march, self.scalar.target.abi)
        fill = "vsetvli t0, zero, e8, m8, ta, ma; " + "".join(f"vmv.v.i v{n}, -5; " for n in (0, 8, 16, 24))
        body = fill + "csrwi vxrm, 3; li t0, -1; vsetvl t0, zero, t0; " if self.target.vlen else ""
        (folder / "clobber.s").write_text(f".globl clobber\nclobber: {body}ret\n")
        self.clobber = self.scalar.clang(folder / "clobber.s", f"-march={march}")

    def by_llvm(self, text: str, name: str, *flags: str) -> Path:
        (self.folder / f"{name}.ll").write_text(text)
        return self.scalar.clang(self.folder / f"{name}.ll", "-Xclang", "-disable-llvm-passes", *flags)

    def by_rvopt(self, text: str, **settings) -> Path:
        compiled = rvopt.compile_ir(text, rvopt.Settings(march=self.march, mabi=self.target.abi, **settings))
        (self.folder / "ours.o").write_bytes(compiled.to_object())
        return self.folder / "ours.o"

    def outputs(self, count: int, *objects: Path, vlens=(128,)) -> list[list[str]]:
        names = ", ".join(f"f{number}" for number in range(count))
        (self.folder / "driver.c").write_text(DRIVER % {"names": names, "size": BUFFER})
        program = self.scalar.link(self.scalar.clang(self.folder / "driver.c"), self.clobber, *objects)
        return [tools.run(*tools.qemu(self.target, vlen), program).splitlines() for vlen in vlens]

    def differing(self, functions: list[str], vlens, **settings) -> list[str]:
        """The functions on which rvopt's code and LLVM's scalar code disagree, at any of these VLENs."""
        text = "declare void @clobber()\n" + "".join(functions)
        (expected,) = self.outputs(len(functions), self.by_llvm(text, "theirs"))
        found = self.outputs(len(functions), self.by_rvopt(text, **settings), vlens=vlens)
        wrong = {
            line for lines in found for line, right in zip(lines, expected, strict=True) if line != right
        }
        return [functions[number] for number in sorted({int(line[2:10], 16) for line in wrong})]
