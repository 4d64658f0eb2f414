#include "fixed_point.h"

#include <math.h>

#include "call.h"
#include "floats.h"

#define DEFINE_SCAN(format, bits)                                                                            \
    EPIC_VECTORIZED static block_scale scan_##format(const uint8_t *elements, size_t count)                  \
    {                                                                                                        \
        uint32_t largest = 0, largest_finite = 0;                                                            \
        for (size_t i = 0; i < count; i++) {                                                                 \
            uint32_t magnitude = widen_##format(load##bits(elements + i * (bits / 8))) & FLOAT_MAGNITUDE;    \
            uint32_t finite = magnitude & -(uint32_t)(magnitude < FLOAT_INFINITY);                           \
            largest = magnitude > largest ? magnitude : largest;                                             \
            largest_finite = finite > largest_finite ? finite : largest_finite;                              \
        }                                                                                                    \
        return (block_scale){largest_finite, largest >= FLOAT_INFINITY};                                     \
    }

#define DEFINE_CODEC(format, bits, lane)                                                                     \
    EPIC_VECTORIZED static void encode_##format##_##lane(uint8_t *restrict lanes, const uint8_t *restrict elements, \
                                                         size_t count, double factor)                        \
    {                                                                                                        \
        for (size_t i = 0; i < count; i++) {                                                                 \
            uint32_t value = widen_##format(load##bits(elements + i * (bits / 8)));                          \
            value &= -(uint32_t)((value & FLOAT_MAGNITUDE) < FLOAT_INFINITY);                                \
            uint32_t rounded = nearest_lane((double)float_of(value) * factor);                               \
            store_be##lane(lanes + i * (lane / 8), (uint##lane##_t)rounded);                                 \
        }                                                                                                    \
    }                                                                                                        \
    EPIC_VECTORIZED static void decode_##format##_##lane(uint8_t *restrict elements, const uint8_t *restrict lanes, \
                                                         size_t count, double factor, double divisor)        \
    {                                                                                                        \
        double unit = 1 / factor, denominator = factor * divisor;                                            \
        for (size_t i = 0; i < count; i++) {                                                                 \
            double sum = (int##lane##_t)load_be##lane(lanes + i * (lane / 8));                               \
            store##bits(elements + i * (bits / 8), narrow_##format(divisor == 1 ? sum * unit : sum / denominator)); \
        }                                                                                                    \
    }                                                                                                        \
    static void count_##format##_##lane(uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count) \
    {                                                                                                        \
        for (size_t i = 0; i < count; i++) {                                                                 \
            float value = float_of(widen_##format(load##bits(elements + i * (bits / 8))));                   \
            uint32_t positive = !(value < INFINITY), negative = !(value > -INFINITY);                        \
            store_be##lane(lanes + i * (lane / 8), (uint##lane##_t)(negative << lane / 2 | positive));       \
        }                                                                                                    \
    }                                                                                                        \
    static void restore_##format##_##lane(uint8_t *restrict elements, const uint8_t *restrict lanes, size_t count) \
    {                                                                                                        \
        for (size_t i = 0; i < count; i++) {                                                                 \
            uint32_t counts = load_be##lane(lanes + i * (lane / 8));                                         \
            bool positive = counts & ((1u << lane / 2) - 1), negative = counts >> lane / 2;                  \
            if (counts)                                                                                      \
                store##bits(elements + i * (bits / 8), narrow_##format(!negative ? INFINITY : positive ? NAN : -INFINITY)); \
        }                                                                                                    \
    }                                                                                                        \
    static const fixed_point format##_in_##lane = {scan_##format, encode_##format##_##lane, decode_##format##_##lane, \
                                                   count_##format##_##lane, restore_##format##_##lane};

#define DEFINE_NARROW_CODECS(type, format, bits) DEFINE_SCAN(format, bits) DEFINE_CODEC(format, bits, 32) DEFINE_CODEC(format, bits, 16)
NARROW_FLOAT_ROWS(DEFINE_NARROW_CODECS)
DEFINE_SCAN(float32, 32)
DEFINE_CODEC(float32, 32, 32)

/* Scaling by such a number is exact in single precision too, which takes twice the lanes at a time. */
static bool is_normal_power_of_two(double value)
{
    return value >= 0x1p-126 && value <= 0x1p127 && !(bits_of_double(value) << 12);
}

EPIC_VECTORIZED static void encode_singles(uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count, double factor)
{
    if (!is_normal_power_of_two(factor)) {
        float32_in_32.encode(lanes, elements, count, factor);
        return;
    }
    /* The factor comes from the network. Only a false one takes a value past a lane, where the cast is undefined. */
    uint32_t too_large = factor > 0x1p-97 ? bits_of((float)(0x1p31 / factor)) : FLOAT_INFINITY;
    for (size_t i = 0; i < count; i++) {
        uint32_t value = load32(elements + 4 * i);
        value &= -(uint32_t)((value & FLOAT_MAGNITUDE) < too_large);
        uint32_t scaled = bits_of(float_of(value) * (float)factor), whole = bits_of(0x1p23f);
        /* From 2^23 on floats are whole numbers, so adding that rounds the smaller ones. */
        float rounder = float_of((scaled & ~FLOAT_MAGNITUDE) | (whole & -(uint32_t)((scaled & FLOAT_MAGNITUDE) < whole)));
        store_be32(lanes + 4 * i, (uint32_t)(int32_t)(float_of(scaled) + rounder - rounder));
    }
}

EPIC_VECTORIZED static void decode_singles(uint8_t *restrict elements, const uint8_t *restrict lanes, size_t count, double factor,
                                           double divisor)
{
    double unit = 1 / (factor * divisor);
    if (!is_normal_power_of_two(unit)) {
        float32_in_32.decode(elements, lanes, count, factor, divisor);
        return;
    }
    for (size_t i = 0; i < count; i++)
        store32(elements + 4 * i, bits_of((float)(int32_t)load_be32(lanes + 4 * i) * (float)unit));
}

static const fixed_point singles = {scan_float32, encode_singles, decode_singles, count_float32_32, restore_float32_32};

/* By type, and by whether the lanes have 32 bits. */
#define NARROW_CODECS(type, format, bits) [type] = {&format##_in_16, &format##_in_32},
static const fixed_point *const codecs[TYPE_COUNT][2] = {[EPIC_FLOAT32] = {NULL, &singles}, NARROW_FLOAT_ROWS(NARROW_CODECS)};

const fixed_point *fixed_point_for(const epic_call *call, uint32_t ranks)
{
    uint32_t lane_bits = epic_lane_bits(call);
    if ((lane_bits != 32 && lane_bits != 16) || ranks >> lane_bits / 2)
        return NULL;
    return codecs[call->type][lane_bits == 32];
}

double fixed_point_factor(block_scale scale, uint32_t lane_bits, uint32_t ranks)
{
    /* From the bits, so that every rank gets the same even if one flushes subnormals: largest < 2^exponent. */
    uint32_t biased = scale.largest >> 23 & 0xFF;
    int exponent = biased ? (int)biased - 126 : 32 - __builtin_clz(scale.largest | 1) - 149;
    int headroom = 32 - __builtin_clz(ranks);
    return power_of_two((int)lane_bits - 1 - headroom - exponent);
}
