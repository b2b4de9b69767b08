/* Functions with loops and calls, whose code is mutated. Each is defined for any x, for n up to 40, and for
   aligned p and q that have 256 bytes and may overlap. A static function's name starts with its caller's. */
typedef unsigned char u8;
typedef unsigned __attribute__((may_alias)) u32;
#define FUNCTION(name) unsigned name(u8 *p, u8 *q, unsigned n, unsigned x)
#define STATIC static __attribute__((noinline))

/* Returns a hash of x and of the n bytes, and changes them. */
unsigned outside(void *bytes, unsigned n, unsigned x);

FUNCTION(rounds) {
  unsigned a = ((u32 *)p)[0], b = ((u32 *)p)[1];
  for (int i = 0; i < 24; i++) a += (b << 7 | b >> 25) ^ x, b ^= a + i;
  ((u32 *)q)[0] = a, ((u32 *)q)[1] = b;
  return a - n;
}

FUNCTION(mask) {
  for (unsigned i = 0; i < n; i++) p[i] = q[i] ^ x;
  return n;
}

FUNCTION(table) {
  static const unsigned short t[16] = {7, 901, 33, 4, 5012, 61, 770, 8, 19, 1000, 211, 12, 3, 144, 95, 16};
  while (n--) x = x >> 4 ^ t[(x ^ *p++) & 15];
  return x;
}

FUNCTION(find) {
  for (unsigned i = 0; i < 12; i++)
    if (p[i] != q[i]) return i + x;
  return n;
}

FUNCTION(buffer) {
  u32 block[4] = {x, n, p[0], q[1]};
  unsigned first = outside(block, sizeof block, x + 1);
  ((u32 *)p)[2] = block[1] + block[3];
  return first ^ outside(q, n, block[0]);
}

FUNCTION(repeat) {
  for (unsigned i = 0; i < n; i++) x += outside(p + i, 2, x);
  return x;
}

STATIC unsigned helped_mix(unsigned x, unsigned y) { return (x ^ y >> 3) * 77 + y; }

FUNCTION(helped) {
  for (int i = 0; i < 6; i++) x = helped_mix(x, p[i]) + n;
  *q = x >> 8;
  return helped_mix(n, x);
}

FUNCTION(spread) {
  unsigned w[20];
  for (int i = 0; i < 8; i++) w[i] = ((u32 *)p)[i];
  for (int i = 8; i < 20; i++) w[i] = w[i - 8] + (w[i - 3] >> 3 ^ x);
  for (int i = 0; i < 8; i++) ((u32 *)q)[i] = w[19 - i];
  return w[9] + n;
}

FUNCTION(nested) {
  for (unsigned i = 0; i < n; i++)
    for (int j = 0; j < 3; j++) x = (x << 1 | x >> 31) + p[i + j];
  return x;
}

FUNCTION(guarded) {
  if (n < 4) return outside(p, n, 0);
  if (x & 1) q[3] = n;
  return outside(p, 4, x) + q[2];
}
