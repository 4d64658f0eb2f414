#include "side.h"

#include <inttypes.h>
#include <stdio.h>

#include "bytes.h"
#include "call.h"

#define SEND_DEPTH 8
#define MAX_RECEIVE_DEPTH 64
#define GATHER_COUNT_MASK 0xFFFFFFFFFFFFu
/* Earlier releases chain the ranks in another order. A chain of both kinds could leave a rank out of its sums. */
#define CHAIN_BY_POSITION ((uint64_t)1 << 63)

enum { QUESTION = 1, REPLY = 2 };
enum { BUSY = 1, CUT = 2, ABORTED = 4, SUSPECTS_LINK = 8, REPLY_PATH_SHIFT = 4 };

_Static_assert(TRANSPORT_PATHS << REPLY_PATH_SHIFT == 256, "a path takes half a byte, and `misses` counts all pairs of them");

static uint32_t receive_depth(const epic_group *group) { return (uint32_t)smaller(2 * group->ranks, MAX_RECEIVE_DEPTH); }

epic_queue_spec side_queue_spec(const epic_group *group)
{
    epic_connection connection = {.qpn = group->side_qpn, .source_port = 0xC000};
    return (epic_queue_spec){connection, true, 0, SEND_DEPTH, receive_depth(group), 0, false};
}

void side_layout(epic_side *side, epic_arena *arena, const epic_group *group, uint32_t rank)
{
    side->group = group;
    side->rank = rank;
    side->next_asked = group->ranks;
    side->receive_depth = receive_depth(group);
    side->peers = epic_take(arena, group->ranks, sizeof *side->peers);
    side->send_buffers = epic_take(arena, SEND_DEPTH, SIDE_MESSAGE_BYTES);
    side->receive_buffers = epic_take(arena, side->receive_depth, SIDE_MESSAGE_BYTES);
}

void side_attach(epic_side *side, epic_transport *transport, uint32_t queue)
{
    side->transport = transport;
    side->queue = queue;
    for (uint32_t i = 0; i < side->receive_depth; i++)
        transport->post_receive(transport, queue, side->receive_buffers[i], SIDE_MESSAGE_BYTES);
}

static bool has_replied(const epic_side *side, uint32_t rank) { return rank == side->rank || side->peers[rank].replied_in_round == side->round; }

/* A pass that is still under way has not given everyone a chance. */
static void start_pass(epic_side *side)
{
    if (side->next_asked < side->group->ranks)
        return;
    side->next_asked = 0;
    for (uint32_t rank = 0; side->changes_paths && rank < side->group->ranks; rank++)
        side->peers[rank].misses += !has_replied(side, rank);
}

void side_ask(epic_side *side)
{
    start_pass(side);
    side->round++;
    side->skips_replied = false;
}

bool side_ask_again(epic_side *side)
{
    for (uint32_t rank = 0; rank < side->group->ranks; rank++) {
        if (!has_replied(side, rank)) {
            side->skips_replied |= side->next_asked == side->group->ranks;
            start_pass(side);
            return true;
        }
    }
    return false;
}

static uint8_t flags_for(const epic_side *side, const side_peer *peer, uint8_t purpose)
{
    /* The way back gains a step on the way there with each turn, so that every pair of them is tried. */
    unsigned back = purpose == QUESTION ? (peer->misses + peer->misses / TRANSPORT_PATHS) % TRANSPORT_PATHS : 0;
    return (uint8_t)(side->own.busy * BUSY | side->cut.is_made * CUT | side->own.aborted * ABORTED |
                     side->suspects_link * SUSPECTS_LINK | back << REPLY_PATH_SHIFT);
}

static void send_position(epic_side *side, uint32_t rank, uint8_t purpose)
{
    const epic_call *call = &side->own.call;
    const side_peer *peer = &side->peers[rank];
    uint8_t *message = side->send_buffers[side->sent++ % SEND_DEPTH];
    const uint8_t head[8] = {EPIC_API_VERSION, purpose, call->kind, call->type, call->op,
                             (uint8_t)call->lane_bits, call->algorithm, flags_for(side, peer, purpose)};
    memcpy(message, head, sizeof head);
    store_be32(message + 8, side->rank);
    store_be32(message + 12, call->tag * WIRE_MAX_RANKS + call->root);
    store_be64(message + 16, call->count);
    store_be64(message + 24, side->own.calls_started);
    store_be32(message + 32, side->session);
    store_be32(message + 36, side->own.progress);
    store_be64(message + 40, side->cut.is_made ? side->cut.last_call : side->longest_wait_ns);
    store_be64(message + 48, side->cut.is_made ? side->cut.steps_answered | CHAIN_BY_POSITION : 0);
    store_be64(message + 56, call->gather_count); /* It leaves its first two bytes free. */
    message[56] = (uint8_t)call->gather_type;
    message[57] = (uint8_t)(call->lane_bits >> 8);
    epic_send send = {.data = message, .length = SIDE_MESSAGE_BYTES,
                      .remote_address = side->group->members[rank].address,
                      .remote_qpn = actual_qpn(side->group, rank, side->group->side_qpn),
                      .path = purpose == QUESTION ? peer->misses % TRANSPORT_PATHS : peer->reply_path};
    side->transport->post_send(side->transport, side->queue, &send);
}

void side_share_session(epic_side *side, uint32_t entropy)
{
    if (side->rank) {
        send_position(side, 0, QUESTION);
    } else {
        side->session = entropy | 1u << 31;
        side_ask(side);
    }
}

static side_peer *note_position(epic_side *side, const uint8_t *message)
{
    uint32_t rank = load_be32(message + 8);
    if (message[0] != EPIC_API_VERSION || rank >= side->group->ranks || rank == side->rank)
        return NULL;
    side_peer *peer = &side->peers[rank];
    peer->heard_in_round = side->round;
    side->session = side->session ? side->session : load_be32(message + 32);
    side->peer_suspects_link |= message[7] & SUSPECTS_LINK;
    if (message[1] == QUESTION) {
        side->replies_owed += !peer->owed_reply;
        peer->owed_reply = true;
        peer->reply_path = message[7] >> REPLY_PATH_SHIFT;
    } else {
        peer->replied_in_round = side->round;
    }
    /* Datagrams may overtake each other. */
    if (load_be64(message + 24) >= peer->position.calls_started) {
        epic_call call = {(epic_kind)message[2], (epic_type)message[3], (epic_op)message[4], load_be32(message + 12) % WIRE_MAX_RANKS,
                          (epic_algorithm)message[6], (uint32_t)message[57] << 8 | message[5], load_be64(message + 16),
                          .gather_type = (epic_type)message[56], .gather_count = load_be64(message + 56) & GATHER_COUNT_MASK,
                          .tag = load_be32(message + 12) / WIRE_MAX_RANKS};
        side->peer_progressed |= load_be32(message + 36) != peer->position.progress;
        peer->position = (side_position){load_be64(message + 24), call, message[7] & BUSY, message[7] & ABORTED, load_be32(message + 36)};
    }
    if (!(message[7] & CUT)) {
        side->longest_wait_ns = larger(side->longest_wait_ns, load_be64(message + 40));
    } else if (!peer->cut.is_made && load_be64(message + 48) & CHAIN_BY_POSITION) {
        peer->cut = (side_cut){true, load_be64(message + 40), load_be64(message + 48) & ~CHAIN_BY_POSITION};
        side->cuts_heard++;
    }
    return peer;
}

const side_peer *side_on_completion(epic_side *side, const epic_completion *completion)
{
    if (completion->event == EPIC_SENT) {
        side->send_completions++;
        return NULL;
    }
    uint8_t *message = side->receive_buffers[side->received++ % side->receive_depth];
    const side_peer *peer = completion->length == SIDE_MESSAGE_BYTES ? note_position(side, message) : NULL;
    side->transport->post_receive(side->transport, side->queue, message, SIDE_MESSAGE_BYTES);
    return peer;
}

void side_advance(epic_side *side)
{
    uint32_t ranks = side->group->ranks;
    while (side->sent - side->send_completions < SEND_DEPTH) {
        if (side->replies_owed) {
            while (!side->peers[side->next_replied].owed_reply)
                side->next_replied = (side->next_replied + 1) % ranks;
            side->peers[side->next_replied].owed_reply = false;
            side->replies_owed--;
            send_position(side, side->next_replied, REPLY);
        } else if (side->next_asked < ranks) {
            /* Each rank starts with its neighbour, so that no one is asked by all at once. */
            uint32_t rank = (side->rank + ++side->next_asked) % ranks;
            if (rank != side->rank && !(side->skips_replied && has_replied(side, rank)))
                send_position(side, rank, QUESTION);
        } else {
            break;
        }
    }
}

bool side_peer_is_unfinished(const epic_side *side)
{
    for (uint32_t rank = 0; rank < side->group->ranks; rank++)
        if (side->peers[rank].position.busy && side->peers[rank].position.calls_started <= side->own.calls_started)
            return true;
    return false;
}

bool side_heard_all(const epic_side *side, uint32_t first_round)
{
    for (uint32_t rank = 0; rank < side->group->ranks; rank++) {
        const side_peer *peer = &side->peers[rank];
        bool is_done = peer->position.calls_started >= side->own.calls_started + peer->position.busy;
        if (rank != side->rank && peer->heard_in_round < first_round && !is_done)
            return false;
    }
    return true;
}

static side_presence presence_of(const epic_side *side, uint32_t rank, uint32_t first_round)
{
    const side_peer *peer = &side->peers[rank];
    if (rank == side->rank)
        return SIDE_PRESENT;
    if (peer->heard_in_round < first_round)
        return SIDE_SILENT;
    return peer->position.calls_started < side->own.calls_started ? SIDE_BEHIND : SIDE_PRESENT;
}

side_roll side_call_roll(const epic_side *side, uint32_t first_round, side_presence wanted)
{
    side_roll roll = {0};
    for (uint32_t rank = 0; rank < side->group->ranks; rank++)
        if (presence_of(side, rank, first_round) == wanted && roll.count++ < SIDE_RANKS_NAMED)
            roll.first[roll.count - 1] = rank;
    return roll;
}

#define APPEND(text, size, ...) snprintf((text) + strlen(text), (size) - strlen(text), __VA_ARGS__)

static void list_ranks(const epic_side *side, uint32_t first_round, side_presence wanted, char *text, size_t size)
{
    side_roll roll = side_call_roll(side, first_round, wanted);
    uint32_t total = roll.count, named = 0;
    if (!total)
        return;
    APPEND(text, size, "%s%s", *text ? "; " : "", total == 1 ? "rank" : "ranks");
    for (; named < smaller(total, SIDE_RANKS_NAMED); named++)
        APPEND(text, size, "%s %" PRIu32, named ? "," : "", roll.first[named]);
    if (named < total)
        APPEND(text, size, " and %" PRIu32 " more", total - named);
    if (wanted == SIDE_SILENT)
        APPEND(text, size, " %s not answer", total == 1 ? "does" : "do");
    else
        APPEND(text, size, " %s not entered the call", total == 1 ? "has" : "have");
}

void side_explain_stall(const epic_side *side, uint32_t first_round, char *text, size_t size)
{
    *text = 0;
    list_ranks(side, first_round, SIDE_SILENT, text, size);
    list_ranks(side, first_round, SIDE_BEHIND, text, size);
}
