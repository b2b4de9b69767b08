"""Which rules a target uses, and what must be proved of each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path

from isel.instruction import Instruction
from isel.meaning import PSEUDO_OPERANDS, meaning_of, routines, write_out
from isel.patterns import operands_of, selection_rules
from isel.table import all_instructions, instructions
from isel.target import Options, Target
from rewrite import library
from rewrite.claim import Claim, Statement, claim_of
from rewrite.egglog_text import pattern_parts
from rewrite.errors import InputError, UnsupportedError
from rewrite.integers import FORMULAS, folding_claim
from rewrite.match import computed_parts
from rewrite.rule import DEMANDED, Instance, Rule
from rewrite.term import Term, apply, const, postorder, var, variables
from rewrite.words import Legalizer, usual_widths

__all__ = ["Rulebook", "builtin_statements", "file_rules", "file_statements", "legalizer", "meaning_of"]

FOLDER = Path(__file__).with_name("rules")
MINED = FOLDER / "mined.rules"
XLENS = (32, 64)
WIDTHS = (8, 16, 32, 64)
# Every target can compute these. A rule brings in another operator only where some instruction has it.
BASIC = frozenset(
    {"add", "sub", "and", "or", "xor", "shl", "lshr", "ashr", "eq", "ult", "slt", "signext", "abs"}
)
FIRST_USE_EFFORT = 20


@cache
def machine_rules() -> list[Rule]:
    paths = sorted(FOLDER.glob("*.rules"))
    return [rule for path in paths for rule in library.read_rules(path, f"isel/rules/{path.name}")]


def _rows(xlen: int, custom: Iterable[Instruction]) -> dict[str, Instruction]:
    return all_instructions(xlen) | {row.name: row for row in custom if row.xlen == xlen}


def _instruction_names(instance: Instance) -> set[str]:
    return {
        term.op[3:]
        for term in postorder([instance.left, instance.right, instance.given])
        if term.op.startswith("rv.")
    }


def _has_instructions(instance: Instance, rows: Mapping[str, Instruction], xlen: int) -> bool:
    return all(
        name in rows or name in PSEUDO_OPERANDS or name in routines(xlen)
        for name in _instruction_names(instance)
    )


def _claim(instance: Instance, rows: Mapping[str, Instruction], widths: Sequence[int]) -> Claim:
    left, right, given = (
        write_out(term, rows, {}) for term in (instance.left, instance.right, instance.given)
    )
    return claim_of(
        replace(instance, left=left, right=right, given=given), " and ".join(map(str, widths)) + " bits"
    )


@cache
def require(instance: Instance, custom: tuple[Instruction, ...] = ()) -> None:
    """Proves a rule that could not be proved ahead of time, or stops the compile."""
    from verify.prove import prove

    width = max(term.width for term in postorder([instance.left]))
    claim = _claim(instance, _rows(width, custom) if width in XLENS else {}, [width])
    status = prove(claim.left, claim.right, claim.given, FIRST_USE_EFFORT).status
    if status != "proved":
        raise UnsupportedError(f"rule {instance.name}, which this needs at {claim.widths}, is {status}")


def legalizer(target: Target) -> Legalizer:
    return Legalizer(target.xlen, require)


@cache
def _row_rules(row: Instruction) -> list[Instance]:
    if row.kind not in ("compute", "branch"):
        return []
    return selection_rules(row, Legalizer(row.xlen, require).split(row.meaning(*operands_of(row)))[0])


def _routine_rules(xlen: int) -> list[Instance]:
    x, y = var("x", xlen), var("y", xlen)
    return [
        Instance(name, "lower", apply(op, x, y), apply(f"rv.{name}", x, y), const(1, 1))
        for name, op in routines(xlen).items()
    ]


def _operators(term: Term) -> set[str]:
    return {part.op for part in postorder([term], computed_parts(term)) if part.args}


class Rulebook:
    """The rules for one target, found by the outermost operator of their left side."""

    def __init__(self, target: Target, options: Options) -> None:
        self._target, self._rows = target, instructions(target)
        selecting = [rule for row in self._rows.values() for rule in _row_rules(row)]
        self._native = {
            rule.left.op
            for rule in selecting
            if all(a.op == "var" and a.name[0] != "#" for a in rule.left.args)
        }
        self._mentioned = BASIC.union(*(_operators(rule.left) for rule in selecting))
        self._derived = selecting + [
            rule for rule in _routine_rules(target.xlen) if rule.left.op not in self._native
        ]
        # Where an instruction can select, a branch is never the faster way.
        self._may_branch = not options.constant_time and (
            options.objective == "size" or "select" not in self._mentioned
        )
        rules = [*(rule for name in library.ALGEBRA for rule in library.builtin(name)), *machine_rules()]
        self._by_operator: dict[str, list[Rule]] = {}
        for rule in rules:
            if options.mining and rule.file.endswith(MINED.name):
                continue
            if options.level or rule.kind not in ("rule", "explore"):
                self._by_operator.setdefault(rule.root_operator, []).append(rule)
        self._derived += [instance for rule in options.rules if (instance := self._users_instance(rule))]

    def _users_instance(self, rule: Rule) -> Instance | None:
        instance = rule.at(self._target.xlen)
        if (
            not instance
            or not instance.can_apply
            or not _has_instructions(instance, self._rows, self._target.xlen)
        ):
            return None
        left, given = meaning_of(instance.left, self._target), meaning_of(instance.given, self._target)
        instance = replace(instance, left=left, given=given)
        is_words = all(
            term.width == self._target.xlen
            for term in postorder([left, instance.right], computed_parts(instance.right))
        )
        constants, others = pattern_parts(left)
        bound = {*constants, *others}
        is_matchable = left.args and all(each in bound for each in variables(instance.right, given, left))
        if not is_words or not is_matchable:
            return None
        return replace(instance, kind="lower" if _instruction_names(instance) else "explore")

    def _is_useful(self, instance: Instance) -> bool:
        names = _instruction_names(instance)
        if not _has_instructions(instance, self._rows, self._target.xlen) or (
            "pick" in names and not self._may_branch
        ):
            return False
        if instance.kind == "expand":
            return instance.left.op not in self._native
        had = _operators(instance.left)
        allowed = self._mentioned | had | {"test", "address"} | ({"select"} if "select" in had else set())
        return all(op in allowed or op.startswith("rv.") for op in _operators(instance.right))

    def __call__(self, op: str, width: int) -> Iterator[Instance]:
        for instance in self._derived:
            if instance.left.op == op:
                if any(self._rows[name].custom for name in _instruction_names(instance) & self._rows.keys()):
                    require(instance, self._target.custom)
                yield instance
        for rule in self._by_operator.get(op, ()):
            found = rule.at(width)
            if found and found.can_apply and self._is_useful(found):
                yield replace(found, kind="lower") if _instruction_names(found) else found


def _rule_claims(rule: Rule, widths: Sequence[int], custom: Sequence[Instruction]) -> list[Claim]:
    claims = []
    for chosen, instance in rule.instances(widths):
        is_machine = bool(_instruction_names(instance))
        rows = _rows(chosen[0], custom) if is_machine and chosen[0] in XLENS else {}
        if not is_machine or (rows and _has_instructions(instance, rows, chosen[0])):
            claims.append(_claim(instance, rows, chosen))
    return claims


def _legalizing_claims(rule: Rule, name: str) -> list[Claim]:
    found = ((widths, rule.at(*widths, flag=xlen)) for xlen in XLENS for widths in usual_widths(name, xlen))
    return [_claim(instance, {}, widths) for widths, instance in found if instance]


def _row_claims(rows: Sequence[Instruction]) -> list[Claim]:
    return [_claim(rule, {row.name: row}, [row.xlen]) for row in rows for rule in _row_rules(row)]


def _folding_claims(op: str) -> list[Claim]:
    # Multiply-high folds at twice the width.
    widths = (
        (1, *WIDTHS, 128)
        if op in ("and", "or", "xor", "mul", "lshr", "zext", "sext", "eq", "select")
        else WIDTHS
    )
    return [folding_claim(op, width) for width in (*WIDTHS, 128) * (op == "trunc") or widths]


def _statement(rule: Rule, claims: Callable[[], list[Claim]]) -> Statement:
    return Statement(rule.name, rule.file, rule.line, claims)


def row_statements(rows: Iterable[Instruction], file: str) -> list[Statement]:
    """For each instruction that a rule selects, that its rules agree with its meaning."""
    by_name: dict[str, list[Instruction]] = {}
    for row in rows:
        if _row_rules(row):
            by_name.setdefault(row.name, []).append(row)
    return [Statement(name, file, 0, partial(_row_claims, each)) for name, each in by_name.items()]


def builtin_statements() -> list[Statement]:
    at_any_width = [rule for name in (*library.ALGEBRA, "facts") for rule in library.builtin(name)]
    at_xlen = [*library.builtin("demands"), *library.builtin("undemanded"), *machine_rules()]
    return [
        *(Statement(f"fold-{op}", "rewrite/integers.py", 0, partial(_folding_claims, op)) for op in FORMULAS),
        *(_statement(rule, partial(_rule_claims, rule, WIDTHS, ())) for rule in at_any_width),
        *(_statement(rule, partial(_rule_claims, rule, XLENS, ())) for rule in at_xlen),
        *(
            _statement(rule, partial(_legalizing_claims, rule, name))
            for name in ("widen", "split")
            for rule in library.builtin(name)
        ),
        *row_statements((row for xlen in XLENS for row in all_instructions(xlen).values()), "isel/tables"),
    ]


def _check_instructions(rule: Rule, instance: Instance, custom: Sequence[Instruction]) -> None:
    rows = {name: row for xlen in XLENS for name, row in _rows(xlen, custom).items() if row.kind == "compute"}
    computed = computed_parts(instance.left, instance.right, instance.given)
    for term in postorder([instance.left, instance.right, instance.given]):
        if term.op in ("address", "test") or term.name == DEMANDED:
            raise rule.error(f"'{term.name or term.op}' is reserved for the built-in rules")
        if not term.op.startswith("rv."):
            continue
        row = rows.get(term.op[3:])
        if row is None:
            hint = "".join(f"; did you mean rv.{name}?" for name in get_close_matches(term.op[3:], rows, 1))
            raise rule.error(f"{term.op} is not an instruction that computes a value{hint}")
        if len(term.args) != len(row.operands):
            raise rule.error(f"{term.op} takes ({', '.join(row.operands)})")
        if "imm" in row.operands and term.args[row.operands.index("imm")] not in computed:
            raise rule.error(f"the immediate of {term.op} must be a constant: bind it with #, as in #c")


def file_rules(path: Path, custom: Sequence[Instruction] = ()) -> tuple[Rule, ...]:
    """A user's rules, well formed but not yet proved."""
    rules = library.read_rules(path, str(path))
    if not rules:
        raise InputError(f"{path}: holds no rule")
    for rule in rules:
        if rule.kind != "rule":
            raise InputError(
                f"{path}:{rule.line}: a statement starts with 'rule' or 'define', not '{rule.kind}'"
            )
        for _, instance in rule.instances(WIDTHS):
            _check_instructions(rule, instance, custom)
        if not _rule_claims(rule, WIDTHS, custom):
            raise rule.error("it is well typed at no width: the widths disagree, or a number does not fit")
    return tuple(rules)


def file_statements(path: Path, custom: Sequence[Instruction] = ()) -> list[Statement]:
    return [
        _statement(rule, partial(_rule_claims, rule, WIDTHS, custom)) for rule in file_rules(path, custom)
    ]
