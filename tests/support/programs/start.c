/* A process for the programs beside this file. They define `run`, and call `show` with what they find. */
#include <stddef.h>

static void call_system(long number, long first, long second, long third) {
#ifdef __riscv_e
  register long which __asm__("t0") = number;
#else
  register long which __asm__("a7") = number;
#endif
  register long a0 __asm__("a0") = first, a1 __asm__("a1") = second, a2 __asm__("a2") = third;
  __asm__ volatile("ecall" : "+r"(a0) : "r"(which), "r"(a1), "r"(a2) : "memory");
}

void show(const char *label, unsigned long long value) {
  char line[80], *end = line;
  while (*label) *end++ = *label++;
  *end++ = ' ';
  for (int digit = 0; digit < 16; digit++, value <<= 4) *end++ = "0123456789abcdef"[value >> 60];
  *end++ = '\n';
  call_system(64, 1, (long)line, end - line);
}

void *memmove(void *to, const void *from, size_t size) {
  char *t = to;
  const char *f = from;
  if (t < f) while (size--) *t++ = *f++;
  else while (size--) t[size] = f[size];
  return to;
}
void *memcpy(void *to, const void *from, size_t size) { return memmove(to, from, size); }
void *memset(void *to, int byte, size_t size) {
  while (size--) ((char *)to)[size] = byte;
  return to;
}

__attribute__((weak)) void prepare(void) {}

void run(void);
void _start(void) {
  prepare();
  run();
  call_system(93, 0, 0, 0);
}
