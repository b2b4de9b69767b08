#include "scheduler.h"

#include "context.h"
#include "machine.h"

enum { SLICE_MICROSECONDS = 500, A0 = 10 };

static struct {
    char stack[2048];
    struct context first;
} memory[MOST_TASKS];
static struct context *contexts[MOST_TASKS];
static int count, running;
atomic_uint switches;

void add_task(void (*function)(int), int argument) {
    struct context *context = contexts[count] = &memory[count].first;
    context->pc = (uintptr_t)function;
    context->x[A0] = argument;
    count++;
}

// The timer's entry in start.S calls this.
struct context *next_task(struct context *interrupted) {
    contexts[running] = interrupted;
    running = (running + 1) % count;
    switches++;
    set_timer(SLICE_MICROSECONDS);
    return contexts[running];
}

// It leaves the caller's stack for good, so it can have no frame.
__attribute__((naked, noreturn)) static void enter(struct context *context) {
    __asm__("mv sp, a0\n\ttail restore_context");
}

void run_tasks(void) {
    set_timer(SLICE_MICROSECONDS);
    CSR_SET(mie, TIMER_INTERRUPT | SOFTWARE_INTERRUPT);
    CSR_SET(mstatus, MSTATUS_RETURN_WITH_INTERRUPTS);
    enter(contexts[0]);
}
