/* One rank under a switch that only echoes it, as a translated one would if the other ranks gave zeros. */
#ifndef BENCHMARK_ECHO_H
#define BENCHMARK_ECHO_H

#include "epic.h"

/* Makes the call in place. Returns the nanoseconds that the rank itself took, or 0 if the call failed. */
uint64_t echo_call(const epic_group *group, const epic_call *call, void *data);

#endif
