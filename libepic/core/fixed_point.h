/* Long float sums as integer sums, one block at a time. See "Floats" in docs/design/protocol.md.
 *
 * A block is cut into runs, each with a scale on which the ranks agree first. An element travels as digits below that
 * scale, a step for each. Most runs need one digit. */
#ifndef EPIC_FIXED_POINT_H
#define EPIC_FIXED_POINT_H

#include <stdbool.h>

#include "epic.h"

typedef struct fixed_format {
    epic_type type;
    uint32_t lane_log;       /* A digit takes 1 << lane_log bytes. Two narrow ones share a 32-bit lane. */
    uint32_t digit_bits;     /* The rest of those bytes is the sign, and headroom for the sum. */
    uint32_t run_length;     /* In elements. */
    uint32_t scale_lanes;    /* For each run. The ranks take the maximum of each. */
    uint32_t scale_lane_log;
    uint32_t divisor;        /* Of the result, for an average; else 1. */
} fixed_format;

typedef struct run_scale {
    int16_t exponent; /* Every finite magnitude is below 2^exponent. */
    uint8_t digits;
    bool has_non_finite;
} run_scale;

typedef struct fixed_block {
    const fixed_format *format;
    const run_scale *scales;
    uint32_t count;
} fixed_block;

/* Whether the call's type can travel in its lanes, with headroom for this many ranks. */
bool fixed_point_fits(const epic_call *call, uint32_t ranks);
fixed_format fixed_point_format(const epic_call *call, uint32_t ranks, uint32_t payload);

/* This rank's scale lanes for a block. */
void fixed_point_scan(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count);

/* A block's passes are sent from the highest down to 0. That one has every element's first digit, and the others have
 * lower digits, or counts of infinities, of only the runs that need them. */
uint32_t fixed_point_passes(const fixed_block *block);

/* Returns the bytes that it has written. */
uint32_t fixed_point_encode(const fixed_block *block, uint32_t pass, uint8_t *lanes, const uint8_t *elements);

/* `tails` has a number for each element, and is zero between blocks. Pass 0 writes the elements. */
void fixed_point_decode(const fixed_block *block, uint32_t pass, uint8_t *elements, const uint8_t *lanes, double *tails);

#endif
