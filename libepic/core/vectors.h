/* Vectors of x86-64: 64 bytes in a build for a processor with AVX-512, and otherwise 32, for use if it has AVX2. */
#ifndef EPIC_VECTORS_H
#define EPIC_VECTORS_H

#include <immintrin.h>

#include "bytes.h"

#if defined(__AVX512BW__) && defined(__AVX512DQ__)
#define VECTOR_BYTES 64
#define KERNEL
#define SIMD(name) _mm512_##name
typedef __m512i vector;
typedef __m256i half_vector;
#else
#define VECTOR_BYTES 32
#define KERNEL __attribute__((target("avx2,f16c,popcnt"))) /* Every processor with the first has the others. */
#define SIMD(name) _mm256_##name
typedef __m256i vector;
typedef __m128i half_vector;
#endif

/* Always inlined, so that its arguments can be constants. */
#define PART KERNEL __attribute__((always_inline)) static inline
#define WIDTH (VECTOR_BYTES / 4)

typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t signed_words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t halfwords __attribute__((vector_size(VECTOR_BYTES)));
typedef float floats __attribute__((vector_size(VECTOR_BYTES)));

#define LANEWISE(type, name, a, b) ((type)SIMD(name)((vector)(a), (vector)(b)))

PART words all_words(uint32_t value) { return (words){0} + value; }
PART halfwords all_halfwords(uint16_t value) { return (halfwords){0} + value; }
PART words selected(signed_words condition, words yes, words no) { return ((words)condition & yes) | (~(words)condition & no); }
PART floats to_floats(signed_words values) { return __builtin_convertvector(values, floats); }
PART signed_words nearest_integers(floats values) { return (signed_words)SIMD(cvtps_epi32)(values); }

PART words load_words(const uint8_t *from)
{
    words loaded;
    memcpy(&loaded, from, sizeof loaded);
    return loaded;
}

PART half_vector load_half(const uint8_t *from)
{
    half_vector loaded;
    memcpy(&loaded, from, sizeof loaded);
    return loaded;
}

PART void store_words(uint8_t *to, words values) { memcpy(to, &values, sizeof values); }
PART void store_half(uint8_t *to, half_vector values) { memcpy(to, &values, sizeof values); }

#if VECTOR_BYTES == 64
PART words shuffled(words bytes, long long high, long long low) { return LANEWISE(words, shuffle_epi8, bytes, _mm512_set4_epi64(high, low, high, low)); }
PART words neighbours_swapped(words sixteens) { return (words)_mm512_shuffle_i64x2((vector)sixteens, (vector)sixteens, 0xB1); }
PART words load_bytes(const uint8_t *from) { return (words)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from)); }
PART void store_low_bytes(uint8_t *to, words values) { _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((vector)values)); }
PART half_vector low_halfwords(words values) { return _mm512_cvtepi32_epi16((vector)values); }
PART half_vector even_words(words values) { return _mm512_cvtepi64_epi32((vector)values); }
PART words joined(half_vector low, half_vector high) { return (words)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1); }
PART uint32_t largest_of(words values) { return _mm512_reduce_max_epu32((vector)values); }

PART words first_of_each_32_bytes(words values) { return LANEWISE(words, permutexvar_epi32, ((words){0, 8}), values); }

/* A bit for each halfword, in some order. Those of the second 32 bytes are the upper sixteen. */
PART uint32_t where_below(halfwords a, halfwords b) { return _mm512_cmplt_epu16_mask((vector)a, (vector)b); }
#else
PART words shuffled(words bytes, long long high, long long low) { return LANEWISE(words, shuffle_epi8, bytes, _mm256_set_epi64x(high, low, high, low)); }
PART words neighbours_swapped(words sixteens) { return (words)_mm256_permute4x64_epi64((vector)sixteens, 0x4E); }
PART words load_bytes(const uint8_t *from) { return (words)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from)); }
PART half_vector low_eights(words values) { return _mm256_castsi256_si128(_mm256_permute4x64_epi64((vector)values, 0x08)); }
PART half_vector low_halfwords(words values) { return low_eights(shuffled(values, 0, 0x0D0C090805040100)); }
PART half_vector even_words(words values) { return low_eights(shuffled(values, 0, 0x0B0A090803020100)); }
PART void store_low_bytes(uint8_t *to, words values) { _mm_storel_epi64((__m128i *)to, _mm_packus_epi16(low_halfwords(values & 0xFF), _mm_setzero_si128())); }
PART words joined(half_vector low, half_vector high) { return (words)_mm256_set_m128i(high, low); }

PART uint32_t largest_of(words values)
{
    values = LANEWISE(words, max_epu32, values, neighbours_swapped(values));
    values = LANEWISE(words, max_epu32, values, _mm256_shuffle_epi32((vector)values, 0x4E));
    return (uint32_t)larger(values[0], values[1]);
}

PART words first_of_each_32_bytes(words values) { return values; }

PART uint32_t where_below(halfwords a, halfwords b)
{
    uint32_t twice = (uint32_t)_mm256_movemask_epi8((vector)(a < b));
    return (twice & 0x5555) | (twice >> 16 & 0xAAAA);
}
#endif

PART words swapped(words values) { return shuffled(values, 0x0C0D0E0F08090A0B, 0x0405060700010203); }
PART uint32_t least_of(words values) { return ~largest_of(~values); }

#endif
