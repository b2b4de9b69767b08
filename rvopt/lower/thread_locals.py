"""Thread-local data of the dynamic models, whose address __tls_get_addr gives.

Afterwards such a symbol stands for that routine's argument. The other models need no call, and their
addresses are made with the machine IR.
"""

from __future__ import annotations

from rvopt.ir.function import Function, all_terms, map_operands
from rvopt.ir.module import tls_model
from rvopt.lower.libcalls import make_effects
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, transform


def lower_thread_locals(function: Function, context: Context) -> Function:
    if context.target.code_model != "pic":
        return function
    addresses = {
        term: Term("thread-local", term.width, (term,))
        for term in all_terms(function)
        if term.op == "symbol" and tls_model(context.symbols.get(term.name), context.target) == "dynamic"
    }
    if not addresses:
        return function
    done = dict(addresses)
    return make_effects(
        map_operands(function, lambda operand: transform(operand, lambda same: same, done)),
        set(addresses.values()),
        context,
        lambda term, result: context.library_call("__tls_get_addr", result, *term.args),
    )
