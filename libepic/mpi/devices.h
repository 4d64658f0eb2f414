/* Telling a GPU's memory from the host's, by asking CUDA's driver. */
#ifndef EPIC_DEVICES_H
#define EPIC_DEVICES_H

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Returns whether this machine has the driver. It is loaded, since the program may load it later, but not initialized. */
bool devices_open(void);

bool devices_hold(uintptr_t address);

#pragma GCC visibility pop

#endif
