struct point { int x; unsigned low : 3, high : 9; char name[2][3]; struct point *next; };
enum colour { RED, BLUE = -4 };
typedef union { float real; int bits; } number;

struct point origin = {7, 5, 300, {"ab", "cd"}, &origin};
enum colour shade = BLUE;
volatile int sink;

__attribute__((noinline)) void leaf(int value) {
    sink = value;
}

static inline __attribute__((always_inline)) void inlined(int twice) {
    leaf(twice);  // The inlined call.
    sink++;
}

void unused(void) { leaf(1), leaf(2); }

__attribute__((noinline)) int outer(int count, struct point copy, double real, long long wide) {
    static int calls = 40;
    number local = {real};
    leaf(0), leaf(calls++), leaf(0);
    for (int i = 0; i < count; i++) {
        int count = i + 100;
        inlined(2 * count);  // The line to stop at.
    }
    return copy.x + local.bits + wide;
}

__attribute__((noinline)) void dynamic(int length) {
    _Alignas(64) int aligned = length + 1;
    volatile char buffer[length];
    buffer[0] = aligned;
    sink = outer(buffer[0], origin, 1.5, -5000000000);
}

void _start(void) {
    dynamic(sink + 2);
    __builtin_trap();
}
