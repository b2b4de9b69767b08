"""The C libraries that slices are cut from, as IR."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from benchmarks.toolchain import CORPUS, Target, ToolError, run

# No rule or heuristic is tuned on these. Each: Debian's archive, files in it, and flags for clang.
HELD_OUT = (
    (
        "/usr/src/binutils/binutils-*.tar.xz",
        "zlib/adler32.c zlib/crc32.c zlib/deflate.c zlib/trees.c zlib/inflate.c zlib/inffast.c "
        "zlib/inftrees.c libiberty/md5.c libiberty/sha1.c "
        "libiberty/hashtab.c libiberty/random.c libiberty/rust-demangle.c",
        "-I{root} -I{root}/include -DHAVE_STRING_H -DHAVE_STDLIB_H "
        "-DHAVE_STDINT_H -DHAVE_LIMITS_H -DSTDC_HEADERS -DZ_SOLO",
    ),
    (
        "/usr/src/newlib/newlib-*.tar.xz",
        "newlib/libc/time/gmtime_r.c newlib/libc/time/mktime.c newlib/libc/time/tzcalc_limits.c "
        "newlib/libc/time/strftime.c newlib/libc/stdlib/mprec.c newlib/libc/stdlib/rand48.c "
        "newlib/libc/stdlib/mbtowc_r.c newlib/libc/stdlib/wctomb_r.c newlib/libc/stdlib/ldtoa.c "
        "newlib/libc/search/hash_page.c newlib/libc/string/memchr.c newlib/libc/ctype/jp2uc.c "
        "newlib/libm/math/e_fmod.c newlib/libm/math/e_sqrt.c newlib/libm/common/s_rint.c",
        "-I{root}/newlib/libc/include -I{root}/newlib/libm/common -D_MB_CAPABLE -D_COMPILING_NEWLIB",
    ),
)


def tuned_on(target: Target, work: Path) -> list[str]:
    return [target.c_to_ir(CORPUS / "sources/libraries.c", work / "source.ll").read_text()]


def held_out(target: Target, work: Path) -> list[str]:
    def to_ir(job: tuple[Path, list[str]]) -> str:
        return target.c_to_ir(job[0], job[0].with_suffix(".ll"), *job[1]).read_text()

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(to_ir, _unpacked(work)))


@cache
def _unpacked(work: Path) -> list[tuple[Path, list[str]]]:
    jobs = []
    for index, (pattern, files, flags) in enumerate(HELD_OUT):
        archives = sorted(Path("/").glob(pattern.lstrip("/")))
        if not archives:
            raise ToolError(f"{pattern} is missing: run benchmarks/install-tools")
        root = work / f"library{index}"
        root.mkdir()
        (root / "config.h").touch()
        folders = {f"*/{name.partition('/')[0]}/*" for name in files.split()}
        headers = ["*/include/*"] if "{root}/include" in flags else []
        run("tar", "-C", root, "-xf", archives[-1], "--strip-components=1", "--wildcards", *folders, *headers)
        jobs += [(root / name, [flag.format(root=root) for flag in flags.split()]) for name in files.split()]
    return jobs
