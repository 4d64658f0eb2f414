/* One node of the instance: the real host core, engine or P4 program, run one input at a time with the clock at 0. */
#ifndef VERIFY_NODE_H
#define VERIFY_NODE_H

#include "p4_switch.h"
#include "processor.h"
#include "snapshots.h"
#include "soft_host.h"

#define MAX_ENDS 16
#define MAX_STEPS 128

typedef enum { ROLE_HOST, ROLE_ENGINE, ROLE_TRANSLATED, ROLE_AUGMENTED, ROLE_ROUTER } node_role;

/* In the order of Flaw in findings.py. */
typedef enum {
    FLAW_NONE,
    FLAW_EARLY_ACK, FLAW_EARLY_RETIREMENT, FLAW_LOST_SLOT, /* These break a rule, but have done no harm yet. */
    FLAW_WRONG_RESULT, FLAW_FAILED_CALL, FLAW_STRAY_FRAME, FLAW_STATEFUL_ROUTING, FLAW_CANNOT_FINISH,
    LIMIT_STATES, LIMIT_FRAMES, LIMIT_MEMORY,
} flaw_kind;

typedef struct flaw {
    uint32_t kind, peer_address, psn;
} flaw;

typedef struct port_config {
    uint32_t port, peer, peer_port;
} port_config;

/* A node's end of a reliable connection. */
typedef struct end_config {
    uint32_t qpn, peer_address, peer_qpn, to_parent;
} end_config;

typedef struct call_config {
    epic_call call;
    const void *input;
    uint32_t gather_offset; /* In the output. */
} call_config;

typedef struct node_config {
    uint32_t role, address, first_psn, window;
    uint32_t min_retransmit_ns; /* Of a host or an engine. */
    uint32_t rank, call_count, output_bytes, port_count, end_count;
    const void *setup; /* By role: an epic_group, an engine_config, nothing, a generator_config, nothing. */
    p4_switch *sw;
    const call_config *calls;
    const port_config *ports;
    const end_config *ends;
} node_config;

/* What an observer at one end has seen. PSNs count from the first. */
typedef struct end_record {
    uint32_t arrived;   /* Packets that came in order. */
    uint32_t confirmed; /* Packets that the peer's ACKs and NAKs cover. */
    uint32_t owed[MAX_STEPS]; /* For a switch: a digest of each packet sent, until the peer is known to have it. */
} end_record;

/* Whether this output of a rank's call is right. */
typedef bool result_judge(uint32_t rank, uint32_t call, const uint8_t *output);

typedef struct node {
    const node_config *config;
    store *frames; /* Shared by all nodes. */
    result_judge *judge;
    soft_host *host;
    epic_engine *engine;
    softrc *rc;
    epic_counters counters;
    uint8_t *output;
    struct { uint32_t started, returned; } calls;
    end_record records[MAX_ENDS];
    uint32_t contributions[MAX_ENDS][MAX_STEPS]; /* A frame plus one; the same in every state. */
    snapshots memory;
    word_list sent; /* The frames that the latest input caused. */
    flaw flaw;
} node;

/* A frame, with the port by which it leaves or arrives. */
typedef struct frame_view {
    uint32_t port, length;
    uint8_t bytes[];
} frame_view;

uint32_t frame_add(store *frames, uint32_t port, const uint8_t *bytes, size_t length);

/* Valid until the next addition. */
static inline const frame_view *frame_get(const store *frames, uint32_t frame)
{
    return (const frame_view *)store_get(frames, frame).at;
}

void node_init(node *self, const node_config *config, store *frames, result_judge *judge);
void node_free(node *self);

/* These add to `sent`. What the packet generator sends to the switch is there too, with WIRE_PROCESSOR_PORT. */
void node_start_call(node *self);
void node_receive(node *self, uint32_t frame);
void node_time_out(node *self, uint32_t end);

/* The frame by which the packet generator tells an augmented switch that time has passed for this end. */
uint32_t node_tick(node *self, uint32_t end);

static inline void node_blame(node *self, flaw found)
{
    if (!self->flaw.kind || (self->flaw.kind < FLAW_WRONG_RESULT && found.kind >= FLAW_WRONG_RESULT))
        self->flaw = found;
}

#endif
