"""The passes that come before selection keep a function's meaning, and do what they are for."""

import random
from dataclasses import replace

import pytest

from rvopt.ir.analyses import CfgAnalyses
from rvopt.ir.builder import expand_effects
from rvopt.ir.effects import Call, Intrinsic, Load, Passed, Store
from rvopt.ir.function import (
    Block,
    Branch,
    Edge,
    Function,
    Jump,
    Return,
    Slot,
    Switch,
    all_terms,
    map_operands,
)
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.lower.bulk_memory import lower_bulk_memory
from rvopt.lower.code_motion import CodeMotion
from rvopt.lower.division import lower_wide_division
from rvopt.lower.switches import lower_switches
from rvopt.midend.context import Context
from rvopt.midend.loops import reduce_loop_strength, simplify_loops, unroll_loops, version_loops
from rvopt.midend.memory.loads import forward_stores, narrow_loads
from rvopt.midend.memory.stores import merge_stores
from rvopt.midend.split_branches import split_branches
from rvopt.rewrite.term import apply, compare, const, mask, resize, select, slot, substitute, symbol, var
from tests.support.interpreter import interpret

X, Y, Z, I, S, V, W = (var(name, 32) for name in "xyzisvw")  # noqa: E741


def word(value):
    return const(value, 32)


def flag(predicate, left, right):
    return compare(predicate, left, right, 32)


def function(*blocks, parameters=(X, Y, Z)):
    return Function("f", tuple(map(Passed, parameters)), dict(enumerate(blocks)), (Slot(16, 4),))


def returning(term, *effects, parameters=()):
    return Block(parameters, effects, Return((Passed(term),)))


def improve_loops(source, context):
    return simplify_loops(unroll_loops(reduce_loop_strength(source, context), context), context)


def after(step, source, **options):
    return step(source, Context(source, {}, parse_target("rv32im"), Options(**options)))


def effects(source, kind):
    return [
        effect for block in source.blocks.values() for effect in block.effects if isinstance(effect, kind)
    ]


def ends(source, kind):
    return [block.terminator for block in source.blocks.values() if isinstance(block.terminator, kind)]


def outcome(source, *arguments):
    """The interpreter's loads extend with zeros, and its stores take values that fit."""

    def fitted(effect, writer):
        is_store = isinstance(effect, Store)
        writer.add(replace(effect, value=resize(effect.value, 8 * effect.size)) if is_store else effect)

    source = expand_effects(source, fitted)
    signs = {
        load.result: apply("signext", load.result, 8 * load.size)
        for load in effects(source, Load)
        if load.signed
    }
    return interpret(map_operands(source, lambda term: substitute(term, signs)), arguments, most_blocks=300)


def switch_on(width, values, targets):
    key, result = var("key", width), var("result", 32)
    cases = tuple(
        (value & mask(width), Edge(1, (word(target),))) for value, target in zip(values, targets, strict=True)
    )
    first = Block((), (), Switch(key, cases, Edge(1, (word(99),))))
    return function(first, returning(result, parameters=(result,)), parameters=(key,))


@pytest.mark.parametrize("seed", range(40))
def test_a_switch_goes_where_it_went(seed):
    chance = random.Random(seed)
    width = chance.choice([3, 8, 16, 32, 40, 64])
    centres = [chance.choice([0, 40, 1 << width - 1, chance.getrandbits(width)]) for _ in range(3)]
    spread = chance.choice([3, 12, 60])
    values = sorted(
        {chance.choice(centres) + chance.randint(-spread, spread) & mask(width) for _ in range(seed)}
    )
    source = switch_on(width, values, [chance.randrange(1 + seed % 7) for _ in values])
    lowered = after(lower_switches, source, objective=chance.choice(["speed", "size"]))
    for key in {value + step for value in [0, 32, 1 << 32, *values] for step in (-1, 0, 1)}:
        assert outcome(lowered, key) == outcome(source, key)


def test_a_dense_switch_is_a_table_unless_time_must_be_constant():
    source = switch_on(32, range(10, 30), range(20))
    assert [len(table.cases) for table in ends(after(lower_switches, source), Switch)] == [20]
    assert not ends(after(lower_switches, source, constant_time=True), Switch)


def test_scattered_cases_with_one_target_are_a_bit_test():
    lowered = after(lower_switches, switch_on(8, b"aeiou", [1] * 5))
    assert len(ends(lowered, Branch)) == 2
    assert not ends(lowered, Switch)


@pytest.mark.parametrize("name", ["memcpy", "memmove", "memset"])
@pytest.mark.parametrize(("size", "align"), [(0, 1), (7, 1), (7, 4), (15, 8), (135, 4), (160, 4)])
def test_bulk_memory_writes_the_same_bytes(name, size, align):
    operand = const(0xA5, 8) if name == "memset" else Y
    source = function(returning(X, Intrinsic(name, (), (X, operand, word(size)), (align, align))))
    lowered = after(lower_bulk_memory, source)
    if name == "memmove" and size > 32:
        assert [call.callee.name for call in effects(lowered, Call)] == ["memmove"]
    else:
        other = 0x1000 - align if name == "memmove" else 0x2000
        assert outcome(lowered, 0x1000, other, 0) == outcome(source, 0x1000, other, 0)
        assert all(store.size <= align for store in effects(lowered, Store))


@pytest.mark.parametrize("options", [{}, {"objective": "size"}, {"constant_time": True}])
@pytest.mark.parametrize("size", [5, 43])
def test_an_inline_copy_is_never_a_call(size, options):
    source = function(returning(X, Intrinsic("memcpy", (), (X, Y, word(size)), (1, 1), inline=True)))
    lowered = after(lower_bulk_memory, source, **options)
    assert outcome(lowered, 0x1001, 0x2002, 0) == outcome(source, 0x1001, 0x2002, 0)


@pytest.mark.parametrize("op", ["udiv", "urem", "sdiv", "srem"])
@pytest.mark.parametrize("width", [65, 160])
def test_long_division(op, width):
    x, y, chance = var("x", width), var("y", width), random.Random(width)
    source = function(returning(apply(op, x, y)), parameters=(x, y))
    lowered = after(lower_wide_division, source)
    assert op not in [term.op for term in all_terms(lowered)]
    for pair in [(-1, -2), (1 << width - 1, 3), (chance.getrandbits(width), -chance.getrandbits(40))]:
        assert outcome(lowered, *pair) == outcome(source, *pair)


def test_libgcc_divides_only_on_the_path_that_needs_it():
    x, y, result = (var(name, 64) for name in "xyr")
    guard = Branch(compare("eq", y, 0), Edge(1, (x,)), Edge(1, (apply("udiv", x, y),)))
    lowered = after(
        lower_wide_division,
        function(Block((), (), guard), returning(result, parameters=(result,)), parameters=(x, y)),
    )
    assert outcome(lowered, 7, 0) == ([7], [])
    assert outcome(lowered, 7, 2)[1] == [("__udivdi3", 7, 2)]


@pytest.mark.parametrize("seed", range(30))
def test_forwarding_and_narrowing_keep_what_is_read(seed):
    chance, steps, total = random.Random(seed), [], word(0)
    for number in range(10):
        size = chance.choice([1, 2, 4, 4])
        address = chance.choice([X, X, Y, slot(0, 32)]) + size * chance.randrange(2)
        if chance.random() < 0.4:
            steps.append(Store(address, Z * (2 * number + 0x01010101), size, size))
            continue
        field = var(f"v{number}", 32)
        steps.append(Load(field, address, size, size, signed=size < 4 and chance.random() < 0.5))
        for _ in range(2):
            op = chance.choice(["lshr", "ashr", "signext", "and"])
            bits = chance.choice([8, 16, 24])
            field = apply(op, field, mask(bits) if op == "and" else bits)
        total = total * 3 + field
    source = function(returning(total, *steps))
    for step in (forward_stores, narrow_loads):
        for pointers in [(0x102, 0x202), (0x102, 0x102), (0x106, 0x102)]:
            assert outcome(after(step, source), *pointers, 0x89ABCDEF) == outcome(
                source, *pointers, 0x89ABCDEF
            )


def test_what_was_stored_is_not_loaded_unless_volatile():
    for volatile in (False, True):
        source = function(returning(V, Store(X, Y, 4, 4), Store(X + 4, Z, 4, 4), Load(V, X, 4, 4, volatile)))
        assert len(effects(after(forward_stores, source), Load)) == volatile


@pytest.mark.parametrize("seed", range(20))
def test_merged_stores_leave_the_same_memory(seed):
    chance, stores = random.Random(seed), []
    for _ in range(12):
        size = chance.choice([1, 1, 2])
        offset = size * chance.randrange(4 // size)
        value = chance.choice([word(0), word(-1), word(3), apply("lshr", Z, 8 * offset) if offset else Z])
        stores.append(Store(chance.choice([X, X, X, X, Y]) + offset, value, size, offset & -offset or 4))
    source = function(returning(X, *stores))
    for step in range(1, 13):
        part = function(returning(X, *stores[:step]))
        traces = [outcome(each, 64, 64, 0x12345678)[1] for each in (part, after(merge_stores, part))]
        assert dict(traces[0]) == dict(traces[1])
    assert all(store.size <= store.align for store in effects(after(merge_stores, source), Store))


def test_four_zero_bytes_are_one_store():
    stores = (Store(X + offset, word(0), 1, offset & -offset or 4) for offset in (3, 0, 2, 1))
    assert [each.size for each in effects(after(merge_stores, function(returning(X, *stores))), Store)] == [4]


def test_a_field_is_loaded_alone():
    source = function(returning(apply("ashr", V, 16), Load(V, X, 4, 4)))
    (load,) = effects(after(narrow_loads, source), Load)
    assert (load.address, load.size, load.signed) == (X + 2, 2, True)


@pytest.mark.parametrize(
    ("condition", "branches"),
    [
        (flag("slt", X, Y) & flag("ne", Y, Z), 2),
        ((flag("ult", X, Y) | flag("eq", Z, 1)) ^ 1, 2),
        (select(flag("eq", X, Y), flag("ult", Y, Z), flag("sge", X, Z)), 3),
        (flag("eq", X ^ Y | Z ^ 1, 0), 2),
        (X & Y, 1),
    ],
)
def test_conditions_are_split(condition, branches):
    fork = Branch(condition, Edge(1, (X + 10,)), Edge(1, (Y,)))
    source = function(Block((), (), fork), returning(V, parameters=(V,)))
    lowered = after(split_branches, source)
    assert len(ends(lowered, Branch)) == branches
    assert after(split_branches, source, constant_time=True) == source
    for arguments in [(x, y, z) for x in range(3) for y in range(3) for z in range(3)]:
        assert outcome(lowered, *arguments) == outcome(source, *arguments)


def loop(start, step, stays, *body, total=S + V):
    """Of a counter I and a sum S."""
    again = Branch(stays, Edge(1, (I + step, total)), Edge(2))
    return function(
        Block((), (), Jump(Edge(1, (start, word(0))))), Block((I, S), body, again), returning(total ^ I)
    )


@pytest.mark.parametrize("seed", range(120))
def test_loops_keep_their_meaning(seed):
    chance = random.Random(seed)
    step, trips = chance.choice([1, 1, -1, 2, -4, 3]), chance.choice([1, 2, 5, 8, 12, 13])
    first = chance.choice([0, 5, 100, -3, 0x7FFFFFF0])
    last = first + trips * step
    start, bound = chance.choice([word(first), Z]), chance.choice([word(last), Y])
    order = chance.choice("su") + ("l" if step > 0 else "g") + chance.choice("te")
    stays = flag(chance.choice(["ne", order]), I + chance.choice([0, step]), bound)
    index = chance.choice([I, I << 2, I * 12, I * Z, -I, (I << 1) | 1])
    body = [Load(V, X + index + chance.choice([0, 3, 5000]), 1, 1)]
    body += [Store(word(0x9000) + (I << 2), V, 1, 1)] * chance.randrange(2)
    source = loop(start, step, stays, *body, total=chance.choice([S + V, S + V + I * 7]))
    improved = after(improve_loops, source, objective=chance.choice(["speed", "speed", "size"]))
    for limit in (last, first + step):
        expected = outcome(source, 0x4000, limit, first)
        assert expected is None or outcome(improved, 0x4000, limit, first) == expected


@pytest.mark.parametrize("step", [1 << 29, 1 << 30, -1 << 30, 1 << 31])
def test_a_loop_with_huge_steps_makes_its_trips(step):
    source = loop(Z, step, flag("ne", I + step, Y), total=S * 3 + 1)
    for trips in range(1, 9):
        arguments = 0, 7 + trips * step, 7
        assert outcome(after(improve_loops, source), *arguments) == outcome(source, *arguments)


def test_a_pointer_takes_the_place_of_an_index():
    improved = after(
        improve_loops, loop(word(0), 1, flag("ne", I + 1, Y), Load(V, X + (I << 2), 4, 4)), level=1
    )
    pointer = effects(improved, Load)[0].address
    assert set(improved.blocks[1].parameters) == {S, pointer}


def test_a_short_loop_is_unrolled_for_speed_alone():
    source = loop(word(0), 1, flag("ne", I + 1, 64), Load(V, X + I, 1, 1))
    assert len(effects(after(improve_loops, source), Load)) == 4
    assert len(effects(after(improve_loops, source, objective="size"), Load)) == 1


@pytest.mark.parametrize("bound", [Y, word(24)])
def test_a_loop_with_a_guarded_call_is_unrolled(bound):
    joined, again = var("joined", 32), flag("ne", I + 1, bound)
    source = function(
        Block((), (), Jump(Edge(1, (word(0), Z)))),
        Block((I, S), (), Branch(I & 2, Edge(2), Edge(3, (S,)))),
        Block((), (Call((Passed(W),), symbol("g", 32), (Passed(I),)),), Jump(Edge(3, (S + W,)))),
        Block((joined,), (), Branch(again, Edge(1, (I + 1, joined)), Edge(4))),
        returning(joined ^ I),
    )
    improved = after(improve_loops, source)
    assert len(effects(improved, Call)) > 1
    for trips in range(1, 14):
        assert outcome(improved, 0x4000, trips, 5) == outcome(source, 0x4000, trips, 5)


def test_aligned_memory_takes_the_aligned_loop():
    source = loop(
        Z, 8, flag("ult", I + 8, Y), Load(V, X + I, 4, 1), Load(W, X + I + 2, 4, 1), total=S + V * W
    )
    versions = after(version_loops, source)
    assert [load.align for load in effects(versions, Load)] == [1, 1, 4, 2]
    for pointer in range(0x100, 0x105):
        assert outcome(versions, pointer, 40, 2) == outcome(source, pointer, 40, 2)
        (choice,) = (end for end in ends(versions, Branch) if end.then.arguments == end.otherwise.arguments)
        probe = function(returning(choice.condition))
        assert (outcome(probe, pointer, 40, 2)[0] == [0]) == ((pointer + 2) % 4 == 0)


def homes(source, term, for_size=False):
    return CodeMotion(source, CfgAnalyses(source), for_size).homes[term]


def test_invariant_work_leaves_a_loop():
    assert homes(loop(word(0), 1, flag("ne", I, Y), Load(V, X * Z + I, 4, 4)), X * Z) == [0]


def test_work_is_copied_into_the_rare_blocks_that_need_it():
    def rarely(test, target, onward):
        return Block((), (), Branch(test, Edge(target), Edge(onward), 0.1))

    source = function(rarely(X, 1, 2), returning(Y * Z), rarely(Y, 3, 4), returning(Y * Z + X), returning(X))
    assert homes(source, Y * Z) == [1, 3]
    assert homes(source, Y * Z, for_size=True) == [0]


def test_work_for_some_cases_of_a_jump_table_stays_in_them():
    table = Switch(X, tuple((index, Edge(index + 1)) for index in range(11)), Edge(12))
    cases = [returning(Y * Z + index if index < 6 else word(index)) for index in range(12)]
    assert sorted(homes(function(Block((), (), table), *cases), Y * Z)) == [1, 2, 3, 4, 5, 6]


def test_values_are_combined_before_a_call_rather_than_kept_across_it():
    call = Call((), symbol("g", 32), ())
    first = Block((), (Load(V, X, 4, 4), Load(W, Y, 4, 4)), Jump(Edge(1)))
    source = function(first, returning((V + W) * (Z + 1), call))
    assert homes(source, V + W) == [0]
    assert homes(replace(source, blocks={0: first, 1: returning(Z * 3, call, Store(Z, Z, 4, 4))}), Z * 3) == [
        1
    ]
