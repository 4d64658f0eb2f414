/* CRC-32 is written here rather than linked, because a bundle must build with a C compiler alone. */
#include "crc32.h"

#include "bytes.h"

#define POLYNOMIAL 0xEDB88320u

static uint32_t tables[8][256];

static uint32_t times_x(uint32_t remainder) { return remainder >> 1 ^ (remainder & 1 ? POLYNOMIAL : 0); }

static uint32_t by_table(uint32_t state, const uint8_t *data, size_t length)
{
    for (; length >= 8; data += 8, length -= 8) {
        uint64_t word = load64(data) ^ state;
        state = 0;
        for (int i = 0; i < 8; i++)
            state ^= tables[7 - i][word >> 8 * i & 0xFF];
    }
    while (length--)
        state = state >> 8 ^ tables[0][(state ^ *data++) & 0xFF];
    return state;
}

#ifdef __x86_64__
#include <immintrin.h>

#define NARROW __attribute__((target("pclmul")))
#define MEDIUM __attribute__((target("pclmul,vpclmulqdq,avx2")))
#define WIDE __attribute__((target("pclmul,vpclmulqdq,avx512f")))
#define QUOTIENT_OF_X64 0x1F7011641 /* x^64 divided by the polynomial, reflected. */

static int has_narrow, has_medium, has_wide;
static __m128i past_4_bytes, past_16_bytes, past_64_bytes, past_128_bytes, past_256_bytes;

/* x^n modulo the polynomial, placed for a carry-less multiply of bit-reflected operands. */
static long long power_of_x(unsigned n)
{
    uint32_t remainder = 0x80000000u;
    while (n--)
        remainder = times_x(remainder);
    return (long long)remainder << 1;
}

static __m128i fold_factors(unsigned bits) { return _mm_set_epi64x(power_of_x(bits - 32), power_of_x(bits + 32)); }

static inline __m128i load128(const uint8_t *data) { return _mm_loadu_si128((const __m128i *)data); }

MEDIUM static inline __m256i load256(const uint8_t *data) { return _mm256_loadu_si256((const __m256i *)data); }

/* Moves `block` forward to where `next` is, without changing the CRC of the whole. */
NARROW static inline __m128i fold(__m128i block, __m128i factors, __m128i next)
{
    return _mm_clmulepi64_si128(block, factors, 0x00) ^ _mm_clmulepi64_si128(block, factors, 0x11) ^ next;
}

MEDIUM static inline __m256i fold_two(__m256i blocks, __m256i factors, __m256i next)
{
    return _mm256_clmulepi64_epi128(blocks, factors, 0x00) ^ _mm256_clmulepi64_epi128(blocks, factors, 0x11) ^ next;
}

WIDE static inline __m512i fold_four(__m512i blocks, __m512i factors, __m512i next)
{
    return _mm512_clmulepi64_epi128(blocks, factors, 0x00) ^ _mm512_clmulepi64_epi128(blocks, factors, 0x11) ^ next;
}

/* The state after a block and the data that follows it. The block shrinks to 96 bits, then 64, then by Barrett's method. */
NARROW static inline uint32_t finish(__m128i block, const uint8_t *data, size_t length)
{
    for (; length >= 16; data += 16, length -= 16)
        block = fold(block, past_16_bytes, load128(data));
    __m128i low = _mm_set_epi32(0, 0, 0, -1), barrett = _mm_set_epi64x(QUOTIENT_OF_X64, (long long)POLYNOMIAL << 1 | 1);
    block = _mm_clmulepi64_si128(block, past_16_bytes, 0x10) ^ _mm_srli_si128(block, 8);
    block = _mm_clmulepi64_si128(block & low, past_4_bytes, 0x00) ^ _mm_srli_si128(block, 4);
    block ^= _mm_clmulepi64_si128(_mm_clmulepi64_si128(block & low, barrett, 0x10) & low, barrett, 0x00);
    return by_table((uint32_t)((uint64_t)_mm_cvtsi128_si64(block) >> 32), data, length);
}

NARROW static inline __m128i join(__m128i a, __m128i b, __m128i c, __m128i d)
{
    return fold(fold(fold(a, past_16_bytes, b), past_16_bytes, c), past_16_bytes, d);
}

/* For 16 bytes or more. The multiplier sets the pace, so a copy, if one is wanted, costs nothing beside it. */
NARROW static inline uint32_t by_narrow_folding(uint32_t state, const uint8_t *data, size_t length, uint8_t *copy)
{
    __m128i a = load128(data) ^ _mm_cvtsi32_si128((int)state);
    if (length < 64)
        return finish(a, data + 16, length - 16);
    __m128i b = load128(data + 16), c = load128(data + 32), d = load128(data + 48);
    for (data += 64, length -= 64; length >= 64; data += 64, length -= 64) {
        if (copy)
            memcpy(copy += 64, data, 64);
        a = fold(a, past_64_bytes, load128(data));
        b = fold(b, past_64_bytes, load128(data + 16));
        c = fold(c, past_64_bytes, load128(data + 32));
        d = fold(d, past_64_bytes, load128(data + 48));
    }
    return finish(join(a, b, c, d), data, length);
}

/* memcpy() would take narrower steps. */
MEDIUM static inline void copy_medium(uint8_t *copy, const uint8_t *data, size_t length)
{
    _Pragma("GCC unroll 4") for (size_t at = 0; at < length; at += 32)
        _mm256_storeu_si256((__m256i *)(copy + at), load256(data + at));
}

WIDE static inline void copy_wide(uint8_t *copy, const uint8_t *data, size_t length)
{
    _Pragma("GCC unroll 4") for (size_t at = 0; at < length; at += 64)
        _mm512_storeu_si512(copy + at, _mm512_loadu_si512(data + at));
}

/* For 128 bytes or more. */
MEDIUM static inline uint32_t by_medium_folding(uint32_t state, const uint8_t *data, size_t length, uint8_t *copy)
{
    __m256i far = _mm256_broadcastsi128_si256(past_128_bytes), near = _mm256_broadcastsi128_si256(past_64_bytes);
    __m256i a = load256(data) ^ _mm256_set_epi64x(0, 0, 0, state), b = load256(data + 32);
    __m256i c = load256(data + 64), d = load256(data + 96);
    for (data += 128, length -= 128; length >= 128; data += 128, length -= 128) {
        if (copy)
            copy_medium(copy += 128, data, 128);
        a = fold_two(a, far, load256(data));
        b = fold_two(b, far, load256(data + 32));
        c = fold_two(c, far, load256(data + 64));
        d = fold_two(d, far, load256(data + 96));
    }
    a = fold_two(a, near, c);
    b = fold_two(b, near, d);
    __m128i block = join(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1), _mm256_castsi256_si128(b),
                         _mm256_extracti128_si256(b, 1));
    return finish(block, data, length);
}

/* For 256 bytes or more. */
WIDE static inline uint32_t by_wide_folding(uint32_t state, const uint8_t *data, size_t length, uint8_t *copy)
{
    __m512i far = _mm512_broadcast_i32x4(past_256_bytes), near = _mm512_broadcast_i32x4(past_64_bytes);
    __m512i a = _mm512_loadu_si512(data) ^ _mm512_maskz_set1_epi32(1, (int)state), b = _mm512_loadu_si512(data + 64);
    __m512i c = _mm512_loadu_si512(data + 128), d = _mm512_loadu_si512(data + 192);
    for (data += 256, length -= 256; length >= 256; data += 256, length -= 256) {
        if (copy)
            copy_wide(copy += 256, data, 256);
        a = fold_four(a, far, _mm512_loadu_si512(data));
        b = fold_four(b, far, _mm512_loadu_si512(data + 64));
        c = fold_four(c, far, _mm512_loadu_si512(data + 128));
        d = fold_four(d, far, _mm512_loadu_si512(data + 192));
    }
    a = fold_four(fold_four(fold_four(a, near, b), near, c), near, d);
    for (; length >= 64; data += 64, length -= 64)
        a = fold_four(a, near, _mm512_loadu_si512(data));
    __m128i block = join(_mm512_extracti32x4_epi32(a, 0), _mm512_extracti32x4_epi32(a, 1), _mm512_extracti32x4_epi32(a, 2),
                         _mm512_extracti32x4_epi32(a, 3));
    return finish(block, data, length);
}
#endif

__attribute__((constructor)) static void prepare(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int table = 0; table < 8; table++) {
            for (int bit = 0; bit < 8; bit++)
                remainder = times_x(remainder);
            tables[table][byte] = remainder;
        }
    }
#ifdef __x86_64__
    __builtin_cpu_init();
    has_narrow = __builtin_cpu_supports("pclmul");
    has_medium = __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2");
    has_wide = has_medium && __builtin_cpu_supports("avx512f");
    past_4_bytes = fold_factors(32);
    past_16_bytes = fold_factors(128);
    past_64_bytes = fold_factors(512);
    past_128_bytes = fold_factors(1024);
    past_256_bytes = fold_factors(2048);
#endif
}

uint32_t epic_crc32(uint32_t crc, const uint8_t *data, size_t length)
{
#ifdef __x86_64__
    if (has_wide && length >= 256)
        return ~by_wide_folding(~crc, data, length, NULL);
    if (has_medium && length >= 128)
        return ~by_medium_folding(~crc, data, length, NULL);
    if (has_narrow && length >= 16)
        return ~by_narrow_folding(~crc, data, length, NULL);
#endif
    return ~by_table(~crc, data, length);
}

uint32_t epic_crc32_copying(uint32_t crc, uint8_t *copy, const uint8_t *data, size_t length)
{
#ifdef __x86_64__
    size_t stride = has_wide ? 256 : has_medium ? 128 : 64;
    if (has_narrow && length >= stride) {
        /* The loops copy neither their first stride nor what is left after their last. */
        memcpy(copy, data, stride);
        memcpy(copy + length - length % stride, data + length - length % stride, length % stride);
        return ~(has_wide ? by_wide_folding : has_medium ? by_medium_folding : by_narrow_folding)(~crc, data, length, copy);
    }
#endif
    return length ? epic_crc32(crc, memcpy(copy, data, length), length) : crc;
}
