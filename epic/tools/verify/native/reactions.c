#include "reactions.h"

#include <stdlib.h>

#include "bytes.h"
#include "rules.h"

#define MAX_HOPS 64
#define DESTINATION_OFFSET 30
#define REACTION_WORDS (sizeof(reaction) / sizeof(uint32_t))

void reactions_init(reactions *self, const network_config *config, result_judge *judge)
{
    self->config = config;
    self->causes.width = 3;
    self->nodes = allocate(config->node_count, sizeof *self->nodes);
    for (uint32_t i = 0; i < config->node_count; i++)
        node_init(&self->nodes[i], &config->nodes[i], &self->frames, judge);
}

void reactions_free(reactions *self)
{
    for (uint32_t i = 0; self->nodes && i < self->config->node_count; i++)
        node_free(&self->nodes[i]);
    free(self->nodes);
    free(self->results.at);
    free(self->deliveries.at);
    store_free(&self->frames);
    store_free(&self->causes);
}

static void enter_channel(reactions *self, uint32_t from, uint32_t to, uint32_t frame)
{
    for (uint32_t i = 0; i < self->config->channel_count; i++) {
        if (self->config->channels[i].from == from && self->config->channels[i].to == to) {
            list_add(&self->deliveries, i);
            list_add(&self->deliveries, frame);
            return;
        }
    }
    node_blame(&self->nodes[from], (flaw){FLAW_STRAY_FRAME, self->config->nodes[to].address, 0});
}

/* Takes the list from the node, which may have to run again before the list has been worked off. */
static word_list take_sent(node *sender)
{
    word_list sent = sender->sent;
    sender->sent = (word_list){0};
    return sent;
}

/* Follows a frame that leaves node `at`. Routing keeps no state, so the moment at which it happens does not matter. */
static void carry(reactions *self, uint32_t origin, uint32_t at, uint32_t frame, uint32_t hops)
{
    const node_config *sender = &self->config->nodes[at];
    const frame_view *view = frame_get(&self->frames, frame);
    if (view->port == WIRE_PROCESSOR_PORT && sender->role == ROLE_AUGMENTED) {
        enter_channel(self, origin, at, frame);
        return;
    }
    const port_config *link = sender->ports, *end = link + sender->port_count;
    while (link < end && link->port != view->port)
        link++;
    if (link == end || hops == MAX_HOPS || view->length < DESTINATION_OFFSET + 4)
        return;
    node *next = &self->nodes[link->peer];
    bool is_addressed = load_be32(view->bytes + DESTINATION_OFFSET) == next->config->address;
    frame = frame_add(&self->frames, link->peer_port, view->bytes, view->length);
    if (next->rc || (is_addressed && next->config->role != ROLE_ROUTER)) {
        enter_channel(self, origin, link->peer, frame);
        return;
    }
    snapshots_restore(&next->memory, 0);
    next->sent.count = 0;
    node_receive(next, frame);
    if (snapshots_save(&next->memory))
        node_blame(&self->nodes[origin], (flaw){FLAW_STATEFUL_ROUTING, next->config->address, 0});
    word_list sent = take_sent(next);
    for (size_t i = 0; i < sent.count; i++)
        carry(self, origin, link->peer, sent.at[i], hops + 1);
    free(sent.at);
}

static reaction run(reactions *self, uint32_t actor, uint32_t snapshot, input_kind kind, uint32_t value)
{
    node *subject = &self->nodes[actor];
    snapshots_restore(&subject->memory, snapshot);
    subject->sent.count = 0;
    subject->flaw = (flaw){0};
    if (kind == INPUT_CALL)
        node_start_call(subject);
    else if (kind == INPUT_FRAME)
        node_receive(subject, value);
    else
        node_time_out(subject, value);
    if (kind == INPUT_TWO_TIMEOUTS)
        node_time_out(subject, value);
    rules_observe(subject, kind == INPUT_FRAME ? value : NONE);

    uint32_t known = subject->memory.saved.count;
    reaction done = {.snapshot = snapshots_save(&subject->memory), .first_delivery = (uint32_t)self->deliveries.count / 2,
                     .calls_started = subject->calls.started, .calls_returned = subject->calls.returned};
    word_list sent = take_sent(subject);
    if (done.snapshot >= known)
        rules_probe_slots(subject, done.snapshot);
    for (size_t i = 0; i < sent.count; i++)
        carry(self, actor, actor, sent.at[i], 0);
    free(sent.at);
    done.delivery_count = (uint32_t)self->deliveries.count / 2 - done.first_delivery;
    done.flaw = subject->flaw;
    return done;
}

reaction react(reactions *self, uint32_t actor, uint32_t snapshot, input_kind kind, uint32_t value)
{
    uint32_t known = self->causes.count, cause = store_add(&self->causes, (uint32_t[]){actor << 2 | kind, snapshot, value}, 3);
    reaction done;
    if (cause == known) {
        done = run(self, actor, snapshot, kind, value);
        memcpy(list_extend(&self->results, REACTION_WORDS), &done, sizeof done);
    }
    memcpy(&done, self->results.at + cause * REACTION_WORDS, sizeof done);
    return done;
}
