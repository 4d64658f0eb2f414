/* The rules that an observer checks at each node, from the frames that go in and out. They know no register layout. */
#ifndef VERIFY_RULES_H
#define VERIFY_RULES_H

#include "node.h"

/* After each input, with the frame that came or NONE. Nothing may be acknowledged, or retired, before it is safe. */
void rules_observe(node *self, uint32_t frame);

/* Asks a P4 switch, in this state, for every packet that a peer may still need. It leaves the node in any state. */
void rules_probe_slots(node *self, uint32_t snapshot);

#endif
