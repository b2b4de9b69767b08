"""Bit fields and sums.

A `fields` value lists pieces from its lowest bit up. A `sum` is a linear combination of other values. Shifts,
masks, extensions and disjoint ors all become one of the two, and each is taken apart when it meets the other.
Arithmetic is done at the standard widths alone, and at the narrowest that holds the bits that are wanted.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from rvopt.rewrite.term import signed
from rvopt.verify.canonical.value import BUILDERS, Bounds, Value, anything, by_number, constant, node

# Bits `low` to `low + count` of a value; or with FILL, copies of a one-bit value; or with None, a number.
Piece = tuple[Value | None, int, int]
Form = tuple[dict[Value, int], int]  # The factor of each atom, and a constant.
FILL = -1
_MOST_RUNS = 8
_NARROWING = frozenset(("sum", "and", "or", "xor", "mul", "select", "shl"))


def standard(bits: int) -> int:
    return 1 if bits <= 1 else max(8, 1 << (bits - 1).bit_length())


def _trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1


# Fields.


def field(base: Value, low: int, count: int) -> list[Piece]:
    if count <= 0:
        return []
    top, wanted = low + count, (1 << count) - 1
    if not (base.may_be_one ^ base.ones) >> low & wanted:
        return [(None, base.ones >> low & wanted, count)]
    if base.op == "fields":
        return _part_of(base.data, low, top)
    if top > (bits := base.unsigned_bits):
        return [*field(base, low, bits - low), (None, 0, top - bits)]
    if top > (bits := base.signed_bits):
        sign = bit_of(base, bits - 1)
        return [*field(base, low, bits - low), _copies(sign, top - max(bits, low))]
    if count == base.width:
        return [(base, 0, count)]
    if low and base.op == "sum" and low < (zeros := _trailing_zeros(base.may_be_one)) < top:
        return [(None, 0, zeros - low), *field(base, zeros, top - zeros)]
    if low and base.op == "sum" and (shifted := _without_low_bits(base, low)):
        return field(shifted[0], low - shifted[1], count)
    narrow = _with_low_bits(base, top)
    return [(base, low, count)] if narrow is base else field(narrow, low, count)


def _copies(bit: Value, count: int) -> Piece:
    return (None, bit.data * ((1 << count) - 1), count) if bit.is_const else (bit, FILL, count)


def _part_of(pieces: Iterable[Piece], low: int, top: int) -> list[Piece]:
    found: list[Piece] = []
    at = 0
    for piece in pieces:
        base, start, count = piece
        skipped, kept = max(low - at, 0), min(top, at + count) - max(low, at)
        if kept == count:
            found.append(piece)
        elif kept > 0 and base is None:
            found.append((None, start >> skipped & (1 << kept) - 1, kept))
        elif kept > 0 and base:
            found += [(base, FILL, kept)] if start == FILL else field(base, start + skipped, kept)
        at += count
    return found


def _narrows(value: Value, width: int) -> bool:
    """Whether its low bits can be computed from those of its operands."""
    return value.op in _NARROWING and (value.op != "shl" or value.args[1].most < width)


def _with_low_bits(value: Value, top: int) -> Value:
    """The plainest value that has the same bits below `top`."""
    width = standard(top)
    if width < value.width and _narrows(value, width):
        return truncate(value, width)
    if value.op != "sum" or top == value.width:
        return value
    terms: dict[Value, int] = {}
    total = signed(value.data[1], top)
    for atom, factor in zip(value.args, value.data[0], strict=True):
        base, low, count = atom.data[0] if atom.op == "fields" else (None, 0, 0)
        if base and not low and count >= top and base.width >= value.width:
            atom = truncate(base, value.width)
        total += _accumulate(terms, atom, signed(factor, top))
    return from_form({atom: signed(factor, top) for atom, factor in terms.items()}, signed(total, top), width)


def _without_low_bits(value: Value, most: int) -> tuple[Value, int] | None:
    """A sum shifted right by up to so many bits, where no carry leaves those. Its top bits are any."""
    width, (factors, number) = value.width, value.data
    pairs = [(atom, signed(factor, width)) for atom, factor in zip(value.args, factors, strict=True)]
    for bits in most, min(most, *map(_trailing_zeros, factors)):
        lower = [pair for pair in pairs if pair[1] & (1 << bits) - 1]
        least, greatest = _span(lower, signed(number, width))
        if bits and least >> bits == greatest >> bits:
            upper = {atom: factor >> bits for atom, factor in pairs if not factor & (1 << bits) - 1}
            return from_form(upper, least >> bits, width), bits
    return None


def _top_bit(piece: Piece) -> Value:
    base, low, count = piece
    assert base
    return base if low == FILL else bit_of(base, low + count - 1)


def _joined(last: Piece, piece: Piece) -> Piece | None:
    base, low, count = piece
    if base is None or last[0] is None:
        return (None, last[1] | low << last[2], last[2] + count) if base is last[0] else None
    if not base.support & last[0].support:
        return None
    if FILL in (low, last[1]) or count == last[2] == 1:
        are_bits = (low == FILL or count == 1) and (last[1] == FILL or last[2] == 1)
        if are_bits and (bit := _top_bit(last)) is _top_bit(piece):
            return bit, FILL, last[2] + count
    if last[1] != FILL and last[1] + last[2] == low:
        is_same = base is last[0] or (last[0].width <= base.width and field(base, *last[1:]) == [last])
        return (base, last[1], last[2] + count) if is_same else None
    return None


def fields(given: Iterable[Piece]) -> Value:
    """The pieces must come from `field`, or be constants or copies of a bit."""
    pieces: list[Piece] = []
    width = 0
    for piece in given:
        if count := piece[2]:
            width += count
            if piece[0] and piece[1] == FILL and (count == 1 or piece[0].is_const):
                piece = field(piece[0], 0, 1)[0] if count == 1 else _copies(piece[0], count)
            if pieces and (both := _joined(pieces[-1], piece)):
                pieces[-1] = both
            else:
                pieces.append(piece)
    base, low, count = pieces[0]
    if len(pieces) == 1 and (base is None or (count == base.width and not low)):
        return base or constant(low, width)
    if width == standard(width) > 1 and (plainer := _extended(pieces, width)):
        return plainer
    args = tuple(dict.fromkeys(piece[0] for piece in pieces if piece[0]))
    return node("fields", width, args, tuple(pieces), lambda: _bounds_of_fields(pieces, width))


def sign_follows(pieces: Sequence[Piece], index: int) -> bool:
    """Whether only copies of this piece's top bit come after it."""
    piece, last = pieces[index], pieces[-1]
    if index != len(pieces) - 2 or not last[0] or not piece[0] or piece[1] == FILL or piece[2] == 1:
        return False
    return (last[1] == FILL or last[2] == 1) and _top_bit(last) is _top_bit(piece)


def _extended(pieces: list[Piece], width: int) -> Value | None:
    """The same as a sum or as its one base, if that base fits its field."""
    index = int(pieces[0][0] is None)
    base, low, count = pieces[index]
    rest = pieces[index + 1 :]
    if base is None or low or len(rest) > 1 or (index and base.op != "sum"):
        return None
    is_signed = sign_follows(pieces, index)
    if rest and not is_signed and (rest[0][0] or (rest[0][1] and base.op != "sum")):
        return None
    if base.op != "sum":
        bits = base.signed_bits if is_signed else base.unsigned_bits
        return base if base.width == width and bits <= count else None
    shift, number = pieces[0][2] * index, pieces[0][1] * index
    pairs = [(atom, signed(each, base.width)) for atom, each in zip(base.args, base.data[0], strict=True)]
    start = signed(base.data[1], base.width)
    if rest:
        least, most = (bound + (is_signed << count - 1) >> count for bound in _span(pairs, start))
        if least != most:
            return None
        start += (0 if is_signed else rest[0][1]) - least << count
    elif not index or not _distributes(base, shift):
        return None
    terms: dict[Value, int] = {}
    number += start << shift
    for atom, factor in pairs:
        number += _accumulate(terms, resize(atom, width, is_signed=True), factor << shift)
    return from_form(terms, number, width)


def _bounds_of_fields(pieces: Sequence[Piece], width: int) -> Bounds:
    may_be_one = ones = at = least = most = 0
    is_extension = sign_follows(pieces, len(pieces) - 2) if len(pieces) > 1 else False
    for index, (base, low, count) in enumerate(pieces):
        wanted = (1 << count) - 1
        may, sure = (low, low) if base is None else (wanted, 0)
        if base and low != FILL:
            may, sure = base.may_be_one >> low & wanted, base.ones >> low & wanted
        may_be_one, ones = may_be_one | may << at, ones | sure << at
        is_top = index == len(pieces) - 1 - is_extension
        if index < len(pieces) - is_extension:
            first, last = sure, may
            if is_top:
                first, last = (-1, 0) if base else (signed(low, count),) * 2
                first, last = (-(1 << count - 1), wanted >> 1) if base and low != FILL else (first, last)
            if base and low != FILL:
                below, above = base.least >> low, base.most >> low
                if first <= below and above <= last:
                    first, last = below, above
            least, most = least + (first << at), most + (last << at)
        at += count
    if len(pieces) > 2 and (both := _both_values(pieces, width)):
        least, most = sorted(both)
    return may_be_one, ones, least, most


def _both_values(pieces: Sequence[Piece], width: int) -> list[int] | None:
    """If one bit decides it."""
    found, at, bits = [0, 0], 0, set[Value]()
    for piece in pieces:
        base, low, count = piece
        if base is None:
            found = [each | low << at for each in found]
        elif low != FILL and count > 1:
            return None
        else:
            is_inverse = is_inverted(bit := base if low == FILL or base.width == 1 else _top_bit(piece))
            bits.add(bit.args[0] if is_inverse else bit)
            found[is_inverse] |= (1 << count) - 1 << at
        at += count
    return [signed(each, width) for each in found] if len(bits) == 1 else None


def _rebuilt_fields(old: Value, args: Sequence[Value]) -> Value:
    new = dict(zip(old.args, args, strict=True))
    if sign_follows(old.data, len(old.data) - 2) and not new[old.data[-1][0]].is_const:
        # It stays an extension, whatever else its sign has been found equal to.
        (base, low, count), (sign, start, _) = old.data[-2:]
        if start == FILL and all(each[0] is not sign for each in old.data[:-1]):
            new[sign] = bit_of(new[base], low + count - 1)
    pieces: list[Piece] = []
    for base, low, count in old.data:
        if base and low != FILL:
            pieces += field(new[base], low, count)
        else:
            pieces.append((base and new[base], low, count))
    return fields(pieces)


def extract(value: Value, low: int, count: int) -> Value:
    return fields(field(value, low, count)) if low else truncate(value, count)


def bit_of(value: Value, index: int) -> Value:
    return value if value.width == 1 else fields(field(value, index, 1))


def concatenate(parts: Iterable[Value]) -> Value:
    """Lowest first."""
    return fields(piece for part in parts for piece in field(part, 0, part.width))


def truncate(value: Value, width: int) -> Value:
    if width == value.width or value.is_const:
        return value if width == value.width else constant(value.data, width)
    if value.narrowed is None:
        value.narrowed = {}
    if (found := value.narrowed.get(width)) is None:
        if width != standard(width) or not _narrows(value, width):
            found = fields(field(value, 0, width))
        else:
            first = value.op == "select"
            last = len(value.args) - (value.op == "shl")
            args = [truncate(arg, width) if first <= at < last else arg for at, arg in enumerate(value.args)]
            found = BUILDERS[value.op](value, args)
            if found.args and found.wider is None:
                found.wider = value
        value.narrowed[width] = found
    return found


def resize(value: Value, width: int, is_signed: bool = False) -> Value:
    if width <= value.width:
        return truncate(value, width)
    if value.is_const:
        return constant(value.least if is_signed else value.data, width)
    rest = width - value.width
    upper = _copies(bit_of(value, value.width - 1), rest) if is_signed else (None, 0, rest)
    return fields([*field(value, 0, value.width), upper])


def _distributes(value: Value, count: int) -> bool:
    """Whether a shift goes into it. A long sum that is shifted far, as in a rotation, stays whole."""
    return value.op != "sum" or len(value.args) <= 3 or count <= 4


def shift_left(value: Value, count: int) -> Value:
    if value.op == "sum" and _distributes(value, count):
        return scale(value, 1 << count)
    return fields([(None, 0, count), *field(value, 0, value.width - count)]) if count else value


def shift_right(value: Value, count: int, is_signed: bool = False) -> Value:
    if not count:
        return value
    upper = _copies(bit_of(value, value.width - 1), count) if is_signed else (None, 0, count)
    return fields([*field(value, count, value.width - count), upper])


def with_bits(value: Value, kept: int, ones: int) -> Value | None:
    """`value & kept | ones`, unless that takes many pieces. No bit is in both masks."""
    if (kept ^ kept >> 1).bit_count() > _MOST_RUNS:
        return None
    pieces: list[Piece] = []
    at = 0
    while at < value.width:
        rest = kept >> at
        count = min(_trailing_zeros((~rest if rest & 1 else rest) | 1 << value.width), value.width - at)
        pieces += field(value, at, count) if rest & 1 else [(None, ones >> at & (1 << count) - 1, count)]
        at += count
    return fields(pieces)


# Sums.


def is_inverted(value: Value) -> bool:
    return value.op == "xor" and len(value.args) == 2 and value.args[1].is_const and value.args[1].most == -1


def form_of(value: Value) -> Form:
    """The caller must not change it."""
    if value.form is None:
        terms: dict[Value, int] = {}
        if value.is_const:
            value.form = terms, value.data
        elif value.op == "sum":
            value.form = dict(zip(value.args, value.data[0], strict=True)), value.data[1]
        elif value.op == "fields" and value.width > 1:
            value.form = {value: 1}, 0  # Which is right, should it be its own only part.
            value.form = terms, _accumulate_fields(terms, value)
        elif is_inverted(value):
            value.form = terms, _accumulate(terms, value.args[0], -1) - 1
        else:
            value.form = {value: 1}, 0
    return value.form


def _accumulate(terms: dict[Value, int], value: Value, factor: int) -> int:
    """Adds a multiple of the value's atoms, and returns that of its constant."""
    atoms, number = value.form or form_of(value)
    for atom, own in atoms.items():
        terms[atom] = terms.get(atom, 0) + own * factor
    return number * factor


def _accumulate_fields(terms: dict[Value, int], value: Value) -> int:
    width, pieces, at, number = value.width, value.data, 0, 0
    for index, piece in enumerate(pieces):
        base, low, count = piece
        if base is None:
            number += low << at
        elif low == FILL or count == 1:
            bit, factor = _top_bit(piece), (1 << count) - 1 << at
            if is_inverted(bit):
                bit, factor, number = bit.args[0], -factor, number + factor
            number += _accumulate(terms, resize(bit, width), factor)
        elif sign_follows(pieces, index):
            unit = fields([piece, (_top_bit(piece), FILL, width - count)])
            return number + _accumulate(terms, unit, 1 << at)
        else:
            is_top = not low and at + count == width == base.width and _distributes(base, at)
            number += _accumulate(
                terms, base if is_top else fields([piece, (None, 0, width - count)]), 1 << at
            )
        at += count
    return number


def _span(pairs: Iterable[tuple[Value, int]], number: int) -> tuple[int, int]:
    """Of a sum that does not wrap, with its atoms taken as signed."""
    least = most = number
    for atom, factor in pairs:
        least += factor * (atom.least if factor > 0 else atom.most)
        most += factor * (atom.most if factor > 0 else atom.least)
    return least, most


def as_bit(atom: Value) -> Value | None:
    """The one-bit value of which this is the zero extension."""
    return truncate(atom, 1) if atom.may_be_one == 1 and atom.op == "fields" else None


def from_form(given: dict[Value, int], number: int, width: int) -> Value:
    everything = (1 << width) - 1
    terms = {atom: factor & everything for atom, factor in given.items() if factor & everything}
    if width == 1:
        return BUILDERS["xor"](_XOR, [*terms, constant(number, 1)])
    for atom, factor in list(terms.items()):
        if not factor & 1 and _loses_bits(atom, shift := _trailing_zeros(factor)):
            shifted = shift_left(atom, shift)
            if atom not in form_of(shifted)[0]:
                terms[atom] -= factor
                return from_form(terms, number + _accumulate(terms, shifted, factor >> shift), width)
    number &= everything
    if len(terms) <= 1:
        if not terms:
            return constant(number, width)
        ((atom, factor),) = terms.items()
        if factor == 1 and not number:
            return atom
        if (bit := as_bit(atom)) and (found := _by_bit(bit, number + factor & everything, number, width)):
            return found
        if factor == number == everything:
            return BUILDERS["xor"](_XOR, [atom, constant(-1, width)])
    if found := _side_by_side(terms, number, width):
        return found
    atoms = tuple(sorted(terms, key=by_number))
    factors = tuple([terms[atom] for atom in atoms])
    return node("sum", width, atoms, (factors, number), lambda: _bounds_of_sum(terms, number, width))


def _loses_bits(atom: Value, shift: int) -> bool:
    """Whether the shift drops some of its bits, or all that its sign was extended by."""
    width = atom.width
    bits = min(atom.unsigned_bits, atom.signed_bits + 1)
    return (atom.op == "fields" or 2 * shift >= width) and bits + shift > width


def _bounds_of_sum(terms: dict[Value, int], number: int, width: int) -> Bounds:
    least, most = _span(((atom, signed(each, width)) for atom, each in terms.items()), signed(number, width))
    half = 1 << width - 1
    turns = least + half >> width
    together = 0
    for atom, factor in terms.items():
        together |= factor * (atom.may_be_one & -atom.may_be_one)
    low = (together & -together) - 1
    if turns != most + half >> width:
        least, most = anything(width)[2:]
        turns = 0
    return (
        ~low | number & low,
        number & low & half + half - 1,
        least - (turns << width),
        most - (turns << width),
    )


def _by_bit(bit: Value, then: int, otherwise: int, width: int) -> Value | None:
    if (changed := then ^ otherwise) and (changed ^ changed >> 1).bit_count() + (
        then & changed != changed
    ) > 4:
        return None
    pieces: list[Piece] = []
    for (one, other), run in groupby((then >> at & 1, otherwise >> at & 1) for at in range(width)):
        count = len(list(run))
        chosen = constant(one, 1) if one == other else bit if one else from_form({bit: 1}, 1, 1)
        pieces.append(_copies(chosen, count))
    return fields(pieces) if len(pieces) <= _MOST_RUNS else None


def _side_by_side(terms: dict[Value, int], number: int, width: int) -> Value | None:
    taken = number
    for atom, factor in terms.items():
        extent = (1 << atom.unsigned_bits) - 1
        if factor & factor - 1 or taken & extent * factor or not atom.may_be_one & 1:
            return None
        taken |= extent * factor
    pieces: list[Piece] = []
    at = 0
    for atom, factor in sorted(terms.items(), key=lambda pair: pair[1]):
        start = _trailing_zeros(factor)
        count = min(atom.unsigned_bits, width - start)
        pieces += (None, number >> at & (1 << start - at) - 1, start - at), *field(atom, 0, count)
        at = start + count
    return fields([*pieces, (None, number >> at, width - at)])


def combine(parts: Iterable[tuple[Value, int]], number: int, width: int) -> Value:
    """A constant plus multiples of values."""
    if width != (wide := standard(width)):
        return truncate(
            combine([(resize(each, wide), factor) for each, factor in parts], number, wide), width
        )
    terms: dict[Value, int] = {}
    for value, factor in parts:
        number += _accumulate(terms, value, factor)
    return from_form(terms, number, width)


def add(x: Value, y: Value) -> Value:
    if y.is_const and not y.data:
        return x
    return combine(((x, 1), (y, 1)), 0, x.width)


def subtract(x: Value, y: Value) -> Value:
    return combine(((x, 1), (y, -1)), 0, x.width)


def plus(value: Value, number: int) -> Value:
    return combine(((value, 1),), number, value.width) if number else value


def scale(value: Value, factor: int) -> Value:
    return combine(((value, factor),), 0, value.width)


def split_constant(value: Value) -> tuple[Value, int]:
    """The value less its constant part, and that part as a signed number."""
    terms, number = value.form or form_of(value)
    return (from_form(terms, 0, value.width), signed(number, value.width)) if number else (value, 0)


_XOR = Value("xor", 1, (), None, anything(1))
BUILDERS["fields"] = _rebuilt_fields
BUILDERS["sum"] = lambda old, args: combine(zip(args, old.data[0], strict=True), old.data[1], args[0].width)
