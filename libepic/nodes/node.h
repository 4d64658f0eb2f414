/* A processor at work on an interface: a reducer on its own, or an engine or a packet generator beside its switch. */
#ifndef EPIC_NODE_H
#define EPIC_NODE_H

#include "processor.h"
#include "roce_port.h"

typedef struct node_config {
    roce_endpoint endpoint; /* A switch's processor has no address on any interface, so its `address` is 0. */
    processor_config processor;
} node_config;

/* A switch's processor needs the `interface` that leads to its port. On failure, `error` says why. */
bool node_open(roce_port *port, const roce_endpoint *endpoint, const char *interface, char *error, size_t error_size);

/* Returns when `control` is readable. */
void node_serve(roce_port *port, epic_processor *processor, int control);

#endif
