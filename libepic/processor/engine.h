/* Terminated mode: one tree's node on a switch's processor, as a full RC peer of its children and its parent. */
#ifndef EPIC_ENGINE_H
#define EPIC_ENGINE_H

#include "channel.h"
#include "softrc.h"

typedef struct engine_edge {
    epic_connection connection;
    uint32_t first_position, last_position; /* Of the ranks that lie that way. */
} engine_edge;

typedef struct engine_config {
    uint64_t mac;
    uint32_t address, first_psn, children, has_parent;
    const engine_edge *edges; /* The children in the order in which they are combined, then the parent. */
    uint32_t traffic_class;
    uint32_t parent_takes_headers; /* 1 if it may leave a payload of zeros out. */
    uint64_t gateway_mac;          /* Of a reducer's switch; 0 for an engine in a switch. */
} engine_config;

static inline uint32_t engine_edge_count(const engine_config *config) { return config->children + config->has_parent; }

/* One flat block, like a soft_host. */
typedef struct epic_engine {
    softrc *rc;
    const engine_config *config;
    epic_channel *edges;
    size_t size;
} epic_engine;

/* Release it with free(). The config must outlive it. */
epic_engine *engine_create(const engine_config *config, uint64_t min_retransmit_ns, epic_counters *counters);

/* Frames leave through softrc_transmit() on `rc`, and softrc_deadline() says when. */
void engine_receive(epic_engine *engine, const uint8_t *frame, size_t length, uint64_t now);

#endif
