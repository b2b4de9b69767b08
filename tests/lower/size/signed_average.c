/* The sums need no second word. */
int average_down(int a, int b) { return ((long long)a + b) >> 1; }
int average_up(int a, int b) { return ((long long)a + b + 1) >> 1; }
