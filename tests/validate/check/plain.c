/* Each function is right as it stands, and differs on a defined input when K is changed. */
#ifndef K
#define K 1
#endif
struct P { char a; int b; };
struct B { unsigned a : 3, b : 7; };
struct L { int v[6]; char c; };
extern int outside, row[4];
static int calls = 5;
int total, counts[8];

struct P make(char a) { struct P p; p.a = a; p.b = K; return p; }
struct B fields(int a) { struct B b; b.a = a; b.b = K; return b; }
struct L partly(int x) { struct L l; l.v[1] = x + K; return l; }
int unset(int x) { int y; if (x) y = x + K; return y; }
void members(struct P *d, char a) { d->a = a; d->b = K; }
void halves(struct { int a; short b, c; } *p) { p->b = 0; p->c = K; }
void copy(struct L *d, struct L *s) { d[0] = s[K]; }
int by_value(struct L l) { return l.v[K]; }
int indexed(int *p, int i) { return p[i] + K; }
int rare(int *p, int i, int x) { return p[i] + (x == 0x12345678 ? K : 0); }
int local(int i, int v) { int a[4] = {v, v + K, v * 2, 7}; return a[i & 3]; }
int global(int i) { total += K; counts[i & 7] = total; return total; }
int counted(void) { return calls += K; }
int external(int c) { return c ? outside : row[K]; }
int table(unsigned i) { static const short t[] = {3, K, 4, 9, 5}; return i < 5 ? t[i] : 0; }
static void bump(int *p) { *p += K; }
int helper(int x) { bump(&x); return x; }
void step(char *d, char *s) { *d++ = *s++; *d = K; }
int flag(_Bool *p) { return *p + K; }
int zeros(unsigned x) { return __builtin_clz(x) + K; }
long long quotient(long long a, long long b) { return a / b + K; }
unsigned bytes(unsigned char *p) { return p[0] | p[K] << 8; }
int chained(int **p) { return p[0][K]; }
void move(char *to, char *from) { __builtin_memmove(to, from + K, 24); }
