/* A call of a group whose ranks share servers, or that has several stripes, as calls between its servers.
 *
 * A rank's buffer is a table with a row for each part, or with one row. A round takes some of its columns, and each
 * stripe a slice of those. This file only computes and copies. */
#ifndef EPIC_STRIPING_H
#define EPIC_STRIPING_H

#include <stdbool.h>

#include "epic.h"
#include "tables.h"

/* What a round may take of one rank's input, and of the results that its server shares. */
#define STRIPING_ROUND_BYTES 67108864

typedef struct striping {
    const epic_group *group;
    epic_call call, carried; /* The second goes between servers, once it has a count. */
    uint32_t servers, places;  /* A server has a place for each rank of the fullest one. */
    uint32_t input_rows, slices;
    uint64_t columns, round_columns; /* The second is 0 if not even one fits a round. */
} striping;

typedef struct column_range {
    uint64_t first, count;
} column_range;

/* The ranks on one server, in order. */
typedef struct rank_list {
    uint32_t count, ranks[WIRE_MAX_RANKS_PER_HOST];
} rank_list;

/* Why a group's servers or stripes cannot be used, or null. */
const char *striping_group_fault(const epic_group *group, uint32_t rank);

uint32_t striping_servers(const epic_group *group);
rank_list striping_ranks_on(const epic_group *group, uint32_t server);

/* How many ranks come before this one on its server. */
uint32_t striping_place(const epic_group *group, uint32_t rank);

/* The call must be normalized and without fault, and have neither uneven parts nor an allgather beside it. */
void striping_plan(striping *self, const epic_group *group, const epic_call *call);

/* The round that starts at this column. A call without columns still has one. */
column_range striping_round(const striping *self, uint64_t first);
column_range striping_slice(const striping *self, column_range round, uint32_t slice);

/* The rank of a server that works on a slice. On a lone server, which has no stripes, each rank has one. */
uint32_t striping_driver(const epic_group *group, uint32_t slice, uint32_t server);

epic_call striping_call(const striping *self, uint64_t columns);
uint64_t striping_sent_bytes(const striping *self, uint64_t columns);
uint64_t striping_received_bytes(const striping *self, uint64_t columns);

/* Whether a stripe's call can work on its columns of the rank's own buffers. */
bool striping_is_direct(const striping *self);

/* Makes what a server sends of so many columns. `inputs` has, for each of its ranks, where they start in the first
 * row; rows are `stride` elements apart. On a lone server, that is also what it receives. */
void striping_pack(const striping *self, uint32_t server, uint64_t columns, const uint8_t *const *inputs, uint64_t stride,
                   uint8_t *sent);

/* Turns what a server received into elements of the call's own type, in place. */
void striping_finish(const striping *self, uint64_t columns, uint8_t *received);

/* Copies a rank's share of that to its columns of the rank's whole output. */
void striping_unpack(const striping *self, uint32_t rank, column_range slice, const uint8_t *received, uint8_t *output);

#endif
