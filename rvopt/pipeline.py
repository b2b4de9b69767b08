"""Runs the passes over modules, with each function in any process.

A function's task pauses twice: before register allocation, until the functions that it calls have their
registers; and when it is finished, for the module passes. Last, it is assembled.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from rvopt.cache import FunctionCache, ModuleCache
from rvopt.codegen.bulk_saves import bulk_count
from rvopt.codegen.context import CodegenContext
from rvopt.codegen.module.clobbers import Agreement, Clobbers, clobbers_of, waves, with_agreement
from rvopt.codegen.module.conventions import CallSummary, private_functions, summarize
from rvopt.codegen.module.program import MachineModule
from rvopt.emit import Code, assemble
from rvopt.frontend.llvm.constant_time import constant_time_functions
from rvopt.frontend.llvm.module import LazyBody, heads
from rvopt.frontend.source import Source
from rvopt.ir.module import Data, Symbol, is_internal
from rvopt.isel import store
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options
from rvopt.lower.data_layout import with_merged_globals, with_small_data
from rvopt.lower.selection import Lowered
from rvopt.mir.convention import Convention
from rvopt.mir.function import MachineFunction
from rvopt.passes import PASS_NAMES, generate_code, lower, run_module_passes
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.settings import Settings
from rvopt.support.workers import Group, run_groups
from rvopt.validate.witness import Recorder, Witness

_LINES_FOR_A_PROCESS = 400  # Of LLVM IR: about one e-graph.
_BEFORE_ALLOCATION, _BEFORE_FRAME = "reorder", "pair-moves"


@dataclass(frozen=True)
class Job:
    """One module to compile."""

    source: Source
    options: Options
    settings: Settings
    cache: ModuleCache | None = None
    # If given, an unsupported function does not stop the others: it is noted here, with its error.
    refused: dict[str, str] | None = None
    one_function: bool = False  # It is compiled without the rest of its module.

    declined: frozenset[str] = frozenset()  # Passes that the user has turned off.
    follows_attributes: bool = False  # Each function's say whether it is for speed or for size.
    data_as_read: tuple[Data, ...] | None = None  # Once `with_data_placed` may have merged some.

    @cached_property
    def _constant_time(self) -> set[str]:
        tokens = constant_time_functions(self.source.unit) if self.source.unit else set()
        return {name for name, head in heads(self.source.module).items() if head.token in tokens}

    def options_of(self, name: str) -> Options:
        options, symbol = self.options, self.source.module.symbols.get(name)
        if self.follows_attributes:
            given = symbol.attributes if symbol else {"minsize": ""}  # Only code for size is shared.
            is_small = "optsize" in given or "minsize" in given
            options = replace(
                options,
                objective="size" if is_small else "speed",
                level=options.level * ("optnone" not in given),
            )
        return replace(options, constant_time=True) if name in self._constant_time else options

    def context_of(self, name: str) -> CodegenContext:
        options = self.options_of(name)
        is_alone = self.one_function or not options.level
        return CodegenContext(Costs(self.source.target_of(name), options), is_alone=is_alone)


def with_data_placed(job: Job) -> Job:
    source, module = job.source, job.source.module
    if source.unit and source.unit.small_data_limit and source.target.code_model != "pic":
        module = with_small_data(module, source.unit.small_data_limit)
    if job.options.level and "global-merge" not in job.declined:
        bodies = (body for body in module.functions.values() if isinstance(body, LazyBody))
        module = with_merged_globals(
            module, (body.references for body in bodies), source.target.code_model == "pic"
        )
    return replace(job, source=replace(source, module=module), data_as_read=source.module.data)


@dataclass(frozen=True)
class Compiled:
    code: Code
    warnings: tuple[str, ...] = ()
    witness: Witness | None = None  # Under `verify`.
    explanation: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()  # Under `explain`: the names of those used.
    drawing: str = ""
    symbol: Symbol | None = None  # Of a routine that the module passes have made.
    is_private: bool = False  # Only rvopt's code can call it.
    place: int = 0  # In the order of memory.
    aliases: tuple[tuple[str, Witness | None], ...] = ()  # The functions that were merged into this one.


class _Waiting(NamedTuple):
    """The answer is an `Agreement`."""

    name: str
    summary: CallSummary


class _Refused(NamedTuple):
    name: str
    error: str


class _Final(NamedTuple):
    function: MachineFunction | None  # None if it has no code of its own.


class _Merged(NamedTuple):
    name: str
    checkpoints: str


def _ask(message: _Waiting | _Refused | MachineFunction) -> Generator[Any, Any, Any]:
    answer = yield message
    while answer is None:
        answer = yield None
    return answer


class _Task:
    """One function."""

    def __init__(self, name: str, job: Job) -> None:
        self.name, self.job, self.options = name, job, job.options_of(name)
        self.place = f"{job.source.name}: in function '{name}'"
        self.lowered: Lowered | None = None
        self.warnings: list[str] = []
        self.checkpoints = ""

    def run(self) -> Generator[Any, Any, Compiled | _Merged | None]:
        job, source = self.job, self.job.source
        try:
            self.function = function = source.module.functions[self.name]()
        except UnsupportedError as error:
            yield from self._refuse(error)
            return None
        if self.options.constant_time:
            self.function = replace(function, attributes=function.attributes | {"constant-time"})
        self.context, self.target = job.context_of(self.name), source.target_of(self.name)
        self.cache = job.cache and FunctionCache(job.cache, self.function, self.target, self.options)
        try:
            with self._placed():
                machine = yield from self._generate()
        except UnsupportedError as error:
            yield from self._refuse(error)
            return None
        final: _Final = yield from _ask(machine)
        return self._finish(final.function) if final.function else _Merged(self.name, self.checkpoints)

    def _refuse(self, error: UnsupportedError) -> Generator[Any, Any, None]:
        if self.job.refused is None:
            raise error
        yield from _ask(_Refused(self.name, str(error)))

    @contextmanager
    def _placed(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise type(error)(f"{self.place}: {error}") from error

    def _select(self) -> MachineFunction:
        job, settings = self.job, self.job.settings
        recorder = Recorder(self.function) if settings.verify else None
        lowered, context = lower(
            self.function,
            job.source.module.symbols,
            self.target,
            self.options,
            settings.print_after,
            recorder,
        )
        self.warnings, self.checkpoints = context.warnings, recorder.text() if recorder else ""
        self.lowered = lowered if settings.explain else None  # Not held while others compile.
        return generate_code(
            lowered.function, self.context, until=_BEFORE_ALLOCATION, dumps=settings.print_after
        )

    def _allocate(self, machine: MachineFunction, agreement: Agreement) -> MachineFunction:
        """The frame is left to the module passes if routines may make it."""
        dumps, context = self.job.settings.print_after, self.context
        machine = generate_code(
            with_agreement(machine, agreement), context, _BEFORE_ALLOCATION, _BEFORE_FRAME, dumps
        )
        if context.shares_code and bulk_count(machine):
            return machine
        return generate_code(machine, context, _BEFORE_FRAME, dumps=dumps)

    def _generate(self) -> Generator[Any, Any, MachineFunction]:
        cache, selected = self.cache, None
        if not (summary := cache and cache.get_summary()):
            summary = summarize(self.function, selected := self._select(), self.context)
            if cache:
                cache.put_summary(summary)
        agreement: Agreement = yield from _ask(_Waiting(self.name, summary))
        if cache and not selected and (cached := cache.get(agreement)):
            machine, self.warnings, self.checkpoints = cached
            return machine
        machine = self._allocate(selected or self._select(), agreement)
        if cache:
            cache.put(agreement, machine, self.warnings, self.checkpoints)
        return machine

    def _finish(self, machine: MachineFunction) -> Compiled:
        job = self.job
        with self._placed():
            code = assemble(machine, self.target, job.source.module.symbols)
        compiled = Compiled(code, tuple(f"{self.place}: warning: {each}" for each in self.warnings))
        if job.settings.verify:
            statements = tuple(each.statement.registers for each in code.instructions if each.statement)
            witness = Witness(
                self.checkpoints,
                machine.slot_offsets,
                statements=statements,
                origins=machine.branch_origins(),
            )
            compiled = replace(compiled, witness=witness)
        if job.settings.explain and self.lowered:
            from rvopt.explain import explain

            lines, rules, drawing = explain(self.lowered, code, self.target, self.options)
            compiled = replace(compiled, explanation=lines, rules=rules, drawing=drawing)
        return compiled


class _Meeting:
    """Answers one module's tasks."""

    def __init__(self, job: Job, names: list[str]) -> None:
        self._job, self._names = job, names
        self._waiting: dict[str, CallSummary] = {}
        self._private: set[str] = set()
        self._waves: dict[str, int] = {}
        self._finished: dict[str, MachineFunction] = {}
        self._clobbers: dict[str, Clobbers] = {}
        self._module = MachineModule(
            [], dict(job.source.module.symbols), job.source.target, cache(job.context_of)
        )

    def __call__(self, messages: list[Any]) -> list[Agreement | _Final | None]:
        for message in messages:
            if isinstance(message, _Waiting):
                self._waiting[message.name] = message.summary
            elif isinstance(message, _Refused) and self._job.refused is not None:
                self._job.refused[message.name] = message.error
            elif isinstance(message, MachineFunction):
                self._finished[message.name], self._clobbers[message.name] = message, clobbers_of(message)
        if not self._waiting:
            finished = self._run_passes()
            return [_Final(finished.get(name)) for name in self._names]
        if not self._waves:
            self._plan()
        wave = min(map(self._waves.__getitem__, self._waiting))
        answers = {name: self._agreement(name) for name in self._waiting if self._waves[name] == wave}
        for name in answers:
            del self._waiting[name]
        return list(map(answers.get, self._names))

    def _plan(self) -> None:
        """Once every function has said what it calls."""
        source = self._job.source
        self._waves = waves({name: self._awaited(name) for name in self._waiting})
        standard, *others = {Convention.of(source.target_of(name)) for name in self._waiting}
        # With several, one function might clobber what another has reserved.
        if not others and standard.private.clobbers != standard.clobbers:
            self._private = private_functions(self._waiting, source.module)
            self._private.difference_update(self._job.settings.functions)
        self._clobbers = dict.fromkeys(self._private, standard.private.clobbers)  # Until each has registers.

    def _awaited(self, name: str) -> list[str]:
        module = self._job.source.module
        called = () if self._job.context_of(name).is_alone else self._waiting[name].calls
        return [each for each in called if each in module.functions and is_internal(module.symbols[each])]

    def _agreement(self, name: str) -> Agreement:
        known = {each: self._clobbers[each] for each in self._awaited(name) if each in self._clobbers}
        return Agreement(known, name in self._private)

    def _run_passes(self) -> dict[str, MachineFunction]:
        module = self._module
        module.functions = [self._finished[name] for name in self._names if name in self._finished]
        try:
            run_module_passes(module, self._job.declined, self._job.settings.print_after)
        except InputError as error:
            raise type(error)(f"{self._job.source.name}: {error}") from error
        return {function.name: function for function in module.functions}

    def in_order(self, results: list[Compiled | _Merged | None]) -> list[Compiled]:
        """As in the source, and then the routines that the module passes have made."""
        module, merged = self._module, dict(each for each in results if isinstance(each, _Merged))
        compiled = {each.code.name: each for each in results if isinstance(each, Compiled)}
        for function in module.functions:
            if function.name not in compiled:
                code = assemble(function, module.target, module.symbols)
                compiled[function.name] = Compiled(code, symbol=module.symbols[function.name])
        for name, each in compiled.items():
            if each.witness and not self._job.context_of(name).is_alone:
                compiled[name] = replace(each, witness=each.witness._replace(clobbers=self._clobbers[name]))
        for alias in module.aliases:
            kept = compiled[alias.target]
            witness = kept.witness and kept.witness._replace(checkpoints=merged[alias.name])
            compiled[alias.target] = replace(kept, aliases=(*kept.aliases, (alias.name, witness)))
        places = {function.name: place for place, function in enumerate(module.functions)}
        return [
            replace(each, place=places[name], is_private=name in self._private)
            for name, each in compiled.items()
        ]


def compile_function(name: str, source: Source, options: Options, settings: Settings) -> Compiled:
    """One function as a module of its own, in this process."""
    job = Job(source, options, settings, one_function=True)
    (compiled,) = run_groups([Group([_Task(name, job).run], [1], _Meeting(job, [name]))], 1)
    if isinstance(compiled, InputError):
        raise compiled
    assert isinstance(compiled[0], Compiled)
    return compiled[0]


def _group(job: Job) -> tuple[Group[Compiled | _Merged | None], _Meeting]:
    source = job.source
    bodies = {name: body for name, body in source.module.functions.items() if name not in (job.refused or ())}
    for name in job.settings.print_after:
        if name != "all" and name not in PASS_NAMES:
            raise InputError(f"there is no pass '{name}': use all, {', '.join(PASS_NAMES)}")
    for body in bodies.values():
        if job.refused is None and isinstance(body, LazyBody) and body.may_be_refused:
            body()  # Refuse now, not after the other functions.
    if store.location() and not job.settings.explain and not job.settings.print_after:
        job = replace(job, cache=ModuleCache(source, job.options, job.settings))
    tasks = [_Task(name, job).run for name in bodies]
    in_order, meeting = bool(job.settings.print_after), _Meeting(job, list(bodies))
    sizes = [body.size if isinstance(body, LazyBody) and not in_order else 1 for body in bodies.values()]
    return Group(tasks, sizes, meeting, sum(sizes) // _LINES_FOR_A_PROCESS), meeting


def compile_modules(
    jobs: Sequence[Job], processes: int, title: str = ""
) -> list[list[Compiled] | InputError]:
    """Each module's functions, or why it cannot be compiled. The code does not depend on the processes."""
    outcomes: dict[int, list[Compiled] | InputError] = {}
    groups = {}
    for number, job in enumerate(jobs):
        try:
            groups[number] = _group(job)
        except InputError as error:
            outcomes[number] = error
    if any(job.settings.print_after for job in jobs):
        processes = 1
    results = run_groups([group for group, _ in groups.values()], processes, title)
    for (number, (_, meeting)), result in zip(groups.items(), results, strict=True):
        outcomes[number] = result if isinstance(result, InputError) else meeting.in_order(result)
    return [outcomes[number] for number in range(len(jobs))]
