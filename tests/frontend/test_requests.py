"""Whatever the source or the command line asks of the code generator is done, or refused by name."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import rvopt
from tests.commands.test_cc import cc, in_an_empty_folder, is_from_clang, run_on_linux  # noqa: F401
from tests.support import tools

RISCV = 'target triple = "riscv32"\n'
X86 = 'target triple = "x86_64-pc-linux-gnu"\n'
BODY = "{\n ret void\n}\n"
CALLER = "declare void @g()\ndefine void @f() {\n call void @g() %s\n ret void\n}\n"


def flag(name, value):
    return f'!llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !"{name}", i32 {value}}}\n'


def write(text, name="f.c"):
    Path(name).write_text(text)
    return name


def sections_of(name):
    """The name and type of each symbol's section."""
    with open(name, "rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        found = {s.name: elf.get_section(s["st_shndx"]) for s in symbols if s["st_size"]}
        return {
            name: (section.name, section["sh_type"], section["sh_flags"]) for name, section in found.items()
        }


def objects_of(*words):
    """rvopt's object, and those that both assemblers make of its assembly."""
    for done in (
        cc("--no-fallback", *words, kind, "-o", out) for kind, out in (("-c", "0.o"), ("-S", "f.s"))
    ):
        assert done.returncode == 0, done.stderr
    tools.run(
        "llvm-mc", "-triple=riscv64", "-target-abi=lp64d", "-mattr=+d", "-filetype=obj", "f.s", "-o", "1.o"
    )
    tools.run("gnu-as", "-mabi=lp64d", "-fpic", "f.s", "-o", "2.o")
    return "0.o", "1.o", "2.o"


@pytest.mark.parametrize(
    ("ir", "name"),
    [
        ('define void @f() "new-in-llvm-99"="1" ' + BODY, "function attribute 'new-in-llvm-99'"),
        ("define void @f() alignstack(64) " + BODY, "function attribute 'alignstack'"),
        ('define void @f() "patchable-function-entry"="2" ' + BODY, "'patchable-function-entry'"),
        ('define void @f() "target-features"="+mine" ' + BODY, "target feature 'mine'"),
        ('define void @f() partition "other" ' + BODY, "keyword 'partition'"),
        ("define void @f() prefix i32 1 " + BODY, "keyword 'prefix'"),
        ("define void @f() !kcfi_type !{i32 1} " + BODY, "metadata kind 'kcfi_type'"),
        ("declare i32 @mine(...)\ndefine void @f() personality ptr @mine " + BODY, "personality 'mine'"),
        ("$f = comdat largest\ndefine void @f() comdat " + BODY, "comdat selection kind 'largest'"),
        ("define void @f(ptr nest %p) " + BODY, "parameter attribute 'nest'"),
        ('define void @f(i32 "mine" %p) ' + BODY, "parameter attribute 'mine'"),
        (CALLER % '"trap-func-name"="stop"', "function attribute 'trap-func-name'"),
        (CALLER % '[ "deopt"(i32 1) ]', "operand bundle 'deopt'"),
        (CALLER % ", !srcloc !{i64 1}, !mine !{}", "metadata kind 'mine'"),
        ("@a = global i8 0\n@b = global i8 0, !associated !{ptr @a}", "metadata kind 'associated'"),
        ('@a = global [2 x i8] [i8 1, i8 2], code_model "large"', "keyword 'code_model'"),
        ('@a = global i8 0 "toc-data"', "variable attribute 'toc-data'"),
        ("@a = appending global [1 x i8] zeroinitializer", "keyword 'appending'"),
        ("@a = addrspace(1) global i8 0", "keyword 'addrspace'"),
        ('@llvm.embedded.module = private constant i8 0, section ".llvmbc"', "'llvm.embedded.module'"),
        ('!llvm.dependent-libraries = !{!0}\n!0 = !{!"m"}', "named metadata 'llvm.dependent-libraries'"),
        (flag("override-stack-alignment", 4), "module flag 'override-stack-alignment'"),
        (flag("cf-protection-branch", 1), "module flag 'cf-protection-branch'"),
        (flag("Code Model", 4), "large code model"),
    ],
    ids=lambda value: value[-24:],
)
def test_the_reader_refuses_what_it_does_not_know(ir, name):
    with pytest.raises(rvopt.UnsupportedError, match=name):
        rvopt.compile_ir(RISCV + ir)


@pytest.mark.parametrize(
    "ir",
    [
        RISCV + 'define void @f() ssp "zero-call-used-regs"="skip" "target-features"="+reserve-x4" ' + BODY,
        RISCV + 'declare void @g() "interrupt"="machine"\n@p = global ptr @g\ndefine void @f() ' + BODY,
        RISCV + 'declare void @unused() "mine"\n!llvm.linker.options = !{}\ndefine void @f() ' + BODY,
        RISCV
        + 'define void @f(ptr %p) {\n call void @llvm.assume(i1 1) [ "align"(ptr %p, i32 4) ]\n ret void\n}',
        RISCV + "define void @f() {\n ret void, !riscv-nontemporal-domain !{i32 2}\n}",
        X86 + 'define void @f() "target-features"="+avx2" ' + BODY + flag("cf-protection-branch", 1),
    ],
)
def test_the_reader_accepts_what_changes_nothing(ir):
    assert rvopt.compile_ir(ir).functions[0].instructions == ("ret",)


VARIABLE_ARRAY = "void use(char *); void f(unsigned long n) { char b[n]; use(b); }"
PLAIN = "int f(int x) { return x; }"


@pytest.mark.parametrize(
    ("flags", "source", "cause"),
    [
        ("-fstack-clash-protection", VARIABLE_ARRAY, "stack probes"),
        ("-fstack-clash-protection", VARIABLE_ARRAY.replace("[n]", "[5000]"), "stack probes"),
        ("-fsanitize=kcfi", PLAIN, "kcfi"),
        ("-g -gsplit-dwarf", PLAIN, "-gsplit-dwarf"),
        ("-g -fdebug-macro", PLAIN, "-debug-info-macro"),
        ("-fno-use-init-array", PLAIN, "-fno-use-init-array"),
        ("-frecord-command-line", PLAIN, "-frecord-command-line"),
        ("-fno-pic -mcmodel=large", PLAIN, "-mcmodel=large"),
        ("-mllvm -align-all-blocks=4", PLAIN, "-mllvm -align-all-blocks=4"),
    ],
)
def test_a_request_that_is_not_met_falls_back(flags, source, cause):
    done = cc("-O2", *flags.split(), "-c", write(source))
    assert done.returncode == 0
    assert cause in done.stderr
    assert "clang compiles this file instead" in done.stderr
    assert is_from_clang("f.o")


def test_clang_still_gives_its_own_warnings_once_in_a_fallback():
    source = "void use(void *); typedef float V __attribute__((vector_size(8)));\n"
    source += "void f(V *x) { int idle; char b[999]; use(b); *x *= *x; } void g(void) {}"
    done = cc("-Wall", "-Wframe-larger-than=256", "-c", write(source))
    assert done.stderr.count("unused variable 'idle'") == done.stderr.count("exceeds limit (256)") == 1


FIRMWARE = """
-Wall -Wextra -Werror -pedantic -std=gnu11 -ffreestanding -fno-builtin -nostdlib -fno-common -g3 -gz
-ffunction-sections -fdata-sections -fno-strict-aliasing -fwrapv -fshort-enums -funsigned-char -mno-relax
-fno-stack-protector -fno-unwind-tables -fno-asynchronous-unwind-tables -fomit-frame-pointer -mstrict-align
-msmall-data-limit=8 -msave-restore -mcmodel=medany -MMD -MP -pipe -fvisibility=hidden -ffast-math -fno-pic
-fno-delete-null-pointer-checks -fmacro-prefix-map=a=b -fdebug-prefix-map=a=b -fno-jump-tables -ffixed-x3
-ftrivial-auto-var-init=zero -falign-functions=8 -falign-loops=4 -fmessage-length=0 -mtune=sifive-e31
-fstack-usage -Wframe-larger-than=512 -Wa,--noexecstack -save-temps -fcrash-diagnostics-dir=.
"""


@pytest.mark.parametrize("level", ["-O0", "-Oz"])
def test_the_usual_firmware_flags_do_not_fall_back(level):
    source = write("void use(char *); void f(void); void f(void) { char b[9]; use(b); }\n")
    done = cc("--no-fallback", "-march=rv32imac_zicsr", level, *FIRMWARE.split(), "-c", source)
    assert done.returncode == 0, done.stderr
    assert not is_from_clang("f.o")


@pytest.mark.parametrize("flags", ["-fno-pic", "-fPIC -fdata-sections", "-fno-zero-initialized-in-bss"])
def test_pragma_section_places_things_as_in_clang(flags):
    source = write(
        'int before;\n#pragma clang section bss=".noinit" data=".ccm" '
        'rodata=".flash2" relro=".late" text=".ram"\n'
        "int z; int d = 1; const int r = 2; int *const p = &d; int f(void) { return z + d; }\n"
        'int own __attribute__((section(".own")));\n'
    )
    tools.run("clang", "--target=riscv64-linux-gnu", *flags.split(), "-c", source, "-o", "clang.o")
    assert sections_of("clang.o")["d"][0] == ".ccm"
    for name in objects_of(*flags.split(), source):
        assert sections_of(name) == sections_of("clang.o")


@pytest.mark.parametrize("way", ["@words", "--config=./words"])
def test_lto_may_come_from_a_file(way):
    write("-O2\r\n-flto\r\n", "words")
    done = cc("--verify", way, "-c", write("int g; int f(int x) { return x * g; }"))
    assert (done.returncode, done.stderr.count("--verify acts when it is given to the link")) == (0, 1)
    assert Path("f.o").read_bytes().startswith(b"BC")


def test_a_response_file_chooses_the_target():
    write("\ufeff-march=rv32imc '-DSEVEN=3 + 4'", "words")
    assert cc("@words", "-c", write("int x = SEVEN;")).returncode == 0
    assert Path("f.o").read_bytes()[:5] == b"\x7fELF\x01"


def test_linking_bitcode_for_thin_lto_is_a_fallback():
    tools.run("clang", "--target=riscv64-linux-gnu", "-flto=thin", "-c", write(PLAIN))
    tools.run("llvm-ar", "rc", "f.a", "f.o")
    for name in "f.o", "f.a":
        done = cc("--no-fallback", "-shared", f"--ld-path={tools.tool('ld.lld')}", name)
        assert (done.returncode, f"{name}: bitcode for ThinLTO" in done.stderr) == (2, True)


def test_semantic_interposition_may_be_asked_for():
    done = cc("--no-fallback", "-fPIC", "-fsemantic-interposition", "-c", write(PLAIN))
    assert (done.returncode, done.stderr) == (0, "")


def test_calls_of_functions_with_error_and_warning_attributes():
    source = write(
        'void bad(void) __attribute__((error("never")));\nvoid old(void) __attribute__((warning("aged")));\n'
        "static int no(void) { return 0; }\nvoid f(void) { if (no() || FATAL) bad(); old(); }\n"
    )
    done = cc("-O2", "-DFATAL=1", "-c", source)
    assert done.returncode == 2
    assert "call to 'bad' declared with 'error' attribute: never" in done.stderr
    assert not Path("f.o").exists()
    for flags, status, is_shown in [
        ("", 0, True),
        ("-Werror", 2, True),
        ("-Werror=attribute-warning", 2, True),
        ("-Werror -Wno-error=attribute-warning", 0, True),
        ("-Werror -Wno-attribute-warning", 0, False),
        ("-w", 0, False),
    ]:
        done = cc("-O2", "-DFATAL=0", *flags.split(), "-c", source)
        assert (done.returncode, "'warning' attribute: aged" in done.stderr) == (status, is_shown)


def test_a_warning_that_a_pragma_relaxes_does_not_fail_the_build():
    source = write(
        'void old(void) __attribute__((warning("aged")));\n'
        '_Pragma("GCC diagnostic ignored \\"-Wattribute-warning\\"")\nvoid f(void) { old(); }\n'
    )
    assert cc("--no-fallback", "-Werror", "-c", source).returncode == 0


def test_coverage_asks_for_its_runtime_and_does_not_load_its_maps():
    flags = [
        "--target=riscv64-unknown-elf",
        "-march=rv64gc",
        "-fprofile-instr-generate",
        "-fcoverage-mapping",
    ]
    for name in objects_of(*flags, write(PLAIN)):
        assert re.search(r"GLOBAL HIDDEN +UND __llvm_profile_runtime", tools.run("llvm-readelf", "-s", name))
        with open(name, "rb") as file:
            assert not ELFFile(file).get_section_by_name("__llvm_covmap")["sh_flags"] & 2


@pytest.mark.parametrize("callee", ["swap", "other_name", "pointer"])
def test_a_flattened_caller_does_not_take_in_a_constant_time_function(callee):
    source = write(f"""
    __attribute__((annotate("constant_time"))) void swap(int *p, int *q, int secret) {{
        for (int i = 0; i < 4; i++) {{ int t = -(secret != 0) & (p[i] ^ q[i]); p[i] ^= t; q[i] ^= t; }}
    }}
    __typeof(swap) other_name __attribute__((alias("swap")));
    static __typeof(swap) *pointer = swap;
    __attribute__((flatten)) void f(int *p, int *q, int secret) {{ {callee}(p, q, secret); }}""")
    done = cc("-march=rv32im", "-O3", "-g", "-S", source, "-o", "-")
    caller = done.stdout.partition("\nf:")[2].partition(".size")[0]
    assert re.findall(r"^\t([a-z]+)", caller, re.M) == ["tail"], done.stderr


def test_frame_sizes_and_the_compilation_database():
    source = write(
        "void use(void *);\nvoid big(void) { char b[4000]; use(b); }\n" + VARIABLE_ARRAY.split(";", 1)[1]
    )
    words = [
        "--no-fallback",
        "-O2",
        "-fstack-usage",
        "-Wframe-larger-than=256",
        "-MJ",
        "f.json",
        "-c",
        source,
    ]
    done = cc("-Werror", *words)
    assert (done.returncode, Path("f.o").exists()) == (2, False)
    assert "f.c:2: in function 'big': stack frame size (4016) exceeds limit (256)" in done.stderr
    assert cc(*words).returncode == 0
    assert Path("f.su").read_text() == "f.c:2:big\t4016\tstatic\nf.c:3:f\t16\tdynamic\n"
    assert json.loads(Path("f.json").read_text().rstrip(",\n"))["file"] == "f.c"


def test_ir_input_takes_the_target_of_the_command_line():
    text = "@g = external global i32\ndefine i32 @f(i32 %a) {\n %x = load i32, ptr @g\n %m = mul i32 %a, %x\n"
    source = write(text + " ret i32 %m\n}\n", "f.ll")
    assembly = cc("-march=rv32ec", "-mabi=ilp32e", "-fPIC", "-O2", "-S", source, "-o", "-").stdout
    assert all(word in assembly for word in ('"rv32e2p0_c2p0"', "__mulsi3", "%got_pcrel_hi(g)"))
    assert cc("-c", source).returncode == 0
    with open("f.o", "rb") as file:
        assert ELFFile(file)["e_flags"] == 0x5  # Compressed, and lp64d.


@pytest.mark.parametrize(("flags", "section"), [("-fexceptions", ".eh_frame"), ("", ".debug_frame")])
def test_a_function_that_may_unwind_has_loaded_frame_information(flags, section):
    source = write("void leaf(void); int mid(int x) { leaf(); return x + 1; }")
    for name in objects_of(
        "-O2", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables", *flags.split(), source
    ):
        with open(name, "rb") as file:
            assert ELFFile(file).get_section_by_name(section)


@pytest.mark.parametrize("named", [1, 2, 7, 9])
def test_the_frame_address_of_a_variadic_function_is_that_of_its_record(run_on_linux, named):  # noqa: F811
    source = f"""#include <stdarg.h>
    __attribute__((noinline)) int f({", ".join(f"int n{i}" for i in range(named))}, ...) {{
        void **record = __builtin_frame_address(0);
        va_list rest; va_start(rest, n{named - 1}); int x = va_arg(rest, int); va_end(rest);
        return (record[-1] == __builtin_return_address(0)) + x;
    }}
    int main(void) {{ return f({"0, " * named}40); }}"""
    assert cc("--no-fallback", "-O1", write(source)).returncode == 0
    assert run_on_linux("a.out").returncode == 41


def compiled(body, attributes):
    ir = f"{RISCV}define i32 @f(ptr %p, i32 %n) {attributes} {{\n{body}\n}}"
    (function,) = rvopt.compile_ir(ir, rvopt.Settings(march="rv32i", verify=True)).functions
    assert function.proof == "proved"
    return [" ".join(text.split()) for text in function.instructions]


COPY = "call void @llvm.memcpy(ptr %p, ptr null, i32 %n, i1 0)\nret i32 %n"
PRODUCT = "%x = load i32, ptr %p\n%y = mul i32 %x, %n\n%z = add i32 %y, 1\nret i32 %z"
CROWDED = "\n".join(
    [
        *(f"%v{i} = load volatile i32, ptr %p" for i in range(26)),
        *(f"store volatile i32 %v{i}, ptr %p" for i in range(26)),
        "ret i32 0",
    ]
)


@pytest.mark.parametrize(
    ("body", "kind", "has_record"),
    [
        *((body, "non-leaf", True) for body in (COPY, PRODUCT)),
        *((body, "all", True) for body in (COPY, CROWDED, "ret i32 0")),
        *((body, kind, False) for body in (CROWDED, "ret i32 0") for kind in ("non-leaf", "reserved")),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_frame_pointer_is_kept_where_it_is_asked_for(body, kind, has_record):
    uses = [text.split(",")[0] for text in compiled(body, f'"frame-pointer"="{kind}"') if "s0" in text]
    assert uses == (["sw s0", "addi s0", "lw s0"] if has_record else [])


def test_no_routine_is_reached_by_a_tail_call_where_those_are_disabled():
    body = "%y = mul i32 %n, %n\nret i32 %y"
    assert "tail __mulsi3" in compiled(body, "")
    assert "call __mulsi3" in compiled(body, '"disable-tail-calls"="true"')


@pytest.mark.parametrize("linker", ["riscv64-linux-gnu-ld", "ld.lld"])
def test_a_constructor_goes_with_its_comdat(run_on_linux, linker):  # noqa: F811
    shared = 'extern "C" int seed(); template <class T> struct S { static int v; };\n'
    shared += "template <class T> int S<T>::v = seed();\n"
    write(shared + "int a() { return S<int>::v; }", "a.cpp")
    write(
        shared
        + 'int a(), n = 6; extern "C" int seed() { return ++n; } int main() { return a() + S<int>::v; }',
        "b.cpp",
    )
    done = cc("--no-fallback", "-O2", "-fno-exceptions", "a.cpp", "b.cpp", f"--ld-path={tools.tool(linker)}")
    assert done.returncode == 0, done.stderr
    assert run_on_linux("a.out").returncode == 14


def test_a_comdat_keeps_its_selection_kind():
    text = "$a = comdat any\n$b = comdat nodeduplicate\n@a = global i8 1, comdat\n@b = global i8 1, comdat\n"
    for name in objects_of(write(text, "f.ll")):
        groups = re.findall(r"^(.*)group section .*\[(\w)\]", tools.run("llvm-readelf", "-g", name), re.M)
        assert {group: "COMDAT" in kind for kind, group in groups} == {"a": True, "b": False}


def test_a_shared_object_without_interposition_links_and_uses_its_own_functions():
    source = write("int f(int x) { return x + 1; } void *g(void) { return f; } int h(void) { return f(1); }")
    for name in objects_of("-fPIC", "-fno-semantic-interposition", source):
        tools.run("ld.lld", "-shared", name, "-o", "f.so")
        assert "JUMP_SLOT" not in tools.run("llvm-readelf", "-r", "f.so")


@pytest.mark.parametrize("march", ["rv32imafd_zca_zcmp", "rv32im_zca", "rv32imc_zicond_zcb"])
def test_assembly_names_the_extensions_that_were_asked_for(march):
    made = rvopt.compile_expression("x + y", rvopt.Settings(march=march, mabi="ilp32"))
    Path("0.o").write_bytes(made.to_object())
    write(made.to_assembly(), "f.s")
    tools.run("llvm-mc", "-triple=riscv32", "-filetype=obj", "f.s", "-o", "1.o")
    tools.run("gnu-as", "-march=rv32i", "-mabi=ilp32", "f.s", "-o", "2.o")
    named = [set(re.findall(r"_([a-z]+)\d", tools.run("llvm-readelf", "-A", f"{n}.o"))) for n in range(3)]
    assert named[0] == set(re.findall(r"_([a-z]+)\d", re.search(r"arch, (.*)", made.to_assembly())[1]))
    assert named[0] >= set(march.split("_")[1:])
    assert ("c" in named[0]) == ("c" in named[2]) == ("imc" in march)
    assert named[1] - {"c"} == named[0] - {"c"}  # LLVM itself adds C where that means no more than Zca.
    for number in 1, 2:
        with open(f"{number}.o", "rb") as file:
            assert ELFFile(file).get_section_by_name(".text").data() == made.functions[0].code


@pytest.mark.parametrize("shape", ["{{%t{}}}", '<{{%"t{}"}}>', "{{ i8, ; a }} comment\n [2 x %t{}] }}"])
def test_named_types_far_past_the_limit_are_refused_before_llvm_reads_them(shape):
    lines = [f"%t{level + 1} = type {shape.format(level)}" for level in range(3000)]
    with pytest.raises(rvopt.UnsupportedError, match=r"3,001 levels of nesting .* past the limit of 100"):
        rvopt.compile_ir("\n".join(["%t0 = type {i8}", *lines, "this is no IR"]))


def test_a_chain_of_typed_pointers_is_not_nesting():
    lines = [f"%t{level + 1} = type {{ %t{level}* }}" for level in range(300)]
    assert rvopt.compile_ir("\n".join(["%t0 = type {i8}", *lines, "@g = global %t300 zeroinitializer"])).march


def test_rustc_ir_with_debug_information_and_panics_compiles():
    write("#![no_std]\n#[no_mangle] pub fn f(a: &[u32], i: usize) -> u32 { a[i] / a[0] }\n", "f.rs")
    tools.run("rustc", "--crate-type", "lib", "-g", "-O", "--emit", "llvm-ir", "f.rs")
    done = subprocess.run([sys.executable, "-m", "rvopt", "compile", "f.ll"], capture_output=True, text=True)
    assert (done.returncode, "divu" in done.stdout) == (0, True)
