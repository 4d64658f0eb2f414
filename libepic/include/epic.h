/* The epicc host library: collectives over RoCEv2. No function here prints or exits. */
#ifndef EPIC_H
#define EPIC_H

#include <stddef.h>
#include <stdint.h>

#include "epic_enums.h" /* epic_kind, epic_type and epic_op, such as EPIC_ALLREDUCE, EPIC_FLOAT32 and EPIC_SUM. */

#ifdef __cplusplus
extern "C" {
#endif

/* The shared libraries export what is declared here, and nothing else. */
#pragma GCC visibility push(default)

#define EPIC_API_VERSION 1

typedef enum epic_status {
    EPIC_OK,
    EPIC_ERROR_ARGUMENT,  /* The call was refused; the communicator is still good. */
    EPIC_ERROR_SYSTEM,    /* The operating system refused something. */
    EPIC_ERROR_TIMEOUT,   /* Nothing moved for the whole timeout. */
    EPIC_ERROR_MISMATCH,  /* Ranks called different collectives. */
    EPIC_ERROR_TRANSPORT, /* A peer broke the protocol, or aborted. */
    EPIC_ERROR_ABORTED,
    EPIC_PENDING,
} epic_status;

/* A hybrid reduces within each tree, then among the leaders, and broadcasts within each tree again. */
typedef enum epic_algorithm {
    EPIC_TREE, EPIC_RING, EPIC_DOUBLING, EPIC_HYBRID_RING, EPIC_HYBRID_DOUBLING,
    EPIC_AUTO,         /* What the group's rules say. */
    EPIC_AUTO_ON_HOSTS /* The same, without the switches. */
} epic_algorithm;

/* How accurate a float sum must be. See "Tolerance" in docs/reference/language.md. */
typedef enum epic_tolerance {
    EPIC_TOLERANCE_INHERITED, /* A call takes its communicator's, and a communicator that of $EPIC_TOLERANCE. */
    EPIC_TOLERANCE_DEFAULT,
    EPIC_TOLERANCE_RING, /* As accurate as a ring that rounds to the call's own type at each hop. */
} epic_tolerance;

/* One end of a reliable connection. Addresses are IPv4, in host byte order. */
typedef struct epic_connection {
    uint32_t qpn;
    uint32_t peer_address;
    uint32_t peer_qpn;
    uint32_t source_port;
    uint32_t mtu;    /* Payload bytes in a packet. */
    uint32_t window; /* Packets in flight; a power of two. */
    uint64_t retransmit_ns;
} epic_connection;

typedef struct epic_member {
    uint64_t mac;         /* The plan's. A rank sends from its interface's own, and receives for both. */
    uint64_t gateway_mac; /* The plan's for its switch. Ranks with the same one share a rack. */
    uint32_t address;
    uint32_t tree_ranks; /* How many share its tree; 0 if it has none. */
    uint32_t position;   /* Among those, depth first. */
    uint32_t leader;     /* The rank that speaks for them in a hybrid. */
    epic_connection tree;
    uint32_t qpn_count;   /* 0 unless a NIC chose this rank's queue-pair numbers. */
    const uint32_t *qpns; /* Those, by the planned number less the group's `side_qpn`. */
    uint32_t tree_takes_headers; /* 1 if it may leave a payload of zeros out. */
    uint32_t tree_exchanges;     /* 1 if a reduce-scatter and an allgather can share the tree's steps. */
    uint32_t gateway; /* Frames go to the kernel's next hop toward this address; if it is 0, to `gateway_mac`. */
    uint32_t subnet_mask; /* If not 0, frames for its own subnet go to the peer's MAC, as a switch that bridges needs. */
} epic_member;

typedef struct epic_seat {
    uint32_t rank;
    uint32_t source_port; /* Toward the next position; it selects the path. */
} epic_seat;

/* Ranks in a ring, each connected to those a power of two away. */
typedef struct epic_circle {
    uint32_t size;
    uint32_t first_qpn;
    uint32_t mtu;
    uint32_t window;
    uint64_t retransmit_ns;
    const epic_seat *seats;
} epic_circle;

/* A call takes the first rule that matches it. */
typedef struct epic_rule {
    epic_kind kind;
    epic_type type;
    epic_op op;
    epic_algorithm algorithm;
    uint32_t lane_bits;
    uint64_t up_to; /* The largest count. */
    uint32_t only_as_ring;   /* 1 if it is only for calls with EPIC_TOLERANCE_RING. */
    uint32_t only_with_gather; /* 1 if it is only for calls with a `gather_count`. */
    uint64_t collective;       /* If not 0, it is only for calls with this number. */
} epic_rule;

/* How a group's packets share the fabric. All zeros is one path in class 0, without congestion control. */
typedef struct epic_traffic {
    uint32_t traffic_class; /* The DSCP times 4, plus 2 if ranks react to ECN marks. */
    uint32_t paths;         /* Above 1, neighbours in a ring who are on different switches use flowcells. */
    uint32_t cell;          /* Packets in one and a half round trips. No flowcell is longer. */
    uint64_t link_rate;     /* Of the slowest rank's link, in bits a second. */
} epic_traffic;

/* A share of every call, carried by a group with one rank on each server. */
typedef struct epic_stripe {
    const struct epic_group *group; /* Only its drivers need it. */
    const uint32_t *drivers;        /* For each server, the rank that is its member in `group`. */
    uint64_t share;                 /* Against those of the other stripes. */
} epic_stripe;

/* Written by the compiler or the manager. It must outlive every communicator opened on it. */
typedef struct epic_group {
    uint32_t ranks;
    uint32_t side_qpn;
    uint32_t first_psn;
    epic_circle everyone;
    epic_circle leaders; /* Empty unless the group has hybrids. */
    const epic_member *members;
    uint32_t rule_count;
    const epic_rule *rules;
    const char *local_fabric; /* The socket of a fabric that is emulated on this machine, or null. */
    epic_traffic traffic;
    /* If ranks share servers, or there are several stripes, then `ranks` and these are all that is set. */
    const uint32_t *servers; /* For each rank, numbered from 0 as they first appear. */
    const char *meeting;     /* A name under which a server's ranks find each other. */
    const epic_stripe *stripes;
    uint32_t stripe_count, unused;
} epic_group;

typedef struct epic_call {
    epic_kind kind;
    epic_type type;
    epic_op op;
    uint32_t root;
    epic_algorithm algorithm;
    uint32_t lane_bits; /* How a float sum travels, as the compiler or a rule says: 16 or 32 for fixed point, plus flags. */
    uint64_t count;     /* Elements in each rank's input. */
    epic_tolerance tolerance; /* With EPIC_AUTO, it selects among the rules. */
    /* An allgather that runs beside this call, which must be a reduce-scatter. */
    epic_type gather_type;
    uint64_t gather_count;
    const void *gather_input;
    void *gather_output;
    /* For an alltoall of uneven parts: the elements for each rank, and from each. `count` is then ignored. */
    const uint64_t *input_counts, *output_counts;
    uint32_t collective; /* With EPIC_AUTO, it selects the rules that the compiler made for one collective of a spec. */
    uint32_t tag;        /* Below 2^20. Calls with different tags disagree. */
} epic_call;

/* Zero selects each default. */
typedef struct epic_options {
    uint64_t timeout_ns;        /* How long a call may make no progress. Ten minutes. */
    uint64_t min_retransmit_ns; /* A floor under the compiler's timeouts, for software's delays. 20 ms. */
    uint32_t fresh_switches;    /* 1 promises that no switch has served this group before, which saves checking. */
    uint32_t takes_turns;       /* 1 if the switches may serve another group between calls, so that no ACK can wait. */
    uint64_t fallback_ns;       /* How long all ranks wait for a silent switch before they do without it. 3 s. */
    epic_tolerance tolerance;   /* Of the communicator's float sums. */
    uint32_t reproducible;      /* 1 keeps the switches' arithmetic on the hosts if the switches fail, which is slower. */
} epic_options;

typedef struct epic_counters {
    uint64_t packets_sent;
    uint64_t packets_received;
    uint64_t retransmissions;
    uint64_t timeouts;
    uint64_t bad_icrcs;
    uint64_t marks;     /* Packets that arrived with an ECN mark. */
    uint64_t rate_cuts;
} epic_counters;

typedef struct epic_comm epic_comm;

/* The EPIC_API_VERSION of the library that is linked. */
int epic_version(void);
const char *epic_status_name(epic_status status);

/* ---- Opening. On failure *comm may still be set, so that epic_error() can say why: close it either way. */

/* Joins a group through the manager that the environment names; `epicc launch` sets it up. Every rank of the job
 * calls this, in the same order as any other epic_connect(). It runs `epicc join`, or $EPIC_JOIN, beside itself. */
epic_status epic_connect(uint32_t rank, uint32_t ranks, const epic_options *options, epic_comm **comm);

/* The same for some of a job's ranks, from any thread and in any order. They all give one `name`, of up to 64 letters,
 * digits and dots, which no other group of the job has had. `job_rank` is this process's rank in the whole job. */
epic_status epic_connect_subgroup(const char *name, uint32_t job_rank, uint32_t rank, uint32_t ranks,
                                  const epic_options *options, epic_comm **comm);

/* Joins a compiled group, on the interface that has the rank's address. Needs CAP_NET_RAW. */
epic_status epic_open(const epic_group *group, uint32_t rank, const epic_options *options, epic_comm **comm);

/* Waits a moment for ranks that may still need this one. */
void epic_close(epic_comm *comm);

/* ---- Collectives, on a communicator from epic_connect(). Each returns when this rank has its result.
 *
 * `output` may be `input`; for reduce-scatter and allgather, the smaller buffer may be this rank's part of the
 * larger. A buffer that a rank has no use for may be null. Any error but EPIC_ERROR_ARGUMENT ends the communicator,
 * and leaves `output` undefined. One thread at a time may make calls on a communicator.
 *
 * A communicator belongs to the process that opened it. In a forked child, calls on it return EPIC_ERROR_ARGUMENT,
 * and epic_abort() and epic_close() do nothing. */

epic_status epic_allreduce(const void *input, void *output, size_t count, epic_type type, epic_op op, epic_comm *comm);
epic_status epic_reduce(const void *input, void *output, size_t count, epic_type type, epic_op op, uint32_t root,
                        epic_comm *comm);
epic_status epic_broadcast(const void *input, void *output, size_t count, epic_type type, uint32_t root, epic_comm *comm);
epic_status epic_reduce_scatter(const void *input, void *output, size_t output_count, epic_type type, epic_op op,
                                epic_comm *comm);
epic_status epic_allgather(const void *input, void *output, size_t input_count, epic_type type, epic_comm *comm);
epic_status epic_barrier(epic_comm *comm);

/* Rank r gets the r-th part of every input, in rank order. The output may not overlap the input. */
epic_status epic_alltoall(const void *input, void *output, size_t part_count, epic_type type, epic_comm *comm);
epic_status epic_alltoallv(const void *input, const uint64_t *input_counts, void *output, const uint64_t *output_counts,
                           epic_type type, epic_comm *comm);

/* Two calls in flight, which load a tree's links in opposite directions. Neither may write what the other uses. */
epic_status epic_reduce_scatter_with_allgather(const void *input, void *output, size_t output_count, epic_type type, epic_op op,
                                               const void *gather_input, void *gather_output, size_t gather_count,
                                               epic_type gather_type, epic_comm *comm);

/* ---- Any call, on any communicator. */

epic_status epic_execute(epic_comm *comm, const epic_call *call, const void *input, void *output);

/* The same in two parts. The call runs in the background, and epic_wait() returns EPIC_PENDING if it has not
 * finished within so long. There is one call at a time. */
epic_status epic_start(epic_comm *comm, const epic_call *call, const void *input, void *output);
epic_status epic_wait(epic_comm *comm, uint64_t nanoseconds);

/* Ends the communicator, from any thread. It does not touch the current call's buffers afterwards. */
void epic_abort(epic_comm *comm);

/* The algorithm that a call would use now, with EPIC_AUTO resolved. */
epic_algorithm epic_algorithm_for(epic_comm *comm, const epic_call *call);

void epic_set_timeout(epic_comm *comm, uint64_t nanoseconds);

/* Describes the latest failure. */
const char *epic_error(const epic_comm *comm);

void epic_read_counters(epic_comm *comm, epic_counters *counters);

/* ---- Where the calls ran. Any thread may use these. */

typedef struct epic_tally {
    epic_kind kind;
    epic_type type;
    uint64_t calls, bytes;    /* Of this rank's inputs. Both go on counting. */
    const char *why_on_hosts; /* Empty for calls that used the switches. */
} epic_tally;

/* The tally after `previous`, or the first after null, or null after the last. They last until epic_close(). */
const epic_tally *epic_next_tally(const epic_comm *comm, const epic_tally *previous);

/* For an adapter: counts a call that it has left to another library. `why` is one of a few short phrases. */
void epic_count_call(epic_comm *comm, epic_kind kind, epic_type type, uint64_t bytes, const char *why);

/* ---- How the structs above can grow. A program need not call any of this by name.
 *
 * A struct gains fields only at its end, where it may have no padding, and zero in a new field means what was done
 * before. The functions that take a struct pass its size along. The library reads the fields that a program lacks as
 * zero, and refuses with EPIC_ERROR_ARGUMENT one that sets a field which the library lacks. So zero a struct before
 * filling it. The symbols with the plain names, which dlsym() finds, take the structs of the first release. */

typedef struct epic_sizes {
    size_t sizes, options, call, counters, group, circle, seat, member, connection, rule, traffic, stripe;
} epic_sizes;

epic_status epic_connect_sized(uint32_t rank, uint32_t ranks, const epic_options *options, epic_comm **comm,
                               const epic_sizes *sizes);
epic_status epic_connect_subgroup_sized(const char *name, uint32_t job_rank, uint32_t rank, uint32_t ranks,
                                        const epic_options *options, epic_comm **comm, const epic_sizes *sizes);
epic_status epic_open_sized(const epic_group *group, uint32_t rank, const epic_options *options, epic_comm **comm,
                            const epic_sizes *sizes);
epic_status epic_execute_sized(epic_comm *comm, const epic_call *call, const void *input, void *output, size_t size);
epic_status epic_start_sized(epic_comm *comm, const epic_call *call, const void *input, void *output, size_t size);
epic_algorithm epic_algorithm_for_sized(epic_comm *comm, const epic_call *call, size_t size);
void epic_read_counters_sized(epic_comm *comm, epic_counters *counters, size_t size);

#ifndef EPIC_WITHOUT_SIZES
static const epic_sizes epic_own_sizes = {
    sizeof(epic_sizes), sizeof(epic_options), sizeof(epic_call), sizeof(epic_counters), sizeof(epic_group), sizeof(epic_circle),
    sizeof(epic_seat), sizeof(epic_member), sizeof(epic_connection), sizeof(epic_rule), sizeof(epic_traffic), sizeof(epic_stripe)};

/* These are functions, so that a pointer to one passes the sizes too. */
#define epic_connect epic_connect_inline
static inline epic_status epic_connect(uint32_t rank, uint32_t ranks, const epic_options *options, epic_comm **comm)
{
    return epic_connect_sized(rank, ranks, options, comm, &epic_own_sizes);
}

#define epic_connect_subgroup epic_connect_subgroup_inline
static inline epic_status epic_connect_subgroup(const char *name, uint32_t job_rank, uint32_t rank, uint32_t ranks,
                                                const epic_options *options, epic_comm **comm)
{
    return epic_connect_subgroup_sized(name, job_rank, rank, ranks, options, comm, &epic_own_sizes);
}

#define epic_open epic_open_inline
static inline epic_status epic_open(const epic_group *group, uint32_t rank, const epic_options *options, epic_comm **comm)
{
    return epic_open_sized(group, rank, options, comm, &epic_own_sizes);
}

#define epic_execute epic_execute_inline
static inline epic_status epic_execute(epic_comm *comm, const epic_call *call, const void *input, void *output)
{
    return epic_execute_sized(comm, call, input, output, sizeof *call);
}

#define epic_start epic_start_inline
static inline epic_status epic_start(epic_comm *comm, const epic_call *call, const void *input, void *output)
{
    return epic_start_sized(comm, call, input, output, sizeof *call);
}

#define epic_algorithm_for epic_algorithm_for_inline
static inline epic_algorithm epic_algorithm_for(epic_comm *comm, const epic_call *call)
{
    return epic_algorithm_for_sized(comm, call, sizeof *call);
}

#define epic_read_counters epic_read_counters_inline
static inline void epic_read_counters(epic_comm *comm, epic_counters *counters)
{
    epic_read_counters_sized(comm, counters, sizeof *counters);
}
#endif

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
