/* libatomic for one thread. A load shows its memory order. */
#include "common.h"

#define FETCH(T, n, op, value)                                   \
  T fetch_##op##n(T *p, T x, int order) __asm__("__atomic_" #op "_" #n); \
  T fetch_##op##n(T *p, T x, int order) { T old = *p; *p = value; return old; }
#define SIZED(T, n)                                                                              \
  FETCH(T, n, exchange, x) FETCH(T, n, fetch_add, old + x) FETCH(T, n, fetch_sub, old - x)       \
  FETCH(T, n, fetch_and, old & x) FETCH(T, n, fetch_or, old | x) FETCH(T, n, fetch_xor, old ^ x) \
  FETCH(T, n, fetch_nand, ~(old & x)) FETCH(T, n, store, x)                                      \
  T load##n(T *p, int order) __asm__("__atomic_load_" #n);                                       \
  T load##n(T *p, int order) { return show("order", order), *p; }                                \
  _Bool swap##n(T *p, T *old, T x, int good, int bad) __asm__("__atomic_compare_exchange_" #n);  \
  _Bool swap##n(T *p, T *old, T x, int good, int bad) { return *p == *old ? *p = x, 1 : (*old = *p, 0); }
SIZED(u8, 1) SIZED(u16, 2) SIZED(u32, 4) SIZED(u64, 8)

void any_load(word, void *, void *, int) __asm__("__atomic_load");
void any_load(word size, void *p, void *to, int order) { memcpy(to, p, size); }
_Bool any_swap(word, void *, void *, void *, int, int) __asm__("__atomic_compare_exchange");
_Bool any_swap(word size, void *p, void *old, void *x, int good, int bad) {
  _Bool is_same = digest(p, size) == digest(old, size);
  is_same ? memcpy(p, x, size) : memcpy(old, p, size);
  return is_same;
}
