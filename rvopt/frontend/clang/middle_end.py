"""Restricts LLVM's middle end to passes that preserve constant time.

Its usual passes make branches, selects of addresses, tables and multiplications out of masks. So clang makes
the IR with no passes, and a few safe ones run here. The constant-time functions then become `optnone` and
`noinline`, and clang's own pipeline runs: it optimizes the others, and adds any instrumentation.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from rvopt.frontend.clang.cc1 import ANNOTATIONS
from rvopt.frontend.llvm.canonical import canonical_text
from rvopt.frontend.llvm.constant_time import ATTRIBUTE, marked_functions, reached_functions
from rvopt.frontend.llvm.head import Head
from rvopt.frontend.llvm.tokens import Cursor
from rvopt.frontend.llvm.unit import NAME, Unit
from rvopt.rewrite.errors import InputError

# For `clang -cc1`. Lifetime markers bring switches that only CFG simplification would remove.
_NO_PASSES = ("-disable-llvm-passes", "-disable-lifetime-markers")

# None of these makes a branch, an access, a multiplication or a division that depends on other data than
# before. SROA's product that repeats a byte is the exception, and lowering turns it into shifts.
_FIRST_PASSES = ("sroa",)
_INLINING_PASSES = ("always_inliner", "sroa", "sccp")
_LAST_PASSES = ("sccp", "loop_rotate", "dead_code_elimination", "global_dead_code_eliminate")

# The most instructions that are inlined at each call: of any function, and of one that is declared inline.
_INLINED_FOR_SPEED, _INLINED_FOR_SIZE = (40, 200), (8, 16)
_MOST_INLINED = 2000  # At a static function's only call, or where the linker might take another file's copy.

_CALL = re.compile(rf"( +(?:%{NAME} = )?(?:\w+ )?call [^@]*(@{NAME})\(.*\))((?: (#\d+))?(?:, !{NAME} !\d+)*)")
_IS_CONSTANT = re.compile(rf"( +%{NAME} = )(?:\w+ )?call [^@]*@llvm\.is\.constant\..*")
_OVERRULED = {"alwaysinline", "inlinehint", "minsize", "optsize", "optdebug"}
_REPLACEABLE = {"weak", "linkonce"}
_MAY_BE_ELSEWHERE = {"available_externally", "linkonce_odr", "weak_odr"}


# Runs clang with more `-cc1` options, on the source or else on the given bitcode. It returns bitcode, or
# raises InputError.
Clang = Callable[[tuple[str, ...], bytes | None], bytes]


def make_ir(clang: Clang, name: str, everywhere: bool, from_c: bool = True) -> tuple[bytes, list[str]]:
    """The bitcode, and warnings. `everywhere` asks for constant time in all functions.

    A file with no constant-time function takes one run of clang.
    """
    if not everywhere and not has_marked_function(usual := clang((), None), name, from_c):
        return usual, []
    protected = _optimize_safely(
        clang(_NO_PASSES if everywhere else (*_NO_PASSES, "-w"), None), name, everywhere
    )
    try:
        return clang(("-w",), protected), []
    except InputError:
        cause = "this clang cannot read the IR of LLVM 22, so it neither optimizes nor instruments the file"
        return protected, [f"{name}: warning: {cause}"]


def has_marked_function(bitcode: bytes, name: str, from_c: bool) -> bool:
    """C marks functions by annotations alone, so most of its bitcode need not be read."""
    if from_c and ANNOTATIONS not in bitcode:
        return False
    return bool(marked_functions(Unit(name, canonical_text(bitcode, name, ""))))


def _optimize_safely(bitcode: bytes, name: str, everywhere: bool) -> bytes:
    """From IR made with no passes, IR whose constant-time functions no optimizer will change.

    Those are all, or else the marked ones and what they call.
    """
    unit = Unit(name, canonical_text(bitcode, name, ""))
    marked = set() if everywhere else marked_functions(unit)

    def covered() -> set[str]:
        return reached_functions(unit, unit.entities if everywhere else marked & unit.entities.keys())

    unit = Unit(name, _without_forced_inlining(unit, marked)) if marked else unit
    unit = _optimized(unit, _with_attributes(unit, marked, "noinline"), _FIRST_PASSES)
    unit = _optimized(unit, _with_calls_marked(unit, covered(), marked), _INLINING_PASSES)
    unit = _optimized(unit, _with_lines(unit, covered(), lambda _, line: _never_constant(line)), _LAST_PASSES)
    from llvmlite import binding

    frozen = _with_attributes(unit, covered(), f'noinline optnone "{ATTRIBUTE}"')
    return bytes(binding.parse_assembly(frozen, binding.create_context()).as_bitcode())


def _optimized(unit: Unit, text: str, passes: Iterable[str]) -> Unit:
    from llvmlite import binding

    binding.initialize_all_targets()
    machine = binding.Target.from_triple(f"riscv{unit.xlen}").create_target_machine()
    module = binding.parse_assembly(text, binding.create_context())
    manager = binding.create_new_module_pass_manager()
    for each in passes:
        getattr(manager, f"add_{each}_pass")()
    manager.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return Unit(unit.name, str(module))


def _with_lines(unit: Unit, functions: Collection[str], change: Callable[[str, str], str]) -> str:
    """The text with each line of these functions changed. `change` also gets the function's token."""
    headers = {unit.entities[token].header: token for token in functions}
    lines, inside = [], None
    for line in unit.text.split("\n"):
        inside = None if line == "}" else headers.get(line, inside)
        lines.append(change(inside, line) if inside else line)
    return "\n".join(lines)


def _with_attributes(unit: Unit, functions: Collection[str], added: str) -> str:
    """Each function gets an attribute group of its own, without the attributes that the new ones overrule."""
    first = 1 + max((int(key[1:]) for key in unit.definitions if key[0] == "#"), default=0)
    groups: list[str] = []

    def change(token: str, line: str) -> str:
        if not line.startswith("define "):
            return line
        cursor = Head(unit, token).cursor
        cursor.place += cursor.peek().endswith("unnamed_addr")
        if cursor.accept("addrspace"):
            cursor.group()
        before = cursor.tokens[: cursor.place]
        kept = _kept_attributes(unit, cursor.take()) if cursor.peek().startswith("#") else ""
        group = f"#{first + len(groups)}"
        groups.append(f"\nattributes {group} = {{ {added} {kept} }}")
        return " ".join([*before, group, *cursor.tokens[cursor.place :]])

    return _with_lines(unit, functions, change) + "".join(groups)


def _without_forced_inlining(unit: Unit, marked: set[str]) -> str:
    """`alwaysinline` on a call, as from `flatten`, overrules the callee's `noinline`.

    It stays only on direct calls of unmarked functions.
    """
    unmarked = {token for token, each in unit.entities.items() if each.is_function} - marked

    def change(_: str, line: str) -> str:
        if not line.startswith(" ") or "#" not in line:
            return line
        tokens = Cursor(line).tokens
        if "alwaysinline" not in unit.attributes(token for token in tokens if token[1:].isdigit()):
            return line
        if any(token in unmarked and after == "(" for token, after in pairwise(tokens)):
            return line
        return "  " + " ".join(_kept_attributes(unit, each) if each[:1] == "#" else each for each in tokens)

    return _with_lines(unit, [token for token, each in unit.entities.items() if each.body], change)


def _kept_attributes(unit: Unit, group: str) -> str:
    return " ".join(word for word in Cursor(unit.definitions[group]).tokens if word not in _OVERRULED)


def _with_calls_marked(unit: Unit, covered: set[str], marked: set[str]) -> str:
    """Marks the calls that are worth inlining. Only a marked function may take in another."""
    entities = unit.entities
    heads = {token: Head(unit, token) for token in covered}
    mentions = Counter(token for entity in entities.values() for token in entity.references()[1:])
    calls = {
        token: [call[2] for call in map(_CALL.fullmatch, entities[token].body) if call and call[2] in covered]
        for token in sorted(covered)
    }

    def is_worthwhile(caller: str, callee: str) -> bool:
        given, is_local = {*heads[callee].words, *heads[callee].attributes}, heads[callee].is_local
        if callee not in sizes or given & _REPLACEABLE or "optnone" in given:
            return False
        if caller not in marked if callee in marked else "noinline" in given:
            return False
        if unit.allows_interposition and not is_local and "dso_local" not in given:
            return False
        limits = _INLINED_FOR_SIZE if "optsize" in heads[caller].attributes else _INLINED_FOR_SPEED
        is_hinted = bool(given & {"inlinehint", "alwaysinline"})
        is_urged = given & _MAY_BE_ELSEWHERE or (is_local and mentions[callee] == 1)
        return sizes[callee] <= (_MOST_INLINED if is_urged else limits[is_hinted])

    sizes: dict[str, int] = {}
    chosen: set[tuple[str, str]] = set()
    for caller in _callees_first(calls):
        inlined = [callee for callee in calls[caller] if is_worthwhile(caller, callee)]
        chosen.update((caller, callee) for callee in inlined)
        own = sum(bool(re.match(r"  [%a-z]", line)) for line in entities[caller].body)
        sizes[caller] = own + sum(sizes[callee] for callee in inlined)

    def change(caller: str, line: str) -> str:
        call = _CALL.fullmatch(line)
        if not call or (caller, call[2]) not in chosen or "noinline" in unit.attributes([call[4] or ""]):
            return line
        return f"{call[1]} alwaysinline{call[3]}"

    return _with_lines(unit, covered, change)


def _callees_first(calls: dict[str, list[str]]) -> list[str]:
    """A topological order of the call graph. Cycles are broken at an arbitrary call."""
    graph = {caller: dict.fromkeys(callees) for caller, callees in calls.items()}
    while True:
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            callee, caller = error.args[1][:2]
            del graph[caller][callee]


def _never_constant(line: str) -> str:
    """Replaces `llvm.is.constant` by false."""
    found = _IS_CONSTANT.fullmatch(line)
    return f"{found[1]}bitcast i1 false to i1" if found else line
