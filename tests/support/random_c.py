"""Random C programs with dead branches, loops, narrow types and memory.

No input makes one undefined, and each prints the same on every target. lowering/random_driver.c calls
`entry` and reads `state`.
"""

from random import Random
from typing import NamedTuple

from rvopt.rewrite.term import mask, signed
from tests.support.random_programs import edgy

LENGTH = 32  # Of every array. A pointer parameter has half as many elements after it.


class Type(NamedTuple):
    is_signed: bool
    bits: int

    def __str__(self):
        return f"{'i' if self.is_signed else 'u'}{self.bits}"

    @property
    def unsigned(self):
        """The type in which its arithmetic wraps."""
        return Type(False, max(self.bits, 32))

    @property
    def bounds(self):
        return (~mask(self.bits - 1), mask(self.bits - 1)) if self.is_signed else (0, mask(self.bits))

    def literal(self, number):
        return f"({self}){number & mask(self.bits):#x}ull"


TYPES = [Type(is_signed, bits) for bits in (8, 16, 32, 64) for is_signed in (True, False)]
USUAL_TYPES = TYPES + TYPES[:6] + TYPES[4:6]
I32, U32, I64, U64 = TYPES[4:]
PRELUDE = "".join(f"typedef __{'' if t.is_signed else 'U'}INT{t.bits}_TYPE__ {t};\n" for t in TYPES)
PRELUDE += "void observe(u32);\n"


class RandomProgram:
    """`size` is about the number of statements in its main function."""

    def __init__(self, seed, size=10):
        self.chance = chance = Random(f"program {seed}")
        self.arrays = {f"state.a{index}": chance.choice(TYPES) for index in range(3)}
        self.fields = {f"state.f{index}": chance.choice(TYPES[:6]) for index in range(4)}
        self.table = chance.choice(TYPES)
        self.pointee = chance.choice(list(self.arrays))
        self.functions, self.names = {}, 0
        text = [PRELUDE, self.data()]
        if chance.random() < 0.6:
            text.append(self.function("helper", max(size // 4, 1), chance.random() < 0.5))
        text.append(self.function("subject", size, True))
        arguments = ", ".join("abc"[index % 3] for index in range(self.functions["subject"]))
        call = f"subject({self.pointee} + (c & 15), {arguments})"
        self.text = "\n".join([*text, f"u64 entry(u64 a, u64 b, u64 c) {{ return {call}; }}\n"])

    def pick(self, *choices):
        return self.chance.choice(choices)

    def type(self):
        return self.chance.choice(USUAL_TYPES)

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def constant(self, type):
        return type.literal(edgy(self.chance, type.bits))

    def data(self):
        def numbers(type):
            return "{" + ", ".join(f"{edgy(self.chance, type.bits):#x}ull" for _ in range(LENGTH)) + "}"

        members = [f"{type} {name[6:]}[{LENGTH}];" for name, type in self.arrays.items()]
        for name, type in self.fields.items():
            members.append(f"{type} {name[6:]}{self.pick('', f' : {self.chance.randint(1, type.bits)}')};")
        return (
            f"struct {{ {' '.join(members)} }} state = {{{', '.join(map(numbers, self.arrays.values()))}}};\n"
            "const u32 state_size = sizeof state;\n"
            f"static const {self.table} table[{LENGTH}] = {numbers(self.table)};\n"
        )

    def function(self, name, size, is_apart):
        parameters = {self.name("x"): self.type() for _ in range(self.pick(2, 3, 3, 3, 4, 9))}
        self.variables, self.counters, self.loops = dict(parameters), {}, 0
        self.memory = {each: (type, LENGTH) for each, type in self.arrays.items()}
        self.memory["p"] = self.arrays[self.pointee], LENGTH // 2
        lines = []
        for _ in range(self.pick(1, 2, 3)):
            local, type = self.name("v"), self.type()
            lines.append(f"{type} {local} = {self.expression(1)};")
            self.variables[local] = type
        if self.chance.random() < 0.3:
            type = self.type()
            lines.append(f"{type} local[4] = {{{self.expression(1)}, {self.leaf()}}};")
            self.memory["local"] = type, 4
        lines += self.statements(size)
        result = self.type()
        total = " + ".join(f"({result.unsigned}){each}" for each in list(self.variables)[-4:])
        lines.append(f"return {total} ^ {self.expression(2)};")
        self.functions[name] = len(parameters)
        declared = [f"{self.arrays[self.pointee]} *p", *(f"{t} {each}" for each, t in parameters.items())]
        head = f"{'__attribute__((noinline))' if is_apart else 'static'} {result} {name}"
        return "\n".join([f"{head}({', '.join(declared)}) {{", *indented(lines), "}\n"])

    # Expressions have no side effects.

    def variable(self):
        return self.pick(*self.variables, *self.counters, *self.counters)

    def element(self, array, length):
        counters = [(name, most) for name, most in self.counters.items() if most < length]
        if counters and self.chance.random() < 0.75:
            counter, most = self.pick(*counters)
            step = self.pick(1, 1, 2, 3) if 3 * most < length else 1
            offset = self.pick(0, self.chance.randrange(length - step * most))
            return self.pick(
                *[f"{array}[{counter} * {step} + {offset}]"] * 3, f"{array}[{length - 1} - {counter}]"
            )
        index = self.variable()
        return f"{array}[{self.pick(self.pick(0, 1, 2, 3), f'{index} & {length - 1}', f'(u8){index} % 3')}]"

    def place(self):
        if self.chance.random() < 0.25:
            return self.pick(*self.fields)
        array = self.pick(*self.memory)
        element = self.element(array, self.memory[array][1])
        return (
            f"(*(volatile {self.memory[array][0]} *)&{element})" if self.chance.random() < 0.05 else element
        )

    def leaf(self):
        kind = self.chance.random()
        return (
            self.variable() if kind < 0.72 else self.place() if kind < 0.95 else self.element("table", LENGTH)
        )

    def expression(self, depth):
        if depth <= 0 or self.chance.random() < 0.15:
            return self.leaf()
        kinds = [self.arithmetic] * 5 + [self.shift, self.cast, self.flag, self.choice, self.limited] * 2
        return f"({self.pick(*kinds, self.exact, self.division, self.builtin)(self.type(), depth - 1)})"

    def operand(self, type, depth):
        return self.constant(type) if self.chance.random() < 0.4 else f"({type}){self.expression(depth)}"

    def arithmetic(self, type, depth):
        wraps, op = type.unsigned, self.pick(*"++--*&&|^")
        return f"({type})(({wraps}){self.expression(depth)} {op} ({wraps}){self.operand(type, depth)})"

    def exact(self, type, depth):
        """Signed arithmetic that has room not to overflow, which clang marks `nsw`."""
        wide = self.pick(I32, I32, I64)
        half = Type(True, wide.bits // 2)
        return f"({wide})({half}){self.expression(depth)} {self.pick(*'+-*')} {self.operand(half, depth)}"

    def shift(self, type, depth):
        bits = type.unsigned.bits
        count = self.pick(self.chance.randrange(type.bits), type.bits - 1, f"({self.leaf()} & {bits - 1})")
        value, kind = self.expression(depth), self.chance.random()
        if kind < 0.15:
            value = f"({type.unsigned}){self.variable()}"
            return f"{value} << {count} | {value} >> (-{count} & {bits - 1})"
        return (
            f"({type})(({type.unsigned}){value} << {count})" if kind < 0.5 else f"({type}){value} >> {count}"
        )

    def cast(self, type, depth):
        return f"({type}){self.expression(depth)}"

    def flag(self, type, depth):
        return f"{self.pick('', '', '-')}({self.condition(depth)})"

    def choice(self, type, depth):
        if self.chance.random() < 0.3:
            x, y = f"({type}){self.variable()}", self.operand(type, 0)
            return f"{x} {self.pick('<', '>')} {y} ? {x} : {y}"
        return f"{self.condition(depth)} ? {self.operand(type, depth)} : {self.operand(type, depth)}"

    def limited(self, type, depth):
        return self.ranged(depth)[0]

    def division(self, type, depth):
        divisor = edgy(self.chance, type.bits)
        if signed(divisor, type.bits) in (0, -1) or self.chance.random() < 0.2:
            return f"({type}){self.expression(depth)} {self.pick(*'/%')} ((u8){self.leaf()} + 1)"
        return f"({type}){self.expression(depth)} {self.pick(*'/%')} {type.literal(divisor)}"

    def builtin(self, type, depth):
        name = self.pick("popcount", "clz", "ctz", "bswap16", "bswap32")
        bit = f" | {1 << self.chance.randrange(32)}u" if name in ("clz", "ctz") else ""
        return f"__builtin_{name}((u32){self.expression(depth)}{bit})"

    def ranged(self, depth):
        """An expression that fits an `int`, and its bounds."""
        value, bits, narrow = self.expression(depth), self.chance.randint(1, 30), self.pick(*TYPES[:4])
        modulus, offset = self.pick(3, 7, 10, 100), self.chance.randrange(-9, 10)
        return self.pick(
            (f"({narrow}){value}", *narrow.bounds),
            (f"(i32)({value} & {mask(bits)})", 0, mask(bits)),
            (f"((i32)({value} & 7) + {offset})", offset, offset + 7),
            (f"(i32)((u32){value} >> {32 - bits})", 0, mask(bits)),
            (f"((i32){value} >> {32 - bits})", *Type(True, bits).bounds),
            (f"(i32)((u32){value} % {modulus})", 0, modulus - 1),
            (f"((i32){value} % {modulus})", 1 - modulus, modulus - 1),
        )

    def near(self, value, least, most):
        """A comparison, either way round, that these bounds settle or just fail to."""
        margin = self.pick(-1, 0, 0, 1, 93)
        below, above = least - margin - 1, most + margin + 1
        return self.pick(
            f"{value} {self.pick('<', '<', '>=', '!=')} {above}",
            f"{value} {self.pick('>', '>', '<=')} {below}",
        )

    def never(self):
        (value, least, most), margin = self.ranged(0), self.pick(0, 0, 1, 93)
        return self.pick(
            f"{value} < {least - margin}", f"{value} > {most + margin}", f"{value} == {most + 1}"
        )

    def condition(self, depth):
        kind, type = self.chance.random(), self.type()
        if kind < 0.15 and depth > 0:
            return f"({self.condition(depth - 1)} {self.pick('&&', '||')} {self.condition(depth - 1)})"
        if kind < 0.4:
            return f"({self.near(*self.ranged(depth - 1))})"
        if kind < 0.55:
            return f"({self.expression(depth - 1)} & {1 << self.chance.randrange(type.bits)}u) != 0"
        relation = self.pick("<", "<=", ">", ">=", "==", "!=")
        return f"({type}){self.expression(depth)} {relation} {self.operand(type, depth - 1)}"

    # Each kind of statement gives its lines, and takes how many statements it may hold.

    def statements(self, size):
        lines = []
        while size > 0:
            inside = (
                self.chance.randint(1, min(size - 1, 4)) if size > 1 and self.chance.random() < 0.6 else 0
            )
            if inside:
                loops = [self.counted, self.counted, self.pick(self.walk, self.drain, self.tangle)]
                kinds = [self.branch, self.branch, self.dead_arm, self.switch, *loops * (self.loops < 2)]
            else:
                kinds = [self.assignment] * 4 + [self.store] * 3 + [self.dead_arm] * 2
                kinds += [self.call, self.bulk, self.leave]
            lines += self.pick(*kinds)(inside)
            size -= inside + 1
        return lines

    def block(self, head, size):
        return [f"{head} {{", *indented(self.statements(size)), "}"]

    def update(self, place):
        value = self.expression(2)
        wraps = self.variables.get(place, U64).unsigned
        return self.pick(
            f"{place} = {value};", f"{place} ^= {value};", f"{place} = ({wraps}){place} + ({wraps}){value};"
        )

    def assignment(self, _):
        return [self.update(self.pick(*self.variables))]

    def store(self, _):
        if self.chance.random() < 0.2:  # Neighbours, which may be merged.
            array, value = self.pick(*self.memory), self.pick(f"(u64){self.variable()}", self.constant(U64))
            bits = self.memory[array][0].bits
            return [f"{array}[{index}] = {value} >> {index * bits % 64};" for index in range(self.pick(2, 4))]
        return [self.update(self.place())]

    def call(self, _):
        if "helper" not in self.functions or self.chance.random() < 0.3:
            return [f"observe({self.expression(1)});"]
        arguments = ", ".join(self.expression(1) for _ in range(self.functions["helper"]))
        pointer = self.pick("p", f"{self.pointee} + {self.chance.randrange(LENGTH // 2)}")
        return [f"{self.pick(*self.variables)} = helper({pointer}, {arguments});"]

    def bulk(self, _):
        first, second = (f"(u8 *){self.pick(*self.arrays)} + {self.pick(0, 0, 1, 2, 4, 8)}" for _ in range(2))
        variable, size = self.pick(*self.variables), self.chance.randint(1, LENGTH - 8)
        statement = self.pick(
            f"memset({first}, {self.pick(0, variable)}, {size})",
            f"memmove({first}, {second}, {size})",
            f"memcpy(&{variable}, {first}, sizeof {variable})",
            f"memcpy({first}, &{variable}, sizeof {variable})",
        )
        return [f"__builtin_{statement};"]

    def leave(self, _):
        way = self.pick("break", "break", "continue") if self.loops else f"return {self.expression(1)}"
        return [f"if ({self.condition(1)}) {way};"]

    def branch(self, size):
        first = self.chance.randint(1, size)
        condition = self.pick(self.condition(1), self.condition(1), self.never(), f"!({self.never()})")
        return self.block(f"if ({condition})", first) + (
            self.block("else", size - first) if first < size else []
        )

    def dead_arm(self, size):
        """A variable whose bounds are known only once an arm is seen to be dead, and a test near them."""
        name, (value, least, most) = self.name("d"), self.ranged(1)
        arm = [f"observe({name});"] * self.pick(0, 1, 1) + [f"{name} = {self.leaf()};"]
        test = f"({self.near(name, least, most)})"
        lines = [f"i32 {name} = {value};", f"if ({self.never()}) {{ {' '.join(arm)} }}"]
        target = self.pick(*self.variables)
        use = self.pick(f"{target} ^= {test};", f"{target} = (u64){target} << {test};", f"observe({test});")
        self.variables[name] = I32
        lines += self.block(f"if ({test})", size) if size else [use]
        del self.variables[name]
        return ["{", *indented(lines), "}"]

    def switch(self, size):
        value, least, most = self.ranged(1)
        start = self.pick(least - 1, 0, most - 4)
        cases = self.chance.sample(range(start, start + self.pick(7, 7, 40)), self.chance.randint(size, 6))
        lines = [f"switch ({value}) {{"]
        for index, label in enumerate([*(f"case {case}" for case in cases), "default"]):
            body = (
                self.statements(1)
                if index < size
                else [f"{self.pick(*self.variables)} = {self.constant(I32)};"]
            )
            lines += [f"{label}:", *indented(body + ["break;"] * (self.chance.random() < 0.75))]
        return [*lines, "}"]

    def loop(self, head, size, counter=None, most=0):
        """In its body, the counter is between 0 and `most`."""
        self.loops += 1
        self.counters |= {counter: most} if counter else {}
        lines = self.block(head, size)
        self.counters.pop(counter, None)
        self.loops -= 1
        return lines

    def counted(self, size):
        i, type, step = self.name("n"), self.type(), self.pick(1, 1, 1, 2, 3)
        most = self.pick(3, 7, 7, 15)
        limit = self.pick(self.chance.randint(1, most), f"({type})({self.leaf()} & {most})")
        first = self.pick(0, 0, 1, f"({self.leaf()} & 3)")
        start, test, advance, largest = self.pick(
            (first, f"{i} < end", f"{i} += {step}", most),
            (first, f"{i} <= end", f"{i} += {step}", most),
            (0, f"{i} != end", f"{i}++", most),
            ("end", f"{i} >= {step}", f"{i} -= {step}", most),
            ("end", f"{i}-- > 0", "", most),
            # It wraps round the end of its type.
            (
                f"({type.unsigned}){type.literal(type.bounds[1] - 2)}",
                f"{i} != ({type})({type.literal(type.bounds[1])} + (u64)end)",
                f"{i} = ({type.unsigned}){i} + 1",
                LENGTH,
            ),
        )
        end = self.name("end")
        head = f"for (; {test}; {advance})".replace("end", end)
        lines = [f"{type} {end} = {limit}, {i} = {end if start == 'end' else start};"]
        lines += self.loop(head, size, i, largest)
        lines += [f"{self.pick(*self.variables)} ^= {i};"] * (self.chance.random() < 0.4)
        return ["{", *indented(lines), "}"]

    def walk(self, size):
        q, array = self.name("q"), self.pick(*self.arrays)
        type = self.arrays[array]
        head = f"for ({type} *{q} = {array}, *{q}_end = {q} + ({self.leaf()} & 15); {q} != {q}_end; {q}++)"
        self.memory[q] = type, 4
        lines = self.loop(head, size)
        del self.memory[q]
        return [lines[0], f"  {self.pick(*self.variables)} ^= *{q};", *lines[1:]]

    def drain(self, size):
        n, type = self.name("n"), Type(False, self.type().bits)
        advance = self.pick(f">>= {type.bits // 4}", f"= ({type.unsigned}){n} << {type.bits // 4}", "/= 100")
        return self.loop(f"for ({type} {n} = {self.leaf()}; {n}; {n} {advance})", size, n, LENGTH)

    def tangle(self, size):
        """A loop with two ways in."""
        n = self.name("n")
        lines = [f"u8 {n} = 0;", f"if ({self.condition(1)}) goto inside_{n};"]
        body = self.loop(f"for (; {n} < 3; {n}++)", size, n, 3)
        lines += [body[0], *indented(self.assignment(0)), f"inside_{n}:;", *body[1:]]
        return ["{", *indented(lines), "}"]


def indented(lines):
    return [f"  {line}" for line in lines]
