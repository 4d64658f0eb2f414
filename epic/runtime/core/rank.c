#include "rank.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "bytes.h"
#include "call.h"
#include "roce.h"
#include "step.h"

#define FIRST_QUESTION_NS 200000000u
#define MAX_QUESTION_INTERVAL_NS 2000000000u
#define ROUNDS_UNTIL_SILENT 6
#define MAX_RANKS 4096
#define MAX_WINDOW 4096

enum { SIDE_QUEUE, TREE_QUEUE };

static bool is_bad_circle(const epic_group *group, const epic_circle *circle)
{
    for (uint32_t seat = 0; seat < circle->size; seat++)
        if (!circle->seats || circle->seats[seat].rank >= group->ranks)
            return true;
    return circle->size && (circle->size > MAX_RANKS || circle->window < 2 || circle->window > MAX_WINDOW ||
                            circle->mtu < 8 || circle->mtu > ROCE_MAX_PAYLOAD || circle->mtu % 8);
}

const char *rank_group_fault(const epic_group *group, uint32_t rank)
{
    if (!group || !group->members || rank >= group->ranks)
        return "the group has no such rank";
    const epic_connection *tree = &group->members[rank].tree;
    if (group->members[rank].tree_ranks && (!tree->window || tree->window > MAX_WINDOW || !tree->mtu ||
                                            tree->mtu > ROCE_MAX_PAYLOAD || step_size_for(tree->mtu) != tree->mtu))
        return "the group has a bad window or payload size";
    if (group->everyone.size != group->ranks || is_bad_circle(group, &group->everyone) || is_bad_circle(group, &group->leaders))
        return "the group has a bad circle";
    return NULL;
}

uint32_t rank_queue_specs(const epic_group *group, uint32_t rank, epic_queue_spec specs[RANK_MAX_QUEUES])
{
    uint32_t count = 0;
    specs[count++] = side_queue_spec(group);
    if (group->members[rank].tree_ranks)
        specs[count++] = tree_queue_spec(group->members[rank].tree, group->first_psn);
    count += circle_queue_specs(group, &group->everyone, rank, specs + count);
    return count + circle_queue_specs(group, &group->leaders, rank, specs + count);
}

static uint32_t first_circle_queue(const epic_rank *self) { return TREE_QUEUE + (self->tree.ranks > 0); }

epic_rank *rank_create(epic_arena *arena, const epic_group *group, uint32_t rank, const epic_options *options,
                       epic_transport *transport)
{
    epic_rank measured, *placed = epic_take(arena, 1, sizeof *placed), *self = placed ? placed : &measured;
    side_layout(&self->side, arena, group, rank);
    tree_layout(&self->tree, arena, group, rank);
    circle_layout(&self->everyone, arena, group, &group->everyone, rank);
    circle_layout(&self->leaders, arena, group, &group->leaders, rank);
    if (!placed)
        return NULL;
    self->transport = transport;
    self->group = group;
    self->rank = rank;
    self->timeout_ns = options->timeout_ns;
    self->tree.greets = !options->fresh_switches;
    side_attach(&self->side, transport, SIDE_QUEUE);
    if (self->tree.ranks)
        channel_attach(&self->tree.channel, transport, TREE_QUEUE);
    circle_attach(&self->everyone, transport, first_circle_queue(self));
    circle_attach(&self->leaders, transport, first_circle_queue(self) + self->everyone.link_count);
    return placed;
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
    self->busy = false;
}

static uint64_t question_interval(const epic_rank *self)
{
    return larger(1, smaller(self->timeout_ns / (2 * ROUNDS_UNTIL_SILENT), MAX_QUESTION_INTERVAL_NS));
}

static void note_progress(epic_rank *self, uint64_t now)
{
    self->last_progress = now;
    self->next_question = now + smaller(question_interval(self), FIRST_QUESTION_NS);
    self->stall_round = self->side.round + 1;
}

static void compare_calls(epic_rank *self, const side_peer *peer)
{
    const side_position *own = &self->side.own;
    if (!self->busy || peer->position.calls_started != own->calls_started || epic_same_call(&peer->position.call, &own->call))
        return;
    char mine[96], theirs[96];
    epic_describe_call(&own->call, mine, sizeof mine);
    epic_describe_call(&peer->position.call, theirs, sizeof theirs);
    rank_fail(self, EPIC_ERROR_MISMATCH, "ranks disagree about call %" PRIu64 ": rank %" PRIu32 " has %s, but rank %td has %s",
              own->calls_started, self->rank, mine, peer - self->side.peers, theirs);
    /* The question carries this rank's call, so the others learn of it even if this process now exits. */
    side_ask(&self->side);
}

/* Null while the tree carries the call. */
static circle_rank *current_circle(epic_rank *self)
{
    carrier on = self->stages[self->stage].on;
    return on == ON_TREE ? NULL : on == ON_LEADERS ? &self->leaders : &self->everyone;
}

static void start_stage(epic_rank *self)
{
    circle_rank *circle = current_circle(self);
    if (circle)
        circle_start(circle, &self->stages[self->stage].task);
    else
        tree_start(&self->tree, &self->stages[self->stage].task);
}

void rank_share_session(epic_rank *self, uint32_t entropy)
{
    side_share_session(&self->side, entropy);
    self->tree.session = self->side.session;
}

epic_status rank_start(epic_rank *self, const epic_call *requested, const void *input, void *output, uint64_t now)
{
    if (self->failure)
        return self->failure;
    epic_call call = epic_normalize(requested);
    const char *fault = self->busy ? "another call is in progress" : epic_call_fault(&call, self->rank, self->group->ranks, input, output);
    fault = fault ? fault : stages_refusal(self->group, self->rank, &call);
    if (!fault && self->tree.ranks && call.algorithm != EPIC_RING && call.algorithm != EPIC_DOUBLING)
        fault = tree_refusal(&self->tree, &call);
    if (fault) {
        snprintf(self->error, sizeof self->error, "%s", fault);
        return EPIC_ERROR_ARGUMENT;
    }
    self->busy = true;
    self->side.own.calls_started++;
    self->side.own.call = call;
    note_progress(self, now);
    epic_task whole = {call, input, output, epic_call_check(&call)};
    self->stage_count = stages_of(self->group, self->rank, &whole, self->stages);
    self->stage = 0;
    start_stage(self);
    /* A rank that stalled earlier may already have said what it called. */
    for (uint32_t rank = 0; self->side.received && rank < self->group->ranks; rank++)
        compare_calls(self, &self->side.peers[rank]);
    return EPIC_OK;
}

static epic_channel *channel_of(epic_rank *self, uint32_t queue)
{
    if (queue < first_circle_queue(self))
        return &self->tree.channel;
    uint32_t link = queue - first_circle_queue(self), first_of_leaders = self->everyone.link_count;
    return link < first_of_leaders ? &self->everyone.links[link] : &self->leaders.links[link - first_of_leaders];
}

static void handle(epic_rank *self, const epic_completion *completion, uint64_t now)
{
    if (completion->event == EPIC_BROKEN) {
        rank_fail(self, EPIC_ERROR_TRANSPORT, "a connection broke with NAK 0x%" PRIx32, completion->immediate);
    } else if (completion->queue == SIDE_QUEUE) {
        const side_peer *peer = side_on_completion(&self->side, completion);
        self->tree.session = self->side.session;
        if (peer)
            compare_calls(self, peer);
    } else {
        channel_on_completion(channel_of(self, completion->queue), completion);
        note_progress(self, now);
    }
}

static void advance_call(epic_rank *self)
{
    while (self->busy) {
        circle_rank *circle = current_circle(self);
        task_state state = circle ? circle_advance(circle) : tree_advance(&self->tree);
        if (state == TASK_FOREIGN_PACKET && !circle)
            rank_fail(self, EPIC_ERROR_TRANSPORT, "the switch sent a result that does not belong to this step");
        /* Another rank's foreign packet stays where it is, until the side channel says what that rank called. */
        if (state != TASK_DONE)
            return;
        if ((self->busy = ++self->stage < self->stage_count))
            start_stage(self);
    }
}

static void time_out(epic_rank *self)
{
    char call[96], reason[200];
    uint32_t round = self->side.round, recent = round > ROUNDS_UNTIL_SILENT ? round - ROUNDS_UNTIL_SILENT : 0;
    epic_describe_call(&self->side.own.call, call, sizeof call);
    side_explain_stall(&self->side, (uint32_t)larger(self->stall_round, recent), reason, sizeof reason);
    if (!*reason) {
        bool unanswered = self->tree.greets && self->tree.channel.sent && !self->tree.channel.released;
        snprintf(reason, sizeof reason, "every rank has entered the call, so a switch or a link is at fault%s",
                 unanswered ? " (a switch that served an earlier run of this group must be loaded again)" : "");
    }
    rank_fail(self, EPIC_ERROR_TIMEOUT, "call %" PRIu64 ", %s, timed out after %g s without progress: %s",
              self->side.own.calls_started, call, (double)self->timeout_ns / 1e9, reason);
}

/* Time in which this process did not run is no evidence against the others: they must have been asked. */
static bool has_waited_enough(const epic_rank *self, uint64_t now)
{
    return now - self->last_progress >= self->timeout_ns && self->side.round >= self->stall_round + 2;
}

void rank_progress(epic_rank *self, uint64_t now)
{
    epic_completion completion;
    while (self->transport->poll(self->transport, &completion))
        handle(self, &completion, now);
    advance_call(self);
    if (self->busy && has_waited_enough(self, now)) {
        time_out(self);
    } else if (self->busy && now >= self->next_question) {
        side_ask(&self->side);
        self->next_question = now + question_interval(self);
    }
    side_advance(&self->side);
}

uint64_t rank_deadline(const epic_rank *self)
{
    if (!self->busy)
        return EPIC_NEVER;
    bool has_asked = self->side.round >= self->stall_round + 2;
    return has_asked ? smaller(self->next_question, self->last_progress + self->timeout_ns) : self->next_question;
}

uint64_t rank_slack_ns(epic_rank *self)
{
    /* A timeout is a little more than a window takes. */
    const circle_rank *circle = current_circle(self);
    if (!circle) {
        const tree_schedule *schedule = &self->tree.schedule;
        return schedule->next_block < schedule->blocks ? self->group->members[self->rank].tree.retransmit_ns / 6 : 0;
    }
    const circle_job *job = &circle->job;
    return job->source == ring_round && job->current.count >= job->setting.chunk ? circle->circle->retransmit_ns / 12 : 0;
}
