// Round-robin tasks, which the timer switches.
#pragma once

#include <stdatomic.h>

enum { MOST_TASKS = 4 };

extern atomic_uint switches;

// The function must not return.
void add_task(void (*function)(int), int argument);
_Noreturn void run_tasks(void);
