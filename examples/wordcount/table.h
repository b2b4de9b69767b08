#ifndef TABLE_H
#define TABLE_H

#include <stddef.h>
#include <stdint.h>

struct entry {
    char *word;
    unsigned count;
};

struct table {
    struct entry *entries;
    size_t capacity, used;
};

uint64_t hash(const char *word);
void table_add(struct table *table, const char *word);
/* Puts the most frequent words first. Nothing may be added afterwards. */
void table_rank(struct table *table);
_Noreturn void fail(const char *format, ...);

#endif
