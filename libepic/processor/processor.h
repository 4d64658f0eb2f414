/* Everything behind a switch's processor port: the engines of its terminated trees, or its packet generator. */
#ifndef EPIC_PROCESSOR_H
#define EPIC_PROCESSOR_H

#include "engine.h"
#include "generator.h"

typedef struct processor_config {
    generator_config generator;
    uint32_t engine_count;
    const engine_config *engines;
} processor_config;

typedef struct epic_processor {
    epic_generator generator;
    epic_counters counters;
    struct epic_processor *next; /* A manager adds one for each group. The functions below serve them all. */
    uint32_t engine_count, turn;
    epic_engine *engines[];
} epic_processor;

/* Returns null if memory ran out. The config must outlive it. */
epic_processor *processor_create(const processor_config *config, uint64_t min_timeout_ns);
void processor_destroy(epic_processor *processor);

uint64_t processor_packets(const epic_processor *processor);
void processor_attach(epic_processor *first, epic_processor *other);
void processor_detach(epic_processor *first, epic_processor *other);

/* As for a soft_host. */
void processor_receive(epic_processor *processor, const uint8_t *frame, size_t length, uint64_t now);
size_t processor_transmit(epic_processor *processor, uint8_t *frame, uint64_t now);
uint64_t processor_deadline(const epic_processor *processor);

#endif
