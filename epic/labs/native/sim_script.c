/* Lets replay.py hand frames and timeouts to hosts and engines itself, at time 0, before the simulator takes over. */
#include "bytes.h"
#include "sim.h"

/* A node whose link is busy for ever handles its events, but sends nothing by itself. */
void sim_script_receive(sim *self, uint32_t index, const uint8_t *frame, size_t length)
{
    sim_node *node = &self->nodes[index];
    lab_event event = {.node = index, .port = HOST_PORT, .length = (uint16_t)length, .frame = (uint8_t *)frame};
    node->ports[HOST_PORT].free_at = EPIC_NEVER;
    if (node->processor)
        sim_processor_on_event(self, &event);
    else
        sim_host_on_event(self, &event);
    node->ports[HOST_PORT].free_at = 0;
}

bool sim_script_expire(sim *self, uint32_t index, uint32_t qpn)
{
    sim_node *node = &self->nodes[index];
    bool found = node->ranks && softrc_expire(node->ranks->host->rc, qpn);
    for (uint32_t i = 0; node->processor && i < node->processor->engine_count; i++)
        found |= softrc_expire(node->processor->engines[i]->rc, qpn);
    return found;
}

size_t sim_script_transmit(sim *self, uint32_t index, uint8_t *frame)
{
    sim_node *node = &self->nodes[index];
    sim_wake(self, index, 0);
    if (node->processor)
        return processor_transmit(node->processor, frame, 0);
    return node->ranks ? soft_host_transmit(node->ranks->host, frame, 0) : 0;
}
