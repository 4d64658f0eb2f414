/* The whole network as a transition system: its states, and the moves between them. */
#ifndef VERIFY_MODEL_H
#define VERIFY_MODEL_H

#include "reactions.h"

#define MAX_ACTORS 32
#define MAX_CHANNELS 128
#define MAX_IN_FLIGHT 96 /* On one channel. */
#define MAX_STATE_WORDS (MAX_ACTORS + MAX_CHANNELS + 2)
#define MAX_MOVES (MAX_ACTORS * (1 + MAX_ENDS) + 3 * MAX_CHANNELS + MAX_IN_FLIGHT)

/* Mirrors Action in epic/labs/sim/trace.py. A delayed frame, or the copy of a duplicated one, is set aside and may be
 * released at any later moment. A timeout is free once nothing else must happen; before that it is a fault. */
typedef enum {
    MOVE_CALL, MOVE_DELIVER, MOVE_RELEASE, MOVE_TIMEOUT,
    MOVE_LOSE, MOVE_DUPLICATE, MOVE_DELAY, MOVE_EARLY_TIMEOUT,
} move_kind;

#define FIRST_FAULT MOVE_LOSE
#define FAULT_KINDS 4

typedef struct move {
    uint8_t kind, actor;
    uint16_t which; /* The channel, the place among the frames set aside, or the end. */
} move;

/* A state is `width` words: each actor's snapshot, each channel's frames, the frames set aside, and a bit for each rank
 * that is in a call or has made its last. The first state is all zeros. */
typedef struct model {
    reactions reactions;
    const network_config *config;
    uint32_t width, ranks;
    store lists;
} model;

/* What a move did. */
typedef struct effect {
    delivery taken; /* Its frame is NONE if the move took none. */
    reaction reaction;
} effect;

void model_init(model *self, const network_config *config, result_judge *judge);
void model_free(model *self);

/* The actors whose moves suffice from this state: every run from it can be reordered to start with one of them. */
uint32_t model_sufficient_actors(const model *self, const uint32_t *state);

/* Lists these actors' ordinary moves if `faults` is 0, or else their faults of the kinds that have a bit in it. */
uint32_t model_moves(const model *self, const uint32_t *state, uint32_t actors, uint32_t faults, move moves[MAX_MOVES]);

/* Changes the state in place. Returns false if the move would change nothing, as a timer that is not running. */
bool model_apply(model *self, uint32_t *state, move chosen, effect *done);

/* Whether every rank has returned from its last call. */
bool model_has_returned(model *self, const uint32_t *state);

#endif
