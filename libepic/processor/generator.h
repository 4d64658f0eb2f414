/* The packet generator that augmented mode needs beside a P4 switch. It knows nothing of the protocol's state.
 *
 * P4 has no timers and cannot make a packet out of nothing. So this sends a short tick for each connection now and
 * then, and answers any packet from the switch with a batch of long, blank ones that the switch can fill. */
#ifndef EPIC_GENERATOR_H
#define EPIC_GENERATOR_H

#include <stddef.h>
#include <stdint.h>

#define GENERATOR_BACKLOG 256

typedef struct generator_config {
    uint64_t mac, period_ns;
    uint32_t address, batch, count;
    const uint32_t *qpns;
    /* If not 0, blanks have this size, and PSNs that count up from the request's: a Tofino keeps no place in a batch. */
    uint32_t numbered_bytes;
} generator_config;

typedef struct generator_request {
    uint32_t qpn, psn, goes_back;
} generator_request;

typedef struct epic_generator {
    generator_config config;
    uint64_t period_ns, next_tick;
    uint32_t ticks_due, blanks_sent;
    uint32_t first_request, request_count;
    generator_request requests[GENERATOR_BACKLOG];
} epic_generator;

void generator_start(epic_generator *generator, const generator_config *config, uint64_t min_period_ns);
void generator_receive(epic_generator *generator, const uint8_t *frame, size_t length);

/* Writes the next frame and returns its length; 0 if there is none before `next_tick`. */
size_t generator_transmit(epic_generator *generator, uint8_t *frame, uint64_t now);

#endif
