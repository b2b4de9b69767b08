// Exits with the line of the first check that fails, or with 0. It needs no C library.
#define CHECK(condition) if (!(condition)) leave(__LINE__)
#if __riscv_xlen == 32
typedef unsigned long long pair;
#else
typedef unsigned __int128 pair;
#endif

asm(".macro twice r\n add \\r, \\r, \\r\n.endm\n"
    ".pushsection .data\n.p2align 2\nfrom_file_scope: .word 41\n.popsection\n"
    "triple: li t0, 3\n mul a0, a0, t0\n ret");
extern int from_file_scope;
long triple(long);
extern int absent __attribute__((weak));
static int table[3] = {5, 6, 7};
static volatile long one = 1;

static long system_call(long number, long argument) {
    register long a0 asm("a0") = argument, a7 asm("a7") = number;
    asm volatile("ecall" : "+r"(a0) : "r"(a7) : "memory");
    return a0;
}

static void leave(long status) { system_call(93, status); }

__attribute__((naked)) static long difference(long a, long b) { asm("sub a0, a0, a1\n ret"); }

static inline __attribute__((always_inline)) long count_down(long n) {
    long steps = 0;
    asm("again%=: addi %0, %0, 2\n addi %1, %1, -1\n bnez %1, again%=" : "+r"(steps), "+r"(n));
    return steps;
}

__attribute__((noinline)) static long classify(long x) {
    long out;
    asm goto("addi %0, %1, 10\n bltz %1, %l[negative]\n beqz %1, %l[zero]" : "=&r"(out) : "r"(x) : : negative, zero);
    return out;
negative:
    return -out;
zero:
    return out * 10;
}

static void constraints(void) {
    long x = one, y, z;
    asm("add %0, %1, %2" : "=r"(y) : "r"(x), "r"(x + 4));
    CHECK(y == 6);
    asm("addi %0, %1, %2\n addi %0, %0, %3\n slli %0, %0, %4" : "=r"(y) : "r"(x), "I"(-2048), "J"(0), "K"(3));
    CHECK(y == -2047 * 8);
    asm("li %0, %1 + %2" : "=r"(y) : "i"(100000), "n"(-1));
    CHECK(y == 99999);
    float f = x, g;
    double d = x + 2, e;
    asm("fadd.s %0, %2, %2\n fmul.d %1, %3, %3" : "=&f"(g), "=f"(e) : "f"(f), "f"(d));
    CHECK(g == 2 && e == 9);
    int local = 3;
    asm("lw %0, %2\n sw %0, %1" : "=&r"(y), "=m"(local) : "m"(table[2]));
    CHECK(y == 7 && local == 7);
    asm("amoadd.w %0, %2, %1" : "=r"(y), "+A"(local) : "r"(x));
    CHECK(y == 7 && local == 8);
    int *p;
    asm("lla %0, %1" : "=r"(p) : "S"(&table[1]));
    CHECK(*p == 6);
    asm("lui %0, %%hi(%1)\n addi %0, %0, %%lo(%1)" : "=r"(p) : "S"(&absent));
    CHECK(p == 0);
    pair both = (pair)(x + 1) << __riscv_xlen | 9;
    asm("addi %0, %0, 1" : "+R"(both));
    CHECK(both == ((pair)2 << __riscv_xlen | 10));
    y = 14 * x, z = 7 * x;
    asm("c.and %0, %1" : "+cr"(y) : "cr"(z));
    CHECK(y == 6);
}

static void ties_and_clobbers(void) {
    long x = one, y, z;
    asm("addi %0, %0, 5" : "=r"(y) : "0"(x));
    CHECK(y == 6 && x == 1);
    asm("li %0, 100\n add %0, %0, %1" : "=&r"(y) : "r"(x + 1));
    CHECK(y == 102);
    asm("addi %0, %0, 1\n addi %1, %1, 2" : "=r"(y), "=r"(z) : "0"(x), "1"(x));
    CHECK(y == 2 && z == 3);
    asm("sub %0, %0, %1\n slli %1, %1, 1" : "=r"(y), "=r"(z) : "1"(y), "0"(z));
    CHECK(y == 1 && z == 4);
    double d = x;
    asm volatile("li a0, 0\n li a1, 0\n li a2, 0\n li s1, 0\n li ra, 0\n fcvt.d.w fa5, zero"
                 : : : "a0", "a1", "a2", "s1", "ra", "fa5");
    CHECK(x + y + z + d == 7);
    CHECK(system_call(57, -x) == -9);  // close(-1) gives EBADF.
}

static void modifiers(void) {
    long x = one, y;
    asm("add %0, %z1, %z2" : "=r"(y) : "rJ"(0), "rJ"(x));
    CHECK(y == 1);
    asm("add%i2 %0, %1, %2\n add%i3 %0, %0, %3" : "=&r"(y) : "r"(x), "rI"(7), "rI"(x));
    CHECK(y == 9);
    asm(".word 0x00500013 | (%N0 << 7) | (%N1 << 15)" : "=r"(y) : "r"(x));  // addi with 5.
    CHECK(y == 6);
    CHECK(count_down(x + 2) + count_down(x) == 8);
}

static void directives(void) {
    long x = one;
    asm("twice %0" : "+r"(x));
    CHECK(x == 2 && triple(x) == 6 && from_file_scope == 41 && difference(9, x) == 7);
    asm volatile(".data\n.word 0");  // The code must go on in its own section.
    asm volatile(".option norvc");
    for (int i = 0; i < 2; i++)
        if (one == i) asm volatile(".rept 3000\n addi %0, %0, 1\n.endr" : "+r"(x));  // Too far for a branch.
    CHECK(x == 3002);
}

void _start(void) {
    constraints();
    ties_and_clobbers();
    modifiers();
    directives();
    CHECK(classify(one) == 11 && classify(-one) == -9 && classify(one - 1) == 100);
    leave(0);
}
