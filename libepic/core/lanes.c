#include "lanes.h"

#include <math.h>

#include "call.h"
#include "floats.h"

static lane_operation operation_of(const epic_call *call)
{
    switch (call->op) {
    case EPIC_MIN:
    case EPIC_MAX:
        return LANES_MAX;
    case EPIC_AND:
    case EPIC_OR:
        return LANES_OR;
    case EPIC_XOR:
        return LANES_XOR;
    case EPIC_PROD:
        return epic_is_float(call->type) ? LANES_FLOAT_MULTIPLY : LANES_MULTIPLY;
    default:
        return epic_is_float(call->type) ? LANES_FLOAT_ADD : LANES_ADD; /* A copy is a sum with one term. */
    }
}

lane_format lanes_format(const epic_call *call, uint32_t ranks)
{
    lane_operation operation = operation_of(call);
    uint32_t lane_log = (uint32_t)larger(epic_size_log(call->type), operation >= LANES_FLOAT_ADD ? 2 : 0);
    lane_format format = {call->type, call->op, call->op == EPIC_AVG ? ranks : 1, operation, lane_log, 0};
    if (call->lane_bits == WIRE_AS_RING && epic_size_log(call->type) < lane_log) {
        format.lane_log = epic_size_log(call->type);
        format.partial_scale = (float)power_of_two(format.divisor > 1 ? __builtin_clz(format.divisor - 1) - 32 : 0);
    }
    return format;
}

/* Min is max, and AND is OR, of the inverted values. Flipping the sign bit orders signed values as unsigned. */
static uint64_t flipped_bits(const lane_format *format)
{
    bool compares = format->op == EPIC_MIN || format->op == EPIC_MAX;
    uint64_t sign = (uint64_t)1 << ((8u << epic_size_log(format->type)) - 1);
    return (format->op == EPIC_MIN || format->op == EPIC_AND ? UINT64_MAX : 0) ^
           (compares && (epic_is_signed(format->type) || epic_is_float(format->type)) ? sign : 0);
}

/* `largest` is 0 for integers. A negative float also has its magnitude inverted, which makes it order like a
 * signed integer, and a NaN becomes the lane that always wins. */
#define DEFINE_KERNELS(bits)                                                                                   \
    typedef uint##bits##_t lane##bits;                                                                         \
    static inline lane##bits ordered##bits(lane##bits value)                                                   \
    {                                                                                                          \
        return value >> (bits - 1) ? value ^ INT##bits##_MAX : value;                                          \
    }                                                                                                          \
    EPIC_VECTORIZED static void encode##bits(uint8_t *restrict lanes, const uint8_t *restrict elements,        \
                                             size_t count, lane##bits flip, lane##bits largest)                \
    {                                                                                                          \
        for (size_t at = 0; at < count * (bits / 8); at += bits / 8) {                                         \
            lane##bits value = load##bits(elements + at);                                                      \
            lane##bits as_float = (value & INT##bits##_MAX) > largest ? UINT##bits##_MAX : ordered##bits(value) ^ flip; \
            store_be##bits(lanes + at, largest ? as_float : value ^ flip);                                    \
        }                                                                                                      \
    }                                                                                                          \
    EPIC_VECTORIZED static void decode##bits(uint8_t *restrict elements, const uint8_t *restrict lanes,        \
                                             size_t count, lane##bits flip, lane##bits largest)                \
    {                                                                                                          \
        for (size_t at = 0; at < count * (bits / 8); at += bits / 8) {                                         \
            lane##bits value = load_be##bits(lanes + at) ^ flip;                                               \
            store##bits(elements + at, largest ? ordered##bits(value) : value);                               \
        }                                                                                                      \
    }                                                                                                          \
    static void average##bits(uint8_t *elements, size_t count, uint32_t ranks, bool is_signed)                 \
    {                                                                                                          \
        for (size_t at = 0; at < count * (bits / 8); at += bits / 8) {                                         \
            lane##bits sum = load##bits(elements + at);                                                        \
            /* For a negative sum, floor(sum / n) is ~(~sum / n). */                                           \
            lane##bits flip = is_signed && sum >> (bits - 1) ? UINT##bits##_MAX : 0;                           \
            store##bits(elements + at, (lane##bits)((lane##bits)(sum ^ flip) / ranks) ^ flip);                 \
        }                                                                                                      \
    }

DEFINE_KERNELS(8)
DEFINE_KERNELS(16)
DEFINE_KERNELS(32)
DEFINE_KERNELS(64)

#define BY_WIDTH(type, kernel, ...)                \
    switch (epic_size_log(type)) {                 \
    case 0: kernel##8(__VA_ARGS__); break;         \
    case 1: kernel##16(__VA_ARGS__); break;        \
    case 2: kernel##32(__VA_ARGS__); break;        \
    default: kernel##64(__VA_ARGS__); break;       \
    }

/* Results hold one kind of NaN, since which payload survives an addition depends on the order of its operands. */
#define DEFINE_FLOAT_KERNELS(name, bits, lane, real_of)                                                        \
    EPIC_VECTORIZED static void encode_##name(uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count) \
    {                                                                                                          \
        for (size_t i = 0; i < count; i++)                                                                     \
            store_be##lane(lanes + i * (lane / 8), widen_##name(load##bits(elements + i * (bits / 8))));       \
    }                                                                                                          \
    EPIC_VECTORIZED static void decode_##name(uint8_t *restrict elements, const uint8_t *restrict lanes,       \
                                              size_t count, double divisor)                                    \
    {                                                                                                          \
        for (size_t i = 0; i < count; i++) {                                                                   \
            double value = real_of(load_be##lane(lanes + i * (lane / 8))) / divisor;                           \
            store##bits(elements + i * (bits / 8), narrow_##name(value == value ? value : (double)NAN));       \
        }                                                                                                      \
    }

#define DEFINE_NARROW_KERNELS(type, name, bits) DEFINE_FLOAT_KERNELS(name, bits, 32, float_of)
NARROW_FLOAT_ROWS(DEFINE_NARROW_KERNELS)
DEFINE_FLOAT_KERNELS(float32, 32, 32, float_of)
DEFINE_FLOAT_KERNELS(float64, 64, 64, double_of)

#define FLOAT_KERNELS(type, name, bits) [type] = {encode_##name, decode_##name},
static const struct {
    void (*encode)(uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count);
    void (*decode)(uint8_t *restrict elements, const uint8_t *restrict lanes, size_t count, double divisor);
} float_kernels[TYPE_COUNT] = {
    NARROW_FLOAT_ROWS(FLOAT_KERNELS) FLOAT_KERNELS(EPIC_FLOAT32, float32, 32) FLOAT_KERNELS(EPIC_FLOAT64, float64, 64)
};

/* For partial sums in the type itself. */
#define DEFINE_ROUNDING_KERNELS(type, name, bits)                                                              \
    EPIC_VECTORIZED static void scale_##name(uint8_t *restrict to, const uint8_t *restrict from, size_t count, \
                                             double divisor, bool to_lanes)                                    \
    {                                                                                                          \
        for (size_t at = 0; at < count * (bits / 8); at += bits / 8) {                                         \
            double value = float_of(widen_##name(to_lanes ? load##bits(from + at) : load_be##bits(from + at))) / divisor; \
            lane##bits scaled = narrow_##name(value == value ? value : (double)NAN);                           \
            store##bits(to + at, to_lanes ? swap##bits(scaled) : scaled);                                      \
        }                                                                                                      \
    }                                                                                                          \
    /* Scaling by 1, without the doubles. */                                                                   \
    EPIC_VECTORIZED static void reorder_##name(uint8_t *restrict to, const uint8_t *restrict from, size_t count, bool to_lanes)\
    {                                                                                                          \
        for (size_t at = 0; at < count * (bits / 8); at += bits / 8) {                                         \
            lane##bits value = to_lanes ? load##bits(from + at) : load_be##bits(from + at);                    \
            value = (widen_##name(value) & FLOAT_MAGNITUDE) > FLOAT_INFINITY ? round_##name(bits_of(NAN)) : value;\
            store##bits(to + at, to_lanes ? swap##bits(value) : value);                                        \
        }                                                                                                      \
    }                                                                                                          \
    EPIC_VECTORIZED static void add_##name(uint8_t *restrict lanes, const uint8_t *restrict other, size_t bytes) \
    {                                                                                                          \
        for (size_t at = 0; at < bytes; at += bits / 8) {                                                      \
            float a = float_of(widen_##name(load_be##bits(lanes + at))), b = float_of(widen_##name(load_be##bits(other + at))); \
            store_be##bits(lanes + at, round_##name(bits_of(a + b)));                                          \
        }                                                                                                      \
    }

NARROW_FLOAT_ROWS(DEFINE_ROUNDING_KERNELS)

#define ROUNDING_KERNELS(type, name, bits) [type] = {scale_##name, reorder_##name, add_##name},
static const struct {
    void (*scale)(uint8_t *restrict to, const uint8_t *restrict from, size_t count, double divisor, bool to_lanes);
    void (*reorder)(uint8_t *restrict to, const uint8_t *restrict from, size_t count, bool to_lanes);
    void (*add)(uint8_t *restrict lanes, const uint8_t *restrict other, size_t bytes);
} rounding_kernels[TYPE_COUNT] = {NARROW_FLOAT_ROWS(ROUNDING_KERNELS)};

static void scale_partials(epic_type type, uint8_t *restrict to, const uint8_t *restrict from, size_t count, double divisor, bool to_lanes)
{
    if (divisor == 1)
        rounding_kernels[type].reorder(to, from, count, to_lanes);
    else
        rounding_kernels[type].scale(to, from, count, divisor, to_lanes);
}

void lanes_fold(const lane_format *format, uint8_t *restrict lanes, const uint8_t *restrict other, size_t bytes)
{
    if (format->partial_scale)
        rounding_kernels[format->type].add(lanes, other, bytes);
    else
        lanes_combine(format->operation, format->lane_log, lanes, other, bytes);
}

void lanes_encode(const lane_format *format, uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count)
{
    if (format->partial_scale) {
        scale_partials(format->type, lanes, elements, count, 1 / format->partial_scale, true);
    } else if (format->operation >= LANES_FLOAT_ADD) {
        float_kernels[format->type].encode(lanes, elements, count);
    } else {
        BY_WIDTH(format->type, encode, lanes, elements, count, flipped_bits(format), type_rows[format->type].largest_magnitude)
    }
}

void lanes_decode(const lane_format *format, uint8_t *restrict elements, const uint8_t *restrict lanes, size_t count)
{
    if (format->partial_scale) {
        scale_partials(format->type, elements, lanes, count, (double)format->partial_scale * format->divisor, false);
        return;
    }
    if (format->operation >= LANES_FLOAT_ADD) {
        float_kernels[format->type].decode(elements, lanes, count, format->divisor);
        return;
    }
    BY_WIDTH(format->type, decode, elements, lanes, count, flipped_bits(format), type_rows[format->type].largest_magnitude)
    if (format->divisor > 1) {
        BY_WIDTH(format->type, average, elements, count, format->divisor, epic_is_signed(format->type))
    }
}
