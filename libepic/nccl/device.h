/* The one device that NCCL is shown: this process's place on the fabric, as the manager tells it. */
#ifndef EPIC_NCCL_DEVICE_H
#define EPIC_NCCL_DEVICE_H

#include <sys/un.h>

#include "nccl_log.h"

#define MAX_REQUEST_BYTES ((size_t)1 << 30) /* NCCL is told the size of a finished request in an int. */
#define MAX_CONNECTIONS 1024                /* On one address: see claim_numbers() in pairing.c. */

typedef struct nccl_device {
    epic_options options;
    epic_member member;
    epic_circle ring; /* Without its seats. */
    epic_traffic traffic;
    bool uses_verbs;
    char local_fabric[sizeof(struct sockaddr_un)]; /* Empty on a real one. */
} nccl_device;

/* It does not change once device_init() has succeeded. */
extern nccl_device the_device;

/* NCCL calls this for both plugins, and again for each communicator. Only the first success takes time. */
nccl_result device_init(nccl_logger *logger);

/* Refuses any device but the one. */
nccl_result device_check(int device);

/* Joins the group of this job that the number names. Close *comm either way. */
bool device_join(uint64_t number, uint32_t rank, uint32_t ranks, epic_comm **comm, nccl_fault *fault);

/* A number that no other handle or group has, or 0 if the system gives none. */
uint64_t unique_number(void);

nccl_devices device_count;
nccl_get_properties device_properties_v8, device_properties_v9, device_properties_v11, device_properties_v12;

#endif
