__asm__(".globl at_file_scope\nat_file_scope: ret");
extern int outside;
long status(void) { long x; __asm__ volatile("csrr %0, mstatus" : "=r"(x)); return x; }
int tied(int x, int y) { int z; __asm__("add %1, %1, %2\n\tsub %0, %1, %2" : "=&r"(z), "+r"(x) : "r"(y)); return x ^ z; }
long fixed(long x, long y) {
    register long a0 __asm__("a0") = y, a7 __asm__("a7") = 64;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a7) : "memory", "s1", "t0", "ra");
    return a0 + x;
}
void in_memory(int *p, int n) { for (int i = 0; i < n; i++) __asm__ volatile("sw %z1, %0" : "=m"(p[i]) : "rJ"(0)); }
void zero(void) { __asm__ volatile("csrs mie, %0" : : "r"(0)); }
void symbol(void) { __asm__ volatile("la t0, %0\n.Lown%=: j .Lown%=" : : "i"(&outside + 1) : "t0"); }
void no_bytes(int *p) { *p = 1; __asm__ volatile("# one"); __asm__ volatile("nop"); *p = 2; }
int jumps(int x) { __asm__ goto("beqz %0, %l1" : : "r"(x) : : out); return 3; out: return 4; }
int hidden(int x) { int y = x; __asm__("" : "+r"(y)); return x - y; }
void leaves(void) { __asm__ volatile(".option norvc\nnop\n.data\n.word 0"); }
void elsewhere(void) { __asm__ volatile("1: nop\n.pushsection .fixups, \"a\"\n.word 1b\n.popsection"); }
#ifdef __riscv_flen
float root(float x) { __asm__("fsqrt.s %0, %1" : "=f"(x) : "f"(x + 1)); return x * 3; }
#endif
