/* One thread conducts each call, and each further stripe of the rank has a thread of its own. */
#include "striped.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "bytes.h"
#include "call.h"
#include "padded_alltoall.h"
#include "server.h"
#include "worker.h"

#define BEAT_NS 5000000u

typedef struct driver {
    striped_comm *owner;
    uint32_t slice;
    epic_comm *comm; /* Null on a lone server. */
    worker worker;
    epic_status status;
} driver;

struct striped_comm {
    const epic_group *group;
    uint32_t rank;
    epic_tolerance tolerance;
    _Atomic uint64_t timeout_ns;
    _Atomic bool is_ending, is_leaving;
    _Atomic epic_status failure; /* Final, once set. */
    pthread_mutex_t starting;    /* Keeps a call from starting behind an abort. */
    server_view server;
    worker conductor;
    uint8_t *sent, *received; /* The second is the server's, if the rank has neighbours. */
    uint64_t calls;
    epic_task whole, part; /* A call may take several parts, one after the other. */
    striping plan;
    column_range round;
    char error[2 * NETWORK_ERROR_SIZE];
    uint32_t driver_count;
    driver drivers[];
};

static bool has_neighbours(const striped_comm *self) { return self->server.neighbours.count > 1; }

static uint8_t *received_of(const striped_comm *self, column_range slice)
{
    uint8_t *all = has_neighbours(self) ? server_results(&self->server) : self->received;
    return all + striping_received_bytes(&self->plan, slice.first - self->round.first);
}

static void abort_stripes(striped_comm *self)
{
    for (uint32_t i = 0; i < self->driver_count; i++)
        epic_abort(self->drivers[i].comm);
}

static epic_status call_stripe(driver *own, column_range slice, const void *sent, void *received)
{
    epic_call call = striping_call(&own->owner->plan, slice.count);
    epic_status status = comm_run(own->comm, &call, (uintptr_t)sent, (uintptr_t)received, BEAT_NS);
    for (; status == EPIC_PENDING; status = epic_wait(own->comm, BEAT_NS))
        server_beat(&own->owner->server);
    return status;
}

static void pack(const striped_comm *self, column_range slice, uint8_t *sent)
{
    const uint8_t *inputs[WIRE_MAX_RANKS_PER_HOST];
    unsigned size_log = epic_size_log(self->plan.call.type);
    if (has_neighbours(self))
        for (uint32_t i = 0; i < self->server.neighbours.count; i++)
            inputs[i] = server_input(&self->server, i) + ((slice.first - self->round.first) << size_log);
    else
        inputs[0] = self->part.input ? self->part.input + (slice.first << size_log) : NULL;
    uint64_t stride = has_neighbours(self) ? self->round.count : self->plan.columns;
    striping_pack(&self->plan, self->group->servers[self->rank], slice.count, inputs, stride, sent);
}

/* An empty slice is a call too, or servers that disagree about a length could fall out of step unnoticed. */
static void drive(void *context)
{
    driver *own = context;
    striped_comm *self = own->owner;
    column_range slice = striping_slice(&self->plan, self->round, own->slice);
    if (striping_is_direct(&self->plan)) {
        uint64_t offset = slice.first << epic_size_log(self->plan.call.type);
        const epic_task *part = &self->part;
        own->status = call_stripe(own, slice, part->input ? part->input + offset : NULL, part->output ? part->output + offset : NULL);
    } else {
        uint8_t *received = received_of(self, slice);
        uint8_t *sent = own->comm ? self->sent + striping_sent_bytes(&self->plan, slice.first - self->round.first) : received;
        pack(self, slice, sent);
        if (!(own->status = own->comm ? call_stripe(own, slice, sent, received) : EPIC_OK))
            striping_finish(&self->plan, slice.count, received);
    }
    if (own->status)
        abort_stripes(self);
}

static epic_status fail(striped_comm *self, epic_status failure, const char *reason)
{
    char call[CALL_TEXT_SIZE];
    epic_describe_call(&self->whole.call, call, sizeof call);
    snprintf(self->error, sizeof self->error, "call %" PRIu64 ", %s: %s", self->calls, call, reason);
    server_fail(&self->server, failure, reason);
    abort_stripes(self);
    return self->failure = failure;
}

/* The stripe that failed first has aborted the others. */
static epic_status conclude_stripes(striped_comm *self)
{
    const driver *failed = NULL;
    for (const driver *each = self->drivers; each < self->drivers + self->driver_count; each++)
        if (each->status && (!failed || failed->status == EPIC_ERROR_ABORTED))
            failed = each;
    if (!failed)
        return EPIC_OK;
    char reason[NETWORK_ERROR_SIZE];
    snprintf(reason, sizeof reason, "in stripe %" PRIu32 "%s: %s", failed->slice,
             self->plan.places > 1 ? ", where rank n stands for the group's n-th server" : "", epic_error(failed->comm));
    return fail(self, failed->status == EPIC_ERROR_ARGUMENT ? EPIC_ERROR_MISMATCH : failed->status, reason);
}

static void share_input(const striped_comm *self)
{
    const striping *plan = &self->plan;
    unsigned size_log = epic_size_log(plan->call.type);
    if (!self->round.count || (epic_starts_at_root(plan->call.kind) && self->rank != plan->call.root))
        return;
    for (uint64_t row = 0; row < plan->input_rows; row++)
        memcpy(server_input(&self->server, self->server.place) + (row * self->round.count << size_log),
               self->part.input + ((row * plan->columns + self->round.first) << size_log), self->round.count << size_log);
}

/* Inputs are read between the two barriers, and results after the second, so no round disturbs the one before. */
static epic_status run_round(striped_comm *self)
{
    epic_status status;
    if (has_neighbours(self)) {
        share_input(self);
        if ((status = server_agree(&self->server, &self->plan.call)))
            return fail(self, status, self->server.error);
    }
    for (uint32_t i = 1; i < self->driver_count; i++)
        worker_ask(&self->drivers[i].worker);
    if (self->driver_count)
        drive(self->drivers);
    for (uint32_t i = 1; i < self->driver_count; i++)
        worker_wait(&self->drivers[i].worker, UINT64_MAX); /* Its stripe has the timeout. */
    if ((status = conclude_stripes(self)))
        return status;
    if (has_neighbours(self) && (status = server_barrier(&self->server)))
        return fail(self, status, self->server.error);
    for (uint32_t each = 0; each < self->plan.slices && !striping_is_direct(&self->plan); each++) {
        column_range slice = striping_slice(&self->plan, self->round, each);
        striping_unpack(&self->plan, self->rank, slice, received_of(self, slice), self->part.output);
    }
    return EPIC_OK;
}

static epic_status run_part(void *context, const epic_call *call, const void *input, void *output)
{
    striped_comm *self = context;
    self->part = (epic_task){.call = *call, .input = input, .output = output};
    striping_plan(&self->plan, self->group, call);
    if (!self->plan.round_columns)
        return fail(self, EPIC_ERROR_SYSTEM, "the servers hold too different numbers of ranks for so large an alltoall");
    for (uint64_t done = 0;; done += self->round.count) {
        self->round = striping_round(&self->plan, done);
        epic_status status = run_round(self);
        if (status || done + self->round.count == self->plan.columns)
            return status;
    }
}

static void run_whole(striped_comm *self)
{
    const epic_task *whole = &self->whole;
    epic_call first = whole->call, gather = epic_gather_of(&first);
    if (first.input_counts) {
        char reason[NETWORK_ERROR_SIZE];
        epic_status status = padded_alltoall(whole, self->rank, self->group->ranks, run_part, self, reason);
        if (status && !self->failure)
            fail(self, status, reason);
        return;
    }
    first.gather_type = 0;
    first.gather_count = 0;
    gather.algorithm = EPIC_AUTO;
    if (!run_part(self, &first, whole->input, whole->output) && gather.count)
        run_part(self, &gather, whole->call.gather_input, whole->call.gather_output);
}

static void conduct(void *context)
{
    striped_comm *self = context;
    epic_status status;
    if (self->is_leaving) {
        server_leave(&self->server);
    } else if (has_neighbours(self) && !self->server.memory && (status = server_enter(&self->server))) {
        fail(self, status, self->server.error);
    } else {
        run_whole(self);
    }
}

static epic_call resolved(const striped_comm *self, const epic_call *requested)
{
    epic_call call = epic_normalize(requested);
    if (!epic_is_known(&call))
        return call;
    bool is_as_ring = (call.tolerance ? call.tolerance : self->tolerance) == EPIC_TOLERANCE_RING && epic_adds_floats(&call);
    call.tolerance = is_as_ring ? EPIC_TOLERANCE_RING : EPIC_TOLERANCE_DEFAULT;
    return call;
}

epic_status striped_start(striped_comm *self, const epic_call *requested, const void *input, void *output)
{
    pthread_mutex_lock(&self->starting);
    const char *fault = worker_wait(&self->conductor, 0) ? NULL : "another call is in progress";
    epic_status status = self->failure;
    if (!status && !fault) {
        self->whole = (epic_task){.call = resolved(self, requested), .input = input, .output = output};
        fault = epic_call_fault(&self->whole.call, self->rank, self->group->ranks, input, output);
    }
    if (!status && fault) {
        snprintf(self->error, sizeof self->error, "%s", fault);
        status = EPIC_ERROR_ARGUMENT;
    } else if (!status) {
        self->calls++;
        worker_ask(&self->conductor);
    }
    pthread_mutex_unlock(&self->starting);
    return status;
}

epic_status striped_wait(striped_comm *self, uint64_t nanoseconds)
{
    return worker_wait(&self->conductor, nanoseconds) ? self->failure : EPIC_PENDING;
}

void striped_abort(striped_comm *self)
{
    pthread_mutex_lock(&self->starting);
    self->is_ending = true;
    abort_stripes(self);
    worker_wait(&self->conductor, UINT64_MAX);
    if (!self->failure) {
        snprintf(self->error, sizeof self->error, "the communicator was aborted");
        server_fail(&self->server, EPIC_ERROR_ABORTED, "");
        self->failure = EPIC_ERROR_ABORTED;
    }
    pthread_mutex_unlock(&self->starting);
}

epic_comm *striped_first_call(striped_comm *self, const epic_call *requested, epic_call *first)
{
    epic_call call = resolved(self, requested);
    if (!self->driver_count || !epic_is_known(&call))
        return NULL;
    call.root = 0;
    striping plan;
    striping_plan(&plan, self->group, &call);
    *first = striping_call(&plan, striping_slice(&plan, striping_round(&plan, 0), self->drivers->slice).count);
    return self->drivers->comm;
}

epic_algorithm striped_algorithm_for(striped_comm *self, const epic_call *requested)
{
    epic_call call;
    epic_comm *part = striped_first_call(self, requested, &call);
    return part ? epic_algorithm_for(part, &call) : EPIC_RING;
}

void striped_set_timeout(striped_comm *self, uint64_t nanoseconds)
{
    self->timeout_ns = nanoseconds;
    for (uint32_t i = 0; i < self->driver_count; i++)
        epic_set_timeout(self->drivers[i].comm, nanoseconds);
}

const char *striped_error(const striped_comm *self) { return self->error; }

void striped_read_counters(striped_comm *self, epic_counters *counters)
{
    *counters = (epic_counters){0};
    for (uint32_t i = 0; i < self->driver_count; i++) {
        epic_counters own;
        epic_read_counters(self->drivers[i].comm, &own);
        counters_add(counters, &own);
    }
}

epic_comm *striped_part(striped_comm *self, uint32_t index) { return index < self->driver_count ? self->drivers[index].comm : NULL; }

static epic_status open_stripe(driver *own, const epic_options *options, char error[NETWORK_ERROR_SIZE])
{
    const epic_group *whole = own->owner->group, *group = whole->stripes[own->slice].group;
    bool fits = group && !group->servers && group->ranks == striping_servers(whole);
    epic_status status = fits ? epic_open(group, whole->servers[own->owner->rank], options, &own->comm) : EPIC_ERROR_ARGUMENT;
    if (status)
        snprintf(error, NETWORK_ERROR_SIZE, "%s", fits ? epic_error(own->comm) : "a stripe lacks a rank for each server");
    return status;
}

static epic_status start(striped_comm *self, uint32_t slices, const epic_options *options, char error[NETWORK_ERROR_SIZE])
{
    const epic_group *group = self->group;
    int failure = worker_start(&self->conductor, conduct, self);
    for (uint32_t slice = 0; slice < slices && !failure; slice++) {
        if (striping_driver(group, slice, group->servers[self->rank]) != self->rank)
            continue;
        driver *own = &self->drivers[self->driver_count++];
        *own = (driver){.owner = self, .slice = slice};
        epic_status status = group->stripe_count ? open_stripe(own, options, error) : EPIC_OK;
        if (status)
            return status;
        failure = own == self->drivers ? 0 : worker_start(&own->worker, drive, own);
    }
    /* The pages of so large a block take memory only once they are used. */
    self->sent = malloc(STRIPING_ROUND_BYTES);
    self->received = malloc(STRIPING_ROUND_BYTES);
    if (failure)
        snprintf(error, NETWORK_ERROR_SIZE, "cannot start a thread: %s", strerror(failure));
    return failure || !self->sent || !self->received ? EPIC_ERROR_SYSTEM : EPIC_OK;
}

epic_status striped_open(const epic_group *group, uint32_t rank, const epic_options *options, striped_comm **opened,
                         char error[NETWORK_ERROR_SIZE])
{
    uint32_t slices = group->stripe_count ? group->stripe_count : group->ranks;
    striped_comm *self = calloc(1, sizeof *self + slices * sizeof *self->drivers);
    snprintf(error, NETWORK_ERROR_SIZE, "out of memory");
    if (!self)
        return EPIC_ERROR_SYSTEM;
    *self = (striped_comm){group, rank, options->tolerance, options->timeout_ns, .starting = PTHREAD_MUTEX_INITIALIZER};
    self->server = (server_view){group, rank, striping_place(group, rank), striping_ranks_on(group, group->servers[rank]),
                                 &self->timeout_ns, .is_ending = &self->is_ending};
    epic_status status = start(self, slices, options, error);
    if (status) {
        striped_close(self);
        return status;
    }
    *error = 0;
    *opened = self;
    return EPIC_OK;
}

void striped_close(striped_comm *self)
{
    if (self->conductor.is_started) {
        if (!worker_wait(&self->conductor, 0))
            striped_abort(self);
        self->is_leaving = true;
        worker_ask(&self->conductor); /* It holds this rank's place on the server. */
        worker_stop(&self->conductor);
    }
    for (driver *each = self->drivers; each < self->drivers + self->driver_count; each++) {
        worker_stop(&each->worker);
        epic_close(each->comm);
    }
    free(self->sent);
    free(self->received);
    free(self);
}
