// Three tasks sum series while interrupts break in. A fourth checks that nothing was disturbed.
#include "machine.h"
#include "scheduler.h"

enum { WORKERS = 3, TERMS = 2000, TERMS_AN_INTERRUPT = 250, LEAST_SWITCHES = 40 };

static float expected[WORKERS];
static unsigned rounds[WORKERS];
static atomic_uint all_rounds, wrong_sums, finished, interrupts;
static _Atomic uint16_t narrow_rounds;
static _Atomic float float_rounds;
static volatile float noise = 1;

// It uses floating-point registers, so it must save those of the task that it interrupts.
__attribute__((interrupt("machine"))) void software_interrupt(void) {
    set_software_interrupt(false);
    noise = noise * 0.75f + 1 / (noise + 3);
    interrupts++;
}

// 1/1 + 1/2^n + 1/3^n + ...
static float zeta(int n) {
    float sum = 0;
    for (int k = TERMS; k > 0; k--) {
        float power = 1;
        for (int i = 0; i < n; i++) power *= k;
        if (k % TERMS_AN_INTERRUPT == 0) set_software_interrupt(true);
        sum += 1 / power;
    }
    return sum;
}

static void work(int id) {
    do {
        wrong_sums += zeta(id + 2) != expected[id];
        rounds[id]++;
        atomic_fetch_add_explicit(&all_rounds, 1, memory_order_relaxed);
        narrow_rounds++;
        float seen = float_rounds;
        while (!atomic_compare_exchange_weak(&float_rounds, &seen, seen + 1)) {}
    } while (switches < LEAST_SWITCHES);
    finished++;
    for (;;) __asm__ volatile("wfi");
}

static bool check(const char *what, bool holds) {
    print(what);
    print(holds ? ": ok\n" : ": FAILED\n");
    return holds;
}

static void report(int workers) {
    while (finished != (unsigned)workers) __asm__ volatile("wfi");
    unsigned total = 0;
    for (int id = 0; id < workers; id++) total += rounds[id];
    float error = __builtin_fabsf(expected[2] - 1.0823232f); // pi^4 / 90
    bool passed = check("floating point", !wrong_sums && error < 1e-6f);
    passed &= check("atomics", all_rounds == total && narrow_rounds == (uint16_t)total && float_rounds == total);
    passed &= check("interrupts", interrupts && switches >= LEAST_SWITCHES);
    power_off(!passed);
}

int main(void) {
    for (int id = 0; id < WORKERS; id++) {
        expected[id] = zeta(id + 2); // Interrupts are still off.
        add_task(work, id);
    }
    add_task(report, WORKERS);
    run_tasks();
}
