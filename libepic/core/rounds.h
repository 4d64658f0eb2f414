/* The host algorithms, as what each position of a ring does in each round.
 * See "On the hosts" in docs/design/protocol.md. */
#ifndef EPIC_ROUNDS_H
#define EPIC_ROUNDS_H

#include <stdbool.h>

#include "epic.h"

#define NO_LINK (-1)

/* The connections to the positions 2^level ahead and behind. A position's link ahead is its peer's link behind. */
static inline int link_ahead(unsigned level) { return 2 * (int)level; }
static inline int link_behind(unsigned level) { return 2 * (int)level + 1; }

/* For a range of elements: combines what is taken, then does everything else that is asked with the result. */
typedef struct host_round {
    uint64_t first, count;
    bool takes_input, takes_kept;
    int takes_from;
    bool keeps, finishes;
    int sends_to;
    bool takes_finished, sends_finished; /* On the wire are elements as the output holds them, not lanes. */
} host_round;

typedef struct round_setting {
    const epic_circle *ring;
    epic_kind kind;
    uint32_t position, root_position;
    uint64_t total; /* Elements; in reduce-scatter and allgather, of all ranks' parts. */
    uint64_t chunk; /* The most that a position sends before it takes anything. */
} round_setting;

/* Describes the round with this number. Returns false after the last. */
typedef bool round_source(const round_setting *setting, uint64_t number, host_round *next);

round_source ring_round, doubling_round;

#endif
