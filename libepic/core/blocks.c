#include "blocks.h"

#include "bytes.h"
#include "call.h"

block_cut blocks_cut(const epic_call *call, const uint8_t *input, uint8_t *output, uint32_t ranks, uint32_t block_length)
{
    uint64_t length = call->count / (epic_scatters(call->kind) ? ranks : 1), blocks = larger(divide_up(length, block_length), 1);
    uint32_t segments = length && (epic_scatters(call->kind) || epic_gathers(call->kind)) ? ranks : 1;
    return (block_cut){call->kind, call->root, epic_size_log(call->type), block_length, length, blocks, blocks * segments, input, output};
}

void blocks_align(block_cut *a, block_cut *b, uint32_t ranks)
{
    a->blocks_per_segment = b->blocks_per_segment = larger(a->blocks_per_segment, b->blocks_per_segment);
    a->blocks = b->blocks = a->blocks_per_segment * ranks;
}

block blocks_locate(const block_cut *cut, uint64_t number, uint32_t rank)
{
    uint32_t segment = (uint32_t)(number / cut->blocks_per_segment);
    uint64_t first = smaller(number % cut->blocks_per_segment * cut->block_length, cut->segment_length);
    block found = {.first = segment * cut->segment_length + first,
                   .count = (uint32_t)smaller(cut->block_length, cut->segment_length - first),
                   .owner = epic_has_root(cut->kind) ? cut->root : segment};
    uint64_t in_segment = first << cut->size_log, in_whole = found.first << cut->size_log;
    if (found.count && (epic_reduces(cut->kind) || found.owner == rank))
        found.input = cut->input + (epic_gathers(cut->kind) ? in_segment : in_whole);
    if (found.count && (!epic_has_one_receiver(cut->kind) || found.owner == rank))
        found.output = cut->output + (epic_scatters(cut->kind) ? in_segment : in_whole);
    return found;
}
