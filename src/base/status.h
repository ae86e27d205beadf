/* How C code reports failure: a status, and a message for the user. */
#ifndef LT_BASE_STATUS_H
#define LT_BASE_STATUS_H

typedef enum { LT_OK, LT_INVALID, LT_NO_MEMORY, LT_IO } lt_status;

typedef struct {
  char message[320];
} lt_error;

/* Writes the message, cut to fit, and returns `status`. */
lt_status lt_fail(lt_error *error, lt_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Returns from the calling function unless `expression` gives LT_OK. */
#define LT_TRY(expression)                                                                                   \
  do {                                                                                                       \
    lt_status tried = (expression);                                                                          \
    if (tried != LT_OK) return tried;                                                                        \
  } while (0)

#endif
