/* What a node in a given state does with a given input. The real code runs once for each pair, however many states of
 * the whole network contain it. */
#ifndef VERIFY_REACTIONS_H
#define VERIFY_REACTIONS_H

#include "node.h"

typedef enum { INPUT_CALL, INPUT_FRAME, INPUT_TIMEOUT, INPUT_TWO_TIMEOUTS } input_kind;

/* A one-way path between two nodes that keep state. It keeps order, unless a fault strikes. */
typedef struct channel_config {
    uint32_t from, to;
} channel_config;

/* Nodes that keep state come first; the rest only route. */
typedef struct network_config {
    uint32_t node_count, actor_count, channel_count;
    const node_config *nodes;
    const channel_config *channels;
} network_config;

typedef struct reaction {
    uint32_t snapshot, calls_started, calls_returned;
    flaw flaw;
    uint32_t first_delivery, delivery_count;
} reaction;

/* A frame as it will arrive, after the switches on its way have routed it. */
typedef struct delivery {
    uint32_t channel, frame;
} delivery;

typedef struct reactions {
    const network_config *config;
    node *nodes;
    store frames, causes;
    word_list results, deliveries;
} reactions;

void reactions_init(reactions *self, const network_config *config, result_judge *judge);
void reactions_free(reactions *self);

/* `value` is the frame, or the end that times out. */
reaction react(reactions *self, uint32_t actor, uint32_t snapshot, input_kind kind, uint32_t value);

static inline delivery delivery_of(const reactions *self, const reaction *done, uint32_t index)
{
    return ((const delivery *)self->deliveries.at)[done->first_delivery + index];
}

#endif
