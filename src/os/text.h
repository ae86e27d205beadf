/* What the system's C library does for text, where Windows differs. */
#ifndef LT_OS_TEXT_H
#define LT_OS_TEXT_H

#include <stddef.h>

/* `memmem`. */
const void *lt_os_find_bytes(const void *bytes, size_t count, const void *wanted, size_t wanted_count);

typedef struct lt_os_decoder lt_os_decoder;

/* NULL if the system has no encoding of that name. Names are iconv's. */
lt_os_decoder *lt_os_open_decoder(const char *encoding);
void lt_os_close_decoder(lt_os_decoder *decoder);

/* Turns bytes into UTF-8 as `iconv` does, and returns 0 or the reason why it stopped: EILSEQ at invalid
   bytes, EINVAL at an unfinished character, or E2BIG. With NULL for the input it writes what it has held
   back. */
int lt_os_decode(lt_os_decoder *decoder, char **input, size_t *unread, char **output, size_t *room);

#endif
