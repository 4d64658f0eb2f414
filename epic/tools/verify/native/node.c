#include "node.h"

#include <stdlib.h>

#include "bytes.h"
#include "softrc_state.h"

#define HOST_PORT 1

uint32_t frame_add(store *frames, uint32_t port, const uint8_t *bytes, size_t length)
{
    uint32_t words[2 + P4_MAX_FRAME / 4 + 1];
    words[0] = port;
    words[1] = (uint32_t)length;
    words[2 + length / 4] = 0;
    memcpy(words + 2, bytes, length);
    return store_add(frames, words, 2 + divide_up(length, 4));
}

void node_init(node *self, const node_config *config, store *frames, result_judge *judge)
{
    self->config = config;
    self->frames = frames;
    self->judge = judge;
    if (config->role == ROLE_HOST) {
        /* The clock never gets to the timeout. */
        epic_options options = {.timeout_ns = 600000000000u, .min_retransmit_ns = config->min_retransmit_ns, .fresh_switches = 1};
        if (!(self->host = soft_host_create(config->setup, config->rank, &options, &self->counters)))
            longjmp(out_of_memory, 1);
        self->rc = self->host->rc;
        self->output = allocate(config->output_bytes, 1);
        snapshots_cover(&self->memory, self->host, self->host->size);
        snapshots_cover(&self->memory, self->output, config->output_bytes);
        snapshots_cover(&self->memory, &self->calls, sizeof self->calls);
    } else if (config->role == ROLE_ENGINE) {
        if (!(self->engine = engine_create(config->setup, config->min_retransmit_ns, &self->counters)))
            longjmp(out_of_memory, 1);
        self->rc = self->engine->rc;
        snapshots_cover(&self->memory, self->engine, self->engine->size);
    } else {
        snapshots_cover_sparse(&self->memory, config->sw->registers, config->sw->register_bytes);
    }
    snapshots_cover(&self->memory, self->records, config->end_count * sizeof *self->records);
}

void node_free(node *self)
{
    snapshots_free(&self->memory);
    free(self->host);
    free(self->engine);
    free(self->output);
    free(self->sent.at);
}

static void check_call(node *self)
{
    const epic_rank *rank = self->host->rank;
    if (rank->failure) {
        node_blame(self, (flaw){.kind = FLAW_FAILED_CALL});
    } else if (!rank->busy && self->calls.returned < self->calls.started) {
        if (!self->judge(self->config->rank, self->calls.returned++, self->output))
            node_blame(self, (flaw){.kind = FLAW_WRONG_RESULT});
        memset(self->output, 0, self->config->output_bytes);
    }
}

static void transmit_all(node *self)
{
    uint8_t bytes[ROCE_MAX_FRAME];
    for (size_t length; (length = self->host ? soft_host_transmit(self->host, bytes, 0) : softrc_transmit(self->rc, bytes, 0));)
        list_add(&self->sent, frame_add(self->frames, HOST_PORT, bytes, length));
    /* Any timer may fire at any moment here, so how far it has backed off would only tell equal states apart. */
    for (uint32_t i = 0; i < self->rc->queue_count; i++)
        self->rc->queues[i].requester.backoff = 0;
    if (self->host)
        check_call(self);
}

void node_start_call(node *self)
{
    const call_config *next = &self->config->calls[self->calls.started++];
    epic_call call = next->call;
    call.gather_output = call.gather_count ? (uint8_t *)self->output + next->gather_offset : NULL;
    if (rank_start(self->host->rank, &call, next->input, self->output, 0))
        node_blame(self, (flaw){.kind = FLAW_FAILED_CALL});
    transmit_all(self);
}

/* The generator answers each request alike and in order, so it needs no state between them. */
static void leave_switch(void *context, uint32_t port, const uint8_t *frame, size_t length)
{
    node *self = context;
    if (port != WIRE_PROCESSOR_PORT || self->config->role != ROLE_AUGMENTED) {
        list_add(&self->sent, frame_add(self->frames, port, frame, length));
        return;
    }
    uint8_t blank[ROCE_MAX_FRAME];
    epic_generator generator;
    generator_start(&generator, self->config->setup, 1);
    generator_receive(&generator, frame, length);
    while ((length = generator_transmit(&generator, blank, 0)))
        list_add(&self->sent, frame_add(self->frames, WIRE_PROCESSOR_PORT, blank, length));
}

void node_receive(node *self, uint32_t frame)
{
    uint8_t bytes[P4_MAX_FRAME];
    const frame_view *view = frame_get(self->frames, frame);
    uint32_t port = view->port, length = view->length;
    memcpy(bytes, view->bytes, length);
    if (self->rc) {
        if (self->host)
            soft_host_receive(self->host, bytes, length, 0);
        else
            engine_receive(self->engine, bytes, length, 0);
        transmit_all(self);
        return;
    }
    snapshots_watch(&self->memory);
    self->config->sw->process(self->config->sw, port, bytes, length, 0, leave_switch, self);
    if (!snapshots_unwatch())
        node_blame(self, (flaw){.kind = LIMIT_MEMORY});
}

uint32_t node_tick(node *self, uint32_t end)
{
    uint8_t bytes[ROCE_MAX_FRAME];
    generator_config config = *(const generator_config *)self->config->setup;
    config.count = 1;
    config.qpns = &self->config->ends[end].qpn;
    epic_generator generator;
    generator_start(&generator, &config, 1);
    return frame_add(self->frames, WIRE_PROCESSOR_PORT, bytes, generator_transmit(&generator, bytes, generator.next_tick));
}

void node_time_out(node *self, uint32_t end)
{
    if (self->config->role == ROLE_AUGMENTED)
        node_receive(self, node_tick(self, end));
    if (self->rc && softrc_expire(self->rc, self->config->ends[end].qpn))
        transmit_all(self);
}
