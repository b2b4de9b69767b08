typedef unsigned long long u64;
void swap(unsigned *a, unsigned *b, unsigned secret) {
    unsigned mask = -(unsigned)(secret != 0);
    for (int i = 0; i < 8; i++) {
        unsigned t = mask & (a[i] ^ b[i]);
        a[i] ^= t;
        b[i] ^= t;
    }
}
int same(const unsigned char *a, const unsigned char *b, int n) {
    int d = 0;
    while (n--) d |= *a++ ^ *b++;
    return d == 0;
}
unsigned choose(unsigned c, unsigned x, unsigned y) { return y ^ (-(c < 5) & (x ^ y)); }
u64 product(u64 x, u64 y) { return x * y; }
u64 shift(u64 x, int n) { return x << n; }
int quotient(int x, int y, short z) { return x / y + z * x; }
unsigned tenth(unsigned x) { return x / 10; }
unsigned guarded(unsigned x, unsigned y, unsigned *p) { if (p) *p = x * y; return x; }
u64 dot(const unsigned *a, const unsigned *b, int n) {
    u64 sum = 0;
    for (int i = 0; i < n; i++) sum += (u64)a[i] * b[i];
    return sum;
}
unsigned maybe(unsigned x, unsigned y, int c) { if (c) x = x / y; return x + 1; }
