#include "processor.h"

#include <stdlib.h>

#include "bytes.h"

epic_processor *processor_create(const processor_config *config, uint64_t min_timeout_ns)
{
    epic_processor *processor = calloc(1, sizeof *processor + config->engine_count * sizeof *processor->engines);
    if (!processor)
        return NULL;
    generator_start(&processor->generator, &config->generator, min_timeout_ns);
    while (processor->engine_count < config->engine_count) {
        epic_engine *engine = engine_create(&config->engines[processor->engine_count], min_timeout_ns, &processor->counters);
        if (!engine) {
            processor_destroy(processor);
            return NULL;
        }
        processor->engines[processor->engine_count++] = engine;
    }
    return processor;
}

void processor_destroy(epic_processor *processor)
{
    for (uint32_t i = 0; processor && i < processor->engine_count; i++)
        free(processor->engines[i]);
    free(processor);
}

uint64_t processor_packets(const epic_processor *processor) { return processor->counters.packets_received; }

void processor_attach(epic_processor *first, epic_processor *other)
{
    other->next = first->next;
    first->next = other;
}

void processor_detach(epic_processor *first, epic_processor *other)
{
    while (first->next != other)
        first = first->next;
    first->next = other->next;
}

void processor_receive(epic_processor *processor, const uint8_t *frame, size_t length, uint64_t now)
{
    generator_receive(&processor->generator, frame, length);
    for (uint32_t i = 0; i < processor->engine_count; i++)
        engine_receive(processor->engines[i], frame, length, now);
    if (processor->next)
        processor_receive(processor->next, frame, length, now);
}

size_t processor_transmit(epic_processor *processor, uint8_t *frame, uint64_t now)
{
    size_t length = generator_transmit(&processor->generator, frame, now);
    for (uint32_t i = 0; !length && i < processor->engine_count; i++) {
        processor->turn = (processor->turn + 1) % processor->engine_count;
        length = softrc_transmit(processor->engines[processor->turn]->rc, frame, now);
    }
    return length || !processor->next ? length : processor_transmit(processor->next, frame, now);
}

uint64_t processor_deadline(const epic_processor *processor)
{
    uint64_t deadline = processor->generator.next_tick;
    for (uint32_t i = 0; i < processor->engine_count; i++)
        deadline = smaller(deadline, softrc_deadline(processor->engines[i]->rc));
    return processor->next ? smaller(deadline, processor_deadline(processor->next)) : deadline;
}
