/* Narrow accesses that may be merged or moved, and short comparisons. Pointers overlap in every way. */
#include "common.h"

int memcmp(const void *, const void *, __SIZE_TYPE__), bcmp(const void *, const void *, __SIZE_TYPE__);
typedef struct __attribute__((aligned(4))) { u8 a, b, c; signed char d; } four;
typedef struct { volatile u32 before[300], a, b, c, d; } port;

APART int joined(const four *p) { return p->a | p->b << 8 | p->c << 16 | p->d * (1 << 24); }
APART u32 joined_past_a_store(const four *p, u8 *q) {
  u32 low = p->a;
  *q = 9;
  return low | p->b << 8;
}
APART void copied(four *p, const four *q) { p->a = q->a, p->b = q->b, p->c = q->c, p->d = q->d; }
APART u32 stored_past_a_load(four *p, const u8 *q) {
  p->a = 1;
  u32 seen = *q;
  p->b = 2;
  return seen;
}
APART u32 far_fields(port *p, u32 x) { return p->a = x, p->b = x, p->c = x + 1, p->d = p->a + p->c; }
APART int order(const u8 *p, const u8 *q) {
  int found = memcmp(p, q, 3);
  return (found > 0) - (found < 0);
}
APART int is_tag(const u8 *p) { return !bcmp(p, "\1\2\3\4\5", 5); }
/* The comparison says nothing of the pointers' alignment. */
APART u32 compared_and_stored(u8 *p, u8 *q) {
  p[0] = 1;
  u32 seen = q[1];
  p[1] = 2;
  return seen + !bcmp(p, q, 4);
}

void run(void) {
  static _Alignas(4) u8 bytes[16];
  static port device;
  EACH (int at = 0; at < OPAQUE(8); at++) {
    four *p = (four *)(bytes + 4);
    scramble(bytes, sizeof bytes);
    show("joined", joined(p));
    show("past a store", joined_past_a_store(p, bytes + at));
    show("past a load", stored_past_a_load(p, bytes + at));
    copied(p, (four *)(bytes + 4 * (at & 3)));
    show("order", order(bytes + 4, bytes + at));
    scramble(bytes, sizeof bytes);
    show("compared", compared_and_stored(bytes + 4, bytes + at));
    show("bytes", digest(bytes, sizeof bytes));
    memcpy(bytes + 3, "\1\2\3\4\5", 5);
    show("tag", is_tag(bytes + at));
    show("port", far_fields(&device, at));
  }
}
