/* Code that repeats itself: equal functions, equal sequences and frames of many shapes. */
#include "common.h"
#include <stdarg.h>

u32 total = 1, count = 2;
static u8 head, tail, ring[16];
extern u32 other_name __attribute__((alias("count")));

APART u32 leaf(u32 x) { return total = total * 5 + x; }
static APART u32 twin_one(u32 x) { return x * count + 3; }
static APART u32 twin_two(u32 x) { return x * count + 3; }
static APART u32 taken_one(u32 x) { return x * total + 4; }
static APART u32 taken_two(u32 x) { return x * total + 4; }
APART u32 exported_one(u32 x) { return x * total + 5; }
APART u32 exported_two(u32 x) { return x * total + 5; }

static APART void put(u8 x) { ring[head] = x, head = head + 1 & 15, other_name++; }
static APART u8 get(void) { return tail = tail + 1 & 15, ring[tail]; }

#define MIX(x) (x ^= x >> 7, x *= 0x12345, x ^= x << 9, x += 0x6789a)
#define STEP(name, k) \
  APART u32 name(u32 x, u32 y) { x = leaf(x + k); MIX(x); show("step", x); return leaf(y ^ k) + x - y; }
STEP(step_one, 1) STEP(step_two, 2) STEP(step_three, 3) STEP(step_four, 4)

APART u32 many(u32 a, u32 b, u32 c, u32 d, u32 e, u32 f, u32 g, u32 h, u32 i, u32 j) {
  u32 k = step_one(a, b), l = step_two(c, d);
  show("many", l);
  return a + b * c + d * e + f * g + h * i + j * k + l;
}
APART u32 large(u32 x) {
  u8 bytes[2500];
  scramble(bytes, sizeof bytes);
  return digest(bytes, x) + x;
}
APART u32 dynamic(u32 x) {
  u8 bytes[x];
  scramble(bytes, x);
  return digest(bytes, x) + x;
}
APART u32 variadic(int n, ...) {
  va_list list;
  va_start(list, n);
  while (n--) show("argument", va_arg(list, u32));
  return total;
}
APART u32 zero(u32 x, u32 y) { return step_three(x, y), step_four(y, x), 0; }
static APART u32 odd(u32 n, u32 sum);
static APART u32 even(u32 n, u32 sum) { return n ? odd(n - 1, sum + leaf(n)) : sum; }
static APART u32 odd(u32 n, u32 sum) { return n ? even(n - 1, sum ^ leaf(n)) : sum; }
static APART u32 tree(u32 n) { return n < 2 ? n : tree(n - 1) * n ^ tree(n - 2) + n; }

void run(void) {
  u32 x = OPAQUE(7), (*volatile taken[])(u32) = {taken_one, taken_two, exported_one, exported_two};
  show("twins", twin_one(x) + twin_two(x + 1));
  show("distinct", (taken[0] != taken[1]) + (taken[2] != taken[3]) + taken[1](x) + taken[3](x));
  put(x), put(x + 1);
  show("ring", get() + count);
  show("many", many(x, 2, 3, 4, 5, 6, 7, 8, 9, 10));
  show("frames", large(x));
  show("frames", dynamic(x));
  show("frames", variadic(2, x, x + 1));
  show("zero", zero(x, 9));
  show("tail calls", even(OPAQUE(301), x));
  show("tree", tree(x));
}
