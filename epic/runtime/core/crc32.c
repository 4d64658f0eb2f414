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

static int has_clmul;
static __m128i past_16_bytes, past_64_bytes;

/* x^n modulo the polynomial, placed for a carry-less multiply of bit-reflected operands. */
static long long power_of_x(unsigned n)
{
    uint32_t remainder = 0x80000000u;
    while (n--)
        remainder = times_x(remainder);
    return (long long)remainder << 1;
}

static __m128i fold_factors(unsigned bits) { return _mm_set_epi64x(power_of_x(bits - 32), power_of_x(bits + 32)); }

static __m128i load128(const uint8_t *data) { return _mm_loadu_si128((const __m128i *)data); }

/* Moves `block` forward to where `next` is, without changing the CRC of the whole. */
__attribute__((target("pclmul"))) static __m128i fold(__m128i block, __m128i factors, __m128i next)
{
    return _mm_clmulepi64_si128(block, factors, 0x00) ^ _mm_clmulepi64_si128(block, factors, 0x11) ^ next;
}

__attribute__((target("pclmul"))) static uint32_t by_folding(uint32_t state, const uint8_t *data, size_t length)
{
    __m128i lanes[4];
    for (int i = 0; i < 4; i++)
        lanes[i] = load128(data + 16 * i);
    lanes[0] ^= _mm_cvtsi32_si128((int)state);
    for (data += 64, length -= 64; length >= 64; data += 64, length -= 64)
        for (int i = 0; i < 4; i++)
            lanes[i] = fold(lanes[i], past_64_bytes, load128(data + 16 * i));
    __m128i block = lanes[0];
    for (int i = 1; i < 4; i++)
        block = fold(block, past_16_bytes, lanes[i]);
    for (; length >= 16; data += 16, length -= 16)
        block = fold(block, past_16_bytes, load128(data));
    return by_table(by_table(0, (const uint8_t *)&block, 16), data, length);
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
    has_clmul = __builtin_cpu_supports("pclmul");
    past_16_bytes = fold_factors(128);
    past_64_bytes = fold_factors(512);
#endif
}

uint32_t epic_crc32(uint32_t crc, const uint8_t *data, size_t length)
{
#ifdef __x86_64__
    if (has_clmul && length >= 64)
        return ~by_folding(~crc, data, length);
#endif
    return ~by_table(~crc, data, length);
}
