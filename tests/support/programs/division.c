#include "common.h"

#define DIVIDE(name, type)                                                                             \
  APART void name(type *x) {                                                                           \
    type quotient = x[0] / x[1], remainder = x[0] % x[1];                                              \
    show(#name, quotient), show(#name, quotient >> 30), show(#name, remainder), show(#name, x[1] % 10); \
  }                                                                                                    \
  APART void try_##name(int shift) {                                                                   \
    type x[2];                                                                                         \
    u64 parts[4];                                                                                      \
    scramble(parts, sizeof parts);                                                                     \
    x[0] = parts[0] + (type)parts[1] * parts[2] * parts[3], x[1] = (type)parts[2] * parts[0] >> shift | 1; \
    name(x);                                                                                           \
  }
DIVIDE(s40, _BitInt(40))
DIVIDE(unsigned64, u64)
DIVIDE(s100, _BitInt(100))
DIVIDE(u128, unsigned _BitInt(128))

/* The division is outside the loop's reach unless the divisor is not zero. */
APART u64 guarded(u64 x, u64 y, int n) {
  u64 sum = 0;
  for (int i = 0; i < n; i++) {
    show("trip", i);
    if (y) sum += x / y + i;
  }
  return sum;
}

void run(void) {
  EACH (int shift = 0; shift < 39; shift += 6) try_s40(shift), try_unsigned64(shift), try_s100(shift), try_u128(3 * shift);
  show("guarded", guarded(OPAQUE(1ull << 40), OPAQUE(0), OPAQUE(2)) + guarded(OPAQUE(1ull << 40), OPAQUE(7), 2));
}
