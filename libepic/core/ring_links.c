/* A rank's connections to the other positions of a ring. */
#include "bytes.h"
#include "ring.h"

#define NEIGHBOUR_LINKS 2

uint32_t ring_position_of(const epic_circle *ring, uint32_t rank)
{
    uint32_t position = 0;
    while (position < ring->size && ring->seats[position].rank != rank)
        position++;
    return position;
}

uint32_t ring_window(const epic_circle *ring, unsigned level)
{
    return level ? (uint32_t)smaller(ring->window, WIRE_FAR_WINDOW) : ring->window;
}

static uint32_t count_links(const epic_circle *ring, uint32_t position)
{
    uint32_t links = 0;
    while (position < ring->size && 1u << links / 2 < ring->size)
        links++;
    return links;
}

static stream_spec describe_link(const epic_group *group, const epic_circle *ring, uint32_t position, uint32_t link)
{
    uint32_t distance = 1u << link / 2, window = ring_window(ring, link / 2);
    uint32_t peer_position = (position + (link % 2 ? ring->size - distance : distance)) % ring->size;
    const epic_member *own = &group->members[ring->seats[position].rank], *peer = &group->members[ring->seats[peer_position].rank];
    const epic_traffic *traffic = &group->traffic;
    bool has_flowcells = traffic->paths > 1 && link < NEIGHBOUR_LINKS && own->gateway_mac != peer->gateway_mac;
    uint32_t first_qpn = ring->first_qpn + (has_flowcells ? RING_FLOWCELL_QPNS : 0), stride = has_flowcells ? WIRE_MAX_PATHS : 1;
    epic_connection connection = {first_qpn + link * stride, peer->address, first_qpn + (link ^ 1) * stride,
                                  ring->seats[position].source_port ^ link, ring->mtu, window, ring->retransmit_ns};
    return (stream_spec){{connection, false, group->first_psn, window, 2 * window, window, false},
                         {has_flowcells ? traffic->paths : 1, traffic->cell, traffic->link_rate, 0},
                         !has_flowcells && (own->qpn_count || peer->qpn_count)};
}

uint32_t ring_queue_specs(const epic_group *group, const epic_circle *ring, uint32_t rank, epic_queue_spec *specs)
{
    uint32_t position = ring_position_of(ring, rank), count = 0;
    for (uint32_t link = 0; link < count_links(ring, position); link++) {
        stream_spec spec = describe_link(group, ring, position, link);
        count += stream_queue_specs(&spec, specs + count);
    }
    return count;
}

void ring_layout(ring_rank *self, epic_arena *arena, const epic_group *group, const epic_circle *ring, uint32_t rank,
                   uint64_t min_retransmit_ns)
{
    self->group = group;
    self->ring = ring;
    self->rank = rank;
    self->needs_serving = false;
    self->position = ring_position_of(ring, rank);
    self->link_count = count_links(ring, self->position);
    self->links = epic_take(arena, self->link_count, sizeof *self->links);
    for (uint32_t link = 0; link < self->link_count; link++) {
        epic_stream measured;
        stream_spec spec = describe_link(group, ring, self->position, link);
        spec.flowcells.min_retransmit_ns = min_retransmit_ns;
        self->needs_serving |= spec.has_credits || spec.flowcells.paths > 1;
        stream_layout(self->links ? &self->links[link] : &measured, arena, &spec);
    }
    self->kept = epic_take(arena, ring_window(ring, 1) / 2, ring->mtu);
    self->scratch = epic_take(arena, 1, ring->mtu);
}

uint32_t ring_attach(ring_rank *self, epic_transport *transport, uint32_t first_queue)
{
    for (uint32_t link = 0; link < self->link_count; first_queue += self->links[link++].queue_count)
        stream_attach(&self->links[link], transport, first_queue);
    return first_queue;
}

epic_stream *ring_link_of(ring_rank *self, uint32_t queue)
{
    for (uint32_t link = 0; link < self->link_count; link++)
        if (stream_has_queue(&self->links[link], queue))
            return &self->links[link];
    return NULL;
}

bool ring_has_backlog(const ring_rank *self)
{
    for (uint32_t link = 0; link < smaller(self->link_count, NEIGHBOUR_LINKS); link++)
        if (self->links[link].flowcells && flowcells_has_backlog(self->links[link].flowcells))
            return true;
    return false;
}

void ring_serve_links(ring_rank *self, uint64_t now)
{
    for (uint32_t link = 0; link < self->link_count; link++)
        stream_advance(&self->links[link], now);
}

uint64_t ring_links_deadline(const ring_rank *self)
{
    uint64_t deadline = EPIC_NEVER;
    for (uint32_t link = 0; link < smaller(self->link_count, NEIGHBOUR_LINKS); link++)
        deadline = smaller(deadline, stream_deadline(&self->links[link]));
    return deadline;
}
