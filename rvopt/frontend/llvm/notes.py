"""Intrinsics that mark what a source promises beyond its terms.

They serve to rule out counterexamples, so they may rule out too much. Proofs rely only on `aligned`.

    promised(bit)               the run is undefined unless the bit is 1
    promised_in_c(bit)          the same, if the IR is C as it was written
    defined(value)              it has no unspecified bit
    typed(address, size, tag)   an access with a type that aliases no other
    restrict(parameter)         it aliases no other pointer
    aligned(pointer, align)     it is so aligned
    blank(address, size)        these bytes are now unspecified
    padding(address, size)      the same, in C as it was written
    born(slot), dead(slot)      its lifetime starts, or ends
"""

from __future__ import annotations

from collections.abc import Iterator

from rvopt.frontend.llvm.body import Body
from rvopt.frontend.llvm.instructions import Computed
from rvopt.frontend.llvm.tokens import Attributes, Cursor
from rvopt.frontend.llvm.values import FALSE, Value
from rvopt.ir.effects import Intrinsic, Load, Store
from rvopt.rewrite.term import Term, compare, const, resize

NOTES = (
    "promised", "promised_in_c", "defined", "typed", "restrict", "aligned", "blank", "padding",
    "born", "dead",
)  # fmt: skip
_CHARACTER = '!"omnipotent char"'


def is_note(effect: object) -> bool:
    return isinstance(effect, Intrinsic) and effect.name in NOTES


def _is_promise(effect: object) -> bool:
    return isinstance(effect, Intrinsic) and effect.name == "promised"


class Notes:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._pointers: set[Term] = set()  # Those that were converted to integers.
        self._gaps: set[Term] = set()  # Clang reaches padding, and nothing else, by a plain offset in bytes.

    def _note(self, name: str, *operands: Term | int) -> None:
        terms = tuple(const(each, self._body.xlen) if isinstance(each, int) else each for each in operands)
        self._body.effects.append(Intrinsic(name, operands=terms))

    def passed(self, value: Value, attributes: Attributes) -> None:
        """A parameter, an argument or a result."""
        if "noundef" in attributes:
            for term in value.terms:
                self._note("defined", term)
        if value.type.kind != "ptr":
            return
        if "nonnull" in attributes or "dereferenceable" in attributes:
            self._note("promised", compare("ne", value.term, 0))
        if "align" in attributes:
            self._note("aligned", value.term, int(attributes["align"][0]))

    def computed(self, computed: Computed) -> None:
        op, operands, result, flags = computed
        line = Cursor(self._body.line)
        if op in ("parameter", "call"):
            self.passed(result, flags)
            if "noalias" in flags:
                self._note("restrict", result.term)
            if "sret" in flags:
                self._note("blank", result.term, self._body.types.read(Cursor(flags["sret"])).size)
        elif op in ("load", "store"):
            self._access(line, result)
        elif op == "getelementptr":
            if not flags and line.after(op) == "i8":
                self._gaps.add(result.term)
            for bit in self._within_bounds(line, computed):
                self._note("promised", bit)
        elif op == "memset" and operands[0].term in self._gaps and operands[1].term is const(0, 8):
            self._note("padding", operands[0].term, operands[2].term)
        elif op == "ptrtoint":
            self._pointers.add(result.term)
        elif op == "sub" and all(each.term in self._pointers for each in operands):
            is_below = compare("ult", operands[0].term, operands[1].term)
            self._note("promised_in_c", compare("eq", compare("slt", result.term, 0), is_below))
        elif op in ("ctlz", "cttz"):
            self._note("promised_in_c", compare("ne", operands[0].term, 0))
        elif op in ("is.constant", "objectsize"):  # Their answers depend on the optimizer.
            self._note("promised", FALSE)
        elif op == "assume":
            self._bundles(line)
        elif op == "hint" and "@llvm.lifetime." in self._body.line:
            slot = next((token for token in line.tokens if token in self._body.operands.locals and token), "")
            if slot:
                name = "born" if "@llvm.lifetime.start" in self._body.line else "dead"
                self._note(name, self._body.operands.locals[slot].term)

    def _access(self, line: Cursor, result: Value) -> None:
        unit, effects = self._body.scope.unit, self._body.effects
        if effects and isinstance(access := effects[-1], Load | Store):
            if tag := line.after("!tbaa"):
                if _CHARACTER not in unit.metadata(unit.metadata(tag)[1]):
                    self._note("typed", access.address, access.size, int(tag[1:]))
            elif isinstance(access, Store) and access.address in self._gaps and access.value is const(0, 8):
                self._note("padding", access.address, access.size)
            elif isinstance(access, Load) and self._was_just_cleared(access):
                self._note("padding", access.address, access.size)
                effects.append(effects.pop(-2))
        promises = {
            word: unit.metadata(line.after(f"!{word}")) for word in ("nonnull", "dereferenceable", "align")
        }
        self.passed(result, {word: given for word, given in promises.items() if line.after(f"!{word}")})

    def _was_just_cleared(self, load: Load) -> bool:
        """Clang clears the word that holds some bit-fields, and then loads it to set each of them."""
        earlier = (each for each in reversed(self._body.effects[-4:-1]) if not _is_promise(each))
        store = next(earlier, None)
        return (
            isinstance(store, Store) and store.address is load.address and store.value is load.result.like(0)
        )

    def _within_bounds(self, line: Cursor, computed: Computed) -> Iterator[Term]:
        """An index lies within its array, and an address that may not wrap does not come near to."""
        base, *indices = (value.term for value in computed.operands)
        line.place = line.tokens.index(computed.op) + 1
        line.attributes()
        element, is_bounded = self._body.types.read(line), bool(computed.flags)
        for position, index in enumerate(indices):
            if position and element.kind == "struct":
                element = element.member(index.value)[1]
                continue
            wide = resize(index, max(index.width, base.width), "sext")
            if position:
                if element.count and is_bounded and not (index.is_const and index.value < element.count):
                    yield compare("ult", wide, element.count)
                element = element.members[0]
            if is_bounded and element.size and not index.is_const:
                most = (1 << base.width - 2) // element.size
                yield compare("ule", wide + most, 2 * most)
        if is_bounded:
            address = computed.result.term
            is_back = compare("slt", address - base, 0)
            is_null = compare("eq", base, 0) | compare("eq", address, 0)
            yield compare("eq", compare("ult", address, base), is_back) & (is_null ^ 1)
            if "nuw" in computed.flags:
                yield is_back ^ 1

    def _bundles(self, line: Cursor) -> None:
        if "[" not in line.tokens:
            return
        line.place = line.tokens.index("[") + 1
        while line.peek().startswith('"'):
            name, listed, values = line.take().strip('"'), Cursor(line.group()), []
            while listed.peek():
                values.append(self._body.operands.typed(listed).term)
            line.accept(",")
            if name == "align" and values[1].is_const:
                offset = resize(values[2], values[0].width, "sext") if values[2:] else None
                self._note("aligned", values[0] - offset if offset else values[0], values[1].value)
            elif name in ("nonnull", "dereferenceable"):
                self._note("promised", compare("ne", values[0], 0))
            else:
                self._note("promised", FALSE)
