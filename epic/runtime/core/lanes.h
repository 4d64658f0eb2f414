/* Exact collectives as lanes: big-endian unsigned integers that a switch can add, compare, OR and XOR. */
#ifndef EPIC_LANES_H
#define EPIC_LANES_H

#include "epic.h"

typedef enum { LANES_ADD, LANES_MAX, LANES_OR, LANES_XOR } lane_operation;

/* What the switch must do to the lanes of this call. */
lane_operation lanes_operation(const epic_call *call);

void lanes_encode(const epic_call *call, uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count);
void lanes_decode(const epic_call *call, uint8_t *restrict elements, const uint8_t *restrict lanes, size_t count);

/* Turns wrapped integer sums into averages, rounding down. */
void lanes_average(epic_type type, uint8_t *elements, size_t count, uint32_t ranks);

#endif
