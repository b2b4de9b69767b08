/* Under FENV_ACCESS, each operation rounds as the mode then says and raises its own flags. */
#include "common.h"

#pragma STDC FENV_ACCESS ON
static APART int flags(void) {
  int found;
  __asm__ volatile("fsflags %0, zero" : "=r"(found));
  return found;
}
#define SHOW(label, value) ({ __auto_type v = (value); show(label, digest(&v, sizeof v)), show("flags", flags()); })

static APART void rounded(float x, float y) {
  EACH (int mode = 0; mode < 4; mode++) {
    __asm__ volatile("fsrm %0" : : "r"(mode));
    show("mode", __builtin_flt_rounds());
    SHOW("quotient", x / y), SHOW("sum", -x - 1e-10f), SHOW("integer", (float)(int)(x * 1e9f + 7));
  }
}
static APART void compared(float x, float y) {
  SHOW("less", x < y), SHOW("equal", x == y), SHOW("quiet", __builtin_isless(x, y));
  SHOW("apart", __builtin_islessgreater(x, y)), SHOW("not", !__builtin_isgreaterequal(x, y));
  (void)(x / 0);
  show("unused", flags());
}

void run(void) {
  rounded(OPAQUE(1.f), OPAQUE(3.f));
  compared(OPAQUE(1.f), OPAQUE(__builtin_nanf(""))), compared(OPAQUE(1.f), OPAQUE(2.f));
}
