#include "call.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_COUNT ((uint64_t)1 << 40)

static const char *const kind_names[] = {"allreduce", "reduce", "broadcast", "reduce_scatter", "allgather", "barrier"};
static const char *const type_names[] = {"int8",   "int16",  "int32",   "int64",    "uint8",   "uint16",
                                         "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};
static const char *const op_names[] = {"sum", "avg", "min", "max", "prod", "and", "or", "xor"};

static bool is_known(const epic_call *call)
{
    return (unsigned)call->kind <= EPIC_BARRIER && (unsigned)call->type <= EPIC_FLOAT64 && (unsigned)call->op <= EPIC_XOR &&
           (unsigned)call->algorithm <= EPIC_AUTO_ON_HOSTS;
}

epic_call epic_normalize(const epic_call *call)
{
    if (call->kind == EPIC_BARRIER)
        return (epic_call){.kind = EPIC_BARRIER, .type = EPIC_UINT8, .algorithm = call->algorithm};
    epic_call normal = *call;
    normal.op = epic_reduces(call->kind) ? call->op : EPIC_SUM;
    normal.root = epic_has_root(call->kind) ? call->root : 0;
    normal.lane_bits = epic_adds_floats(call) ? call->lane_bits : 0;
    return normal;
}

bool epic_same_call(const epic_call *a, const epic_call *b)
{
    return a->kind == b->kind && a->type == b->type && a->op == b->op && a->root == b->root &&
           a->algorithm == b->algorithm && a->lane_bits == b->lane_bits && a->count == b->count;
}

/* Each field has an odd weight, so calls that differ in just one of them differ in the low 8 bits too, unless
 * their lengths are a multiple of 256 apart: and then the sizes or the number of their packets differ. */
uint32_t epic_call_check(const epic_call *call)
{
    uint32_t variant = (call->lane_bits / 16 * 8u + call->op) * 12u + call->type;
    return (uint32_t)call->count + variant * 0x9E3779B1u + (call->algorithm * 6u + call->kind) * 0x85EBCA6Bu +
           call->root * 0xC2B2AE35u;
}

static const char *buffer_fault(const epic_call *call, uint32_t rank, uint32_t ranks, const void *input, const void *output)
{
    uint64_t input_size = call->count << epic_size_log(call->type), output_size = input_size;
    uintptr_t in = (uintptr_t)input, out = (uintptr_t)output;
    bool in_place = in == out;
    if (call->kind == EPIC_REDUCE_SCATTER) {
        output_size /= ranks;
        in_place = out == in + rank * output_size;
    } else if (call->kind == EPIC_ALLGATHER) {
        output_size *= ranks;
        in_place = in == out + rank * input_size;
    } else if (epic_has_root(call->kind) && rank != call->root) {
        *(call->kind == EPIC_REDUCE ? &output_size : &input_size) = 0;
    }
    if ((input_size && !input) || (output_size && !output))
        return "a buffer is null";
    if (!in_place && input_size && output_size && in < out + output_size && out < in + input_size)
        return "the input and the output overlap without being in place";
    return NULL;
}

const char *epic_call_fault(const epic_call *call, uint32_t rank, uint32_t ranks, const void *input, const void *output)
{
    if (!is_known(call))
        return "unknown collective, type, operator or algorithm";
    if (call->count > MAX_COUNT)
        return "more than 2^40 elements";
    if (call->root >= ranks)
        return "the root is not a rank of the group";
    if (call->op >= EPIC_AND && epic_is_float(call->type))
        return "bitwise operators are not defined on floats";
    if (call->kind == EPIC_REDUCE_SCATTER && call->count % ranks)
        return "reduce_scatter needs a length that is a multiple of the number of ranks";
    return buffer_fault(call, rank, ranks, input, output);
}

void epic_describe_call(const epic_call *call, char *text, size_t size)
{
    if (!is_known(call) || call->kind == EPIC_BARRIER) {
        snprintf(text, size, "%s", is_known(call) ? "barrier" : "an unknown collective");
        return;
    }
    char op[8] = "", root[20] = "", lanes[32] = "";
    if (epic_reduces(call->kind))
        snprintf(op, sizeof op, "(%s)", op_names[call->op]);
    if (epic_has_root(call->kind))
        snprintf(root, sizeof root, " %s %" PRIu32, call->kind == EPIC_REDUCE ? "to" : "from", call->root);
    if (call->lane_bits == 16)
        snprintf(lanes, sizeof lanes, " in 16-bit lanes");
    snprintf(text, size, "%s%s of %s[%" PRIu64 "]%s%s", kind_names[call->kind], op, type_names[call->type], call->count,
             root, lanes);
}
