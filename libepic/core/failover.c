#include "failover.h"

#include "bytes.h"
#include "step.h"

enum { TO_PREVIOUS_QPN = 2, TO_NEXT_QPN = 3 }; /* Added to the side channel's. */

static bool share_a_tree(const epic_group *group, uint32_t a, uint32_t b)
{
    return group->members[a].tree_ranks && group->members[a].leader == group->members[b].leader;
}

/* The chain follows the tree's leaves, which is the order in which an engine adds floats. */
static int64_t place_of(const epic_group *group, uint32_t rank) { return (int64_t)group->members[rank].position * group->ranks + rank; }

/* The nearest rank of the same tree in a direction, or the number of ranks. */
static uint32_t neighbour(const epic_group *group, uint32_t rank, int direction)
{
    uint32_t nearest = group->ranks;
    int64_t least = INT64_MAX;
    for (uint32_t other = 0; other < group->ranks; other++) {
        int64_t distance = (place_of(group, other) - place_of(group, rank)) * direction;
        if (distance > 0 && distance < least && share_a_tree(group, rank, other)) {
            nearest = other;
            least = distance;
        }
    }
    return nearest;
}

uint32_t failover_queue_specs(const epic_group *group, uint32_t rank, epic_queue_spec *specs)
{
    const epic_connection *tree = &group->members[rank].tree;
    uint32_t count = 0, depth = 2 * tree->window;
    for (uint32_t index = TO_PREVIOUS_QPN; index <= TO_NEXT_QPN; index++) {
        uint32_t peer = neighbour(group, rank, index == TO_NEXT_QPN ? 1 : -1);
        if (peer == group->ranks)
            continue;
        epic_connection connection = {group->side_qpn + index, group->members[peer].address, group->side_qpn + (index ^ 1),
                                      0xC000, group->everyone.mtu, group->everyone.window, group->everyone.retransmit_ns};
        specs[count++] = (epic_queue_spec){connection, false, group->first_psn, depth, depth, 0, false};
    }
    return count;
}

void failover_layout(epic_failover *failover, epic_arena *arena, const epic_group *group, uint32_t rank)
{
    epic_queue_spec specs[FAILOVER_MAX_LINKS];
    uint32_t count = failover_queue_specs(group, rank, specs), payload = group->members[rank].tree.mtu;
    failover->has_previous = neighbour(group, rank, -1) < group->ranks;
    failover->has_next = count > failover->has_previous;
    for (uint32_t i = 0; i < count; i++) {
        specs[i].connection.mtu = payload; /* A message is a step, however many packets that takes between hosts. */
        channel_layout(&failover->links[i], arena, &specs[i], NULL);
    }
    failover->scratch = epic_take(arena, 1, payload);
}

uint32_t failover_attach(epic_failover *failover, epic_transport *transport, uint32_t first_queue)
{
    uint32_t count = (uint32_t)failover->has_previous + failover->has_next;
    for (uint32_t i = 0; i < count; i++)
        channel_attach(&failover->links[i], transport, first_queue + i);
    return first_queue + count;
}

void failover_cut(const epic_failover *failover, epic_tree *tree, epic_side *side)
{
    if (tree->ranks)
        tree->channel.transport->shut_down(tree->channel.transport, tree->channel.queue);
    tree->is_cut_off = true;
    tree->channel.acknowledged = tree->channel.sent;
    side->cut = (side_cut){true, failover->keeps_tree ? UINT64_MAX : side->own.calls_started, tree->channel.released};
    side_ask(side);
}

void failover_try_start(epic_failover *failover, const epic_side *side)
{
    if (failover->is_running || !side->cut.is_made || side->cuts_heard + 1 < side->group->ranks)
        return;
    failover->is_running = true;
    failover->combined = side->cut.steps_answered;
    for (uint32_t rank = 0; rank < side->group->ranks; rank++) {
        const side_cut *cut = rank == side->rank ? &side->cut : &side->peers[rank].cut;
        failover->last_call = larger(failover->last_call, cut->last_call);
        if (share_a_tree(side->group, side->rank, rank))
            failover->combined = smaller(failover->combined, cut->steps_answered);
    }
    failover->resolved = failover->combined;
}

/* For a result that is in the previous link's next buffer, if there is such a link. Ranks ahead have it already. */
static void resolve(epic_failover *failover, epic_tree *tree, channel_message result)
{
    uint32_t offset = (uint32_t)smaller(step_offset_toward(result.immediate, tree->position, tree->position), result.length);
    if (failover->resolved++ == tree->channel.released)
        tree_take_result(tree, &(channel_message){result.data + offset, result.length - offset, result.immediate});
    if (failover->has_previous)
        channel_send(failover->links, result.length, result.immediate);
}

static uint8_t *result_room(epic_failover *failover) { return failover->has_previous ? channel_room(failover->links) : failover->scratch; }

static bool combine_step(epic_failover *failover, epic_tree *tree, epic_channel *next)
{
    const channel_message *partial = failover->has_previous ? channel_peek(failover->links) : NULL;
    uint8_t *lanes = next ? channel_room(next) : result_room(failover);
    if (failover->combined >= tree->channel.sent || (failover->has_previous && !partial) || !lanes)
        return false;
    size_t slot = failover->combined % tree->channel.send_depth;
    uint32_t immediate = tree->immediates[slot], size = step_held_size(immediate);
    if (partial && (partial->immediate != immediate || partial->length != size))
        return false;
    const uint8_t *own = tree->channel.send_buffers + slot * tree->payload;
    uint8_t *place = lanes + step_offset_from(immediate, tree->position, tree->position);
    if (partial) {
        /* The operands are in an engine's order, which decides between two NaNs. */
        memcpy(lanes, partial->data, size);
        lanes_combine(step_operation(immediate), step_lane_log(immediate), place, own, step_size(immediate));
        channel_release(failover->links);
    } else {
        memset(lanes, 0, size);
        memcpy(place, own, step_size(immediate));
    }
    failover->combined++;
    if (next)
        channel_send(next, size, immediate);
    else
        resolve(failover, tree, (channel_message){lanes, size, immediate});
    return true;
}

static bool pass_result_back(epic_failover *failover, epic_tree *tree, epic_channel *next)
{
    const channel_message *result = next ? channel_peek(next) : NULL;
    uint8_t *room = result_room(failover);
    if (!result || !room)
        return false;
    memcpy(room, result->data, result->length);
    resolve(failover, tree, *result);
    channel_release(next);
    return true;
}

bool failover_advance(epic_failover *failover, epic_tree *tree)
{
    epic_channel *next = failover->has_next ? &failover->links[failover->has_previous] : NULL;
    uint64_t answered = tree->channel.released;
    while (failover->is_running && (combine_step(failover, tree, next) || pass_result_back(failover, tree, next))) {}
    return tree->channel.released != answered;
}
