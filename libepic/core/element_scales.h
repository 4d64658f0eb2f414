/* Short float sums as integer sums, with a scale for each element. See "Floats" in docs/design/protocol.md. */
#ifndef EPIC_ELEMENT_SCALES_H
#define EPIC_ELEMENT_SCALES_H

#include <stdbool.h>

#include "epic.h"

/* An element is a high digit in a 32-bit lane, and in float32 also a low digit in another. Its scale is an
 * exponent, of which the ranks take the maximum before they send the digits. */
typedef struct element_codec {
    bool has_low_digit;
    void (*write_exponents)(uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count);
    void (*write_digits)(uint8_t *restrict lanes, const uint8_t *restrict elements, const uint8_t *restrict exponents,
                         size_t count, uint32_t ranks, bool low);
    void (*read_sums)(uint8_t *restrict elements, const uint8_t *high, const uint8_t *low, const uint8_t *restrict exponents,
                      size_t count, uint32_t ranks, double divisor);
} element_codec;

/* Null unless the call is a short sum, and has no tolerance that is a number and admits 16-bit lanes. */
const element_codec *element_codec_for(const epic_call *call);

#endif
