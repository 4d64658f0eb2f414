#include "echo.h"

#include <stdlib.h>
#include <time.h>

#include "soft_host.h"

#define BATCH 16

static uint64_t thread_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

/* The ranks must sit in the ring in their own order. */
static size_t echo(const epic_group *group, const uint8_t *frame, size_t length, uint8_t *answer, echo_work *work)
{
    const epic_member *own = &group->members[0], *next = &group->members[1], *previous = &group->members[group->ranks - 1];
    roce_packet packet;
    if (roce_read(frame, length, &packet) != ROCE_GOOD)
        return 0;
    if (packet.destination == own->tree.peer_address) {
        packet.source = packet.destination;
        packet.qpn = own->tree.qpn;
    } else {
        packet.source = packet.destination == next->address ? previous->address : next->address;
    }
    packet.destination = own->address;
    work->messages += packet.opcode == ROCE_ACKNOWLEDGE ? 0 : 2;
    work->bytes += 2 * packet.length;
    return roce_write(answer, 0, 0, &packet);
}

echo_work echo_call(const epic_group *group, const epic_call *call, void *data)
{
    static uint8_t sent[BATCH][ROCE_MAX_FRAME], answers[BATCH][ROCE_MAX_FRAME];
    size_t lengths[BATCH], count = 0;
    epic_counters counters = {0};
    soft_host *host = soft_host_create(group, 0, &(epic_options){.timeout_ns = UINT32_MAX, .fresh_switches = 1}, &counters);
    echo_work work = {0};
    if (host && !rank_start(host->rank, call, data, data, 0)) {
        do {
            uint64_t before = thread_ns(), start = thread_ns();
            for (size_t i = 0; i < count; i++)
                soft_host_receive(host, answers[i], lengths[i], 0);
            count = 0;
            while (count < BATCH && (lengths[count] = soft_host_transmit(host, sent[count], 0)))
                count++;
            /* Reading this clock is a system call, which takes as long as several messages. */
            work.cpu_ns += thread_ns() - start - (start - before);
            for (size_t i = 0; i < count; i++)
                lengths[i] = echo(group, sent[i], lengths[i], answers[i], &work);
        } while (count);
    }
    bool is_done = host && !host->rank->busy && !host->rank->failure;
    free(host);
    return is_done ? work : (echo_work){0};
}
