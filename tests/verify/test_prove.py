"""Claims that are hard for a solver, which the prover must decide, and wrong ones that it must refute."""

from __future__ import annotations

import pytest

from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.term import Term, apply, compare, concat, const, mask, resize, select, slot, symbol, var
from rvopt.verify.arithmetic import _number
from rvopt.verify.prove import prove

TRUE = const(1, 1)


def arithmetic(w: int):
    x, y, z, n, c, d = (var(name, w) for name in "xyzncd")
    half, low = w // 2, mask(w // 2)
    a, b = resize(x, half), resize(y, half)
    sign_x, sign_y = apply("ashr", x, w - 1), apply("ashr", y, w - 1)
    yield "distributes", x * (y + z), x * y + x * z
    yield "associates", x * (y * z), x * y * z
    yield "urem", apply("urem", x, y), x - apply("udiv", x, y) * y
    yield "srem", apply("srem", x, y), x - apply("sdiv", x, y) * y
    yield "mulhs", apply("mulhs", x, y), apply("mulhu", x, y) - (sign_x & y) - (sign_y & x)
    yield "wide product", concat(x, y) * concat(z, n), concat(apply("mulhu", y, n) + x * n + y * z, y * n)
    middle = apply("lshr", x, half) * (y & low) + apply("lshr", (x & low) * (y & low), half)
    other = (x & low) * apply("lshr", y, half) + (middle & low)
    tops = apply("lshr", x, half) * apply("lshr", y, half)
    yield (
        "mulhu by halves",
        apply("mulhu", x, y),
        tops + apply("lshr", middle, half) + apply("lshr", other, half),
    )
    for op, extension in ("udiv", "zext"), ("urem", "zext"), ("sdiv", "sext"), ("srem", "sext"):
        wide = apply(op, resize(a, w, extension), resize(b, w, extension))
        yield f"narrow {op}", apply(op, a, b), resize(wide, half)
    yield (
        "divuw",
        resize(apply("udiv", a, b), w, "sext"),
        apply("signext", apply("udiv", x & low, y & low), half),
    )
    yield "mulw", apply("signext", x * y, half), apply("signext", (x & low) * apply("signext", y, half), half)
    yield (
        "by a power",
        apply("udiv", x, c),
        apply("lshr", x, apply("ctz", c)),
        compare("eq", apply("popcount", c), 1),
    )
    fits = compare("ule", x, c) & compare("ule", y, d) & ~compare("umulo", c, d)
    yield "range of a product", compare("ule", x * y, c * d), TRUE, fits
    ordered = compare("ule", x, c) & compare("ule", d, y) & compare("ne", d, 0)
    yield "range of a quotient", compare("ule", apply("udiv", x, y), apply("udiv", c, d)), TRUE, ordered


def by_constants(w: int):
    x = var("x", w)
    for divisor in 7, 10, 1000003:
        bits = (divisor - 1).bit_length()
        high = apply("mulhu", x, (((1 << bits) - divisor) << w) // divisor + 1)
        yield (
            f"udiv {divisor}",
            apply("udiv", x, divisor),
            apply("lshr", apply("lshr", x - high, 1) + high, bits - 1),
        )
        scaled = apply("mulhs", x, (1 << w + bits - 1) // divisor + 1) + x
        yield (
            f"sdiv {divisor}",
            apply("sdiv", x, divisor),
            apply("ashr", scaled, bits - 1) - apply("ashr", x, w - 1),
        )
        twos = (divisor & -divisor).bit_length() - 1
        turned = apply("rotr", x * pow(divisor >> twos, -1, 1 << w), twos)
        divides = compare("eq", apply("urem", x, divisor), 0)
        yield f"multiple of {divisor}", divides, compare("ule", turned, mask(w) // divisor)


def mixed(w: int):
    x = var("x", w)
    fours = apply("mulhu", x, (2 << w) // 3 + 1) & -4
    yield (
        "equal by xor",
        compare("eq", apply("urem", x, 6), 0),
        compare("eq", x - fours ^ apply("lshr", fours, 1), 0),
    )


def bits(w: int):
    x, y, m, n = (var(name, w) for name in "xymn")
    pairs = x - (apply("lshr", x, 1) & mask(w) // 3)
    nibbles = (pairs & mask(w) // 5) + (apply("lshr", pairs, 2) & mask(w) // 5)
    bytes_ = nibbles + apply("lshr", nibbles, 4) & mask(w) // 17
    yield "popcount", apply("popcount", x), apply("lshr", bytes_ * (mask(w) // 255), w - 8)
    yield "ctz", apply("ctz", x), apply("popcount", ~x & x - 1)
    yield (
        "two shifts",
        apply("lshr", apply("lshr", x, m), n),
        apply("lshr", x, m + n),
        compare("ult", m | n | m + n, w),
    )
    yield "wide shift", *wide_shift(x, y, m, n)


def wide_shift(x: Term, y: Term, m: Term, n: Term) -> tuple[Term, Term]:
    far = n & n.width
    halves = select(far, y << n, apply("fshl", x, y, n)), select(far, x.like(0), y << n)
    return concat(x, y) << concat(m, n), concat(*halves)


CLAIMS = {
    f"{name} at {w}": claim
    for w in (32, 64)
    for kind in (arithmetic, by_constants, mixed, bits)
    for name, *claim in kind(w)
}
CLAIMS["shift at 1024"] = list(wide_shift(*(var(name, 512) for name in "xymn")))


@pytest.mark.parametrize("name", CLAIMS)
def test_proves(name):
    assert prove(*CLAIMS[name], effort=20).status == "proved"


@pytest.mark.parametrize("name", [name for name in CLAIMS if name.endswith("32") and len(CLAIMS[name]) == 2])
def test_never_proves_a_claim_that_is_wrong_on_one_value(name):
    left, right = CLAIMS[name]
    wrong = right + compare("eq", var("x", 32), 0x9E3779B9, right.width)
    verdict = prove(left, wrong, effort=0.3)
    assert verdict.status == "refuted"
    assert evaluate(left, verdict.values) != evaluate(wrong, verdict.values)


def test_refutes_a_magic_number_just_outside_its_range():
    x = var("x", 32)
    left, right = apply("udiv", x, 10), apply("lshr", x * 6554, 16)
    assert prove(left, right, compare("ult", x, 16389)).status == "proved"
    assert prove(left, right, compare("ule", x, 16389)).values == {x: 16389}


def test_symbols_and_slots_are_free():
    assert prove(symbol("a", 32) + slot(0, 32), slot(0, 32) + symbol("a", 32)).status == "proved"
    assert prove(slot(0, 32), slot(1, 32)).status == "refuted"


def test_running_out_of_budget_is_undecided():
    x, y = var("x", 64), var("y", 64)
    factored = compare("eq", resize(x, 128) * resize(y, 128), 0x9E3779B185EBCA87 * 0xC2B2AE3D27D4EB4F)
    assert prove(factored, const(0, 1), effort=0.05).status == "undecided"


def test_a_query_may_hold_a_number_of_any_length():
    assert _number(-(10**5000)) == f"(- 1{'0' * 5000})"
