#include "rank.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "bytes.h"
#include "call.h"
#include "roce.h"
#include "stall.h"
#include "step.h"

#define RESENDS_BEFORE_FALLBACK 8 /* A NIC tries seven times, and once more when it has been connected again. */

enum { SIDE_QUEUE, TREE_QUEUE };

static bool is_bad_ring(const epic_group *group, const epic_circle *ring)
{
    for (uint32_t position = 0; position < ring->size; position++)
        if (!ring->seats || ring->seats[position].rank >= group->ranks)
            return true;
    return ring->size && (ring->size > WIRE_MAX_RANKS || ring->window < 2 || ring->window > WIRE_MAX_WINDOW ||
                            ring->mtu < 8 || ring->mtu > WIRE_MAX_PAYLOAD || ring->mtu % 8);
}

static bool fits_flowcells(const epic_traffic *traffic, const epic_circle *ring)
{
    return !ring->size || (traffic->cell <= ring->window / WIRE_FLOWCELLS_PER_WINDOW && ring->mtu >= FLOWCELLS_NOTE_BYTES);
}

static bool is_bad_traffic(const epic_group *group)
{
    const epic_traffic *traffic = &group->traffic;
    if (traffic->traffic_class > UINT8_MAX || traffic->traffic_class & 1 || traffic->paths > WIRE_MAX_PATHS)
        return true;
    return traffic->paths > 1 &&
           !(traffic->cell && traffic->link_rate && fits_flowcells(traffic, &group->everyone) && fits_flowcells(traffic, &group->leaders));
}

const char *rank_group_fault(const epic_group *group, uint32_t rank)
{
    if (!group || !group->members || rank >= group->ranks)
        return "the group has no such rank";
    const epic_connection *tree = &group->members[rank].tree;
    if (group->members[rank].tree_ranks && (!tree->window || tree->window > WIRE_MAX_WINDOW || !tree->mtu ||
                                            tree->mtu > WIRE_MAX_PAYLOAD || step_size_for(tree->mtu) != tree->mtu))
        return "the group has a bad window or payload size";
    if (group->members[rank].tree_exchanges && step_size_for(tree->mtu / 2) * 2 != tree->mtu)
        return "the group has a payload that an exchange cannot halve";
    if (group->everyone.size != group->ranks || is_bad_ring(group, &group->everyone) || is_bad_ring(group, &group->leaders))
        return "the group has a bad ring";
    if (is_bad_traffic(group))
        return "the group has a bad traffic class or bad flowcells";
    for (uint32_t each = 0; each < group->ranks; each++)
        if (group->members[each].qpn_count && !group->members[each].qpns)
            return "the group lacks a rank's queue-pair numbers";
    return NULL;
}

/* For a connection between ranks. A tree's edge comes with its actual numbers, since the switch needs them too. */
static void renumber(const epic_group *group, uint32_t rank, epic_connection *connection)
{
    uint32_t peer = 0;
    while (group->members[peer].address != connection->peer_address)
        peer++;
    connection->qpn = actual_qpn(group, rank, connection->qpn);
    connection->peer_qpn = actual_qpn(group, peer, connection->peer_qpn);
}

uint32_t rank_queue_specs(const epic_group *group, uint32_t rank, epic_queue_spec specs[RANK_MAX_QUEUES])
{
    uint32_t count = 0;
    specs[count++] = side_queue_spec(group);
    specs[SIDE_QUEUE].connection.qpn = actual_qpn(group, rank, group->side_qpn);
    if (group->members[rank].tree_ranks)
        specs[count++] = tree_queue_spec(group->members[rank].tree, group->first_psn);
    uint32_t first_to_rank = count;
    count += ring_queue_specs(group, &group->everyone, rank, specs + count);
    count += ring_queue_specs(group, &group->leaders, rank, specs + count);
    count += failover_queue_specs(group, rank, specs + count);
    for (uint32_t i = first_to_rank; i < count; i++)
        renumber(group, rank, &specs[i].connection);
    return count;
}

static uint32_t first_ring_queue(const epic_rank *self) { return TREE_QUEUE + (self->tree.ranks > 0); }

epic_rank *rank_create(epic_arena *arena, const epic_group *group, uint32_t rank, const epic_options *options,
                       epic_transport *transport)
{
    epic_rank measured, *placed = epic_take(arena, 1, sizeof *placed), *self = placed ? placed : &measured;
    side_layout(&self->side, arena, group, rank);
    tree_layout(&self->tree, arena, group, rank);
    ring_layout(&self->everyone, arena, group, &group->everyone, rank, options->min_retransmit_ns);
    ring_layout(&self->leaders, arena, group, &group->leaders, rank, options->min_retransmit_ns);
    failover_layout(&self->failover, arena, group, rank);
    if (!placed)
        return NULL;
    self->transport = transport;
    self->group = group;
    self->rank = rank;
    self->timeout_ns = options->timeout_ns;
    self->fallback_ns = options->fallback_ns;
    self->tolerance = options->tolerance;
    self->tree.greets = !options->fresh_switches;
    self->side.changes_paths = self->fallback_ns && self->fallback_ns != EPIC_NEVER;
    self->failover.keeps_tree = options->reproducible;
    side_attach(&self->side, transport, SIDE_QUEUE);
    if (self->tree.ranks)
        channel_attach(&self->tree.channel, transport, TREE_QUEUE);
    uint32_t queue = ring_attach(&self->everyone, transport, first_ring_queue(self));
    self->queue_count = failover_attach(&self->failover, transport, ring_attach(&self->leaders, transport, queue));
    return placed;
}

void rank_allow_for_resends(epic_rank *self, uint64_t resend_ns)
{
    uint64_t wait = RESENDS_BEFORE_FALLBACK * smaller(resend_ns, EPIC_NEVER / RESENDS_BEFORE_FALLBACK);
    if (wait > RANK_DEFAULT_FALLBACK_NS)
        self->side.longest_wait_ns = larger(self->side.longest_wait_ns, wait);
}

void rank_seek_paths(epic_rank *self)
{
    if (!self->side.changes_paths || !self->transport->seek_path)
        return;
    for (uint32_t queue = first_ring_queue(self); queue < self->queue_count; queue++)
        self->transport->seek_path(self->transport, queue);
}

void rank_fail(epic_rank *self, epic_status failure, const char *format, ...)
{
    if (self->failure)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->error, sizeof self->error, format, arguments);
    va_end(arguments);
    self->failure = failure;
    self->side.own.aborted = failure == EPIC_ERROR_ABORTED;
    self->busy = false; /* The others still hear that it is, so that they do not take the call for finished. */
}

/* Null while the tree carries the call. */
static ring_rank *current_ring(epic_rank *self)
{
    carrier on = self->stages[self->stage].on;
    return on == ON_TREE ? NULL : on == ON_LEADERS ? &self->leaders : &self->everyone;
}

static void start_stage(epic_rank *self)
{
    ring_rank *ring = current_ring(self);
    const epic_task *task = &self->stages[self->stage].task;
    if (!ring)
        schedule_start(&self->tree.schedule, task);
    else if (epic_transposes(task->call.kind))
        alltoall_start(&self->alltoall, ring, task);
    else
        ring_start(ring, task);
}

static task_state advance_alltoall(epic_rank *self)
{
    const alltoall_job *job = &self->alltoall;
    task_state state = alltoall_advance(&self->alltoall);
    if (state != TASK_DONE || !job->has_misfit)
        return state;
    unsigned size_log = epic_size_log(job->task.call.type);
    rank_fail(self, EPIC_ERROR_MISMATCH, "ranks disagree about call %" PRIu64 ", an alltoall: rank %" PRIu32 " sends %" PRIu64
              " elements to rank %" PRIu32 ", which expects %" PRIu64, self->side.own.calls_started, job->misfit_source,
              job->misfit_got >> size_log, self->rank, job->misfit_expected >> size_log);
    return TASK_WAITING;
}

static task_state advance_stage(epic_rank *self)
{
    ring_rank *ring = current_ring(self);
    if (!ring)
        return tree_advance(&self->tree);
    return epic_transposes(self->whole.call.kind) ? advance_alltoall(self) : ring_advance(ring);
}

void rank_share_session(epic_rank *self, uint32_t entropy)
{
    side_share_session(&self->side, entropy);
    self->tree.session = self->side.session;
}

/* Calls after the last that any rank had begun when the switches were given up run on the hosts, unless some rank
 * wants the same bits every time. */
static void leave_failed_switches(const epic_rank *self, epic_call *call, uint64_t number)
{
    if (self->failover.is_running && number > self->failover.last_call && epic_uses_switches(call->algorithm)) {
        call->algorithm = EPIC_AUTO_ON_HOSTS;
        call->tolerance = epic_is_as_ring(call) ? EPIC_TOLERANCE_RING : call->tolerance;
        stages_resolve(self->group, call);
    }
}

epic_call rank_plan(const epic_rank *self, const epic_call *requested)
{
    epic_call call = epic_normalize(requested);
    call.tolerance = call.tolerance ? call.tolerance : self->tolerance;
    stages_resolve(self->group, &call);
    return call;
}

epic_call rank_resolve(const epic_rank *self, const epic_call *requested)
{
    epic_call call = rank_plan(self, requested);
    leave_failed_switches(self, &call, self->side.own.calls_started + 1);
    return call;
}

static void plan_stages(epic_rank *self)
{
    leave_failed_switches(self, &self->whole.call, self->side.own.calls_started);
    self->stage_count = stages_of(self->group, self->rank, &self->whole, self->stages);
    start_stage(self);
}

epic_status rank_start(epic_rank *self, const epic_call *requested, const void *input, void *output, uint64_t now)
{
    if (self->failure)
        return self->failure;
    epic_call call = rank_plan(self, requested);
    const char *fault = self->busy ? "another call is in progress" : epic_call_fault(&call, self->rank, self->group->ranks, input, output);
    fault = fault ? fault : stages_refusal(self->group, self->rank, &call);
    if (!fault && self->tree.ranks && epic_uses_switches(call.algorithm))
        fault = schedule_refusal(&self->tree.schedule, &call);
    if (fault) {
        snprintf(self->error, sizeof self->error, "%s", fault);
        return EPIC_ERROR_ARGUMENT;
    }
    self->busy = self->side.own.busy = true;
    self->side.own.calls_started++;
    self->side.own.call = call;
    stall_note_progress(self, now);
    self->whole = (epic_task){call, input, output, epic_call_check(&call)};
    self->stage = self->stage_count = 0;
    if (!self->side.cut.is_made)
        plan_stages(self);
    /* A rank that stalled earlier may already have said what it called. */
    for (uint32_t rank = 0; self->side.received && rank < self->group->ranks; rank++)
        stall_compare_calls(self, &self->side.peers[rank]);
    return EPIC_OK;
}

/* Returns whether that was progress. */
static bool hand_to_owner(epic_rank *self, const epic_completion *completion, uint64_t now)
{
    uint32_t queue = completion->queue;
    epic_stream *link;
    if (queue < first_ring_queue(self))
        channel_on_completion(&self->tree.channel, completion);
    else if ((link = ring_link_of(&self->everyone, queue)) || (link = ring_link_of(&self->leaders, queue)))
        return stream_on_completion(link, completion, now);
    else
        channel_on_completion(&self->failover.links[queue - self->failover.links->queue], completion);
    return true;
}

static void handle(epic_rank *self, const epic_completion *completion, uint64_t now)
{
    if (completion->event == EPIC_BROKEN) {
        rank_fail(self, EPIC_ERROR_TRANSPORT, "a connection broke with NAK 0x%" PRIx32, completion->immediate);
    } else if (completion->queue == SIDE_QUEUE) {
        const side_peer *peer = side_on_completion(&self->side, completion);
        self->tree.session = self->side.session;
        if (peer)
            stall_compare_calls(self, peer);
        if (self->side.peer_progressed)
            stall_note_progress(self, now);
        self->side.peer_progressed = false;
        if (self->side.cuts_heard && !self->side.cut.is_made)
            failover_cut(&self->failover, &self->tree, &self->side);
    } else if ((!self->tree.is_cut_off || completion->queue >= first_ring_queue(self)) && hand_to_owner(self, completion, now)) {
        self->side.own.progress++;
        stall_note_progress(self, now);
    }
}

static void advance_call(epic_rank *self)
{
    if (self->busy && !self->stage_count && self->failover.is_running)
        plan_stages(self);
    while (self->busy && self->stage_count) {
        task_state state = advance_stage(self);
        if (state == TASK_FOREIGN_PACKET && !current_ring(self))
            rank_fail(self, EPIC_ERROR_TRANSPORT, "the switch sent a result that does not belong to this step");
        /* Another rank's foreign packet stays where it is, until the side channel says what that rank called. */
        if (state != TASK_DONE)
            return;
        if ((self->busy = self->side.own.busy = ++self->stage < self->stage_count))
            start_stage(self);
    }
}

static void serve_links(epic_rank *self, uint64_t now)
{
    ring_serve_links(&self->everyone, now);
    ring_serve_links(&self->leaders, now);
}

void rank_progress(epic_rank *self, uint64_t now)
{
    epic_completion completion;
    while (self->transport->poll(self->transport, &completion))
        handle(self, &completion, now);
    failover_try_start(&self->failover, &self->side);
    do
        advance_call(self);
    while (!self->failure && failover_advance(&self->failover, &self->tree));
    if (self->everyone.needs_serving || self->leaders.needs_serving) {
        serve_links(self, now);
        advance_call(self); /* It may have been waiting only for that. */
        serve_links(self, now);
    }
    stall_watch(self, now);
    side_advance(&self->side);
}

uint64_t rank_next_work(const epic_rank *self)
{
    if (self->group->traffic.paths <= 1)
        return rank_deadline(self);
    return smaller(rank_deadline(self), smaller(ring_links_deadline(&self->everyone), ring_links_deadline(&self->leaders)));
}

uint64_t rank_slack_ns(epic_rank *self)
{
    /* A timeout is a little more than a window takes. */
    if (!self->busy || self->side.cut.is_made)
        return 0;
    const ring_rank *ring = current_ring(self);
    if (!ring)
        return schedule_has_more(&self->tree.schedule) ? self->group->members[self->rank].tree.retransmit_ns / 6 : 0;
    if (epic_transposes(self->whole.call.kind))
        return 0;
    const ring_job *job = &ring->job;
    return job->source == ring_round && job->current.count >= job->setting.chunk ? ring->ring->retransmit_ns / 12 : 0;
}
