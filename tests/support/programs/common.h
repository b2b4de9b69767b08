typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;
typedef unsigned long word;

#define APART __attribute__((noinline))
/* Hides a value from the front end. */
#define OPAQUE(x) ({ volatile __typeof__(x) hidden = (x); hidden; })
#define EACH _Pragma("clang loop unroll(disable)") for

void show(const char *label, u64 value);
void *memcpy(void *, const void *, __SIZE_TYPE__), *memmove(void *, const void *, __SIZE_TYPE__);
void *memset(void *, int, __SIZE_TYPE__);

static APART u32 digest(const void *data, word size) {
  u32 sum = 0;
  EACH (word i = 0; i < size; i++) sum = sum * 33 + ((const u8 *)data)[i];
  return sum;
}
static APART void scramble(void *data, word size) {
  static u32 state = 1;
  EACH (word i = 0; i < size; i++) ((u8 *)data)[i] = (state = state * 69069 + 1) >> 24;
}
