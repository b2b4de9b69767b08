"""One Z3 query, given as SMT-LIB text. Budgets are Z3's resource counts, repeatable in a fresh context."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Literal

Logic = Literal["bits", "floats", "integers"]

# Z3's own QF_BV strategy spends longer preparing than most of our queries take.
_BIT_BLASTING = (
    "simplify",
    "propagate-values",
    "solve-eqs",
    "simplify",
    "max-bv-sharing",
    "bit-blast",
    "sat",
)


@dataclass(frozen=True)
class Query:
    logic: Logic
    text: str
    wanted: tuple[str, ...]  # The constants whose values a model must give.


@dataclass(frozen=True)
class Answer:
    status: Literal["unsat", "sat", "unknown"]
    spent: int
    model: tuple[int, ...] = ()


@cache
def _keep_freed_memory() -> None:
    """A context is mostly large tables, which glibc maps afresh until it has freed a larger block."""
    bytes(30 << 20)


def solve(query: Query, budget: int) -> Answer:
    from z3 import z3core as api

    _keep_freed_memory()
    config = api.Z3_mk_config()
    context = api.Z3_mk_context_rc(config)
    api.Z3_del_config(config)
    # Without a handler of its own, Z3 ends the process on an error. With one, the binding raises.
    handler = api.Z3_set_error_handler(context, lambda *_: None)
    releases = []

    def held(kind: str, handle: object) -> object:
        getattr(api, f"Z3_{kind}inc_ref")(context, handle)
        releases.append((getattr(api, f"Z3_{kind}dec_ref"), handle))
        return handle

    try:
        parameters = held("params_", api.Z3_mk_params(context))
        settings = {"rlimit": min(budget, 2**32 - 1)}
        if query.logic != "integers":
            tactic = held("tactic_", api.Z3_mk_tactic(context, _BIT_BLASTING[0]))
            for name in ("fpa2bv", "simplify") * (query.logic == "floats") + _BIT_BLASTING[1:]:
                step = held("tactic_", api.Z3_mk_tactic(context, name))
                tactic = held("tactic_", api.Z3_tactic_and_then(context, tactic, step))
            solver = held("solver_", api.Z3_mk_solver_from_tactic(context, tactic))
        else:
            solver = held("solver_", api.Z3_mk_simple_solver(context))
            settings["arith.solver"] = 6
        for name, value in settings.items():
            api.Z3_params_set_uint(context, parameters, api.Z3_mk_string_symbol(context, name), value)
        api.Z3_solver_set_params(context, solver, parameters)
        api.Z3_solver_from_string(context, solver, query.text)
        result = api.Z3_solver_check(context, solver)
        counts = held("stats_", api.Z3_solver_get_statistics(context, solver))
        keys = [api.Z3_stats_get_key(context, counts, at) for at in range(api.Z3_stats_size(context, counts))]
        spent = api.Z3_stats_get_uint_value(context, counts, keys.index("rlimit count"))
        if result != 1:
            return Answer("unsat" if result == -1 else "unknown", spent)
        model = held("model_", api.Z3_solver_get_model(context, solver))
        values = {}
        for index in range(api.Z3_model_get_num_consts(context, model)):
            constant = api.Z3_model_get_const_decl(context, model, index)
            name = api.Z3_get_symbol_string(context, api.Z3_get_decl_name(context, constant))
            if name in query.wanted:
                number = held("", api.Z3_model_get_const_interp(context, model, constant))
                values[name] = int(api.Z3_get_numeral_string(context, number))
        return Answer("sat", spent, tuple(values.get(name, 0) for name in query.wanted))
    finally:
        for release, handle in reversed(releases):
            release(context, handle)
        api.Z3_del_context(context)
        del handler
