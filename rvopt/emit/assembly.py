"""Writes assembly that both GNU as (2.40 on) and llvm-mc accept."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from rvopt.emit.assembler import word_load
from rvopt.emit.code import Code, Placed
from rvopt.emit.foreign import ForeignCode, foreign_lines
from rvopt.emit.inline_assembly import enclosed
from rvopt.emit.sections import Definition, Image, Section, symbol_type
from rvopt.emit.syntax import insn_directive, plus, statements, string_literal, used_labels
from rvopt.frontend.llvm.unit import Unit
from rvopt.ir.module import Address, Contents, Module, Symbol, needs_got
from rvopt.isel.riscv.compressed import compress
from rvopt.isel.riscv.extensions import in_canonical_order, versioned_isa, without_implied
from rvopt.isel.riscv.op import RA, REGISTER_NAMES
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Target
from rvopt.mir.immediates import FrameNote
from rvopt.rewrite.errors import UnsupportedError
from rvopt.settings import SectionOptions

# GNU as 2.40 refuses the name of any later extension, so the rows of those use `.insn`.
ASSEMBLER_EXTENSIONS = re.compile(
    r"[iemafdqcv]|zicsr|zifencei|z[fd]inx|zmmul|zb[abcs]|zbk[bcx]|zve\d+[xfd]|zvl\d+b"
)
BYTES_A_LINE = 32
_AFTER_CLANGS_NUMBERS = 1 << 24  # For `%=` in inline assembly.


@dataclass(frozen=True)
class Extras:
    """What assembly text may have beside a module's code and data."""

    comments: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Above the function of that name.
    features: Sequence[str] = ()  # LLVM's, for the source's own assembly.
    names_architecture: bool = True  # Otherwise the assembler's command line does.
    described: Unit | None = None  # The IR, if it has debug metadata.
    foreign: ForeignCode | None = None


def write_assembly(
    module: Module,
    codes: Sequence[Code],
    target: Target,
    layout: SectionOptions | None = None,
    extras: Extras | None = None,
) -> str:
    layout, extras = layout or SectionOptions(), extras or Extras()
    image = Image(module, codes, target, layout, extras.foreign.functions if extras.foreign else ())
    writer = _AssemblyWriter(image, module, target, extras)
    try:
        return "".join(f"{line}\n" for line in writer.file(layout))
    except UnsupportedError as error:
        raise UnsupportedError(f"{module.source_name}: {error}") from error


def assembler_extensions(target: Target) -> frozenset[str]:
    return frozenset(filter(ASSEMBLER_EXTENSIONS.fullmatch, target.extensions))


def _architecture(target: Target) -> Iterator[str]:
    """Names the target's extensions. GNU as is told only of those that its version 2.40 knows."""

    def attribute(names: frozenset[str]) -> str:
        return _line(f'.attribute arch, "{versioned_isa(target.xlen, names)}"')

    known = assembler_extensions(target)
    if known.issuperset(without_implied(target.extensions, target.xlen)):
        yield attribute(known)
        return
    yield from (_line(".ifndef .gasversion."), attribute(target.extensions))
    yield from (_line(".else"), attribute(known))
    if _has_only_zca(target):
        yield from (_line(".option push"), _line(".option rvc"))
    yield _line(".endif")


def _extension_changes(file: Target, function: Target) -> str:
    """For `.option arch`. Of the extensions that a function gives up, an assembler would use only C."""
    added = assembler_extensions(function) - file.extensions
    removed = {"c"} & file.extensions - function.extensions
    return ", ".join([*(f"+{name}" for name in in_canonical_order(added)), *(f"-{name}" for name in removed)])


def _vendor_extensions(features: Iterable[str]) -> Iterator[str]:
    """rvopt's targets lack them, yet the source's assembly may use them."""
    if names := [f"+{name}" for name in features if name.startswith("x")]:
        yield _line(f".option arch, {', '.join(names)}")


def _has_only_zca(target: Target) -> bool:
    """GNU as 2.40 then compresses under an option, which must end before the file for C to stay unnamed."""
    return target.has("zca") and not target.has("c")


def stack_alignment(target: Target) -> int:
    return target.word_bytes if target.abi.endswith("e") else 16


def _quoted(name: str) -> str:
    if re.search(r"[\x00-\x1f\x7f\udc80-\udcff]", name) or name == ".":
        raise UnsupportedError(f"assemblers do not agree on how to write the name {name!r}: use --emit obj")
    if re.fullmatch(r"\.?[A-Za-z_][\w.$]*", name, re.ASCII):
        return name
    return '"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"'


def _line(text: str) -> str:
    return "\t" + text.replace(" ", "\t", 1)


def _label_or_line(text: str) -> str:
    return text if text.endswith(":") else _line(text)


def _comment(text: str) -> Iterator[str]:
    for line in text.splitlines() or [""]:
        printable = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
        yield f"\t# {printable}".rstrip()  # Indented, since `# 1 "file"` at the margin is a directive.


def _note(note: FrameNote) -> str:
    operands = [str(operand) for operand in note.operands]
    if note.operands and note.name != "def_cfa_offset":
        operands[0] = REGISTER_NAMES[note.operands[0]]
    if note.name == "register":
        operands[1] = REGISTER_NAMES[note.operands[1]]
    return _line(f".cfi_{note.name} {', '.join(operands)}".rstrip())


def _linkage(symbol: Symbol) -> Iterator[str]:
    if symbol.binding != "private" and symbol.name.startswith(".L"):
        raise UnsupportedError(f"to an assembler the name {symbol.name!r} is that of a label: use --emit obj")
    if symbol.binding in ("global", "weak"):
        yield _line(f"{'.weak' if symbol.binding == 'weak' else '.globl'} {_quoted(symbol.name)}")
    if symbol.visibility != "default":
        yield _line(f".{symbol.visibility} {_quoted(symbol.name)}")


def _section(section: Section, linked_to: str = "") -> str:
    if section.name in (".text", ".data") and not section.group and len(section.flags) == 2:
        return _line(section.name)
    parts = [_quoted(section.name), f'"{section.flags}{"G" if section.group else ""}"', f"@{section.type}"]
    parts += [str(section.entry_size)] * ("M" in section.flags)
    parts += [linked_to] * bool(linked_to)
    parts += [_quoted(section.group.name), *["comdat"] * section.group.deduplicates] if section.group else []
    return _line(f".section {','.join(parts)}")


def _data(contents: Contents) -> Iterator[str]:
    for part in contents:
        if isinstance(part, Address):
            base = f"-{_quoted(part.base)}" if part.base else ""
            yield _line(f".{part.size}byte {plus(_quoted(part.symbol) + base, part.addend)}")
        elif isinstance(part, int) or not part.strip(b"\0"):
            if part:
                yield _line(f".zero {part if isinstance(part, int) else len(part)}")
        else:
            for start in range(0, len(part), BYTES_A_LINE):
                yield _line(f".ascii {string_literal(part[start : start + BYTES_A_LINE])}")


class _AssemblyWriter:
    def __init__(self, image: Image, module: Module, target: Target, extras: Extras) -> None:
        self.image, self.module, self.target, self.extras = image, module, target, extras
        self.symbols = module.symbols
        self.numbers = count(_AFTER_CLANGS_NUMBERS if extras.foreign else 0)
        self.debug = None
        if extras.described:
            from rvopt.emit.dwarf.unit import DebugInfo

            self.debug = DebugInfo(
                extras.described, module, target.word_bytes, lambda name: _quoted(image.name(name))
            )

    def file(self, layout: SectionOptions) -> Iterator[str]:
        extras = self.extras
        has_assembly = bool(self.module.assembly.strip()) or any(
            isinstance(each.body, Code) and each.body.has_assembly for each in self.image.definitions.values()
        )
        yield from _architecture(self.target) if extras.names_architecture else ()
        yield _line(f".attribute stack_align, {stack_alignment(self.target)}")
        yield _line(f".option {'relax' if self.target.relax else 'norelax'}")
        if not layout.unwind_tables:
            yield _line(".cfi_sections .debug_frame")
        if has_assembly or extras.foreign:
            yield from _vendor_extensions(extras.features)
            yield from [_line(".option pic")] * (self.target.code_model == "pic")
        contents = list(self._contents(layout))
        yield from map(_line, self.debug.files.directives() if self.debug else ())
        yield from contents

    def _contents(self, layout: SectionOptions) -> Iterator[str]:
        extras = self.extras
        if self.module.assembly.strip():
            yield from ("", _line(".text"), *enclosed(self.module.assembly, 0))
        for section in self.image.sections:
            yield from ("", _section(section))
            for number, definition in enumerate(section.definitions):
                yield from [""] * bool(number)
                yield from self._definition(definition, section)
        if extras.foreign:
            names = {self.image.name(name): name for name in extras.foreign.functions}
            yield from ("", _line(".text"), *foreign_lines(extras.foreign, names, self.debug))
        yield from self._stack_sizes() if layout.stack_sizes else ()
        yield from map(_label_or_line, self.debug.sections() if self.debug else ())
        yield ""
        for common in self.image.commons:
            yield from _linkage(common.symbol)
            yield _line(f".comm {_quoted(common.symbol.name)}, {max(common.size, 1)}, {common.symbol.align}")
        for symbol, alias in self.image.aliases:
            yield from _linkage(symbol)
            yield _line(f".type {_quoted(symbol.name)}, @{symbol_type(symbol)}")
            yield _line(f".set {_quoted(symbol.name)}, {plus(_quoted(alias.target), alias.offset)}")
            yield from [_line(f".size {_quoted(symbol.name)}, {alias.size}")] * bool(alias.size)
        for symbol in self.image.undefined:
            if symbol.binding == "weak" or symbol.visibility != "default":
                yield from _linkage(symbol)
        yield _line('.section .note.GNU-stack,"",@progbits')
        if _has_only_zca(self.target) and extras.names_architecture:
            yield from map(_line, (".ifdef .gasversion.", ".option pop", ".endif"))

    def _stack_sizes(self) -> Iterator[str]:
        for section in self.image.sections:
            labels = {self.image.label(code, "start"): code.stack.size for code in section.fixed_frames}
            if labels:
                yield _section(Section(".stack_sizes", "o", "progbits", section.group), next(iter(labels)))
            for label, size in labels.items():
                yield from (_line(f".{self.target.word_bytes}byte {label}"), _line(f".uleb128 {size}"))

    def _definition(self, definition: Definition, section: Section) -> Iterator[str]:
        symbol, body = definition.symbol, definition.body
        name = _quoted(symbol.name)
        for text in self.extras.comments.get(body.name, ()) if isinstance(body, Code) else ():
            yield from _comment(text)
        yield from _linkage(symbol)
        if symbol.align > 1:
            yield _line(f".p2align {symbol.align.bit_length() - 1}")
        yield _line(f".type {name}, @{symbol_type(symbol)}")
        yield f"{name}:"
        if isinstance(body, Code) and self.image.layout.stack_sizes:
            yield f"{self.image.label(body, 'start')}:"
        yield from self._function(body, section) if isinstance(body, Code) else _data(body)
        yield _line(f".size {name}, .-{name}")

    def _function(self, code: Code, section: Section) -> Iterator[str]:
        def name(symbol: str | int) -> str:
            spelled = _quoted(self.image.referent(symbol, code))
            if "\\" in spelled:
                raise UnsupportedError(
                    f"GNU as cannot read the name {symbol!r} in an instruction: use --emit obj"
                )
            return spelled

        before = {
            offset: [f"{name(label)}:" for label in labels] for offset, labels in used_labels(code).items()
        }
        for offset, note in code.notes:
            before.setdefault(offset, []).append(_note(note))
        for offset, lines in self.debug.add_function(code).items() if self.debug else ():
            before.setdefault(offset, []).extend(map(_label_or_line, lines))
        changes = list(self._options(code))
        yield from [_line(".option push"), *changes] * bool(changes)
        yield _line(".cfi_startproc")
        for placed, text in statements(code, name, self.numbers):
            yield from before.get(placed.offset, ())
            if placed.statement:
                yield from enclosed(text, placed.statement.text.cookie, _section(section))
            elif placed.reference and placed.reference.kind == "align":
                yield _line(".p2align 2")
            elif text.startswith(('call "', 'tail "')):
                yield from self._quoted_call(placed, code)
            elif directive := self._directive(placed, code):
                yield f"{_line(directive)}\t# {text}"
            else:
                yield _line(text)
        yield from before.get(len(code.data), ())
        yield _line(".cfi_endproc")
        yield from [_line(".option pop")] * bool(changes)

    def _options(self, code: Code) -> Iterator[str]:
        """For a function with a target of its own."""
        if changes := _extension_changes(self.target, code.target):
            yield _line(f".option arch, {changes}")
        if not code.has_assembly:
            return
        if later := code.target.extensions - self.target.extensions - assembler_extensions(code.target):
            added = ", ".join(f"+{name}" for name in in_canonical_order(later))
            yield from map(_line, (".ifndef .gasversion.", f".option arch, {added}", ".endif"))
        own = self.symbols[code.name].attributes.get("target-features", "").split(",")
        yield from _vendor_extensions(
            each[1:] for each in own if each.startswith("+") and each[1:] not in self.extras.features
        )

    def _quoted_call(self, placed: Placed, code: Code) -> Iterator[str]:
        """llvm-mc takes no quoted name after `call` or `tail`, so this spells out a pc-relative address."""
        assert placed.reference and isinstance(placed.reference.symbol, str)
        label, callee = (
            self.image.label(code, f"call{placed.offset}"),
            _quoted(self.image.referent(placed.reference.symbol, code)),
        )
        base, link = ("ra", "ra") if placed.op.result == RA else ("t1", "zero")
        yield f"{label}:"
        if needs_got(placed.reference.symbol, self.symbols, self.target):
            yield _line(f"auipc {base}, %got_pcrel_hi({callee})")
            yield _line(f"{word_load(self.target)} {base}, %pcrel_lo({label})({base})")
            yield _line(f"jalr {link}, 0({base})")
        else:
            yield _line(f"auipc {base}, %pcrel_hi({callee})")
            yield _line(f"jalr {link}, %pcrel_lo({label})({base})")

    def _directive(self, placed: Placed, code: Code) -> str | None:
        """For an instruction whose name the assembler may not know."""
        target = code.target
        word = int.from_bytes(code.data[placed.offset : placed.offset + placed.size], "little")
        if (instruction := instructions(target).get(placed.op.name)) is None:  # Of Zcmp, or for vectors.
            return f".insn 2, {word:#06x}" if placed.size == 2 else None
        if placed.size == 2:
            compressed = compress(placed.op, target) if target.has("zcb") else None
            return f".insn 2, {word:#06x}" if compressed and compressed[0].extension == "zcb" else None
        if not placed.reference and compress(placed.op, target):
            return f".insn 4, {word:#010x}"  # It is long so as to align what follows.
        if instruction.format in ("atomic", "load-reserved"):  # GNU as 2.40 knows only A, not its parts.
            return None if target.has("a") else f".insn 4, {word:#010x}"
        if instruction.custom or (
            instruction.extensions and assembler_extensions(target).isdisjoint(instruction.extensions)
        ):
            return insn_directive(instruction, placed.op, word)
        return None
