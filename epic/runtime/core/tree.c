#include "tree.h"

#include "bytes.h"
#include "call.h"
#include "step.h"

#define SCALE_LANES_PER_STEP 128

/* A step's ACK may trail its result by a round trip. Twice the window of send buffers hides that. */
epic_queue_spec tree_queue_spec(epic_connection connection, uint32_t first_psn)
{
    uint32_t window = connection.window;
    connection.window = 2 * window;
    return (epic_queue_spec){connection, false, first_psn, 2 * window, window, 0};
}

void tree_layout(epic_tree *tree, epic_arena *arena, const epic_group *group, uint32_t rank)
{
    const epic_member *member = &group->members[rank];
    epic_queue_spec spec = tree_queue_spec(member->tree, group->first_psn);
    tree->group = group;
    tree->rank = rank;
    tree->ranks = member->tree_ranks;
    tree->payload = member->tree.mtu;
    tree->window = member->tree.window;
    tree->scale_capacity = 2 * (tree->window + 1) + SCALE_LANES_PER_STEP;
    channel_layout(&tree->channel, arena, &spec, NULL);
    tree->immediates = epic_take(arena, spec.send_depth, sizeof *tree->immediates);
    tree->infinities = epic_take(arena, 1, tree->payload);
    tree->pending = epic_take(arena, tree->window, sizeof *tree->pending);
    tree->scales = epic_take(arena, tree->scale_capacity, sizeof *tree->scales);
}

const char *tree_refusal(const epic_tree *tree, const epic_call *call)
{
    epic_call carried = epic_as_carried(call);
    if (call->lane_bits && !fixed_point_for(call, tree->ranks))
        return "a switch cannot add this type in these lanes";
    if (!call->lane_bits && 1u << lanes_format(&carried, 1).lane_log > tree->payload)
        return "an element is larger than the group's payload";
    return NULL;
}

void tree_start(epic_tree *tree, const epic_task *task)
{
    tree_schedule *schedule = &tree->schedule;
    const epic_call *call = &task->call;
    memset(schedule, 0, sizeof *schedule);
    schedule->call = epic_as_carried(call);
    schedule->input = task->input;
    schedule->output = task->output;
    schedule->check = task->check;
    schedule->format = lanes_format(&schedule->call, tree->ranks);
    if (call->lane_bits) {
        schedule->fixed = fixed_point_for(call, tree->ranks);
        schedule->format.operation = LANES_ADD;
        schedule->format.lane_log = call->lane_bits == 32 ? 2 : 1;
    }
    schedule->segment_length = schedule->call.count / (call->kind == EPIC_REDUCE_SCATTER ? tree->ranks : 1);
    schedule->blocks_per_segment = divide_up(schedule->segment_length, tree->payload >> schedule->format.lane_log);
    bool segmented = call->kind == EPIC_REDUCE_SCATTER || call->kind == EPIC_ALLGATHER;
    schedule->blocks = schedule->blocks_per_segment * (segmented ? tree->ranks : 1);
    if (!schedule->blocks) {
        /* An empty call still takes one step, in which ranks meet and can be seen to disagree. */
        schedule->blocks = schedule->blocks_per_segment = 1;
        schedule->fixed = NULL;
    }
}

/* One packet's worth of the call. `input` and `output` are null where this rank gives or gets nothing. */
typedef struct block {
    const uint8_t *input;
    uint8_t *output;
    uint32_t count;
    bool rooted;
    uint32_t receiver;
} block;

static block locate_block(const epic_tree *tree, uint64_t number)
{
    const tree_schedule *schedule = &tree->schedule;
    epic_kind kind = schedule->call.kind;
    unsigned size_log = epic_size_log(schedule->call.type);
    uint64_t lanes = tree->payload >> schedule->format.lane_log;
    uint32_t segment = (uint32_t)(number / schedule->blocks_per_segment);
    uint64_t first = number % schedule->blocks_per_segment * lanes;
    uint64_t in_segment = first << size_log, in_whole = (segment * schedule->segment_length + first) << size_log;
    uint32_t owner = epic_has_root(kind) ? schedule->call.root : segment;

    block found = {.count = (uint32_t)smaller(lanes, schedule->segment_length - first)};
    found.rooted = kind == EPIC_REDUCE || kind == EPIC_REDUCE_SCATTER;
    found.receiver = found.rooted ? tree->group->members[owner].position : 0;
    if (found.count && (epic_reduces(kind) || owner == tree->rank))
        found.input = schedule->input + (kind == EPIC_ALLGATHER ? in_segment : in_whole);
    if (found.count && (!found.rooted || owner == tree->rank))
        found.output = schedule->output + (kind == EPIC_REDUCE_SCATTER ? in_segment : in_whole);
    return found;
}

/* Sends a step whose payload is the first `bytes` of the next buffer, or zeros. A rank with nothing to give
 * cannot send just a header: a switch may have to turn this packet into the result, and cannot make it grow. */
static pending_step *send_step(epic_tree *tree, step_header header, uint32_t bytes, bool contributes)
{
    uint32_t used = contributes ? bytes : 0;
    header.size = step_size_for(bytes);
    memset(channel_room(&tree->channel) + used, 0, header.size - used);
    pending_step *pending = &tree->pending[tree->channel.sent % tree->window];
    pending->immediate = step_pack(&header);
    tree->immediates[tree->channel.sent % tree->channel.send_depth] = pending->immediate;
    if (tree->is_cut_off)
        tree->channel.acknowledged = ++tree->channel.sent;
    else
        channel_send(&tree->channel, header.size, pending->immediate);
    return pending;
}

static void send_scales(epic_tree *tree)
{
    tree_schedule *schedule = &tree->schedule;
    uint64_t first = schedule->scales_sent;
    uint32_t lanes = (uint32_t)smaller(smaller(SCALE_LANES_PER_STEP, tree->payload / 4), 2 * schedule->blocks - first);
    block_scale scale = {0};
    for (uint64_t lane = first; lane < first + lanes; lane++) {
        if (lane == first || lane % 2 == 0) {
            block scanned = locate_block(tree, lane / 2);
            scale = schedule->fixed->scan(scanned.input, scanned.count);
        }
        store_be32(channel_room(&tree->channel) + 4 * (lane - first), lane % 2 ? scale.non_finite : scale.largest);
    }
    schedule->scales_sent += lanes;
    step_header header = {.operation = LANES_MAX, .lane_log = 2, .check = schedule->check};
    pending_step *pending = send_step(tree, header, 4 * lanes, true);
    pending->role = STEP_SCALES;
    pending->count = lanes;
}

static block_scale agreed_scale(const epic_tree *tree, uint64_t number)
{
    return (block_scale){tree->scales[2 * number % tree->scale_capacity], tree->scales[(2 * number + 1) % tree->scale_capacity]};
}

/* Blocks lie a page apart, and a processor's own prefetching starts afresh at each page. */
static void prefetch_following(const epic_tree *tree, const uint8_t *elements, uint32_t count)
{
    size_t bytes = (size_t)count << epic_size_log(tree->schedule.call.type);
    if (elements && tree->schedule.blocks > 1)
        prefetch((uintptr_t)elements + bytes, bytes);
}

static void send_block(epic_tree *tree)
{
    tree_schedule *schedule = &tree->schedule;
    block next = locate_block(tree, schedule->next_block);
    block_scale scale = schedule->fixed ? agreed_scale(tree, schedule->next_block) : (block_scale){0};
    /* A rooted step has room for little of the check, so a call's first step is never one. */
    next.rooted &= schedule->next_block > 0;
    /* A copy is the same in lanes of any width, and every switch has 32 bits. */
    step_header header = {.operation = schedule->format.operation, .rooted = next.rooted, .receiver = next.receiver,
                          .lane_log = epic_reduces(schedule->call.kind) ? schedule->format.lane_log : 2,
                          .check = schedule->check};
    prefetch_following(tree, next.input, next.count);
    prefetch((uintptr_t)channel_room(&tree->channel) + tree->payload, next.count << schedule->format.lane_log);
    double factor = 0;
    /* Infinities go first: in place, the block's result overwrites the input that they are read from. */
    schedule->infinities_sent = scale.non_finite && !schedule->infinities_sent;
    if (schedule->infinities_sent) {
        schedule->fixed->count_infinities(channel_room(&tree->channel), next.input, next.count);
    } else {
        header.last = ++schedule->next_block == schedule->blocks;
        if (schedule->fixed) {
            factor = fixed_point_factor(scale, schedule->call.lane_bits, tree->ranks);
            schedule->fixed->encode(channel_room(&tree->channel), next.input, next.count, factor);
        } else if (next.input) {
            lanes_encode(&schedule->format, channel_room(&tree->channel), next.input, next.count);
        }
    }
    pending_step *pending = send_step(tree, header, next.count << schedule->format.lane_log, next.input);
    pending->role = schedule->infinities_sent ? STEP_INFINITIES : STEP_DATA;
    pending->count = next.output ? next.count : 0;
    pending->non_finite = scale.non_finite;
    pending->factor = factor;
    pending->output = next.output;
}

static void use_result(epic_tree *tree, const pending_step *step, const uint8_t *lanes)
{
    tree_schedule *schedule = &tree->schedule;
    prefetch_following(tree, step->output, step->count);
    if (step->role == STEP_SCALES) {
        for (uint32_t i = 0; i < step->count; i++)
            tree->scales[schedule->scales_known++ % tree->scale_capacity] = load_be32(lanes + 4 * i);
    } else if (step->role == STEP_INFINITIES) {
        memcpy(tree->infinities, lanes, step->count << schedule->format.lane_log);
    } else if (schedule->fixed) {
        schedule->fixed->decode(step->output, lanes, step->count, step->factor, schedule->format.divisor);
        if (step->non_finite)
            schedule->fixed->restore_infinities(step->output, tree->infinities, step->count);
    } else {
        lanes_decode(&schedule->format, step->output, lanes, step->count);
    }
}

static uint64_t unanswered(const epic_tree *tree) { return tree->channel.sent - tree->channel.released; }

bool tree_take_result(epic_tree *tree, const channel_message *result)
{
    pending_step *step = &tree->pending[tree->channel.released % tree->window];
    uint32_t needed = step->count << (step->role == STEP_SCALES ? 2 : tree->schedule.format.lane_log);
    if (!unanswered(tree) || result->immediate != step->immediate || result->length < needed)
        return false;
    if (step->count)
        use_result(tree, step, result->data);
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
        send_step(tree, (step_header){.lane_log = 2, .last = true, .check = tree->session}, 0, false);
    return !tree->greets || tree->channel.released;
}

task_state tree_advance(epic_tree *tree)
{
    tree_schedule *schedule = &tree->schedule;
    for (const channel_message *result; !tree->is_cut_off && (result = channel_peek(&tree->channel));)
        if (!tree_take_result(tree, result))
            return TASK_FOREIGN_PACKET;
    if (!has_greeted(tree))
        return TASK_WAITING;
    /* Switches recycle their slots on the strength of this window. */
    while (schedule->next_block < schedule->blocks && unanswered(tree) < tree->window && channel_room(&tree->channel)) {
        /* Scales run a window ahead of their blocks. The order depends on counts alone, so all ranks share it. */
        uint64_t scaled_blocks = smaller(schedule->blocks, schedule->next_block + tree->window + 1);
        if (schedule->fixed && schedule->scales_sent < 2 * scaled_blocks)
            send_scales(tree);
        else if (schedule->fixed && schedule->scales_known < 2 * (schedule->next_block + 1))
            break;
        else
            send_block(tree);
    }
    return schedule->next_block == schedule->blocks && !unanswered(tree) ? TASK_DONE : TASK_WAITING;
}
