#include <stdio.h>

#include "bytes.h"
#include "comm_state.h"
#include "reserved_pairs.h"

const comm_report *comm_report_of(const epic_comm *comm) { return &comm->report; }

epic_comm *comm_part(epic_comm *comm, uint32_t index)
{
    if (comm->striped)
        return striped_part(comm->striped, index);
    return index ? NULL : comm;
}

void counters_add(epic_counters *total, const epic_counters *more)
{
    for (size_t at = 0; at < sizeof *total; at += sizeof(uint64_t)) {
        uint64_t sum = load64((const uint8_t *)total + at) + load64((const uint8_t *)more + at);
        memcpy((uint8_t *)total + at, &sum, sizeof sum);
    }
}

static void trade_links(epic_comm *comm, epic_comm *successor)
{
    pthread_mutex_lock(&successor->lock);
    comm_link old = comm->link;
    comm->link = successor->link;
    successor->link = old;
    comm->link.network->rank->timeout_ns = old.network->rank->timeout_ns;
    counters_add(&comm->earlier_counters, &old.network->counters);
    report_set(&comm->report.generation, comm->report.generation + 1);
    pthread_mutex_unlock(&successor->lock);
}

void comm_follow_handover(epic_comm *comm)
{
    const epic_rank *rank = comm->link.network->rank;
    if (!rank->busy && !rank->failure)
        handover_complete(&comm->handover, comm, trade_links);
}

bool comm_offer(epic_comm *part, const epic_group *group, bool takes_turns, char error[NETWORK_ERROR_SIZE])
{
    epic_options options = part->options;
    options.takes_turns = takes_turns;
    epic_comm *successor;
    if (epic_open(group, part->rank, &options, &successor)) {
        snprintf(error, NETWORK_ERROR_SIZE, "%s", epic_error(successor));
        epic_close(successor);
        return false;
    }
    epic_algorithm trial = group->leaders.size ? EPIC_HYBRID_DOUBLING : EPIC_TREE;
    int failure = handover_start(&part->handover, successor, takes_turns ? EPIC_DOUBLING : trial, options.timeout_ns);
    if (failure) {
        snprintf(error, NETWORK_ERROR_SIZE, "cannot start a thread: %s", strerror(failure));
        epic_close(successor);
    }
    return !failure;
}

bool comm_reserve_pairs(uint32_t address, uint32_t ranks, uint32_t paths, uint32_t qpns[WIRE_GROUP_QPNS],
                        char error[NETWORK_ERROR_SIZE])
{
    snprintf(error, NETWORK_ERROR_SIZE, "libepic was built without libibverbs (apt install libibverbs-dev)");
    return verbs_reserve && verbs_reserve(address, ranks, paths, qpns, error);
}

void comm_release_pairs(uint32_t address, uint32_t first_qpn)
{
    if (verbs_release)
        verbs_release(address, first_qpn);
}
