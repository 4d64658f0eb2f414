/* Facts about a call that do not depend on how it is carried out. */
#ifndef EPIC_CALL_H
#define EPIC_CALL_H

#include <stdbool.h>

#include "epic.h"
#include "tables.h"

#define MAX_TAG 0xFFFFFu

typedef struct type_row {
    const char *name;
    type_family family;
    unsigned bits, fraction_bits;
    uint64_t largest_magnitude; /* The bits of a float's largest value that is not a NaN, and 0 for an integer. */
} type_row;

typedef struct kind_row {
    const char *name;
    data_share gives, gets;
    bool reduces;
} kind_row;

/* Static, so that the MPI library has them too, though libepic.so hides its internals. */
#define NAMED_ROW(name, ...) {#name, __VA_ARGS__},
static const type_row type_rows[TYPE_COUNT] = {TYPE_ROWS(NAMED_ROW)};
static const kind_row kind_rows[KIND_COUNT] = {KIND_ROWS(NAMED_ROW)};

/* These take only known types and kinds. */
static inline bool epic_is_float(epic_type type) { return type_rows[type].largest_magnitude; }
static inline bool epic_is_signed(epic_type type) { return type_rows[type].family == FAMILY_SIGNED; }

/* The base-2 logarithm of an element's size in bytes. */
static inline unsigned epic_size_log(epic_type type) { return (unsigned)__builtin_ctz(type_rows[type].bits / 8); }

static inline bool epic_reduces(epic_kind kind) { return kind_rows[kind].reduces; }
static inline bool epic_has_data(epic_kind kind) { return kind_rows[kind].gives != SHARE_NOTHING; }
static inline bool epic_gathers(epic_kind kind) { return kind_rows[kind].gives == SHARE_PART; }
static inline bool epic_scatters(epic_kind kind) { return kind_rows[kind].gets == SHARE_PART; }
static inline bool epic_starts_at_root(epic_kind kind) { return kind_rows[kind].gives == SHARE_ROOT; }
static inline bool epic_ends_at_root(epic_kind kind) { return kind_rows[kind].gets == SHARE_ROOT; }
static inline bool epic_has_root(epic_kind kind) { return epic_starts_at_root(kind) || epic_ends_at_root(kind); }
static inline bool epic_has_one_receiver(epic_kind kind) { return epic_ends_at_root(kind) || epic_scatters(kind); }
static inline bool epic_transposes(epic_kind kind) { return kind_rows[kind].gives == SHARE_PARTS; }

static inline bool epic_can_be_hybrid(epic_kind kind)
{
    return kind_rows[kind].gives == kind_rows[kind].gets && !epic_gathers(kind) && !epic_transposes(kind);
}

static inline bool epic_uses_switches(epic_algorithm algorithm) { return algorithm != EPIC_RING && algorithm != EPIC_DOUBLING; }

static inline bool epic_adds_floats(const epic_call *call)
{
    return epic_reduces(call->kind) && epic_is_float(call->type) && call->op <= EPIC_AVG;
}

static inline uint32_t epic_lane_bits(const epic_call *call) { return call->lane_bits % WIRE_AS_RING; }
static inline bool epic_is_as_ring(const epic_call *call) { return call->lane_bits & WIRE_AS_RING; }

/* The allgather that runs beside a call. */
static inline epic_call epic_gather_of(const epic_call *call)
{
    return (epic_call){.kind = EPIC_ALLGATHER, .type = call->gather_type, .algorithm = EPIC_AUTO_ON_HOSTS, .count = call->gather_count};
}

bool epic_is_known(const epic_call *call);

/* Clears the fields that the call's kind ignores, so that calls which mean the same are equal. Takes any call. */
epic_call epic_normalize(const epic_call *call);

bool epic_same_call(const epic_call *a, const epic_call *b);

/* A hash that travels with a call's packets, so that those of different calls are never combined. */
uint32_t epic_call_check(const epic_call *call);

/* Data that is only copied travels as bytes. */
static inline epic_call epic_as_carried(const epic_call *call)
{
    epic_call carried = *call;
    if (!epic_reduces(call->kind)) {
        carried.count <<= epic_size_log(call->type);
        carried.type = EPIC_UINT8;
    }
    return carried;
}

/* Why a call makes no sense for this rank, or null. */
const char *epic_call_fault(const epic_call *call, uint32_t rank, uint32_t ranks, const void *input, const void *output);

#define CALL_TEXT_SIZE 144

/* Writes a call as the language would, such as "reduce(min) of int32[7] to 3". */
void epic_describe_call(const epic_call *call, char *text, size_t size);

#endif
