/* Prints the three most frequent words on standard input. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "table.h"

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

int main(void) {
    struct table table = {0};
    char word[64];
    size_t length = 0;
    int c;
    do {
        if (isalpha(c = getchar())) {
            if (length == sizeof word - 1)
                fail("a word is longer than %zu letters", length);
            word[length++] = tolower(c);
        } else if (length) {
            word[length] = '\0';
            table_add(&table, word);
            length = 0;
        }
    } while (c != EOF);
    table_rank(&table);
    for (size_t i = 0; i < 3 && i < table.used; i++)
        printf("%u %s\n", table.entries[i].count, table.entries[i].word);
    return 0;
}
