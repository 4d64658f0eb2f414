/* Queue pairs that a process makes on a NIC before it knows their group. epic_open() finds them by their numbers.
 *
 * These functions are null in a library that was built without libibverbs. Any thread may call them. */
#ifndef EPIC_RESERVED_PAIRS_H
#define EPIC_RESERVED_PAIRS_H

#include "network.h"

/* As epic_verbs_create_multipath() and epic_verbs_qpns(). Returns false, and says why in `error`. */
__attribute__((weak)) bool verbs_reserve(uint32_t address, uint32_t ranks, uint32_t paths, uint32_t qpns[WIRE_GROUP_QPNS],
                                         char error[NETWORK_ERROR_SIZE]);

/* Destroys those whose first has this number, unless they have been opened. */
__attribute__((weak)) void verbs_release(uint32_t address, uint32_t first_qpn);

__attribute__((weak)) bool verbs_is_reserved(uint32_t address, uint32_t first_qpn);

/* Opens those that the rank's `epic_member` names. Closing the network destroys them, and so does failing to open it. */
__attribute__((weak)) network_opener verbs_open_reserved;

#endif
