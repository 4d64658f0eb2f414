/* One queue pair on a stand-in for a NIC, which prints what it is asked and fails as Soft-RoCE does not. */
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "pair.h"

#define FIRST_PSN 100
#define QPN 17 /* Of both ends, so that the pair can hear its own pleas. */

static verbs_pair pair;
static enum ibv_qp_state refused_state;
static int refusal;
static uint32_t sending_psn, receiving_psn, flow_label;
static bool is_quiet;
static uint64_t posting_calls, receive_calls, signals, signalled[256], next_done;

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    const char *names[] = {"RESET", "INIT", "RTR", "RTS", [IBV_QPS_ERR] = "ERR"};
    enum ibv_qp_state state = attributes->qp_state;
    next_done = state == IBV_QPS_RTS ? pair.sends.completed : next_done;
    assert(state == IBV_QPS_RESET || state == IBV_QPS_ERR || state == qp->state + 1);
    int error = state == refused_state ? refusal : 0;
    printf(" %s", error ? "refused" : names[state]);
    qp->state = error ? qp->state : state;
    sending_psn = mask & IBV_QP_SQ_PSN ? attributes->sq_psn : sending_psn;
    receiving_psn = mask & IBV_QP_RQ_PSN ? attributes->rq_psn : receiving_psn;
    flow_label = mask & IBV_QP_AV ? attributes->ah_attr.grh.flow_label : flow_label;
    return error;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **bad)
{
    for (posting_calls++; work; work = work->next) {
        fputs(is_quiet ? "" : " send", stdout);
        if (work->send_flags & IBV_SEND_SIGNALED)
            signalled[signals++ % 256] = work->wr_id >> PAIR_NUMBER_SHIFT;
        assert(work->next || work->send_flags & IBV_SEND_SIGNALED);
    }
    return qp->state == IBV_QPS_RTS ? 0 : EINVAL;
}

static int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *work, struct ibv_recv_wr **bad)
{
    for (receive_calls++; work; work = work->next)
        fputs(is_quiet ? "" : " receive", stdout);
    return qp->state == IBV_QPS_RESET ? EINVAL : 0;
}

static const pair_request request = {.length = 8};

static void begin(const char *name, bool is_datagram, int receives, int sends)
{
    static struct ibv_context context = {.ops = {.post_send = post_send, .post_recv = post_receive}};
    static struct ibv_qp qp;
    static epic_verbs nic = {.depth = 128};
    static epic_counters counters;
    static pair_request requests[2][128];
    printf("%s:", name);
    qp = (struct ibv_qp){.context = &context};
    pair = (verbs_pair){.spec = {.connection = {.qpn = QPN, .peer_qpn = QPN, .mtu = 256}, .datagram = is_datagram}, .nic = &nic, .qp = &qp,
                        .counters = &counters, .state = PAIR_CLOSED, .sends = {requests[0], 128, .psn = FIRST_PSN},
                        .receives = {requests[1], 128, .psn = FIRST_PSN}};
    while (receives--)
        pair_post(&pair.receives, request);
    while (sends--)
        pair_post(&pair.sends, request);
    assert(!pair_connect(&pair));
    printf(" |");
}

enum { SEND, RECEIVE };

static void complete(int direction, enum ibv_wc_status status)
{
    epic_completion completion;
    uint64_t id = direction == SEND ? next_done++ << PAIR_NUMBER_SHIFT : 1;
    if (pair_on_completion(&pair, &(struct ibv_wc){.wr_id = id, .status = status, .byte_len = 48}, &completion))
        fputs(is_quiet ? "" : " received", stdout);
    while (pair_take_sent(&pair, &completion))
        fputs(is_quiet ? "" : " sent", stdout);
    pair_feed(&pair);
}

static void say_if_moved(void)
{
    static uint32_t last;
    printf(last && flow_label != last ? " moved |" : " |");
    last = flow_label;
}

static void give_up(void)
{
    complete(SEND, IBV_WC_RETRY_EXC_ERR);
    say_if_moved();
}

static void restart_a_tree_at_one_psn(void)
{
    begin("answered, unacknowledged", false, 2, 3);
    pair.spec.is_tree_edge = true;
    complete(RECEIVE, IBV_WC_SUCCESS);
    complete(SEND, IBV_WC_RETRY_EXC_ERR);
    complete(RECEIVE, IBV_WC_SUCCESS);
    complete(SEND, IBV_WC_WR_FLUSH_ERR);
    complete(SEND, IBV_WC_WR_FLUSH_ERR);
    assert(sending_psn == FIRST_PSN + 2 && receiving_psn == sending_psn);
}

static void take_turns_to_move(void)
{
    begin("\nturns", false, 0, 1);
    pair.peer_is_on_verbs = true;
    give_up();
    pair_seek_path(&pair, 0, 1);
    give_up();
    assert(!pair_plea(&pair));
    give_up();
    uint32_t plea = pair_plea(&pair);
    complete(SEND, IBV_WC_SUCCESS);
    assert(plea && !pair_plea(&pair));
    pair_on_plea(&pair, plea + 1);
    say_if_moved();
    for (int i = 0; i < 2; i++) {
        pair_on_plea(&pair, plea);
        say_if_moved();
    }
}

static void guess_for_a_software_peer(void)
{
    begin("\nsoftware peer", false, 1, 0);
    complete(RECEIVE, IBV_WC_SUCCESS);
    uint64_t ages = 10 * pair_resend_ns(&pair);
    pair_seek_path(&pair, 1, ages);
    pair_seek_path(&pair, 2, 2 * ages);
    pair_seek_path(&pair, 2, 2 * ages + 1);
    printf(" |");
    pair_seek_path(&pair, 2, 3 * ages);
    assert(pair.search.path == 1);
}

static void keep_datagrams_in_order(void)
{
    begin("\ntwo senders", true, 0, 1);
    struct ibv_qp other = *pair.qp;
    pair_post(&pair.sends, (pair_request){.sender = &other});
    pair_feed(&pair);
    printf(" |");
    complete(SEND, IBV_WC_SUCCESS);
}

static void count_silent_sends_before_a_failure(void)
{
    begin("\nthe third fails", false, 0, 4);
    next_done = 2;
    complete(SEND, IBV_WC_RETRY_EXC_ERR);
    complete(SEND, IBV_WC_WR_FLUSH_ERR);
    assert(sending_psn == FIRST_PSN + 2);
}

/* At its worst for chains: results come one at a time, and each lets the rank post one step. */
static void chain_a_long_call(void)
{
    enum { WINDOW = 64, STEPS = 16000 };
    begin("\nlong call", false, 0, 0);
    pair.spec.is_tree_edge = is_quiet = true;
    posting_calls = receive_calls = signals = 0;
    for (uint64_t answered = 0, reported = 0; answered < STEPS; answered++) {
        while (pair.receives.posted < answered + WINDOW)
            pair_post(&pair.receives, request);
        while (pair.sends.posted < answered + WINDOW && pair.sends.posted < STEPS)
            assert(pair_post(&pair.sends, request));
        pair_feed(&pair);
        assert(answered < pair.sends.given && pair.sends.given <= pair.receives.given);
        complete(RECEIVE, IBV_WC_SUCCESS);
        if (signalled[reported % 256] == answered) {
            next_done = signalled[reported++ % 256];
            complete(SEND, IBV_WC_SUCCESS);
        }
    }
    is_quiet = false;
    assert(pair.sends.completed == STEPS && posting_calls <= STEPS / 16 && receive_calls <= STEPS / 16 && signals <= STEPS / 16);
}

int main(void)
{
    restart_a_tree_at_one_psn();
    take_turns_to_move();
    guess_for_a_software_peer();
    keep_datagrams_in_order();
    count_silent_sends_before_a_failure();
    chain_a_long_call();

    begin("\nlink down", false, 1, 2);
    refused_state = IBV_QPS_RTR, refusal = ETIMEDOUT;
    complete(SEND, IBV_WC_SUCCESS);
    complete(SEND, IBV_WC_RETRY_EXC_ERR);
    complete(RECEIVE, IBV_WC_WR_FLUSH_ERR);
    pair_post(&pair.sends, request);
    printf(" |");
    pair_reroute(&pair);
    refusal = 0;
    printf(" |");
    pair_reroute(&pair);
    assert(!pair.fault && sending_psn == FIRST_PSN + 1);

    begin("\nstray datagram", true, 2, 0);
    complete(RECEIVE, IBV_WC_LOC_LEN_ERR);
    complete(RECEIVE, IBV_WC_SUCCESS);
    printf(" |");
    complete(RECEIVE, IBV_WC_SUCCESS);

    begin("\nno second INIT", false, 0, 1);
    refused_state = IBV_QPS_INIT, refusal = EINVAL;
    complete(SEND, IBV_WC_RETRY_EXC_ERR);
    printf(" | %.*s\n", (int)strcspn(pair.fault, "(") - 1, pair.fault);
}
