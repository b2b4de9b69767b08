"""Places a module's variables so that addresses cost less: in small data, or side by side from one base."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from rvopt.ir.function import Function, all_terms, map_operands
from rvopt.ir.module import Address, Alias, Data, Module, Symbol, is_final
from rvopt.midend.context import Context
from rvopt.rewrite.term import Term, symbol, transform

_LARGEST_MERGED, _REACH = 256, 2047


def _is_ordinary(data: Data, found: Symbol) -> bool:
    is_placed = found.section or any(name.endswith("-section") for name in found.attributes)
    return (
        not data.constant and not is_placed and not found.tls and found.binding != "common" and data.size > 0
    )


def with_small_data(module: Module, limit: int) -> Module:
    small = [
        each.name
        for each in module.data
        if each.size <= limit and _is_ordinary(each, module.symbols[each.name])
    ]
    return replace(
        module,
        symbols=module.symbols | {name: replace(module.symbols[name], is_small=True) for name in small},
    )


def with_merged_globals(module: Module, references: Iterable[Collection[str]], is_pic: bool) -> Module:
    """Small variables that are used together become parts of one. Each function has its `references`."""
    free = {
        each.name: each
        for each in module.data
        if _is_ordinary(each, found := module.symbols[each.name]) and each.size <= _LARGEST_MERGED
        if is_final(found)
        and not (found.is_small or found.retained or found.comdat or (is_pic and found.binds_locally))
    }
    groups = {name: [name] for name in free}
    for names in references:
        for is_zero in True, False:
            joined = [groups[name] for name in names if name in free and free[name].is_zero == is_zero]
            for group in joined[1:]:
                if groups[group[0]] is not (first := groups[joined[0][0]]):
                    first += (others := groups[group[0]])
                    groups.update(dict.fromkeys(others, first))
    symbols, made, aliases = dict(module.symbols), list[Data](), list[Alias]()
    for group in {id(each): each for each in groups.values()}.values():
        for parts in _runs([free[name] for name in group], symbols):
            name, contents, end = f"merged.{parts[0][0].name}", list[bytes | int | Address](), 0
            if len(parts) < 2 or name in symbols:
                continue
            for data, offset in parts:
                contents += offset - end, *data.contents
                end = offset + data.size
                aliases.append(Alias(data.name, name, offset, data.size))
                symbols[data.name] = replace(symbols[data.name], anchor=(name, offset))
            align = max(symbols[data.name].align for data, _ in parts)
            symbols[name] = Symbol(name, "object", binding="private", align=align)
            made.append(Data(name, tuple(contents)))
    kept = (each for each in module.data if not symbols[each.name].anchor)
    return replace(module, symbols=symbols, data=(*kept, *made), aliases=(*module.aliases, *aliases))


def _runs(group: list[Data], symbols: dict[str, Symbol]) -> Iterator[list[tuple[Data, int]]]:
    """With their offsets. Scalars come first, where compressed accesses reach them, and leave no gaps."""
    parts, end = list[tuple[Data, int]](), 0
    for data in sorted(group, key=lambda each: (each.size > 8, -symbols[each.name].align, each.size)):
        offset = end + -end % symbols[data.name].align
        if offset + data.size > _REACH:
            yield parts
            parts, offset = [], 0
        parts.append((data, offset))
        end = offset + data.size
    yield parts


def use_anchors(function: Function, context: Context) -> Function:
    """A merged variable's address becomes an offset from that of the whole."""
    anchored: dict[Term, Term] = {}
    for term in all_terms(function):
        if term.op == "symbol" and (found := context.symbols.get(term.name)) and found.anchor:
            base, offset = symbol(found.anchor[0], term.width), found.anchor[1]
            anchored[term] = base + offset if offset else base
    if not anchored:
        return function
    return map_operands(function, lambda term: transform(term, lambda same: same, anchored))
