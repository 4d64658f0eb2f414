#include "pair.h"

#include <arpa/inet.h>
#include <errno.h>

#include "bytes.h"
#include "roce.h"

#define RETRIES 6 /* At 7 Soft-RoCE would never give up, and so would not behave as a NIC does. */
#define NOT_READY_RETRIES 7 /* For ever. */
#define NOT_READY_TIMER 12  /* 0.64 ms */
#define TIMEOUT_UNIT_NS 4096u
#define LONGEST_TIMEOUT 31
#define NOT_AGAIN "the NIC gave up, and would not connect it again (a longer min_retransmit_ns makes it wait longer)"

static enum ibv_mtu mtu_code(const verbs_pair *pair)
{
    enum ibv_mtu code = IBV_MTU_256;
    while (128u << code < pair->spec.connection.mtu)
        code++;
    return code;
}

uint32_t pair_path_mtu(const verbs_pair *pair) { return 128u << mtu_code(pair); }

static uint8_t timeout_code(uint64_t nanoseconds)
{
    uint8_t code = 1; /* 0 would mean none. */
    while (code < LONGEST_TIMEOUT && (uint64_t)TIMEOUT_UNIT_NS << code < nanoseconds)
        code++;
    return code;
}

/* A NIC may wait four times as long as it is told, and may have a floor of its own. */
uint64_t pair_resend_ns(const verbs_pair *pair)
{
    uint64_t code = larger(timeout_code(pair->spec.connection.retransmit_ns), pair->nic->ack_delay_code);
    return 4 * ((uint64_t)TIMEOUT_UNIT_NS << smaller(code, LONGEST_TIMEOUT));
}

static int move_to(verbs_pair *pair, enum ibv_qp_state state, struct ibv_qp_attr attributes, int mask)
{
    attributes.qp_state = state;
    return ibv_modify_qp(pair->qp, &attributes, IBV_QP_STATE | mask);
}

void pair_close(verbs_pair *pair)
{
    pair->state = PAIR_CLOSED;
    if (pair->qp) /* If that fails, its completions are ignored all the same. */
        move_to(pair, IBV_QPS_RESET, (struct ibv_qp_attr){0}, 0);
}

static void fail(verbs_pair *pair, const char *fault)
{
    pair->fault = fault;
    pair_close(pair);
}

static int give_send(verbs_pair *pair, const pair_request *request)
{
    struct ibv_sge data = {(uintptr_t)request->data, request->length, pair->memory_key};
    struct ibv_send_wr *refused, work = {
        .wr_id = pair->index << 1,
        .sg_list = &data,
        .num_sge = request->length > 0, /* Some NICs read a length of 0 as 2 GiB. */
        .opcode = request->has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
        .imm_data = htonl(request->immediate),
        .wr.ud = {request->peer, request->remote_qpn, ROCE_DATAGRAM_KEY},
    };
    return ibv_post_send(pair->qp, &work, &refused);
}

static int give_receive(verbs_pair *pair, const pair_request *request)
{
    struct ibv_sge parts[] = {{(uintptr_t)pair->header, PAIR_GRH_BYTES, pair->memory_key},
                              {(uintptr_t)request->data, request->length, pair->memory_key}};
    struct ibv_recv_wr *refused, work = {
        .wr_id = pair->index << 1 | 1,
        .sg_list = parts + !pair->spec.datagram,
        .num_sge = 1 + pair->spec.datagram,
    };
    return ibv_post_recv(pair->qp, &work, &refused);
}

static void feed(verbs_pair *pair, pair_ring *ring)
{
    while (pair->state == PAIR_RUNNING && ring->given < smaller(ring->posted, ring->completed + pair->nic->depth)) {
        const pair_request *request = &ring->requests[ring->given++ % ring->depth];
        if (ring == &pair->sends ? give_send(pair, request) : give_receive(pair, request))
            fail(pair, "the NIC refused a work request");
    }
}

static int initialize(verbs_pair *pair)
{
    struct ibv_qp_attr attributes = {.port_num = pair->nic->port, .qkey = ROCE_DATAGRAM_KEY};
    int own = pair->spec.datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    return move_to(pair, IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | own);
}

static int make_ready(verbs_pair *pair)
{
    const epic_connection *connection = &pair->spec.connection;
    struct ibv_qp_attr attributes = {
        .port_num = pair->nic->port,
        .ah_attr = nic_path_to(pair->nic, connection->peer_address, connection->source_port, pair->spec.datagram),
        .path_mtu = mtu_code(pair),
        .dest_qp_num = connection->peer_qpn,
        .rq_psn = pair->receives.psn & ROCE_PSN_MASK,
        .sq_psn = pair->sends.psn & ROCE_PSN_MASK,
        .min_rnr_timer = NOT_READY_TIMER,
        .timeout = timeout_code(connection->retransmit_ns),
        .retry_cnt = RETRIES,
        .rnr_retry = NOT_READY_RETRIES,
    };
    int receiving = 0, sending = 0, error;
    if (!pair->spec.datagram) {
        receiving = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                    IBV_QP_MIN_RNR_TIMER;
        sending = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
    pair->state = PAIR_RUNNING;
    pair->gave_up = false;
    feed(pair, &pair->receives); /* Before packets can arrive, or they would draw not-ready NAKs. */
    if ((error = move_to(pair, IBV_QPS_RTR, attributes, receiving)) ||
        (error = move_to(pair, IBV_QPS_RTS, attributes, IBV_QP_SQ_PSN | sending)))
        return error;
    feed(pair, &pair->sends);
    return 0;
}

int pair_connect(verbs_pair *pair)
{
    int error = initialize(pair);
    return error ? error : make_ready(pair);
}

/* The step to ready-to-receive looks up the next hop, which fails for as long as a link is down. It changes nothing then. */
void pair_reroute(verbs_pair *pair)
{
    int error = make_ready(pair);
    if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH || error == ENETDOWN)
        pair->state = PAIR_UNROUTED;
    else if (error)
        fail(pair, NOT_AGAIN);
}

bool pair_post(verbs_pair *pair, pair_ring *ring, pair_request request)
{
    if (ring->posted - ring->completed == ring->depth)
        return false;
    ring->requests[ring->posted++ % ring->depth] = request;
    feed(pair, ring);
    return true;
}

static epic_completion retire(verbs_pair *pair, pair_ring *ring, const struct ibv_wc *done)
{
    const pair_request *request = &ring->requests[ring->completed++ % ring->depth];
    epic_completion completion = {EPIC_SENT, pair->index, request->length, request->immediate};
    if (ring == &pair->receives)
        completion = (epic_completion){EPIC_RECEIVED, pair->index, done->byte_len - pair->spec.datagram * PAIR_GRH_BYTES,
                                       done->wc_flags & IBV_WC_WITH_IMM ? ntohl(done->imm_data) : 0};
    uint32_t packets = (uint32_t)larger(1, divide_up(completion.length, pair_path_mtu(pair)));
    ring->psn += packets;
    if (ring == &pair->sends)
        pair->counters->packets_sent += packets;
    else
        pair->counters->packets_received += packets;
    feed(pair, ring);
    return completion;
}

static void take_back(verbs_pair *pair, pair_ring *ring, enum ibv_wc_status status)
{
    /* Anybody can send a datagram that is too long. */
    bool is_stray = pair->spec.datagram && ring == &pair->receives && status == IBV_WC_LOC_LEN_ERR;
    ring->given--;
    if (status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_RNR_RETRY_EXC_ERR || is_stray)
        pair->gave_up = true;
    else if (status != IBV_WC_WR_FLUSH_ERR)
        fail(pair, ibv_wc_status_str(status));
    /* Soft-RoCE flushes what was posted after the error only if it is told again. */
    if (pair->state == PAIR_RUNNING) {
        pair->state = PAIR_FLUSHING;
        if (move_to(pair, IBV_QPS_ERR, (struct ibv_qp_attr){0}, 0))
            fail(pair, "the NIC would not flush it");
    }
}

/* Only once every request is back: a reset may discard completions, and with them packets that were acknowledged. */
static void revive_if_flushed(verbs_pair *pair)
{
    if (pair->sends.given != pair->sends.completed || pair->receives.given != pair->receives.completed)
        return;
    if (!pair->gave_up) {
        fail(pair, "the NIC closed it");
    } else if (move_to(pair, IBV_QPS_RESET, (struct ibv_qp_attr){0}, 0) || initialize(pair)) {
        fail(pair, NOT_AGAIN);
    } else {
        pair->counters->timeouts++;
        pair_reroute(pair);
    }
}

bool pair_on_completion(verbs_pair *pair, const struct ibv_wc *done, epic_completion *completion)
{
    pair_ring *ring = done->wr_id & 1 ? &pair->receives : &pair->sends;
    if (pair->state == PAIR_CLOSED)
        return false;
    /* A NIC may go on receiving datagrams after a stray one. They are dropped: the rank would look a buffer too early. */
    bool is_misplaced = pair->spec.datagram && ring == &pair->receives && pair->state == PAIR_FLUSHING;
    enum ibv_wc_status status = is_misplaced && done->status == IBV_WC_SUCCESS ? IBV_WC_WR_FLUSH_ERR : done->status;
    if (status == IBV_WC_SUCCESS)
        *completion = retire(pair, ring, done);
    else
        take_back(pair, ring, status);
    if (pair->state == PAIR_FLUSHING)
        revive_if_flushed(pair);
    return status == IBV_WC_SUCCESS;
}
