/* The immediate that describes a lock step to the switches. See "Steps" in docs/design/protocol.md. */
#ifndef EPIC_STEP_H
#define EPIC_STEP_H

#include <stdbool.h>
#include <stdint.h>

#include "tables.h"

#define STEP_FIELD(immediate, field) ((immediate) >> STEP_##field##_SHIFT & STEP_##field##_MASK)

typedef struct step_header {
    uint32_t operation;
    uint32_t lane_log; /* Lanes are 1 << lane_log bytes wide. */
    uint32_t size;     /* Of the payload in bytes; one that step_size_for() returns. */
    bool last;
    bool rooted;
    uint32_t receiver; /* If rooted: the position of the one rank that needs the result. */
    uint32_t check;    /* The low 8 bits count if rooted, else the low 20. */
} step_header;

/* Payloads come in 4 to 128 bytes by doubling, then in multiples of 256. */
static inline uint32_t step_size_for(uint32_t bytes)
{
    if (bytes > 128)
        return (bytes + 255) & ~255u;
    return bytes <= 4 ? (bytes ? 4 : 0) : 2u << (31 - __builtin_clz(bytes - 1));
}

/* Whether the ranks at these positions need the result of the step with this immediate. */
static inline bool step_is_for(uint32_t immediate, uint32_t first, uint32_t last)
{
    uint32_t receiver = STEP_FIELD(immediate, RECEIVER);
    return !STEP_FIELD(immediate, ROOTED) || (first <= receiver && receiver <= last);
}

static inline uint32_t step_size(uint32_t immediate)
{
    uint32_t code = STEP_FIELD(immediate, SIZE);
    return code > 6 ? (code - 6) * 256 : code ? 2u << code : 0;
}

static inline uint32_t step_operation(uint32_t immediate) { return STEP_FIELD(immediate, OPERATION); }
static inline uint32_t step_lane_log(uint32_t immediate) { return STEP_FIELD(immediate, LANE); }

static inline bool step_is_exchange(uint32_t immediate) { return step_operation(immediate) == LANES_EXCHANGE; }

/* Whoever stands in for a switch holds an exchange as its sum, followed by its copy. This is where the one starts that
 * goes toward the ranks at these positions. What comes from there is the other. */
static inline uint32_t step_offset_toward(uint32_t immediate, uint32_t first, uint32_t last)
{
    return step_is_exchange(immediate) && !step_is_for(immediate, first, last) ? step_size(immediate) : 0;
}

static inline uint32_t step_offset_from(uint32_t immediate, uint32_t first, uint32_t last)
{
    return step_is_exchange(immediate) && step_is_for(immediate, first, last) ? step_size(immediate) : 0;
}

static inline uint32_t step_held_size(uint32_t immediate) { return step_size(immediate) << step_is_exchange(immediate); }

static inline uint32_t step_pack(const step_header *step)
{
    uint32_t size_code = step->size > 128 ? 6 + step->size / 256 : step->size ? (uint32_t)__builtin_ctz(step->size) - 1 : 0;
    uint32_t receiver = step->rooted ? step->receiver : STEP_FIELD(step->check, RECEIVER);
    return step->operation << STEP_OPERATION_SHIFT | step->lane_log << STEP_LANE_SHIFT | size_code << STEP_SIZE_SHIFT |
           (uint32_t)step->last << STEP_LAST_SHIFT | (uint32_t)step->rooted << STEP_ROOTED_SHIFT |
           receiver << STEP_RECEIVER_SHIFT | STEP_FIELD(step->check, CHECK);
}

#endif
