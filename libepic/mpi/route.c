#define _GNU_SOURCE
#include "route.h"

#include <stdio.h>
#include <stdlib.h>

#include "call.h"
#include "world.h"

/* A route without a group asks again after so many calls. Only then may it evict one, so that a program with more sets of
 * ranks than slots does not spend its time joining. */
#define CALLS_BETWEEN_CLAIMS 256

void operation_count(const operation *self)
{
    if (!self->call.rank)
        reasons_count(self->plan.kind, self->plan.type, self->bytes, self->left);
}

static void leave_to_mpi(operation *operation, reason why)
{
    operation->left = why;
    operation->stage = OPERATION_OVER;
}

/* If the error handler returns, the others must not take this rank's next call for this one. */
static void end(route *self, operation *operation, int error, const char *fault)
{
    if (error) {
        fprintf(stderr, "epic: rank %d: %s\n", world.rank, fault);
        epic_abort(self->group->comm);
        groups_mark_stale(self->group->id);
    }
    free(operation->staging.copy);
    operation->error = error;
    operation->stage = OPERATION_OVER;
}

static void fail(route *self, operation *operation, epic_status status)
{
    end(self, operation, status == EPIC_ERROR_ARGUMENT ? MPI_ERR_BUFFER : MPI_ERR_OTHER, epic_error(self->group->comm));
}

static void start(route *self, operation *operation)
{
    staging *staging = &operation->staging;
    int error = staging_begin(staging, &operation->call, &operation->plan, self->ballot.comm);
    if (error) {
        end(self, operation, error, staging->fault);
        return;
    }
    operation->plan.tag = self->tag;
    operation->stage = OPERATION_RUNNING;
    epic_status status = epic_start(self->group->comm, &operation->plan, staging->input, staging->output);
    if (status)
        fail(self, operation, status);
}

static void finish(route *self, operation *operation, epic_status status)
{
    if (status) {
        fail(self, operation, status);
    } else {
        int error = staging_finish(&operation->staging, &operation->call, self->ballot.comm);
        end(self, operation, error, operation->staging.fault);
    }
}

/* What needs no ballot comes first. Ranks may keep their buffers in different kinds of memory, so that needs one. */
static void begin(route *self, operation *operation)
{
    reason refusal = self->group ? group_refusal(self->group, &operation->plan) : NO_REASON;
    if (refusal) {
        leave_to_mpi(operation, refusal);
    } else if (!self->group && self->denied % CALLS_BETWEEN_CLAIMS) {
        self->denied++;
        leave_to_mpi(operation, self->denial);
    } else {
        if (world.has_devices && epic_has_data(operation->plan.kind)) {
            operation->is_on_device = arguments_are_on_device(&operation->call);
            ballot_cast(&self->ballot, &operation->is_on_device, sizeof operation->is_on_device);
        }
        operation->stage = OPERATION_LOCATING;
    }
}

static void after_locating(route *self, operation *operation)
{
    if (operation->is_on_device) {
        leave_to_mpi(operation, ON_DEVICE);
    } else if (self->group) {
        start(self, operation);
    } else {
        self->claim = (claim){.members = self->members, .shares = self->shares, .may_evict = self->denied};
        operation->stage = OPERATION_CLAIMING;
    }
}

static void after_claiming(route *self, operation *operation)
{
    self->group = self->claim.group;
    self->denial = self->claim.denial;
    self->tag = (uint32_t)self->claim.proposal.new_id & MAX_TAG;
    if (!self->group)
        self->denied++;
    reason refusal = self->group ? group_refusal(self->group, &operation->plan) : self->denial;
    if (refusal)
        leave_to_mpi(operation, refusal);
    else
        start(self, operation);
}

bool route_advance(route *self, operation *operation, uint64_t nanoseconds)
{
    if (operation->stage == OPERATION_NEW)
        begin(self, operation);
    if (operation->stage == OPERATION_LOCATING && !ballot_is_open(&self->ballot))
        after_locating(self, operation);
    if (operation->stage == OPERATION_CLAIMING && claim_advance(&self->claim, &self->ballot))
        after_claiming(self, operation);
    if (operation->stage == OPERATION_RUNNING) {
        epic_status status = epic_wait(self->group->comm, nanoseconds);
        if (status != EPIC_PENDING)
            finish(self, operation, status);
    }
    return operation->stage == OPERATION_OVER;
}
