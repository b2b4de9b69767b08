#include <stdint.h>
#include <stdio.h>
#include <string.h>

uint32_t checksum(const char *data, size_t length);

int main(int count, char **words) {
    for (int i = 1; i < count; i++)
        printf("%08x %s\n", checksum(words[i], strlen(words[i])), words[i]);
    return 0;
}
