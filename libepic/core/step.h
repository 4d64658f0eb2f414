/* The immediate that describes a lock step to the switches. See "Steps" in docs/design/protocol.md. */
#ifndef EPIC_STEP_H
#define EPIC_STEP_H

#include <stdbool.h>
#include <stdint.h>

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
    uint32_t receiver = immediate >> 8 & 0xFFF;
    return !(immediate >> 20 & 1) || (first <= receiver && receiver <= last);
}

static inline uint32_t step_size(uint32_t immediate)
{
    uint32_t code = immediate >> 22 & 31;
    return code > 6 ? (code - 6) * 256 : code ? 2u << code : 0;
}

static inline uint32_t step_operation(uint32_t immediate) { return immediate >> 29; }
static inline uint32_t step_lane_log(uint32_t immediate) { return immediate >> 27 & 3; }

static inline uint32_t step_pack(const step_header *step)
{
    uint32_t size_code = step->size > 128 ? 6 + step->size / 256 : step->size ? (uint32_t)__builtin_ctz(step->size) - 1 : 0;
    uint32_t tail = step->rooted ? step->receiver << 8 | (step->check & 0xFF) : step->check & 0xFFFFF;
    return step->operation << 29 | step->lane_log << 27 | size_code << 22 | (uint32_t)step->last << 21 |
           (uint32_t)step->rooted << 20 | tail;
}

#endif
