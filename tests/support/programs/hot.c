/* What the passes for hot code change, with the cases in which each must hold back. */
#include "common.h"

int a[64], b[64];
short h[64];
struct tree { struct tree *left, *right; int key; } nodes[15];

APART void smooth(int *p, int n) { for (int i = 0; i < n; i++) p[i] = (u32)p[i + 1] + 2u * p[i + 2] + p[i + 3]; }
APART void recur(u32 *p, int n) { for (int i = 2; i < n; i++) p[i] = p[i - 1] + p[i - 2]; }
APART void may_overlap(u32 *to, const u32 *p, int n) { for (int i = 0; i < n; i++) to[i] = p[i] ^ p[i + 1] ^ p[i + 2]; }
APART void half_written(u32 *p, int n) { for (int i = 0; i < n; i++) ((u8 *)p)[4 * i + 6] = p[i] + p[i + 1] + p[i + 2]; }
APART int peaks(const short *p, int n) {
  int count = 0;
  for (int i = 1; i < n; i++) count += (p[i - 1] < p[i]) & (p[i + 1] < p[i]) & (p[i + 2] < p[i]);
  return count;
}
APART u32 first_differs(const u32 *p, int n, u32 later) {
  u32 sum = 0, weight = 1;
  EACH (int i = 0; i < n; i++) sum += p[i] * (weight * weight + 3), weight = later;
  return sum + weight;
}
struct many { u32 words[5]; };
APART u32 by_value(struct many m) { return m.words[0] + m.words[4]; }
APART u32 peeled_and_passed(const u32 *p, int n, u32 later) {
  u32 sum = 0, weight = 1;
  EACH (int i = 0; i < n; i++) sum += p[i] * (weight * weight + 3), weight = later;
  return sum + by_value(*(const struct many *)p) + (u32)((long double)sum / 3);
}
APART u32 row_of(const u32 *table, const u8 *keys, int row, int n) {
  u32 sum = 0;
  for (int i = 0; i < n; i++) sum = sum * 3 + table[(keys[i] & 7) + row];
  return sum;
}
APART int position(const u32 *p, u32 added, u32 wanted) {
  int count = 0;
  while (*p++ + added != wanted) count++;
  return count;
}
APART void scatter(u32 *p, int rows, int columns, const u8 *shift, int pitch) {
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < columns; j++) p[((shift[j] & 1) + i) * pitch + j] ^= 5 * j + i;
}
APART int guarded(int x, int *rest) {
  if (x > 0) return *rest = x % 8, x / 16;
  if (x < -100) return *rest = x % 8, x / 16;
  return *rest = 0;
}

/* These have a private convention, but for the one whose address is taken. */
static APART u32 mixed(u32 x, u32 y) {
  u32 p = x * y, q = x ^ y, r = x + 7 * y, s = x - y;
  return (digest(&a[x & 7], 4) ^ p) * q + (digest(&b[y & 7], 4) ^ r) * s + x * digest(h, y & 3);
}
static APART u32 walk(const struct tree *t, u32 depth) {
  u32 sum = depth;
  for (; t; t = t->right) sum = sum * 5 + walk(t->left, depth + 1) * t->key + mixed(sum, depth);
  return sum;
}
static APART u32 by_pointer(u32 x, u32 y) { return mixed(x, y) * x + mixed(y, x) * y + mixed(x, x); }
APART u32 with_frame_pointer(int n) {
  volatile u32 sums[n + 1];
  EACH (int i = 0; i <= n; i++) sums[i] = mixed(i, n);
  return sums[n / 2] + sums[n];
}

void run(void) {
  for (int i = 0; i < 15; i++) nodes[i] = (struct tree){i < 7 ? &nodes[2 * i + 1] : 0, i < 7 ? &nodes[2 * i + 2] : 0, i};
  EACH (int n = 0; n < 15; n++) {
    int rest;
    scramble(a, sizeof a), scramble(b, sizeof b), scramble(h, sizeof h);
    smooth(a, n), recur((u32 *)b, n), may_overlap((u32 *)a + 20 + n % 5, (u32 *)a + 21, n), half_written((u32 *)b + 20, n);
    scatter((u32 *)b + 40, n / 4, n % 5, (u8 *)h, 4);
    show("written", digest(a, sizeof a) ^ digest(b, sizeof b));
    show("read", peaks(h, n) + first_differs((u32 *)a, n, n + 2) + row_of((u32 *)b, (u8 *)h, n, n));
    show("peeled", peeled_and_passed((u32 *)a, n, 9));
    show("position", position((u32 *)a, n, (u32)a[n] + n));
    int quotient = guarded(h[n] >> n, &rest);
    show("guarded", quotient * 100 + rest);
    show("calls", walk(&nodes[n], n) + OPAQUE(&by_pointer)(n, 3) + by_pointer(2, n) + with_frame_pointer(n));
  }
}
