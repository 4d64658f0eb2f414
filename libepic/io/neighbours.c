#include "neighbours.h"

#include "bytes.h"

#define DESTINATION_OFFSET 30
#define QUESTION_INTERVAL_NS 5000000u

void neighbours_address(neighbours *self, const host_interface *interface, uint8_t *frame, uint64_t now)
{
    uint32_t address = load_be32(frame + DESTINATION_OFFSET);
    if (!self->subnet_mask || (address ^ interface->address) & self->subnet_mask)
        return;
    neighbour *peer = &self->slots[address % NEIGHBOUR_SLOTS];
    if (peer->address != address)
        *peer = (neighbour){.address = address};
    if (!peer->mac && now >= peer->next_question_ns) {
        peer->mac = interface_ask(interface, address);
        peer->next_question_ns = now + QUESTION_INTERVAL_NS;
    }
    if (peer->mac) {
        store_be16(frame, (uint16_t)(peer->mac >> 32));
        store_be32(frame + 2, (uint32_t)peer->mac);
    }
}
