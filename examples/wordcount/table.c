#include <stdlib.h>
#include <string.h>

#include "table.h"

static struct entry *find(const struct table *table, const char *word) {
    size_t index = hash(word) % table->capacity;
    while (table->entries[index].word && strcmp(table->entries[index].word, word))
        index = (index + 1) % table->capacity;
    return &table->entries[index];
}

static void grow(struct table *table) {
    struct table old = *table;
    table->capacity = 2 * old.capacity + 7;
    table->entries = calloc(table->capacity, sizeof *table->entries);
    if (!table->entries)
        fail("no memory for %zu words", table->capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].word)
            *find(table, old.entries[i].word) = old.entries[i];
    free(old.entries);
}

void table_add(struct table *table, const char *word) {
    if (3 * table->used >= 2 * table->capacity)
        grow(table);
    struct entry *entry = find(table, word);
    if (!entry->count++) {
        if (!(entry->word = strdup(word)))
            fail("no memory for '%s'", word);
        table->used++;
    }
}

static int by_count(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    if (a->count != b->count)
        return a->count < b->count ? 1 : -1;
    return a->count ? strcmp(a->word, b->word) : 0;
}

void table_rank(struct table *table) {
    if (table->entries)
        qsort(table->entries, table->capacity, sizeof *table->entries, by_count);
}
