// What the passes for speed make hard to prove. A macro chooses the function. A fault goes where 1234 is.
void use(int);

#if defined REPLICATED
unsigned f(const unsigned char *text) {
  unsigned sum = 0;
  for (; *text; text++)
    sum = (sum ^ 1234) + *text;
  return sum;
}

#elif defined TAILS
int f(const int *p, int *out, volatile int *seed) {
  int found = 0;
  for (; *p; p++) {
    if (*p & 1)
      *out++ = *p ^ 1234;
    else
      found += *seed;
  }
  return found;
}

#elif defined CLAMPS
static short saturated(int x) { return x > 32767 ? 32767 : x < -32768 ? -32768 : x; }

void f(short *p, short *u, const short *r, int n) {
  while (n--) {
    short d = *p, kept = d;
#pragma clang loop unroll(full)
    for (int i = 0; i < 6; i++) {
      short old = u[i];
      u[i] = kept;
      kept = saturated(old + (short)((r[i] * d + 16384) >> 15));
      d = saturated(d + (short)((r[i] * old + 16384) >> 15));
    }
    *p++ = d;
    use(n ^ 1234);
  }
}

#elif defined QUOTIENT
void f(int *p, int bits, int used) {
  for (int *top = p + bits / 28 + used; top != p; top--)
    use(*top ^ 1234);
}

#elif defined DIVISIBLE
void f(unsigned long hold, volatile int *out) {
  if (((hold << 8 & 0xff00) + (hold >> 8)) % 31)
    use(hold ^ 1234);
  else
    *out = 1;
}

#elif defined ROTATIONS
void f(const unsigned char *p, unsigned sum) {
#pragma clang loop unroll(full)
  for (int i = 0; i < 40; i++)
    sum = (sum << 5 | sum >> 27) * 5 + p[i];
  use(sum ^ 1234);
}

#elif defined CHOSEN_BASE
void f(int *one, int *other, int *out, int which) {
  int *from = which < 5 ? one : other;
  use(0);
#pragma clang loop unroll(full)
  for (int i = 0; i < 4; i++)
    out[i] = from[i] ^ 1234;
}

#elif defined UNROLLED
void f(long *to, const long *from, unsigned size) {
  for (const char *end = (char *)to + size; (char *)to < end;)
    *to++ = *from++ ^ 1234;
}

#elif defined POPULATIONS
void f(unsigned x, unsigned y, const unsigned *table) {
  use(table[x - 4 * __builtin_popcount(y)] ^ 1234);
  unsigned low = __builtin_ctz(x), high = 31 - __builtin_clz(y);
  use(low < high ? low : high);
}

#elif defined FLOOR
void f(double x, int *p) {
  double limit = __builtin_floor(x);
  use(0);
  for (int i = 0; i < limit * 2.0; i++)
    use(p[i] ^ 1234);
}

#elif defined NEIGHBOURS
static long first, second[2];
static int third, fourth;
static char mark;
void *kept[] = {&first, second, &third, &fourth};
void f(char *p) {
  third += first++;
  fourth += second[1]++;
  for (; p != &mark; p += *p)
    use(third++ ^ 1234);
}
#endif
