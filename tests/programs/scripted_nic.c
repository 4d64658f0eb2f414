/* One queue pair on a stand-in for a NIC, which prints what it is asked and fails as Soft-RoCE does not. */
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "pair.h"

#define FIRST_PSN 100

static enum ibv_qp_state refused_state;
static int refusal;
static uint32_t sending_psn;

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    const char *names[] = {"RESET", "INIT", "RTR", "RTS", [IBV_QPS_ERR] = "ERR"};
    enum ibv_qp_state state = attributes->qp_state;
    assert(state == IBV_QPS_RESET || state == IBV_QPS_ERR || state == qp->state + 1);
    int error = state == refused_state ? refusal : 0;
    printf(" %s", error ? "refused" : names[state]);
    qp->state = error ? qp->state : state;
    sending_psn = mask & IBV_QP_SQ_PSN ? attributes->sq_psn : sending_psn;
    return error;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **bad)
{
    printf(" send");
    return qp->state == IBV_QPS_RTS ? 0 : EINVAL;
}

static int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *work, struct ibv_recv_wr **bad)
{
    printf(" receive");
    return qp->state == IBV_QPS_RESET ? EINVAL : 0;
}

static verbs_pair pair;
static const pair_request request = {.length = 8};

static void begin(const char *name, bool is_datagram, int receives, int sends)
{
    static struct ibv_context context = {.ops = {.post_send = post_send, .post_recv = post_receive}};
    static struct ibv_qp qp;
    static epic_verbs nic = {.depth = 4};
    static epic_counters counters;
    static pair_request requests[2][4];
    printf("%s:", name);
    qp = (struct ibv_qp){.context = &context};
    pair = (verbs_pair){.spec = {.connection.mtu = 256, .datagram = is_datagram}, .nic = &nic, .qp = &qp,
                        .counters = &counters, .state = PAIR_CLOSED, .sends = {requests[0], 4, .psn = FIRST_PSN},
                        .receives = {requests[1], 4}};
    while (receives--)
        pair_post(&pair, &pair.receives, request);
    while (sends--)
        pair_post(&pair, &pair.sends, request);
    assert(!pair_connect(&pair));
    printf(" |");
}

enum { SEND, RECEIVE };

static void complete(int direction, enum ibv_wc_status status)
{
    epic_completion completion;
    if (pair_on_completion(&pair, &(struct ibv_wc){.wr_id = direction, .status = status, .byte_len = 48}, &completion))
        printf(completion.event == EPIC_SENT ? " sent" : " received");
}

int main(void)
{
    begin("link down", false, 1, 2);
    refused_state = IBV_QPS_RTR, refusal = ETIMEDOUT;
    complete(SEND, IBV_WC_SUCCESS);
    complete(SEND, IBV_WC_RETRY_EXC_ERR);
    complete(RECEIVE, IBV_WC_WR_FLUSH_ERR);
    pair_post(&pair, &pair.sends, request);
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
