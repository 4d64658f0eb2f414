/* What flow_times.py asks of flows.c. */
#include "sim.h"

typedef struct flow {
    uint32_t source, destination, source_address, destination_address, source_port;
    uint64_t bytes, start_ps, finish_ps;
} flow;

typedef struct flow_settings {
    epic_traffic traffic;
    uint32_t mtu, window;
    uint64_t retransmit_ns;
    bool reorders; /* Receivers put packets back in order, at no cost. */
} flow_settings;

bool flows_run(sim *lab, const flow_settings *settings, flow *all, uint32_t count, uint64_t end_ps, epic_counters *counters);
