/* The loops between floats and fixed point, for each type. */
#ifndef EPIC_DIGITS_H
#define EPIC_DIGITS_H

#include "floats.h"
#include "scales.h"

typedef struct digit_kernels {
    magnitudes (*scan)(const uint8_t *elements, size_t count);
    /* The float32 bits of each element. */
    void (*widen)(uint32_t *restrict bits, const uint8_t *restrict elements, size_t count);
    /* Rounds each element times `factor` to an integer within `limit`. Inf and NaN become 0. */
    void (*round)(int32_t *restrict digits, const uint8_t *restrict elements, size_t count, double factor, int32_t limit);
    /* Adds any `tails` to the sums, and rounds each times `unit`, over `divisor`, to an element. */
    void (*finish)(uint8_t *restrict elements, const int32_t *restrict sums, const double *restrict tails, size_t count,
                   double unit, double divisor);
} digit_kernels;

/* Null if the type has no fixed point. */
const digit_kernels *digit_kernels_for(epic_type type);

/* Two narrow digits make one number, the first times 65,536 plus the second, so that a 32-bit adder adds both. An odd
 * count is filled up with a zero. */
void digits_pack(uint8_t *restrict lanes, const int32_t *restrict digits, size_t count, uint32_t lane_log);
void digits_unpack(int32_t *restrict sums, const uint8_t *restrict lanes, size_t count, uint32_t lane_log);

#endif
