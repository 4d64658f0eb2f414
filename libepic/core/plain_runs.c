#include "plain_runs.h"

#include "call.h"
#include "floats.h"
#include "scales.h"

bool plain_runs_are_off;

#ifdef __x86_64__
#include <immintrin.h>

#define KERNEL __attribute__((target("avx2,f16c")))
#define PART KERNEL __attribute__((always_inline)) static inline /* So that its type and its lanes are constants. */
#define WIDTH 8

PART __m128i load_half(const uint8_t *from) { return _mm_loadu_si128((const __m128i *)from); }
PART void store_half(uint8_t *to, __m128i bytes) { _mm_storeu_si128((__m128i *)to, bytes); }
PART __m128i low_quarters(__m256i bytes) { return _mm256_castsi256_si128(_mm256_permute4x64_epi64(bytes, 0x08)); }
PART __m256i shuffled(__m256i bytes, long long high, long long low) { return _mm256_shuffle_epi8(bytes, _mm256_set_epi64x(high, low, high, low)); }
PART __m256i swapped(__m256i words) { return shuffled(words, 0x0C0D0E0F08090A0B, 0x0405060700010203); }
PART __m256 two_to(int exponent) { return _mm256_set1_ps(float_of((uint32_t)(127 + exponent) << 23)); }

PART __m256 load_elements(epic_type type, const uint8_t *elements, uint32_t index)
{
    if (type == EPIC_FLOAT32)
        return _mm256_loadu_ps((const float *)(elements + 4 * index));
    __m128i narrow = load_half(elements + 2 * index);
    return type == EPIC_FLOAT16 ? _mm256_cvtph_ps(narrow) : (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(narrow), 16);
}

PART void store_elements(epic_type type, uint8_t *elements, uint32_t index, __m256 values)
{
    if (type == EPIC_FLOAT32) {
        _mm256_storeu_ps((float *)(elements + 4 * index), values);
    } else if (type == EPIC_FLOAT16) {
        store_half(elements + 2 * index, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    } else {
        __m256i odd = _mm256_srli_epi32((__m256i)values, 16) & _mm256_set1_epi32(1);
        __m256i rounded = _mm256_add_epi32(_mm256_add_epi32((__m256i)values, _mm256_set1_epi32(0x7FFF)), odd);
        store_half(elements + 2 * index, low_quarters(shuffled(rounded, 0, 0x0F0E0B0A07060302)));
    }
}

/* These two are as digits_pack() and digits_unpack(). */
PART void store_digits(uint32_t lane_log, uint8_t *lanes, uint32_t index, __m256i digits)
{
    if (lane_log == 2) {
        _mm256_storeu_si256((__m256i *)(lanes + 4 * index), swapped(digits));
    } else {
        __m256i pairs = _mm256_add_epi32(_mm256_slli_epi32(digits, 16), _mm256_srli_epi64(digits, 32));
        store_half(lanes + 2 * index, low_quarters(shuffled(pairs, 0, 0x08090A0B00010203)));
    }
}

PART __m256i load_sums(uint32_t lane_log, const uint8_t *lanes, uint32_t index)
{
    if (lane_log == 2)
        return swapped(_mm256_loadu_si256((const __m256i *)(lanes + 4 * index)));
    __m256i twice = shuffled(_mm256_cvtepu32_epi64(load_half(lanes + 2 * index)), 0x08090A0B08090A0B, 0x0001020300010203);
    return _mm256_srai_epi32(_mm256_sllv_epi32(_mm256_add_epi32(twice, _mm256_set1_epi64x(0x8000)), _mm256_set1_epi64x(16ll << 32)), 16);
}

/* Rounds to odd, as sticky_float() does. A long sum's low byte becomes one sticky bit. */
PART __m256 sticky_floats(__m256i sums)
{
    __m256i magnitude = _mm256_abs_epi32(sums), is_long = _mm256_cmpgt_epi32(_mm256_srli_epi32(magnitude, 24), _mm256_setzero_si256());
    __m256i low = is_long & _mm256_set1_epi32(0xFF), sticky = _mm256_add_epi32(magnitude & low, low);
    return _mm256_cvtepi32_ps(_mm256_sign_epi32(_mm256_andnot_si256(low, magnitude | sticky), sums));
}

PART uint32_t largest_of(__m256i values)
{
    __m128i half = _mm_max_epu32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
    half = _mm_max_epu32(half, _mm_shuffle_epi32(half, 0x4E));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(half, _mm_shuffle_epi32(half, 0xB1)));
}

PART uint32_t least_of(__m256i values) { return ~largest_of(~values); }

PART uint32_t scan(epic_type type, const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count)
{
    const fixed_format own = *format; /* Writing lanes cannot change this one. */
    uint32_t first = 0;
    for (; first + own.run_length <= count; first += own.run_length, lanes += own.scale_lanes) {
        __m256i all_ones = _mm256_set1_epi32(-1), most = _mm256_setzero_si256(), least = all_ones, below_nonzero = all_ones;
        for (uint32_t i = first; i < first + own.run_length; i += WIDTH) {
            __m256i magnitude = (__m256i)load_elements(type, elements, i) & _mm256_set1_epi32(FLOAT_MAGNITUDE);
            most = _mm256_max_epu32(most, magnitude);
            least = _mm256_min_epu32(least, magnitude);
            below_nonzero = _mm256_min_epu32(below_nonzero, _mm256_add_epi32(magnitude, all_ones));
        }
        uint32_t largest = largest_of(most);
        if (largest >= FLOAT_INFINITY)
            break;
        if (own.scale_lanes == LONG_RUN_LANES)
            scales_write_long(lanes, (magnitudes){largest, least_of(least), largest ? least_of(below_nonzero) + 1 : FLOAT_INFINITY, false});
        else if (!scales_write_plain_short(&own, lanes, largest, least_of(least)))
            break;
    }
    return first;
}

static bool is_plain(run_scale scale) { return scale.digits == 1 && !scale.has_non_finite; }

PART uint32_t encode(epic_type type, uint32_t lane_log, const fixed_block *runs, uint8_t *lanes, const uint8_t *elements)
{
    uint32_t first = 0, length = runs->format->run_length, count = runs->count;
    int bits = (int)runs->format->digit_bits;
    __m256i highest = _mm256_set1_epi32((1 << bits) - 1), lowest = _mm256_set1_epi32(1 - (1 << bits));
    for (const run_scale *scale = runs->scales; first + length <= count && is_plain(*scale); first += length, scale++) {
        int shift = bits - scale->exponent;
        __m256 half = two_to(shift / 2), rest = two_to(shift - shift / 2); /* The whole factor may be too large for a float. */
        for (uint32_t i = first; i < first + length; i += WIDTH) {
            __m256i digits = _mm256_cvtps_epi32(load_elements(type, elements, i) * half * rest);
            store_digits(lane_log, lanes, i, _mm256_max_epi32(_mm256_min_epi32(digits, highest), lowest));
        }
    }
    return first;
}

static bool are_zeros(const uint8_t *bytes, size_t length) { return !*bytes && !memcmp(bytes, bytes + 1, length - 1); }

PART uint32_t decode(epic_type type, uint32_t lane_log, const fixed_block *runs, uint8_t *elements, const uint8_t *lanes)
{
    uint32_t first = 0, length = runs->format->run_length, count = runs->count;
    int shift = (int)runs->format->digit_bits + __builtin_ctz(runs->format->divisor);
    for (const run_scale *scale = runs->scales; first + length <= count && is_plain(*scale); first += length, scale++) {
        /* A smaller unit would round a second time. */
        bool is_exact = scale->exponent - shift >= -126;
        if (!is_exact && !are_zeros(lanes + (first << lane_log), length << lane_log))
            break;
        __m256 unit = two_to(is_exact ? scale->exponent - shift : 0);
        for (uint32_t i = first; i < first + length; i += WIDTH) {
            __m256i sums = load_sums(lane_log, lanes, i);
            store_elements(type, elements, i, (type != EPIC_FLOAT32 && lane_log == 2 ? sticky_floats(sums) : _mm256_cvtepi32_ps(sums)) * unit);
        }
    }
    return first;
}

#define FOR_FORMAT(function, runs, ...)                                                                                \
    (runs->format->type == EPIC_FLOAT32 ? function(EPIC_FLOAT32, 2, runs, __VA_ARGS__)                                 \
     : runs->format->type == EPIC_FLOAT16 ? FOR_LANES(function, EPIC_FLOAT16, runs, __VA_ARGS__)                       \
                                          : FOR_LANES(function, EPIC_BFLOAT16, runs, __VA_ARGS__))
#define FOR_LANES(function, type, runs, ...) \
    (runs->format->lane_log == 2 ? function(type, 2, runs, __VA_ARGS__) : function(type, 1, runs, __VA_ARGS__))

KERNEL static uint32_t scan_any(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count)
{
    if (format->type == EPIC_FLOAT32)
        return scan(EPIC_FLOAT32, format, lanes, elements, count);
    return format->type == EPIC_FLOAT16 ? scan(EPIC_FLOAT16, format, lanes, elements, count) : scan(EPIC_BFLOAT16, format, lanes, elements, count);
}

KERNEL static uint32_t encode_any(const fixed_block *runs, uint8_t *lanes, const uint8_t *elements) { return FOR_FORMAT(encode, runs, lanes, elements); }
KERNEL static uint32_t decode_any(const fixed_block *runs, uint8_t *elements, const uint8_t *lanes) { return FOR_FORMAT(decode, runs, elements, lanes); }

/* Every processor with AVX2 has F16C. */
static bool can_take(const fixed_format *format)
{
    bool has_code = format->type == EPIC_FLOAT32 || format->type == EPIC_FLOAT16 || format->type == EPIC_BFLOAT16;
    return has_code && format->run_length % WIDTH == 0 && !plain_runs_are_off && __builtin_cpu_supports("avx2");
}

uint32_t plain_runs_scan(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count)
{
    return can_take(format) ? scan_any(format, lanes, elements, count) : 0;
}

uint32_t plain_runs_encode(const fixed_block *runs, uint8_t *lanes, const uint8_t *elements)
{
    return can_take(runs->format) ? encode_any(runs, lanes, elements) : 0;
}

uint32_t plain_runs_decode(const fixed_block *runs, uint8_t *elements, const uint8_t *lanes)
{
    bool divides_exactly = !(runs->format->divisor & (runs->format->divisor - 1));
    return divides_exactly && can_take(runs->format) ? decode_any(runs, elements, lanes) : 0;
}

#else
#pragma GCC diagnostic ignored "-Wunused-parameter"
uint32_t plain_runs_scan(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count) { return 0; }
uint32_t plain_runs_encode(const fixed_block *runs, uint8_t *lanes, const uint8_t *elements) { return 0; }
uint32_t plain_runs_decode(const fixed_block *runs, uint8_t *elements, const uint8_t *lanes) { return 0; }
#endif
