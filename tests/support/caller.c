/* Runs raw code under qemu-user for tests/tools.py. Standard input holds four words (code size, entry,
   number of cases, words in a case), the code and the cases. Each call's a0 and a1 go to standard output. */
typedef unsigned long word;

static long system_call(long number, long a, long b, long c, long d, long e) {
  register long a7 __asm__("a7") = number, a0 __asm__("a0") = a, a1 __asm__("a1") = b,
                   a2 __asm__("a2") = c, a3 __asm__("a3") = d, a4 __asm__("a4") = e, a5 __asm__("a5") = 0;
  __asm__ volatile("ecall" : "+r"(a0) : "r"(a7), "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5) : "memory");
  return a0;
}
enum { READ = 63, WRITE = 64, EXIT = 93, SIGACTION = 134, MMAP = 222, SIGILL = 4, SA_SIGINFO = 4 };

static void *allocate(word size) { return (void *)system_call(MMAP, 0, size + 1, 7, 0x22, -1); }

static void *transfer(int direction, void *data, word size) {
  for (word done = 0; done < size;) {
    long step = system_call(direction, direction == WRITE, (long)data + done, size - done, 0, 0);
    if (step <= 0) system_call(EXIT, 2, 0, 0, 0, 0);
    done += step;
  }
  return data;
}

/* Carries out Zicond's two instructions, for a QEMU that predates them. x[0] is the program counter. */
static void on_illegal(int signal, void *info, char *context) {
  word *x = (word *)(context + (__riscv_xlen == 64 ? 176 : 160));
  unsigned bits = ((unsigned short *)x[0])[0] | (unsigned)((unsigned short *)x[0])[1] << 16;
  int rd = bits >> 7 & 31, rs1 = bits >> 15 & 31, rs2 = bits >> 20 & 31;
  if ((bits & 0xfe00507f) != 0x0e005033) system_call(EXIT, 132, 0, 0, 0, 0);
  int nonzero = rs2 && x[rs2], keep = bits >> 13 & 1 ? !nonzero : nonzero;
  if (rd) x[rd] = keep && rs1 ? x[rs1] : 0;
  x[0] += 4;
}

#if __riscv_xlen == 64
#define LOAD "ld"
#define STORE "sd"
#define BYTES "8"
#else
#define LOAD "lw"
#define STORE "sw"
#define BYTES "4"
#endif

/* Calls `code` with the stack pointer at `stack`. Exits with 3 if a saved register changes. */
word saved[16], arguments[8];
void enter(void *code, word *stack);
__asm__(".set W, " BYTES "\n"
        "enter: la t0, saved\n"
        "  .irp n, 1,2,3,4,5,6,7,8,9,10,11\n" STORE " s\\n, \\n*W(t0)\n li s\\n, 100+\\n\n .endr\n"
        STORE " s0, 0(t0)\n" STORE " ra, 12*W(t0)\n" STORE " sp, 13*W(t0)\n"
        "  mv t1, a0\n mv sp, a1\n mv s0, sp\n la t0, arguments\n"
        "  .irp n, 0,1,2,3,4,5,6,7\n" LOAD " a\\n, \\n*W(t0)\n .endr\n"
        "  jalr t1\n la t0, arguments\n" STORE " a0, 0(t0)\n" STORE " a1, W(t0)\n"
        "  bne s0, sp, 1f\n la t0, saved\n"
        "  .irp n, 1,2,3,4,5,6,7,8,9,10,11\n li t1, 100+\\n\n bne s\\n, t1, 1f\n" LOAD " s\\n, \\n*W(t0)\n .endr\n"
        LOAD " s0, 0(t0)\n" LOAD " ra, 12*W(t0)\n" LOAD " sp, 13*W(t0)\n ret\n"
        "1: li a0, 3\n li a7, 93\n ecall\n");

void _start(void) {
  static long action[5] = {(long)on_illegal, SA_SIGINFO};
  system_call(SIGACTION, SIGILL, (long)action, 0, 8, 0);
  struct { word size, entry, cases, count; } header;
  transfer(READ, &header, sizeof header);
  char *code = transfer(READ, allocate(header.size), header.size);
  word *stack = (word *)((char *)allocate(9 << 20) + (8 << 20));
  word *results = allocate(header.cases * 2 * sizeof(word));
  for (word each = 0; each < header.cases; each++) {
    transfer(READ, arguments, sizeof arguments);
    transfer(READ, stack, (header.count - 8) * sizeof(word));
    enter(code + header.entry, stack);
    results[2 * each] = arguments[0], results[2 * each + 1] = arguments[1];
  }
  transfer(WRITE, results, header.cases * 2 * sizeof(word));
  system_call(EXIT, 0, 0, 0, 0, 0);
}
