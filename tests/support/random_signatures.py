"""Random LLVM signatures: callers and callees that print every scalar that they receive."""

import random
from typing import NamedTuple

WIDTHS = (1, 7, 8, 8, 16, 17, 24, 32, 32, 33, 48, 64, 64, 65, 72, 96, 128, 128, 136, 256)
PRELUDE = 'declare void @show(ptr, i64)\n@label = private constant [2 x i8] c"=\\00"\n'


class Kind(NamedTuple):
    text: str
    leaves: tuple  # The indices and the width of each scalar.

    @property
    def is_integer(self):
        return self.text[0] == "i"


class Argument(NamedTuple):
    kind: Kind
    attribute: str = ""  # signext, zeroext or byval.
    align: int = 1

    @property
    def text(self):
        if self.attribute == "byval":
            return f"ptr byval({self.kind.text}) align {self.align}"
        return f"{self.kind.text} {self.attribute}"


def integer(width):
    return Kind(f"i{width}", (("", width),))


class Writer:
    """The body of one function, and the numbers that a run of it prints."""

    def __init__(self, xlen):
        self.xlen, self.lines, self.printed = xlen, [], []

    def let(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def make(self, kind, numbers):
        """Each scalar is cut from a wider value, so that the bits above it are not what they should be."""
        whole = "poison"
        for (indices, width), number in zip(kind.leaves, numbers, strict=True):
            wide = width + 64 - width % 64
            hidden = self.let(f"xor i{wide} {self.let(f'load i{wide}, ptr @zeros')}, {number % (1 << wide)}")
            value = self.let(f"trunc i{wide} {hidden} to i{width}")
            if not indices:
                return value
            whole = self.let(f"insertvalue {kind.text} {whole}, i{width} {value}{indices}")
        return whole

    def show(self, argument, name, numbers):
        """Extends each scalar as its attribute says, which a compiler takes to be done already."""
        kind, cast = argument.kind, "sext" if argument.attribute == "signext" else "zext"
        for (indices, width), number in zip(kind.leaves, numbers, strict=True):
            value = self.let(f"extractvalue {kind.text} {name}{indices}") if indices else name
            wide, number = width + -width % 64, number % (1 << width)
            value = self.let(f"{cast} i{width} {value} to i{wide}") if wide > width else value
            number -= (cast == "sext" and number >> width - 1) << width
            for at in range(0, wide, 64):
                part = self.let(f"lshr i{wide} {value}, {at}")
                part = self.let(f"trunc i{wide} {part} to i64") if wide > 64 else part
                self.lines.append(f"call void @show(ptr @label, i64 {part})")
                self.printed.append((number >> at) % (1 << 64))

    def next_argument(self, kind, aligns_pairs):
        """`va_arg` as clang writes it out, since LLVM's own handles only the simplest types."""
        whole, word = "poison", self.xlen // 8
        for indices, width in kind.leaves:
            place, words = self.let("load ptr, ptr %list"), -(-width // self.xlen)
            if words == 2 and aligns_pairs:
                place = self.let(f"getelementptr i8, ptr {place}, i32 {2 * word - 1}")
                place = self.let(f"call ptr @llvm.ptrmask(ptr {place}, i{self.xlen} {-2 * word})")
            after = self.let(f"getelementptr i8, ptr {place}, i32 {word * (2 if words == 2 else 1)}")
            self.lines.append(f"store ptr {after}, ptr %list")
            place = self.let(f"load ptr, ptr {place}") if words > 2 else place
            value = self.let(f"load i{words * self.xlen}, ptr {place}, align {word}")
            value = (
                self.let(f"trunc i{words * self.xlen} {value} to i{width}") if width % self.xlen else value
            )
            if not indices:
                return value
            whole = self.let(f"insertvalue {kind.text} {whole}, i{width} {value}{indices}")
        return whole

    def define(self, header):
        return f"define {header} {{\n" + "".join(f"  {line}\n" for line in self.lines) + "}\n"


class Signatures:
    """`callees` uses the instruction `va_arg`, and `plain_callees` does without. A run prints `output`."""

    def __init__(self, seed, target, count):
        self.chance, self.target = random.Random(seed), target
        start = f'target triple = "riscv{target.xlen}"\n{PRELUDE}'
        self.callers = start + "@zeros = global [64 x i8] zeroinitializer, align 16\n"
        self.callees = self.plain_callees = start + "@zeros = external global [64 x i8], align 16\n"
        self.output = []
        for number in range(count):
            self._add(number)
        calls = "".join(f"  call void @call{number}()\n" for number in range(count))
        self.callers += f"define void @run() {{\n{calls}  ret void\n}}\n"

    def _kind(self, aggregates, depth=0):
        chance = self.chance
        if depth == 2 or chance.random() >= aggregates:
            return integer(chance.choice(WIDTHS))
        members = [self._kind(0.3, depth + 1) for _ in range(chance.randint(1, 3))]
        form = chance.choice(["{%s}", "{%s}", "<{%s}>", "array"])
        if form == "array":
            members = members[:1] * len(members)
            text = f"[{len(members)} x {members[0].text}]"
        else:
            text = form % ", ".join(
                [*(each.text for each in members), *["[0 x i64]"] * (chance.random() < 0.1)]
            )
        leaves = ((f", {at}{rest}", width) for at, each in enumerate(members) for rest, width in each.leaves)
        return Kind(text, tuple(leaves))

    def _argument(self, is_named=True):
        kind, chance, xlen = self._kind(0.2), self.chance, self.target.xlen
        if is_named and chance.random() < 0.1:
            return Argument(kind, "byval", chance.choice([1, 4, 8, 32]))
        widths = [width for _, width in kind.leaves]
        # LLVM loses the members that follow one that it passes by address, and misplaces lp64e's pairs.
        if max(widths[:-1], default=0) > 2 * xlen or (
            not is_named and self.target.abi == "lp64e" and any(xlen < each <= 2 * xlen for each in widths)
        ):
            return self._argument(is_named)
        return self._extended(kind) if is_named else Argument(kind)

    def _extended(self, kind):
        return Argument(kind, self.chance.choice(["", "signext", "zeroext"]) if kind.is_integer else "")

    def _add(self, number):
        chance = self.chance
        result, is_sret = self._extended(self._kind(0.7)), chance.random() < 0.15
        named = [self._argument() for _ in range(chance.choice([0, 1, 3, 6, 9]))]
        unnamed = [self._argument(is_named=False) for _ in range(chance.choice([0, 0, 3, 6]))]
        *sent, answer = (
            [chance.getrandbits(320) for _ in each.kind.leaves] for each in (*named, *unnamed, result)
        )
        hidden = [f"ptr sret({result.kind.text}) %answer"] * is_sret
        returns = "void" if is_sret else f"{result.attribute} {result.kind.text}"
        parameters = [
            *hidden,
            *(f"{each.text} %p{at}" for at, each in enumerate(named)),
            *["..."] * bool(unnamed),
        ]
        header = f"{returns} @f{number}({', '.join(parameters)})"
        self.callees += self._callee(named, unnamed, sent, result, answer, is_sret, False).define(header)
        callee = self._callee(named, unnamed, sent, result, answer, is_sret, True)
        self.plain_callees += callee.define(header)

        caller, passed = Writer(self.target.xlen), list(hidden)
        caller.lines.append(f"%answer = alloca {result.kind.text}")
        for each, numbers in zip(named + unnamed, sent, strict=True):
            value = caller.make(each.kind, numbers)
            if each.attribute == "byval":
                stored, value = value, caller.let(f"alloca {each.kind.text}, align {each.align}")
                caller.lines.append(f"store {each.kind.text} {stored}, ptr {value}, align {each.align}")
            passed.append(f"{each.text} {value}")
        types = ["ptr"] * is_sret + ["ptr" if each.attribute == "byval" else each.kind.text for each in named]
        call = (
            f"call {returns} ({', '.join(types + ['...'] * bool(unnamed))}) @f{number}({', '.join(passed)})"
        )
        caller.lines += [call] * is_sret
        caller.show(result, caller.let(f"load {result.kind.text}, ptr %answer" if is_sret else call), answer)
        caller.lines.append("ret void")
        self.callers += f"declare {header}\n" + caller.define(f"void @call{number}()")
        self.output += [f"= {value:016x}" for value in callee.printed + caller.printed]

    def _callee(self, named, unnamed, sent, result, answer, is_sret, is_plain):
        callee = Writer(self.target.xlen)
        callee.lines += ["%list = alloca ptr", "call void @llvm.va_start(ptr %list)"] * bool(unnamed)
        for at, (each, numbers) in enumerate(zip(named + unnamed, sent, strict=True)):
            if at < len(named):
                load = f"load {each.kind.text}, ptr %p{at}, align {each.align}"
                value = callee.let(load) if each.attribute == "byval" else f"%p{at}"
            elif is_plain:
                value = callee.next_argument(each.kind, self.target.abi != "ilp32e")
            else:
                value = callee.let(f"va_arg ptr %list, {each.kind.text}")
            callee.show(each, value, numbers)
        value = f"{result.kind.text} {callee.make(result.kind, answer)}"
        callee.lines += [f"store {value}, ptr %answer", "ret void"] if is_sret else [f"ret {value}"]
        return callee
