/* The ones' complement checksum of IP, UDP and TCP. */
#ifndef EPIC_CHECKSUM_H
#define EPIC_CHECKSUM_H

#include "bytes.h"

static inline uint16_t fold_checksum(uint64_t sum)
{
    while (sum >> 16)
        sum = (sum & 0xFFFF) + (sum >> 16);
    return (uint16_t)sum;
}

static inline uint16_t internet_checksum(const uint8_t *bytes, size_t length)
{
    uint64_t sum = 0;
    size_t at = 0;
    for (; at + 4 <= length; at += 4)
        sum += load_be32(bytes + at);
    for (; at < length; at++)
        sum += at % 2 ? bytes[at] : bytes[at] << 8;
    return (uint16_t)~fold_checksum(sum);
}

#endif
