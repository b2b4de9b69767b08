"""Functions of random signatures, compiled by rvopt, call and are called by clang's and GCC's."""

import random

import pytest
from native import Toolchain

SCALARS = ["signed char", "u8", "short", "u16", "int", "u32", "i64", "u64", "_Bool"]
RECORDS = {
    "bytes": ("u8", 3),
    "halves": ("short", 2),
    "ints": ("int", 2),
    "aligned": ("i64", 1),
    "three": ("int", 3),
    "large": ("i64", 3),
}
HEADER = '#include <stdarg.h>\n#include "common.h"\nextern u32 state;\n' + "".join(
    f"typedef struct {{ {member} m[{count}]; }} {name};\n" for name, (member, count) in RECORDS.items()
)


def made(kind, chance):
    """An expression of a type, whose value the compiler cannot know."""
    if kind in RECORDS:
        member, count = RECORDS[kind]
        return f"({kind}){{{{{', '.join(made(member, chance) for _ in range(count))}}}}}"
    value = f"(state ^ {chance.getrandbits(64)}u)"
    return f"({kind})({value} - ((__int128)state << 70))" if kind == "__int128" else f"({kind}){value}"


def shown(kind, name):
    if kind in RECORDS:
        return f'show("{kind}", digest(&{name}, sizeof {name}));'
    return f'show("{kind}", {name}' + (f" + ({name} >> 64));" if kind == "__int128" else ");")


def programs(seed, xlen, count):
    """The text of the callers and of the callees."""
    chance = random.Random(seed)
    kinds = SCALARS + list(RECORDS) + ["__int128"] * 3 * (xlen == 64)
    promoted = [kind for kind in kinds if kind not in ("signed char", "u8", "short", "u16", "_Bool")]
    callers, callees, calls = [], [], []
    for number in range(count):
        result = chance.choice(kinds)
        named = [*chance.choices(kinds, k=chance.choice([0, 2, 5, 7, 10])), chance.choice(promoted)]
        unnamed = chance.choices(promoted, k=chance.choice([0, 6]))
        parameters = [f"{kind} p{index}" for index, kind in enumerate(named)] + ["..."] * bool(unnamed)
        signature = f"{result} f{number}({', '.join(parameters)})"
        body = [shown(kind, f"p{index}") for index, kind in enumerate(named)]
        if unnamed:
            body.append(f"va_list rest; va_start(rest, p{len(named) - 1});")
            body += [f"{{ {kind} x = va_arg(rest, {kind}); {shown(kind, 'x')} }}" for kind in unnamed]
        callees.append(f"{signature} {{ {' '.join(body)} return {made(result, chance)}; }}")
        arguments = ", ".join(made(kind, chance) for kind in named + unnamed)
        callers.append(f"{signature};")
        calls.append(f"{{ {result} x = f{number}({arguments}); {shown(result, 'x')} }}")
    callers.append(f"u32 state = 0x9e3779b9; void run(void) {{ {' '.join(calls)} }}")
    return HEADER + "\n".join(callers), HEADER + "\n".join(callees)


@pytest.mark.parametrize(
    ("march", "mabi"), [("rv32im", "ilp32"), ("rv32em", "ilp32e"), ("rv64imfd", "lp64d")]
)
def test_calls_between_compilers(tmp_path, march, mabi, seed=1, count=8):
    toolchain = Toolchain(tmp_path, march, mabi)
    caller, callee = tmp_path / "caller.c", tmp_path / "callee.c"
    for path, text in zip(
        (caller, callee), programs(f"{mabi} {seed}", toolchain.target.xlen, count), strict=True
    ):
        path.write_text(text)
    ours = [toolchain.rvopt(path, "-O1", level=0) for path in (caller, callee)]
    for compiler in (toolchain.clang, toolchain.gcc):
        theirs = [compiler(path) for path in (caller, callee)]
        expected = toolchain.output(*theirs)
        assert len(expected) > 2 * count
        assert toolchain.output(ours[0], theirs[1]) == expected
        assert toolchain.output(theirs[0], ours[1]) == expected
