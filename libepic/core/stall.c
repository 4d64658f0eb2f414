#include "stall.h"

#include <inttypes.h>
#include <stdio.h>

#include "bytes.h"
#include "call.h"

#define FIRST_QUESTION_NS 200000000u
#define MAX_QUESTION_INTERVAL_NS 2000000000u
#define ROUNDS_UNTIL_SILENT 6
#define LOOKS_PER_INTERVAL 32

static uint64_t question_interval(const epic_rank *self)
{
    return larger(1, smaller(self->timeout_ns / (2 * ROUNDS_UNTIL_SILENT), MAX_QUESTION_INTERVAL_NS));
}

void stall_note_progress(epic_rank *self, uint64_t now)
{
    self->last_progress = now;
    self->next_question = now + smaller(question_interval(self), FIRST_QUESTION_NS);
    self->all_present_since = EPIC_NEVER;
    self->stall_round = self->side.round + 1;
    self->side.suspects_link = false;
}

void stall_compare_calls(epic_rank *self, const side_peer *peer)
{
    const side_position *own = &self->side.own;
    if (self->busy && peer->position.aborted && peer->position.calls_started < own->calls_started + peer->position.busy)
        rank_fail(self, EPIC_ERROR_TRANSPORT, "call %" PRIu64 " cannot finish: rank %td has aborted", own->calls_started,
                  peer - self->side.peers);
    if (!self->busy || peer->position.calls_started != own->calls_started || epic_same_call(&peer->position.call, &own->call))
        return;
    char mine[CALL_TEXT_SIZE], theirs[CALL_TEXT_SIZE];
    epic_describe_call(&own->call, mine, sizeof mine);
    epic_describe_call(&peer->position.call, theirs, sizeof theirs);
    rank_fail(self, EPIC_ERROR_MISMATCH, "ranks disagree about call %" PRIu64 ": rank %" PRIu32 " has %s, but rank %td has %s%s",
              own->calls_started, self->rank, mine, peer - self->side.peers, theirs,
              peer->position.call.tag == own->call.tag ? "" : ", for another call of its own");
    /* The question carries this rank's call, so the others learn of it even if this process now exits. */
    side_ask(&self->side);
}

uint32_t stall_first_round(const epic_rank *self)
{
    uint32_t round = self->side.round;
    return (uint32_t)larger(self->stall_round, round > ROUNDS_UNTIL_SILENT ? round - ROUNDS_UNTIL_SILENT : 0);
}

/* As much of `epicc diagnose` as one rank can know. */
static const char *short_diagnosis(const epic_rank *self)
{
    uint32_t silent = side_call_roll(&self->side, stall_first_round(self), SIDE_SILENT).count;
    if (self->send_fault)
        return "hang, on this host";
    if (silent > 1 && silent + 1 == self->group->ranks)
        return "hang, cause unknown: this rank hears nobody";
    if (silent)
        return "hang, stopped or cut off";
    return side_call_roll(&self->side, stall_first_round(self), SIDE_BEHIND).count ? "hang, not entered" : "hang, hardware";
}

static void time_out(epic_rank *self)
{
    char call[CALL_TEXT_SIZE], reason[200];
    epic_describe_call(&self->side.own.call, call, sizeof call);
    side_explain_stall(&self->side, stall_first_round(self), reason, sizeof reason);
    if (self->send_fault) {
        snprintf(reason, sizeof reason, "this host cannot send: %s", self->send_fault);
    } else if (!*reason) {
        bool unanswered = self->tree.greets && self->tree.channel.sent && !self->tree.channel.released;
        snprintf(reason, sizeof reason, "every rank has entered the call, so a switch or a link is at fault%s",
                 unanswered ? " (a switch that served an earlier run of this group must be loaded again)" : "");
    }
    rank_fail(self, EPIC_ERROR_TIMEOUT, "call %" PRIu64 ", %s, timed out after %g s without progress: %s (diagnosis: %s)",
              self->side.own.calls_started, call, (double)self->timeout_ns / 1e9, reason, short_diagnosis(self));
}

/* Time in which this process did not run is no evidence against the others: they must have been asked. */
static bool has_waited_enough(const epic_rank *self, uint64_t now)
{
    return now - self->last_progress >= self->timeout_ns && self->side.round >= self->stall_round + 2;
}

/* Everyone has been in the call for a while and nothing moves, which leaves only the switches to blame. */
static void consider_falling_back(epic_rank *self, uint64_t now)
{
    char missing[2];
    side_explain_stall(&self->side, self->stall_round, missing, sizeof missing);
    if (*missing || !self->fallback_ns || self->side.cut.is_made || !epic_uses_switches(self->side.own.call.algorithm))
        return;
    self->all_present_since = smaller(self->all_present_since, now);
    uint64_t wait = larger(self->fallback_ns, self->fallback_ns == RANK_DEFAULT_FALLBACK_NS ? self->side.longest_wait_ns : 0);
    if (now - self->all_present_since >= smaller(wait, self->timeout_ns / 2) && self->fallback_ns != EPIC_NEVER)
        failover_cut(&self->failover, &self->tree, &self->side);
}

/* A rank between calls is needed in the chain too, so it also asks until it has heard where everyone stands. */
static bool is_missing_cuts(const epic_rank *self)
{
    return self->side.cut.is_made && !self->failover.is_running && !self->failure;
}

static bool is_asking(const epic_rank *self) { return self->busy || is_missing_cuts(self); }

/* It waits for other hosts, all of which have just said that they are in the call. */
static bool may_blame_a_link(const epic_rank *self)
{
    const epic_side *side = &self->side;
    bool waits_for_hosts = self->busy && self->stage_count && (side->cut.is_made || self->stages[self->stage].on != ON_TREE);
    return waits_for_hosts && !side_call_roll(side, side->round, SIDE_SILENT).count && !side_call_roll(side, side->round, SIDE_BEHIND).count;
}

static uint64_t next_look(const epic_rank *self)
{
    return self->looks_left && self->side.round >= self->stall_round ? self->next_look : EPIC_NEVER;
}

/* A reply that is missing may have met a dead link, so other paths are tried well before the next round. */
static void look_at_replies(epic_rank *self, uint64_t now)
{
    self->looks_left--;
    self->next_look = now + question_interval(self) / LOOKS_PER_INTERVAL;
    if (side_ask_again(&self->side))
        return;
    self->looks_left = 0;
    consider_falling_back(self, now);
    if (!self->side.suspects_link && may_blame_a_link(self)) {
        self->side.suspects_link = true;
        rank_seek_paths(self);
        side_ask(&self->side);
    }
}

static void ask(epic_rank *self, uint64_t now)
{
    consider_falling_back(self, now);
    self->side.suspects_link = false; /* Until everyone has replied again: a rank may have stopped since. */
    side_ask(&self->side);
    self->next_question = now + question_interval(self);
}

void stall_watch(epic_rank *self, uint64_t now)
{
    if (self->side.peer_suspects_link)
        rank_seek_paths(self);
    self->side.peer_suspects_link = false;
    if (!is_asking(self))
        return;
    if (self->busy && has_waited_enough(self, now))
        time_out(self);
    else if (now >= self->next_question)
        ask(self, now);
    else if (self->watched_round == self->side.round && now >= next_look(self))
        look_at_replies(self, now);
    if (self->side.changes_paths && self->watched_round != self->side.round) {
        self->watched_round = self->side.round;
        self->looks_left = TRANSPORT_PATHS;
        self->next_look = now + question_interval(self) / LOOKS_PER_INTERVAL;
    }
}

uint64_t rank_deadline(const epic_rank *self)
{
    if (!is_asking(self))
        return EPIC_NEVER;
    uint64_t next = smaller(self->next_question, next_look(self));
    bool may_time_out = self->busy && self->side.round >= self->stall_round + 2;
    return may_time_out ? smaller(next, self->last_progress + self->timeout_ns) : next;
}
