/* Fixed point in one pass, for the runs that have one digit and no Inf or NaN, which are nearly all.
 *
 * Each function takes such runs from the start, while they are whole, and returns how many elements that was. It gives
 * the same bits as the general loops, and takes nothing for a type or on a processor that it has no code for. */
#ifndef EPIC_PLAIN_RUNS_H
#define EPIC_PLAIN_RUNS_H

#include "fixed_point.h"

uint32_t plain_runs_scan(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count);
uint32_t plain_runs_encode(const fixed_block *runs, uint8_t *lanes, const uint8_t *elements);
uint32_t plain_runs_decode(const fixed_block *runs, uint8_t *elements, const uint8_t *lanes);

/* For tests, which hold the two kinds of loop to each other. */
extern bool plain_runs_are_off;

#endif
