#include "machine.h"

#define TEST_DEVICE ((volatile uint32_t *)0x100000)
#define MSIP ((volatile uint32_t *)0x2000000)
#define MTIMECMP ((volatile uint32_t *)0x2004000)
#define MTIME ((volatile uint32_t *)0x200bff8)
#define UART ((volatile uint8_t *)0x10000000)

enum { LINE_STATUS = 5, READY_TO_SEND = 0x20, TICKS_A_MICROSECOND = 10, PASS = 0x5555, FAIL = 0x3333 };

void print(const char *text) {
    for (; *text; text++) {
        while (!(UART[LINE_STATUS] & READY_TO_SEND)) {}
        UART[0] = *text;
    }
}

void print_number(uint32_t number) {
    char digits[11], *first = &digits[10];
    *first = 0;
    do *--first = '0' + number % 10;
    while (number /= 10);
    print(first);
}

void set_timer(uint32_t microseconds) {
    uint32_t high, low;
    do high = MTIME[1], low = MTIME[0];
    while (high != MTIME[1]);
    uint64_t when = ((uint64_t)high << 32 | low) + microseconds * TICKS_A_MICROSECOND;
    MTIMECMP[0] = UINT32_MAX;
    MTIMECMP[1] = when >> 32;
    MTIMECMP[0] = when;
}

void set_software_interrupt(bool pending) { *MSIP = pending; }

void power_off(int status) {
    *TEST_DEVICE = status ? status << 16 | FAIL : PASS;
    for (;;) __asm__ volatile("wfi");
}

void unexpected_trap(void) {
    print("unexpected trap ");
    print_number(CSR_READ(mcause));
    print("\n");
    power_off(2);
}
