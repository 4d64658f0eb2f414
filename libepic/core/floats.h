/* Conversions between float formats, written without branches so that loops over them vectorize. */
#ifndef EPIC_FLOATS_H
#define EPIC_FLOATS_H

#include "bytes.h"

#define FLOAT_INFINITY 0x7F800000u
#define FLOAT_MAGNITUDE 0x7FFFFFFFu

static inline float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline double double_of(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of(float value) { return load32(&value); }
static inline uint64_t bits_of_double(double value) { return load64(&value); }
static inline double power_of_two(int exponent) { return double_of((uint64_t)(1023 + exponent) << 52); }

/* The nearest integer, in two's complement. The addition leaves it in the low bits of a double. */
static inline uint32_t nearest_lane(double value) { return (uint32_t)bits_of_double(value + 0x1.8p52); }

/* Each widen_ gives the bits of the same value as a float32, or wider if it is already. */
static inline uint64_t widen_float64(uint64_t bits) { return bits; }
static inline uint32_t widen_float32(uint32_t bits) { return bits; }
static inline uint32_t widen_bfloat16(uint16_t bits) { return (uint32_t)bits << 16; }

static inline uint32_t widen_float16(uint16_t bits)
{
    uint32_t magnitude = bits & 0x7FFFu;
    uint32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224u << 23 : 112u << 23);
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-24f);
    return (uint32_t)(bits & 0x8000u) << 16 | (magnitude < 0x400 ? subnormal : normal);
}

static inline uint32_t widen_float8_e5m2(uint8_t bits) { return widen_float16((uint16_t)(bits << 8)); }

static inline uint32_t widen_float8_e4m3(uint8_t bits)
{
    uint32_t magnitude = bits & 0x7Fu;
    uint32_t normal = magnitude == 0x7F ? 0x7FC00000 : (magnitude << 20) + (120u << 23);
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-9f);
    return (uint32_t)(bits & 0x80u) << 24 | (magnitude < 8 ? subnormal : normal);
}

/* Rounds to odd, so that rounding the result again to fewer bits is the same as rounding once. */
static inline uint32_t sticky_float(double value)
{
    float nearest = (float)value;
    uint32_t toward_zero = bits_of(nearest) - (__builtin_fabs(nearest) > __builtin_fabs(value));
    return toward_zero | ((double)nearest != value);
}

/* Each narrow_ rounds to nearest, ties to even. */
static inline uint64_t narrow_float64(double value) { return bits_of_double(value); }
static inline uint32_t narrow_float32(double value) { return bits_of((float)value); }

/* Each round_ does the same to the bits of a float32. */
static inline uint16_t round_bfloat16(uint32_t bits)
{
    uint32_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return (uint16_t)((bits & FLOAT_MAGNITUDE) > FLOAT_INFINITY ? 0x7FC0 : rounded);
}

/* To a format with fewer exponent bits than float32. Magnitudes past its range become `too_large`. */
static inline uint32_t round_small(uint32_t bits, int width, int fraction_bits, uint32_t too_large, uint32_t nan)
{
    uint32_t magnitude = bits & FLOAT_MAGNITUDE;
    uint32_t dropped = 23 - (uint32_t)fraction_bits, rebias = 128u - (1u << (width - 2 - fraction_bits));
    uint32_t normal = (magnitude - (rebias << 23) + (1u << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
    /* The floats next to `rounder` are as far apart as the format's subnormals, so this addition does the rounding. */
    uint32_t rounder = (rebias + 1 + dropped) << 23;
    uint32_t subnormal = bits_of(float_of(magnitude) + float_of(rounder)) - rounder;
    uint32_t finite = magnitude < (rebias + 1) << 23 ? subnormal : normal < too_large ? normal : too_large;
    return bits >> 31 << (width - 1) | (magnitude > FLOAT_INFINITY ? nan : finite);
}

static inline uint16_t round_float16(uint32_t bits) { return (uint16_t)round_small(bits, 16, 10, 0x7C00, 0x7E00); }
static inline uint8_t round_float8_e5m2(uint32_t bits) { return (uint8_t)round_small(bits, 8, 2, 0x7C, 0x7E); }
static inline uint8_t round_float8_e4m3(uint32_t bits) { return (uint8_t)round_small(bits, 8, 3, 0x7F, 0x7F); }

static inline uint16_t narrow_bfloat16(double value) { return round_bfloat16(sticky_float(value)); }
static inline uint16_t narrow_float16(double value) { return round_float16(sticky_float(value)); }
static inline uint8_t narrow_float8_e5m2(double value) { return round_float8_e5m2(sticky_float(value)); }
static inline uint8_t narrow_float8_e4m3(double value) { return round_float8_e4m3(sticky_float(value)); }

#endif
