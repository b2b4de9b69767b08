"""The padding of C's structs and unions, from the debugging information in clang's IR. Its types lose it."""

from __future__ import annotations

import re

from rvopt.rewrite.term import mask
from rvopt.validate.subject import Padding
from rvopt.validate.world import MOST_BULK_BYTES

_NODE = re.compile(r"^(!\d+) = (?:distinct )?!(\w*)[({](.*)[)}]$", re.M)
_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,]*)')
_FUNCTION = re.compile(r'^define [^@]*@"?([^"(]*)"?\(.* !dbg (!\d+)', re.M)
_RECORDS = ("DW_TAG_structure_type", "DW_TAG_union_type")


class DebugTypes:
    def __init__(self, text: str) -> None:
        nodes = _NODE.findall(text)
        self._nodes = {name: dict(_FIELD.findall(inside)) for name, kind, inside in nodes if kind}
        self._lists = {name: inside.split(", ") for name, kind, inside in nodes if not kind}
        self._functions = dict(_FUNCTION.findall(text))
        self._found: dict[str, tuple[int, int]] = {}
        self._by_size: dict[int, int] = {}
        for name, node in self._nodes.items():
            if node.get("tag") in (*_RECORDS, "DW_TAG_array_type"):
                bits, padding = self._layout(name)
                self._by_size[bits // 8] = self._by_size.get(bits // 8, 0) | padding

    def padding(self, function: str) -> Padding:
        signature = self._nodes.get(
            self._nodes.get(self._functions.get(function, ""), {}).get("type", ""), {}
        )
        bits, padding = self._layout(self._lists.get(signature.get("types", ""), [""])[0])
        return Padding(self._by_size, padding, bits // 8)

    def _layout(self, name: str) -> tuple[int, int]:
        """A type's size in bits, and its padding."""
        if name not in self._found:
            self._found[name] = self._compute(self._nodes.get(name, {}))
        return self._found[name]

    def _compute(self, node: dict[str, str]) -> tuple[int, int]:
        tag, bits = node.get("tag"), int(size) if (size := node.get("size", "")).isdigit() else 0
        if tag in (None, "DW_TAG_pointer_type") or bits > 8 * MOST_BULK_BYTES:  # No run copies so many.
            return bits, 0
        if tag not in _RECORDS:
            each, padding = self._layout(node.get("baseType", ""))
            if tag == "DW_TAG_array_type" and padding:
                return bits, sum(padding << at for at in range(0, bits, each))
            return bits or each, padding
        # A union's bit holds a value for certain only if it does in every member.
        is_union = tag == "DW_TAG_union_type"
        padding = 0 if is_union else mask(bits)
        for member in filter(self._nodes.__contains__, self._lists.get(node.get("elements", ""), [])):
            width, inner = self._layout(member)
            values = (mask(width) & ~inner) << int(self._nodes[member].get("offset", "0"))
            padding = padding | mask(bits) & ~values if is_union else padding & ~values
        return bits, padding
