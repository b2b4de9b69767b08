// The devices of QEMU's virt machine.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CSR_SET(name, bits) __asm__ volatile("csrs " #name ", %0" : : "rK"(bits) : "memory")
#define CSR_READ(name)                                      \
    ({                                                      \
        uintptr_t value;                                    \
        __asm__ volatile("csrr %0, " #name : "=r"(value));  \
        value;                                              \
    })

enum { SOFTWARE_INTERRUPT = 1 << 3, TIMER_INTERRUPT = 1 << 7 };

void print(const char *text);
void print_number(uint32_t number);
void set_timer(uint32_t microseconds);
void set_software_interrupt(bool pending);
_Noreturn void power_off(int status);
