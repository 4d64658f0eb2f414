/* Lets recorded.py watch the simulator's ranks, and make things go wrong at a moment of its choosing. */
#include "bytes.h"
#include "probe_file.h"
#include "sim.h"

epic_probe *sim_record(sim_rank *rank, const char *directory)
{
    rank->probe = probe_file_open(directory, rank->host->rank, &rank->counters);
    if (rank->probe)
        rank->probe->page->header.job_rank = PROBE_UNKNOWN; /* This one process is every rank. */
    return rank->probe;
}

void sim_advance(sim *self, uint64_t picoseconds)
{
    uint64_t end = self->now + picoseconds;
    sim_run_until(self, end);
    self->now = end;
}
