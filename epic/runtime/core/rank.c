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

enum { SIDE_QUEUE, TREE_QUEUE };

const char *rank_group_fault(const epic_group *group, uint32_t rank)
{
    if (!group || !group->members || rank >= group->ranks)
        return "the group has no such rank";
    const epic_connection *tree = &group->members[rank].tree;
    if (!tree->window || tree->window > 4096 || !tree->mtu || tree->mtu > ROCE_MAX_PAYLOAD || step_size_for(tree->mtu) != tree->mtu)
        return "the group has a bad window or payload size";
    return NULL;
}

uint32_t rank_queue_specs(const epic_group *group, uint32_t rank, epic_queue_spec specs[RANK_MAX_QUEUES])
{
    specs[SIDE_QUEUE] = side_queue_spec(group);
    specs[TREE_QUEUE] = tree_queue_spec(group, rank);
    return 2;
}

epic_rank *rank_create(epic_arena *arena, const epic_group *group, uint32_t rank, uint64_t timeout_ns, epic_transport *transport)
{
    epic_rank measured, *placed = epic_take(arena, 1, sizeof *placed), *self = placed ? placed : &measured;
    side_layout(&self->side, arena, group, rank);
    tree_layout(&self->tree, arena, group, rank);
    if (!placed)
        return NULL;
    self->transport = transport;
    self->group = group;
    self->rank = rank;
    self->timeout_ns = timeout_ns;
    side_attach(&self->side, transport, SIDE_QUEUE);
    tree_attach(&self->tree, transport, TREE_QUEUE);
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

epic_status rank_start(epic_rank *self, const epic_call *requested, const void *input, void *output, uint64_t now)
{
    if (self->failure)
        return self->failure;
    epic_call call = epic_normalize(requested);
    const char *fault = self->busy ? "another call is in progress" : epic_call_fault(&call, self->rank, self->group->ranks, input, output);
    fault = fault ? fault : tree_refusal(&self->tree, &call);
    if (fault) {
        snprintf(self->error, sizeof self->error, "%s", fault);
        return EPIC_ERROR_ARGUMENT;
    }
    self->busy = true;
    self->side.own.calls_started++;
    self->side.own.call = call;
    note_progress(self, now);
    tree_start(&self->tree, &call, input, output);
    /* A rank that stalled earlier may already have said what it called. */
    for (uint32_t rank = 0; self->side.received && rank < self->group->ranks; rank++)
        compare_calls(self, &self->side.peers[rank]);
    return EPIC_OK;
}

static void handle(epic_rank *self, const epic_completion *completion, uint64_t now)
{
    if (completion->event == EPIC_BROKEN) {
        rank_fail(self, EPIC_ERROR_TRANSPORT, "a connection broke with NAK 0x%" PRIx32, completion->immediate);
    } else if (completion->queue == SIDE_QUEUE) {
        const side_peer *peer = side_on_completion(&self->side, completion);
        if (peer)
            compare_calls(self, peer);
    } else if (!self->failure) {
        if (!tree_on_completion(&self->tree, completion))
            rank_fail(self, EPIC_ERROR_TRANSPORT, "the switch sent a result that does not belong to this step");
        else if (completion->event == EPIC_RECEIVED)
            note_progress(self, now);
    }
}

static void time_out(epic_rank *self)
{
    char call[96], reason[200];
    uint32_t round = self->side.round, recent = round > ROUNDS_UNTIL_SILENT ? round - ROUNDS_UNTIL_SILENT : 0;
    epic_describe_call(&self->side.own.call, call, sizeof call);
    side_explain_stall(&self->side, (uint32_t)larger(self->stall_round, recent), reason, sizeof reason);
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
    if (self->busy && tree_advance(&self->tree))
        self->busy = false;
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

uint64_t rank_slack_ns(const epic_rank *self)
{
    /* A timeout is a little more than a window takes. */
    const tree_schedule *schedule = &self->tree.schedule;
    return schedule->next_block < schedule->blocks ? self->group->members[self->rank].tree.retransmit_ns / 6 : 0;
}
