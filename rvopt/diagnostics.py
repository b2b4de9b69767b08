"""What the source asks to be told about its finished code: forbidden calls, and the size of frames."""

from __future__ import annotations

from collections.abc import Iterator

from rvopt.emit import Code
from rvopt.frontend.llvm.module import LazyBody
from rvopt.frontend.source import Source
from rvopt.rewrite.errors import InputError, UnsupportedError

_PAGE = 4096


def _location(code: Code, source: Source) -> str:
    body = source.module.functions.get(code.name)
    return body.head.location if isinstance(body, LazyBody) else source.name


def check(code: Code, source: Source) -> Iterator[str]:
    """Raises the errors and gives the warnings. A warning ends with the name of clang's option for it."""
    symbols = source.module.symbols
    place = f"{_location(code, source)}: in function '{code.name}'"
    for name in code.callees:
        attributes = symbols[name].attributes if name in symbols else {}
        if (message := attributes.get("dontcall-error")) is not None:
            raise InputError(f"{place}: call to '{name}' declared with 'error' attribute: {message}")
        if (message := attributes.get("dontcall-warn")) is not None:
            yield (
                f"{place}: warning: call to '{name}' declared with 'warning' attribute: {message} "
                "[-Wattribute-warning]"
            )
    attributes, size = symbols[code.name].attributes, code.stack.size
    if (limit := attributes.get("warn-stack-size")) and size > int(limit):
        yield f"{place}: warning: stack frame size ({size}) exceeds limit ({limit}) [-Wframe-larger-than]"
    interval = attributes.get("stack-probe-size", "")
    is_large = code.stack.dynamic or size > (int(interval) if interval.isdecimal() else _PAGE)
    if "probe-stack" in attributes and is_large:
        if not (source.unit and source.unit.is_foreign(source.target.xlen)):
            raise UnsupportedError(f"{place}: stack probes ('probe-stack') are not supported")
        yield f"{place}: warning: the other machine's stack probes are left out"


def stack_usage(code: Code, source: Source) -> str:
    """The function's line in the file that -fstack-usage asks for."""
    kind = "dynamic" if code.stack.dynamic else "static"
    return f"{_location(code, source)}:{code.name}\t{code.stack.size}\t{kind}\n"
