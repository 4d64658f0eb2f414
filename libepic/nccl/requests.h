/* What NCCL calls a comm: a queue of requests, which a thread carries out in order. NCCL's threads only post and look. */
#ifndef EPIC_NCCL_REQUESTS_H
#define EPIC_NCCL_REQUESTS_H

#include <pthread.h>

#include "nccl_log.h"

/* NCCL has 8 steps in flight for each of up to 8 groups of channels, and stops testing a group that cannot post. */
#define QUEUE_DEPTH 128
#define MAX_PARTS 8

typedef struct nccl_buffer {
    uint8_t *start;
    size_t size;
} nccl_buffer;

typedef struct nccl_queue nccl_queue;

typedef struct nccl_request {
    nccl_buffer own; /* A message, the input of an allreduce, or this rank's share of a window. */
    nccl_buffer parts[MAX_PARTS]; /* The output of an allreduce, or a whole window. */
    int part_count;
    epic_call call;
    size_t bytes_per_rank, window_offset;
    size_t size; /* What test() reports. */
    nccl_buffer spent; /* An input that is set to zero afterwards. */
    nccl_queue *queue;
    _Atomic enum { REQUEST_FREE, REQUEST_POSTED, REQUEST_DONE, REQUEST_FAILED } state;
} nccl_request;

/* These run on the queue's thread. The first two return false after setting the queue's fault. */
typedef struct nccl_duties {
    const char *name;
    bool (*open)(nccl_queue *queue); /* It may be null. */
    bool (*run)(nccl_queue *queue, nccl_request *request);
    void (*close)(nccl_queue *queue); /* After the communicator's. It may be null. */
} nccl_duties;

/* It is the first field of a block from calloc(), which its thread frees in the end. */
struct nccl_queue {
    const nccl_duties *duties;
    epic_comm *comm;
    int peer_socket; /* Hangs up when the peer has gone, unless it is negative. */
    nccl_fault fault;
    _Atomic enum { QUEUE_OPENING, QUEUE_OPEN, QUEUE_FAILED } state;
    _Atomic bool is_cancelled;
    bool is_closed;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t posted, finished;
    nccl_request requests[QUEUE_DEPTH];
};

/* If this fails, it has closed and freed the queue. */
nccl_result queue_start(nccl_queue *queue, const nccl_duties *duties);

/* Logs and returns the fault of a queue that has failed. */
nccl_result queue_report(const nccl_queue *queue);

/* Sets *posted to null if the queue is full. */
nccl_result queue_post(nccl_queue *queue, const nccl_request *request, void **posted);

/* For the queue's thread: how long it may wait before it asks queue_may_go_on() again. */
#define QUEUE_PATIENCE_MS 10
bool queue_may_go_on(nccl_queue *queue);
bool queue_call(nccl_queue *queue, const epic_call *call, const void *input, void *output);

/* A region is an nccl_buffer. Deregistering and closing cancel unfinished requests, whose memory NCCL is about to free. */
nccl_reg_mr queue_register;
nccl_dereg_mr queue_deregister;
nccl_test queue_test;
nccl_close queue_close;

#endif
