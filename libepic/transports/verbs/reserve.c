/* Holds queue pairs from when a rank publishes their numbers until epic_open() asks for them. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "nic.h"
#include "reserved_pairs.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static epic_verbs *reserved;

/* The link that points to them, or else the list's end. A forked child cannot use those of its parent. */
static epic_verbs **find(uint32_t address, uint32_t first_qpn)
{
    epic_verbs **link = &reserved;
    while (*link && ((*link)->owner != getpid() || (*link)->address != address || (*link)->pairs[0]->qp_num != first_qpn))
        link = &(*link)->next_reserved;
    return link;
}

static epic_verbs *take(uint32_t address, uint32_t first_qpn)
{
    pthread_mutex_lock(&lock);
    epic_verbs **link = find(address, first_qpn), *nic = *link;
    if (nic)
        *link = nic->next_reserved;
    pthread_mutex_unlock(&lock);
    return nic;
}

bool verbs_reserve(uint32_t address, uint32_t ranks, uint32_t paths, uint32_t qpns[WIRE_GROUP_QPNS],
                   char error[NETWORK_ERROR_SIZE])
{
    epic_verbs *nic;
    if (epic_verbs_create_multipath(address, ranks, paths, &nic)) {
        snprintf(error, NETWORK_ERROR_SIZE, "%s", epic_verbs_error(nic));
        epic_verbs_destroy(nic);
        return false;
    }
    epic_verbs_qpns(nic, qpns);
    pthread_mutex_lock(&lock);
    nic->next_reserved = reserved;
    reserved = nic;
    pthread_mutex_unlock(&lock);
    return true;
}

void verbs_release(uint32_t address, uint32_t first_qpn) { epic_verbs_destroy(take(address, first_qpn)); }

bool verbs_is_reserved(uint32_t address, uint32_t first_qpn)
{
    pthread_mutex_lock(&lock);
    bool is_reserved = *find(address, first_qpn);
    pthread_mutex_unlock(&lock);
    return is_reserved;
}

epic_network *verbs_open_reserved(void *context, const epic_group *group, uint32_t rank, const epic_options *options,
                                  char error[NETWORK_ERROR_SIZE])
{
    (void)context;
    const epic_member *member = &group->members[rank];
    epic_verbs *nic = member->qpn_count ? take(member->address, member->qpns[0]) : NULL;
    if (!nic) {
        snprintf(error, NETWORK_ERROR_SIZE, "this process has not reserved the queue pairs of rank %u, or has used them", rank);
        return NULL;
    }
    epic_network *network = verbs_network_open(nic, group, rank, options, error);
    if (network)
        nic->ends_with_network = true;
    else
        epic_verbs_destroy(nic);
    return network;
}
