#define ALL(T, N)                                                                                       \
    T load_##N(T *p) { return __atomic_load_n(p, __ATOMIC_SEQ_CST) + __atomic_load_n(p, __ATOMIC_ACQUIRE); } \
    void store_##N(T *p, T x) { __atomic_store_n(p, x, __ATOMIC_SEQ_CST); }                             \
    T sub_##N(T *p, T x) { return __atomic_fetch_sub(p, x, __ATOMIC_ACQUIRE); }                         \
    T and_##N(T *p, T x) { return __atomic_fetch_and(p, x, __ATOMIC_RELEASE); }                         \
    T nand_##N(T *p, T x) { return __atomic_fetch_nand(p, x, __ATOMIC_ACQ_REL); }                       \
    T max_##N(T *p, T x) { return __atomic_fetch_max(p, x, __ATOMIC_RELAXED); }                         \
    int swap_##N(T *p, T x, T y) { return __atomic_compare_exchange_n(p, &x, y, 0, __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE); }
ALL(signed char, byte)
ALL(int, word)
ALL(unsigned long long, long)

void fences(int *p) {
    *p = 1;
    __atomic_thread_fence(__ATOMIC_ACQ_REL);
    *p = 2;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    *p = 3;
}
void lock(int *p) { while (__atomic_exchange_n(p, 1, __ATOMIC_ACQUIRE)) {} }
float add_float(float *p, float x) { return __atomic_fetch_add(p, x, __ATOMIC_SEQ_CST); }
