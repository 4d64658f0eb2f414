#include "engine.h"

#include <stdlib.h>

#include "bytes.h"
#include "roce.h"
#include "step.h"
#include "tree.h"

/* Ranks have at most a window of steps unanswered, so a window of receive buffers for each edge is enough. */
static epic_engine *lay_out(epic_arena *arena, const engine_config *config, const softrc_settings *settings,
                            const epic_queue_spec *specs)
{
    uint32_t count = engine_edge_count(config);
    epic_engine *engine = epic_take(arena, 1, sizeof *engine);
    softrc *rc = softrc_create(arena, settings, specs, count);
    epic_channel measured, *edges = epic_take(arena, count, sizeof *edges);
    uint8_t *results = epic_take(arena, specs->send_depth, specs->connection.mtu);
    for (uint32_t i = 0; i < count; i++) {
        /* When only measuring, any pointer but null says that the buffers are shared. */
        uint8_t *shared = i == config->children ? NULL : engine ? results : (uint8_t *)&measured;
        channel_layout(engine ? &edges[i] : &measured, arena, &specs[i], shared);
        if (engine)
            channel_attach(&edges[i], softrc_transport(rc), i);
    }
    if (engine)
        *engine = (epic_engine){rc, config, edges, arena->used};
    return engine;
}

epic_engine *engine_create(const engine_config *config, uint64_t min_retransmit_ns, epic_counters *counters)
{
    uint32_t count = engine_edge_count(config);
    uint64_t gateway_mac = config->gateway_mac ? config->gateway_mac : config->mac;
    softrc_settings settings = {config->mac, gateway_mac, config->address, min_retransmit_ns, counters, config->traffic_class, 0, true};
    epic_queue_spec *specs = calloc(count, sizeof *specs);
    if (!specs)
        return NULL;
    for (uint32_t i = 0; i < count; i++)
        specs[i] = tree_queue_spec(config->edges[i].connection, config->first_psn);
    epic_arena arena = {0};
    lay_out(&arena, config, &settings, specs);
    arena = (epic_arena){calloc(1, arena.used), 0};
    epic_engine *engine = arena.base ? lay_out(&arena, config, &settings, specs) : NULL;
    free(specs);
    return engine;
}

/* The buffer for the next result, once every child has acknowledged what was in it. */
static uint8_t *result_room(const epic_engine *engine)
{
    for (uint32_t i = 0; i < engine->config->children; i++)
        if (!channel_room(&engine->edges[i]))
            return NULL;
    return channel_room(engine->edges);
}

static void send_result(epic_engine *engine, uint32_t size, uint32_t immediate)
{
    for (uint32_t i = 0; i < engine->config->children; i++) {
        const engine_edge *edge = &engine->config->edges[i];
        bool needed = step_is_exchange(immediate) || step_is_for(immediate, edge->first_position, edge->last_position);
        uint32_t offset = step_offset_toward(immediate, edge->first_position, edge->last_position);
        channel_send_part(&engine->edges[i], offset, needed ? size : 0, immediate);
    }
}

static bool is_sound(const epic_engine *engine, const channel_message *step)
{
    return step_held_size(step->immediate) <= engine->edges->payload && (!step->length || step->length == step_size(step->immediate));
}

/* Children that disagree are never combined. They stall, and compare notes on the side channel. */
static bool all_have_sent(const epic_engine *engine, const channel_message *first)
{
    for (uint32_t i = 0; first && i < engine->config->children; i++) {
        const channel_message *step = channel_peek(&engine->edges[i]);
        if (!step || step->immediate != first->immediate || !is_sound(engine, step))
            return false;
    }
    return first;
}

/* A header stands for zeros. Returns whether any child sent more. */
static bool fold_children(epic_engine *engine, uint8_t *lanes, uint32_t immediate)
{
    bool has_sum = false, has_copy = false;
    for (uint32_t i = 0; i < engine->config->children; i++) {
        const engine_edge *edge = &engine->config->edges[i];
        const channel_message *step = channel_peek(&engine->edges[i]);
        uint32_t offset = step_offset_from(immediate, edge->first_position, edge->last_position);
        bool *has_data = offset ? &has_copy : &has_sum;
        if (*has_data)
            lanes_combine(step_operation(immediate), step_lane_log(immediate), lanes + offset, step->data, step->length);
        else
            memcpy(lanes + offset, step->data, step->length);
        *has_data |= step->length > 0;
        channel_release(&engine->edges[i]);
    }
    uint32_t size = step_size(immediate);
    if (!has_sum)
        memset(lanes, 0, size);
    if (!has_copy)
        memset(lanes + size, 0, step_held_size(immediate) - size);
    return has_sum || has_copy;
}

/* Where what this engine sends to its parent starts in a step that it holds. */
static uint32_t offset_upward(const epic_engine *engine, uint32_t immediate)
{
    const engine_edge *edges = engine->config->edges;
    return step_offset_from(immediate, edges->first_position, edges[engine->config->children - 1].last_position);
}

static bool combine_step(epic_engine *engine, epic_channel *parent)
{
    if (!all_have_sent(engine, channel_peek(engine->edges)))
        return false;
    uint32_t immediate = channel_peek(engine->edges)->immediate, size = step_size(immediate);
    uint8_t *lanes = parent ? channel_room(parent) : result_room(engine);
    if (!lanes)
        return false;
    bool has_data = fold_children(engine, lanes, immediate);
    if (parent)
        channel_send_part(parent, offset_upward(engine, immediate), has_data || !engine->config->parent_takes_headers ? size : 0, immediate);
    else
        send_result(engine, size, immediate);
    return true;
}

static bool pass_result_down(epic_engine *engine, epic_channel *parent)
{
    const channel_message *result = parent ? channel_peek(parent) : NULL;
    uint8_t *room = result && is_sound(engine, result) ? result_room(engine) : NULL;
    if (!room)
        return false;
    uint32_t immediate = result->immediate;
    if (offset_upward(engine, immediate)) {
        /* The owner of an exchange is below. The other children's sum is still beside the copy that went up. */
        memcpy(room, parent->send_buffers + parent->released % parent->send_depth * parent->payload, step_held_size(immediate));
        lanes_combine(LANES_ADD, step_lane_log(immediate), room, result->data, result->length);
    } else {
        memcpy(room + step_held_size(immediate) - step_size(immediate), result->data, result->length);
    }
    send_result(engine, result->length, immediate);
    channel_release(parent);
    return true;
}

/* Asked before the ICRC, which every engine of a processor would otherwise check for every frame. */
static bool may_be_for(const engine_config *config, const uint8_t *frame, size_t length)
{
    for (uint32_t i = 0; length >= ROCE_QPN_OFFSET + 4 && i < engine_edge_count(config); i++)
        if (config->edges[i].connection.qpn == (load_be32(frame + ROCE_QPN_OFFSET) & ROCE_PSN_MASK))
            return true;
    return false;
}

void engine_receive(epic_engine *engine, const uint8_t *frame, size_t length, uint64_t now)
{
    if (!may_be_for(engine->config, frame, length))
        return;
    epic_transport *transport = softrc_transport(engine->rc);
    epic_channel *parent = engine->config->has_parent ? &engine->edges[engine->config->children] : NULL;
    softrc_receive(engine->rc, frame, length, now);
    for (epic_completion completion; transport->poll(transport, &completion);) {
        channel_on_completion(&engine->edges[completion.queue], &completion);
        /* An ECN mark goes where the data goes. */
        uint32_t children = engine->config->children;
        bool goes_up = parent && completion.queue < children;
        softrc_pass_mark(engine->rc, completion.queue, goes_up ? children : 0, children + goes_up);
    }
    while (combine_step(engine, parent) || pass_result_down(engine, parent)) {}
}
