/* Lets recorded.py watch the simulator's ranks, and make things go wrong at a moment of its choosing. */
#include "bytes.h"
#include "probe_file.h"
#include "sim.h"

/* The caller lets go of the probe. */
epic_probe *sim_record(sim_rank *rank, const char *directory)
{
    rank->probe = probe_file_open(directory, rank->host->rank, &rank->counters);
    if (rank->probe)
        rank->probe->page->header.job_rank = PROBE_UNKNOWN; /* This one process is every rank. */
    return rank->probe;
}

uint64_t sim_now(const sim *self) { return self->now; }

void sim_advance(sim *self, uint64_t picoseconds)
{
    uint64_t end = self->now + picoseconds;
    sim_run_until(self, end);
    self->now = end;
}

void sim_stop_host(sim *self, uint32_t node) { self->nodes[node].is_stopped = true; }
void sim_set_rate(sim *self, uint32_t node, uint32_t port, double rate) { self->nodes[node].ports[port].ps_per_byte = 8e12 / rate; }
