/* The lane operations, for hosts and engines. */
#include "floats.h"
#include "lanes.h"

typedef void combiner(uint8_t *restrict lanes, const uint8_t *restrict other, size_t bytes);

#define DEFINE_COMBINER(name, bits, expression)                                                               \
    EPIC_VECTORIZED static void name##bits(uint8_t *restrict lanes, const uint8_t *restrict other, size_t bytes) \
    {                                                                                                         \
        for (size_t i = 0; i < bytes / (bits / 8); i++) {                                                     \
            uint##bits##_t a = load_be##bits(lanes + i * (bits / 8)), b = load_be##bits(other + i * (bits / 8)); \
            store_be##bits(lanes + i * (bits / 8), (uint##bits##_t)(expression));                             \
        }                                                                                                     \
    }

/* The 1u keeps narrow lanes from being multiplied as signed integers, which may not overflow. */
#define DEFINE_INTEGER_COMBINERS(bits)        \
    DEFINE_COMBINER(add, bits, a + b)         \
    DEFINE_COMBINER(max, bits, a > b ? a : b) \
    DEFINE_COMBINER(multiply, bits, 1u * a * b)

DEFINE_INTEGER_COMBINERS(8)
DEFINE_INTEGER_COMBINERS(16)
DEFINE_INTEGER_COMBINERS(32)
DEFINE_INTEGER_COMBINERS(64)
DEFINE_COMBINER(or, 8, a | b)
DEFINE_COMBINER(xor, 8, a ^ b)
DEFINE_COMBINER(float_add, 32, bits_of(float_of(a) + float_of(b)))
DEFINE_COMBINER(float_add, 64, bits_of_double(double_of(a) + double_of(b)))
DEFINE_COMBINER(float_multiply, 32, bits_of(float_of(a) * float_of(b)))
DEFINE_COMBINER(float_multiply, 64, bits_of_double(double_of(a) * double_of(b)))

static combiner *const combiners[LANE_OPERATION_COUNT][4] = {
    [LANES_ADD] = {add8, add16, add32, add64},
    [LANES_EXCHANGE] = {add8, add16, add32, add64},
    [LANES_MAX] = {max8, max16, max32, max64},
    [LANES_OR] = {or8, or8, or8, or8},
    [LANES_XOR] = {xor8, xor8, xor8, xor8},
    [LANES_MULTIPLY] = {multiply8, multiply16, multiply32, multiply64},
    [LANES_FLOAT_ADD] = {NULL, NULL, float_add32, float_add64},
    [LANES_FLOAT_MULTIPLY] = {NULL, NULL, float_multiply32, float_multiply64},
};

void lanes_combine(lane_operation operation, uint32_t lane_log, uint8_t *restrict lanes, const uint8_t *restrict other,
                   size_t bytes)
{
    if (operation < LANE_OPERATION_COUNT && lane_log < 4 && combiners[operation][lane_log])
        combiners[operation][lane_log](lanes, other, bytes);
}
