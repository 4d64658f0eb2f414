/* A connection's search for a source port whose path works.
 *
 * Only a NIC that gives up shows that a path is dead: sends also wait while the peer has no room. It does not show
 * whether the data or the ACKs are lost, and the responder sees nothing at all. So the requester takes turns: it changes
 * its own port, and the next time asks the peer to change, in the immediate of the side channel's datagrams. */
#include "pair.h"

#define TURN_SHIFT 24
#define QPN_MASK 0xFFFFFFu
#define RESENDS_BEFORE_GUESSING 2 /* About as long as the NIC takes to give up. */

static void take_next_path(verbs_pair *pair) { pair->search.path = (pair->search.path + 1) % TRANSPORT_PATHS; }

static void move(verbs_pair *pair)
{
    take_next_path(pair);
    pair_reconnect(pair);
}

/* The software transport never asks, so a long stall must stand for its request. */
static void guess_that_acks_are_lost(verbs_pair *pair, uint64_t progress, uint64_t now)
{
    pair_search *search = &pair->search;
    if (!search->quiet_since || search->progress != progress) {
        search->progress = progress;
        search->quiet_since = now;
    } else if (now - search->quiet_since >= RESENDS_BEFORE_GUESSING * pair_resend_ns(pair)) {
        search->quiet_since = now;
        move(pair);
    }
}

void pair_seek_path(verbs_pair *pair, uint64_t progress, uint64_t now)
{
    if (pair->sends.completed != pair->sends.posted)
        pair->search.is_on = true;
    else if (!pair->peer_is_on_verbs && pair->receives.completed)
        guess_that_acks_are_lost(pair, progress, now);
}

void pair_search_on_giving_up(verbs_pair *pair)
{
    pair_search *search = &pair->search;
    if (!search->is_on)
        return;
    search->is_peers_turn = ++search->turn % 2 == 0 && pair->peer_is_on_verbs;
    if (!search->is_peers_turn)
        take_next_path(pair);
}

uint32_t pair_plea(const verbs_pair *pair)
{
    if (!pair->search.is_on || !pair->search.is_peers_turn || pair->state == PAIR_CLOSED)
        return 0;
    return (uint32_t)pair->search.turn << TURN_SHIFT | pair->spec.connection.peer_qpn;
}

void pair_on_plea(verbs_pair *pair, uint32_t plea)
{
    uint8_t turn = (uint8_t)(plea >> TURN_SHIFT);
    if (!pair->peer_is_on_verbs || (plea & QPN_MASK) != pair->spec.connection.qpn || turn == pair->search.turn_obeyed)
        return;
    pair->search.turn_obeyed = turn;
    move(pair);
}
