/* What a rank says about a run of floats, and what all ranks conclude from the maximum of what they said. */
#ifndef EPIC_SCALES_H
#define EPIC_SCALES_H

#include "fixed_point.h"

#define LONG_RUN_LANES 3

/* The bits of some float32 magnitudes. Inf and NaN count only for `least` and `non_finite`. */
typedef struct magnitudes {
    uint32_t largest, least, least_nonzero, non_finite;
} magnitudes;

/* A long run takes three lanes of 8 bits, which prove how small an element's largest term can be. */
void scales_write_long(uint32_t *lanes, magnitudes own);

/* A short run, under `tolerance = ring`, takes one lane of 16 bits, in which the rank with the largest value decides.
 * `own` has the float32 bits of the elements of several runs. */
void scales_write_short(const fixed_format *format, uint32_t *lanes, const uint32_t *own, uint32_t count);

/* Takes any lanes, since they come from the network. */
run_scale scales_read(const fixed_format *format, const uint32_t *lanes);

#endif
