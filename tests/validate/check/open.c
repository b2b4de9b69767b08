/* Functions that C leaves undefined or unspecified on some inputs. No compiler's code for them is wrong. */
struct P { char a; int b; };
struct Q { char a; long long b; short c; };
struct B { unsigned a : 3, : 2, b : 7; };
struct A { int v[2], after; };
struct L { int v[8]; };
union U { char c; int i; };
int first, second, grid[2][2], counter;

struct P make(char a, int b) { struct P p; p.a = a; p.b = b; return p; }
struct P literal(char a) { return (struct P){a, 1}; }
struct P constant(void) { struct P p = {1, 2}; return p; }
struct P same(struct P p) { p.b++; return p; }
struct Q large(char a, int b) { return (struct Q){a, b, 3}; }
struct B fields(int a) { struct B b; b.a = a; b.b = 1; return b; }
struct B field_literal(int a) { return (struct B){a, 1}; }
union U narrow(char c) { union U u = {.c = c}; return u; }
struct L partly(int x) { struct L l; l.v[1] = x; return l; }
void init(struct P *d, char a) { *d = (struct P){a, 1}; }
void init_large(struct Q *d, char a) { *d = (struct Q){a, 1, 2}; }
void assign(struct P *d, struct P *s) { struct P p = *s; p.b++; *d = p; }
int peek(char a) { struct P p = {a, 1}; return ((char *)&p)[1]; }
int peek_fields(int a) { return ((char *)&(struct B){a, 1})[0]; }

int unset(int x) { int y; if (x) y = x * 3; return y; }
int unset_test(int x) { int y; if (x) y = 5; return y == 5; }
int unset_byte(int x) { unsigned char y; if (x) y = x; return y; }
void unset_store(int x, int *p) { int y; if (x > 3) y = x; *p = y; }
int no_return(int x) { if (x) return x + 7; }

int before(int *p, int n) { return p + n < p; }
int wraps(char *p, unsigned long n) { return p + n < p; }
int ordered(int *p, long i, long j) { return p + i < p + j; }
int never_null(char *p, long n) { return p + n != 0; }
int member_null(struct P *p) { return &p->b == 0; }
int distance(char *p, char *q) { return p - q > 0; }
int adjacent(void) { return &first + 1 == &second || &second + 1 == &first; }
int locals(void) { int a, b; return (&a < &b) + 2 * (&a + 1 == &b); }
int past_member(struct A *s, int i) { s->after = 1; s->v[i] = 2; return s->after; }
int past_row(int i) { grid[1][0] = 1; grid[0][i] = 2; return grid[1][0]; }
static int at(int *p, int i) { return p[i]; }
int past_variable(int i) { second = 3; return at(&first, i & 1); }

__attribute__((nonnull)) int not_null(int *p) { return p ? 1 : 2; }
int after_load(int *p) { int v = *p; return p ? v : 9; }
int at_least(int p[static 2]) { return p ? 1 : 2; }
int is_aligned(void *p) { return (long)__builtin_assume_aligned(p, 16) & 15; }
int restricted(int *restrict p, int *restrict q) { *p = 1; *q = 2; return *p; }
static int inner(int *restrict p, int *restrict q) { *p = 1; *q = 2; return *p; }
int restricted_inside(int *p, int i) { return inner(p, p + (i & 1)); }
int typed(int *p, short *q) { *p = 1; *q = 2; return *p; }
int punned(void *p, int i) { *(int *)p = 0x10001; ((short *)p)[i & 1] = 2; return *(int *)p; }
void overlapping(char *p, int n) { __builtin_memcpy(p + (n & 3), p, 8); }
int flag(_Bool *p) { return *p ? 5 : 4; }
int negated(_Bool *p) { return !*p; }
int constant_written(void) { const int k = 1; *(int *)&k = 2; return k; }

static int *dangling(int x) { int y = x, *p = &y; return p; }
int *escapes(void) { int x, *p = &x; return p; }
int after_return(int x) { return *dangling(x); }
int after_scope(int x) { int *p; { int y = x; p = &y; } return *p; }
int address_bits(void) { char c; return (unsigned long)&c % 7 == 3; }

int shifted(int x, int n) { return (x << n) + (n > 31); }
int overflows(int x) { return x * 2 / 2; }
int divided(int x, int y) { return x / y + (y == 0); }
int unreachable(int x) { if (x > 9) __builtin_unreachable(); return x > 20; }
int zeros(unsigned x) { return __builtin_clz(x) == 32; }
static int known(int x) { return __builtin_constant_p(x); }
int is_constant(void) { return known(3); }

static int next(void) { return ++counter; }
static int pair(int a, int b) { return a * 3 + b; }
int read_and_call(void) { return counter + next(); }
int arguments(void) { return pair(counter, next()); }
void unsequenced(int *p, int i) { p[i] = i++; }

static int mode;
void set_mode(void) { mode = 42; }
int get_mode(void) { return mode; }
