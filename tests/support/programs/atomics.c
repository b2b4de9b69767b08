/* Each atomic operation at each width and place in a word, which must leave its neighbours alone. */
#include "common.h"

static _Alignas(16) u8 memory[32];
static APART void report(const char *label, u64 value) {
  show(label, value ^ (u64)digest(memory, sizeof memory) << 32);
}

#define SUITE(T, name)                                                                            \
  static APART void name(T *p, T x) {                                                             \
    report("load", __atomic_load_n(p, __ATOMIC_ACQUIRE));                                         \
    report("add", __atomic_fetch_add(p, x, __ATOMIC_RELAXED));                                    \
    report("sub", __atomic_sub_fetch(p, 77, __ATOMIC_ACQUIRE));                                   \
    report("and", __atomic_fetch_and(p, ~x, __ATOMIC_RELEASE));                                   \
    report("or", __atomic_fetch_or(p, x / 3, __ATOMIC_ACQ_REL));                                  \
    report("xor", __atomic_fetch_xor(p, x, __ATOMIC_SEQ_CST));                                    \
    report("nand", __atomic_fetch_nand(p, x, __ATOMIC_SEQ_CST));                                  \
    report("min", __atomic_fetch_min(p, x, __ATOMIC_SEQ_CST));                                    \
    report("max", __atomic_fetch_max(p, -x, __ATOMIC_SEQ_CST));                                   \
    report("swap", __atomic_exchange_n(p, x, __ATOMIC_SEQ_CST));                                  \
    T expected = x + 1;                                                                           \
    EACH (int i = 0; i < 2; i++)                                                                  \
      report("exchange", __atomic_compare_exchange_n(p, &expected, ~x, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)); \
    __atomic_store_n(p, expected * 5, __ATOMIC_SEQ_CST);                                          \
    report("zero", __sync_val_compare_and_swap(p, 0, 0));                                         \
  }
SUITE(signed char, bytes)
SUITE(u16, halves)
SUITE(int, words)
SUITE(u32, unsigned_words)
SUITE(i64, doubles)

void run(void) {
  EACH (int i = 0; i < 4; i++) {
    scramble(memory, sizeof memory);
    i64 x = OPAQUE(0x1234567899abcdefull) * (i + 1);
    bytes((signed char *)memory + 4 + i, x), halves((u16 *)memory + i, x), words((int *)memory + i, x);
    unsigned_words((u32 *)memory + i, x), doubles((i64 *)memory + i, x);
  }
  static _Atomic float total = 1.5f;
  total += OPAQUE(2.f), total *= 3;
  __atomic_thread_fence(__ATOMIC_ACQ_REL), __atomic_signal_fence(__ATOMIC_SEQ_CST);
  show("float", total * 2);
  static struct __attribute__((packed)) { char c; int n; } loose = {1, 2};
  show("loose", __atomic_fetch_add(&loose.n, 5, __ATOMIC_SEQ_CST) + __atomic_load_n(&loose.n, __ATOMIC_SEQ_CST));
}
