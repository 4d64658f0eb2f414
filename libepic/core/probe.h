/* The probe: what a rank has called and how each call went, in memory that others may read at any moment.
 *
 * It only looks at the rank, and lies outside its arena, so that equal protocol states stay equal memory.
 * Times are nanoseconds on the rank's own clock. epic/control/telemetry/records.py reads this layout. */
#ifndef EPIC_PROBE_H
#define EPIC_PROBE_H

#include "rank.h"

#define PROBE_MAGIC "EPICPRB\n"
#define PROBE_VERSION 2
#define PROBE_CAPACITY 512
#define PROBE_SIGNATURES 256
#define PROBE_BURST 4
#define PROBE_UNKNOWN UINT32_MAX

enum { PROBE_CLOSED = 1, PROBE_LEFT_SWITCHES = 2 };

typedef struct probe_record {
    uint64_t number;   /* Counted from 1, and written last. */
    uint64_t finished; /* EPIC_NEVER until the call has succeeded. */
    uint64_t entered, count;
    uint64_t usual_ns;          /* The lowest median of three such calls in a row, or 0. It outlives the ring. */
    uint64_t unacknowledged_ns; /* For which the slowest connection had packets outstanding. */
    uint64_t holding_ns;        /* For which this rank was so far behind that it held its own ACKs back. */
    uint8_t kind, type, op, algorithm;
    uint32_t root, lane_bits;
    uint32_t slowest_peer; /* PROBE_UNKNOWN if that connection is the tree's. */
    uint32_t sent, received, retransmissions;
    uint32_t number_again; /* Written first, so that a reader who overtakes the writer sees the two differ. */
    /* The shortest time in which it sent PROBE_BURST packets, and received as many that were no ACKs; or 0.
     * Waiting for other ranks slows most of a call, but only a slow link or host slows every burst. */
    uint32_t send_burst_ns, receive_burst_ns;
} probe_record;

typedef struct probe_header {
    char magic[8];
    uint32_t version, capacity, rank, ranks, address;
    uint32_t side_qpn, first_psn, members_crc; /* Together they name the communicator. */
    uint32_t session, job_rank, flags, failure;
    uint64_t opened_wall_ns;
    uint64_t now, last_progress, calls_started, calls_finished, packets_sent, packets_received;
    side_roll silent, behind; /* While the call stands still, once the others have had time to answer. */
    uint32_t has_asked, unused;
    char error[384];
} probe_header;

typedef struct probe_page {
    probe_header header;
    probe_record records[PROBE_CAPACITY];
    uint32_t addresses[]; /* Of every rank. */
} probe_page;

typedef struct probe_history {
    epic_call call;
    uint64_t usual_ns, latest_ns[2];
} probe_history;

/* The latest looks at which a count of packets had grown, newest first. */
typedef struct probe_marks {
    uint64_t counts[PROBE_BURST], times[PROBE_BURST];
} probe_marks;

typedef struct epic_probe {
    probe_page *page;
    const epic_rank *rank;
    const epic_counters *counters;
    probe_record *open;
    epic_counters at_entry;
    uint32_t polled_round;
    /* Since the last look. The connections are a ring's links, and then the tree's. */
    const ring_rank *ring;
    uint32_t outstanding;
    bool is_holding;
    uint64_t unacknowledged_ns[RING_MAX_LINKS + 1];
    probe_marks sent, arrived;
    probe_history histories[PROBE_SIGNATURES];
} epic_probe;

size_t probe_page_size(const epic_group *group);

/* Both the probe and the page must be zeroed. */
void probe_start(epic_probe *probe, probe_page *page, const epic_rank *rank, const epic_counters *counters);

/* Call this straight after rank_start(), and whenever the rank may have progressed. A null probe does nothing. */
void probe_observe(epic_probe *probe, uint64_t now);

#endif
