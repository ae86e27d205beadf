/* CRC-32C (Castagnoli), the checksum of checkpoints' files and of TensorBoard's records. */
#ifndef LT_BASE_CRC32C_H
#define LT_BASE_CRC32C_H

#include <stddef.h>
#include <stdint.h>

/* The checksum of the bytes that gave `before`, 0 for none, followed by these. */
uint32_t lt_crc32c(uint32_t before, const unsigned char *bytes, size_t count);

#endif
