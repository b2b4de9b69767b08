"""Atomics, thread-local data, stack protectors, interrupt handlers and the other needs of systems code."""

import re
import subprocess

import pytest

import rvopt
from tests.support import tools
from tests.support.native import SOURCES, Toolchain


def compiled(tmp_path, text, march="rv32imac", flags="", **settings):
    (tmp_path / "f.c").write_text(text)
    return rvopt.compile_file(
        tmp_path / "f.c", rvopt.Settings(march=march, clang_flags=flags.split(), **settings)
    )


def listing(*arguments, **settings):
    return "; ".join(compiled(*arguments, **settings).functions[0].instructions)


@pytest.mark.parametrize(("march", "level"), [("rv32imac", 2), ("rv64ima", 1), ("rv32imc", 1), ("rv64im", 0)])
def test_atomics_agree_with_clang(tmp_path, march, level):
    toolchain, source = Toolchain(tmp_path, march), SOURCES / "atomics.c"
    library = toolchain.clang(SOURCES / "libatomic.c", "-fno-builtin")
    expected = toolchain.output(toolchain.clang(source), library)
    assert len(expected) > 200
    assert toolchain.output(toolchain.rvopt(source, level=level), library) == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("__atomic_load_n(p, __ATOMIC_RELAXED)", "lw"),
        ("__atomic_load_n(p, __ATOMIC_ACQUIRE)", "lw|fence r, rw"),
        ("__atomic_load_n(p, __ATOMIC_SEQ_CST)", "fence rw, rw|lw|fence r, rw"),
        ("__atomic_store_n(p, x, __ATOMIC_RELEASE)", "fence rw, w|sw"),
        ("__atomic_store_n(p, x, __ATOMIC_SEQ_CST)", "fence rw, w|sw|fence rw, rw"),
        ("__atomic_thread_fence(__ATOMIC_ACQUIRE)", "fence r, rw"),
        ("__atomic_thread_fence(__ATOMIC_ACQ_REL)", "fence.tso"),
        ("__atomic_signal_fence(__ATOMIC_SEQ_CST)", ""),
        ("__atomic_fetch_add(p, x, __ATOMIC_ACQUIRE)", "amoadd.w.aq"),
        ("__atomic_exchange_n(p, x, __ATOMIC_SEQ_CST)", "amoswap.w.aqrl"),
        ("__atomic_fetch_or((char *)p, x, __ATOMIC_RELEASE)", "amoor.w.rl"),
        ("__atomic_compare_exchange_n(p, &x, 1, 0, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE)", "lr.w.aq|sc.w.rl"),
        ("__atomic_compare_exchange_n(p, &x, 1, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)", "lr.w.aqrl|sc.w.rl"),
    ],
)
def test_atomics_follow_the_psabis_mapping(tmp_path, call, expected):
    result = "return" if "load" in call else ""
    text = listing(tmp_path, f"int f(int *p, int x) {{ {result} {call}; return 0; }}")
    assert "|".join(re.findall(r"fence[^;]*|\b(?:lw|sw|amo\S+|lr\S+|sc\.\S+)", text)) == expected


THREADS = """
    #include <pthread.h>
    #include <stdio.h>
    __thread int first = 5, many[2000];
    static __thread long own __attribute__((tls_model("%s")));
    extern __thread char theirs;
    static void *work(void *step) {
        for (int i = 0; i < 100; i++) first += (long)step, many[1999] += ++theirs, own += many[i * 20] + 1;
        return (void *)(first + many[1999] + own);
    }
    void threads(void) {
        for (long i = 0; i < 3; i++) {
            pthread_t thread;
            void *result;
            pthread_create(&thread, 0, work, (void *)i), pthread_join(thread, &result);
            printf("%%ld ", (long)result);
        }
    }"""


@pytest.mark.parametrize(
    ("flag", "model", "relocation"),
    [
        ("-fno-pic", "local-exec", "%tprel_add"),
        ("-fPIE", "initial-exec", "%tls_ie_pcrel_hi"),
        ("-fPIC", "local-dynamic", "%tls_gd_pcrel_hi"),
        ("-fPIC", "global-dynamic", "%tls_gd_pcrel_hi"),
    ],
)
def test_each_thread_has_its_own_data(tmp_path, flag, model, relocation):
    clang = "clang", "--target=riscv64-linux-gnu", "-O2"
    made = rvopt.compile_ir(
        tools.run(*clang, flag, "-S", "-emit-llvm", "-xc", "-", "-o", "-", stdin=THREADS % model)
    )
    assert relocation in made.to_assembly()
    (tmp_path / "main.c").write_text(
        "__thread char theirs = 1; void threads(void); int main() { threads(); }"
    )
    (tmp_path / "a.o").write_bytes(made.to_object())
    (tmp_path / "a.s").write_text(made.to_assembly())
    for ours, linker in ("a.o", "bfd"), ("a.o", "lld"), ("a.s", "lld"):
        inputs = [tmp_path / ours]
        link = f"--ld-path={tools.tool('ld.lld')}" if linker == "lld" else "-fuse-ld=bfd"
        if flag == "-fPIC":
            tools.run(*clang, link, "-shared", *inputs, "-o", tmp_path / "a.so")
            inputs = [tmp_path / "a.so"]
        tools.run(*clang, link, "-no-pie", tmp_path / "main.c", *inputs, "-o", tmp_path / "a")
        assert tools.run("qemu-riscv64", "-L", "/usr/riscv64-linux-gnu", tmp_path / "a") == "5255 5355 5455 "


SMASH = """
    #include "common.h"
    word __stack_chk_guard = 0x5a5a5a5a;
    void __stack_chk_fail(void) { show("caught", 0), __builtin_trap(); }
    static APART void fill(char *to, int count) { while (count--) *(volatile char *)to++ = 1; }
    static APART int f(int count) { volatile int kept = 7; char text[16]; fill(text, count); return kept; }
    void run(void) { show("fits", f(OPAQUE(16))), show("missed", f(OPAQUE(24))); }"""


@pytest.mark.parametrize("flags", ["-O2 -fstack-protector", "-O0 -fstack-protector-strong"])
def test_a_stack_protector_catches_an_overflow(tmp_path, flags):
    toolchain = Toolchain(tmp_path, "rv32imc")
    (tmp_path / "f.c").write_text(SMASH)
    program = toolchain.link(toolchain.rvopt(tmp_path / "f.c", flags, level=int(flags[2])))
    done = subprocess.run([tools.tool("qemu-riscv32"), program], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.split()[:3] == ["fits", f"{7:016x}", "caught"]


@pytest.mark.parametrize(
    ("variable", "protected"),
    [("int x", "strong all"), ("int x[8]", "strong all"), ("char x[8]", "plain strong all"), ("", "all")],
)
def test_which_functions_are_protected(tmp_path, variable, protected):
    text = f"void use(void *); void f(void) {{ {variable}; use({'&x' if variable else 0}); }}"
    flags = {
        "plain": "-fstack-protector",
        "strong": "-fstack-protector-strong",
        "all": "-fstack-protector-all",
    }
    found = [
        name for name, flag in flags.items() if "__stack_chk_fail" in listing(tmp_path, text, flags=flag)
    ]
    assert found == protected.split()


def test_the_guard_may_be_thread_local(tmp_path):
    flags = "-fstack-protector-all -mstack-protector-guard=tls -mstack-protector-guard-reg=tp"
    text = listing(tmp_path, "void f(void) {}", flags=f"{flags} -mstack-protector-guard-offset=24")
    assert "tp" in text
    assert "24(" in text
    assert "__stack_chk_guard" not in text


def test_variables_that_never_meet_share_their_bytes(tmp_path):
    text = """void use(char *);
        void f(int k) {
            char whole[32];
            use(whole);
            if (k) { char a[256]; use(a); } else { char b[128], c[128]; use(b), use(c); }
            for (int i = 0; i < k; i++) { char d[200]; use(d); }
        }"""
    made = compiled(tmp_path, text, verify=True)
    assert made.functions[0].proof == "proved"
    assert int(made.to_stack_usage().split()[-2]) == 304


def test_an_asm_operand_that_may_be_anywhere_and_a_callers_return_address(tmp_path):
    toolchain, source = Toolchain(tmp_path, "rv32imc"), tmp_path / "f.c"
    source.write_text(
        """#include "common.h"
        static APART void *two_up(void) { return __builtin_return_address(1); }
        static APART int is_same(void) { return two_up() == __builtin_return_address(0); }
        void run(void) {
            int x = OPAQUE(5); __asm__("addi %0, %0, 2" : "+g"(x)); show("x", x + is_same());
        }"""
    )
    assert toolchain.output(toolchain.rvopt(source, "-O2 -fno-omit-frame-pointer")) == [f"x {8:016x}"]


def saved(text):
    return set(re.findall(r"\bf?s[wd] (\w+), \d+\(sp\)", text))


def test_a_handler_saves_what_it_or_a_callee_may_change(tmp_path):
    leaf = listing(
        tmp_path, 'int n; __attribute__((interrupt("supervisor"))) void f(void) { n++; }', "rv32gc"
    )
    assert saved(leaf) == set(re.findall(r"\b[ast]\d+", leaf))
    assert leaf.endswith("sret")
    caller = listing(tmp_path, "void g(void); __attribute__((interrupt)) void f(void) { g(); }", "rv32gc")
    temporaries = {
        f"{kind}{n}" for kind, count in {"a": 8, "t": 7, "fa": 8, "ft": 12}.items() for n in range(count)
    }
    assert saved(caller) == {"ra", *temporaries}
    assert re.search("frcsr.*call g.*fscsr.*mret$", caller)


def test_reserved_registers_hold_only_their_variables(tmp_path):
    text = """register long count __asm__("s2"); long g(long);
        long f(long *p) { long a = g(p[0]), b = g(p[1]), c = g(p[2]), d = g(p[3]);
            return g(a + b * c - d) + count++; }"""
    found = listing(tmp_path, text, flags="-ffixed-x18 -ffixed-x9 -ffixed-x15")
    assert re.findall(r"\b(?:s1|s2|a5)\b", found) == ["s2", "s2"]
    with pytest.raises(rvopt.InputError, match="-ffixed-x18"):
        compiled(tmp_path, text)
    with pytest.raises(rvopt.InputError, match="a0, which is reserved"):
        compiled(tmp_path, "int f(int x) { return x; }", flags="-ffixed-x10")


def test_a_function_may_have_its_own_extensions(tmp_path):
    text = """__attribute__((target("arch=+zbb"))) int fast(unsigned x) { return __builtin_popcount(x); }
        int slow(unsigned x) { return __builtin_popcount(x); }"""
    made = compiled(tmp_path, text)
    assert ["cpop" in " ".join(each.instructions) for each in made.functions] == [True, False]
    tools.run("llvm-mc", "-triple=riscv32", stdin=made.to_assembly())


@pytest.mark.parametrize("name", ["clmul", "clmulh", "clmulr", "xperm4", "xperm8", "brev8", "zip", "unzip"])
def test_builtins_are_their_instructions(tmp_path, name):
    operands = "x" if name in ("brev8", "zip", "unzip") else "x, y"
    text = f"unsigned f(unsigned x, unsigned y) {{ return __builtin_riscv_{name}_32({operands}); }}"
    assert re.fullmatch(rf"{name} a0, a0(, a1)?; ret", listing(tmp_path, text, "rv32i_zbc_zbkb_zbkx"))


def test_accesses_may_be_misaligned_where_the_target_allows(tmp_path):
    text = "struct __attribute__((packed)) s { char c; int n; }; int f(struct s *p) { return p->n; }"
    made = compiled(tmp_path, text, flags="-mno-strict-align", verify=True).functions[0]
    assert (made.instructions, made.proof) == (("lw a0, 1(a0)", "ret"), "proved")
    assert listing(tmp_path, text).count("lbu") == 4


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("void g(void *); void f(int n) { g(__builtin_alloca(n)); }", "alloca"),
        ('__attribute__((naked)) void f(void) { __asm__("ret"); }', "naked"),
    ],
)
def test_what_proofs_do_not_cover_is_undecided(tmp_path, text, reason):
    made = compiled(tmp_path, text, "rv32gc", verify=True)
    assert made.functions[0].proof == "undecided"
    assert reason in made.warnings[-1]


def test_a_misaligned_copy_claims_no_alignment(tmp_path, capsys):
    text = "void f(char *to, int *from) { __builtin_memcpy(to, from, 8); }"
    compiled(tmp_path, text, flags="-mno-strict-align", print_after=["lower-memcpy"])
    stores = re.findall(r"store .*size=(\d), align=(\d)", capsys.readouterr().err)
    assert stores and all(align == "1" for _, align in stores)


def test_an_empty_asm_hides_a_value_from_every_rule_and_is_proved(tmp_path):
    made = compiled(tmp_path, 'int f(int x) { int y = x; __asm__("" : "+r"(y)); return x - y; }', verify=True)
    assert "sub" in " ".join(made.functions[0].instructions)
    assert made.functions[0].proof == "proved"
