#include "handover.h"

#include <errno.h>

#include "call.h"
#include "worker.h"

/* Under the lock. */
static void enter(handover *self, handover_stage stage)
{
    self->stage = stage;
    pthread_cond_broadcast(&self->changed);
}

/* Another rank may get its successor much later, as when the manager is down, and the program loses nothing by that. */
static bool try_tree(handover *self)
{
    epic_set_timeout(self->other, UINT64_MAX);
    epic_status status = epic_execute(self->other, &(epic_call){.kind = EPIC_BARRIER, .algorithm = self->trial}, NULL, NULL);
    epic_set_timeout(self->other, self->timeout_ns);
    return !status;
}

/* If that fails on some ranks only, they end up on different communicators, where calls can only time out. */
static void agree(handover *self)
{
    pthread_mutex_lock(&self->lock);
    enter(self, HANDOVER_COUNTING);
    uint64_t calls = self->calls;
    pthread_mutex_unlock(&self->lock);
    epic_algorithm algorithm = epic_uses_switches(self->trial) ? EPIC_AUTO : EPIC_AUTO_ON_HOSTS;
    epic_call most = {EPIC_ALLREDUCE, EPIC_UINT64, EPIC_MAX, .algorithm = algorithm, .count = 1};
    epic_status status = epic_execute(self->other, &most, &calls, &calls);
    pthread_mutex_lock(&self->lock);
    self->last_call = calls;
    enter(self, status ? HANDOVER_OVER : HANDOVER_AGREED);
    while (self->stage == HANDOVER_AGREED && !self->is_ending)
        pthread_cond_wait(&self->changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

static void *hand_over(void *argument)
{
    handover *self = argument;
    if (try_tree(self))
        agree(self);
    pthread_mutex_lock(&self->lock);
    enter(self, HANDOVER_OVER);
    pthread_mutex_unlock(&self->lock);
    epic_close(self->other);
    return NULL;
}

static void join_thread(handover *self)
{
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    self->has_thread = false;
}

static bool is_under_way(const handover *self) { return self->stage != HANDOVER_NONE && self->stage != HANDOVER_OVER; }

int handover_start(handover *self, epic_comm *successor, epic_algorithm trial, uint64_t timeout_ns)
{
    if (is_under_way(self))
        return EBUSY;
    join_thread(self);
    pthread_mutex_lock(&self->lock);
    self->other = successor;
    self->trial = trial;
    self->timeout_ns = timeout_ns;
    int failure = self->is_ending ? ECANCELED : thread_start(&self->thread, hand_over, self);
    self->has_thread = !failure;
    enter(self, failure ? HANDOVER_NONE : HANDOVER_TRYING);
    pthread_mutex_unlock(&self->lock);
    return failure;
}

void handover_count_call(handover *self)
{
    if (self->is_counted)
        return;
    pthread_mutex_lock(&self->lock);
    while (self->stage == HANDOVER_COUNTING)
        pthread_cond_wait(&self->changed, &self->lock);
    self->calls++;
    self->is_counted = true;
    pthread_mutex_unlock(&self->lock);
}

void handover_complete(handover *self, epic_comm *comm, void (*exchange)(epic_comm *comm, epic_comm *successor))
{
    if (self->stage != HANDOVER_AGREED)
        return;
    pthread_mutex_lock(&self->lock);
    if (self->stage == HANDOVER_AGREED && self->calls > self->last_call) {
        exchange(comm, self->other);
        enter(self, HANDOVER_OVER);
    }
    pthread_mutex_unlock(&self->lock);
}

void handover_abort(handover *self)
{
    pthread_mutex_lock(&self->lock);
    if (is_under_way(self))
        epic_abort(self->other);
    pthread_mutex_unlock(&self->lock);
}

void handover_close(handover *self)
{
    pthread_mutex_lock(&self->lock);
    self->is_ending = true;
    if (self->stage == HANDOVER_TRYING || self->stage == HANDOVER_COUNTING)
        epic_abort(self->other);
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    join_thread(self);
}
