#include "scales.h"

#include "floats.h"

/* Ranks speak of float32's biased exponents. Those come from the bits, so they agree even if one flushes subnormals. */
#define NON_FINITE 255u
#define LOWEST_BIT (-149)

/* A run that gets more digits gets enough for its smallest values to keep so many bits. */
#define BITS_KEPT 11

/* In place of a short run's exponent and digits. */
#define SOME_NON_FINITE 0x8000u
#define ALL_NON_FINITE 0xFFFFu

/* Magnitudes with this biased exponent are below 2 to this power. */
static int exponent_above(uint32_t biased) { return (int)larger(biased, 1) - 126; }

static uint8_t digits_down_to(const fixed_format *format, int exponent, uint32_t least_biased)
{
    int span = exponent - (least_biased ? exponent_above(least_biased) - BITS_KEPT : LOWEST_BIT);
    return span > (int)format->digit_bits ? (uint8_t)divide_up((uint64_t)span, format->digit_bits) : 1;
}

static run_scale read_long(const fixed_format *format, const uint32_t *lanes)
{
    run_scale scale = {(int16_t)exponent_above((uint8_t)lanes[0]), 1, lanes[1] >= NON_FINITE};
    /* No rank has a term below the last lane's, and some rank has none below the middle lane's. */
    uint32_t least = (uint32_t)larger(NON_FINITE - (uint8_t)lanes[2], scale.has_non_finite ? 0 : lanes[1]);
    if (format->lane_log == 2) /* A tolerance that admits narrower lanes has given up on small values. */
        scale.digits = digits_down_to(format, scale.exponent, least);
    return scale;
}

static uint8_t digits_wanted(const fixed_format *format, const uint32_t *own, uint32_t count, uint32_t largest, uint32_t small)
{
    uint32_t small_values = 0, zeros = 0, least = largest;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t magnitude = own[i] & FLOAT_MAGNITUDE;
        zeros += !magnitude;
        small_values += magnitude && magnitude >> 23 < small;
        least = magnitude ? (uint32_t)smaller(least, magnitude >> 23) : least;
    }
    if (4 * small_values > count || least + SHORT_RUN_FAR_BELOW < small)
        return digits_down_to(format, exponent_above(largest), least);
    return 2 * zeros > count ? 2 : 1; /* Where this rank has zeros, others may have values of any size. */
}

EPIC_VECTORIZED static uint32_t short_lane(const fixed_format *format, const uint32_t *own, uint32_t count)
{
    uint32_t largest = 0, least = UINT32_MAX;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t magnitude = own[i] & FLOAT_MAGNITUDE;
        largest = magnitude > largest ? magnitude : largest;
        least = magnitude < least ? magnitude : least;
    }
    if (largest >= FLOAT_INFINITY)
        return least >= FLOAT_INFINITY ? ALL_NON_FINITE : SOME_NON_FINITE;
    uint32_t biased = largest >> 23, span = scales_short_span(format), small = (uint32_t)larger(biased, span + 1) - span;
    return largest ? biased << 7 | (SHORT_RUN_DIGITS_MASK - digits_wanted(format, own, count, biased, small)) : 0;
}

uint32_t scales_short_lane(const fixed_format *format, const uint32_t *own, uint32_t count) { return short_lane(format, own, count); }

static run_scale read_short(const fixed_format *format, uint32_t lane)
{
    if (!lane || lane == ALL_NON_FINITE)
        return (run_scale){0, 1, lane};
    /* Beside an Inf the lane has no room for the finite values' exponent, so the digits span all that there are. */
    bool has_non_finite = lane >= SOME_NON_FINITE;
    int exponent = exponent_above(has_non_finite ? NON_FINITE - 1 : lane >> 7);
    uint32_t digits = has_non_finite ? SHORT_RUN_DIGITS_MASK : SHORT_RUN_DIGITS_MASK - (lane & SHORT_RUN_DIGITS_MASK);
    digits = digits > 1 ? (uint32_t)smaller(digits, digits_down_to(format, exponent, 0)) : 1;
    return (run_scale){(int16_t)exponent, (uint8_t)digits, has_non_finite};
}

static inline bool has_one_digit(uint32_t lane) { return !lane | ((lane & ~0x7F80u) == SHORT_RUN_ONE_DIGIT); }

/* Right for the runs that have one digit, and returns whether all do. It has no branches, so that it is vectorized. */
EPIC_VECTORIZED static bool read_as_one_digit(run_scale *restrict scales, const uint32_t *restrict lanes, uint32_t runs)
{
    uint32_t others = 0, one_digit = load32(&(run_scale){.digits = 1});
    for (size_t run = 0; run < runs; run++) {
        uint32_t lane = lanes[run], biased = lane >> 7 ? lane >> 7 : 1;
        store32(&scales[run], one_digit | (lane ? (biased - 126) & 0xFFFF : 0));
        others |= !has_one_digit(lane);
    }
    return !others;
}

void scales_read(const fixed_format *format, run_scale *scales, const uint32_t *lanes, uint32_t runs)
{
    if (format->scale_lanes == LONG_RUN_LANES) {
        for (uint32_t run = 0; run < runs; run++)
            scales[run] = read_long(format, lanes + run * LONG_RUN_LANES);
    } else if (!read_as_one_digit(scales, lanes, runs)) {
        for (uint32_t run = 0; run < runs; run++)
            if (!has_one_digit(lanes[run]))
                scales[run] = read_short(format, lanes[run]);
    }
}
