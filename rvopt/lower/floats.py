"""Floating point that the target has no instruction for: calls of libgcc and libm, or logic."""

from __future__ import annotations

from dataclasses import replace

from rvopt.ir.effects import Call, Effect, Passed
from rvopt.ir.function import Function, all_terms, map_operands
from rvopt.isel.riscv.costs import Costs
from rvopt.lower.libcalls import make_effects
from rvopt.midend.context import Context
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.floats import LIBM_SUFFIXES, MODES, OPERATORS, SIGN_ACTIONS, Operator, Type, operate
from rvopt.rewrite.term import Term, compare, mask, symbol, transform

_ROUTINE = "routine"  # Stands for a call, until it has its place. Its name is the operator's.
_TESTS = {"eq": "eq", "lt": "slt", "le": "sle"}  # Of a comparing routine's result with zero.


def lower_floats(function: Function, context: Context) -> Function:
    if not any(term.op in OPERATORS for term in all_terms(function)):
        return function
    if context.options.constant_time:
        raise UnsupportedError("floating point is not supported in constant-time code")
    done: dict[Term, Term] = {}
    function = map_operands(
        function, lambda operand: transform(operand, lambda term: _lowered(term, context.costs), done)
    )
    routines = {term for term in all_terms(function) if term.op == _ROUTINE}
    if not routines:
        return function
    return make_effects(function, routines, context, lambda term, result: _call(term, result, context))


def _lowered(term: Term, costs: Costs) -> Term:
    if not (operator := OPERATORS.get(term.op)):
        return term
    kind, _, action = term.op.partition(".")
    x, *rest = term.args
    if action == "fmuladd":
        if costs.has_float_operator(f"{kind}.fma"):
            return operate(f"{kind}.fma", *term.args)
        product = _lowered(operate(f"{kind}.mul", x, rest[0]), costs)
        return _lowered(operate(f"{kind}.add", product, rest[1]), costs)
    if costs.has_float_operator(term.op):
        return term
    if action in SIGN_ACTIONS:
        sign = 1 << term.width - 1
        return (
            x ^ sign if action == "neg" else x & ~sign | rest[0] & sign if rest else x & mask(term.width - 1)
        )
    if operator.operands[0].name == "f16" and kind != "f32":  # By way of a float, which is exact.
        return _lowered(operate(f"{kind}.from_f32", _lowered(operate("f32.from_f16", x), costs)), costs)
    if any(each.bits > 2 * costs.target.xlen and not each.precision for each in operator.types):
        raise UnsupportedError("a conversion between floating point and over two words is not supported")
    if operator.result.bits > 1:
        return Term(_ROUTINE, term.width, term.args, name=term.op)
    return compare(_TESTS[action], Term(_ROUTINE, 32, term.args, name=term.op), 0)


def _mode(kind: Type) -> str:
    return MODES[kind.name if kind.precision else str(kind.bits)]


def _routine_name(operator: Operator) -> str:
    action, result, source = operator.action, operator.result, operator.operands[0]
    if action in ("add", "sub", "mul", "div"):
        return f"__{action}{_mode(result)}3"
    if action in _TESTS:
        return f"__{action}{_mode(source)}2"
    if action == "convert" and source.precision:
        return f"__{'extend' if result.bits > source.bits else 'trunc'}{_mode(source)}{_mode(result)}2"
    if action == "convert":
        return f"__float{'un' * (source.name[0] == 'u')}{_mode(source)}{_mode(result)}"
    if result.precision:
        return {"min": "fmin", "max": "fmax"}.get(action, action) + LIBM_SUFFIXES[result.name]
    if action == "trunc":
        return f"__fix{'uns' * (result.name[0] == 'u')}{_mode(source)}{_mode(result)}"
    return f"l{'l' * (result.bits == 64)}{action}{LIBM_SUFFIXES[source.name]}"


def _call(routine: Term, result: Term, context: Context) -> Effect:
    operator = OPERATORS[routine.name]

    def passed(term: Term, kind: Type) -> Passed:
        return Passed(term, floating=kind.bits) if kind.precision else Passed(term, "sext")

    arguments, returned = tuple(map(passed, routine.args, operator.operands)), passed(result, operator.result)
    name = _routine_name(operator)
    if operator.action == "eq" and arguments[0] == arguments[1]:
        name = name.replace("__eq", "__unord")
    if name.startswith("l") and result.width < context.xlen:  # It gives a long.
        returned = replace(returned, extension="")
    return Call((returned,), symbol(name, context.xlen), arguments, tail="may")
