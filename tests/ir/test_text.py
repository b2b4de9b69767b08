"""The IR's printer, parser and validator."""

import pytest

from rvopt.ir.parser import parse_function
from rvopt.ir.printer import print_function
from rvopt.ir.validator import validate
from rvopt.rewrite.errors import InputError

EVERYTHING = r"""function @"a b"(%p:i32 [extension='sext'], %"x;}":4xi8) {slots=(Slot(size=8, align=4, lifetime=-2, kind='array', variables=((7, 8, ''),), call=0),), variadic=True, attributes=['no-jump-tables'], convention='fast'}
b0:
  $0:i8 = reduce %"x;}" {name='add'}
  store &0:i32, $0 {size=1, align=4, volatile=True}
  %.r:i64 [extension='zext'] = call @"g\n":i32, %p [byval_size=8] {fixed=1, result_layout=ResultLayout(offsets=(0,), size=8, align=8)}
  intrinsic trap {location=9}
  %.old:i32 = atomic add %p, 1:i32 {aligns=(4,), order='acquire'}
  %.new:i32 = assembly asm %.old {statement=AssemblyStatement(text=AssemblyText(pieces=('a} ', 0, SymbolPart(part='whole', symbol='h', offset=4), None), cookie=3), results=(Constraint(floating=0, register=None, is_early=True, tie=None),), operands=(Constraint(floating=32, register=42, is_early=False, tie=0),), clobbers=(5,))}
  switch %.r, b1(-1:i32), 7 b2
b1(%q:i32):
  $1:i1 = eq %q, @h:i32
  branch $1, b1(%p), b3 {likelihood=0.25}
b2:
  unreachable
b3:
  return %q [register=10]
"""  # noqa: E501


def test_every_construct_reads_back():
    function = parse_function(EVERYTHING)
    validate(function)
    assert function.blocks[0].effects[1].callee.name == "g\n"
    assert print_function(function) == EVERYTHING


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("return %y", "%y is not defined"),
        ("return 1", "needs a type"),
        ("jump b0 b1", "not expected"),
        ("fly", "fly"),
    ],
)
def test_the_parser_names_the_line(line, cause):
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        parse_function(f"function @f()\nb0:\n{line}")


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("jump b0", "which is the entry"),
        ("jump b1(1:i8)\nb1(%y:i32):\nreturn", "do not fit"),
        ("jump b1(%x)\nb1(%x:i32):\nreturn", "defined 2 times"),
        ("$0:i32 = add %x, 1:i8\nreturn $0", "not of its type"),
        ("return &0:i32", "no slot 0"),
        ("%y:i32 = load %y {size=4, align=4}\nreturn", "too early"),
        ("branch %x, b1(%x), b2\nb1(%y:i32):\njump b2\nb2:\nreturn %y", "does not dominate"),
        ("switch %x, b1, 1 b1, 1 b1\nb1:\nreturn", "a case twice"),
    ],
)
def test_the_validator_finds(body, fault):
    with pytest.raises(ValueError, match=fault):
        validate(parse_function(f"function @f(%x:i32)\nb0:\n{body}"))
