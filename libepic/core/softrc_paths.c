/* Finding a way round a dead link, by changing the source port that ECMP hashes. One port carries an end's data and
 * its ACKs, so each end moves its own: when its packets draw no answer, or when its ACKs draw the same packets again. */
#include "softrc_state.h"

static void try_next_port(softrc_queue *queue)
{
    queue->spec.connection.source_port = transport_source_port(queue->spec.connection.source_port, 1);
}

void softrc_seek_path(epic_transport *transport, uint32_t index)
{
    softrc_queue *queue = &((softrc *)transport)->queues[index];
    softrc_search *search = &queue->search;
    search->for_data = queue->requester.unacked_psn != queue->requester.unsent_psn;
    search->for_acks = true;
    search->first_psn = queue->responder.expected_psn;
}

bool softrc_is_trying_paths(const softrc_queue *queue) { return queue->search.timeouts && queue->search.timeouts <= 2 * TRANSPORT_PATHS; }

/* The present port gets one more try, since a peer that only holds its ACKs back would answer that. */
void softrc_search_on_timeout(softrc_queue *queue)
{
    if (queue->search.for_data && queue->search.timeouts++)
        try_next_port(queue);
}

void softrc_search_on_answer(softrc_queue *queue)
{
    queue->search.for_data = queue->search.has_duplicate = false;
    queue->search.timeouts = 0;
}

void softrc_search_on_duplicate(const softrc *rc, softrc_queue *queue, uint32_t psn, uint64_t now)
{
    softrc_search *search = &queue->search;
    /* Without our ACKs, the peer could not have sent more than a window. */
    search->for_acks &= queue->responder.expected_psn - search->first_psn <= queue->spec.connection.window;
    if (!search->for_acks)
        return;
    /* Resends that come all at once have only waited for this process. */
    bool has_timed_out_again = search->has_duplicate && roce_psn_distance(psn, search->duplicate_psn) <= 0 &&
                               now - search->duplicate_at >= softrc_base_timeout(rc, queue) / 4;
    if (has_timed_out_again)
        try_next_port(queue);
    search->has_duplicate = true;
    search->duplicate_psn = psn;
    search->duplicate_at = now;
}
