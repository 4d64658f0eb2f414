#include "datagram_routes.h"

#include <stdlib.h>

#include "roce.h"

static int by_address(const void *a, const void *b)
{
    uint32_t first = ((const datagram_peer *)a)->address, second = ((const datagram_peer *)b)->address;
    return (first > second) - (first < second);
}

static struct ibv_ah *make_handle(const verbs_pair *side, uint32_t address, uint32_t path)
{
    uint32_t port = transport_source_port(side->spec.connection.source_port, path);
    struct ibv_ah_attr attributes = nic_path_to(side->nic, address, port, true);
    return ibv_create_ah(side->nic->domain, &attributes);
}

static struct ibv_qp *make_sender(const verbs_pair *side)
{
    struct ibv_qp_init_attr wanted = {
        .send_cq = side->nic->completions,
        .recv_cq = side->nic->completions,
        .cap = {side->sends.depth, 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_UD,
        .sq_sig_all = 1,
    };
    struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT, .port_num = side->nic->port, .qkey = ROCE_DATAGRAM_KEY};
    struct ibv_qp *qp = ibv_create_qp(side->nic->domain, &wanted);
    if (qp && (ibv_modify_qp(qp, &initial, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) ||
               ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE) ||
               ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN))) {
        ibv_destroy_qp(qp);
        return NULL;
    }
    return qp;
}

bool routes_open(datagram_routes *routes, const verbs_pair *side, const epic_group *group, uint32_t rank)
{
    routes->side = side;
    for (uint32_t other = 0; other < group->ranks; other++) {
        if (other == rank)
            continue;
        const epic_member *member = &group->members[other];
        struct ibv_ah *handle = make_handle(side, member->address, 0);
        if (!handle)
            return false;
        routes->peers[routes->peer_count++] = (datagram_peer){member->address, member->qpn_count > 0, {handle}};
    }
    qsort(routes->peers, routes->peer_count, sizeof *routes->peers, by_address);
    return true;
}

void routes_close(datagram_routes *routes)
{
    for (uint32_t path = 0; path < TRANSPORT_PATHS; path++) {
        if (routes->senders[path])
            ibv_destroy_qp(routes->senders[path]);
        for (uint32_t i = 0; i < routes->peer_count; i++)
            if (routes->peers[i].handles[path])
                ibv_destroy_ah(routes->peers[i].handles[path]);
    }
}

datagram_peer *routes_find_peer(const datagram_routes *routes, uint32_t address)
{
    datagram_peer wanted = {.address = address};
    return bsearch(&wanted, routes->peers, routes->peer_count, sizeof wanted, by_address);
}

/* Path 0 stands in for what cannot be made now. That costs one try at worst, and the next datagram tries again. */
void routes_direct(datagram_routes *routes, datagram_peer *peer, uint32_t path, pair_request *request)
{
    if (!peer->handles[path])
        peer->handles[path] = make_handle(routes->side, peer->address, path);
    if (path && !routes->senders[path])
        routes->senders[path] = make_sender(routes->side);
    request->peer = peer->handles[path] ? peer->handles[path] : peer->handles[0];
    request->sender = routes->senders[path];
}
