/* What a rank says about a run of floats, and what all ranks conclude from the maximum of what they said. */
#ifndef EPIC_SCALES_H
#define EPIC_SCALES_H

#include "bytes.h"
#include "call.h"
#include "fixed_point.h"

#define LONG_RUN_LANES 3

/* A short run gets more digits if over a quarter of it would lose so many of its type's fraction bits. */
#define SHORT_RUN_BITS_LOST 3

/* It also gets more if one value lies so many bits below what counts as small. Ordinary data has values near zero too, and
 * would otherwise be widened all the time. */
#define SHORT_RUN_FAR_BELOW 7

/* A short run's lane has a zero, an exponent, and 7 bits that are all ones less the digits. */
#define SHORT_RUN_DIGITS_MASK 0x7Fu
#define SHORT_RUN_ONE_DIGIT 0x7E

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

/* A value that lies more bits than this below the run's largest is small: it loses too much beside that. */
static inline uint32_t scales_short_span(const fixed_format *format)
{
    return format->digit_bits - ((uint32_t)larger(type_rows[format->type].fraction_bits, 7) - SHORT_RUN_BITS_LOST);
}

/* Reads the lanes of so many runs. It takes any, since they come from the network. */
void scales_read(const fixed_format *format, run_scale *scales, const uint32_t *lanes, uint32_t runs);

#endif
