#include "element_scales.h"

#include <math.h>

#include "call.h"
#include "floats.h"

/* An exponent is float32's biased one, at least 1, or else one of these. The high digit then holds a count. */
#define ALL_ZEROS 0u    /* It counts positive zeros, since only negative ones add up to a negative zero. */
#define NON_FINITE 255u /* Its lower half counts +Inf and its upper half -Inf. A NaN counts as both. */

static inline uint32_t exponent_of(uint32_t bits)
{
    uint32_t magnitude = bits & FLOAT_MAGNITUDE, biased = magnitude >> 23;
    return biased ? biased : magnitude != 0;
}

/* So many bits of each rank's digit can be added up without overflowing a lane. */
static inline int digit_bits(uint32_t ranks) { return __builtin_clz(ranks) - 1; }

/* Magnitudes with this exponent are below 2^(exponent - 126). */
static inline int shift_for(uint32_t exponent, int bits) { return bits + 126 - (int)exponent; }

static inline uint32_t high_digit(uint32_t value, uint32_t exponent, int bits)
{
    float real = float_of(value);
    uint32_t digit = nearest_lane((double)real * power_of_two(shift_for(exponent, bits)));
    uint32_t infinities = (uint32_t)!(real > -INFINITY) << 16 | !(real < INFINITY);
    return exponent == NON_FINITE ? infinities : exponent == ALL_ZEROS ? !value : digit;
}

static inline uint32_t low_digit(uint32_t value, uint32_t exponent, int bits)
{
    double scaled = (double)float_of(value) * power_of_two(shift_for(exponent, bits));
    double rest = scaled - (int32_t)nearest_lane(scaled);
    return exponent == NON_FINITE ? 0 : nearest_lane(rest * power_of_two(bits));
}

static inline double sum_of(uint32_t high, uint32_t low, uint32_t exponent, int bits)
{
    if (exponent == ALL_ZEROS)
        return high ? 0.0 : -0.0;
    if (exponent == NON_FINITE)
        return !(high >> 16) ? INFINITY : high & 0xFFFF ? NAN : -INFINITY;
    return ((int32_t)high + (int32_t)low * power_of_two(-bits)) * power_of_two(-shift_for(exponent, bits));
}

#define DEFINE_CODEC(format, width, has_low_digit)                                                              \
    EPIC_VECTORIZED static void exponents_##format(uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count) \
    {                                                                                                           \
        for (size_t i = 0; i < count; i++)                                                                      \
            store_be32(lanes + 4 * i, exponent_of(widen_##format(load##width(elements + i * (width / 8)))));    \
    }                                                                                                           \
    static void digits_##format(uint8_t *restrict lanes, const uint8_t *restrict elements,                      \
                                const uint8_t *restrict exponents, size_t count, uint32_t ranks, bool low)      \
    {                                                                                                           \
        int bits = digit_bits(ranks);                                                                           \
        for (size_t i = 0; i < count; i++) {                                                                    \
            uint32_t value = widen_##format(load##width(elements + i * (width / 8)));                           \
            store_be32(lanes + 4 * i, low ? low_digit(value, exponents[i], bits) : high_digit(value, exponents[i], bits)); \
        }                                                                                                       \
    }                                                                                                           \
    static void sums_##format(uint8_t *restrict elements, const uint8_t *high, const uint8_t *low,              \
                              const uint8_t *restrict exponents, size_t count, uint32_t ranks, double divisor)  \
    {                                                                                                           \
        int bits = digit_bits(ranks);                                                                           \
        for (size_t i = 0; i < count; i++) {                                                                    \
            double sum = sum_of(load_be32(high + 4 * i), has_low_digit ? load_be32(low + 4 * i) : 0, exponents[i], bits); \
            store##width(elements + i * (width / 8), narrow_##format(divisor == 1 ? sum : sum / divisor));      \
        }                                                                                                       \
    }                                                                                                           \
    static const element_codec format##_codec = {has_low_digit, exponents_##format, digits_##format, sums_##format};

DEFINE_CODEC(float32, 32, true)
#define DEFINE_NARROW_CODEC(type, format, width) DEFINE_CODEC(format, width, false)
NARROW_FLOAT_ROWS(DEFINE_NARROW_CODEC)

#define CODEC(type, format, width) [type] = &format##_codec,
static const element_codec *const codecs[TYPE_COUNT] = {CODEC(EPIC_FLOAT32, float32, 32) NARROW_FLOAT_ROWS(CODEC)};

const element_codec *element_codec_for(const epic_call *call)
{
    bool is_short = call->count << epic_size_log(call->type) <= WIRE_SHORT_CALL_BYTES;
    bool is_wanted = (epic_lane_bits(call) == 32 || epic_is_as_ring(call)) && !(call->lane_bits & WIRE_SCALE_AS_LONG);
    return is_wanted && is_short ? codecs[call->type] : NULL;
}
