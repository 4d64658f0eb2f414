/* Lets recorded.py watch the ranks. Apart from sim_host.c, which the fuzzer links without the probe's files. */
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
