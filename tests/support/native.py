"""Builds C with rvopt, clang or GCC, links it with tests/support/programs/start.c, and runs it under QEMU."""

from pathlib import Path

import rvopt
from rvopt.isel.riscv.target import parse_target
from tests.support import tools

SOURCES = Path(__file__).with_name("programs")
PICOLIBC = Path("/usr/lib/picolibc/riscv64-unknown-elf/lib")


class Toolchain:
    def __init__(self, folder: Path, march: str, mabi: str | None = None):
        self.folder, self.march, self.target = folder, march, parse_target(march, mabi)
        self.flags = [f"-march={march}", f"-mabi={self.target.abi}", "-w", f"-I{SOURCES}"]
        self.clang_flags = [f"--target=riscv{self.target.xlen}-unknown-elf", *self.flags]
        self.start = self.clang(SOURCES / "start.c", "-ffreestanding")

    def _object(self, source: Path, compiler: str) -> Path:
        return self.folder / f"{source.stem}.{compiler}.o"

    def clang(self, source: Path, *flags: str) -> Path:
        tools.run(
            "clang", *self.clang_flags, "-O1", *flags, "-c", source, "-o", self._object(source, "clang")
        )
        return self._object(source, "clang")

    def gcc(self, source: Path) -> Path:
        tools.run("gnu-gcc", *self.flags, "-O1", "-c", source, "-o", self._object(source, "gcc"))
        return self._object(source, "gcc")

    def rvopt(self, source: Path, front_end: str = "-O2", **settings) -> Path:
        flags = [*self.clang_flags, *front_end.split(), "-fno-vectorize", "-fno-slp-vectorize"]
        ir = tools.run("clang", *flags, "-S", "-emit-llvm", source, "-o", "-")
        compiled = rvopt.compile_ir(ir, rvopt.Settings(march=self.march, mabi=self.target.abi, **settings))
        self._object(source, "rvopt").write_bytes(compiled.to_object())
        return self._object(source, "rvopt")

    def link(self, *objects: Path) -> Path:
        """With libgcc, and with picolibc for libm."""
        base = "e" if self.target.has("e") else {"d": "imfd", "f": "imf"}.get(self.target.abi[-1], "i")
        multilib = f"-march=rv{self.target.xlen}{base}", f"-mabi={self.target.abi}"
        libgcc = tools.run("gnu-gcc", *multilib, "-print-libgcc-file-name").strip()
        libc = PICOLIBC / tools.run("gnu-gcc", *multilib, "-print-multi-directory").strip() / "libc.a"
        libraries = [*[libc] * libc.exists(), libgcc]
        tools.run("ld.lld", "-static", self.start, *objects, *libraries, "-o", self.folder / "program")
        return self.folder / "program"

    def output(self, *objects: Path) -> list[str]:
        return tools.run(*tools.qemu(self.target), self.link(*objects)).splitlines()
