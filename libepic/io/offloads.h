/* What a Linux interface does for its senders. */
#ifndef EPIC_OFFLOADS_H
#define EPIC_OFFLOADS_H

#include <stdbool.h>

/* Packet sockets send and receive GSO batches from Linux 6.2 on. */
bool kernel_has_gso_batches(void);

/* Whether `ethtool -k` shows tx-udp-segmentation and tx-checksumming on. Any socket of its namespace will do. */
bool interface_takes_gso_batches(int socket, const char *interface);

#endif
