#include "soft_host.h"

#include <stdlib.h>

#include "bytes.h"

static soft_host *lay_out(epic_arena *arena, const epic_group *group, uint32_t rank, const epic_options *options,
                          epic_counters *counters)
{
    const epic_member *member = &group->members[rank];
    softrc_settings settings = {member->mac, member->gateway_mac, member->address, options->min_retransmit_ns, counters,
                                group->traffic.traffic_class, group->traffic.link_rate, false};
    epic_queue_spec specs[RANK_MAX_QUEUES];
    soft_host *host = epic_take(arena, 1, sizeof *host);
    softrc *rc = softrc_create(arena, &settings, specs, rank_queue_specs(group, rank, specs));
    epic_rank *self = rank_create(arena, group, rank, options, rc ? softrc_transport(rc) : NULL);
    if (!host)
        return NULL;
    *host = (soft_host){rc, self, arena->used};
    rank_allow_for_resends(self, larger(options->min_retransmit_ns, member->tree.retransmit_ns));
    return host;
}

soft_host *soft_host_create(const epic_group *group, uint32_t rank, const epic_options *options, epic_counters *counters)
{
    epic_arena arena = {0};
    lay_out(&arena, group, rank, options, counters);
    arena = (epic_arena){calloc(1, arena.used), 0};
    return arena.base ? lay_out(&arena, group, rank, options, counters) : NULL;
}

void soft_host_receive(soft_host *host, const uint8_t *frame, size_t length, uint64_t now)
{
    /* A result is nearly always decoded at once, so it is read from the frame. */
    epic_channel *results = &host->rank->tree.channel;
    results->lent = softrc_receive_lending(host->rc, frame, length, now, host->rank->tree.ranks ? results->queue : SOFTRC_NO_QUEUE);
    rank_progress(host->rank, now);
    channel_end_loan(results);
}

size_t soft_host_transmit(soft_host *host, uint8_t *frame, uint64_t now)
{
    rank_progress(host->rank, now);
    return softrc_transmit(host->rc, frame, now);
}

uint64_t soft_host_deadline(const soft_host *host) { return smaller(softrc_deadline(host->rc), rank_next_work(host->rank)); }
