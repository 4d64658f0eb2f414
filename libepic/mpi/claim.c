#define _GNU_SOURCE
#include "claim.h"

enum { OLD_IS_BUSY = 1, OLD_IS_GONE = 2, LACKS_SLOT = 4, KNOWS_OF_FAILURE = 8, KNOWS_OF_NO_SWITCHES = 16 };

static void propose(claim *self, ballot *ballot)
{
    if (!self->members->own) {
        self->group = groups_take_any(self->members, self->shares);
        self->proposal.old_id = self->group ? self->group->id : 0;
        self->proposal.new_id = groups_new_id();
    }
    ballot_cast(ballot, &self->proposal, sizeof self->proposal);
    self->stage = CLAIM_PROPOSING;
}

/* A rank holds whatever it agrees to, so that no other claim takes it meanwhile. */
static void answer(claim *self, ballot *ballot)
{
    if (!self->group && !(self->group = groups_take(self->proposal.old_id, self->shares)))
        self->objections |= groups_have(self->proposal.old_id) ? OLD_IS_BUSY : OLD_IS_GONE;
    reason useless = groups_known_useless(self->members);
    if (useless)
        self->objections |= useless == JOIN_FAILED ? KNOWS_OF_FAILURE : KNOWS_OF_NO_SWITCHES;
    else if (!(self->slot = groups_take_slot(self->may_evict)))
        self->objections |= LACKS_SLOT;
    ballot_cast(ballot, &self->objections, sizeof self->objections);
    self->stage = CLAIM_ANSWERING;
}

static void end(claim *self, reason denial)
{
    group_release(self->slot);
    self->denial = denial;
    self->stage = CLAIM_OVER;
}

static void decide(claim *self)
{
    if (!(self->objections & (OLD_IS_BUSY | OLD_IS_GONE))) {
        end(self, NO_REASON);
        return;
    }
    if (self->objections & OLD_IS_GONE)
        groups_mark_stale(self->proposal.old_id);
    group_release(self->group);
    self->group = NULL;
    if (self->objections & KNOWS_OF_FAILURE) {
        end(self, JOIN_FAILED);
    } else if (self->objections & KNOWS_OF_NO_SWITCHES) {
        end(self, NO_SWITCHES);
    } else if (self->objections & LACKS_SLOT) {
        end(self, TOO_MANY_GROUPS);
    } else {
        group_begin_joining(self->slot, self->proposal.new_id, self->members, self->shares);
        self->stage = CLAIM_JOINING;
    }
}

/* A group that MPI will never call is left, or the manager would give it memory that comes free. */
static void judge(claim *self)
{
    if ((self->denial = group_judge(self->slot))) {
        group_begin_leaving(self->slot, self->denial);
        self->stage = CLAIM_LEAVING;
    } else {
        self->group = self->slot;
        self->stage = CLAIM_OVER;
    }
}

bool claim_advance(claim *self, ballot *ballot)
{
    while (!ballot_is_open(ballot)) {
        switch (self->stage) {
        case CLAIM_NEW:
            propose(self, ballot);
            break;
        case CLAIM_PROPOSING:
            answer(self, ballot);
            break;
        case CLAIM_ANSWERING:
            decide(self);
            break;
        case CLAIM_JOINING:
            if (group_is_working(self->slot))
                return false;
            ballot_cast(ballot, &self->slot->findings, sizeof self->slot->findings);
            self->stage = CLAIM_JUDGING;
            break;
        case CLAIM_JUDGING:
            judge(self);
            break;
        case CLAIM_LEAVING:
            if (group_is_working(self->slot))
                return false;
            end(self, self->denial);
            break;
        case CLAIM_OVER:
            return true;
        }
    }
    return false;
}
