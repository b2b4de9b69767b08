"""Which instructions and immediates to try first. A budget takes the likeliest that it can afford.

Each has a rarity; an instruction with an immediate has the sum of the two.
"""

from __future__ import annotations

from bisect import bisect_right
from itertools import permutations

from rvopt.isel.search.opcodes import Opcode, Opcodes
from rvopt.isel.search.window import Window
from rvopt.rewrite.term import mask, signed

RAREST = 10
_BY_RARITY = (
    "add sub xor and sltu addi xori",
    "or slt slli srli srai andi sltiu czero.eqz czero.nez",
    "sll srl andn minu maxu min max slti ori sh1add sh2add sh3add mul",
    "sra orn bext bset bclr mulhu addw subw addiw slliw srliw sraiw add.uw orc.b",
    "xnor binv bexti rori sext.b sext.h zext.h clz ctz cpop rev8 pack packh sllw srlw slli.uw mulh mulw",
)
_RARITY = {name: rarity for rarity, names in enumerate(_BY_RARITY) for name in names.split()}
_CUSTOM, _UNLISTED = 2, len(_BY_RARITY)


class Vocabulary:
    def __init__(self, window: Window, opcodes: Opcodes, constants: list[int]) -> None:
        """`constants` are those that the window holds in registers."""
        width = opcodes.words.width
        closed = set()
        self._used: dict[Opcode, list[int]] = {}
        numbers, counts = [signed(each, width) for each in constants], list[int]()
        for term in window.terms:
            if all(arg in closed for arg in term.args):
                closed.add(term)
                continue
            opcode = opcodes.of(term)
            self._used.setdefault(opcode, [])
            if opcode.field:
                self._used[opcode].append(term.args[-1].signed_value)
                (counts if opcode.has_count else numbers).append(term.args[-1].signed_value)
        numbers, counts = list(dict.fromkeys(numbers[::-1]))[:5], list(dict.fromkeys(counts[::-1]))[:4]
        limits = [each.most for each in window.facts if 1 < each.most < mask(width - 1)]
        masks = [each & mask(width) for each in [*numbers, window.demanded, *limits]]
        self.numbers = _ranked(_numbers(numbers, counts, limits, width))
        self._counts = _ranked(_counts(counts, masks, width))
        self._immediates: dict[object, tuple[list[int], list[int]]] = {}
        self.opcodes = [
            opcode for opcode in opcodes.computing if opcode.shape != "pick" or opcode in self._used
        ]

    def rarity(self, opcode: Opcode) -> int:
        return (
            0
            if opcode in self._used
            else _CUSTOM
            if opcode.is_custom
            else _RARITY.get(opcode.name, _UNLISTED)
        )

    def immediates(self, opcode: Opcode, rarest: int) -> list[int]:
        field = opcode.field
        assert field is not None
        if field not in self._immediates:
            ranked = self._counts if opcode.has_count else self.numbers
            fitting = [value for value in ranked if value and field.holds(value)]
            self._immediates[field] = fitting, [ranked[value] for value in fitting]
        values, rarities = self._immediates[field]
        chosen = values[: bisect_right(rarities, rarest - self.rarity(opcode))]
        return chosen + [value for value in self._used.get(opcode, ()) if value not in chosen]


def _ranked(groups: list[list[int]]) -> dict[int, int]:
    rarities: dict[int, int] = {}
    for rarity, values in enumerate(groups):
        for value in values:
            rarities.setdefault(value, rarity)
    return rarities


def _numbers(own: list[int], counts: list[int], limits: list[int], width: int) -> list[list[int]]:
    pairs = list(permutations(own[:4], 2))
    groups = [
        [1, -1],
        own,
        [each for c in own for each in (-c, ~c, c + 1, c - 1)],
        [2, -2, *(each for c in own for n in counts for each in (c >> n, c << n, -c >> n, -c << n))]
        + [each for n in counts for each in (mask(n), 1 << n, -1 << n, mask(width - n))],
        [each for c, d in pairs for each in (c + d, c - d, -c - d, c ^ d, c & d, c & ~d)]
        + [each for c in own for n in counts for each in (c & mask(n), -c & mask(n))],
        [
            *(each for c in own for each in (1 - c, c + 2, c - 2, 2 * c, c >> 1)),
            *limits,
            *(c + 1 for c in limits),
        ],
        [3, -3, 4, -4, 7, 8, width - 1, width, 255],
    ]
    return [[signed(value, width) for value in group] for group in groups]


def _counts(own: list[int], masks: list[int], width: int) -> list[list[int]]:
    ends = [each for m in masks if m for each in (m.bit_length(), (m & -m).bit_length() - 1)]
    ends += [(m ^ mask(width)).bit_length() for m in masks]
    pairs = list(permutations(own, 2))
    groups = [
        [width - 1],
        [*own, 1],
        [*(width - n for n in own), *ends, *(width - n for n in ends), *(n - m for n, m in pairs), 31, 32],
        [
            *(n + m for n, m in pairs),
            *(each for n in own for m in ends for each in (n - m, m - n, width - n - m)),
        ],
        [each for n in [*own, *ends] for each in (n + 1, n - 1, width - 1 - n, 32 - n, 32 + n)]
        + [each for n in own for m in ends for each in (n + m, width + n - m, width + m - n)],
        [2, 3, 4, 8, 16, width - 2, width - 8, width - 16],
        list(range(width)),
    ]
    return [[count for count in group if 0 < count < width] for group in groups]
