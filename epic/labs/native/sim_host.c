/* A simulated host: its ranks make their calls in turn, and share one link and one CPU. */
#include <stdlib.h>

#include "bytes.h"
#include "sim.h"

#define EACH_RANK(rank, node) \
    for (sim_rank *rank = (node)->ranks ? (node)->ranks->next : NULL; rank; rank = rank == (node)->ranks ? NULL : rank->next)

static sim_rank *add_rank(sim *self, uint32_t index, sim_rank *rank, epic_rank *core)
{
    sim_node *node = &self->nodes[index];
    rank->core = core;
    rank->node = index;
    rank->next = node->ranks ? node->ranks->next : rank;
    if (node->ranks)
        node->ranks->next = rank;
    return node->ranks = rank;
}

sim_rank *sim_add_rank(sim *self, uint32_t index, const epic_group *group, uint32_t number, const epic_options *options)
{
    sim_rank *rank = calloc(1, sizeof *rank);
    if (rank && (rank->host = soft_host_create(group, number, options, &rank->counters)))
        return add_rank(self, index, rank, rank->host->rank);
    free(rank);
    return NULL;
}

sim_rank *sim_add_nic_rank(sim *self, uint32_t index, const epic_group *group, uint32_t number, const epic_options *options,
                           const nic_settings *nic)
{
    sim_rank *rank = calloc(1, sizeof *rank);
    if (rank && (rank->nic = nic_create(group, number, options, nic, &rank->counters, &rank->nic_counters)))
        return add_rank(self, index, rank, nic_rank(rank->nic));
    free(rank);
    return NULL;
}

void sim_host_free(sim_node *node)
{
    while (node->ranks) {
        sim_rank *rank = node->ranks->next;
        node->ranks->next = rank->next;
        if (rank == node->ranks)
            node->ranks = NULL;
        free(rank->host);
        free(rank->nic);
        free(rank);
    }
}

/* For the call that is now first in its rank's queue, once the call that it follows has returned. */
static void schedule(const sim *self, sim_operation *operation)
{
    bool is_blocked = operation->after && !operation->after->is_done;
    operation->started_ps = is_blocked ? EPIC_NEVER : self->now + operation->pause_ps;
}

void sim_enqueue(sim *self, sim_rank *rank, sim_operation *operation)
{
    operation->next = NULL;
    self->unfinished++;
    if (rank->first) {
        rank->last = rank->last->next = operation;
    } else {
        rank->first = rank->last = operation;
        schedule(self, operation);
        sim_wake(self, rank->node, operation->started_ps);
    }
}

static void advance_calls(sim *self, sim_rank *rank)
{
    epic_rank *core = rank->core;
    for (sim_operation *operation; (operation = rank->first) && operation->started_ps <= self->now;) {
        if (!rank->running && operation->after && operation->after->status)
            operation->status = EPIC_ERROR_ABORTED;
        else if (!rank->running)
            operation->status = rank_start(core, &operation->call, operation->input, operation->output, self->now / PS_PER_NS);
        rank_progress(core, self->now / PS_PER_NS);
        probe_observe(rank->probe, self->now / PS_PER_NS);
        if ((rank->running = core->busy))
            return;
        operation->status = operation->status ? operation->status : core->failure;
        operation->finished_ps = self->now;
        self->unfinished--;
        operation->is_done = true;
        if ((rank->first = operation->next))
            schedule(self, rank->first);
        EACH_RANK(other, &self->nodes[rank->node])
            if (other->first && other->first->after == operation)
                schedule(self, other->first);
    }
}

static bool has_calls(const sim_node *node)
{
    EACH_RANK(rank, node)
        if (rank->first)
            return true;
    return false;
}

/* That of the dearest call that is under way or next. */
static double byte_ps(const sim_node *node)
{
    double most = 0;
    EACH_RANK(rank, node) {
        const epic_rank *core = rank->core;
        if (!rank->first)
            continue;
        double own = rank->first->tree_byte_ps;
        if (core->busy && core->stage < core->stage_count) {
            const epic_stage *stage = &core->stages[core->stage];
            if (stage->on != ON_TREE)
                own = rank->first->ring_byte_ps;
            else if (stage->task.call.kind == EPIC_BROADCAST)
                own = node->cpu.copied_byte_ps;
        }
        most = own > most ? own : most;
    }
    return most;
}

static void transmit(sim *self, sim_node *node)
{
    uint8_t frame[ROCE_MAX_FRAME];
    EACH_RANK(rank, node) {
        uint64_t now = self->now / PS_PER_NS;
        size_t length = rank->nic ? nic_transmit(rank->nic, frame, now) : soft_host_transmit(rank->host, frame, now);
        if (length) {
            sim_cpu_send(self, node, frame, length);
            node->ranks = rank;
            return;
        }
    }
}

static uint64_t next_work(const sim *self, const sim_node *node)
{
    uint64_t sends_at = sim_cpu_sends_at(node), next = sends_at > self->now ? sends_at : EPIC_NEVER;
    EACH_RANK(rank, node) {
        uint64_t deadline = rank->nic ? nic_deadline(rank->nic) : soft_host_deadline(rank->host);
        if (deadline < EPIC_NEVER / PS_PER_NS)
            next = smaller(next, larger(deadline * PS_PER_NS, sends_at));
        if (rank->first && !rank->core->busy)
            next = smaller(next, rank->first->started_ps);
    }
    return next;
}

void sim_host_on_event(sim *self, const lab_event *event)
{
    sim_node *node = &self->nodes[event->node];
    if (node->is_stopped)
        return;
    EACH_RANK(rank, node) {
        if (event->frame && rank->nic)
            nic_receive(rank->nic, event->frame, event->length, self->now / PS_PER_NS);
        else if (event->frame)
            soft_host_receive(rank->host, event->frame, event->length, self->now / PS_PER_NS);
        advance_calls(self, rank);
    }
    if (node->cpu.takes_time && has_calls(node))
        node->cpu.byte_ps = byte_ps(node);
    if (sim_cpu_sends_at(node) <= self->now)
        transmit(self, node);
    EACH_RANK(rank, node)
        probe_observe(rank->probe, self->now / PS_PER_NS);
    sim_wake(self, event->node, next_work(self, node));
}
