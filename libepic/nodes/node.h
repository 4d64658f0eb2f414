/* Processors at work on an interface: a reducer on its own, or an engine or a packet generator beside its switch.
 *
 * Each of a node's threads has a socket of its own, which hears only the queue pairs of that thread's trees. So threads share
 * nothing, and each connection's packets stay in order. */
#ifndef EPIC_NODE_H
#define EPIC_NODE_H

#include "processor.h"
#include "roce_port.h"

typedef struct node_config {
    roce_endpoint endpoint; /* A switch's processor has no address on any interface, so its `address` is 0. */
    processor_config processor;
    uint32_t threads; /* 1 unless it is a reducer. */
} node_config;

typedef struct epic_node epic_node;

/* A switch's processor needs the `interface` that leads to its port. On failure it returns null, and `error` says why.
 * The config must outlive the node, which lasts as long as the process. */
epic_node *node_open(const node_config *config, uint64_t min_timeout_ns, const char *interface, char *error, size_t error_size);
const char *node_interface(const epic_node *node);
void node_avoid_gso_batches(epic_node *node);

/* Neither may be called during node_serve(). The first gives the processor to the thread that has the fewest connections. */
void node_attach(epic_node *node, epic_processor *processor);
void node_detach(epic_node *node, epic_processor *processor);

/* Returns when `control` is readable, which it must stay until then. */
void node_serve(epic_node *node, int control);

#endif
