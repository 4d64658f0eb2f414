#include "rounds.h"

#include "bytes.h"
#include "call.h"

static const host_round idle = {.takes_from = NO_LINK, .sends_to = NO_LINK};

static void cover(host_round *next, uint64_t first, uint64_t count, uint64_t end)
{
    next->first = smaller(first, end);
    next->count = smaller(count, end - next->first);
}

/* A slice of the data is cut into a chunk for each position. Each goes round once to be reduced, and once more finished. */
static bool ring_allreduce(const round_setting *setting, uint64_t number, host_round *next)
{
    uint64_t positions = setting->ring->size, steps = 2 * positions - 1, step = number % steps;
    uint64_t start = number / steps * positions * setting->chunk;
    if (start >= setting->total)
        return false;
    uint64_t chunk = smaller(setting->chunk, divide_up(setting->total - start, positions));
    cover(next, start + (setting->position + 2 * positions - step) % positions * chunk, chunk, setting->total);
    next->takes_input = step < positions;
    next->takes_from = step ? link_behind(0) : NO_LINK;
    next->takes_finished = step >= positions;
    next->finishes = next->sends_finished = step >= positions - 1;
    next->sends_to = step + 1 < steps ? link_ahead(0) : NO_LINK;
    return true;
}

/* Each rank's part goes round once: from its owner in allgather, and to its owner in reduce-scatter. */
static bool ring_parts(const round_setting *setting, uint64_t number, host_round *next)
{
    uint64_t positions = setting->ring->size, step = number % positions, part = setting->total / positions;
    uint64_t start = number / positions * setting->chunk;
    bool gathers = epic_gathers(setting->kind);
    uint64_t owner = setting->ring->seats[(setting->position + positions - step - !gathers) % positions].rank;
    cover(next, owner * part + start, setting->chunk, (owner + 1) * part);
    next->takes_input = !gathers || !step;
    next->takes_from = step ? link_behind(0) : NO_LINK;
    next->finishes = gathers || step + 1 == positions;
    next->sends_to = step + 1 < positions ? link_ahead(0) : NO_LINK;
    return start < part;
}

/* Everything flows along the ring once: from the root in broadcast, and to the root in reduce. */
static bool ring_chain(const round_setting *setting, uint64_t number, host_round *next)
{
    uint32_t positions = setting->ring->size;
    bool reduces = epic_ends_at_root(setting->kind);
    uint32_t place = (setting->position + positions - setting->root_position - reduces) % positions;
    next->count = setting->total;
    next->takes_input = reduces || !place;
    next->takes_from = place ? link_behind(0) : NO_LINK;
    next->finishes = !reduces || place + 1 == positions;
    next->sends_to = place + 1 < positions ? link_ahead(0) : NO_LINK;
    return !number;
}

bool ring_round(const round_setting *setting, uint64_t number, host_round *next)
{
    *next = idle;
    if (setting->kind == EPIC_ALLREDUCE)
        return ring_allreduce(setting, number, next);
    if (epic_has_root(setting->kind))
        return ring_chain(setting, number, next);
    return ring_parts(setting, number, next);
}

/* Every collective as an allreduce, in which ranks give zeros where they have no input. Positions beyond the largest
 * power of two hand their input to a partner first, and get the result from it last. */
bool doubling_round(const round_setting *setting, uint64_t number, host_round *next)
{
    uint32_t position = setting->position, levels = 31 - (uint32_t)__builtin_clz(setting->ring->size), core = 1u << levels;
    uint64_t steps = position >= core ? 2 : 2 * levels + 2, step = number % steps, start = number / steps * setting->chunk;
    int partner = position + core < setting->ring->size ? link_ahead(levels) : NO_LINK;
    *next = idle;
    cover(next, start, setting->chunk, setting->total);
    next->takes_input = !step;
    next->finishes = step + 1 == steps;
    if (position >= core) {
        *(step ? &next->takes_from : &next->sends_to) = link_behind(levels);
    } else {
        unsigned level = step ? (unsigned)(step - 1) / 2 : 0;
        int link = !step || next->finishes ? partner : position >> level & 1 ? link_behind(level) : link_ahead(level);
        next->takes_kept = step;
        next->keeps = step % 2 == 0;
        *(next->keeps ? &next->takes_from : &next->sends_to) = link;
    }
    return !start || start < setting->total;
}
