#include "call.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_COUNT ((uint64_t)1 << 40)

#define NAMED_ROW(name, ...) {#name, __VA_ARGS__},
#define OP_ROW(name) #name,

const type_row type_rows[] = {TYPE_ROWS(NAMED_ROW)};
const kind_row kind_rows[] = {KIND_ROWS(NAMED_ROW)};
static const char *const op_names[] = {OP_ROWS(OP_ROW)};

_Static_assert(EPIC_AUTO_ON_HOSTS + 1 == ALGORITHM_COUNT, "epic.h and the compiler have the same algorithms");

bool epic_is_known(const epic_call *call)
{
    return (unsigned)call->kind < KIND_COUNT && (unsigned)call->type < TYPE_COUNT && (unsigned)call->op < OP_COUNT &&
           (unsigned)call->algorithm < ALGORITHM_COUNT;
}

epic_call epic_normalize(const epic_call *call)
{
    if ((unsigned)call->kind < KIND_COUNT && !epic_has_data(call->kind))
        return (epic_call){.kind = call->kind, .type = EPIC_UINT8, .algorithm = call->algorithm};
    if ((unsigned)call->kind >= KIND_COUNT || (unsigned)call->type >= TYPE_COUNT)
        return *call;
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
    return (uint32_t)call->count + variant * 0x9E3779B1u + method * 0x85EBCA6Bu + call->root * 0xC2B2AE35u;
}

static const char *buffer_fault(const epic_call *call, uint32_t rank, uint32_t ranks, const void *input, const void *output)
{
    uint64_t input_size = call->count << epic_size_log(call->type), output_size = input_size;
    uintptr_t in = (uintptr_t)input, out = (uintptr_t)output;
    bool in_place = in == out;
    if (epic_scatters(call->kind)) {
        output_size /= ranks;
        in_place = out == in + rank * output_size;
    } else if (epic_gathers(call->kind)) {
        output_size *= ranks;
        in_place = in == out + rank * input_size;
    } else if (epic_ends_at_root(call->kind) && rank != call->root) {
        output_size = 0;
    } else if (epic_starts_at_root(call->kind) && rank != call->root) {
        input_size = 0;
    }
    if ((input_size && !input) || (output_size && !output))
        return "a buffer is null";
    if (!in_place && input_size && output_size && in < out + output_size && out < in + input_size)
        return "the input and the output overlap without being in place";
    return NULL;
}

const char *epic_call_fault(const epic_call *call, uint32_t rank, uint32_t ranks, const void *input, const void *output)
{
    if (!epic_is_known(call))
        return "unknown collective, type, operator or algorithm";
    if (call->count > MAX_COUNT)
        return "more than 2^40 elements";
    if (call->root >= ranks)
        return "the root is not a rank of the group";
    if (call->op >= EPIC_AND && epic_is_float(call->type))
        return "bitwise operators are not defined on floats";
    if (epic_scatters(call->kind) && call->count % ranks)
        return "reduce_scatter needs a length that is a multiple of the number of ranks";
    return buffer_fault(call, rank, ranks, input, output);
}

void epic_describe_call(const epic_call *call, char *text, size_t size)
{
    if (!epic_is_known(call) || !epic_has_data(call->kind)) {
        snprintf(text, size, "%s", epic_is_known(call) ? kind_rows[call->kind].name : "an unknown collective");
        return;
    }
    char op[8] = "", root[20] = "", lanes[32] = "";
    if (epic_reduces(call->kind))
        snprintf(op, sizeof op, "(%s)", op_names[call->op]);
    if (epic_has_root(call->kind))
        snprintf(root, sizeof root, " %s %" PRIu32, epic_ends_at_root(call->kind) ? "to" : "from", call->root);
    if (call->lane_bits == 16)
        snprintf(lanes, sizeof lanes, " in 16-bit lanes");
    snprintf(text, size, "%s%s of %s[%" PRIu64 "]%s%s", kind_rows[call->kind].name, op, type_rows[call->type].name,
             call->count, root, lanes);
}
