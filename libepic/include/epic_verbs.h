/* Communicators on a RoCE NIC, through libibverbs. No function here prints or exits.
 *
 * A NIC chooses its own queue-pair numbers, and switches and peers must know them. So a rank makes its queue pairs
 * first, publishes their numbers, and then opens a group that was made with those. */
#ifndef EPIC_VERBS_H
#define EPIC_VERBS_H

#include "epic.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define EPIC_VERBS_QPNS 160

/* The queue pairs of one rank of one group. */
typedef struct epic_verbs epic_verbs;

/* Makes all that a rank of so many may need, on the NIC that has this IPv4 address, in host byte order.
 * On failure *verbs may still be set, so that epic_verbs_error() can say why: destroy it either way. */
epic_status epic_verbs_create(uint32_t address, uint32_t ranks, epic_verbs **verbs);
const char *epic_verbs_error(const epic_verbs *verbs);

/* The same, for a group with flowcells on so many paths. */
epic_status epic_verbs_create_multipath(uint32_t address, uint32_t ranks, uint32_t paths, epic_verbs **verbs);

/* What belongs in this rank's `epic_member.qpns`. An index that has no queue pair gets 0. */
void epic_verbs_qpns(const epic_verbs *verbs, uint32_t qpns[EPIC_VERBS_QPNS]);

/* Like epic_open(). The queue pairs serve one communicator, once. */
epic_status epic_verbs_open(epic_verbs *verbs, const epic_group *group, uint32_t rank, const epic_options *options,
                            epic_comm **comm);

/* After epic_close(). */
void epic_verbs_destroy(epic_verbs *verbs);

/* As at the end of epic.h. */
epic_status epic_verbs_open_sized(epic_verbs *verbs, const epic_group *group, uint32_t rank, const epic_options *options,
                                  epic_comm **comm, const epic_sizes *sizes);

#ifndef EPIC_WITHOUT_SIZES
#define epic_verbs_open epic_verbs_open_inline
static inline epic_status epic_verbs_open(epic_verbs *verbs, const epic_group *group, uint32_t rank,
                                          const epic_options *options, epic_comm **comm)
{
    return epic_verbs_open_sized(verbs, group, rank, options, comm, &epic_own_sizes);
}
#endif

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
