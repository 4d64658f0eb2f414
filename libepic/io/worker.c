#include "worker.h"

#include <signal.h>

#include "bytes.h"
#include "packet_port.h"

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

static void set(worker *self, bool *flag, bool value)
{
    pthread_mutex_lock(&self->lock);
    *flag = value;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

static bool await_job(worker *self)
{
    pthread_mutex_lock(&self->lock);
    while (!self->is_busy && !self->is_stopping)
        pthread_cond_wait(&self->changed, &self->lock);
    bool has_job = self->is_busy;
    pthread_mutex_unlock(&self->lock);
    return has_job;
}

static void *serve(void *argument)
{
    worker *self = argument;
    while (await_job(self)) {
        self->job(self->context);
        set(self, &self->is_busy, false);
    }
    return NULL;
}

int worker_start(worker *self, void (*job)(void *context), void *context)
{
    *self = (worker){.lock = PTHREAD_MUTEX_INITIALIZER, .job = job, .context = context};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&self->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    int failure = thread_start(&self->thread, serve, self);
    self->is_started = !failure;
    return failure;
}

void worker_ask(worker *self) { set(self, &self->is_busy, true); }

bool worker_wait(worker *self, uint64_t nanoseconds)
{
    uint64_t limit = monotonic_ns() + smaller(nanoseconds, (uint64_t)1 << 60);
    struct timespec deadline = {(time_t)(limit / 1000000000u), (long)(limit % 1000000000u)};
    pthread_mutex_lock(&self->lock);
    while (self->is_busy && !pthread_cond_timedwait(&self->changed, &self->lock, &deadline)) {}
    bool is_idle = !self->is_busy;
    pthread_mutex_unlock(&self->lock);
    return is_idle;
}

void worker_stop(worker *self)
{
    if (!self->is_started)
        return;
    set(self, &self->is_stopping, true);
    pthread_join(self->thread, NULL);
    self->is_started = false;
}
