"""Random floating-point expressions in LLVM IR, each with a NumPy function that computes the same.

Where LLVM leaves a NaN's bits or a zero's sign open, the expression does not look at them.
"""

import operator

import numpy as np

import rvopt
from tests.support import tools

TYPES = {"float": (np.float32, np.uint32, 32), "double": (np.float64, np.uint64, 64)}
ARITHMETIC = {"fadd": operator.add, "fsub": operator.sub, "fmul": operator.mul, "fdiv": operator.truediv}
ROUNDINGS = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint, "roundeven": np.rint}
ORDERS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
NOTABLE = (
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    0.5,
    2.5,
    -3.5,
    0.1,
    1e10,
    -1e30,
    1e-40,
    2.0**31,
    np.inf,
    -np.inf,
    np.nan,
)
CASES = 64


class RandomFloatFunction:
    """`i32 f(i32, i32, i32)`, from the bits of three floats to a digest of the bits of several values."""

    def __init__(self, chance, target):
        self.chance, self.target, self.lines = chance, target, []
        self.kinds = ["float", *["double"] * (target.has("d") or (target.has("zdinx") and target.xlen == 64))]
        self.inputs = [np.array([self.number() for _ in range(CASES)], np.float32) for _ in range(3)]
        self.pool = {kind: [] for kind in TYPES}
        for index, values in enumerate(self.inputs):
            self.pool["float"].append((self.let(f"bitcast i32 %x{index} to float"), values))
        with np.errstate(all="ignore"):
            for _ in range(chance.randint(4, 40)):
                kind = chance.choice(self.kinds)
                self.pool[kind].append(self.step(kind))
        digest, self.expected = "0", np.zeros(CASES, np.uint32)
        for kind in self.kinds:
            for name, values in self.pool[kind][-6:]:
                for word, bits in self.words(kind, name, values):
                    digest = self.let(f"xor i32 {self.let(f'mul i32 {digest}, 33')}, {word}")
                    self.expected = self.expected * np.uint32(33) ^ bits
        self.text = "\n".join(
            ["define i32 @f(i32 %x0, i32 %x1, i32 %x2) {", *self.lines, f"ret i32 {digest}", "}"]
        )

    def number(self):
        return self.chance.choice(NOTABLE) if self.chance.random() < 0.4 else self.chance.uniform(-100, 100)

    def let(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def operand(self, kind):
        if self.pool[kind] and self.chance.random() < 0.8:
            return self.chance.choice(self.pool[kind][-8:])
        value = TYPES[kind][0](self.number())
        return f"0x{np.float64(value).view(np.uint64):016X}", np.full(CASES, value)

    def test(self):
        kind, order = self.chance.choice(self.kinds), self.chance.choice(list(ORDERS))
        (x, a), (y, b), prefix = self.operand(kind), self.operand(kind), self.chance.choice("ou")
        return self.let(f"fcmp {prefix}{order} {kind} {x}, {y}"), np.where(
            np.isnan(a) | np.isnan(b), prefix == "u", ORDERS[order](a, b)
        )

    def step(self, kind):
        (x, a), (y, b), (dtype, _, bits) = self.operand(kind), self.operand(kind), TYPES[kind]
        op = self.chance.choice(
            [*ARITHMETIC, *ARITHMETIC, "fneg", "unary", "select", "select", "cast", "integer"]
        )
        if op in ARITHMETIC:
            return self.let(f"{op} {kind} {x}, {y}"), ARITHMETIC[op](a, b)
        if op == "fneg":
            return self.let(f"fneg {kind} {x}"), -a
        if op == "select":
            test, holds = self.test()
            return self.let(f"select i1 {test}, {kind} {x}, {kind} {y}"), np.where(holds, a, b)
        if op == "cast" and len(self.kinds) > 1:
            other = "float" if kind == "double" else "double"
            x, a = self.operand(other)
            return self.let(f"{'fpext' if kind == 'double' else 'fptrunc'} {other} {x} to {kind}"), a.astype(
                dtype
            )
        if op == "integer":
            width, sign = self.chance.choice((8, 16, 32)), self.chance.choice("su")
            least = -(1 << width - 1) * (sign == "s")
            whole = np.clip(np.nan_to_num(np.trunc(a.astype(np.float64))), least, least + (1 << width) - 1)
            number = self.let(f"call i{width} @llvm.fpto{sign}i.sat.i{width}.f{bits}({kind} {x})")
            return self.let(f"{sign}itofp i{width} {number} to {kind}"), whole.astype(np.int64).astype(dtype)
        choices = {"fabs": np.abs, "sqrt": np.sqrt} | (ROUNDINGS if bits <= self.target.xlen else {})
        name = self.chance.choice(list(choices))
        return self.let(f"call {kind} @llvm.{name}.f{bits}({kind} {x})"), choices[name](a)

    def words(self, kind, name, values):
        _, unsigned, bits = TYPES[kind]
        is_nan = self.let(f"call i1 @llvm.is.fpclass.f{bits}({kind} {name}, i32 3)")
        whole = self.let(
            f"select i1 {is_nan}, i{bits} 1, i{bits} {self.let(f'bitcast {kind} {name} to i{bits}')}"
        )
        patterns = np.where(np.isnan(values), unsigned(1), values.view(unsigned))
        if bits == 32:
            return [(whole, patterns)]
        return [
            (
                self.let(f"trunc i64 {self.let(f'lshr i64 {whole}, {at}')} to i32"),
                (patterns >> unsigned(at)).astype(np.uint32),
            )
            for at in (0, 32)
        ]

    def run_and_compare(self, settings):
        code = rvopt.compile_ir(self.text, settings).to_binary()
        cases = zip(*(values.view(np.uint32).tolist() for values in self.inputs), strict=True)
        results = [a0 & 0xFFFFFFFF for a0, _ in tools.call(code, self.target, list(cases))]
        assert results == self.expected.tolist(), self.text
