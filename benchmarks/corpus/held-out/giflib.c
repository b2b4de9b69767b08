/* GIFLIB: encoding a display's picture to memory, and decoding it line by line. */
#include "bench.h"
#include "gif_lib.h"

enum { WIDTH = 96, HEIGHT = 64, COLOURS = 16 };
static GifPixelType picture[HEIGHT][WIDTH], line[WIDTH];
static GifByteType file[2 * WIDTH * HEIGHT];
static int written, taken;

static int put(GifFileType *gif, const GifByteType *bytes, int size) {
  memcpy(file + written, bytes, size);
  written += size;
  return size;
}

static int get(GifFileType *gif, GifByteType *bytes, int size) {
  memcpy(bytes, file + taken, size);
  taken += size;
  return size;
}

int main(void) {
  static GifColorType palette[COLOURS];
  int error, colour = 0, height = HEIGHT - pick(4);
  fill_bytes((unsigned char *)palette, sizeof palette);
  GifFileType *gif = EGifOpen(NULL, put, &error);
  CHECK(gif && EGifPutScreenDesc(gif, WIDTH, height, 4, 0, GifMakeMapObject(COLOURS, palette)));
  CHECK(EGifPutImageDesc(gif, 0, 0, WIDTH, height, false, NULL));
  for (int y = 0; y < height; y++) {
    for (int x = 0; x < WIDTH; x++) picture[y][x] = pick(6) ? colour : (colour = pick(COLOURS));
    CHECK(EGifPutLine(gif, picture[y], WIDTH));
  }
  CHECK(EGifCloseFile(gif, &error));
  mix_bytes(file, written);

  GifRecordType record;
  gif = DGifOpen(NULL, get, &error);
  CHECK(gif && DGifGetRecordType(gif, &record) && record == IMAGE_DESC_RECORD_TYPE && DGifGetImageDesc(gif));
  for (int y = 0; y < gif->Image.Height; y++) {
    CHECK(DGifGetLine(gif, line, gif->Image.Width));
    for (int x = 0; x < WIDTH; x += 7) CHECK(line[x] == picture[y][x]);
  }
  CHECK(DGifCloseFile(gif, &error));
  return report("giflib");
}
