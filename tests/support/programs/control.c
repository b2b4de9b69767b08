#include "common.h"

volatile int sink;
APART int note(int x) { return sink = sink * 3 + x; }

APART int dense(int x, int y) {
  switch (x) {
  case -2: return note(y);
  case -1: y += 7;
  case 0: return y * 3;
  case 1: case 2: note(1); break;
  case 4: return y ^ 9;
  case 5: y = 12; break;
  case 7: return -y;
  case 1000: return note(5) + 1;
  case -2147483647 - 1: return 8;
  }
  return y;
}
APART void letters(signed char c) {
  switch (c) {
  case ' ': case '\t': case '\r': case '\f': case 1: note(1); break;
  case 'a': case 'e': case 'i': case 'o': case 'u': sink ^= 2; break;
  case '0' ... '9': sink += 3; break;
  case -128 ... -120: sink -= 4; break;
  case -1: sink |= 5;
  }
}
APART void wide(u64 x) {
  switch (x) {
  case 1: sink += 1; break;
  case 1ull << 32: sink ^= 2; break;
  case (1ull << 32) + 1: note(3); break;
  case (1ull << 32) + 2: sink -= 4; break;
  case (1ull << 32) + 3: sink |= 5; break;
  case (1ull << 32) + 5: sink *= 6; break;
  case -1ull: sink &= 7;
  }
}
APART void complete(u32 x) {
  switch (x % 6) {
  case 0: sink += 1; break;
  case 1: sink ^= 2; break;
  case 2: note(3); break;
  case 3: sink -= 4; break;
  case 4: sink |= 5; break;
  case 5: sink *= 7; break;
  default: __builtin_unreachable();
  }
}
APART void conditions(i64 a, i64 b, int c) {
  if (a < b || c == 3) note(1);
  if ((u64)a <= (u64)b && c > -2 && c != 1) note(2);
  if (a == b) note(3);
}
APART int irreducible(int n) {
  int sum = 0;
  if (n & 1) goto odd;
even:
  sum += note(n);
odd:
  sum ^= sink++;
  if (n-- > 0) goto even;
  return sum;
}

/* Without tail calls, these would overflow the stack. */
APART u32 pong(u32 n, u32 sum);
APART u32 ping(u32 n, u32 sum) {
  if (!n) return sum;
  __attribute__((musttail)) return pong(n - 1, sum + n);
}
u32 (*volatile back)(u32, u32) = ping;
APART u32 pong(u32 n, u32 sum) { __attribute__((musttail)) return back(n, sum ^ 5); }
#define TEN long a, long b, long c, long d, long e, long f, long g, long h, long i, long j
APART long last(TEN) { return a + 2 * h + 3 * i + 5 * j; }
#ifdef REFERENCE /* LLVM cannot make this tail call. */
#define musttail
#endif
APART long swapping(TEN) { __attribute__((musttail)) return last(j, b, c, d, e, f, g, i, j + 1, i); }

APART u32 sized_later(int n) {
  u32 sum = 0;
  for (int i = 1; i <= n; i++) {
    u8 bytes[i * 5];
    _Alignas(64) u8 fixed[3];
    scramble(bytes, sizeof bytes), scramble(fixed, sizeof fixed);
    sum += last(1, 2, 3, 4, 5, 6, 7, 8, i, sum) + digest(bytes, sizeof bytes) + OPAQUE((word)fixed) % 64;
  }
  return sum;
}

void run(void) {
  u32 sum = 0;
  EACH (int i = -4; i < 10; i++) sum = sum * 31 + dense(i, i + 100);
  show("dense", sum + dense(OPAQUE(1000), 1) + dense(OPAQUE(1u << 31), 2));
  EACH (int c = -128; c < 128; c++) letters(c), sum = sum * 31 + sink;
  show("letters", sum);
  EACH (i64 i = -2; i < 8; i++) wide(i), wide(i + (1ull << 32)), complete(i), sum = sum * 31 + sink;
  show("wide", sum);
  static const i64 edges[] = {0, 1, -1, 1ll << 32, -(1ll << 32), 0x80000000, 0x180000000};
  EACH (int i = 0; i < 49; i++) conditions(edges[i / 7], edges[i % 7], i % 8 - 3);
  show("conditions", sink);
  show("irreducible", irreducible(OPAQUE(4)) + irreducible(OPAQUE(7)));
  show("tail", ping(OPAQUE(2000000), 0) + swapping(1, 2, 3, 4, 5, 6, 7, OPAQUE(8), OPAQUE(9), OPAQUE(10)));
  show("alloca", sized_later(OPAQUE(5)));
}
