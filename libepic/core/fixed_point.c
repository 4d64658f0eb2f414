#include "fixed_point.h"

#include <math.h>

#include "call.h"
#include "digits.h"
#include "plain_runs.h"

#define MAX_BLOCK_LENGTH (WIRE_MAX_PAYLOAD / 2)
#define COUNT_PASSES 2 /* For +Inf and for -Inf. A NaN counts as both, as their sum is one. */

bool fixed_point_fits(const epic_call *call, uint32_t ranks)
{
    uint32_t bits = epic_lane_bits(call);
    if (!digit_kernels_for(call->type))
        return false;
    return bits == 16 ? epic_size_log(call->type) < 2 && ranks < 1u << 8 : bits == 32 && !epic_is_as_ring(call);
}

fixed_format fixed_point_format(const epic_call *call, uint32_t ranks, uint32_t payload)
{
    uint32_t lane_log = epic_lane_bits(call) == 32 ? 2 : 1;
    /* Plain 16-bit lanes have a bit to spare where the ranks are a power of two, as the sums of stored plans had. */
    uint32_t headroom = 32 - (uint32_t)__builtin_clz((ranks - (lane_log == 2 || epic_is_as_ring(call))) | 1);
    fixed_format format = {call->type, lane_log, (8u << lane_log) - 1 - headroom, payload >> lane_log, LONG_RUN_LANES, 2,
                           call->op == EPIC_AVG ? ranks : 1};
    bool has_narrow_scales = call->lane_bits & WIRE_NARROW_SCALES;
    if (epic_is_as_ring(call)) {
        format.run_length = (uint32_t)smaller(format.run_length, WIRE_SHORT_RUN);
        format.scale_lanes = 1;
        format.scale_lane_log = has_narrow_scales ? 1 : 2;
    } else if (has_narrow_scales) {
        format.run_length = (uint32_t)smaller(format.run_length, WIRE_LONG_RUN);
        format.scale_lane_log = 0;
    }
    return format;
}

static void scan_run(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count)
{
    const digit_kernels *kernels = digit_kernels_for(format->type);
    if (format->scale_lanes == LONG_RUN_LANES) {
        scales_write_long(lanes, kernels->scan(elements, count));
    } else {
        uint32_t own[WIRE_SHORT_RUN];
        kernels->widen(own, elements, count);
        *lanes = scales_short_lane(format, own, count);
    }
}

static uint32_t runs_in(const fixed_format *format, uint32_t count) { return count / format->run_length; }

void fixed_point_scan(const fixed_format *format, uint32_t *lanes, const uint8_t *elements, uint32_t count)
{
    uint32_t size_log = epic_size_log(format->type);
    for (uint32_t first = 0; first < count; first += format->run_length) {
        first += plain_runs_scan(format, lanes + runs_in(format, first) * format->scale_lanes, elements + (first << size_log), count - first);
        if (first < count)
            scan_run(format, lanes + runs_in(format, first) * format->scale_lanes, elements + (first << size_log),
                     (uint32_t)smaller(format->run_length, count - first));
    }
}

typedef struct element_run {
    uint32_t first, length, following; /* The last is the next run's index. */
    run_scale scale;
} element_run;

static uint32_t passes_of(run_scale scale) { return scale.digits + (scale.has_non_finite ? COUNT_PASSES : 0); }

/* Moves on to the next run that has a part in this pass, from one that is all zeros. Returns false after the last. */
static bool next_run(const fixed_block *block, uint32_t pass, element_run *run)
{
    uint32_t length = block->format->run_length, first = run->first + run->length, index = run->following;
    for (; first < block->count && pass >= passes_of(block->scales[index]); index++)
        first += length;
    if (first >= block->count)
        return false;
    *run = (element_run){first, (uint32_t)smaller(length, block->count - first), index + 1, block->scales[index]};
    return true;
}

EPIC_VECTORIZED static uint32_t most_passes(const run_scale *scales, size_t runs)
{
    uint32_t most = 1;
    for (size_t run = 0; run < runs; run++) {
        uint32_t fields = load32(&scales[run]); /* As one word, so that the loop is vectorized. */
        uint32_t passes = (fields >> 16 & 0xFF) + (fields >> 24) * COUNT_PASSES;
        most = passes > most ? passes : most;
    }
    return most;
}

uint32_t fixed_point_passes(const fixed_block *block)
{
    return most_passes(block->scales, runs_in(block->format, block->count + block->format->run_length - 1));
}

static fixed_block after(const fixed_block *block, const element_run *run)
{
    return (fixed_block){block->format, block->scales + run->following, block->count - run->first - run->length};
}

/* As if the run went on for so many elements more, which are whole runs. */
static void extend(const fixed_format *format, element_run *run, uint32_t count)
{
    run->length += count;
    run->following += runs_in(format, count);
}

/* All digits but the last are cut off, so that together they round just once. */
static int32_t digit_of(float value, run_scale scale, uint32_t pass, int bits)
{
    if (pass >= scale.digits)
        return pass == scale.digits ? !(value < INFINITY) : !(value > -INFINITY);
    double above = (double)value * power_of_two(bits * (int)pass - scale.exponent);
    double rest = fabs(above) < 0x1p52 ? (above - (double)(int64_t)above) * power_of_two(bits) : 0;
    double limit = power_of_two(bits) - 1;
    return pass + 1 < scale.digits || fabs(rest) > limit ? (int32_t)rest : (int32_t)nearest_lane(rest);
}

static void write_digits(const fixed_format *format, const element_run *run, uint32_t pass, int32_t *digits, const uint8_t *elements)
{
    const digit_kernels *kernels = digit_kernels_for(format->type);
    int bits = (int)format->digit_bits;
    elements += run->first << epic_size_log(format->type);
    if (!pass && run->scale.digits == 1) {
        kernels->round(digits, elements, run->length, power_of_two(bits - run->scale.exponent), (1 << bits) - 1);
        return;
    }
    kernels->widen((uint32_t *)digits, elements, run->length);
    for (uint32_t i = 0; i < run->length; i++)
        digits[i] = digit_of(float_of((uint32_t)digits[i]), run->scale, pass, bits);
}

uint32_t fixed_point_encode(const fixed_block *block, uint32_t pass, uint8_t *lanes, const uint8_t *elements)
{
    const fixed_format *format = block->format;
    uint32_t count = 0;
    for (element_run run = {0};; count += run.length) {
        if (!pass) {
            fixed_block rest = after(block, &run);
            uint32_t plain = plain_runs_encode(&rest, lanes + (count << format->lane_log), elements + (count << epic_size_log(format->type)));
            extend(format, &run, plain);
            count += plain;
        }
        if (!next_run(block, pass, &run))
            return ((count << format->lane_log) + 3) & ~3u;
        int32_t digits[MAX_BLOCK_LENGTH];
        write_digits(format, &run, pass, digits, elements);
        digits_pack(lanes + (count << format->lane_log), digits, run.length, format->lane_log);
    }
}

/* In units of the first digit. */
static double tail_of(int32_t sum, run_scale scale, uint32_t pass, int bits)
{
    if (pass < scale.digits)
        return sum * power_of_two(-bits * (int)pass);
    return !sum ? 0 : pass == scale.digits ? INFINITY : -INFINITY;
}

static void decode_run(const fixed_format *format, const element_run *run, uint32_t pass, uint8_t *elements, const uint8_t *lanes,
                       double *tails)
{
    int bits = (int)format->digit_bits;
    int32_t sums[MAX_BLOCK_LENGTH];
    digits_unpack(sums, lanes, run->length, format->lane_log);
    double *tail = passes_of(run->scale) > 1 ? tails + run->first : NULL;
    if (pass) {
        for (uint32_t i = 0; i < run->length; i++)
            tail[i] += tail_of(sums[i], run->scale, pass, bits);
        return;
    }
    digit_kernels_for(format->type)->finish(elements + (run->first << epic_size_log(format->type)), sums, tail, run->length,
                                            power_of_two(run->scale.exponent - bits), format->divisor);
    if (tail)
        memset(tail, 0, run->length * sizeof *tail);
}

void fixed_point_decode(const fixed_block *block, uint32_t pass, uint8_t *elements, const uint8_t *lanes, double *tails)
{
    const fixed_format *format = block->format;
    uint32_t count = 0;
    for (element_run run = {0};; count += run.length) {
        if (!pass) {
            fixed_block rest = after(block, &run);
            uint32_t plain = plain_runs_decode(&rest, elements + (count << epic_size_log(format->type)), lanes + (count << format->lane_log));
            extend(format, &run, plain);
            count += plain;
        }
        if (!next_run(block, pass, &run))
            return;
        decode_run(format, &run, pass, elements, lanes + (count << format->lane_log), tails);
    }
}
