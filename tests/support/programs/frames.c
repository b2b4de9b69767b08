/* Frames of every shape, with values live across them. */
#include "common.h"

static volatile unsigned seed = 3;

APART static unsigned long fill(volatile char *bytes, unsigned long size, unsigned long align) {
  unsigned long sum = (unsigned long)bytes % align * 1000000;
  for (unsigned long at = 0; at < size; at += 1 + size / 50) sum += bytes[at] = at * seed;
  return sum;
}

APART static long many(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
  return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j + seed;
}

/* `k` is on the stack, and `fixed` must outlast whatever is allocated below it. */
#define FRAME(name, size, align, dynamic_align)                                                        \
  APART long name(long a, long b, long c, long d, long e, long f, long g, long h, long i, long k) {    \
    _Alignas(align) volatile char fixed[size];                                                         \
    long sum = fill(fixed, size, align);                                                               \
    for (long round = 0; dynamic_align && round < a; round++) {                                        \
      volatile char *bytes = __builtin_alloca_with_align(k, dynamic_align ? 8 * dynamic_align : 8);    \
      volatile char scoped[i + round];                                                                 \
      sum += fill(bytes, k, dynamic_align ? dynamic_align : 1) + fill(scoped, i, 1);                   \
      sum += many(k, i, h, g, f, e, d, c, b, sum) + bytes[1] + scoped[2];                              \
    }                                                                                                  \
    fixed[size - 1] = k;                                                                               \
    return many(b, c, d, e, f, g, h, i, k, sum) + fixed[0] + fixed[size - 1];                          \
  }

FRAME(near, 1900, 4, 0)
FRAME(twice_as_far, 3000, 4, 0)
FRAME(far, 70000, 4, 0)
FRAME(aligned, 40, 64, 0)
FRAME(aligned_to_a_page, 5000, 4096, 0)
FRAME(dynamic, 40, 4, 8)
FRAME(dynamic_and_far, 9000, 4, 4096)
FRAME(dynamic_and_aligned, 40, 128, 32)

APART static void *caller(void) { return seed ? __builtin_return_address(0) : 0; }

void run(void) {
#define SHOW(name) show(#name, name(seed, 2, 3, 4, 5, 6, 7, 8, seed + 6, seed + 20))
  SHOW(near), SHOW(twice_as_far), SHOW(far), SHOW(aligned), SHOW(aligned_to_a_page);
  SHOW(dynamic), SHOW(dynamic_and_far), SHOW(dynamic_and_aligned);
  show("return address", (unsigned long)((char *)caller() - (char *)run) < 4096);
}
