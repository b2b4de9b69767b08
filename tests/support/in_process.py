"""`rvopt cc` in the test's own process, which is quicker to start, and what its objects hold."""

import contextlib
import io

from elftools.elf.elffile import ELFFile

from rvopt import cli
from tests.support import tools


def cc(*words, status=0):
    """rvopt's own messages."""
    tools.tool("clang")
    with contextlib.redirect_stderr(io.StringIO()) as said:
        found = cli.main(["cc", "--jobs", "1", *map(str, words)])
    assert found == status, said.getvalue()
    return said.getvalue()


def symbols(name):
    """The section's name and the address of each defined symbol."""
    with open(name, "rb") as file:
        elf = ELFFile(file)
        return {
            each.name: (elf.get_section(each["st_shndx"]).name, each["st_value"])
            for each in elf.get_section_by_name(".symtab").iter_symbols()
            if isinstance(each["st_shndx"], int)
        }


def code_bytes(name):
    with open(name, "rb") as file:
        sections = ELFFile(file).iter_sections()
        return b"".join(each.data() for each in sections if each.name.startswith(".text"))
