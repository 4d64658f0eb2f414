/* A rank's connections to the other seats of a circle. */
#include "bytes.h"
#include "circle.h"

#define FAR_WINDOW 16 /* Only the ring's own links carry long streams. */
#define RING_LINKS 2

uint32_t circle_seat_of(const epic_circle *circle, uint32_t rank)
{
    uint32_t seat = 0;
    while (seat < circle->size && circle->seats[seat].rank != rank)
        seat++;
    return seat;
}

uint32_t circle_window(const epic_circle *circle, unsigned level)
{
    return level ? (uint32_t)smaller(circle->window, FAR_WINDOW) : circle->window;
}

static uint32_t count_links(const epic_circle *circle, uint32_t seat)
{
    uint32_t links = 0;
    while (seat < circle->size && 1u << links / 2 < circle->size)
        links++;
    return links;
}

static stream_spec describe_link(const epic_group *group, const epic_circle *circle, uint32_t seat, uint32_t link)
{
    uint32_t distance = 1u << link / 2, window = circle_window(circle, link / 2);
    uint32_t peer_seat = (seat + (link % 2 ? circle->size - distance : distance)) % circle->size;
    const epic_member *own = &group->members[circle->seats[seat].rank], *peer = &group->members[circle->seats[peer_seat].rank];
    const epic_traffic *traffic = &group->traffic;
    bool has_cells = traffic->paths > 1 && link < RING_LINKS && own->gateway_mac != peer->gateway_mac;
    uint32_t first_qpn = circle->first_qpn + (has_cells ? CIRCLE_CELL_QPNS : 0), stride = has_cells ? CELLS_MAX_PATHS : 1;
    epic_connection connection = {first_qpn + link * stride, peer->address, first_qpn + (link ^ 1) * stride,
                                  circle->seats[seat].source_port ^ link, circle->mtu, window, circle->retransmit_ns};
    return (stream_spec){{connection, false, group->first_psn, window, 2 * window, window},
                         {has_cells ? traffic->paths : 1, traffic->cell, traffic->link_rate, 0}};
}

uint32_t circle_queue_specs(const epic_group *group, const epic_circle *circle, uint32_t rank, epic_queue_spec *specs)
{
    uint32_t seat = circle_seat_of(circle, rank), count = 0;
    for (uint32_t link = 0; link < count_links(circle, seat); link++) {
        stream_spec spec = describe_link(group, circle, seat, link);
        count += stream_queue_specs(&spec, specs + count);
    }
    return count;
}

void circle_layout(circle_rank *self, epic_arena *arena, const epic_group *group, const epic_circle *circle, uint32_t rank,
                   uint64_t min_retransmit_ns)
{
    self->group = group;
    self->circle = circle;
    self->rank = rank;
    self->seat = circle_seat_of(circle, rank);
    self->link_count = count_links(circle, self->seat);
    self->links = epic_take(arena, self->link_count, sizeof *self->links);
    for (uint32_t link = 0; link < self->link_count; link++) {
        epic_stream measured;
        stream_spec spec = describe_link(group, circle, self->seat, link);
        spec.cells.min_retransmit_ns = min_retransmit_ns;
        stream_layout(self->links ? &self->links[link] : &measured, arena, &spec);
    }
    self->kept = epic_take(arena, circle_window(circle, 1) / 2, circle->mtu);
    self->scratch = epic_take(arena, 1, circle->mtu);
}

uint32_t circle_attach(circle_rank *self, epic_transport *transport, uint32_t first_queue)
{
    for (uint32_t link = 0; link < self->link_count; first_queue += self->links[link++].queue_count)
        stream_attach(&self->links[link], transport, first_queue);
    return first_queue;
}

epic_stream *circle_link_of(circle_rank *self, uint32_t queue)
{
    for (uint32_t link = 0; link < self->link_count; link++)
        if (stream_has_queue(&self->links[link], queue))
            return &self->links[link];
    return NULL;
}

bool circle_has_backlog(const circle_rank *self)
{
    for (uint32_t link = 0; link < smaller(self->link_count, RING_LINKS); link++)
        if (self->links[link].cells && cells_has_backlog(self->links[link].cells))
            return true;
    return false;
}

void circle_serve_links(circle_rank *self, uint64_t now)
{
    for (uint32_t link = 0; link < smaller(self->link_count, RING_LINKS); link++)
        stream_advance(&self->links[link], now);
}

uint64_t circle_links_deadline(const circle_rank *self)
{
    uint64_t deadline = EPIC_NEVER;
    for (uint32_t link = 0; link < smaller(self->link_count, RING_LINKS); link++)
        deadline = smaller(deadline, stream_deadline(&self->links[link]));
    return deadline;
}
