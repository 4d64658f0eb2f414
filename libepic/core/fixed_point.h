/* Float sums as integer sums, one block at a time. See "Floats" in docs/design/protocol.md. */
#ifndef EPIC_FIXED_POINT_H
#define EPIC_FIXED_POINT_H

#include <stdbool.h>

#include "epic.h"

/* What ranks agree on, by taking the maximum of each field, before they send a block. */
typedef struct block_scale {
    uint32_t largest;    /* The float32 bits of the largest finite magnitude. */
    uint32_t non_finite; /* 1 if there is an Inf or a NaN. */
} block_scale;

typedef struct fixed_point {
    block_scale (*scan)(const uint8_t *elements, size_t count);
    /* Inf and NaN become 0. */
    void (*encode)(uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count, double factor);
    void (*decode)(uint8_t *restrict elements, const uint8_t *restrict lanes, size_t count, double factor, double divisor);
    /* A lane's lower half counts +Inf and its upper half -Inf. A NaN counts as both, as their sum is one. */
    void (*count_infinities)(uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count);
    void (*restore_infinities)(uint8_t *restrict elements, const uint8_t *restrict lanes, size_t count);
} fixed_point;

/* Null if the call's type cannot travel in its lanes, or they are too narrow for this many ranks. */
const fixed_point *fixed_point_for(const epic_call *call, uint32_t ranks);

/* The power of two by which to multiply a block so that no sum of `ranks` values overflows a lane. */
double fixed_point_factor(block_scale scale, uint32_t lane_bits, uint32_t ranks);

#endif
