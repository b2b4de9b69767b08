#include "common.h"

struct __attribute__((packed)) packed { u8 a; short b; int c; i64 d; i64 e : 40; int f : 24; };
struct fields { u64 a : 37; i64 b : 51; u32 c : 9; int d : 13; u64 e : 50; };
struct big { u32 words[75]; };
struct far { u8 gap[5000]; int x, y; } far;
u64 pair[2];

APART i64 read_packed(struct packed *p) { return p->b + 3 * (i64)p->c + 5 * p->d + 7 * p->e + 9 * p->f; }
APART void write_packed(struct packed *p, i64 x) { p->b = x, p->c = x >> 3, p->d = ~x, p->e = x, p->f = x >> 9; }
APART i64 shuffle(struct fields *f, i64 x) {
  f->a += x, f->b -= f->e, f->d ^= f->c;
  return f->a + f->b + f->d;
}
APART long parts(u32 *p, u64 *q) {
  return (u8)(p[0] >> 8) + (short)(p[1] >> 16) + (p[2] >> 24) + ((int)p[3] >> 24) + (q[0] >> 48) + (int)(q[1] >> 32);
}
APART int aliased(int *p, short *q) {
  *p = 0x12348765;
  int low = *(short *)p;
  memcpy(q, &low, 2);
  return low + *p;
}
APART void copy(struct big *to, struct big *from) { *to = *from; }
APART void fill(struct big *to, int byte) { memset(to->words + 1, byte, 290); }
APART void overlap(u32 *p) { memmove(p + 1, p, 14), memmove((u8 *)p + 20, (u8 *)p + 21, 5); }
APART void zeros(u64 *p) { ((u32 *)p)[0] = ((u32 *)p)[1] = 0, p[1] = 5, memset(p + 2, 0, 7); }
APART int globals(int x) {
  far.x += x, far.y ^= far.x, pair[1] += pair[0] + far.gap[x];
  return far.gap[2047] + far.gap[2048];
}
/* On RV64 these constants fit no relocation and no frame offset. */
#define DISTANT(address, offset) (OPAQUE((word)(address) + (word)(offset)) - OPAQUE((word)(address)))
APART word distant(void) {
  u64 local;
  return DISTANT(pair, 0x100000008) + 3 * DISTANT(pair, 0x7ffffff8) + 5 * DISTANT(&local, -0x300000000);
}

void run(void) {
  static union { struct big big; u64 wide[38]; u8 bytes[304]; } first, second;
  scramble(&first, sizeof first), scramble(&far, sizeof far), scramble(pair, sizeof pair);
  EACH (int i = 0; i < 4; i++) {
    show("packed", read_packed((struct packed *)(first.bytes + i)));
    write_packed((struct packed *)(first.bytes + 40 + i), first.wide[i]);
    show("fields", shuffle((struct fields *)(first.wide + 10 + i), first.wide[i]));
    show("parts", parts(first.big.words + i, first.wide + i));
    show("globals", globals(i) + pair[1] + far.y);
  }
  show("distant", distant());
  show("aliased", aliased((int *)first.bytes, OPAQUE((short *)first.bytes + 1)));
  copy(&second.big, &first.big), fill(&first.big, OPAQUE(0x1a5)), overlap(second.big.words), zeros(first.wide + 3);
  show("first", digest(&first, sizeof first)), show("second", digest(&second, sizeof second));
}
