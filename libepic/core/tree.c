#include "tree.h"

#include <string.h>

/* A step's ACK may trail its result by a round trip. Twice the window of send buffers hides that. */
epic_queue_spec tree_queue_spec(epic_connection connection, uint32_t first_psn)
{
    uint32_t window = connection.window;
    connection.window = 2 * window;
    return (epic_queue_spec){connection, false, first_psn, 2 * window, window, 0, true};
}

void tree_layout(epic_tree *tree, epic_arena *arena, const epic_group *group, uint32_t rank)
{
    const epic_member *member = &group->members[rank];
    epic_queue_spec spec = tree_queue_spec(member->tree, group->first_psn);
    tree->ranks = member->tree_ranks;
    tree->position = member->position;
    tree->payload = member->tree.mtu;
    tree->window = member->tree.window;
    tree->takes_headers = member->tree_takes_headers;
    channel_layout(&tree->channel, arena, &spec, NULL);
    tree->immediates = epic_take(arena, spec.send_depth, sizeof *tree->immediates);
    tree->pending = epic_take(arena, tree->window, sizeof *tree->pending);
    schedule_layout(&tree->schedule, arena, group, rank);
}

/* Below a P4 switch, a rank with nothing to give sends zeros and not just a header: the switch may have to turn this
 * packet into the result, and cannot make it grow. */
static void send_step(epic_tree *tree, const outgoing_step *step)
{
    uint32_t immediate = step_pack(&step->header), size = step->header.size;
    memset(channel_room(&tree->channel) + step->given, 0, size - step->given);
    pending_step *pending = &tree->pending[tree->channel.sent % tree->window];
    *pending = step->pending;
    pending->immediate = tree->immediates[tree->channel.sent % tree->channel.send_depth] = immediate;
    if (tree->is_cut_off)
        tree->channel.acknowledged = ++tree->channel.sent;
    else
        channel_send(&tree->channel, tree->takes_headers && !step->given ? 0 : size, immediate);
}

static uint64_t unanswered(const epic_tree *tree) { return tree->channel.sent - tree->channel.released; }

bool tree_take_result(epic_tree *tree, const channel_message *result)
{
    pending_step *step = &tree->pending[tree->channel.released % tree->window];
    if (!unanswered(tree) || result->immediate != step->immediate || result->length < step->needed)
        return false;
    schedule_use_result(&tree->schedule, step, result->data);
    memset(step, 0, sizeof *step);
    if (tree->is_cut_off)
        tree->channel.released++;
    else
        channel_release(&tree->channel);
    return true;
}

/* A switch that still holds an earlier run's steps would answer with that run's sums. So the first step is an
 * empty one that only this run can match, and nothing follows until it has been answered. */
static bool has_greeted(epic_tree *tree)
{
    if (tree->greets && tree->session && !tree->channel.sent)
        send_step(tree, &(outgoing_step){.header = {.lane_log = 2, .last = true, .check = tree->session}});
    return !tree->greets || tree->channel.released;
}

task_state tree_advance(epic_tree *tree)
{
    for (const channel_message *result; !tree->is_cut_off && (result = channel_peek(&tree->channel));)
        if (!tree_take_result(tree, result))
            return TASK_FOREIGN_PACKET;
    if (!has_greeted(tree))
        return TASK_WAITING;
    /* Switches recycle their slots on the strength of this window. */
    while (schedule_has_more(&tree->schedule) && unanswered(tree) < tree->window && channel_room(&tree->channel)) {
        outgoing_step step;
        if (!schedule_next(&tree->schedule, channel_room(&tree->channel), &step))
            break;
        send_step(tree, &step);
    }
    return schedule_has_more(&tree->schedule) || unanswered(tree) ? TASK_WAITING : TASK_DONE;
}
