/* A message is a broadcast in a group of two. Its length goes ahead over TCP, since both ranks of a call must know it.
 * Between two ends with one address the message goes that way too, and never leaves the host. */
#define _GNU_SOURCE
#include "net.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device.h"
#include "packet_port.h"
#include "pairing.h"

#define HANDLE_MAGIC 0x3174656e63697065u /* "epicnet1". It changes with what the two ends tell each other. */

typedef struct net_handle {
    uint64_t magic, key;
    struct sockaddr_in address;
    pairing *connecting; /* NCCL passes the same handle until connect() has succeeded. */
} net_handle;

_Static_assert(sizeof(net_handle) <= NCCL_HANDLE_SIZE, "NCCL carries no more of a handle");

typedef struct listener {
    int socket;
    uint64_t key, deadline; /* The time counts from the first accept(). */
    pairing *accepting;
} listener;

static bool carry(nccl_queue *queue, nccl_request *request)
{
    pairing *self = (pairing *)queue;
    if (!queue->comm && self->rank == SENDER)
        return pairing_tell(self, request->own.start, request->size);
    if (!queue->comm)
        return pairing_hear(self, request->own.start, request->size);
    epic_call call = {.kind = EPIC_BROADCAST, .type = EPIC_UINT8, .root = SENDER, .algorithm = EPIC_RING, .count = request->size};
    return !call.count || queue_call(queue, &call, request->own.start, request->own.start);
}

static bool send_message(nccl_queue *queue, nccl_request *request)
{
    uint64_t size = request->size = request->own.size;
    return pairing_tell((pairing *)queue, &size, sizeof size) && carry(queue, request);
}

static bool receive_message(nccl_queue *queue, nccl_request *request)
{
    uint64_t size;
    if (!pairing_hear((pairing *)queue, &size, sizeof size))
        return false;
    if ((request->size = size) > request->own.size)
        return fault_set(&queue->fault, NCCL_INVALID_USAGE, "a message of %zu bytes came for a buffer of %zu", request->size, request->own.size);
    return carry(queue, request);
}

static const nccl_duties duties[] = {
    [SENDER] = {"sending", pairing_open, send_message, pairing_close},
    [RECEIVER] = {"receiving", pairing_open, receive_message, pairing_close},
};

/* It takes the socket over. */
static nccl_result start_pairing(int socket, uint32_t rank, uint64_t key, pairing **started)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)); /* Failing costs only time. */
    pairing *self = calloc(1, sizeof *self);
    if (!self) {
        close(socket);
        return REFUSE(NCCL_SYSTEM_ERROR, "out of memory");
    }
    self->queue.peer_socket = socket;
    self->rank = rank;
    self->key = key;
    self->claim = -1;
    nccl_result result = queue_start(&self->queue, &duties[rank]);
    *started = result ? NULL : self;
    return result;
}

/* Clears *pending once it has opened or failed. */
static nccl_result poll_pairing(pairing **pending, void **comm)
{
    pairing *self = *pending;
    int state = self->queue.state;
    if (state == QUEUE_OPENING)
        return NCCL_SUCCESS;
    *pending = NULL;
    if (state == QUEUE_OPEN) {
        *comm = self;
        return NCCL_SUCCESS;
    }
    nccl_result result = self->is_stranger ? NCCL_SUCCESS : queue_report(&self->queue);
    queue_close(self);
    return result;
}

static int open_tcp(void) { return socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

static nccl_result refuse_socket(int socket, const char *purpose)
{
    int error = errno;
    if (socket >= 0)
        close(socket);
    return REFUSE(NCCL_SYSTEM_ERROR, "cannot %s: %s", purpose, strerror(error));
}

nccl_result net_listen(int device, void *handle, void **listening)
{
    nccl_result result = device_check(device);
    if (result)
        return result;
    /* The kernel knows nothing of a local fabric's addresses, but all its hosts are this machine. */
    uint32_t address = *the_device.local_fabric ? INADDR_LOOPBACK : the_device.member.address;
    net_handle own = {HANDLE_MAGIC, unique_number(), {.sin_family = AF_INET, .sin_addr = {htonl(address)}}, NULL};
    int socket = own.key ? open_tcp() : -1;
    listener *self = NULL;
    if (socket < 0 || bind(socket, (struct sockaddr *)&own.address, sizeof own.address) || listen(socket, SOMAXCONN) ||
        getsockname(socket, (struct sockaddr *)&own.address, &(socklen_t){sizeof own.address}) || !(self = malloc(sizeof *self)))
        return refuse_socket(socket, "listen on this host's address");
    *self = (listener){.socket = socket, .key = own.key};
    *listening = self;
    memcpy(handle, &own, sizeof own);
    return NCCL_SUCCESS;
}

static nccl_result start_connecting(int device, net_handle *peer)
{
    nccl_result result = device_check(device);
    if (result)
        return result;
    int socket = open_tcp();
    if (socket < 0 || (connect(socket, (struct sockaddr *)&peer->address, sizeof peer->address) && errno != EINPROGRESS))
        return refuse_socket(socket, "connect to the peer");
    return start_pairing(socket, SENDER, peer->key, &peer->connecting);
}

nccl_result net_connect(int device, void *handle, void **comm, void **offload)
{
    (void)offload;
    *comm = NULL;
    net_handle peer;
    memcpy(&peer, handle, sizeof peer); /* NCCL does not align it. */
    if (peer.magic != HANDLE_MAGIC)
        return REFUSE(NCCL_INVALID_USAGE, "the peer does not use this plugin, or uses another release of it: see its log");
    nccl_result result = peer.connecting ? poll_pairing(&peer.connecting, comm) : start_connecting(device, &peer);
    memcpy(handle, &peer, sizeof peer);
    return result;
}

nccl_result net_accept(void *listening, void **comm, void **offload)
{
    (void)offload;
    *comm = NULL;
    listener *self = listening;
    if (self->accepting)
        return poll_pairing(&self->accepting, comm);
    if (!self->deadline)
        self->deadline = monotonic_ns() + the_device.options.timeout_ns;
    int socket = accept4(self->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0)
        return start_pairing(socket, RECEIVER, self->key, &self->accepting);
    if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
        return refuse_socket(socket, "accept a connection");
    if (monotonic_ns() > self->deadline)
        return REFUSE(NCCL_REMOTE_ERROR, "no peer connected within %.3g s", (double)the_device.options.timeout_ns / 1e9);
    return NCCL_SUCCESS;
}

nccl_result net_close_listen(void *listening)
{
    listener *self = listening;
    if (self) {
        queue_close(self->accepting);
        close(self->socket);
        free(self);
    }
    return NCCL_SUCCESS;
}

/* With one buffer to a receive, messages arrive in the order of the receives, and tags have nothing to choose. */
nccl_result net_isend(void *comm, void *data, size_t size, int tag, void *region, void **request)
{
    (void)tag, (void)region;
    *request = NULL;
    if (size > MAX_REQUEST_BYTES)
        return REFUSE(NCCL_INVALID_ARGUMENT, "a message of %zu bytes is longer than %zu", size, MAX_REQUEST_BYTES);
    return queue_post(comm, &(nccl_request){.own = {data, size}}, request);
}

nccl_result net_irecv(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions, void **request)
{
    (void)tags, (void)regions;
    *request = NULL;
    if (count != 1)
        return REFUSE(NCCL_INVALID_ARGUMENT, "a receive takes one buffer, not %d", count);
    return queue_post(comm, &(nccl_request){.own = {data[0], sizes[0]}}, request);
}

/* Host memory needs no flush, and NCCL takes a null request as finished. */
nccl_result net_iflush(void *comm, int count, void **data, int *sizes, void **regions, void **request)
{
    (void)comm, (void)count, (void)data, (void)sizes, (void)regions;
    *request = NULL;
    return NCCL_SUCCESS;
}
