#ifndef EPIC_CRC32_H
#define EPIC_CRC32_H

#include <stddef.h>
#include <stdint.h>

/* Continues zlib's CRC-32 from `crc`, which starts as 0. */
uint32_t epic_crc32(uint32_t crc, const uint8_t *data, size_t length);

/* The same, while it copies the data. */
uint32_t epic_crc32_copying(uint32_t crc, uint8_t *copy, const uint8_t *data, size_t length);

#endif
