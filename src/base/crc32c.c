#include "base/crc32c.h"

#include <string.h>

#define POLYNOMIAL 0x82f63b78U /* with its bits reversed */

enum { SLICES = 8 };

/* tables[k][b] is the remainder of the byte b followed by k zero bytes, so that eight bytes can be taken at
   once
   ("slicing by 8"). The library has no mutable globals, so each call makes them, in a few microseconds. */
static void make_tables(uint32_t tables[SLICES][256]) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t remainder = byte;
    for (int bit = 0; bit < 8; bit++) remainder = (remainder >> 1) ^ (remainder & 1 ? POLYNOMIAL : 0);
    tables[0][byte] = remainder;
  }
  for (int k = 1; k < SLICES; k++) {
    for (int byte = 0; byte < 256; byte++) {
      tables[k][byte] = (tables[k - 1][byte] >> 8) ^ tables[0][tables[k - 1][byte] & 0xff];
    }
  }
}

static uint32_t by_tables(uint32_t before, const unsigned char *bytes, size_t count) {
  uint32_t tables[SLICES][256], crc = ~before;
  make_tables(tables);
  for (; count >= SLICES; count -= SLICES, bytes += SLICES) {
    crc = tables[7][bytes[0] ^ (crc & 0xff)] ^ tables[6][bytes[1] ^ ((crc >> 8) & 0xff)] ^
          tables[5][bytes[2] ^ ((crc >> 16) & 0xff)] ^ tables[4][bytes[3] ^ (crc >> 24)] ^
          tables[3][bytes[4]] ^ tables[2][bytes[5]] ^ tables[1][bytes[6]] ^ tables[0][bytes[7]];
  }
  for (size_t i = 0; i < count; i++) crc = (crc >> 8) ^ tables[0][(crc ^ bytes[i]) & 0xff];
  return ~crc;
}

#if defined(__x86_64__)
/* Five times as fast, which decides how soon a saved chat is back. */
__attribute__((target("sse4.2"))) static uint32_t by_instruction(uint32_t before, const unsigned char *bytes,
                                                                 size_t count) {
  uint64_t crc = (uint32_t)~before, word = 0;
  for (; count >= sizeof word; count -= sizeof word, bytes += sizeof word) {
    memcpy(&word, bytes, sizeof word);
    crc = __builtin_ia32_crc32di(crc, word);
  }
  for (size_t i = 0; i < count; i++) crc = __builtin_ia32_crc32qi((uint32_t)crc, bytes[i]);
  return ~(uint32_t)crc;
}
#endif

uint32_t lt_crc32c(uint32_t before, const unsigned char *bytes, size_t count) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("sse4.2")) return by_instruction(before, bytes, count);
#endif
  return by_tables(before, bytes, count);
}
