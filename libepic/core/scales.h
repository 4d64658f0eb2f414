/* What a rank says about a run of floats, and what all ranks conclude from the maximum of what they said. */
#ifndef EPIC_SCALES_H
#define EPIC_SCALES_H

#include "bytes.h"
#include "call.h"
#include "fixed_point.h"

#define LONG_RUN_LANES 3

/* A short run gets more digits if over a quarter of it would lose so many of its type's fraction bits. */
#define SHORT_RUN_BITS_LOST 3

/* A short run's lane has a zero, an exponent, and 7 bits that are all ones less the digits. */
#define SHORT_RUN_DIGITS_MASK 0x7Fu

/* The bits of some float32 magnitudes. Inf and NaN count only for `least` and `non_finite`. */
typedef struct magnitudes {
    uint32_t largest, least, least_nonzero, non_finite;
} magnitudes;

/* A long run takes three lanes of 8 bits, which prove how small an element's largest term can be. */
static inline void scales_write_long(uint32_t *lanes, magnitudes own)
{
    lanes[0] = own.largest >> 23;
    lanes[1] = own.non_finite ? 255 : own.least >> 23;
    lanes[2] = 255 - (own.least_nonzero >> 23);
}

/* A short run, under `tolerance = ring`, takes one lane of 16 bits, in which the rank with the largest value decides.
 * `own` has the float32 bits of its elements. */
uint32_t scales_short_lane(const fixed_format *format, const uint32_t *own, uint32_t count);

/* Values with a lower biased exponent lose too many bits beside one with this. */
static inline uint32_t scales_small_beside(const fixed_format *format, uint32_t biased)
{
    uint32_t wanted_bits = (uint32_t)larger(type_rows[format->type].fraction_bits, 7) - SHORT_RUN_BITS_LOST;
    return (uint32_t)larger(biased + wanted_bits, format->digit_bits + 1) - format->digit_bits;
}

/* Writes that lane if the run's largest and least magnitudes, both finite, are enough to settle it. */
static inline bool scales_write_plain_short(const fixed_format *format, uint32_t *lane, uint32_t largest, uint32_t least)
{
    *lane = largest ? largest >> 23 << 7 | (SHORT_RUN_DIGITS_MASK - 1) : 0;
    return !largest || least >> 23 >= scales_small_beside(format, largest >> 23);
}

/* Takes any lanes, since they come from the network. */
run_scale scales_read(const fixed_format *format, const uint32_t *lanes);

#endif
