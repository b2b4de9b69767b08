/* Every floating-point operation at every type, on edge values. NaNs are shown alike. */
#include "common.h"

static u32 sum;
static APART void note(const void *data, word size) { sum = sum * 31 + digest(data, size); }
#define NOTE(value) ({ __auto_type v = (value); if (v != v) v = 7; note(&v, sizeof v); })
#define REPORT(label) (show(label, sum), sum = 0)

#define VALUES {0, -0.0, 1, -1, 0.5, -2.5, 3.5, 0.1, 255.9, -1e-40, 1e9, 4e9, -1e18, 1.5e19, 1.0 / 0, -1.0 / 0, 0.0 / 0}
#ifdef REFERENCE /* clang may call routines that picolibc lacks. */
#define EXTREME(name, x, y, first) (x != x || y != y ? x + y : x != y ? (first ? x : y) : !__builtin_signbit(x) == (#name[1] == 'a') ? x : y)
#else
#define EXTREME(name, x, y, first) __builtin_elementwise_##name(x, y)
#endif
#define TO(I, least, past) if (x > least && x < past) NOTE((I)x)
#define SUITE(T, name, f)                                                                                    \
  static APART void unary_##name(T x) {                                                                      \
    NOTE(-x), NOTE(x * 2), NOTE(x / 3), NOTE((float)x), NOTE((double)x), NOTE((long double)x);               \
    NOTE(__builtin_fabs##f(x)), NOTE(__builtin_sqrt##f(x)), NOTE(__builtin_floor##f(x));                     \
    NOTE(__builtin_ceil##f(x)), NOTE(__builtin_trunc##f(x)), NOTE(__builtin_round##f(x));                    \
    NOTE(__builtin_rint##f(x)), NOTE(__builtin_nearbyint##f(x)), NOTE(__builtin_powi##f(x, OPAQUE(3)));      \
    NOTE(__builtin_fpclassify(1, 2, 3, 4, 5, x)), NOTE(__builtin_isinf_sign(x)), NOTE(__builtin_isnormal(x)); \
    TO(signed char, -129, 128); TO(u16, -1, 65536); TO(int, -2e9, 2e9); TO(u32, -1, 4.2e9);                  \
    TO(i64, -9e18, 9e18); TO(u64, -1, 1.8e19);                                                               \
    if (x > -1e9 && x < 1e9) NOTE(__builtin_lround##f(x)), NOTE(__builtin_llrint##f(x));                     \
    int exponent;                                                                                            \
    T whole;                                                                                                 \
    if (__builtin_isfinite(x)) NOTE(__builtin_frexp##f(x, &exponent)), NOTE(exponent);                       \
    NOTE(__builtin_modf##f(x, &whole)), NOTE(whole), NOTE(__builtin_ldexp##f(x, OPAQUE(-2)));                \
  }                                                                                                          \
  static APART void binary_##name(T x, T y) {                                                                \
    NOTE(x + y), NOTE(x - y), NOTE(x * y), NOTE(x / y), NOTE(x < y ? x : -y), NOTE(__builtin_fmod##f(x, y)); \
    NOTE(x == y), NOTE(x != y), NOTE(x <= y), NOTE(!(x > y)), NOTE(__builtin_islessgreater(x, y));           \
    NOTE(__builtin_isunordered(x, y)), NOTE(__builtin_isgreaterequal(x, y));                                 \
    if (y == y) NOTE(__builtin_copysign##f(x, y));                                                           \
    if (x != y) NOTE(__builtin_fmin##f(x, y)), NOTE(__builtin_fmax##f(x, y));                                \
    NOTE(EXTREME(minimum, x, y, x < y)), NOTE(EXTREME(maximum, x, y, x > y));                                \
    _Complex T z = __builtin_complex(x, y) * __builtin_complex(y, (T)2);                                     \
    NOTE(__real__ z), NOTE(__imag__ z);                                                                      \
  }                                                                                                          \
  static APART void from_##name(i64 n) {                                                                     \
    NOTE((T)n), NOTE((T)(u64)n), NOTE((T)(int)n), NOTE((T)(u32)n), NOTE((T)(short)n), NOTE((T)(u8)n);        \
  }                                                                                                          \
  static void all_##name(void) {                                                                             \
    static const volatile T values[] = VALUES;                                                               \
    word count = sizeof values / sizeof *values;                                                             \
    EACH (word i = 0; i < count; i++) unary_##name(values[i]);                                               \
    REPORT(#name " unary");                                                                                  \
    EACH (word i = 0; i < count * count; i++) binary_##name(values[i / count], values[i % count]);           \
    REPORT(#name " binary");                                                                                 \
    EACH (u64 n = 3, i = 0; i < 40; i++, n *= -3) from_##name(n);                                            \
    REPORT(#name " from integers");                                                                          \
  }

SUITE(float, single, f)
SUITE(double, twice, )

/* picolibc has little of libm for this type. */
static APART void quadruple(long double x, long double y) {
  NOTE(x * y + x / y - 1), NOTE(-__builtin_fabsl(x)), NOTE(x < y), NOTE(x != y), NOTE((double)x), NOTE((float)y);
  TO(int, -2e9, 2e9); TO(u64, -1, 1.8e19);
}

/* More values than registers, across calls and around a loop. */
static APART double crowd(double x, float y, int count) {
  double d[20];
  float f[20];
#pragma clang loop unroll(full)
  for (int i = 0; i < 20; i++) d[i] = x + i, f[i] = y * i;
  EACH (int n = 0; n < count; n++) {
    double first = d[0];
    if (n & 1) NOTE(first);
#pragma clang loop unroll(full)
    for (int i = 0; i < 19; i++) d[i] = d[i + 1], f[i] = f[i + 1] - (float)d[i];
    d[19] = first / 2 + f[0];
  }
#pragma clang loop unroll(full)
  for (int i = 0; i < 20; i++) x = x / 2 + d[i] + f[i];
  return x;
}

static APART u64 punned(double x, float y, int which) {
  union { double d; u64 n; u32 w[2]; float f[2]; } u = {x};
  EACH (int i = 0; i < which; i++) u.d *= 1.5, u.w[0] ^= i;
  if (which & 1) u.f[1] += y;
  return u.n;
}

/* Offsets beyond 12 bits, and a double that is not aligned. */
static APART double far(double x, int at) {
  volatile double near[600], packed_sum = 0;
  struct __attribute__((packed)) { char c; double d; float f; } loose = {1, x, x};
  note(&loose, sizeof loose);
  near[0] = x, near[599] = x + 1, near[at] = 4;
  packed_sum = loose.d + loose.f;
  return near[0] * near[599] + near[at] + packed_sum;
}

void run(void) {
  static _Alignas(16) char thread[256]; /* For errno. */
  __asm__ volatile("mv tp, %0" : : "r"(thread));
  all_single(), all_twice();
  static const volatile long double values[] = VALUES;
  EACH (word i = 0; i < 17 * 17; i++) quadruple(values[i / 17], values[i % 17]);
  REPORT("quadruple");
  NOTE(crowd(OPAQUE(1.25), OPAQUE(3.5f), OPAQUE(25))), REPORT("crowd");
  EACH (int i = 0; i < 4; i++) show("punned", punned(OPAQUE(0.3), OPAQUE(2.f), i));
  NOTE(far(OPAQUE(0.7), OPAQUE(300))), REPORT("far");
}
