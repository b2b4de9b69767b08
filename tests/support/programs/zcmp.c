/* Carries out Zcmp's instructions in a handler of SIGILL, since Debian's QEMU predates them. */
typedef unsigned long word;
enum { PC = 0, RA = 1, SP = 2, A0 = 10, A1 = 11 };
enum { PUSH = 0xb802, POP = 0xba02, POPRETZ = 0xbc02, POPRET = 0xbe02, MVSA01 = 0xac22, MVA01S = 0xac62 };

/* ra, s0, s1, s2... */
static int listed(int place) { return place == 0 ? RA : place < 3 ? 7 + place : 15 + place; }

static void emulate(int signal, void *info, char *context) {
  word *x = (word *)(context + (__riscv_xlen == 64 ? 176 : 160));
  unsigned code = *(unsigned short *)x[PC], kind = code & 0xff03, list = code >> 4 & 15;
  word *first = &x[listed(1 + (code >> 7 & 7))], *second = &x[listed(1 + (code >> 2 & 7))];
  x[PC] += 2;
  if ((code & 0xfc63) == MVSA01) {
    *first = x[A0], *second = x[A1];
  } else if ((code & 0xfc63) == MVA01S) {
    x[A0] = *first, x[A1] = *second;
  } else if ((code & 0xf903) == PUSH && list >= 4) {
    int count = list == 15 ? 13 : list - 3;
    word frame = (count * sizeof(word) + 15 & -16) + (code >> 2 & 3) * 16;
    word *slots = (word *)(kind == PUSH ? x[SP] : x[SP] + frame) - count;
    for (int place = 0; place < count; place++)
      if (kind == PUSH) slots[place] = x[listed(place)];
      else x[listed(place)] = slots[place];
    x[SP] += kind == PUSH ? -frame : frame;
    if (kind == POPRETZ) x[A0] = 0;
    if (kind == POPRETZ || kind == POPRET) x[PC] = x[RA];
  } else {
    *(volatile int *)0 = 0;
  }
}

static void call_system(long number, long first, long second, long third, long fourth) {
  register long a0 __asm__("a0") = first, a1 __asm__("a1") = second, a2 __asm__("a2") = third;
  register long a3 __asm__("a3") = fourth, a7 __asm__("a7") = number;
  __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a3), "r"(a7) : "memory");
}

/* A push writes below sp, so the handler has a stack of its own. */
void prepare(void) {
  enum { SIGALTSTACK = 132, SIGACTION = 134, SIGILL = 4, ONSTACK_SIGINFO = 0x08000004 };
  static _Alignas(16) char stack[1 << 16];
  static long other_stack[3] = {(long)stack, 0, sizeof stack}, action[5] = {(long)emulate, ONSTACK_SIGINFO};
  call_system(SIGALTSTACK, (long)other_stack, 0, 0, 0);
  call_system(SIGACTION, SIGILL, (long)action, 0, 8);
}
