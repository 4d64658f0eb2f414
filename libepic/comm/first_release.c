/* The symbols of programs that were built before epic.h passed the sizes of its structs. */
#define EPIC_WITHOUT_SIZES
#include "network.h"

#define UP_TO(type, last) (offsetof(type, last) + sizeof(((type *)0)->last))
#define GROWTH(type, last) (sizeof(type) - UP_TO(type, last))

const epic_sizes first_sizes = {
    .options = UP_TO(epic_options, fallback_ns), .call = UP_TO(epic_call, count), .counters = UP_TO(epic_counters, rate_cuts),
    .circle = UP_TO(epic_circle, seats), .seat = UP_TO(epic_seat, source_port), .rule = UP_TO(epic_rule, up_to),
    .connection = UP_TO(epic_connection, retransmit_ns), .traffic = UP_TO(epic_traffic, link_rate),
    .member = UP_TO(epic_member, qpns) - GROWTH(epic_connection, retransmit_ns),
    .group = UP_TO(epic_group, traffic) - 2 * GROWTH(epic_circle, seats) - GROWTH(epic_traffic, link_rate),
};

epic_status epic_connect(uint32_t rank, uint32_t ranks, const epic_options *options, epic_comm **comm)
{
    return epic_connect_sized(rank, ranks, options, comm, &first_sizes);
}

epic_status epic_connect_subgroup(const char *name, uint32_t job_rank, uint32_t rank, uint32_t ranks,
                                  const epic_options *options, epic_comm **comm)
{
    return epic_connect_subgroup_sized(name, job_rank, rank, ranks, options, comm, &first_sizes);
}

epic_status epic_open(const epic_group *group, uint32_t rank, const epic_options *options, epic_comm **comm)
{
    return epic_open_sized(group, rank, options, comm, &first_sizes);
}

epic_status epic_execute(epic_comm *comm, const epic_call *call, const void *input, void *output)
{
    return epic_execute_sized(comm, call, input, output, first_sizes.call);
}

epic_status epic_start(epic_comm *comm, const epic_call *call, const void *input, void *output)
{
    return epic_start_sized(comm, call, input, output, first_sizes.call);
}

epic_algorithm epic_algorithm_for(epic_comm *comm, const epic_call *call)
{
    return epic_algorithm_for_sized(comm, call, first_sizes.call);
}

void epic_read_counters(epic_comm *comm, epic_counters *counters)
{
    epic_read_counters_sized(comm, counters, first_sizes.counters);
}
