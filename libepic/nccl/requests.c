#define _GNU_SOURCE
#include "requests.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "packet_port.h"
#include "worker.h"

#define LONGEST_EXIT_NS 25000000000u /* Longer than epic_close() lingers. */
#define EXIT_POLL_MS 5

/* Queues that NCCL has closed, and whose peers may still need a retransmission. */
static _Atomic int lingering;
static _Atomic pid_t lingering_in;

__attribute__((destructor)) static void wait_for_lingering(void)
{
    uint64_t deadline = monotonic_ns() + LONGEST_EXIT_NS;
    while (lingering && lingering_in == getpid() && monotonic_ns() < deadline)
        poll(NULL, 0, EXIT_POLL_MS);
}

bool queue_may_go_on(nccl_queue *self)
{
    return !self->is_cancelled ||
           fault_set(&self->fault, NCCL_INVALID_USAGE, "the memory of an unfinished request was deregistered");
}

static bool has_hung_up(int socket) { return socket >= 0 && poll(&(struct pollfd){socket, POLLRDHUP, 0}, 1, 0) > 0; }

bool queue_call(nccl_queue *self, const epic_call *call, const void *input, void *output)
{
    epic_status status = epic_start(self->comm, call, input, output);
    if (status)
        return fault_check(&self->fault, status, self->comm);
    /* What a peer sent before it left may still finish the call, so that gets one more wait. */
    for (bool peer_has_gone = false; (status = epic_wait(self->comm, QUEUE_PATIENCE_MS * 1000000u)) == EPIC_PENDING;) {
        if (peer_has_gone)
            return fault_set(&self->fault, NCCL_REMOTE_ERROR, "the peer has closed the connection, or died");
        if (!queue_may_go_on(self))
            return false;
        peer_has_gone = has_hung_up(self->peer_socket);
    }
    return fault_check(&self->fault, status, self->comm);
}

/* Null once the queue is closed. */
static nccl_request *await_request(nccl_queue *self)
{
    pthread_mutex_lock(&self->lock);
    while (self->finished == self->posted && !self->is_closed)
        pthread_cond_wait(&self->changed, &self->lock);
    nccl_request *request = self->finished < self->posted ? &self->requests[self->finished % QUEUE_DEPTH] : NULL;
    pthread_mutex_unlock(&self->lock);
    return request;
}

static void finish(nccl_queue *self, nccl_request *request)
{
    pthread_mutex_lock(&self->lock);
    self->finished++;
    request->state = self->state == QUEUE_FAILED ? REQUEST_FAILED : REQUEST_DONE;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

/* After this the communicator touches no buffer, and no later request can be taken for the one that failed. */
static void give_up(nccl_queue *self)
{
    epic_abort(self->comm);
    self->state = QUEUE_FAILED;
}

static void destroy(nccl_queue *self)
{
    epic_close(self->comm);
    if (self->duties->close)
        self->duties->close(self);
    free(self);
}

static void *serve(void *argument)
{
    nccl_queue *self = argument;
    if (!self->duties->open || self->duties->open(self))
        self->state = QUEUE_OPEN;
    else
        give_up(self);
    for (nccl_request *request; (request = await_request(self)); finish(self, request))
        if (self->state == QUEUE_OPEN && !(queue_may_go_on(self) && self->duties->run(self, request)))
            give_up(self);
    destroy(self);
    lingering--;
    return NULL;
}

nccl_result queue_start(nccl_queue *self, const nccl_duties *duties)
{
    self->duties = duties;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    pthread_t thread;
    int failure = thread_start(&thread, serve, self);
    if (failure) {
        destroy(self);
        return REFUSE(NCCL_SYSTEM_ERROR, "cannot start a thread: %s", strerror(failure));
    }
    pthread_detach(thread);
    return NCCL_SUCCESS;
}

nccl_result queue_report(const nccl_queue *self) { return REFUSE(self->fault.result, "%s: %s", self->duties->name, self->fault.reason); }

nccl_result queue_post(nccl_queue *self, const nccl_request *request, void **posted)
{
    *posted = NULL;
    if (self->state == QUEUE_FAILED)
        return queue_report(self);
    pthread_mutex_lock(&self->lock);
    nccl_request *slot = &self->requests[self->posted % QUEUE_DEPTH];
    if (slot->state == REQUEST_FREE) {
        *slot = *request;
        slot->queue = self;
        slot->state = REQUEST_POSTED;
        *posted = slot;
        self->posted++;
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
    return NCCL_SUCCESS;
}

nccl_result queue_test(void *posted, int *done, int *size)
{
    nccl_request *request = posted;
    int state = request->state;
    *done = state == REQUEST_DONE;
    if (state == REQUEST_FAILED)
        return queue_report(request->queue);
    if (state == REQUEST_FREE)
        return REFUSE(NCCL_INVALID_USAGE, "a request was tested again after it had finished");
    if (*done && size)
        *size = (int)request->size;
    if (*done)
        request->state = REQUEST_FREE;
    return NCCL_SUCCESS;
}

nccl_result queue_register(void *queue, void *data, size_t size, int pointer_type, void **region)
{
    (void)queue;
    if (pointer_type != NCCL_POINTER_HOST)
        return REFUSE(NCCL_INVALID_ARGUMENT, "only host memory can be registered");
    nccl_buffer *buffer = *region = malloc(sizeof *buffer);
    if (!buffer)
        return REFUSE(NCCL_SYSTEM_ERROR, "out of memory");
    *buffer = (nccl_buffer){data, size};
    return NCCL_SUCCESS;
}

static bool overlap(nccl_buffer a, nccl_buffer b)
{
    return a.size && b.size && (uintptr_t)a.start < (uintptr_t)b.start + b.size && (uintptr_t)b.start < (uintptr_t)a.start + a.size;
}

static bool is_in_use(const nccl_queue *self, nccl_buffer region)
{
    bool is_used = false;
    for (uint64_t number = self->finished; number < self->posted; number++) {
        const nccl_request *request = &self->requests[number % QUEUE_DEPTH];
        is_used |= overlap(request->own, region);
        for (int part = 0; part < request->part_count; part++)
            is_used |= overlap(request->parts[part], region);
    }
    return is_used;
}

/* Under the lock. It waits only for the thread to notice, never for a peer. */
static void cancel(nccl_queue *self)
{
    self->is_cancelled = true;
    while (self->finished < self->posted)
        pthread_cond_wait(&self->changed, &self->lock);
}

/* An aborted NCCL frees a buffer after deregistering it for one channel, though the requests name another channel's region. */
nccl_result queue_deregister(void *queue, void *region)
{
    nccl_queue *self = queue;
    if (!self || !region)
        return NCCL_SUCCESS;
    pthread_mutex_lock(&self->lock);
    if (is_in_use(self, *(nccl_buffer *)region))
        cancel(self);
    pthread_mutex_unlock(&self->lock);
    free(region);
    return NCCL_SUCCESS;
}

nccl_result queue_close(void *queue)
{
    nccl_queue *self = queue;
    if (!self)
        return NCCL_SUCCESS;
    lingering_in = getpid();
    lingering++;
    pthread_mutex_lock(&self->lock);
    cancel(self);
    self->is_closed = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return NCCL_SUCCESS;
}
