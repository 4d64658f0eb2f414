/* A packet-level simulator around the real host core and the translated P4. Its clock counts picoseconds. */
#ifndef LAB_SIM_H
#define LAB_SIM_H

#include <stdio.h>

#include "faults.h"
#include "p4_switch.h"
#include "probe.h"
#include "processor.h"
#include "sim_nic.h"
#include "soft_host.h"

#define PS_PER_NS 1000
#define HOST_PORT 1

typedef struct sim_marking {
    uint64_t from_bytes, to_bytes;
    double chance;
} sim_marking;

typedef struct sim_settings {
    lab_faults faults;
    uint64_t buffer_bytes; /* Of each switch port. */
    uint64_t switch_latency_ps;
    sim_marking marking;
    uint64_t pause_bytes; /* A switch that holds so much from one port pauses that neighbour; 0 for never. */
} sim_settings;

typedef struct sim_queue_counters {
    uint64_t overflows, marks, pauses, longest_bytes; /* The marks are not those that programs make. */
} sim_queue_counters;

typedef struct sim_link {
    uint32_t node, port, peer, peer_port, mtu;
    uint32_t vlan;     /* At a host's end: its interface tags what it sends, and takes only frames with that tag. */
    uint32_t internal; /* Between a switch and its processor: free of faults, and not captured. */
    double rate, delay, loss;
} sim_link;

/* One call of one rank. The caller owns it, and keeps it until it has finished. */
typedef struct sim_operation {
    epic_call call;
    const void *input;
    void *output;
    uint64_t pause_ps; /* Between the rank's last call and this one. */
    double tree_byte_ps, ring_byte_ps; /* What its data costs the host's CPU. */
    uint64_t started_ps, finished_ps;
    epic_status status;
    struct sim_operation *next;
    /* A call on the same host that this one follows instead, as in a process with several communicators. If that
     * fails, this is never made. */
    const struct sim_operation *after;
    uint32_t is_done;
} sim_operation;

typedef struct sim_rank {
    soft_host *host; /* Null if it has a NIC instead. */
    sim_nic *nic;
    epic_rank *core;
    epic_counters counters;
    nic_counters nic_counters;
    epic_probe *probe; /* May be null. */
    uint32_t node;
    sim_operation *first, *last;
    bool running;
    struct sim_rank *next; /* On the same node; a ring. */
} sim_rank;

typedef struct waiting_frame waiting_frame;
struct sim;

/* One direction of a link. */
typedef struct sim_channel {
    faulty_link link;
    double ps_per_byte; /* 0 if the port is not connected. */
    uint64_t delay_ps, free_at;
    uint32_t mtu, vlan;
    bool internal;
    uint64_t marking_phase;
    uint64_t frames_entered, frames_dropped, frames_received; /* The last came in on this port. */
    /* The rest is for flow control. `admitted_bytes` came in on this port, and are still in the switch. */
    bool is_paused, has_paused_peer, is_scheduled;
    waiting_frame *first_waiting, *last_waiting;
    uint64_t waiting_bytes, admitted_bytes, free_before_pause, watchdog_at;
} sim_channel;

typedef struct sim_cpu {
    bool takes_time;
    double message_ps, byte_ps; /* On a host, the cost of a byte follows its calls. */
    double copied_byte_ps;      /* For the broadcast that ends a hybrid. */
    uint64_t busy_until;
    event_queue arrived;
    bool is_receiving; /* It is busy with the first of those. */
} sim_cpu;

typedef struct sim_node {
    p4_switch *sw; /* Null for a host or a processor, which use HOST_PORT. */
    bool program_marks; /* Otherwise its queues do, as a traffic manager's would. */
    struct sim_node *processor_node;
    epic_processor *processor;
    uint64_t last_traffic;
    sim_channel *ports;
    uint32_t port_count;
    sim_rank *ranks; /* The one that sent last. */
    sim_cpu cpu;
    uint64_t wake_at;
    bool is_stopped; /* Its ranks, or its processor, do nothing. */
    void (*on_event)(struct sim *, const lab_event *, void *context); /* Set for a host that a benchmark runs. */
    void *context;
} sim_node;

typedef struct sim {
    sim_settings settings;
    sim_node *nodes;
    uint32_t node_count;
    event_queue events;
    uint64_t now, unfinished;
    sim_queue_counters queues;
    FILE *capture;
    struct sim_sockets *sockets; /* Set if the hosts are real processes, and the clock the real one. */
} sim;

typedef enum { SIM_FINISHED, SIM_RUNNING, SIM_OUT_OF_MEMORY, SIM_CANNOT_CAPTURE } sim_state;

/* Functions that return a pointer or a bool fail only for want of memory, or of the capture file. */
sim *sim_create(const sim_settings *settings, uint32_t nodes, const char *capture_path);
void sim_destroy(sim *self);
void sim_clear_switch(p4_switch *sw);
void sim_add_switch(sim *self, uint32_t node, p4_switch *sw, bool program_marks);
bool sim_connect(sim *self, const sim_link *link);
sim_rank *sim_add_rank(sim *self, uint32_t node, const epic_group *group, uint32_t rank, const epic_options *options);
sim_rank *sim_add_nic_rank(sim *self, uint32_t node, const epic_group *group, uint32_t rank, const epic_options *options,
                           const nic_settings *nic);
bool sim_add_processor(sim *self, uint32_t node, uint32_t switch_node, const processor_config *config, uint64_t min_retransmit_ns);
void sim_enqueue(sim *self, sim_rank *rank, sim_operation *operation);

/* Runs until every operation has finished, or for so many events. */
sim_state sim_run(sim *self, uint64_t events);

/* The local fabric: serves ranks that connect to `listener`, and returns when `control` is readable.
 * `addresses` has one for each node, which is 0 unless it is a host. */
bool sim_listen(sim *self, int listener, const uint32_t *addresses);
void sim_serve(sim *self, int control);

/* For recorded.py, which watches the ranks. The caller lets go of the probe. */
epic_probe *sim_record(sim_rank *rank, const char *directory);

/* What a switch's MACs and traffic manager count at one port, of all frames. */
typedef struct sim_port_counts {
    uint64_t transmitted, received, dropped, queued_cells;
} sim_port_counts;

/* `counts` has an element for each of the node's ports. */
void sim_count_ports(const sim *self, uint32_t node, uint32_t cell_bytes, sim_port_counts *counts);

/* For replay.py, which hands frames and timeouts to hosts and engines itself. */
void sim_script_receive(sim *self, uint32_t node, const uint8_t *frame, size_t length);
bool sim_script_expire(sim *self, uint32_t node, uint32_t qpn);
size_t sim_script_transmit(sim *self, uint32_t node, uint8_t *frame);

/* Between sim.c, which moves frames, and the files that run queues, hosts and processors. */
void sim_capture(sim *self, const uint8_t *frame, size_t length);
void sim_queue_add(sim *self, sim_node *node, uint32_t ingress, uint32_t port, const uint8_t *frame, size_t length);
uint64_t sim_queue_bytes(const sim *self, const sim_node *node, uint32_t port);
void sim_queue_wake(sim *self, sim_node *node, uint32_t port);
bool sim_queue_obey_pause(sim *self, const lab_event *event); /* False if the frame is not a pause frame. */
void sim_queue_free(sim_channel *channel);
void sim_run_until(sim *self, uint64_t time);
bool sim_is_direct(const sim *self, const sim_channel *channel); /* A link of a local fabric that needs no simulating. */
void sim_send_from_process(sim *self, uint32_t node, const uint8_t *frame, size_t length);
uint8_t *sim_sockets_room(sim *self, uint32_t node, size_t length); /* Where its next frame likely goes, or null. */
void sim_sockets_deliver(sim *self, uint32_t node, const uint8_t *frame, size_t length);
void sim_sockets_free(sim *self);
void sim_wake(sim *self, uint32_t node, uint64_t time);
void sim_processor_on_event(sim *self, const lab_event *event);
void sim_processor_note_traffic(sim *self, sim_node *node);
void sim_send(sim *self, sim_channel *channel, uint64_t ready, const uint8_t *frame, size_t length);
void sim_cpu_on_event(sim *self, const lab_event *event, void (*handle)(sim *, const lab_event *));
uint64_t sim_cpu_sends_at(const sim_node *node); /* When it can next make a frame. */
void sim_cpu_send(sim *self, sim_node *node, const uint8_t *frame, size_t length);
void sim_host_on_event(sim *self, const lab_event *event);
void sim_host_free(sim_node *node);

#endif
