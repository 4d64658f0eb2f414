/* A compiled plan as the harness needs it. scenes.py writes the instances. */
#ifndef FUZZ_SCENE_H
#define FUZZ_SCENE_H

#include "sim.h"

typedef struct scene_node {
    p4_switch *(*create_switch)(void); /* With its entries installed. */
    const processor_config *processor;
    uint32_t processor_of;
    void *first_registers; /* These two are the harness's. */
    p4_switch *sw;
} scene_node;

typedef struct scene {
    scene_node *nodes;
    uint32_t node_count;
    const sim_link *links;
    uint32_t link_count;
    const epic_group *group;
    const uint32_t *rank_nodes;
} scene;

extern const scene scenes[];
extern const uint32_t scene_count;
extern const bool targets_switches; /* Or else hosts and processors. */

#endif
