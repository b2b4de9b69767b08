/* Calls a program of random_c.py on edge and random inputs, and shows all that it does. */
#include "common.h"

extern u8 state[];
extern const u32 state_size;
u64 entry(u64 a, u64 b, u64 c);

static u32 observed;
void observe(u32 value) { observed = observed * 33 + value + 1; }

static u64 input(void) {
  u64 bits;
  u8 kind[2];
  scramble(&bits, sizeof bits);
  scramble(kind, sizeof kind);
  switch (kind[0] & 7) {
  case 0: return bits % 5 - 2;
  case 1: return bits & 15;
  case 2: return (0x80ull << (8 << kind[1] % 4) - 8) - (bits & 1);
  case 3: return bits >> (kind[1] & 63);
  case 4: return ~(bits >> (kind[1] & 63));
  default: return bits;
  }
}

void run(void) {
  for (int call = 0; call < 64; call++) {
    u64 a = input(), b = input(), c = input();
    show("result", entry(a, b, c));
    show("state", (u64)observed << 32 | digest(state, state_size));
    if (call % 8 == 7) scramble(state, state_size);
  }
}
