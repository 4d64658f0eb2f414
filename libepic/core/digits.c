#include "digits.h"

#include <math.h>

#include "tables.h"

static inline uint32_t finite_or_zero(uint32_t bits) { return bits & -(uint32_t)((bits & FLOAT_MAGNITUDE) < FLOAT_INFINITY); }
static inline int32_t within(int32_t digit, int32_t limit) { return digit > limit ? limit : digit < -limit ? -limit : digit; }

#define DEFINE_KERNELS(type, format, width)                                                                            \
    EPIC_VECTORIZED static magnitudes scan_##format(const uint8_t *elements, size_t count)                             \
    {                                                                                                                  \
        uint32_t any = 0, largest = 0, least = UINT32_MAX, below_nonzero = UINT32_MAX;                                 \
        for (size_t i = 0; i < count; i++) {                                                                           \
            uint32_t magnitude = widen_##format(load##width(elements + i * (width / 8))) & FLOAT_MAGNITUDE;            \
            uint32_t finite = finite_or_zero(magnitude);                                                               \
            any = magnitude > any ? magnitude : any;                                                                   \
            largest = finite > largest ? finite : largest;                                                             \
            least = magnitude < least ? magnitude : least;                                                             \
            below_nonzero = finite - 1 < below_nonzero ? finite - 1 : below_nonzero;                                   \
        }                                                                                                              \
        return (magnitudes){largest, count ? least : 0, largest ? below_nonzero + 1 : FLOAT_INFINITY, any >= FLOAT_INFINITY}; \
    }                                                                                                                  \
    EPIC_VECTORIZED static void widen_all_##format(uint32_t *restrict bits, const uint8_t *restrict elements, size_t count) \
    {                                                                                                                  \
        for (size_t i = 0; i < count; i++)                                                                             \
            bits[i] = widen_##format(load##width(elements + i * (width / 8)));                                         \
    }                                                                                                                  \
    EPIC_VECTORIZED static void digits_##format(int32_t *restrict digits, const uint8_t *restrict elements, size_t count, \
                                                double factor, int32_t limit)                                          \
    {                                                                                                                  \
        for (size_t i = 0; i < count; i++) {                                                                           \
            uint32_t value = finite_or_zero(widen_##format(load##width(elements + i * (width / 8))));                  \
            digits[i] = within((int32_t)nearest_lane((double)float_of(value) * factor), limit);                        \
        }                                                                                                              \
    }                                                                                                                  \
    EPIC_VECTORIZED static void finish_##format(uint8_t *restrict elements, const int32_t *restrict sums,              \
                                                const double *restrict tails, size_t count, double unit, double divisor) \
    {                                                                                                                  \
        for (size_t i = 0; !tails && i < count; i++) {                                                                 \
            double sum = sums[i] * unit;                                                                               \
            store##width(elements + i * (width / 8), narrow_##format(divisor == 1 ? sum : sum / divisor));             \
        }                                                                                                              \
        for (size_t i = 0; tails && i < count; i++) {                                                                  \
            double sum = (sums[i] + tails[i]) * unit / divisor;                                                        \
            store##width(elements + i * (width / 8), narrow_##format(sum == sum ? sum : (double)NAN));                 \
        }                                                                                                              \
    }

NARROW_FLOAT_ROWS(DEFINE_KERNELS)
DEFINE_KERNELS(EPIC_FLOAT32, float32, 32)

#define KERNELS(type, format, width) [type] = {scan_##format, widen_all_##format, digits_##format, finish_##format},
static const digit_kernels kernels[TYPE_COUNT] = {KERNELS(EPIC_FLOAT32, float32, 32) NARROW_FLOAT_ROWS(KERNELS)};

const digit_kernels *digit_kernels_for(epic_type type) { return kernels[type].scan ? &kernels[type] : NULL; }

EPIC_VECTORIZED static void pack(uint8_t *restrict lanes, const int32_t *restrict digits, size_t count, uint32_t lane_log)
{
    if (lane_log == 2) {
        for (size_t i = 0; i < count; i++)
            store_be32(lanes + 4 * i, (uint32_t)digits[i]);
        return;
    }
    for (size_t i = 0; i < count / 2; i++)
        store_be32(lanes + 4 * i, ((uint32_t)digits[2 * i] << 16) + (uint32_t)digits[2 * i + 1]);
    if (count % 2)
        store_be32(lanes + 2 * (count - 1), (uint32_t)digits[count - 1] << 16);
}

EPIC_VECTORIZED static void unpack(int32_t *restrict sums, const uint8_t *restrict lanes, size_t count, uint32_t lane_log)
{
    if (lane_log == 2) {
        for (size_t i = 0; i < count; i++)
            sums[i] = (int32_t)load_be32(lanes + 4 * i);
        return;
    }
    for (size_t i = 0; i < (count + 1) / 2; i++) {
        uint32_t pair = load_be32(lanes + 4 * i);
        sums[2 * i] = (int16_t)((pair + 0x8000) >> 16); /* A negative second sum has borrowed from the first. */
        sums[2 * i + 1] = (int16_t)pair;
    }
}

/* GCC would export a vectorized function from the library, whatever its visibility. */
void digits_pack(uint8_t *lanes, const int32_t *digits, size_t count, uint32_t lane_log) { pack(lanes, digits, count, lane_log); }
void digits_unpack(int32_t *sums, const uint8_t *lanes, size_t count, uint32_t lane_log) { unpack(sums, lanes, count, lane_log); }
