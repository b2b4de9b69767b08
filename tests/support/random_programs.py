"""Random expression DAGs, each written both as LLVM IR and as a term for the evaluator.

No input makes one poison or undefined: shift counts are reduced, and divisors are guarded.
"""

import re
from dataclasses import dataclass, replace

import rvopt
from rvopt.isel.riscv.target import parse_target
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.term import Term, apply, compare, const, mask, resize, select, signed, var
from tests.support import tools

WIDTHS = (1, 8, 8, 16, 16, 32, 32, 32, 32, 64, 64, 64, 128, 5, 24, 33, 48, 96)
PREDICATES = ("eq", "ne", "ult", "ule", "ugt", "uge", "slt", "sle", "sgt", "sge")
TWO_OPERANDS = {name: name for name in ("umin", "umax", "smin", "smax")} | {
    f"{name}.sat": f"{name}sat" for name in ("uadd", "usub", "sadd", "ssub")
}
ONE_OPERAND = {"ctlz": "clz", "cttz": "ctz", "abs": "abs", "ctpop": "popcount", "bitreverse": "bitreverse"}


@dataclass(frozen=True)
class Value:
    name: str
    term: Term

    @property
    def width(self):
        return self.term.width

    def __str__(self):
        return f"i{self.width} {self.name}"


def edgy(chance, width):
    """A number of the kind on which rules apply, and go wrong."""
    low, high = sorted(chance.randrange(width + 1) for _ in range(2))
    shapes = (
        chance.randrange(-2, 3),
        chance.randrange(-40, 40),
        chance.choice((3, 5, 7, 10, 100, 255, 1000, 2047, 2048, -2048, -2049, 0xFFFF, 0xFFFFFFFF)),
        (1 << low) + chance.randrange(-1, 2),
        (1 << width - 1) + chance.randrange(-1, 2),
        (1 << high) - (1 << low),
        ~(1 << low),
        chance.getrandbits(high),
        chance.getrandbits(width),
    )
    return chance.choice(shapes) & mask(width)


class RandomFunction:
    def __init__(self, chance, target, size):
        self.chance, self.xlen = chance, target.xlen
        self.lines, self.declarations = [], {}
        self.widths = [chance.choice(WIDTHS) for _ in range(chance.choice((1, 1, 2, 3)))]
        widths = [min(chance.choice(self.widths), 2 * self.xlen) for _ in range(chance.randint(1, 3))]
        self.parameters = [Value(f"%p{index}", var(f"p{index}", w)) for index, w in enumerate(widths)]
        self.extensions = [self.extension(value) for value in self.parameters]
        self.values, self.unused = self.parameters.copy(), []
        for _ in range(size):
            self.values.append(self.operation(chance.choice(self.widths)))
            self.unused.append(self.values[-1])
        width = min(self.values[-1].width, 2 * self.xlen)
        self.result = self.cast(self.unused.pop(), width)
        while self.unused:
            self.result = self.binary(
                chance.choice(("add", "xor")), self.result, self.cast(self.unused.pop(), width)
            )
        self.result_extension = self.extension(self.result)

    def extension(self, value):
        if value.width == 32:  # The ABI sign-extends these, whatever their sign.
            return self.chance.choice(("", "signext")) if self.xlen == 64 else ""
        return self.chance.choice(("", "signext", "zeroext")) if value.width in (8, 16) else ""

    def emit(self, text, term):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return Value(f"%v{len(self.lines) - 1}", term)

    def constant(self, number, width):
        return Value(str(signed(number, width)), const(number, width))

    def cast(self, value, width, extension=None):
        if width == value.width:
            return value
        term = resize(value.term, width, extension or self.chance.choice(("zext", "sext")))
        return self.emit(f"{term.op} {value} to i{width}", term)

    def variable(self, width):
        fresh = self.unused and self.chance.random() < 0.7
        return self.cast(self.unused.pop() if fresh else self.chance.choice(self.values[-40:]), width)

    def operand(self, width, constant=0.45):
        if self.chance.random() < constant:
            return self.constant(edgy(self.chance, width), width)
        return self.variable(width)

    def binary(self, op, x, y):
        return self.emit(f"{op} {x}, {y.name}", apply(op, x.term, y.term))

    def compare(self, predicate, x, y):
        return self.emit(f"icmp {predicate} {x}, {y.name}", compare(predicate, x.term, y.term))

    def select(self, condition, x, y):
        return self.emit(f"select {condition}, {x}, {y}", select(condition.term, x.term, y.term))

    def call(self, name, result, term, *operands):
        self.declarations[name] = (
            f"declare {result} @llvm.{name}({', '.join(str(o).split()[0] for o in operands)})"
        )
        return self.emit(f"call {result} @llvm.{name}({', '.join(map(str, operands))})", term)

    def intrinsic(self, name, term, *operands):
        return self.call(f"{name}.i{term.width}", f"i{term.width}", term, *operands)

    def condition(self):
        width = self.chance.choice(self.widths)
        return self.compare(self.chance.choice(PREDICATES), self.variable(width), self.operand(width, 0.6))

    def operation(self, width):
        kinds = [self.arithmetic] * 8 + [self.shift] * 4 + [self.choice] * 2
        rarer = [self.division, self.multiply_high, self.counting, self.bounded, self.funnel, self.overflow]
        return self.chance.choice(kinds + ([*rarer, self.three_way, self.branch] if width > 1 else []))(width)

    def arithmetic(self, width):
        op = self.chance.choice(("add", "add", "sub", "mul", "and", "and", "or", "xor"))
        x, y = self.variable(width), self.operand(width)
        return self.binary(op, y, x) if self.chance.random() < 0.2 else self.binary(op, x, y)

    def count(self, width):
        if self.chance.random() < 0.7:
            return self.constant(
                self.chance.choice((self.chance.randrange(width), width - 1, 1 % width)), width
            )
        return self.binary("and", self.variable(width), self.constant(mask(width.bit_length() - 1), width))

    def shift(self, width):
        return self.binary(
            self.chance.choice(("shl", "lshr", "ashr")), self.operand(width, 0.1), self.count(width)
        )

    def choice(self, width):
        if self.chance.random() < 0.3:
            return self.cast(self.condition(), width)
        return self.select(self.condition(), self.operand(width), self.operand(width))

    def branch(self, width):
        condition, name, arms = self.condition(), f"b{len(self.lines)}", []
        self.lines.append(f"br {condition}, label %{name}a, label %{name}b")
        for side in "ab":
            self.lines.append(f"{name}{side}:")
            arms.append(self.chance.choice((self.arithmetic, self.shift, self.division, self.operand))(width))
            self.lines.append(f"br label %{name}")
        self.lines.append(f"{name}:")
        text = f"phi i{width} [{arms[0].name}, %{name}a], [{arms[1].name}, %{name}b]"
        return self.emit(text, select(condition.term, arms[0].term, arms[1].term))

    def division(self, width):
        op, narrow = self.chance.choice(("udiv", "urem", "sdiv", "srem")), min(width, 2 * self.xlen)
        x, y = self.variable(narrow), self.operand(narrow, 0.8)
        if not y.term.is_const or y.term.signed_value in (0, -1):
            unsafe = self.compare(
                "ult", self.binary("add", y, self.constant(1, narrow)), self.constant(2, narrow)
            )
            y = self.select(unsafe, self.constant(1, narrow), y)
        return self.cast(self.binary(op, x, y), width)

    def multiply_high(self, width):
        x, y = (self.cast(value, 2 * width) for value in (self.variable(width), self.operand(width)))
        return self.cast(
            self.binary("lshr", self.binary("mul", x, y), self.constant(width, 2 * width)), width
        )

    def counting(self, width):
        x = self.variable(width)
        if width % 16 == 0 and self.chance.random() < 0.25:
            return self.intrinsic("bswap", apply("bswap", x.term), x)
        name = self.chance.choice(list(ONE_OPERAND))
        flags = ["i1 false"] if name in ("ctlz", "cttz", "abs") else []
        return self.intrinsic(name, apply(ONE_OPERAND[name], x.term), x, *flags)

    def bounded(self, width):
        name, x, y = self.chance.choice(list(TWO_OPERANDS)), self.variable(width), self.operand(width)
        return self.intrinsic(name, apply(TWO_OPERANDS[name], x.term, y.term), x, y)

    def funnel(self, width):
        name, x = self.chance.choice(("fshl", "fshr")), self.variable(width)
        y, count = x if self.chance.random() < 0.5 else self.operand(width), self.operand(width)
        return self.intrinsic(name, apply(name, x.term, y.term, count.term), x, y, count)

    def overflow(self, width):
        sign, op = self.chance.choice("us"), self.chance.choice(("add", "sub", "mul"))
        x, y, extension = self.variable(width), self.operand(width), "sext" if sign == "s" else "zext"
        term, pair = apply(op, x.term, y.term), f"{{i{width}, i1}}"
        exact = apply(op, *(resize(each.term, 2 * width, extension) for each in (x, y)))
        both = self.call(f"{sign}{op}.with.overflow.i{width}", pair, term, x, y)
        value = self.emit(f"extractvalue {pair} {both.name}, 0", term)
        flag = self.emit(
            f"extractvalue {pair} {both.name}, 1", compare("ne", exact, resize(term, 2 * width, extension))
        )
        return (
            self.select(flag, self.operand(width), value)
            if self.chance.random() < 0.6
            else self.cast(flag, width)
        )

    def three_way(self, width):
        sign, x, y = self.chance.choice("us"), self.variable(width), self.operand(width)
        term = compare(f"{sign}gt", x.term, y.term, 8) - compare(f"{sign}lt", x.term, y.term, 8)
        order = self.call(f"{sign}cmp.i8.i{width}", "i8", term, x, y)
        return self.cast(self.emit(f"freeze {order}", term), width, "sext")

    @property
    def ir(self):
        pairs = zip(self.parameters, self.extensions, strict=True)
        parameters = ", ".join(f"i{value.width} {extension} {value.name}" for value, extension in pairs)
        head = f"define {self.result_extension} i{self.result.width} @f({parameters}) {{"
        triple = f'target triple = "riscv{self.xlen}-unknown-elf"'
        return "\n".join(
            [triple, head, *self.lines, f"ret {self.result}", "}", *self.declarations.values(), ""]
        )

    def registers(self, numbers):
        """The arguments as the ABI passes them, with noise in the bits that it leaves open."""
        words = []
        for value, extension, number in zip(self.parameters, self.extensions, numbers, strict=True):
            if extension != "zeroext":
                noise = self.chance.getrandbits(64) << value.width
                number = signed(number, value.width) if extension else number | noise
            words += [number >> low & mask(self.xlen) for low in range(0, value.width, self.xlen)]
        return words


def _routine(name):
    """One of libgcc's, which raw bytes cannot be linked with."""
    op, size = re.fullmatch(r"__(mul|u?div|u?mod)([sdt])i3", name).groups()
    word = {"s": 32, "d": 64, "t": 128}[size]
    if op == "mul":
        body = """br label %loop
            loop: %x = phi T [%a, %0], [%x1, %loop]   %y = phi T [%b, %0], [%y1, %loop]
            %sum = phi T [0, %0], [%result, %loop]
            %odd = trunc T %y to i1   %part = select i1 %odd, T %x, T 0   %result = add T %sum, %part
            %x1 = shl T %x, 1   %y1 = lshr T %y, 1   %more = icmp ne T %y1, 0
            br i1 %more, label %loop, label %done
            done: ret T %result"""
    else:
        test = "ult" if op[0] == "u" else "slt"
        answer, negative = ("%x1", "%unlike") if op.endswith("div") else ("%r1", "%an")
        body = f"""%an = icmp {test} T %a, 0   %bn = icmp {test} T %b, 0   %unlike = xor i1 %an, %bn
            %am = sub T 0, %a   %bm = sub T 0, %b
            %n = select i1 %an, T %am, T %a   %d = select i1 %bn, T %bm, T %b
            br label %loop
            loop: %x = phi T [%n, %0], [%x1, %loop]   %r = phi T [0, %0], [%r1, %loop]
            %i = phi i32 [{word}, %0], [%i1, %loop]
            %top = lshr T %x, {word - 1}   %r2 = shl T %r, 1   %wide = or T %r2, %top
            %carry = icmp slt T %r, 0   %ge = icmp uge T %wide, %d   %fits = or i1 %carry, %ge
            %less = sub T %wide, %d   %r1 = select i1 %fits, T %less, T %wide
            %bit = zext i1 %fits to T   %x2 = shl T %x, 1   %x1 = or T %x2, %bit
            %i1 = sub i32 %i, 1   %more = icmp ne i32 %i1, 0
            br i1 %more, label %loop, label %done
            done: %minus = sub T 0, {answer}   %result = select i1 {negative}, T %minus, T {answer}
            ret T %result"""
    return f"define T @{name}(T %a, T %b) {{ {body} }}\n".replace("T", f"i{word}")


def run_and_compare(function, settings, cases=40):
    target, ir = parse_target(settings.march), function.ir
    compiled = rvopt.compile_ir(ir, settings)
    if routines := dict.fromkeys(re.findall(r"\b__\w+i3\b", compiled.to_assembly())):
        ir += "".join(_routine(name) for name in routines)
        compiled = rvopt.compile_ir(ir, replace(settings, verify=False))
    inputs = [[edgy(function.chance, value.width) for value in function.parameters] for _ in range(cases)]
    results = tools.call(compiled.to_binary(), target, [function.registers(each) for each in inputs])
    expected, width = function.result.term, function.result.width
    if function.result_extension:
        expected, width = resize(expected, target.xlen, function.result_extension[0] + "ext"), target.xlen
    program = Program([expected], [value.term for value in function.parameters])
    for numbers, (low, high) in zip(inputs, results, strict=True):
        got, (wanted,) = (high << target.xlen | low) & mask(width), program(*numbers)
        assert got == wanted, (
            f"{settings.march}: f{tuple(map(hex, numbers))} is {wanted:#x}, not {got:#x}\n{ir}"
        )
