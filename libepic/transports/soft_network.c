#include "soft_network.h"

#include <stdio.h>

#include "bytes.h"
#include "packet_port.h"

static bool is_quiet(epic_network *network) { return softrc_is_quiet(((soft_network *)network)->host->rc); }

bool soft_network_start(soft_network *self, const epic_group *group, uint32_t rank, const epic_options *options)
{
    epic_options chosen = *options;
    uint64_t planned = larger(group->members[rank].tree.retransmit_ns, group->everyone.retransmit_ns);
    chosen.min_retransmit_ns = port_retransmit_ns(planned, options->min_retransmit_ns);
    if (!(self->host = soft_host_create(group, rank, &chosen, &self->network.counters)))
        return false;
    /* The margin lets the background thread come late, which a lower floor than the default does not. */
    if (self->host->rank->tree.ranks && !chosen.takes_turns && chosen.min_retransmit_ns >= port_retransmit_ns(0, 0))
        softrc_defer_acks(self->host->rc, self->host->rank->tree.channel.queue, chosen.min_retransmit_ns / 8 * 7);
    self->network.rank = self->host->rank;
    self->network.retransmit_ns = chosen.min_retransmit_ns;
    self->network.is_quiet = is_quiet;
    return true;
}

epic_network *soft_network_open(void *context, const epic_group *group, uint32_t rank, const epic_options *options,
                                char error[NETWORK_ERROR_SIZE])
{
    snprintf(error, NETWORK_ERROR_SIZE, "out of memory");
    return (group->local_fabric ? local_network_open : interface_network_open)(context, group, rank, options, error);
}
