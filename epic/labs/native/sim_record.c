/* Lets recorded.py watch the ranks and the ports. Apart from sim_host.c, which the fuzzer links without the probe's files. */
#include "bytes.h"
#include "probe_file.h"
#include "sim.h"

epic_probe *sim_record(sim_rank *rank, const char *directory)
{
    rank->probe = probe_file_open(directory, rank->core, &rank->counters);
    if (rank->probe)
        rank->probe->page->header.job_rank = PROBE_UNKNOWN; /* This one process is every rank. */
    return rank->probe;
}

/* A frame enters its link as soon as its turn is known, and then waits among the events. It is in the queue if the port
 * begins to send it later than the pipeline alone would make it, and has been transmitted when that is over. */
void sim_count_ports(const sim *self, uint32_t index, uint32_t cell_bytes, sim_port_counts *counts)
{
    const sim_node *node = &self->nodes[index];
    uint64_t ready = self->now + self->settings.switch_latency_ps + node->sw->delay_ps;
    for (uint32_t port = 0; port < node->port_count; port++) {
        const sim_channel *channel = &node->ports[port];
        counts[port] = (sim_port_counts){channel->frames_entered, channel->frames_received, channel->frames_dropped,
                                         (channel->waiting_bytes + cell_bytes - 1) / cell_bytes};
    }
    for (const lab_event *event = self->events.heap; event < self->events.heap + self->events.count; event++) {
        const faulty_link *back = event->frame ? &self->nodes[event->node].ports[event->port].link : NULL;
        if (!back || back->node != index)
            continue;
        const sim_channel *channel = &node->ports[back->port];
        uint64_t over = event->time - channel->delay_ps;
        if (over > self->now && counts[back->port].transmitted)
            counts[back->port].transmitted--;
        if (over > ready + (uint64_t)(event->length * channel->ps_per_byte))
            counts[back->port].queued_cells += (event->length + cell_bytes - 1) / cell_bytes;
    }
}
