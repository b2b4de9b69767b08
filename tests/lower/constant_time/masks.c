// Nothing here branches on a secret, indexes by one, or multiplies or divides one.
#include "common.h"

CASE(swap) {
    u32 mask = -(u32)(s[0] != 0), *a = out, *b = out + 24;
    for (int i = 0; i < 24; i++) {
        u32 t = mask & (a[i] ^ b[i]);
        a[i] ^= t;
        b[i] ^= t;
    }
}

__attribute__((noinline)) static void move(u32 *restrict r, const u32 *restrict a, _Bool secret) {
    u32 m = -(u32)secret;
    for (int i = 0; i < 16; i++) r[i] ^= (r[i] ^ a[i]) & m;
}
CASE(move_if) { move(out, s, s[0] & 1); }

static const u32 table[8] = {3, 141, 59, 26, 535, 89, 79, 323};
CASE(look_up) {
    u32 r = 0;
    for (u32 i = 0; i < 8; i++) r |= table[i] & -(u32)(i == (s[0] & 7));
    out[0] = r;
    out[1] = choose(mask_if(s[1]), out[2], out[3]);
}

CASE(compare) {
    const u8 *a = (const u8 *)s, *b = a + 16;
    u32 differs = 0, less = 0;
    for (u32 i = 0; i < public; i++) {
        less |= (a[i] < b[i]) & !differs;
        differs |= a[i] ^ b[i];
    }
    out[0] = (differs - 1) >> 8 & 1;
    out[1] = less;
    out[2] = (s[0] == 1) | (s[0] == 3) | (s[0] == 7) | (s[0] == 12);
}

CASE(carries) {
    u32 carry = 0;
    for (int i = 0; i < 4; i++) carry = __builtin_add_overflow(s[i], carry, out + i) | (out[i] + s[i + 4] < out[i]);
    u64 x = wide(s), y = wide(s + 2), less = -(u64)(x < y);
    put(out + 4, (x & less) | (y & ~less));
    put(out + 6, x - (y & -(u64)((i64)x >= (i64)y)));
}

CASE(shifts) {
    u64 x = wide(s), n = s[2] & 63;
    put(out, x << n ^ x >> n ^ (i64)x >> (63 - n));
    put(out + 2, __builtin_rotateleft64(x, n));
    unsigned _BitInt(128) big = (unsigned _BitInt(128))x << (s[3] & 127);
    put(out + 4, big >> 40);
}

CASE(counts) {
    out[0] = __builtin_popcount(s[0]) + (__builtin_parity(s[1]) << 8);
    out[1] = __builtin_clz(s[2] | 1) + (__builtin_ctzll(wide(s) | 1ull << 63) << 8);
    out[2] = __builtin_popcount(s[3] & 0xff);
}

CASE(shifts_that_look_like_products) {
    u32 x = s[0], b = s[1] & 0xff, flag = s[2] & 1;
    out[0] = (x << 13) + (x << 9) + (x << 5) + (x << 2) + x;
    out[1] = b | b << 8 | b << 16 | b << 24;
    out[2] = -flag & s[3];
    out[3] = -flag & 0x87;
    u32 sum = 0;
    for (u32 i = 0; i < public; i++) sum += x;
    out[4] = sum;
}

CASE(fill) {
    u64 local;
    __builtin_memset(&local, s[0], sizeof local);
    put(out, local);
    __builtin_memset(out + 2, s[1], 8);
}

CASE(product_on_another_path) {
    for (u32 i = 0; i < public; i++) {
        u32 x = i;
        if (out[i] == 0x12345678) x = s[0] * s[1];
        if (out[i] == 0x12345679) x = s[0] / (s[1] | 1);
        out[i] = x;
    }
}

typedef u16 u16x4 __attribute__((vector_size(8), aligned(4), may_alias));
CASE(vectors) {
    u16x4 x = *(const u16x4 *)s, y = *(const u16x4 *)(s + 2), mask = (u16x4)(x < y), *to = (u16x4 *)out;
    *to = (*to & ~mask) | ((x + (x << 3)) & mask);
    out[2] = y[s[4] & 3];
}
