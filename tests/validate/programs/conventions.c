#include <stdarg.h>
struct big { long a[6]; };
struct mixed { float f; int i; };
struct two { double x, y; };
void use(void *);
long take(struct big, long long, int, long double);
struct big make(int);
double report(const char *, ...);
extern int outside;
extern __thread int far_counter;
static __thread int counter;
__thread int array[4] = {1, 2};
volatile int ticks;
volatile float level;
static int first = 1, second = 2;
static const char *const names[] = {"one", "two", "three"};
int *pointer = &outside + 2;
extern int other_name __attribute__((alias("second")));
extern void maybe(void) __attribute__((weak));

int locals(int i) { return ++counter + far_counter + array[i]; }
int merged(int x) { first += x; return second++; }
const char *name(int i) { return names[i]; }
void if_present(void) { if (maybe) maybe(); }
void aligned(int x) { _Alignas(64) int a[4] = {x}; use(a); }
void on_a_page(int x) { _Alignas(4096) int a[4] = {x}; use(a); }
__attribute__((aligned(64))) long nearest(double x) { return __builtin_lround(x); }
void buffer(int n) { char text[40]; text[n] = 0; use(text); }
long long variadic(int n, ...) {
    va_list list;
    va_start(list, n);
    long long sum = 0;
    while (n--) sum ^= va_arg(list, int);
    sum ^= va_arg(list, long long);
    va_end(list);
    return sum;
}
double calls_variadic(int x, double y) { return report("%d", x, y, 1LL << 40, y, y, y, x); }
long by_value(struct big b, long long x, long double y) { b.a[1]++; return take(b, x, 3, y) + take(make(2), 1, 2, y); }
struct big returns_big(long x) { struct big b = {{x, 1, x}}; return b; }
long long many(char a, short b, long long c, int d, long long e, int f, long long g, unsigned char h, long long i) {
    return a + b + c + d + e + f + g + h + i;
}
struct mixed floats(struct mixed m, struct two t) { return (struct mixed){m.f * t.x + m.i, t.y < m.f}; }
long double wide(long double x, long double y) { return x < y ? x * y + 1 : (int)x; }
int saves(int a, int b, int c) { use(0); use(&outside); return a + b * c; }
int table(int x, int y) {
    switch (x) {
    case 0: use(0); return y;
    case 1: return outside;
    case 2: ticks = y; return 2;
    case 3: return y + 9;
    case 4: outside = 1; return 0;
    case 5: return ticks;
    }
    return -1;
}
void copy(char *to, const char *from) { __builtin_memcpy(to + 1, from, 15); }
__attribute__((interrupt("machine"))) void tick(void) { ticks++; }
__attribute__((interrupt("supervisor"))) void calls(void) { level += 1; use(0); }
__attribute__((constructor)) static void start(void) { ticks = first; }
