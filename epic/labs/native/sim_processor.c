/* A simulated processor, beside a switch or as a reducer. */
#include "bytes.h"
#include "sim.h"

#define IDLE_TICKS_BEFORE_SLOWING 8

bool sim_add_processor(sim *self, uint32_t index, uint32_t switch_index, const processor_config *config, uint64_t min_retransmit_ns)
{
    sim_node *node = &self->nodes[index];
    self->nodes[switch_index].processor_node = node;
    return (node->processor = processor_create(config, min_retransmit_ns));
}

/* Ticking at full rate through a rank's minutes of delay would take the simulator hours. So when nothing has come
 * in from the network for a while, ticks thin out in proportion, and the next frame brings them back. */
void sim_processor_note_traffic(sim *self, sim_node *node)
{
    epic_generator *generator = &node->processor->generator;
    node->last_traffic = self->now;
    if (generator->next_tick != EPIC_NEVER) {
        generator->next_tick = smaller(generator->next_tick, self->now / PS_PER_NS + generator->period_ns);
        sim_wake(self, (uint32_t)(node - self->nodes), generator->next_tick * PS_PER_NS);
    }
}

void sim_processor_on_event(sim *self, const lab_event *event)
{
    sim_node *node = &self->nodes[event->node];
    epic_generator *generator = &node->processor->generator;
    uint64_t now = self->now / PS_PER_NS;
    if (node->is_stopped)
        return;
    if (event->frame)
        processor_receive(node->processor, event->frame, event->length, now);
    if (sim_cpu_sends_at(node) <= self->now) {
        uint8_t frame[ROCE_MAX_FRAME];
        bool ticks = now >= generator->next_tick;
        size_t length = processor_transmit(node->processor, frame, now);
        if (length)
            sim_cpu_send(self, node, frame, length);
        if (ticks)
            generator->next_tick = larger(generator->next_tick, now + (now - node->last_traffic / PS_PER_NS) / IDLE_TICKS_BEFORE_SLOWING);
    }
    uint64_t deadline = processor_deadline(node->processor), sends_at = sim_cpu_sends_at(node);
    if (sends_at > self->now)
        sim_wake(self, event->node, sends_at);
    else if (deadline < EPIC_NEVER / PS_PER_NS)
        sim_wake(self, event->node, deadline * PS_PER_NS);
}
