"""Runs rules in egglog under a budget, and reads the result back.

One egglog instance serves many graphs: it is emptied between them, which is far quicker than push and pop.
A rule is loaded and run only where it could match. Neither changes what a graph becomes.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from rvopt.rewrite import egglog_text
from rvopt.rewrite.agenda import SIFTED, Agenda, Feature, PrintedRule, needs_of, read_features
from rvopt.rewrite.egglog_text import USES, RuleText, Table, stored_facts
from rvopt.rewrite.facts import Analysis, transfer_rules
from rvopt.rewrite.operators import ARITY
from rvopt.rewrite.rule import Instance
from rvopt.rewrite.snapshot import Snapshot, read_snapshot
from rvopt.rewrite.term import Term, const, postorder, var

_THREADS = "RAYON_NUM_THREADS"
# The rules whose left side has this outermost operator and this width.
RuleSource = Callable[[str, int], Iterable[Instance]]

# What a function gives, or what it gave for the same question about the same rules.
Stored = Callable[[str, Callable[[], str]], str]

KINDS = ("prune", "axiom", "fact", "rule", "expand", "lower")
EXPANSION_DEPTH = 4
LOWERING_DEPTH = 3
# egglog never frees a number or an identifier, so an instance is replaced after this many nodes.
NODES_PER_INSTANCE = 150_000


@dataclass(frozen=True)
class SaturationLimits:
    rounds: int
    nodes: int  # Rules stop once the graph has this many.
    explore: int  # How many matches of the explosive rules may fire in all.
    fact_rounds: int = 2  # How far facts travel into new terms in each round.
    analysed_rounds: int | None = None  # If given, terms that later rounds make get no facts.


@dataclass(frozen=True)
class Problem:
    terms: Sequence[Term]
    analysis: Analysis
    equalities: Sequence[tuple[Term, Term]] = ()  # Each already proved.


@contextmanager
def _one_thread() -> Iterator[None]:
    """More threads make the graph vary from run to run. egglog reads the variable as it starts."""
    before = os.environ.get(_THREADS)
    os.environ[_THREADS] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_THREADS]
        else:
            os.environ[_THREADS] = before


class EGraph:
    """With `record`, a snapshot has a history: every node, and every firing of a rule.

    If the graph `selects`, a snapshot's nodes are its instructions, and otherwise its operators.
    """

    def __init__(
        self, rules: RuleSource, record: bool = False, stored: Stored | None = None, selects: bool = True
    ) -> None:
        self._rules, self._record, self._stored, self._selects = rules, record, stored, selects
        self._restart()

    def _restart(self) -> None:
        with _one_thread():
            from egglog import bindings

            self._egglog: Any = bindings.EGraph()
        self._bindings: Any = bindings
        self._nowhere = bindings.RustSpan("", 0, 0)
        self._parsed: dict[str, list[Any]] = {}
        self._widths: set[int] = set()
        self._tables: dict[str, Table] = {}
        self._input_codes: dict[Table, int] = {}
        self._active: set[str] = set()
        self._asked: set[tuple[str, int]] = set()
        self._agenda = {kind: Agenda() for kind in KINDS}
        self._combined: dict[tuple[str, ...], str] = {}
        self._filled: set[str] = set()
        self._grown: set[str] = set()
        self._wanted: set[Feature] = set()  # By any rule.
        self._recorded: dict[str, tuple[Instance, RuleText]] = {}
        self._explosive: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._nodes_seen = self._rule_count = 0
        self._define(egglog_text.start_commands())

    def _define(self, commands: Iterable[str]) -> None:
        # One at a time, as egglog's parser takes time quadratic in a program's length.
        for command in commands:
            self._egglog.run_program(*self._egglog.parse_program(command))

    def _do(self, command: str) -> list[Any]:
        if command not in self._parsed:
            self._parsed[command] = self._egglog.parse_program(command)
        outputs: list[Any] = self._egglog.run_program(*self._parsed[command])
        return outputs

    def _declare(self, widths: Iterable[int], tables: Iterable[Table]) -> None:
        for width in widths:
            if width not in self._widths:
                self._widths.add(width)
                self._define(egglog_text.width_commands(width))
                for kind in ("prune", "fact"):
                    self._agenda[kind].add(frozenset(), f"{kind}{width}")
                self._ask("name", width)
        for table in tables:
            if table.name not in self._tables:
                self._tables[table.name] = table
                self._define(egglog_text.table_commands(table))

    def _ask(self, op: str, width: int) -> None:
        """Puts the rules for an operator on the agenda."""

        def instances() -> list[Instance]:
            return [*self._rules(op, width), *transfer_rules(None if op == "name" else op, width)]

        if self._stored and not self._record:
            text = self._stored(f"{op} {width}", lambda: json.dumps(list(map(PrintedRule.of, instances()))))
            for rule in map(PrintedRule.from_json, json.loads(text)):
                self._wait(rule, frozenset(rule.needs))
        else:
            for instance in instances():
                self._wait(instance, needs_of(instance))

    def _wait(self, rule: Instance | PrintedRule, needs: frozenset[Feature]) -> None:
        self._agenda["rule" if rule.kind == "explore" else rule.kind].add(needs, rule)
        self._wanted |= needs

    def _load(self, source: Instance | PrintedRule) -> str:
        """Returns the name of the rule's own ruleset."""
        rule = PrintedRule.of(source) if isinstance(source, Instance) else source
        self._declare(rule.widths, rule.tables)
        self._rule_count += 1
        name, ruleset, actions = f"match{self._rule_count}", f"rule{self._rule_count}", rule.actions
        columns = " ".join(rule.columns)
        if self._record and isinstance(source, Instance) and rule.kind != "fact":
            record = f"fired{self._rule_count}"
            self._define(egglog_text.relation_commands(record, rule.sorts))
            self._recorded[record] = source, egglog_text.rule_text(source)
            actions += f" ({record} {columns})"
        if rule.kind == "explore":
            row = f"({name} {columns})"
            self._define(egglog_text.relation_commands(name, rule.sorts))
            self._explosive[name] = rule.name
            self._define([f"(ruleset {name}s)", f"(rule ({row}) ({actions}) :ruleset {name}s)"])
            actions = row
        self._define(
            [f"(ruleset {ruleset})", f'(rule ({rule.query}) ({actions}) :ruleset {ruleset} :name "{name}")']
        )
        return ruleset

    def _activate(self, table: Table) -> None:
        self._active.add(table.name)
        if table.is_instruction:
            return
        if table.op not in USES:
            self._define(egglog_text.upkeep_commands(table))
            self._agenda["prune"].add(frozenset([table.name]), f"prune_{table.name}")
        if table.op in ARITY and table.op not in USES:
            operands = tuple(var(f"#{index}", width) for index, width in enumerate(table.operand_widths))
            folded = Term(table.op, table.width, operands)
            self._wait(Instance("fold", "axiom", folded, folded, const(1, 1)), frozenset([table.name]))
        if (table.op, table.width) not in self._asked:
            self._asked.add((table.op, table.width))
            self._ask(table.op, table.width)

    def _measure(self) -> None:
        sizes = {name: size for name, size in self._do("(print-size)")[0].sizes if size}
        sizes = (
            {name: sizes[name] for name in sizes.keys() - self._recorded.keys()} if self._record else sizes
        )
        self._grown.update(name for name, _ in sizes.items() - self._sizes.items())
        self._sizes, self._filled = sizes, sizes.keys() & self._tables.keys()
        for name in sorted(self._filled - self._active):
            self._activate(self._tables[name])

    def _due(self, kind: str) -> tuple[str, ...]:
        """The rulesets of this kind that could match."""
        present: Set[Feature] = self._filled
        if kind in SIFTED:
            present = read_features(self._egglog, self._filled & self._wanted, self._widths)
        elif kind == "fact":  # The terms that were put in brought their own.
            present = self._filled & self._grown
        due = []
        for entry in self._agenda[kind].due(present):
            if not isinstance(entry.rules, str):
                entry.rules = self._load(entry.rules)
            due.append(entry.rules)
        return tuple(due)

    def _run(self, kind: str) -> None:
        if not (due := self._due(kind)):
            return
        if due not in self._combined:
            name = self._combined[due] = f"together{len(self._combined)}"
            self._egglog.run_program(self._bindings.UnstableCombinedRuleset(self._nowhere, name, list(due)))
        self._do(f"(run {self._combined[due]} 1)")
        if kind in ("rule", "expand", "lower"):
            self._measure()

    def _node_count(self) -> int:
        return sum(self._sizes[name] for name in self._filled)

    def _generic_sizes(self) -> dict[str, int]:
        return {name: self._sizes[name] for name in self._filled if not self._tables[name].is_instruction}

    def _tidy(self, fact_rounds: int) -> None:
        for kind in ("prune", *["fact"] * fact_rounds, "axiom", "prune"):
            self._run(kind)
        self._measure()

    def _insert(self, problem: Problem) -> list[Term]:
        terms = postorder([*problem.terms, *(side for pair in problem.equalities for side in pair)])
        tables = {term: Table.of(term) for term in terms if term.args}
        self._declare(dict.fromkeys(term.width for term in terms), dict.fromkeys(tables.values()))
        number = {term: index for index, term in enumerate(terms)}
        nodes = [(number[left], 0, number[right], 0, 0) for left, right in problem.equalities]
        facts = []
        for index, term in enumerate(terms):
            if term.args:
                table = tables[term]
                if table not in self._input_codes:
                    self._input_codes[table] = len(self._input_codes) + 1
                    self._define([egglog_text.input_command(table, self._input_codes[table])])
                operands = [*(number[arg] for arg in term.args), 0, 0]
                nodes.append((index, self._input_codes[table], operands[0], operands[1], operands[2]))
            if term.op not in USES:
                facts.append((index, term.width, *stored_facts(problem.analysis.of(term), term.width)))
        # A file is the one way into egglog that does not type-check each row.
        for name, rows in (("nodes", nodes), ("facts", facts)):
            with tempfile.NamedTemporaryFile("w", encoding="ascii", prefix="rvopt-") as file:
                file.writelines("\t".join(map(str, row)) + "\n" for row in rows)
                file.flush()
                self._egglog.run_program(self._bindings.Input(self._nowhere, name, file.name))
        self._do("(run input 1)")
        self._measure()
        return terms

    def _explore(self, fired: dict[str, int], allowed: int) -> int:
        """Fires each explosive rule whose new matches the budget covers. Returns how many it does not."""
        held_back, before = 0, sum(fired.values())
        fresh = [
            (self._sizes.get(name, 0) - fired.get(name, 0), rule, name)
            for name, rule in self._explosive.items()
        ]
        for count, _, name in sorted(fresh):
            if count > 0 and sum(fired.values()) + count <= allowed:
                fired[name] = fired.get(name, 0) + count
                self._do(f"(run {name}s 1)")
            else:
                held_back += count > 0
        if sum(fired.values()) > before:
            self._measure()
        return held_back

    def _grow(self, budget: SaturationLimits) -> str:
        fired: dict[str, int] = {}
        given = self._node_count()
        for _ in range(EXPANSION_DEPTH):
            before = self._sizes
            self._run("expand")
            if self._sizes == before:
                break
            self._tidy(2)
        most = budget.nodes + self._node_count() - given  # Expansions are required, so they are free.
        for done in range(budget.rounds):
            before = self._sizes
            if self._node_count() >= most:
                return f"stopped by the budget of {most} nodes"
            # The last of several rounds costs most and finds least, so only a small graph gets it.
            if done == budget.rounds - 1 > 1 and self._node_count() > most // 2:
                return f"stopped by the budget of {done} rounds"
            self._run("rule")
            held_back = self._explore(fired, budget.explore)
            self._run("expand")
            self._tidy(budget.fact_rounds if done < (budget.analysed_rounds or budget.rounds) else 0)
            if self._sizes == before:
                return (
                    f"stopped by the budget of {budget.explore} explosive matches"
                    if held_back
                    else "saturated"
                )
        return f"stopped by the budget of {budget.rounds} rounds"

    def saturate(self, problem: Problem, budget: SaturationLimits | None) -> Snapshot:
        """Without a budget, the lowering rules run once and no others do.

        Terms that share no variable then get the same instructions as each would alone.
        """
        if self._nodes_seen > NODES_PER_INSTANCE:
            self._restart()
        try:
            terms = self._insert(problem)
            self._tidy(0)
            self._grown.clear()
            ending = self._grow(budget) if budget else "stopped at the lower bound"
            nodes = self._node_count()
            # Some lowering rules give terms that others must lower in turn.
            for remaining in reversed(range(LOWERING_DEPTH if budget else 1)):
                before = self._generic_sizes()
                self._run("lower")
                if not remaining or self._generic_sizes() == before:
                    break
                self._run("axiom")
                self._run("prune")
                self._measure()
            recorded = self._recorded if self._record else None
            widths = sorted(self._widths)
            snapshot = read_snapshot(self._egglog, self._tables, widths, terms, recorded, self._selects)
            self._nodes_seen += len(terms) + self._node_count()
            self._do("(run clear 1)")
        except BaseException:
            self._nodes_seen = NODES_PER_INSTANCE + 1
            raise
        return replace(snapshot, ending=ending, node_count=nodes)
