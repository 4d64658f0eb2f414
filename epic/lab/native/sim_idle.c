#include "sim.h"

/* Whether nothing more can happen, whatever calls are unfinished. */
bool sim_is_idle(const sim *self) { return !self->events.count; }
