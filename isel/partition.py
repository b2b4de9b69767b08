"""Keeps e-graphs small, so that time grows linearly: long regions are cut, and short ones share one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rvopt.isel.region import Region, Root
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.term import Term, postorder, transform, var

PIECE_OPERATIONS = 160
BATCH_TERMS = 400


@dataclass(frozen=True)
class Partition:
    """A region in pieces. A piece's root is the region's, or defines a variable for later pieces."""

    pieces: list[Region]
    defines: list[list[Term | None]]

    def join(self, answers: Sequence[Sequence[Term]]) -> list[Term]:
        if len(answers) == 1:
            return list(answers[0])
        done: dict[Term, Term] = {}
        joined = []
        for names, terms in zip(self.defines, answers, strict=True):
            for name, term in zip(names, terms, strict=True):
                whole = transform(term, lambda same: same, done)
                if name:
                    done[name] = whole
                else:
                    joined.append(whole)
        return joined


def cut(region: Region, analysis: Analysis, known: dict[Term, Facts]) -> Partition:
    """The facts of the new variables are added to `known`."""
    # The operations in order of need, each root after its own.
    steps: list[Term | Root] = []
    seen: set[Term] = set()
    for root in region.roots:
        fresh = postorder([root.term], seen)
        seen.update(fresh)
        steps += [*(term for term in fresh if term.args), root]
    if len(steps) <= 3 * PIECE_OPERATIONS // 2:
        return Partition([region], [[None] * len(region.roots)])
    chunks = [steps[start : start + PIECE_OPERATIONS] for start in range(0, len(steps), PIECE_OPERATIONS)]
    last_read = {
        operand: number
        for number, chunk in enumerate(chunks)
        for step in chunk
        for operand in ((step.term,) if isinstance(step, Root) else step.args)
    }
    names: dict[Term, Term] = {}
    plan = Partition([], [])
    for number, chunk in enumerate(chunks):
        local: dict[Term, Term] = {}
        roots: list[Root] = []
        defines: list[Term | None] = []
        for step in chunk:
            if isinstance(step, Root):
                roots.append(replace(step, term=local.get(step.term) or names.get(step.term, step.term)))
                defines.append(None)
                continue
            local[step] = step.with_args([local.get(arg) or names.get(arg, arg) for arg in step.args])
            # An offset from a leaf is cheaper to repeat than to keep: it may vanish into an address.
            if (
                last_read[step] > number
                and step.op == "add"
                and step.args[1].is_const
                and not local[step].args[0].args
            ):
                names[step] = local[step]
            elif last_read[step] > number:
                names[step] = var(f"piece {len(known)}", step.width)
                known[names[step]] = analysis.of(step)
                roots.append(Root(local[step]))
                defines.append(names[step])
        plan.pieces.append(replace(region, roots=tuple(roots)))
        plan.defines.append(defines)
    return plan


def batches(regions: Sequence[Region]) -> Iterator[list[Region]]:
    batch: list[Region] = []
    size = 0
    for region in regions:
        more = len(postorder(root.term for root in region.roots))
        if batch and size + more > BATCH_TERMS:
            yield batch
            batch, size = [], 0
        batch.append(region)
        size += more
    if batch:
        yield batch
