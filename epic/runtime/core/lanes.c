#include "lanes.h"

#include "bytes.h"
#include "call.h"

lane_operation lanes_operation(const epic_call *call)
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
    default:
        return LANES_ADD; /* A copy is a sum with one term. */
    }
}

/* Min is max, and AND is OR, of the inverted values. Flipping the sign bit orders signed values as unsigned. */
static uint64_t flipped_bits(const epic_call *call)
{
    bool compares = call->op == EPIC_MIN || call->op == EPIC_MAX;
    uint64_t sign = (uint64_t)1 << ((8u << epic_size_log(call->type)) - 1);
    return (call->op == EPIC_MIN || call->op == EPIC_AND ? UINT64_MAX : 0) ^
           (compares && (epic_is_signed(call->type) || epic_is_float(call->type)) ? sign : 0);
}

static uint64_t infinity_bits(epic_type type)
{
    return type == EPIC_FLOAT16 ? 0x7C00 : type == EPIC_BFLOAT16 ? 0x7F80 : type == EPIC_FLOAT32 ? 0x7F800000 : 0x7FFull << 52;
}

/* `infinity` is 0 for integers. A negative float also has its magnitude inverted, which makes it order like a
 * signed integer, and a NaN becomes the lane that always wins. */
#define DEFINE_KERNELS(bits)                                                                                   \
    typedef uint##bits##_t lane##bits;                                                                         \
    static inline lane##bits ordered##bits(lane##bits value)                                                   \
    {                                                                                                          \
        return value >> (bits - 1) ? value ^ INT##bits##_MAX : value;                                          \
    }                                                                                                          \
    EPIC_VECTORIZED static void encode##bits(uint8_t *restrict lanes, const uint8_t *restrict elements,        \
                                             size_t count, lane##bits flip, lane##bits infinity)               \
    {                                                                                                          \
        for (size_t at = 0; at < count * (bits / 8); at += bits / 8) {                                         \
            lane##bits value = load##bits(elements + at);                                                      \
            lane##bits as_float = (value & INT##bits##_MAX) > infinity ? UINT##bits##_MAX : ordered##bits(value) ^ flip; \
            store_be##bits(lanes + at, infinity ? as_float : value ^ flip);                                    \
        }                                                                                                      \
    }                                                                                                          \
    EPIC_VECTORIZED static void decode##bits(uint8_t *restrict elements, const uint8_t *restrict lanes,        \
                                             size_t count, lane##bits flip, lane##bits infinity)               \
    {                                                                                                          \
        for (size_t at = 0; at < count * (bits / 8); at += bits / 8) {                                         \
            lane##bits value = load_be##bits(lanes + at) ^ flip;                                               \
            store##bits(elements + at, infinity ? ordered##bits(value) : value);                               \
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

static uint64_t compared_infinity(const epic_call *call)
{
    return epic_is_float(call->type) && lanes_operation(call) == LANES_MAX ? infinity_bits(call->type) : 0;
}

void lanes_encode(const epic_call *call, uint8_t *restrict lanes, const uint8_t *restrict elements, size_t count)
{
    BY_WIDTH(call->type, encode, lanes, elements, count, flipped_bits(call), compared_infinity(call))
}

void lanes_decode(const epic_call *call, uint8_t *restrict elements, const uint8_t *restrict lanes, size_t count)
{
    BY_WIDTH(call->type, decode, elements, lanes, count, flipped_bits(call), compared_infinity(call))
}

void lanes_average(epic_type type, uint8_t *elements, size_t count, uint32_t ranks)
{
    BY_WIDTH(type, average, elements, count, ranks, epic_is_signed(type))
}
