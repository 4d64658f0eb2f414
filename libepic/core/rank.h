/* One rank of one group: calls in, work requests out. It has no sockets, clock or threads. */
#ifndef EPIC_RANK_H
#define EPIC_RANK_H

#include "alltoall.h"
#include "failover.h"
#include "side.h"
#include "stages.h"
#include "tree.h"

#define RANK_MAX_QUEUES (2 + 2 * RING_MAX_QUEUES + FAILOVER_MAX_LINKS)

#define RANK_DEFAULT_FALLBACK_NS 3000000000u

typedef struct epic_rank {
    epic_transport *transport;
    const epic_group *group;
    uint32_t rank, queue_count;
    uint64_t timeout_ns, fallback_ns; /* With a `fallback_ns` of 0 or EPIC_NEVER, it goes round no switch and no link. */
    epic_tolerance tolerance;
    bool busy;
    epic_status failure; /* Final, once set. */
    uint64_t last_progress, next_question, all_present_since;
    uint32_t stall_round; /* The side channel's first round since the last progress. */
    uint32_t watched_round, looks_left; /* It looks at a round's replies a few times, the next at `next_look`. */
    uint64_t next_look;
    epic_side side;
    epic_tree tree;
    ring_rank everyone, leaders;
    alltoall_job alltoall;
    epic_failover failover;
    epic_task whole;
    epic_stage stages[MAX_STAGES];
    uint32_t stage, stage_count; /* No stages yet means that the call waits to hear whether it may use the tree. */
    const char *send_fault; /* Set by the driver while the operating system refuses to send. */
    char error[384];
} epic_rank;

/* Why a group's description cannot be used, or null. */
const char *rank_group_fault(const epic_group *group, uint32_t rank);

/* Lists the queue pairs that the transport must provide, and returns their number. */
uint32_t rank_queue_specs(const epic_group *group, uint32_t rank, epic_queue_spec specs[RANK_MAX_QUEUES]);

/* Returns null if the arena only measures. */
epic_rank *rank_create(epic_arena *arena, const epic_group *group, uint32_t rank, const epic_options *options,
                       epic_transport *transport);

/* The longest that the transport may take to resend. If `fallback_ns` is the default, the whole group then waits long
 * enough for that. */
void rank_allow_for_resends(epic_rank *self, uint64_t resend_ns);

/* Call this once unless the switches are fresh. Rank 0's random number becomes every rank's session. */
void rank_share_session(epic_rank *self, uint32_t entropy);

/* The call as the group's rules have it: normalized, and with an algorithm. */
epic_call rank_plan(const epic_rank *self, const epic_call *call);

/* The same as it would run now, which differs once the switches have failed. */
epic_call rank_resolve(const epic_rank *self, const epic_call *call);

epic_status rank_start(epic_rank *self, const epic_call *call, const void *input, void *output, uint64_t now);

/* Handles completions and posts what can follow. The call is over when `busy` is false. */
void rank_progress(epic_rank *self, uint64_t now);

/* Lets each of its connections to other ranks, if it is stuck, look for another path. */
void rank_seek_paths(epic_rank *self);

/* When a call that makes no progress next needs attention. */
uint64_t rank_deadline(const epic_rank *self);

/* When rank_progress() next has work even if nothing completes. */
uint64_t rank_next_work(const epic_rank *self);

/* How long arriving frames can be left waiting without slowing the call. */
uint64_t rank_slack_ns(epic_rank *self);

/* Ends the communicator. The first failure stands. */
void rank_fail(epic_rank *self, epic_status failure, const char *format, ...) __attribute__((format(printf, 3, 4)));

#endif
