#include "plain_runs.h"

#include "call.h"
#include "floats.h"
#include "scales.h"

bool plain_runs_are_off;

#ifdef __x86_64__
#include "float_vectors.h"

/* A vector of halfwords holds whole short runs. */
#define SHORT_RUNS (VECTOR_BYTES / 2 / WIRE_SHORT_RUN)
#define HALFWORD_INFINITY (FLOAT_INFINITY >> 16)

/* With a lower exponent, a run's factor or its unit might not be a normal float. */
#define LEAST_PAIRED_EXPONENT (-100)

/* These two are as digits_pack() and digits_unpack(). */
PART void store_digits(uint32_t lane_log, uint8_t *lanes, size_t index, words digits)
{
    if (lane_log == 2)
        store_words(lanes + 4 * index, swapped(digits));
    else
        store_half(lanes + 2 * index, even_words(swapped((digits << 16) + (words)SIMD(srli_epi64)((vector)digits, 32))));
}

PART signed_words first_sums(words pairs) { return (signed_words)(pairs + 0x8000) >> 16; }
PART signed_words second_sums(words pairs) { return (signed_words)(pairs << 16) >> 16; }

PART signed_words load_sums(uint32_t lane_log, const uint8_t *lanes, size_t index)
{
    if (lane_log == 2)
        return (signed_words)swapped(load_words(lanes + 4 * index));
    words pairs = swapped((words)SIMD(cvtepu32_epi64)(load_half(lanes + 2 * index))); /* The odd words are zeros. */
    return first_sums(pairs) | (signed_words)SIMD(slli_epi64)((vector)second_sums(pairs), 32);
}

/* Rounds to odd, as sticky_float() does. A long sum's low byte becomes one sticky bit. */
PART floats sticky_floats(signed_words sums)
{
    words magnitude = (words)SIMD(abs_epi32)((vector)sums), low = (words)((signed_words)(magnitude >> 24) > 0) & 0xFF;
    words sticky = ~low & (magnitude | ((magnitude & low) + low)), sign = (words)(sums >> 31);
    return to_floats((signed_words)((sticky ^ sign) - sign));
}

PART words digits_of(floats scaled, uint32_t bits)
{
    words highest = all_words((1u << bits) - 1);
    return LANEWISE(words, max_epi32, LANEWISE(words, min_epi32, nearest_integers(scaled), highest), -highest);
}

PART uint32_t scan_long(epic_type type, const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count)
{
    uint32_t first = 0, length = format->run_length;
    for (; first + length <= count; first += length, lanes += LONG_RUN_LANES) {
        words most = {0}, least = ~most, below_nonzero = ~most;
        for (size_t i = first; i < first + length; i += WIDTH) {
            words magnitude = (words)load_elements(type, elements, i) & FLOAT_MAGNITUDE;
            most = LANEWISE(words, max_epu32, most, magnitude);
            least = LANEWISE(words, min_epu32, least, magnitude);
            below_nonzero = LANEWISE(words, min_epu32, below_nonzero, magnitude - 1);
        }
        uint32_t largest = largest_of(most);
        if (largest >= FLOAT_INFINITY)
            break;
        scales_write_long(lanes, (magnitudes){largest, least_of(least), largest ? least_of(below_nonzero) + 1 : FLOAT_INFINITY, false});
    }
    return first;
}

/* The upper halves of the magnitudes as float32. No narrow float but zero has only zeros there. */
PART halfwords load_magnitudes(epic_type type, const uint8_t *elements, size_t index)
{
    if (type == EPIC_BFLOAT16)
        return (halfwords)load_words(elements + 2 * index) & 0x7FFF;
    words first = (words)load_elements(type, elements, index), second = (words)load_elements(type, elements, index + WIDTH);
    return (halfwords)joined(low_halfwords(first >> 16), low_halfwords(second >> 16)) & 0x7FFF;
}

/* Every element of a short run becomes that run's largest. */
PART halfwords largest_in_runs(halfwords values)
{
    values = LANEWISE(halfwords, max_epu16, values, neighbours_swapped((words)values));
    values = LANEWISE(halfwords, max_epu16, values, shuffled((words)values, 0x0706050403020100, 0x0F0E0D0C0B0A0908));
    values = LANEWISE(halfwords, max_epu16, values, shuffled((words)values, 0x0B0A09080F0E0D0C, 0x0302010007060504));
    return LANEWISE(halfwords, max_epu16, values, shuffled((words)values, 0x0D0C0F0E09080B0A, 0x0504070601000302));
}

PART halfwords less(halfwords values, uint32_t by) { return LANEWISE(halfwords, subs_epu16, values, all_halfwords((uint16_t)by)); }

PART uint32_t most_in_a_run(uint32_t bits) { return (uint32_t)larger((uint32_t)__builtin_popcount(bits & 0xFFFF), (uint32_t)__builtin_popcount(bits >> 16)); }

/* Asks what scales_short_lane() asks of finite runs. Subtracting one from both sides of a comparison leaves the zeros out. */
PART bool need_one_digit(halfwords own, halfwords largest, uint32_t span)
{
    halfwords small = LANEWISE(halfwords, max_epu16, less(largest & HALFWORD_INFINITY, span << 7), all_halfwords(1 << 7)) - 1;
    uint32_t zeros = where_below(own, LANEWISE(halfwords, min_epu16, largest, all_halfwords(1)));
    return !where_below(own - 1, less(small, SHORT_RUN_FAR_BELOW << 7)) && 4 * most_in_a_run(where_below(own - 1, small)) <= WIRE_SHORT_RUN &&
           2 * most_in_a_run(zeros) <= WIRE_SHORT_RUN;
}

PART uint32_t scan_short(epic_type type, const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count)
{
    uint32_t span = scales_short_span(format);
    halfwords to_small = all_halfwords((uint16_t)(span << 7)), to_far = to_small + (SHORT_RUN_FAR_BELOW << 7);
    size_t first = 0;
    for (; first + 2 * WIDTH <= count; first += 2 * WIDTH, lanes += SHORT_RUNS) {
        halfwords own = load_magnitudes(type, elements, first), largest = largest_in_runs(own), exponent = largest & HALFWORD_INFINITY;
        if (where_below(all_halfwords(HALFWORD_INFINITY - 1), own))
            break;
        words lane = ((words)largest & HALFWORD_INFINITY) | SHORT_RUN_ONE_DIGIT;
        /* A quicker question settles dense runs. Below a tiny exponent the bound wraps round, and nothing passes it. */
        if (__builtin_expect(where_below(own, exponent - to_far) || 4 * __builtin_popcount(where_below(own, exponent - to_small)) > WIRE_SHORT_RUN, 0)) {
            if (!need_one_digit(own, largest, span))
                break;
            lane &= (words)(largest != 0);
        }
        lane = first_of_each_32_bytes(lane);
        memcpy(lanes, &lane, SHORT_RUNS * sizeof *lanes);
    }
    return (uint32_t)first;
}

static inline bool is_plain(run_scale scale) { return scale.digits == 1 && !scale.has_non_finite; }

PART uint32_t encode(epic_type type, uint32_t lane_log, const fixed_block *runs, uint8_t *lanes, const uint8_t *elements)
{
    uint32_t first = 0, length = runs->format->run_length, count = runs->count, bits = runs->format->digit_bits;
    for (const run_scale *scale = runs->scales; first + length <= count && is_plain(*scale); first += length, scale++) {
        int shift = (int)bits - scale->exponent;
        floats half = two_to(shift / 2), rest = two_to(shift - shift / 2); /* The whole factor may be too large for a float. */
        for (size_t i = first; i < first + length; i += WIDTH)
            store_digits(lane_log, lanes, i, digits_of(load_elements(type, elements, i) * half * rest, bits));
    }
    return first;
}

static bool are_zeros(const uint8_t *bytes, size_t length) { return !*bytes && !memcmp(bytes, bytes + 1, length - 1); }
static inline int result_shift(const fixed_format *format) { return (int)format->digit_bits + __builtin_ctz(format->divisor); }

PART uint32_t decode(epic_type type, uint32_t lane_log, const fixed_block *runs, uint8_t *elements, const uint8_t *lanes)
{
    uint32_t first = 0, length = runs->format->run_length, count = runs->count;
    int shift = result_shift(runs->format);
    for (const run_scale *scale = runs->scales; first + length <= count && is_plain(*scale); first += length, scale++) {
        /* A smaller unit would round a second time. */
        bool is_exact = scale->exponent - shift >= -126;
        if (!is_exact && !are_zeros(lanes + (first << lane_log), length << lane_log))
            break;
        floats unit = two_to(is_exact ? scale->exponent - shift : 0);
        for (size_t i = first; i < first + length; i += WIDTH) {
            signed_words sums = load_sums(lane_log, lanes, i);
            store_elements(type, elements, i, (type != EPIC_FLOAT32 && lane_log == 2 ? sticky_floats(sums) : to_floats(sums)) * unit);
        }
    }
    return first;
}

/* Two bfloat16 elements share a word just as their digits do, so short runs of them need no widening and no packing.
 * This gives the elements in the first runs that can be taken so. */
PART size_t count_paired(const fixed_block *runs)
{
    halfwords least = (halfwords)all_words(load32(&(run_scale){LEAST_PAIRED_EXPONENT, 1, false}));
    halfwords range = (halfwords)all_words(load32(&(run_scale){INT16_MAX, 1, false}));
    size_t run = 0, whole = runs->count / WIRE_SHORT_RUN;
    while (run + WIDTH <= whole && __builtin_popcount(where_below((halfwords)load_words((const uint8_t *)(runs->scales + run)) - least, range)) == 2 * WIDTH)
        run += WIDTH;
    while (run < whole && is_plain(runs->scales[run]) && runs->scales[run].exponent >= LEAST_PAIRED_EXPONENT)
        run++;
    return run / SHORT_RUNS * SHORT_RUNS * WIRE_SHORT_RUN;
}

/* In the place of a float32's exponent, for each pair. */
PART words paired_exponents(const run_scale *scales)
{
    static const uint32_t run_of_pair[16] = {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1};
    signed_words is_second = load_words((const uint8_t *)run_of_pair) > 0;
    return selected(is_second, all_words(load32(&scales[SHORT_RUNS - 1])), all_words(load32(scales))) << 23;
}

KERNEL static uint32_t encode_pairs(const fixed_block *runs, uint8_t *lanes, const uint8_t *elements)
{
    size_t count = count_paired(runs);
    words factor_at_zero = (words)two_to((int)runs->format->digit_bits);
    const run_scale *scales = runs->scales;
    for (size_t at = 0; at < 2 * count; at += VECTOR_BYTES, scales += SHORT_RUNS) {
        floats factor = (floats)(factor_at_zero - paired_exponents(scales));
        words pairs = load_words(elements + at);
        words first = (words)nearest_integers((floats)(pairs << 16) * factor), second = (words)nearest_integers((floats)(pairs & 0xFFFF0000) * factor);
        store_words(lanes + at, swapped((first << 16) + second));
    }
    return (uint32_t)count;
}

KERNEL static uint32_t decode_pairs(const fixed_block *runs, uint8_t *elements, const uint8_t *lanes)
{
    size_t count = count_paired(runs);
    words unit_at_zero = (words)two_to(-result_shift(runs->format));
    const run_scale *scales = runs->scales;
    for (size_t at = 0; at < 2 * count; at += VECTOR_BYTES, scales += SHORT_RUNS) {
        floats unit = (floats)(unit_at_zero + paired_exponents(scales));
        words pairs = swapped(load_words(lanes + at));
        words first = rounded_to_bfloat16(to_floats(first_sums(pairs)) * unit), second = rounded_to_bfloat16(to_floats(second_sums(pairs)) * unit);
        store_words(elements + at, first >> 16 | (second & 0xFFFF0000));
    }
    return (uint32_t)count;
}

#define DEFINE_KERNELS(type, name, width)                                                                              \
    KERNEL static uint32_t scan_##name(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count) \
    {                                                                                                                  \
        if (width == 32 || format->scale_lanes == LONG_RUN_LANES)                                                      \
            return scan_long(type, format, lanes, elements, count);                                                    \
        return format->run_length == WIRE_SHORT_RUN ? scan_short(type, format, lanes, elements, count) : 0;            \
    }                                                                                                                  \
    KERNEL static uint32_t encode_##name(const fixed_block *runs, uint8_t *lanes, const uint8_t *elements)             \
    {                                                                                                                  \
        return width == 32 || runs->format->lane_log == 2 ? encode(type, 2, runs, lanes, elements) : encode(type, 1, runs, lanes, elements); \
    }                                                                                                                  \
    KERNEL static uint32_t decode_##name(const fixed_block *runs, uint8_t *elements, const uint8_t *lanes)             \
    {                                                                                                                  \
        return width == 32 || runs->format->lane_log == 2 ? decode(type, 2, runs, elements, lanes) : decode(type, 1, runs, elements, lanes); \
    }

/* Not from the table of types, since a new type would first need its case in float_vectors.h. */
#define VECTOR_ROWS(ROW) \
    ROW(EPIC_FLOAT32, float32, 32) ROW(EPIC_FLOAT16, float16, 16) ROW(EPIC_BFLOAT16, bfloat16, 16) ROW(EPIC_FLOAT8_E4M3, e4m3, 8) ROW(EPIC_FLOAT8_E5M2, e5m2, 8)
VECTOR_ROWS(DEFINE_KERNELS)

#define KERNELS(type, name, width) [type] = {scan_##name, encode_##name, decode_##name},
static const struct {
    uint32_t (*scan)(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count);
    uint32_t (*encode)(const fixed_block *runs, uint8_t *lanes, const uint8_t *elements);
    uint32_t (*decode)(const fixed_block *runs, uint8_t *elements, const uint8_t *lanes);
} kernels[TYPE_COUNT] = {VECTOR_ROWS(KERNELS)};

static bool can_take(const fixed_format *format)
{
    return kernels[format->type].scan && format->run_length % WIDTH == 0 && !plain_runs_are_off && __builtin_cpu_supports("avx2");
}

/* A digit that holds all of a value's eight bits cannot round up to the scale, so encode_pairs() need not bound it. */
static bool has_pairs(const fixed_format *format)
{
    return format->type == EPIC_BFLOAT16 && format->lane_log == 1 && format->run_length == WIRE_SHORT_RUN && format->digit_bits >= 8;
}

uint32_t plain_runs_scan(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count)
{
    return can_take(format) ? kernels[format->type].scan(format, lanes, elements, count) : 0;
}

uint32_t plain_runs_encode(const fixed_block *runs, uint8_t *lanes, const uint8_t *elements)
{
    if (!can_take(runs->format))
        return 0;
    return (has_pairs(runs->format) ? encode_pairs : kernels[runs->format->type].encode)(runs, lanes, elements);
}

uint32_t plain_runs_decode(const fixed_block *runs, uint8_t *elements, const uint8_t *lanes)
{
    bool divides_exactly = !(runs->format->divisor & (runs->format->divisor - 1));
    if (!divides_exactly || !can_take(runs->format))
        return 0;
    return (has_pairs(runs->format) ? decode_pairs : kernels[runs->format->type].decode)(runs, elements, lanes);
}

#else
#pragma GCC diagnostic ignored "-Wunused-parameter"
uint32_t plain_runs_scan(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count) { return 0; }
uint32_t plain_runs_encode(const fixed_block *runs, uint8_t *lanes, const uint8_t *elements) { return 0; }
uint32_t plain_runs_decode(const fixed_block *runs, uint8_t *elements, const uint8_t *lanes) { return 0; }
#endif
