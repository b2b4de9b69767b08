"""Loop strength reduction: an address or a product that grows linearly becomes an induction variable."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from rvopt.ir.effects import with_address
from rvopt.midend.addresses import fits_immediate
from rvopt.midend.linear import Linear
from rvopt.midend.loops.exit_tests import may_eliminate, other_uses
from rvopt.midend.loops.induction import LoopView
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term

_MOST_POINTERS = 8
_OFTEN = 0.9  # Runs in an iteration.


@dataclass
class _Stream:
    """Accesses whose addresses share a part: a multiple of an induction variable, plus what does not vary."""

    part: Linear
    iv: Term
    accesses: list[tuple[int, int, Linear]] = field(default_factory=list)  # A block, a place, and the rest.

    @property
    def scale(self) -> int:
        return self.part.parts[self.iv]


def reduce_products(view: LoopView, by_constants: bool) -> None:
    replacements: dict[Term, Term] = {}
    for term in view.terms([label for label in view.own if view.runs(label) > 0.5]):
        if term.op == "mul" and view.varies(term) and len(view.ivs) < 2 * _MOST_POINTERS:
            moving, factor = term.args if view.varies(term.args[0]) else term.args[::-1]
            form = view.forms.of(moving)
            iv = view.iv_in(form)
            if iv and factor.is_const == by_constants and not view.varies(factor):
                start, step = (
                    view.at_start(form, iv),
                    view.ivs[iv].step.times(form.parts[iv]),
                )
                replacements[term] = view.add_iv(
                    _times(view, start, factor).term(), _times(view, step, factor)
                )
    view.substitute(replacements)


def _times(view: LoopView, form: Linear, factor: Term) -> Linear:
    if not form.parts:
        return view.forms.of(factor).times(form.constant)
    return form.times(factor.value) if factor.is_const else view.forms.of(fold(form.term() * factor))


def reduce_addresses(view: LoopView) -> None:
    found: dict[frozenset[tuple[Term, int]], _Stream] = {}
    for label, index, address in view.addresses():
        form = view.forms.of(address)
        part = form.only(lambda atom: atom in view.ivs or not view.varies(atom))
        if iv := view.iv_in(part):
            stream = found.setdefault(part.key(), _Stream(part, iv))
            stream.accesses.append((label, index, form.plus(part, -1)))
    for iv in list(view.ivs):
        streams = [each for each in found.values() if each.iv is iv and _work(view, each)]
        if streams:
            _convert(view, iv, sorted(streams, key=lambda each: -_runs(view, each)))


def _runs(view: LoopView, stream: _Stream) -> float:
    return min(1, sum(map(view.runs, dict.fromkeys(label for label, _, _ in stream.accesses))))


def _work(view: LoopView, stream: _Stream) -> int:
    """The cycles that the shared part takes to compute from the variable."""
    return (len(stream.part.parts) > 1) + view.context.costs.scaling_cycles(abs(stream.scale))


def _convert(view: LoopView, iv: Term, streams: list[_Stream]) -> None:
    places = {(label, index) for stream in streams for label, index, _ in stream.accesses}
    frees_iv = len(streams) <= _MOST_POINTERS and other_uses(view, iv, places) < 1 - _OFTEN
    frees_iv &= any(may_eliminate(view, iv, stream.scale) for stream in streams)
    if view.context.for_size and not (
        frees_iv and sum(_work(view, each) - 1 for each in streams) >= len(streams) - 1
    ):
        return
    pointers: dict[int, tuple[Term, Linear]] = {}  # By scale, with what each equals.
    for stream in streams[:_MOST_POINTERS]:
        runs, work = _runs(view, stream), _work(view, stream)
        is_first = frees_iv and stream.scale not in pointers and runs * work >= 1 - _OFTEN
        if (
            runs * work > 1 + (len(view.own) < len(view.loop.blocks)) / 2
            or is_first
            or (frees_iv and runs > _OFTEN)
        ):
            start = view.at_start(stream.part, iv)
            offsets = [rest.constant for _, _, rest in stream.accesses]
            # The start needs no constant added if the accesses can take it up.
            make_effects = (
                -start.constant
                if all(fits_immediate(each + start.constant) for each in offsets)
                else offsets[0]
            )
            start = replace(start, constant=start.constant + make_effects)
            pointer = view.add_iv(start.term(), view.ivs[iv].step.times(stream.scale))
            meaning = replace(stream.part, constant=make_effects)
            pointers.setdefault(stream.scale, (pointer, meaning))
            _rebase(view, stream, pointer, meaning)
        elif stream.scale in pointers and (frees_iv or work > 1):
            _rebase(view, stream, *pointers[stream.scale])


def _rebase(view: LoopView, stream: _Stream, pointer: Term, meaning: Linear) -> None:
    gap = stream.part.plus(meaning, -1)
    base = pointer + replace(gap, constant=0).term() if gap.parts else pointer
    for label, index, rest in stream.accesses:
        effects = list(view.blocks[label].effects)
        access, address = effects[index], Linear(base.width, {base: 1}, gap.constant).plus(rest).term()
        effects[index] = with_address(access, address)
        view.blocks[label] = replace(view.blocks[label], effects=tuple(effects))
