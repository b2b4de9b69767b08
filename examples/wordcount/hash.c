#include "table.h"

uint64_t hash(const char *word) {
    uint64_t state = 0;
    for (; *word; word++)
        state = (state << 5 | state >> 59) * 33 + (unsigned char)*word;
    return state ^ state >> 29;
}
