/* Elements as vectors of float32, with the same bits as floats.h gives. */
#ifndef EPIC_FLOAT_VECTORS_H
#define EPIC_FLOAT_VECTORS_H

#include "epic.h"
#include "floats.h"
#include "vectors.h"

PART floats two_to(int exponent) { return (floats)all_words((uint32_t)(127 + exponent) << 23); }

PART uint32_t float8_rebias(uint32_t fraction_bits) { return 128u - (1u << (6 - fraction_bits)); }

/* Magnitudes from `non_finite` on become Inf, even those of a NaN. */
PART floats widen_float8s(words bits, uint32_t fraction_bits, int32_t non_finite)
{
    uint32_t rebias = float8_rebias(fraction_bits);
    signed_words magnitude = (signed_words)bits & 0x7F;
    words normal = ((words)magnitude << (23 - fraction_bits)) + (rebias << 23);
    words subnormal = (words)(to_floats(magnitude) * two_to((int)rebias - 126 - (int)fraction_bits));
    words finite = selected(magnitude < 1 << fraction_bits, subnormal, normal);
    return (floats)((bits & 0x80) << 24 | selected(magnitude < non_finite, finite, all_words(FLOAT_INFINITY)));
}

/* As round_small(), for values that are not NaN. */
PART words narrow_float8s(floats values, uint32_t fraction_bits, uint32_t too_large)
{
    uint32_t dropped = 23 - fraction_bits, rebias = float8_rebias(fraction_bits);
    words magnitude = (words)values & FLOAT_MAGNITUDE, rounder = all_words((rebias + 1 + dropped) << 23);
    words normal = (magnitude - (rebias << 23) + (1u << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
    words subnormal = (words)((floats)magnitude + (floats)rounder) - rounder;
    signed_words is_subnormal = (signed_words)magnitude < (int32_t)(rebias + 1) << 23;
    return (words)values >> 31 << 7 | selected(is_subnormal, subnormal, LANEWISE(words, min_epu32, normal, all_words(too_large)));
}

/* The upper halves are the bfloat16 values. */
PART words rounded_to_bfloat16(floats values) { return (words)values + 0x7FFF + ((words)values >> 16 & 1); }

PART floats load_elements(epic_type type, const uint8_t *elements, size_t index)
{
    switch (type) {
    case EPIC_FLOAT16:
        return (floats)SIMD(cvtph_ps)(load_half(elements + 2 * index));
    case EPIC_BFLOAT16:
        return (floats)((words)SIMD(cvtepu16_epi32)(load_half(elements + 2 * index)) << 16);
    case EPIC_FLOAT8_E4M3:
        return widen_float8s(load_bytes(elements + index), 3, 0x7F);
    case EPIC_FLOAT8_E5M2:
        return widen_float8s(load_bytes(elements + index), 2, 0x7C);
    default:
        return (floats)load_words(elements + 4 * index);
    }
}

PART void store_elements(epic_type type, uint8_t *elements, size_t index, floats values)
{
    switch (type) {
    case EPIC_FLOAT16:
        store_half(elements + 2 * index, SIMD(cvtps_ph)(values, _MM_FROUND_TO_NEAREST_INT));
        break;
    case EPIC_BFLOAT16:
        store_half(elements + 2 * index, low_halfwords(rounded_to_bfloat16(values) >> 16));
        break;
    case EPIC_FLOAT8_E4M3:
        store_low_bytes(elements + index, narrow_float8s(values, 3, 0x7F));
        break;
    case EPIC_FLOAT8_E5M2:
        store_low_bytes(elements + index, narrow_float8s(values, 2, 0x7C));
        break;
    default:
        store_words(elements + 4 * index, (words)values);
    }
}

#endif
