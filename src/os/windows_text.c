/* text.h for Windows, which has code pages in place of iconv. Only encodings without shift
   states are offered, so that each character can be converted by itself. */
#include "os/text.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_CHARACTER = 4, UTF_16LE = 1200, UTF_16BE = 1201, UTF_32LE = 12000, UTF_32BE = 12001 };

struct lt_os_decoder {
  const char *name; /* one that ends in "-" or is "CP" takes a number, which is added to the page */
  UINT page;
};

static const lt_os_decoder decoders[] = {
    {"UTF-8", CP_UTF8},     {"UTF-16LE", UTF_16LE}, {"UTF-16BE", UTF_16BE}, {"UTF-32LE", UTF_32LE},
    {"UTF-32BE", UTF_32BE}, {"LATIN1", 28591},      {"SHIFT_JIS", 932},     {"GBK", 936},
    {"GB18030", 54936},     {"BIG5", 950},          {"EUC-KR", 949},        {"KOI8-R", 20866},
    {"MACINTOSH", 10000},   {"ISO-8859-", 28590},   {"WINDOWS-", 0},        {"CP", 0}};

const void *lt_os_find_bytes(const void *bytes, size_t count, const void *wanted, size_t wanted_count) {
  for (const char *at = bytes; count >= wanted_count; at++, count--)
    if (memcmp(at, wanted, wanted_count) == 0) return at;
  return NULL;
}

static UINT page_named(const char *encoding) {
  for (const lt_os_decoder *known = decoders; known < decoders + ARRAYSIZE(decoders); known++) {
    size_t length = strlen(known->name);
    if (_strnicmp(encoding, known->name, length) != 0) continue;
    if (known->page != 0 && known->name[length - 1] != '-') return encoding[length] ? 0 : known->page;
    char *end = NULL;
    UINT page = known->page + strtoul(encoding + length, &end, 10);
    return !*end && page < 50000 && IsValidCodePage(page) ? page : 0;
  }
  return 0;
}

lt_os_decoder *lt_os_open_decoder(const char *encoding) {
  UINT page = page_named(encoding);
  lt_os_decoder *decoder = page ? calloc(1, sizeof *decoder) : NULL;
  if (decoder) decoder->page = page;
  return decoder;
}

void lt_os_close_decoder(lt_os_decoder *decoder) {
  free(decoder);
}

static uint32_t read_unit(const char *bytes, int count, bool big_endian) {
  uint32_t unit = 0;
  for (int i = 0; i < count; i++) unit = unit << 8 | (uint8_t)bytes[big_endian ? i : count - 1 - i];
  return unit;
}

/* The UTF-16 units of `count` bytes, or 0 unless they could be one whole character. */
static int widen(UINT page, const char *bytes, int count, wchar_t wide[2]) {
  if (page == UTF_16LE || page == UTF_16BE) {
    for (int i = 0; i + 1 < count; i += 2) wide[i / 2] = (wchar_t)read_unit(bytes + i, 2, page == UTF_16BE);
    return count % 2 == 0 ? count / 2 : 0;
  }
  if (page != UTF_32LE && page != UTF_32BE)
    return MultiByteToWideChar(page, MB_ERR_INVALID_CHARS, bytes, count, wide, 2);
  uint32_t code = read_unit(bytes, count, page == UTF_32BE);
  if (count < 4 || code > 0x10ffff) return 0;
  wide[0] = (wchar_t)(code < 0x10000 ? code : 0xd7c0 + (code >> 10));
  wide[1] = (wchar_t)(0xdc00 + (code & 0x3ff));
  return code < 0x10000 ? 1 : 2;
}

int lt_os_decode(lt_os_decoder *decoder, char **input, size_t *unread, char **output, size_t *room) {
  for (int count = 1; input && *unread > 0; count++) {
    if (*room < LONGEST_CHARACTER) return E2BIG;
    if (count > LONGEST_CHARACTER) return EILSEQ;
    if ((size_t)count > *unread) return EINVAL;
    wchar_t wide[2];
    int units = widen(decoder->page, *input, count, wide);
    int written = units ? WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide, units, *output,
                                              LONGEST_CHARACTER, NULL, NULL)
                        : 0;
    if (written == 0) continue;
    *input += count, *unread -= (size_t)count, *output += written, *room -= (size_t)written;
    count = 0;
  }
  return 0;
}
