#include "echo.h"

#include <stdlib.h>

#include "packet_port.h"
#include "soft_host.h"

#define BATCH 16

static size_t echo(const epic_member *member, const uint8_t *frame, size_t length, uint8_t *answer)
{
    roce_packet packet;
    if (roce_read(frame, length, &packet) != ROCE_GOOD)
        return 0;
    packet.source = packet.destination;
    packet.destination = member->address;
    packet.qpn = member->tree.qpn;
    return roce_write(answer, 0, 0, &packet);
}

uint64_t echo_call(const epic_group *group, const epic_call *call, void *data)
{
    static uint8_t sent[BATCH][ROCE_MAX_FRAME], answers[BATCH][ROCE_MAX_FRAME];
    size_t lengths[BATCH], count = 0;
    epic_counters counters = {0};
    soft_host *host = soft_host_create(group, 0, &(epic_options){.timeout_ns = UINT32_MAX, .fresh_switches = 1}, &counters);
    uint64_t own_ns = 0;
    if (host && !rank_start(host->rank, call, data, data, 0)) {
        do {
            uint64_t start = monotonic_ns();
            for (size_t i = 0; i < count; i++)
                soft_host_receive(host, answers[i], lengths[i], 0);
            count = 0;
            while (count < BATCH && (lengths[count] = soft_host_transmit(host, sent[count], 0)))
                count++;
            own_ns += monotonic_ns() - start;
            for (size_t i = 0; i < count; i++)
                lengths[i] = echo(&group->members[0], sent[i], lengths[i], answers[i]);
        } while (count);
    }
    own_ns = host && !host->rank->busy && !host->rank->failure ? own_ns : 0;
    free(host);
    return own_ns;
}
