"""Which rules a target uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from rvopt.isel import memo
from rvopt.isel.meaning import PSEUDO_OPERANDS, routines, write_out
from rvopt.isel.patterns import operands_of, selection_rules
from rvopt.isel.recognition import is_too_large
from rvopt.isel.riscv.instruction import Instruction
from rvopt.isel.riscv.table import all_instructions, instructions
from rvopt.isel.riscv.target import Options, Target
from rvopt.rewrite import floats, library
from rvopt.rewrite.claim import Claim, claim_of
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.legalize import Legalizer
from rvopt.rewrite.match import computed_parts
from rvopt.rewrite.rule import Instance, Rule
from rvopt.rewrite.term import Term, apply, const, postorder, var, variables

FOLDER = Path(__file__).with_name("rules")
MINED = FOLDER / "mined.rules"
XLENS = (32, 64)
WIDTHS = (8, 16, 32, 64)
# Every target can compute these. A rule brings in another operator only where some instruction has it.
BASIC = frozenset(
    {"add", "sub", "and", "or", "xor", "shl", "lshr", "ashr", "eq", "ult", "slt", "signext", "abs"}
)
FIRST_LEVEL = {"rule": 1, "explore": 2}
FIRST_USE_EFFORT = 20


@cache
def machine_rules() -> list[Rule]:
    paths = sorted(FOLDER.glob("*.rules"))
    return [rule for path in paths for rule in library.read_rules(path, f"isel/rules/{path.name}")]


def rows_with(xlen: int, custom: Iterable[Instruction]) -> dict[str, Instruction]:
    return all_instructions(xlen) | {row.name: row for row in custom if row.xlen == xlen}


def instruction_names(instance: Instance) -> set[str]:
    return {
        term.op[3:]
        for term in postorder([instance.left, instance.right, instance.given])
        if term.op.startswith("rv.")
    }


def has_instructions(instance: Instance, rows: Mapping[str, Instruction], xlen: int) -> bool:
    return all(
        name in rows or name in PSEUDO_OPERANDS or name in routines(xlen)
        for name in instruction_names(instance)
    )


def machine_claim(instance: Instance, rows: Mapping[str, Instruction], widths: Sequence[int]) -> Claim:
    left, right, given = (
        write_out(term, rows, {}) for term in (instance.left, instance.right, instance.given)
    )
    return claim_of(
        replace(instance, left=left, right=right, given=given), " and ".join(map(str, widths)) + " bits"
    )


@cache
def require(instance: Instance, custom: tuple[Instruction, ...] = ()) -> None:
    """Proves a rule that could not be proved ahead of time, or stops the compile."""
    from rvopt.verify.prove import prove

    width = max(term.width for term in postorder([instance.left]))
    claim = machine_claim(instance, rows_with(width, custom) if width in XLENS else {}, [width])
    status = prove(claim.left, claim.right, claim.given, FIRST_USE_EFFORT).status
    if status != "proved":
        raise UnsupportedError(f"rule {instance.name}, which this needs at {claim.widths}, is {status}")


def legalizer(target: Target) -> Legalizer:
    return Legalizer(target.xlen, require)


@cache
def row_rules(row: Instruction) -> list[Instance]:
    if row.kind == "float":
        return selection_rules(row, row.meaning(*operands_of(row)))
    if row.kind not in ("compute", "branch"):
        return []
    return selection_rules(row, Legalizer(row.xlen, require).split(row.meaning(*operands_of(row)))[0])


def _routine_rules(xlen: int) -> list[Instance]:
    x, y = var("x", xlen), var("y", xlen)
    return [
        Instance(name, "lower", apply(op, x, y), apply(f"rv.{name}", x, y), const(1, 1))
        for name, op in routines(xlen).items()
    ]


def float_pseudo_rules(xlen: int) -> list[Instance]:
    """The rules for `FLOAT_PSEUDOS`. On RV32 their operands differ in width, which a rule file cannot say."""
    word, other, double = var("x", xlen), var("y", xlen), var("z", 64)
    pairs = []
    for width in sorted({xlen, 64}):
        arms = var("a", width), var("b", width)
        pick = Term("rv.float.pick", width, (apply("test", word), *arms))
        pairs.append((Term(floats.SELECT, width, (word, *arms)), pick))
    for name, operands in (
        {"low": [double], "high": [double], "pair": [word, other]}.items() if xlen == 32 else ()
    ):
        left = floats.operate(f"f64.{name}", *operands)
        pairs.append((left, Term(f"rv.float.{name}", left.width, left.args)))
    return [Instance(right.op[3:], "lower", left, right, const(1, 1)) for left, right in pairs]


def _operators(term: Term) -> set[str]:
    return {part.op for part in postorder([term], computed_parts(term)) if part.args}


class Rulebook:
    """The rules for one target, found by the outermost operator of their left side."""

    def __init__(self, target: Target, options: Options, users: Iterable[Instance] = ()) -> None:
        self._target, self._options, self._users = target, options, list(users)

    def __call__(self, op: str, width: int) -> Iterator[Instance]:
        return self._index.instances(op, width)

    def stored(self, question: str, compute: Callable[[], str]) -> str:
        """Keeps text that depends on these rules in the store, so that other processes need not read them."""
        return memo.stored(f"rules {self._identity} {question}", compute)

    @cached_property
    def _identity(self) -> str:
        target, options = self._target, self._options
        sides = [[each.left, each.right, each.given] for each in self._users]
        users = [
            (memo.encode(terms, variables(*terms)), [(x.name, x.width) for x in variables(*terms)])
            for terms in sides
        ]
        choices = options.objective, min(options.level, 2), options.constant_time, options.mining
        return repr((target.xlen, sorted(target.extensions), target.custom, choices, users))

    @cached_property
    def _index(self) -> _Index:
        return _Index(self._target, self._options, self._users)


class _Index:
    def __init__(self, target: Target, options: Options, users: Iterable[Instance]) -> None:
        self._target, self._rows = target, instructions(target)
        selecting = [rule for row in self._rows.values() for rule in row_rules(row)]
        selecting += float_pseudo_rules(target.xlen)
        self._native = {
            rule.left.op
            for rule in selecting
            if all(a.op == "var" and a.name[0] != "#" for a in rule.left.args)
        }
        self._mentioned = BASIC.union(*(_operators(rule.left) for rule in selecting))
        self._derived = [rule for rule in selecting if not is_too_large(rule.left)] + [
            rule for rule in _routine_rules(target.xlen) if rule.left.op not in self._native
        ]
        # Where an instruction can select on a register, a branch is never the faster way.
        can_select = any(rule.left.op == "select" and not rule.left.args[0].args for rule in selecting)
        self._may_branch = not options.constant_time and (options.objective == "size" or not can_select)
        rules = [*(rule for name in library.ALGEBRA for rule in library.builtin(name)), *machine_rules()]
        self._by_operator: dict[str, list[Rule]] = {}
        for rule in rules:
            if options.mining and rule.file.endswith(MINED.name):
                continue
            if options.level >= FIRST_LEVEL.get(rule.kind, 0):
                self._by_operator.setdefault(rule.root_operator, []).append(rule)
        self._derived += users

    def _is_useful(self, instance: Instance) -> bool:
        names = instruction_names(instance)
        if not has_instructions(instance, self._rows, self._target.xlen) or (
            "pick" in names and not self._may_branch
        ):
            return False
        if instance.kind == "expand":
            return instance.left.op not in self._native
        had = _operators(instance.left)
        allowed = self._mentioned | had | {"test", "address"} | ({"select"} if "select" in had else set())
        return all(
            op in allowed or op.startswith("rv.") or op.partition(".")[2] in floats.SIGN_ACTIONS
            for op in _operators(instance.right)
        )

    def instances(self, op: str, width: int) -> Iterator[Instance]:
        for instance in self._derived:
            if (instance.left.op, instance.left.width) == (op, width):
                if any(self._rows[name].custom for name in instruction_names(instance) & self._rows.keys()):
                    require(instance, self._target.custom)
                yield instance
        for rule in self._by_operator.get(op, ()):
            found = rule.at(width)
            if found and found.can_apply and self._is_useful(found):
                yield replace(found, kind="lower") if instruction_names(found) else found
