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

from platformdirs import user_cache_path

from benchmarks.toolchain import CORPUS, ToolError, run

SUITE = CORPUS / "suite"
PROGRAMS: dict[str, dict[str, Any]] = tomllib.loads((SUITE / "suite.toml").read_text())
_PACKAGES = user_cache_path("rvopt-benchmarks")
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


def lay_out(name: str, work: Path) -> tuple[list[Path], list[str]]:
    """A program's C files, and the flags that they need."""
    program, folder = PROGRAMS[name], work / name
    files = {Path("driver.c"): SUITE / f"{name}.c", Path("bench.h"): SUITE / "bench.h"}
    for inner, patterns in {".": program["files"], **program.get("folders", {})}.items():
        for pattern in patterns:
            found = list(package(program).glob(f"{program.get('root', '*')}/{pattern}"))
            if not found:
                raise ToolError(f"{name}: no file matches {pattern}")
            files |= {Path(inner, file.name): file for file in found}
    files |= {file.relative_to(SUITE / name): file for file in SUITE.glob(f"{name}/**/*.[ch]")}
    for path, file in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / path)
    return sorted(folder.glob("*.c")), [f"-I{folder}", *program.get("cflags", "").split()]
