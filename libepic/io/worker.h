/* A thread that does one job again and again, whenever it is asked. */
#ifndef EPIC_WORKER_H
#define EPIC_WORKER_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct worker {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    void (*job)(void *context);
    void *context;
    bool is_started, is_busy, is_stopping;
} worker;

/* These two return 0 or an errno. The thread takes no signals, which belong to the application's. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
int worker_start(worker *self, void (*job)(void *context), void *context);

/* It must be idle. */
void worker_ask(worker *self);

/* Returns whether it is idle. */
bool worker_wait(worker *self, uint64_t nanoseconds);

/* Lets it finish. Does nothing to a zeroed worker. */
void worker_stop(worker *self);

#endif
