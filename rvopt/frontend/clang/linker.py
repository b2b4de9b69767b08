"""A linker's command, and the bitcode among its inputs."""

from __future__ import annotations

import mmap
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from rvopt.frontend.clang.driver import expand_response_files, find_tool
from rvopt.frontend.llvm.canonical import is_bitcode
from rvopt.rewrite.errors import InputError, UnsupportedError

_ARCHIVE, _THIN_ARCHIVE, _HEADER_BYTES = b"!<arch>\n", b"!<thin>\n", 60
_LTO_OPTION = re.compile(r"--?(?:plugin-opt|mllvm)=(.*)|--?(?:lto-|thinlto-).*")
_WITH_VALUE = re.compile(r"-[olL]|--?(?:library|library-path|plugin|plugin-opt|mllvm)")
_FOR_THE_OPTIMIZER = ("--lto-emit-llvm", "--trace", "--no-fatal-warnings", "--lto-partitions=1")
# Vectors are left alone. Calls and taken branches are dear on small cores, so code for speed is inlined and
# unrolled further than usual; code for size has limits of its own. The command's own options overrule these.
_FOR_RVOPT = tuple(
    f"-mllvm=-{option}"
    for option in (
        "vectorize-loops=false", "vectorize-slp=false",
        "inlinedefault-threshold=500", "inlinehint-threshold=500", "unroll-threshold-default=300",
    )
)  # fmt: skip


def members(path: Path) -> Iterator[tuple[str, bytes]]:
    """Of an archive in GNU's format."""
    data, at, long_names = path.read_bytes(), len(_ARCHIVE), b""
    while at + _HEADER_BYTES <= len(data):
        name, size, at = data[at : at + 16].rstrip(), int(data[at + 48 : at + 58]), at + _HEADER_BYTES
        is_index = name in (b"/", b"//", b"/SYM64/")
        size *= is_index or not data.startswith(_THIN_ARCHIVE)
        contents, at = data[at : at + size], at + size + size % 2
        if name == b"//":
            long_names = contents
        elif not is_index:
            spelled = (
                long_names[int(name[1:].rstrip(b" /")) :].partition(b"/\n")[0]
                if name[:1] == b"/"
                else name[:-1]
            )
            file = path.parent / os.fsdecode(spelled)
            yield file.name, file.read_bytes() if data.startswith(_THIN_ARCHIVE) else contents


def has_bitcode(path: Path) -> bool:
    """Of an object or an archive."""
    if not path.is_file() or not os.access(path, os.R_OK) or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:8] != _THIN_ARCHIVE:
            return is_bitcode(data[:4]) or (data[:8] == _ARCHIVE and data.find(b"`\nBC\xc0\xde") > 0)
    return any(is_bitcode(contents) for _, contents in _members_or_error(path))


def _members_or_error(path: Path) -> list[tuple[str, bytes]]:
    try:
        return list(members(path))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot read this archive: {error}") from error


def _is_thin(bitcode: bytes) -> bool:
    """By the names of its module flags: clang's full LTO sets ThinLTO to 0."""
    return b"EnableSplitLTOUnit" in bitcode and b"ThinLTO" not in bitcode


class LinkCommand:
    def __init__(self, words: list[str]) -> None:
        self.linker, rest = words[0], iter(expand_response_files(words[1:]))
        self._words: list[str] = []  # With each option that is looked at joined to its value.
        self.output = "a.out"
        for word in rest:
            if word == "-o":
                self.output = next(rest, "")
            elif _WITH_VALUE.fullmatch(word):
                self._words.append(word + "=" * (len(word) > 2) + next(rest, ""))
            else:
                self._words.append(word)
        self._words = [word for word in self._words if not re.match("--?plugin=", word)]

    def _library(self, name: str, is_static: bool) -> Path | None:
        found = (re.fullmatch(r"(?:-L|--?library-path=)(.*)", word) for word in self._words)
        names = [name[1:]] if name[:1] == ":" else [f"lib{name}.so"] * (not is_static) + [f"lib{name}.a"]
        paths = (Path(folder[1], each) for folder in found if folder for each in names)
        return next((path for path in paths if path.is_file()), None)

    @cached_property
    def bitcode_inputs(self) -> dict[int, Path]:
        """The objects and archives that hold any, by their places in the command."""
        found, is_static = {}, False
        for place, word in enumerate(self._words):
            is_static = word in ("-static", "-Bstatic") or (is_static and word != "-Bdynamic")
            library = re.fullmatch(r"(?:--?library=|-l)(.+)", word)
            path = (
                self._library(library[1], is_static) if library else None if word[:1] == "-" else Path(word)
            )
            if path and has_bitcode(path):
                found[place] = path
        return found

    @property
    def llvm_options(self) -> list[str]:
        """What the command asks of link-time optimization, such as O2 or -stack-size-section."""
        return [found[1] for word in self._words if (found := _LTO_OPTION.fullmatch(word)) and found[1]]

    def optimize(self, extra: list[str]) -> tuple[bytes, str]:
        """The one module that ld.lld and LLVM's middle end make of the bitcode that the link needs, and the
        linker's messages. The module is empty if the link needs none."""
        for path in self.bitcode_inputs.values():
            data = path.read_bytes()
            if any(
                map(_is_thin, [data] if is_bitcode(data) else (each for _, each in _members_or_error(path)))
            ):
                raise UnsupportedError(f"{path}: bitcode for ThinLTO is not supported")
        with tempfile.TemporaryDirectory(prefix="rvopt-") as folder:
            output = Path(folder, "program.bc")
            command = [
                find_tool("ld.lld"),
                *extra,
                *_FOR_RVOPT,
                *self._words,
                *_FOR_THE_OPTIMIZER,
                "-o",
                str(output),
            ]
            done = subprocess.run(command, capture_output=True, check=False)
            said = os.fsdecode(done.stderr)
            if done.returncode:
                raise InputError(f"link-time optimization failed:\n{said.rstrip()}")
            self._require_named(os.fsdecode(done.stdout).splitlines())
            data = output.read_bytes() if output.exists() else b""
        return data if is_bitcode(data) else b"", said

    def _require_named(self, loaded: list[str]) -> None:
        named = {path.resolve() for path in self.bitcode_inputs.values()}
        for name in dict.fromkeys(re.sub(r"\([^()]*\)$", "", line) for line in loaded):
            if Path(name).resolve() not in named and has_bitcode(Path(name)):
                raise UnsupportedError(f"{name}: bitcode that only a linker script names is not supported")

    def with_object(self, program: list[str], folder: Path) -> list[str]:
        """The command with these files where the first bitcode was, and with no bitcode."""
        words = [self.linker]
        for place, word in enumerate(self._words):
            if path := self.bitcode_inputs.get(place):
                words += *program, *_native_part(path, folder / f"input{place}")
                program = []
            elif not _LTO_OPTION.fullmatch(word):
                words.append(word)
        return [*words, "-o", self.output]


def _native_part(path: Path, folder: Path) -> list[str]:
    """An archive of the members that are no bitcode, if there are any. A script may know it by its name."""
    with path.open("rb") as file:
        natives = (
            []
            if is_bitcode(file.read(4))
            else [each for each in _members_or_error(path) if not is_bitcode(each[1])]
        )
    if not natives:
        return []
    files = [folder / str(number) / name for number, (name, _) in enumerate(natives)]
    for each, (_, contents) in zip(files, natives, strict=True):
        each.parent.mkdir(parents=True)
        each.write_bytes(contents)
    done = subprocess.run(
        [find_tool("llvm-ar"), "qcs", folder / path.name, *files], capture_output=True, check=False
    )
    if done.returncode:
        raise InputError(f"{path}: {os.fsdecode(done.stderr).strip()}")
    return [str(folder / path.name)]
