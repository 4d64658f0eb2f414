#include "generator.h"

#include "bytes.h"
#include "roce.h"
#include "step.h"

enum { FIRST_BLANK = 1, LAST_BLANK }; /* As in templates/p4/tna/state.p4.j2. */

void generator_start(epic_generator *generator, const generator_config *config, uint64_t min_period_ns)
{
    *generator = (epic_generator){.config = *config, .period_ns = larger(config->period_ns, min_period_ns)};
    generator->next_tick = config->count ? generator->period_ns : EPIC_NEVER;
}

/* A request that finds no room is lost, which the next ticks repair. */
void generator_receive(epic_generator *generator, const uint8_t *frame, size_t length)
{
    roce_packet packet;
    if (!generator->config.count || roce_read(frame, length, &packet) != ROCE_GOOD)
        return;
    for (uint32_t i = 0; i < generator->config.count && generator->request_count < GENERATOR_BACKLOG; i++)
        if (generator->config.qpns[i] == packet.qpn)
            generator->requests[(generator->first_request + generator->request_count++) % GENERATOR_BACKLOG] =
                (generator_request){packet.qpn, packet.psn, packet.syndrome == ROCE_NAK_SEQUENCE};
}

static size_t write_frame(const generator_config *config, uint8_t *frame, uint32_t qpn, uint32_t size, uint32_t psn,
                          uint32_t check)
{
    static const uint8_t blank[WIRE_MAX_PAYLOAD];
    roce_packet packet = {.source = config->address, .destination = config->address, .source_port = 0xC000,
                          .opcode = ROCE_SEND + ROCE_ONLY_IMMEDIATE, .qpn = qpn, .psn = psn,
                          .immediate = step_pack(&(step_header){.size = size, .check = check}), .payload = blank,
                          .length = size};
    return roce_write(frame, config->mac, config->mac, &packet);
}

size_t generator_transmit(epic_generator *generator, uint8_t *frame, uint64_t now)
{
    const generator_config *config = &generator->config;
    if (now >= generator->next_tick) {
        generator->next_tick = now + generator->period_ns;
        generator->ticks_due = config->count;
    }
    if (generator->ticks_due)
        return write_frame(config, frame, config->qpns[--generator->ticks_due], 0, 0, 0);
    if (!generator->request_count)
        return 0;
    generator_request request = generator->requests[generator->first_request];
    uint32_t before = generator->blanks_sent++, following = config->batch - generator->blanks_sent;
    if (!following) {
        generator->blanks_sent = 0;
        generator->requests[generator->first_request] = (generator_request){0};
        generator->first_request = --generator->request_count ? (generator->first_request + 1) % GENERATOR_BACKLOG : 0;
    }
    if (!config->numbered_bytes) /* A blank's PSN then counts those that follow it. */
        return write_frame(config, frame, request.qpn, WIRE_MAX_PAYLOAD, following, 0);
    uint32_t psn = (request.psn + before) & ROCE_PSN_MASK;
    if (!following)
        return write_frame(config, frame, request.qpn, 0, psn, LAST_BLANK);
    return write_frame(config, frame, request.qpn, config->numbered_bytes, psn, !before && request.goes_back ? FIRST_BLANK : 0);
}
