#include "common.h"

int a[64], b[64], c[64];
struct triple { int x, y, z; } triples[20];

APART void add(int *to, const int *x, const int *y, int n) { for (int i = 0; i < n; i++) to[i] = x[i] + y[i + 1]; }
APART int downward(const short *p, long n) {
  int sum = 0;
  while (n--) sum = sum * 3 + p[n];
  return sum;
}
APART long find(const int *p, word n, int x) {
  for (word i = 0; i != n; i++)
    if (p[i] == x) return i;
  return -1;
}
APART word length(const int *p) {
  word n = 0;
  while (p[n] & 15) n++;
  return n;
}
APART int column(const int *p, long rows, long stride) {
  int sum = 0;
  for (long i = 0; i < rows; i++) sum += p[i * stride + 1] * (i * 37);
  return sum;
}
APART int members(int n) {
  int sum = 0;
  for (int i = 0; i < n; i++)
    if (triples[i].x & 1) sum += triples[i].z - a[i];
  return sum;
}
APART int stepping(void) {
  int sum = 0;
  EACH (long i = 3; i < 58; i += 4) sum = sum * 5 + a[i];
  EACH (long i = 60; i >= 1; i -= 2) sum = sum * 3 ^ b[i];
  EACH (word i = 0; i <= 47; i++) c[i] += sum;
  return sum;
}
APART u8 *copy_while(u8 *to, const u8 *from, const u8 *end) {
  do *to++ = *from++ + 1;
  while (from < end);
  return to;
}
APART u64 unaligned(const u8 *p, u8 *out, word n) {
  u64 sum = 0, x;
  for (word i = 0; i + 8 <= n; i += 8) memcpy(&x, p + i, 8), sum = sum * 9 + x, memcpy(out + i, &sum, 4);
  return sum + (n >= 8 ? x : 0);
}
APART void nested(int rows, int columns) {
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < columns; j++) c[i * columns + j] += a[j] * b[i];
}

void run(void) {
  scramble(a, sizeof a), scramble(b, sizeof b), scramble(triples, sizeof triples);
  EACH (int n = 0; n < 19; n++) {
    add(c + 1, a + n, c, n), nested(n / 4, n % 11);
    show("add", digest(c, sizeof c) + downward((short *)a, n));
    show("find", find(a, n, a[7]) + length(b + n) * 100);
    /* Scaled to bytes, this bound would wrap round to 2. */
    show("far", find(a, OPAQUE(((word)1 << (8 * sizeof(word) - 2)) + 2), a[n]));
    show("column", column(a, n, n % 4) + members(n) + stepping());
    show("copy", copy_while((u8 *)c, (u8 *)a + 2, (u8 *)a + n) - (u8 *)c);
    show("unaligned", unaligned((u8 *)a + n % 9, (u8 *)c + n % 2, 3 * n));
  }
}
