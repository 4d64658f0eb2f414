#define _GNU_SOURCE
#include "node.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "bytes.h"
#include "queue_filter.h"
#include "roce.h"
#include "worker.h"

#define FRAMES_PER_TURN 256
#define IDLE_NS 1000000000u

typedef struct node_thread {
    roce_port port;
    epic_processor *first; /* An idle one, to which the others are attached. */
    uint32_t connections;
    int control;
    worker worker; /* The first thread is node_serve()'s caller. */
} node_thread;

struct epic_node {
    uint32_t thread_count;
    node_thread threads[];
};

static bool open_port(roce_port *port, const roce_endpoint *endpoint, const char *interface, char *error, size_t error_size)
{
    if (endpoint->address)
        return roce_port_attach(port, endpoint, NULL, error, error_size);
    *port = (roce_port){.frames.socket = -1, .udp_sink = -1, .mtu_needed = endpoint->mtu_needed};
    snprintf(port->interface.name, sizeof port->interface.name, "%s", interface);
    int failure = port_open(&port->frames, interface, ROCE_MAX_FRAME, endpoint->slots, NULL);
    if (failure)
        snprintf(error, error_size, "cannot open a packet socket on %s: %s%s", interface, strerror(failure),
                 failure == EPERM ? " (run as root, or with CAP_NET_RAW)" : "");
    return !failure && roce_port_check_mtu(port, error, error_size);
}

/* A reducer's engines know only the plan's MACs. */
static void use_real_macs(const roce_port *port, uint8_t *frame)
{
    uint8_t macs[14];
    store_be64(macs, port->gateway_mac << 16);
    store_be64(macs + 6, port->mac << 16);
    memcpy(frame, macs, 12);
}

static void serve(void *context)
{
    node_thread *self = context;
    roce_port *port = &self->port;
    epic_processor *processor = self->first;
    for (packet_port *frames = &port->frames;;) {
        uint64_t now = monotonic_ns();
        const uint8_t *received;
        size_t length;
        for (int taken = 0; taken < FRAMES_PER_TURN && (received = port_peek(frames, &length)); taken++) {
            processor_receive(processor, received, length, now);
            port_release(frames);
        }
        for (uint8_t *frame; (length = processor_transmit(processor, frame = port_reserve(frames), now));) {
            if (port->mac)
                use_real_macs(port, frame);
            roce_port_commit(port, frame, length, now);
        }
        port_flush(frames);
        uint64_t wait = port_peek(frames, &length) ? 0 : smaller(larger(processor_deadline(processor), now) - now, IDLE_NS);
        struct pollfd watched[] = {{frames->socket, POLLIN, 0}, {self->control, POLLIN, 0}};
        /* Failing, as on a signal, only ends the sleep early. */
        ppoll(watched, 2, &(struct timespec){(time_t)(wait / 1000000000u), (long)(wait % 1000000000u)}, NULL);
        if (watched[0].revents & POLLERR)
            socket_clear_error(frames->socket);
        if (watched[1].revents)
            return;
    }
}

static void recount(const epic_node *node, node_thread *thread)
{
    thread->connections = 0;
    for (const epic_processor *each = thread->first; each; each = each->next)
        for (uint32_t i = 0; i < each->engine_count; i++)
            thread->connections += engine_edge_count(each->engines[i]->config);
    if (node->thread_count > 1)
        queue_filter_attach(thread->port.frames.socket, thread->first);
}

void node_attach(epic_node *node, epic_processor *processor)
{
    node_thread *idlest = node->threads;
    for (node_thread *each = node->threads; each < node->threads + node->thread_count; each++)
        idlest = each->connections < idlest->connections ? each : idlest;
    processor_attach(idlest->first, processor);
    recount(node, idlest);
}

void node_detach(epic_node *node, epic_processor *processor)
{
    for (node_thread *thread = node->threads; thread < node->threads + node->thread_count; thread++) {
        for (const epic_processor *each = thread->first; each; each = each->next) {
            if (each == processor) {
                processor_detach(thread->first, processor);
                recount(node, thread);
                return;
            }
        }
    }
}

/* The first thread has the generator, and each engine is a processor of its own, so that it can go to any thread. */
static bool start_processors(epic_node *node, const processor_config *config, uint64_t min_timeout_ns)
{
    static const processor_config idle;
    for (uint32_t i = 0; i < node->thread_count; i++) {
        if (!(node->threads[i].first = processor_create(&idle, 0)))
            return false;
        recount(node, &node->threads[i]);
    }
    generator_start(&node->threads->first->generator, &config->generator, min_timeout_ns);
    for (uint32_t i = 0; i < config->engine_count; i++) {
        epic_processor *processor = processor_create(&(processor_config){.engine_count = 1, .engines = &config->engines[i]}, min_timeout_ns);
        if (!processor)
            return false;
        node_attach(node, processor);
    }
    return true;
}

static bool start_thread(epic_node *node, const node_config *config, const char *interface, char *error, size_t error_size)
{
    node_thread *thread = &node->threads[node->thread_count++];
    if (!open_port(&thread->port, &config->endpoint, interface, error, error_size))
        return false;
    int failure = thread == node->threads ? 0 : worker_start(&thread->worker, serve, thread);
    if (failure)
        snprintf(error, error_size, "cannot start thread %u of %s: %s", node->thread_count, config->endpoint.owner, strerror(failure));
    return !failure;
}

static void discard(epic_node *node)
{
    for (node_thread *thread = node->threads; thread < node->threads + node->thread_count; thread++) {
        worker_stop(&thread->worker);
        roce_port_close(&thread->port);
        for (epic_processor *each = thread->first, *next; each; each = next) {
            next = each->next;
            processor_destroy(each);
        }
    }
    free(node);
}

epic_node *node_open(const node_config *config, uint64_t min_timeout_ns, const char *interface, char *error, size_t error_size)
{
    snprintf(error, error_size, "there is not enough memory for %s", config->endpoint.owner);
    epic_node *node = calloc(1, sizeof *node + config->threads * sizeof *node->threads);
    if (!node)
        return NULL;
    bool is_sound = true;
    while (is_sound && node->thread_count < config->threads)
        is_sound = start_thread(node, config, interface, error, error_size);
    if (is_sound && start_processors(node, &config->processor, min_timeout_ns))
        return node;
    discard(node);
    return NULL;
}

const char *node_interface(const epic_node *node) { return node->threads->port.interface.name; }

void node_avoid_gso_batches(epic_node *node)
{
    for (uint32_t i = 0; i < node->thread_count; i++)
        node->threads[i].port.frames.sends_gso_batches = false;
}

void node_serve(epic_node *node, int control)
{
    for (uint32_t i = 0; i < node->thread_count; i++)
        node->threads[i].control = control;
    for (uint32_t i = 1; i < node->thread_count; i++)
        worker_ask(&node->threads[i].worker);
    serve(node->threads);
    for (uint32_t i = 1; i < node->thread_count; i++)
        worker_wait(&node->threads[i].worker, EPIC_NEVER);
}
