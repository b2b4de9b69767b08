"""Follows each tutorial in an empty folder: saves its files, runs its commands, checks what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import tools

TUTORIALS = sorted(tools.ROOT.glob("docs/tutorial-*.md"))
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.S)


@pytest.mark.parametrize("tutorial", TUTORIALS, ids=lambda path: path.stem)
def test_tutorial(tutorial, tmp_path):
    for name in ("clang", "riscv64-unknown-elf-gcc", "qemu-riscv32"):
        tools.tool(name)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = []
    for file, language, text in BLOCK.findall(tutorial.read_text(encoding="utf-8")):
        if language == "sh":
            done = subprocess.run(
                ["sh", "-ec", text], cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, text + done.stderr
            printed.append(done.stdout)
        elif language == "text":
            assert outline(text) <= outline(printed[-1]), printed[-1]
        else:
            (tmp_path / file).write_text(text, encoding="utf-8")
    assert len(printed) >= 4


def outline(text):
    """Its lines, less the figures and the registers, which change as the compiler improves."""
    return {
        " ".join(re.sub(r"[-+]?\b[ats]?[\d.]+\b|_\d+", "N", line).split()) for line in text.splitlines()
    } - {""}
