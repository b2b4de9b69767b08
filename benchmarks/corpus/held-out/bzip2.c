/* bzip2: compressing a log, and decompressing it with the decoder that needs little memory. */
#include "bench.h"
#include "bzlib.h"

enum { SIZE = 700 };
static char text[SIZE], packed[2 * SIZE], unpacked[SIZE];

void bz_internal_error(int code) { CHECK(0); }

int main(void) {
  unsigned size = SIZE - pick(50), small = sizeof packed, large = sizeof unpacked;
  fill_text(text, SIZE);
  CHECK(BZ2_bzBuffToBuffCompress(packed, &small, text, size, 1, 0, 0) == BZ_OK);
  CHECK(BZ2_bzBuffToBuffDecompress(unpacked, &large, packed, small, 1, 0) == BZ_OK && large == size);
  for (unsigned i = 0; i < size; i += 7) CHECK(unpacked[i] == text[i]);
  mix_bytes(packed, small);
  return report("bzip2");
}
