#include "groups.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "world.h"

#define COUNT_BITS 40
#define SERIAL_BITS 40

static group slots[MAX_GROUPS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* MPI is never called under it. */
static uint64_t uses;
static _Atomic bool has_joined, has_failed;

#define EACH_SLOT(each) for (group *each = slots; each < slots + world.max_groups; each++)

uint64_t groups_new_id(void)
{
    static _Atomic uint64_t serial;
    return (uint64_t)world.rank << SERIAL_BITS | ++serial;
}

static bool has_members(const group *self, const members *wanted)
{
    return self->members.size == wanted->size && !memcmp(self->members.ranks, wanted->ranks, (size_t)wanted->size * sizeof(int));
}

static bool can_take(const group *self, bool shares)
{
    return self->id && !self->useless && !self->is_stale && (!self->users || (shares && self->is_shared));
}

static group *take_and_unlock(group *self, bool shares)
{
    if (self) {
        self->users++;
        self->is_shared = shares;
    }
    pthread_mutex_unlock(&lock);
    return self;
}

/* One that is shared already comes first, which leaves the idle ones to those who need their own. */
group *groups_take_any(const members *wanted, bool shares)
{
    group *best = NULL;
    pthread_mutex_lock(&lock);
    EACH_SLOT(each)
        if (can_take(each, shares) && has_members(each, wanted) && (!best || each->users > best->users))
            best = each;
    return take_and_unlock(best, shares);
}

static group *find(uint64_t id)
{
    EACH_SLOT(each)
        if (id && each->id == id)
            return each;
    return NULL;
}

group *groups_take(uint64_t id, bool shares)
{
    pthread_mutex_lock(&lock);
    group *found = find(id);
    return take_and_unlock(found && can_take(found, shares) ? found : NULL, shares);
}

/* The slot with the lowest is used first. */
static uint64_t worth(const group *self) { return self->is_stale ? 0 : self->id ? 2 + self->last_use : 1; }

group *groups_take_slot(bool may_evict)
{
    group *best = NULL;
    pthread_mutex_lock(&lock);
    EACH_SLOT(each)
        if (!each->users && (may_evict || each->is_stale || !each->id) && (!best || worth(each) < worth(best)))
            best = each;
    if (best && !best->members.ranks && !(best->members.ranks = calloc((size_t)world.size, sizeof(int))))
        best = NULL;
    return take_and_unlock(best, false);
}

void group_release(group *self)
{
    if (!self)
        return;
    pthread_mutex_lock(&lock);
    self->users--;
    self->last_use = ++uses;
    pthread_mutex_unlock(&lock);
}

bool groups_have(uint64_t id)
{
    pthread_mutex_lock(&lock);
    const group *found = find(id);
    bool is_there = found && !found->is_stale;
    pthread_mutex_unlock(&lock);
    return is_there;
}

void groups_mark_stale(uint64_t id)
{
    pthread_mutex_lock(&lock);
    group *found = find(id);
    if (found)
        found->is_stale = true;
    pthread_mutex_unlock(&lock);
}

/* A manager that has never answered is not waited for a second time. */
static bool is_manager_absent(void) { return has_failed && !has_joined; }

reason groups_known_useless(const members *wanted)
{
    reason why = is_manager_absent() ? JOIN_FAILED : NO_REASON;
    pthread_mutex_lock(&lock);
    EACH_SLOT(each)
        if (each->useless && has_members(each, wanted))
            why = each->useless;
    pthread_mutex_unlock(&lock);
    return why;
}

static void note_what_it_takes(group *self)
{
    for (epic_kind kind = 0; kind < KIND_COUNT; kind++)
        for (epic_type type = 0; type < TYPE_COUNT; type++)
            for (epic_op op = 0; op < OP_COUNT; op++)
                for (unsigned bits = 0; bits <= COUNT_BITS; bits++) {
                    epic_call call = {.kind = kind, .type = type, .op = op, .algorithm = EPIC_AUTO, .count = 1ull << bits >> 1};
                    /* On the hosts, MPI's own algorithms are as good as ours. */
                    bool takes = epic_transposes(kind) ? world.takes_alltoall : epic_uses_switches(epic_algorithm_for(self->comm, &call));
                    self->findings.sizes[kind][type][op] |= (uint64_t)takes << bits;
                }
}

static void leave(group *self)
{
    epic_close(self->comm);
    self->comm = NULL;
}

static epic_comm *connect_as(uint64_t id, int rank, int size, const char *consequence)
{
    char name[48];
    snprintf(name, sizeof name, "mpi.%" PRIu64 ".%" PRIu64, id >> SERIAL_BITS, id & (((uint64_t)1 << SERIAL_BITS) - 1));
    epic_comm *comm;
    if (!epic_connect_subgroup(name, (uint32_t)world.rank, (uint32_t)rank, (uint32_t)size, &world.options, &comm)) {
        has_joined = true;
        return comm;
    }
    fprintf(stderr, "epic: rank %d %s: %s\n", world.rank, consequence, epic_error(comm));
    has_failed = true;
    epic_close(comm);
    return NULL;
}

static void *join_on_thread(void *argument)
{
    group *self = argument;
    leave(self);
    self->comm = connect_as(self->id, self->members.own, self->members.size, "leaves a communicator's collectives to MPI");
    self->findings = (group_findings){.has_failed = !self->comm};
    if (self->comm)
        note_what_it_takes(self);
    self->is_working = false;
    return NULL;
}

static void *leave_on_thread(void *argument)
{
    group *self = argument;
    leave(self);
    self->is_working = false;
    return NULL;
}

/* The thread keeps the program's signal mask, which `epicc join` inherits. Without a thread, the caller waits. */
static void begin_work(group *self, void *(*work)(void *))
{
    self->is_working = true;
    if (!(self->has_thread = !pthread_create(&self->thread, NULL, work, self)))
        work(self);
}

void group_begin_joining(group *self, uint64_t id, const members *wanted, bool shares)
{
    pthread_mutex_lock(&lock);
    self->id = id;
    self->members.size = wanted->size;
    self->members.own = wanted->own;
    memcpy(self->members.ranks, wanted->ranks, (size_t)wanted->size * sizeof(int));
    self->useless = NO_REASON;
    self->is_stale = false;
    self->is_shared = shares;
    pthread_mutex_unlock(&lock);
    begin_work(self, join_on_thread);
}

void group_begin_leaving(group *self, reason why)
{
    pthread_mutex_lock(&lock);
    self->useless = why;
    pthread_mutex_unlock(&lock);
    begin_work(self, leave_on_thread);
}

bool group_is_working(group *self)
{
    if (self->is_working)
        return true;
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    self->has_thread = false;
    return false;
}

reason group_judge(const group *self)
{
    static const group_findings nothing;
    if (self->findings.has_failed)
        return JOIN_FAILED;
    return memcmp(&self->findings, &nothing, sizeof nothing) ? NO_REASON : NO_SWITCHES;
}

reason group_refusal(const group *self, const epic_call *plan)
{
    uint64_t sizes = self->findings.sizes[plan->kind][plan->type][plan->op];
    int bits = plan->count ? 64 - __builtin_clzll(plan->count) : 0;
    if (bits <= COUNT_BITS && sizes >> bits & 1)
        return NO_REASON;
    return sizes ? FASTER_ON_HOSTS : NOT_IN_SWITCHES;
}

/* Only a group's rank 0 reports its calls. If this process has no such place, it makes a group by itself. */
void groups_report(void (*report)(epic_comm *comm))
{
    EACH_SLOT(each)
        if (!each->is_working && each->comm && !each->members.own) {
            report(each->comm);
            return;
        }
    epic_comm *alone = is_manager_absent() ? NULL : connect_as(groups_new_id(), 0, 1, "cannot report the calls that were left to MPI");
    if (alone)
        report(alone);
    epic_close(alone);
}

/* A group that is still joining belongs to a call that the program never waited for, and ends with the process. */
void groups_close(void)
{
    EACH_SLOT(each)
        if (!group_is_working(each)) {
            leave(each);
            free(each->members.ranks);
            each->members = (members){0};
        }
}
