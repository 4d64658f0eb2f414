/* Elements as lanes: big-endian numbers that a switch or another rank can combine without knowing the call. */
#ifndef EPIC_LANES_H
#define EPIC_LANES_H

#include "epic.h"
#include "tables.h"

typedef struct lane_format {
    epic_type type;
    epic_op op;
    uint32_t divisor; /* Of the result, for an average; else 1. */
    lane_operation operation;
    uint32_t lane_log; /* Lanes are 1 << lane_log bytes wide. */
    /* If not 0, partial sums are rounded to the type itself. They are carried times this power of two, so that those of
     * an average cannot overflow. */
    float partial_scale;
} lane_format;

/* How a call travels when not in fixed point. Sums and products of narrow floats are carried as float32,
 * except for sums under `tolerance = ring`. */
lane_format lanes_format(const epic_call *call, uint32_t ranks);

void lanes_encode(const lane_format *format, uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count);
void lanes_decode(const lane_format *format, uint8_t *restrict elements, const uint8_t *restrict lanes, size_t count);

/* Folds `other` into `lanes`, which are in this format. */
void lanes_fold(const lane_format *format, uint8_t *restrict lanes, const uint8_t *restrict other, size_t bytes);

/* The same for a step. Does nothing for a pair of operation and width that does not exist. */
void lanes_combine(lane_operation operation, uint32_t lane_log, uint8_t *restrict lanes, const uint8_t *restrict other,
                   size_t bytes);

#endif
