#include "alltoall.h"

#include "bytes.h"
#include "call.h"

/* The fewest powers of two, each ahead or behind, that add up to the distance: its non-adjacent form. */
static void find_hops(alltoall_job *job)
{
    uint32_t size = job->ring->ring->size;
    int rest = 2 * job->distance <= size ? (int)job->distance : (int)job->distance - (int)size;
    job->hops = 0;
    for (unsigned level = 0; rest; level++, rest /= 2) {
        if (rest % 2 == 0)
            continue;
        bool goes_ahead = (rest & 3) == 1;
        job->links[job->hops++] = (uint8_t)(goes_ahead ? link_ahead(level) : link_behind(level));
        rest -= goes_ahead ? 1 : -1;
    }
}

/* Returns where a rank's part starts, in bytes. */
static uint64_t find_part(const alltoall_job *job, const uint64_t *counts, uint32_t rank, uint64_t *size)
{
    const epic_call *call = &job->task.call;
    uint64_t count = counts ? counts[rank] : call->count / job->ring->ring->size, start = counts ? 0 : count * rank;
    for (uint32_t before = 0; counts && before < rank; before++)
        start += counts[before];
    *size = count << epic_size_log(call->type);
    return start << epic_size_log(call->type);
}

static void begin_distance(alltoall_job *job)
{
    const epic_circle *ring = job->ring->ring;
    uint32_t position = job->ring->position, target = ring->seats[(position + job->distance) % ring->size].rank;
    job->source = ring->seats[(position + ring->size - job->distance) % ring->size].rank;
    uint64_t given_from = find_part(job, job->task.call.input_counts, target, &job->to_give);
    uint64_t got_from = find_part(job, job->task.call.output_counts, job->source, &job->to_get);
    job->giving = job->to_give ? job->task.input + given_from : NULL;
    job->getting = job->to_get ? job->task.output + got_from : NULL;
    job->got = job->ended = 0;
    find_hops(job);
}

static void take(alltoall_job *job, const uint8_t *data, uint64_t size)
{
    if (size && job->got + size <= job->to_get)
        memcpy(job->getting + job->got, data, size);
    job->got += size;
}

static void end_distance(alltoall_job *job)
{
    if (job->got != job->to_get && !job->has_misfit) {
        job->has_misfit = true;
        job->misfit_source = job->source;
        job->misfit_expected = job->to_get;
        job->misfit_got = job->got;
    }
    if (++job->distance < job->ring->ring->size)
        begin_distance(job);
}

void alltoall_start(alltoall_job *job, ring_rank *ring, const epic_task *task)
{
    memset(job, 0, sizeof *job);
    job->ring = ring;
    job->task = *task;
    job->task.check |= !task->check; /* Flowcells keep 0 for themselves. */
    begin_distance(job);
    take(job, job->giving, job->to_give);
    end_distance(job);
}

/* Moves one packet into a hop, or after the last into the output, if it can. A part ends with a packet that is not
 * full, so a rank need not know the size of what it passes on. */
static bool move_packet(alltoall_job *job, uint32_t hop)
{
    epic_channel *from = hop ? &job->ring->links[job->links[hop - 1] ^ 1].channel : NULL;
    epic_channel *to = hop < job->hops ? &job->ring->links[job->links[hop]].channel : NULL;
    const channel_message *taken = from ? channel_peek(from) : NULL;
    if (job->ended >> hop & 1 || (from && !taken) || (to && !channel_room(to)))
        return false;
    uint32_t mtu = job->ring->ring->mtu;
    if (taken && (taken->immediate != job->task.check || taken->length > mtu))
        return false; /* It stays, until the side channel says what its sender called. */
    const uint8_t *data = taken ? taken->data : job->giving;
    uint32_t size = taken ? taken->length : (uint32_t)smaller(mtu, job->to_give);
    if (!to)
        take(job, data, size);
    else if (size)
        memcpy(channel_room(to), data, size);
    if (to)
        channel_send(to, size, job->task.check);
    if (from) {
        channel_release(from);
    } else if (size) {
        job->giving += size;
        job->to_give -= size;
    }
    job->ended |= (uint32_t)(size < mtu) << hop;
    return true;
}

task_state alltoall_advance(alltoall_job *job)
{
    while (job->distance < job->ring->ring->size) {
        for (uint32_t hop = 0; hop <= job->hops; hop++)
            while (move_packet(job, hop)) {}
        if (job->ended + 1 != 2u << job->hops)
            return TASK_WAITING;
        end_distance(job);
    }
    return ring_has_backlog(job->ring) ? TASK_WAITING : TASK_DONE;
}
