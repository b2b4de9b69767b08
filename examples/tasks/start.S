// Reset, the vector table, and the timer's entry, which switches tasks.
#include "context.h"

    .section .text.start, "ax"
    .globl _start
_start:
    la sp, stack_top
    li t0, MSTATUS_FLOAT_ON
    csrs mstatus, t0
    la t0, vectors + 1          // The low bit asks for vectored interrupts.
    csrw mtvec, t0
    la t0, bss_start
    la t1, bss_end
1:  bgeu t0, t1, 2f
    sw zero, (t0)
    addi t0, t0, 4
    j 1b
2:  call main
    tail power_off

    .text
    .balign 64
    .option push
    .option norvc
    .option norelax
vectors:
    j unexpected_trap           // Exceptions.
    j unexpected_trap
    j unexpected_trap
    j software_interrupt        // 3
    j unexpected_trap
    j unexpected_trap
    j unexpected_trap
    j timer_interrupt           // 7
    .option pop

// Applies an instruction to each register and its place in a struct context at sp.
.macro each_register integer, float
    .irp n, 1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \integer x\n, 4 * \n(sp)
    .endr
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \float f\n, CONTEXT_FLOATS + 4 * \n(sp)
    .endr
.endm

timer_interrupt:
    addi sp, sp, -CONTEXT_SIZE
    each_register sw, fsw
    csrr t0, mepc
    sw t0, CONTEXT_PC(sp)
    frcsr t0
    sw t0, CONTEXT_FCSR(sp)
    mv a0, sp
    call next_task
    mv sp, a0

    .globl restore_context
restore_context:
    lw t0, CONTEXT_PC(sp)
    csrw mepc, t0
    lw t0, CONTEXT_FCSR(sp)
    fscsr t0
    sc.w zero, zero, (sp)       // Drops any reservation that the last task held.
    each_register lw, flw
    addi sp, sp, CONTEXT_SIZE
    mret
