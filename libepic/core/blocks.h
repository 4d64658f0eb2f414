/* How a call on a tree is cut into blocks, each a packet's worth. */
#ifndef EPIC_BLOCKS_H
#define EPIC_BLOCKS_H

#include <stdbool.h>

#include "task.h"

/* A segment is a rank's part in reduce-scatter and allgather, else everything. */
typedef struct block_cut {
    epic_kind kind;
    uint32_t root, size_log, block_length;
    uint64_t segment_length, blocks_per_segment, blocks;
    const uint8_t *input;
    uint8_t *output;
} block_cut;

/* `input` and `output` are null where this rank gives or gets nothing. */
typedef struct block {
    const uint8_t *input;
    uint8_t *output;
    uint64_t first; /* Its place among the elements of all segments. */
    uint32_t count;
    uint32_t owner; /* The root, or the rank whose part it is. */
} block;

/* An empty call still has one block, in which ranks meet and can be seen to disagree. */
block_cut blocks_cut(const epic_call *call, const uint8_t *input, uint8_t *output, uint32_t ranks, uint32_t block_length);

/* Adds empty blocks to the shorter one's segments, so that blocks with the same number have the same owner. */
void blocks_align(block_cut *a, block_cut *b, uint32_t ranks);

block blocks_locate(const block_cut *cut, uint64_t number, uint32_t rank);

#endif
