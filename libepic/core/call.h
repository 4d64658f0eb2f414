/* Facts about a call that do not depend on how it is carried out. */
#ifndef EPIC_CALL_H
#define EPIC_CALL_H

#include <stdbool.h>

#include "epic.h"

static inline bool epic_is_float(epic_type type) { return type >= EPIC_FLOAT16; }
static inline bool epic_is_signed(epic_type type) { return type <= EPIC_INT64; }

/* The base-2 logarithm of an element's size in bytes. */
static inline unsigned epic_size_log(epic_type type)
{
    return type < EPIC_FLOAT16 ? type % 4 : type == EPIC_FLOAT64 ? 3 : type == EPIC_FLOAT32 ? 2 : 1;
}

static inline bool epic_reduces(epic_kind kind)
{
    return kind == EPIC_ALLREDUCE || kind == EPIC_REDUCE || kind == EPIC_REDUCE_SCATTER;
}

static inline bool epic_has_root(epic_kind kind) { return kind == EPIC_REDUCE || kind == EPIC_BROADCAST; }

static inline bool epic_uses_switches(epic_algorithm algorithm) { return algorithm != EPIC_RING && algorithm != EPIC_DOUBLING; }

static inline bool epic_adds_floats(const epic_call *call)
{
    return epic_reduces(call->kind) && epic_is_float(call->type) && call->op <= EPIC_AVG;
}

/* The model checker adds this to `lane_bits`, to have its calls, which are all short, scaled as long ones are. */
#define EPIC_SCALE_AS_LONG 256u

static inline uint32_t epic_lane_bits(const epic_call *call) { return call->lane_bits & ~EPIC_SCALE_AS_LONG; }

/* Clears the fields that the call's kind ignores, so that calls which mean the same are equal. */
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

/* Writes a call as the language would, such as "reduce(min) of int32[7] to 3". */
void epic_describe_call(const epic_call *call, char *text, size_t size);

#endif
