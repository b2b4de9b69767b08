"""Downloads the suite's third-party code from packages, and lays out a folder for each program."""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks import store
from benchmarks.toolchain import CORPUS, ToolError, run

SUITE, HELD_OUT = CORPUS / "suite", CORPUS / "held-out"
PROGRAMS: dict[str, dict[str, Any]] = tomllib.loads((SUITE / "suite.toml").read_text())
HELD_OUT_PROGRAMS: dict[str, dict[str, Any]] = tomllib.loads((HELD_OUT / "suite.toml").read_text())
_PACKAGES = store.CACHE
_APT_SOURCES = Path("/etc/apt/sources.list.d/debian.sources")


@cache
def _apt_get() -> list[str]:
    """A command for source packages, with lists of its own."""
    home = _PACKAGES / "apt"
    for folder in ("parts", "lists/partial", "cache"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    if not _APT_SOURCES.exists():
        raise ToolError(f"{_APT_SOURCES} is missing: the suite comes from Debian 12's source packages")
    release = _APT_SOURCES.read_text().strip().split("\n\n")[0]
    release = re.sub(r"(?m)^(Suites: *\S+).*$", r"\1", re.sub(r"(?m)^Types:.*$", "Types: deb-src", release))
    (home / "parts/debian.sources").write_text(release + "\n")
    options = {
        "Dir::Etc::SourceList": "/dev/null",
        "Dir::Etc::SourceParts": home / "parts",
        "Dir::State::Lists": home / "lists",
        "Dir::Cache": home / "cache",
    }
    command = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    run(*command, "update")
    return command


def package(program: dict[str, Any]) -> Path:
    """The folder of an unpacked package, which is downloaded once."""
    (kind,) = program.keys() & {"debian", "wheel", "sdist"}
    tree, (name, _, version) = _PACKAGES / f"{kind}-{program[kind]}", program[kind].partition("==")
    if tree.exists():
        return tree
    _PACKAGES.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_PACKAGES) as scratch:
        if kind == "debian":
            run("env", "-C", scratch, *_apt_get(), "source", "--download-only", name)
        else:
            form = "--only-binary" if kind == "wheel" else "--no-binary"
            run(
                sys.executable, "-m", "pip", "download", "-d", scratch, "--no-deps", form, name, program[kind]
            )
        archive = min(
            Path(scratch).glob(f"{name}_{version}.orig.tar.*z*" if kind == "debian" else "*"), default=None
        )
        if archive is None:
            raise ToolError(f"Debian's {name} is not version {version}")
        out = Path(scratch, "out")
        out.mkdir()
        if kind == "wheel":
            shutil.unpack_archive(archive, out, "zip")
        else:
            run("tar", "-C", out, "--no-same-owner", "-xf", archive)
        return out.rename(tree)


@cache
def lay_out(name: str) -> tuple[Path, list[str]]:
    """A folder with the program's files, named for their contents, and the flags that they need."""
    home, program = (SUITE, PROGRAMS[name]) if name in PROGRAMS else (HELD_OUT, HELD_OUT_PROGRAMS[name])
    files = {Path("driver.c"): home / f"{name}.c", Path("bench.h"): SUITE / "bench.h"}
    for inner, patterns in {".": program["files"], **program.get("folders", {})}.items():
        for pattern in patterns:
            found = list(package(program).glob(f"{program.get('root', '*')}/{pattern}"))
            if not found:
                raise ToolError(f"{name}: no file matches {pattern}")
            files |= {Path(inner, file.name): file for file in found}
    files |= {file.relative_to(home / name): file for file in home.glob(f"{name}/**/*.[ch]")}
    contents = sorted((str(path), file.read_bytes()) for path, file in files.items())

    def write(folder: Path) -> None:
        for path, data in contents:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)

    folder = store.made(_PACKAGES / "programs" / f"{name}-{store.digest(contents)}", write)
    return folder, program.get("cflags", "").split()
