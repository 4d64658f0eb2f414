/* The CPU of a simulated host or reducer. It does one thing at a time: it makes a frame, or takes one in. It sends first,
 * and what arrives meanwhile waits in a queue that never overflows. */
#include <stdlib.h>

#include "bytes.h"
#include "sim.h"

#define HEADER_BYTES 62 /* Of a Send with an immediate. */
#define OPCODE_OFFSET 42
#define FRAMES_AHEAD 2  /* Of the link, so that it does not idle while the next is made. */

/* A real host answers a batch of packets with one ACK, so those are part of the cost of a message. */
static void work_on(sim *self, sim_cpu *cpu, const uint8_t *frame, size_t length)
{
    bool is_message = length >= HEADER_BYTES && frame[OPCODE_OFFSET] != ROCE_ACKNOWLEDGE && frame[OPCODE_OFFSET] != ROCE_CNP;
    double cost = is_message ? cpu->message_ps + (double)(length - HEADER_BYTES) * cpu->byte_ps : 0;
    cpu->busy_until = self->now + larger(1, (uint64_t)(cost + 0.5));
}

uint64_t sim_cpu_sends_at(const sim_node *node)
{
    const sim_channel *port = &node->ports[HOST_PORT];
    if (!node->cpu.takes_time || port->free_at == EPIC_NEVER)
        return port->free_at;
    uint64_t ahead = (uint64_t)(FRAMES_AHEAD * (double)smaller(port->mtu, ROCE_MAX_FRAME) * port->ps_per_byte);
    return larger(node->cpu.busy_until, port->free_at - smaller(port->free_at, ahead));
}

void sim_cpu_send(sim *self, sim_node *node, const uint8_t *frame, size_t length)
{
    if (node->cpu.takes_time)
        work_on(self, &node->cpu, frame, length);
    sim_send(self, &node->ports[HOST_PORT], larger(self->now, node->cpu.busy_until), frame, length);
}

void sim_cpu_on_event(sim *self, const lab_event *event, void (*handle)(sim *, const lab_event *))
{
    sim_cpu *cpu = &self->nodes[event->node].cpu;
    if (!cpu->takes_time) {
        handle(self, event);
        return;
    }
    if (event->frame)
        events_add(&cpu->arrived, self->now, event->node, event->port, event->frame, event->length);
    self->events.out_of_memory |= cpu->arrived.out_of_memory;
    if (self->now >= cpu->busy_until) {
        lab_event next = cpu->is_receiving ? events_pop(&cpu->arrived) : (lab_event){.node = event->node};
        handle(self, &next);
        free(next.frame);
        if ((cpu->is_receiving = self->now >= cpu->busy_until && cpu->arrived.count))
            work_on(self, cpu, cpu->arrived.heap->frame, cpu->arrived.heap->length);
    }
    if (self->now < cpu->busy_until)
        sim_wake(self, event->node, cpu->busy_until);
}
