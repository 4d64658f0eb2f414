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
#define SHORTEST_CHAIN 16
#define LONGEST_CHAIN 64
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
    uint64_t code = larger(timeout_code(pair->spec.connection.retransmit_ns), pair->nic->least_timeout_code);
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

/* Gives sends up to `end`. Few ask for a completion, but the last always does. Returns 0 or an errno. */
static int give_sends(verbs_pair *pair, uint64_t end)
{
    pair_ring *ring = &pair->sends;
    struct ibv_sge data[LONGEST_CHAIN];
    struct ibv_send_wr *refused, work[LONGEST_CHAIN];
    struct ibv_qp *sender = ring->requests[ring->given % ring->depth].sender;
    for (uint32_t i = 0; ring->given < end; i++, ring->given++) {
        const pair_request *request = &ring->requests[ring->given % ring->depth];
        bool is_last = ring->given + 1 == end, is_inline = !pair->spec.datagram && request->length <= pair->nic->inline_bytes;
        bool is_signalled = is_last || ((i + 1) % SHORTEST_CHAIN == 0 && end - ring->given > SHORTEST_CHAIN);
        data[i] = (struct ibv_sge){(uintptr_t)request->data, request->length, pair->memory_key};
        work[i] = (struct ibv_send_wr){
            .wr_id = ring->given << PAIR_NUMBER_SHIFT | pair->index << 1,
            .next = is_last ? NULL : &work[i + 1],
            .sg_list = &data[i],
            .num_sge = request->length > 0, /* Some NICs read a length of 0 as 2 GiB. */
            .opcode = request->has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
            .send_flags = (is_signalled ? IBV_SEND_SIGNALED : 0) | (is_inline && request->length ? IBV_SEND_INLINE : 0),
            .imm_data = htonl(request->immediate),
            .wr.ud = {request->peer, request->remote_qpn, ROCE_DATAGRAM_KEY},
        };
    }
    return ibv_post_send(sender ? sender : pair->qp, work, &refused);
}

static int give_receives(verbs_pair *pair, uint64_t end)
{
    pair_ring *ring = &pair->receives;
    struct ibv_sge parts[LONGEST_CHAIN][2];
    struct ibv_recv_wr *refused, work[LONGEST_CHAIN];
    for (uint32_t i = 0; ring->given < end; i++, ring->given++) {
        const pair_request *request = &ring->requests[ring->given % ring->depth];
        parts[i][0] = (struct ibv_sge){(uintptr_t)pair->header, PAIR_GRH_BYTES, pair->memory_key};
        parts[i][1] = (struct ibv_sge){(uintptr_t)request->data, request->length, pair->memory_key};
        work[i] = (struct ibv_recv_wr){
            .wr_id = pair->index << 1 | 1,
            .next = ring->given + 1 == end ? NULL : &work[i + 1],
            .sg_list = parts[i] + !pair->spec.datagram,
            .num_sge = 1 + pair->spec.datagram,
        };
    }
    return ibv_post_recv(pair->qp, work, &refused);
}

/* Only the requests of one queue pair complete in order, so one for another waits for them. */
static uint64_t end_of_chain(const verbs_pair *pair, const pair_ring *ring)
{
    uint64_t end = ring->given, limit = smaller(smaller(ring->posted, ring->completed + pair->nic->depth), end + LONGEST_CHAIN);
    while (end < limit && ring->requests[end % ring->depth].sender == ring->requests[ring->completed % ring->depth].sender)
        end++;
    return end;
}

static void feed(verbs_pair *pair, pair_ring *ring)
{
    for (uint64_t end; pair->state == PAIR_RUNNING && (end = end_of_chain(pair, ring)) != ring->given;)
        if (ring == &pair->sends ? give_sends(pair, end) : give_receives(pair, end))
            fail(pair, "the NIC refused a work request");
}

void pair_feed(verbs_pair *pair)
{
    const pair_ring *sends = &pair->sends;
    uint64_t waiting = sends->posted - sends->given, under_way = sends->given - sends->completed;
    bool is_time = waiting && (pair->spec.datagram || waiting >= SHORTEST_CHAIN || under_way < SHORTEST_CHAIN);
    /* In lock step, nothing comes but answers to sends. */
    if (is_time || !pair->spec.is_tree_edge || pair->receives.given < sends->given)
        feed(pair, &pair->receives);
    if (is_time)
        feed(pair, &pair->sends);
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
    uint32_t source_port = transport_source_port(connection->source_port, pair->search.path);
    struct ibv_qp_attr attributes = {
        .port_num = pair->nic->port,
        .ah_attr = nic_path_to(pair->nic, connection->peer_address, source_port, pair->spec.datagram),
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
    pair->gave_up = pair->must_reconnect = pair->has_failed_send = false;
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

bool pair_post(pair_ring *ring, pair_request request)
{
    if (ring->posted - ring->completed == ring->depth)
        return false;
    ring->requests[ring->posted++ % ring->depth] = request;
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
    if (ring == &pair->sends) {
        pair->counters->packets_sent += packets;
        pair->search.is_on = pair->search.is_peers_turn = false;
    } else {
        pair->counters->packets_received += packets;
    }
    return completion;
}

static void retire_sends_before(verbs_pair *pair, uint64_t number)
{
    for (; pair->sends.completed < number; pair->unreported++)
        retire(pair, &pair->sends, NULL);
}

static void start_flushing(verbs_pair *pair)
{
    pair->state = PAIR_FLUSHING;
    if (move_to(pair, IBV_QPS_ERR, (struct ibv_qp_attr){0}, 0))
        fail(pair, "the NIC would not flush it");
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
    if (pair->state == PAIR_RUNNING)
        start_flushing(pair);
}

/* A reset restarts the pair's count of its sends, and the MSN in its ACKs. A translated switch reflects those ACKs, so
 * their MSNs stay true only if both directions restart at one PSN. An answer proves that its send has arrived. */
static void complete_answered_sends(verbs_pair *pair)
{
    if (pair->spec.is_tree_edge)
        retire_sends_before(pair, smaller(pair->receives.completed, pair->sends.posted));
    pair->sends.given = pair->sends.completed;
}

bool pair_take_sent(verbs_pair *pair, epic_completion *completion)
{
    if (!pair->unreported)
        return false;
    const pair_request *request = &pair->sends.requests[(pair->sends.completed - pair->unreported--) % pair->sends.depth];
    *completion = (epic_completion){EPIC_SENT, pair->index, request->length, request->immediate};
    return true;
}

/* Only once every request is back: a reset may discard completions, and with them packets that were acknowledged. */
static void revive_if_flushed(verbs_pair *pair)
{
    if (pair->sends.given != pair->sends.completed || pair->receives.given != pair->receives.completed)
        return;
    if (!pair->gave_up && !pair->must_reconnect) {
        fail(pair, "the NIC closed it");
    } else if (move_to(pair, IBV_QPS_RESET, (struct ibv_qp_attr){0}, 0) || initialize(pair)) {
        fail(pair, NOT_AGAIN);
    } else {
        if (pair->gave_up) {
            pair->counters->timeouts++;
            pair_search_on_giving_up(pair);
        }
        complete_answered_sends(pair);
        pair_reroute(pair);
    }
}

void pair_reconnect(verbs_pair *pair)
{
    if (pair->state != PAIR_RUNNING) /* It is closed, or about to be connected anyway. */
        return;
    pair->must_reconnect = true;
    start_flushing(pair);
    if (pair->state == PAIR_FLUSHING)
        revive_if_flushed(pair);
}

bool pair_on_completion(verbs_pair *pair, const struct ibv_wc *done, epic_completion *completion)
{
    pair_ring *ring = done->wr_id & 1 ? &pair->receives : &pair->sends;
    if (pair->state == PAIR_CLOSED)
        return false;
    /* A NIC may go on receiving datagrams after a stray one. They are dropped: the rank would look a buffer too early. */
    bool is_misplaced = pair->spec.datagram && ring == &pair->receives && pair->state == PAIR_FLUSHING;
    enum ibv_wc_status status = is_misplaced && done->status == IBV_WC_SUCCESS ? IBV_WC_WR_FLUSH_ERR : done->status;
    /* A send that fails gives a completion though it asked for none. So those before the first to fail have succeeded. */
    if (ring == &pair->sends && !pair->has_failed_send)
        retire_sends_before(pair, (done->wr_id >> PAIR_NUMBER_SHIFT) + (status == IBV_WC_SUCCESS));
    pair->has_failed_send |= ring == &pair->sends && status != IBV_WC_SUCCESS;
    if (status != IBV_WC_SUCCESS)
        take_back(pair, ring, status);
    else if (ring == &pair->receives)
        *completion = retire(pair, ring, done);
    if (pair->state == PAIR_FLUSHING)
        revive_if_flushed(pair);
    return status == IBV_WC_SUCCESS && ring == &pair->receives;
}
