// What a task that is not running has at the top of its stack. C and assembly both include this.
#pragma once

#define CONTEXT_FLOATS 128
#define CONTEXT_PC 256
#define CONTEXT_FCSR 260
#define CONTEXT_SIZE 272

#define MSTATUS_FLOAT_ON 0x2000
#define MSTATUS_RETURN_WITH_INTERRUPTS 0x1880 // mret stays in machine mode, and enables interrupts.

#ifndef __ASSEMBLER__
#include <stdint.h>

struct context {
    _Alignas(16) uintptr_t x[32];
    float f[32];
    uintptr_t pc, fcsr;
};
_Static_assert(sizeof(struct context) == CONTEXT_SIZE, "start.S has another layout");
#endif
