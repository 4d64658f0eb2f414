/* Unaligned and big-endian access, and other small tools. */
#ifndef EPIC_BYTES_H
#define EPIC_BYTES_H

#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "epicc supports little-endian hosts only"
#endif

#define EPIC_NEVER UINT64_MAX

static inline uint8_t swap8(uint8_t value) { return value; }
static inline uint16_t swap16(uint16_t value) { return __builtin_bswap16(value); }
static inline uint32_t swap32(uint32_t value) { return __builtin_bswap32(value); }
static inline uint64_t swap64(uint64_t value) { return __builtin_bswap64(value); }

#define EPIC_DEFINE_ACCESS(bits)                                                                    \
    static inline uint##bits##_t load##bits(const void *from)                                       \
    {                                                                                               \
        uint##bits##_t value;                                                                       \
        memcpy(&value, from, sizeof value);                                                         \
        return value;                                                                               \
    }                                                                                               \
    static inline void store##bits(void *to, uint##bits##_t value) { memcpy(to, &value, sizeof value); } \
    static inline uint##bits##_t load_be##bits(const void *from) { return swap##bits(load##bits(from)); } \
    static inline void store_be##bits(void *to, uint##bits##_t value) { store##bits(to, swap##bits(value)); }

EPIC_DEFINE_ACCESS(8)
EPIC_DEFINE_ACCESS(16)
EPIC_DEFINE_ACCESS(32)
EPIC_DEFINE_ACCESS(64)

static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t divide_up(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

/* Only a hint, so the addresses need not be valid. */
static inline void prefetch(uintptr_t address, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += 64) {
        __builtin_prefetch((const void *)(address + at), 0, 2);
        __asm__ volatile(""); /* Or GCC drops the loop as idle. */
    }
}

/* Builds a loop twice and picks one at load time, where the toolchain can and the build is for any processor. */
#if defined(__x86_64__) && !defined(__AVX2__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define EPIC_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define EPIC_VECTORIZED
#endif

#endif
