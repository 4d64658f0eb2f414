/* What the kernel knows of the interface that has an address. Addresses are IPv4, in host byte order. */
#ifndef EPIC_INTERFACE_H
#define EPIC_INTERFACE_H

#include <net/if.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A VLAN's interface is one like any other: the kernel tags what is sent on it, and untags what arrives. */
typedef struct host_interface {
    char name[IF_NAMESIZE];
    uint32_t index, address;
    uint64_t mac;
} host_interface;

/* These need no privilege. On failure they say why in `error`, which calls the address that of `owner`. */
bool interface_find(host_interface *found, uint32_t address, const char *owner, char *error, size_t error_size);

/* The MAC of the next hop from the interface toward an address. The kernel asks by ARP unless it knows already. */
bool interface_resolve(const host_interface *interface, uint32_t toward, uint64_t timeout_ns, uint64_t *mac, char *error,
                       size_t error_size);

/* The MAC of an address on the interface's own link, or 0 if the kernel has only now been made to ask. It never waits. */
uint64_t interface_ask(const host_interface *interface, uint32_t address);

#endif
