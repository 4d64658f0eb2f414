#define _GNU_SOURCE
#include "ports.h"

#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>

#include "bytes.h"

port_set *ports_open(const uint32_t *numbers, uint32_t count, uint32_t max_frame, uint32_t slots, bool may_send_gso_batches)
{
    port_set *set = calloc(1, sizeof *set);
    if (!set)
        return NULL;
    for (uint32_t i = 0; i < count; i++)
        set->highest = (uint32_t)larger(set->highest, numbers[i]);
    set->numbers = calloc(count + 1, sizeof *set->numbers);
    set->ports = calloc(count + 1, sizeof *set->ports);
    set->readable = calloc(count + 1, sizeof *set->readable);
    set->by_number = calloc(set->highest + 1, sizeof *set->by_number);
    if (!set->numbers || !set->ports || !set->readable || !set->by_number)
        return NULL;
    for (; set->count < count; set->count++) {
        uint32_t i = set->count;
        char name[IF_NAMESIZE];
        snprintf(name, sizeof name, "eth%u", numbers[i]);
        if ((errno = port_open_forwarding(&set->ports[i], name, max_frame, slots)))
            return NULL;
        set->ports[i].sends_gso_batches &= may_send_gso_batches;
        set->numbers[i] = numbers[i];
        set->by_number[numbers[i]] = &set->ports[i];
        set->readable[i] = (struct pollfd){set->ports[i].socket, POLLIN, 0};
    }
    return set;
}

/* As in a real switch, a frame is dropped if its port is missing, down or too small for it. */
void ports_send(void *context, uint32_t number, const uint8_t *frame, size_t length)
{
    port_set *set = context;
    packet_port *port = number <= set->highest ? set->by_number[number] : NULL;
    if (port && length <= port->max_frame) {
        memcpy(port_reserve(port), frame, length);
        port_commit(port, length);
    }
}

void ports_flush(port_set *set)
{
    for (uint32_t i = 0; i < set->count; i++)
        port_flush(&set->ports[i]);
}

bool ports_wait(port_set *set, uint64_t nanoseconds, int control)
{
    set->readable[set->count] = (struct pollfd){control, POLLIN, 0};
    struct timespec limit = {(time_t)(nanoseconds / 1000000000u), (long)(nanoseconds % 1000000000u)};
    /* Failing, as on a signal, only ends the sleep early. */
    ppoll(set->readable, set->count + 1, &limit, NULL);
    for (uint32_t i = 0; i < set->count; i++)
        if (set->readable[i].revents & POLLERR)
            socket_clear_error(set->ports[i].socket);
    return set->readable[set->count].revents;
}
