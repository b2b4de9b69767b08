// These multiply and divide secrets. Only the divisions of `variable_quotients` may need a divider.
#include "common.h"

static inline short montgomery(int x) { return (x - (short)((short)x * -3327) * 3329) >> 16; }
static inline short barrett(short x) { return x - ((20159 * x + (1 << 25)) >> 26) * 3329; }

CASE(reductions) {
    out[0] = barrett(montgomery((short)s[0] * ((short)s[1] >> 4)));
    u64 t = (u64)s[2] * s[3], m = (u32)t * 0x9e3779b1u;
    u32 r = (t + m * 0x7fffffff) >> 32;
    out[1] = r - (0x7fffffff & -(u32)(r >= 0x7fffffff));
}

CASE(wide_products) {
    put(out, wide(s) * wide(s + 2));
    put(out + 2, (i64)(int)s[0] * (int)s[1] + wide(s + 4) * 19);
    out[5] = __builtin_mul_overflow(s[0], s[1], out + 4);
    out[7] = __builtin_mul_overflow((int)s[2], (int)s[3], (int *)out + 6);
}

CASE(constant_quotients) {
    out[0] = (((s[0] & 0xfff) << 1) + 1664) / 3329;
    out[1] = s[1] % 10 + (int)s[2] / -7 + (int)s[3] % 16;
    put(out + 2, wide(s) / 1000);
}

CASE(variable_quotients) {
    out[0] = s[0] / (s[1] >> 9 | 1) + (int)s[2] % (int)(s[3] >> 5 | 1);
    put(out + 2, (i64)wide(s) / (i64)(wide(s + 2) >> 20 | 1) + wide(s + 4) % (s[6] | 1));
}
