#include "call.h"

#include <inttypes.h>
#include <stdio.h>

#include "bytes.h"

#define MAX_COUNT ((uint64_t)1 << 40)

#define OP_ROW(name) #name,

static const char *const op_names[] = {OP_ROWS(OP_ROW)};

_Static_assert(EPIC_AUTO_ON_HOSTS + 1 == ALGORITHM_COUNT, "epic.h and the compiler have the same algorithms");

bool epic_is_known(const epic_call *call)
{
    return (unsigned)call->kind < KIND_COUNT && (unsigned)call->type < TYPE_COUNT && (unsigned)call->op < OP_COUNT &&
           (unsigned)call->algorithm < ALGORITHM_COUNT && (unsigned)call->gather_type < TYPE_COUNT &&
           (unsigned)call->tolerance <= EPIC_TOLERANCE_RING;
}

epic_call epic_normalize(const epic_call *call)
{
    if ((unsigned)call->kind < KIND_COUNT && !epic_has_data(call->kind))
        return (epic_call){.kind = call->kind, .type = EPIC_UINT8, .algorithm = call->algorithm, .collective = call->collective};
    if ((unsigned)call->kind >= KIND_COUNT || (unsigned)call->type >= TYPE_COUNT)
        return *call;
    epic_call normal = *call;
    normal.op = epic_reduces(call->kind) ? call->op : EPIC_SUM;
    normal.root = epic_has_root(call->kind) ? call->root : 0;
    normal.lane_bits = epic_adds_floats(call) ? call->lane_bits : 0;
    normal.gather_type = call->gather_count ? call->gather_type : 0;
    normal.count = call->input_counts ? 0 : call->count;
    return normal;
}

bool epic_same_call(const epic_call *a, const epic_call *b)
{
    return a->kind == b->kind && a->type == b->type && a->op == b->op && a->root == b->root &&
           a->algorithm == b->algorithm && a->lane_bits == b->lane_bits && a->count == b->count &&
           a->gather_type == b->gather_type && a->gather_count == b->gather_count && a->tag == b->tag;
}

/* Version 1 of the protocol had 12 types, 6 kinds and 8 operators, whose checks must stay as they are. Later codes go
 * into a digit of their own, which is above the other fields' and still changes the low 8 bits. */
static uint32_t digits_of(uint32_t code, uint32_t released) { return code % released + code / released * 0x1010; }

_Static_assert(TYPE_COUNT <= 12 * 16 && KIND_COUNT <= 6 * 16 && OP_COUNT <= 8, "calls need different checks");

/* Each field has an odd weight, so calls that differ in just one of them differ in the low 8 bits too, unless
 * their lengths are a multiple of 256 apart: and then the sizes or the number of their packets differ. */
uint32_t epic_call_check(const epic_call *call)
{
    uint32_t variant = (call->lane_bits / 16 * 8u + call->op) * 12u + digits_of(call->type, 12);
    uint32_t method = call->algorithm * 6u + digits_of(call->kind, 6);
    uint32_t gather = (uint32_t)call->gather_count * 0x27D4EB2Fu + call->gather_type * 0x165667B1u;
    uint32_t own = (uint32_t)call->count + variant * 0x9E3779B1u + method * 0x85EBCA6Bu + call->root * 0xC2B2AE35u;
    return own + gather + call->tag * 0x2545F491u;
}

typedef struct extent {
    uintptr_t start;
    uint64_t size;
} extent;

typedef struct call_buffers {
    extent input, output;
    bool in_place;
} call_buffers;

static bool overlap(extent a, extent b) { return a.size && b.size && a.start < b.start + b.size && b.start < a.start + a.size; }

/* Anything above MAX_COUNT if it is too many. */
static uint64_t total_of(const uint64_t *counts, uint32_t ranks)
{
    uint64_t total = 0;
    for (uint32_t rank = 0; counts && rank < ranks; rank++)
        total += smaller(counts[rank], MAX_COUNT + 1);
    return total;
}

static call_buffers buffers_of(const epic_call *call, uint32_t rank, uint32_t ranks, const void *input, const void *output)
{
    unsigned size_log = epic_size_log(call->type);
    extent in = {(uintptr_t)input, call->count << size_log}, out = {(uintptr_t)output, in.size};
    bool in_place = input == output && !epic_transposes(call->kind);
    if (call->input_counts) {
        in.size = total_of(call->input_counts, ranks) << size_log;
        out.size = total_of(call->output_counts, ranks) << size_log;
    } else if (epic_scatters(call->kind)) {
        out.size /= ranks;
        in_place = out.start == in.start + rank * out.size;
    } else if (epic_gathers(call->kind)) {
        out.size *= ranks;
        in_place = in.start == out.start + rank * in.size;
    } else if (epic_ends_at_root(call->kind) && rank != call->root) {
        out.size = 0;
    } else if (epic_starts_at_root(call->kind) && rank != call->root) {
        in.size = 0;
    }
    return (call_buffers){in, out, in_place};
}

static const char *buffer_fault(call_buffers buffers)
{
    if ((buffers.input.size && !buffers.input.start) || (buffers.output.size && !buffers.output.start))
        return "a buffer is null";
    if (!buffers.in_place && overlap(buffers.input, buffers.output))
        return "the input and the output overlap without being in place";
    return NULL;
}

static const char *gather_fault(const epic_call *call, uint32_t rank, uint32_t ranks, call_buffers own)
{
    epic_call gather = epic_gather_of(call);
    call_buffers its = buffers_of(&gather, rank, ranks, call->gather_input, call->gather_output);
    if (!epic_scatters(call->kind))
        return "only a reduce_scatter can have an allgather beside it";
    if (overlap(its.output, own.input) || overlap(its.output, own.output) || overlap(own.output, its.input))
        return "one of two calls that run together would write a buffer of the other";
    return buffer_fault(its);
}

const char *epic_call_fault(const epic_call *call, uint32_t rank, uint32_t ranks, const void *input, const void *output)
{
    if (!epic_is_known(call))
        return "unknown collective, type, operator or algorithm";
    if (!call->input_counts != !call->output_counts || (call->input_counts && !epic_transposes(call->kind)))
        return "counts for each rank are for alltoall, which then needs those of the input and those of the output";
    uint64_t uneven = larger(total_of(call->input_counts, ranks), total_of(call->output_counts, ranks));
    if (call->count > MAX_COUNT || call->gather_count > MAX_COUNT || uneven > MAX_COUNT)
        return "more than 2^40 elements";
    if (call->tag > MAX_TAG)
        return "a tag has at most 20 bits";
    if (call->root >= ranks)
        return "the root is not a rank of the group";
    if (call->op >= EPIC_AND && epic_is_float(call->type))
        return "bitwise operators are not defined on floats";
    if (epic_scatters(call->kind) && call->count % ranks)
        return "reduce_scatter needs a length that is a multiple of the number of ranks";
    call_buffers buffers = buffers_of(call, rank, ranks, input, output);
    if (epic_transposes(call->kind) && call->count % ranks)
        return "alltoall needs a length that is a multiple of the number of ranks";
    if (epic_transposes(call->kind) && overlap(buffers.input, buffers.output))
        return "alltoall cannot run in place";
    const char *fault = buffer_fault(buffers);
    return fault || !call->gather_count ? fault : gather_fault(call, rank, ranks, buffers);
}

void epic_describe_call(const epic_call *call, char *text, size_t size)
{
    if (!epic_is_known(call) || !epic_has_data(call->kind)) {
        snprintf(text, size, "%s", epic_is_known(call) ? kind_rows[call->kind].name : "an unknown collective");
        return;
    }
    char op[8] = "", root[20] = "", gather[64] = "";
    if (epic_reduces(call->kind))
        snprintf(op, sizeof op, "(%s)", op_names[call->op]);
    if (epic_has_root(call->kind))
        snprintf(root, sizeof root, " %s %" PRIu32, epic_ends_at_root(call->kind) ? "to" : "from", call->root);
    if (call->gather_count)
        snprintf(gather, sizeof gather, " with allgather of %s[%" PRIu64 "]", type_rows[call->gather_type].name, call->gather_count);
    const char *lanes = epic_is_as_ring(call) ? " with tolerance = ring" : call->lane_bits == 16 ? " in 16-bit lanes" : "";
    snprintf(text, size, "%s%s of %s[%" PRIu64 "]%s%s%s", kind_rows[call->kind].name, op, type_rows[call->type].name,
             call->count, root, lanes, gather);
}
