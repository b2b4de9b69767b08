"""A cursor over one line of canonical IR. LLVM has already checked the grammar."""

from __future__ import annotations

import re

_TOKEN = re.compile(r'[c%@$!]?"[^"]*"|[%@$!#]?[-+\w.$]+|\S')
_ESCAPE = re.compile(rb"\\(\\|[0-9A-F]{2})")
# Every other word before a type or a value is a keyword or an attribute.
_TYPE_OR_VALUE = re.compile(
    r'[^a-z"]|c"|(i\d+|ptr|void|half|bfloat|float|double|fp128|x86_fp80|ppc_fp128|x86_amx|label|token|metadata'
    r"|target|true|false|null|none|undef|poison|zeroinitializer|splat|blockaddress|dso_local_equivalent"
    r"|no_cfi|ptrauth|asm|getelementptr|trunc|ptrtoint|ptrtoaddr|inttoptr|bitcast|addrspacecast|add|sub|xor"
    r"|extractelement|insertelement|shufflevector|)$"
)

Attributes = dict[str, list[str]]  # Each with the tokens of its argument.


def unquote(token: str) -> bytes:
    """The bytes of a string or name, less its sigil."""
    if not token.endswith('"'):
        return token[1:].encode()
    inside = token[token.index('"') + 1 : -1].encode()
    return _ESCAPE.sub(lambda found: b"\\" if found[1] == b"\\" else bytes([int(found[1], 16)]), inside)


def unquote_text(token: str) -> str:
    return unquote(token).decode(errors="surrogateescape")


class Cursor:
    def __init__(self, line: str | list[str]) -> None:
        self.tokens = [*(_TOKEN.findall(line) if isinstance(line, str) else line), ""]
        self.place = 0

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.place + ahead]

    def take(self) -> str:
        self.place += 1
        return self.tokens[self.place - 1]

    def accept(self, token: str) -> bool:
        found = self.tokens[self.place] == token
        self.place += found
        return found

    def after(self, token: str) -> str:
        """What follows the token's next use, or nothing. The cursor stays."""
        try:
            return self.tokens[self.tokens.index(token, self.place) + 1]
        except ValueError:
            return ""

    def group(self) -> list[str]:
        """Takes a bracket and all up to its partner, and gives what lies between."""
        start, depth = self.place, 0
        while True:
            token = self.take()
            depth += (token in "([{<") - (token in ")]}>")
            if not depth:
                return self.tokens[start + 1 : self.place - 1]

    def attributes(self) -> Attributes:
        """Takes the keywords, flags and attributes up to the next type, value or punctuation."""
        found: Attributes = {}
        while not _TYPE_OR_VALUE.match(self.peek()):
            word = self.take()
            if self.peek() == "(" and word not in ("inbounds", "nuw", "nusw", "nsw"):
                found[word] = self.group()
            else:
                found[word] = [self.take()] if word in ("align", "cc") or self.accept("=") else []
        return found
