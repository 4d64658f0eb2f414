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
    tree->prelude = epic_take(arena, 1, tree->payload);
    tree->pending = epic_take(arena, tree->window, sizeof *tree->pending);
    tree->scales = epic_take(arena, tree->scale_capacity, sizeof *tree->scales);
    tree->exponents = epic_take(arena, WIRE_SHORT_CALL_BYTES, 1);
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
        schedule->precise = element_codec_for(call);
        schedule->fixed = schedule->precise ? NULL : fixed_point_for(call, tree->ranks);
        schedule->format.operation = LANES_ADD;
        schedule->format.lane_log = epic_lane_bits(call) == 32 ? 2 : 1;
    }
    schedule->segment_length = schedule->call.count / (epic_scatters(call->kind) ? tree->ranks : 1);
    schedule->blocks_per_segment = divide_up(schedule->segment_length, tree->payload >> schedule->format.lane_log);
    bool segmented = epic_scatters(call->kind) || epic_gathers(call->kind);
    schedule->blocks = schedule->blocks_per_segment * (segmented ? tree->ranks : 1);
    if (!schedule->blocks) {
        /* An empty call still takes one step, in which ranks meet and can be seen to disagree. */
        schedule->blocks = schedule->blocks_per_segment = 1;
        schedule->fixed = NULL;
        schedule->precise = NULL;
    }
}

/* One packet's worth of the call. `input` and `output` are null where this rank gives or gets nothing. */
typedef struct block {
    const uint8_t *input;
    uint8_t *output;
    uint64_t first; /* Its place among the elements of all segments. */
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
    uint32_t owner = epic_has_root(kind) ? schedule->call.root : segment;

    block found = {.first = segment * schedule->segment_length + first,
                   .count = (uint32_t)smaller(lanes, schedule->segment_length - first)};
    uint64_t in_segment = first << size_log, in_whole = found.first << size_log;
    found.rooted = epic_ends_at_root(kind) || epic_scatters(kind);
    found.receiver = found.rooted ? tree->group->members[owner].position : 0;
    if (found.count && (epic_reduces(kind) || owner == tree->rank))
        found.input = schedule->input + (epic_gathers(kind) ? in_segment : in_whole);
    if (found.count && (!found.rooted || owner == tree->rank))
        found.output = schedule->output + (epic_scatters(kind) ? in_segment : in_whole);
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

/* How many lanes of scales the call's first blocks need. */
static uint64_t scale_lanes(const epic_tree *tree, uint64_t blocks)
{
    if (!tree->schedule.precise)
        return tree->schedule.fixed ? 2 * blocks : 0;
    block last = locate_block(tree, blocks - 1);
    return last.first + last.count;
}

static void write_block_scales(const epic_tree *tree, uint8_t *room, uint64_t first, uint32_t lanes)
{
    block_scale scale = {0};
    for (uint64_t lane = first; lane < first + lanes; lane++) {
        if (lane == first || lane % 2 == 0) {
            block scanned = locate_block(tree, lane / 2);
            scale = tree->schedule.fixed->scan(scanned.input, scanned.count);
        }
        store_be32(room + 4 * (lane - first), lane % 2 ? scale.non_finite : scale.largest);
    }
}

static void send_scales(epic_tree *tree)
{
    tree_schedule *schedule = &tree->schedule;
    uint8_t *room = channel_room(&tree->channel);
    uint64_t first = schedule->scales_sent;
    uint32_t lanes = (uint32_t)smaller(tree->payload / 4, scale_lanes(tree, schedule->blocks) - first);
    if (schedule->precise) {
        schedule->precise->write_exponents(room, schedule->input + (first << epic_size_log(schedule->call.type)), lanes);
    } else {
        lanes = (uint32_t)smaller(lanes, SCALE_LANES_PER_STEP);
        write_block_scales(tree, room, first, lanes);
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

/* Then a step holds a block's high digits and after them its low ones. Otherwise those are its prelude. */
static bool packs_both_digits(const epic_tree *tree, uint32_t count)
{
    return tree->schedule.precise && tree->schedule.precise->has_low_digit && 8 * count <= tree->payload;
}

/* Returns the bytes that it has filled. */
static uint32_t write_digits(epic_tree *tree, const block *next, bool is_prelude)
{
    const element_codec *codec = tree->schedule.precise;
    const uint8_t *exponents = tree->exponents + next->first;
    uint8_t *room = channel_room(&tree->channel);
    codec->write_digits(room, next->input, exponents, next->count, tree->ranks, is_prelude);
    if (!packs_both_digits(tree, next->count))
        return 4 * next->count;
    codec->write_digits(room + 4 * next->count, next->input, exponents, next->count, tree->ranks, true);
    return 8 * next->count;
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
    uint8_t *room = channel_room(&tree->channel);
    uint32_t bytes = next.count << schedule->format.lane_log;
    prefetch_following(tree, next.input, next.count);
    prefetch((uintptr_t)room + tree->payload, bytes);
    /* The prelude goes first: in place, the block's result overwrites the input that it is read from. */
    bool has_prelude = schedule->precise ? schedule->precise->has_low_digit && !packs_both_digits(tree, next.count) : scale.non_finite;
    bool is_prelude = schedule->prelude_sent = has_prelude && !schedule->prelude_sent;
    if (!is_prelude)
        header.last = ++schedule->next_block == schedule->blocks;
    double factor = 0;
    if (schedule->precise) {
        bytes = write_digits(tree, &next, is_prelude);
    } else if (is_prelude) {
        schedule->fixed->count_infinities(room, next.input, next.count);
    } else if (schedule->fixed) {
        factor = fixed_point_factor(scale, epic_lane_bits(&schedule->call), tree->ranks);
        schedule->fixed->encode(room, next.input, next.count, factor);
    } else if (next.input) {
        lanes_encode(&schedule->format, room, next.input, next.count);
    }
    pending_step *pending = send_step(tree, header, bytes, next.input);
    pending->role = is_prelude ? STEP_PRELUDE : STEP_DATA;
    pending->count = next.output ? next.count : 0;
    pending->has_prelude = has_prelude;
    pending->first = schedule->precise ? (uint32_t)next.first : 0;
    pending->factor = factor;
    pending->output = next.output;
}

static void use_result(epic_tree *tree, const pending_step *step, const uint8_t *lanes)
{
    tree_schedule *schedule = &tree->schedule;
    prefetch_following(tree, step->output, step->count);
    if (step->role == STEP_SCALES && schedule->precise) {
        for (uint32_t i = 0; i < step->count; i++)
            tree->exponents[schedule->scales_known++] = (uint8_t)load_be32(lanes + 4 * i);
    } else if (step->role == STEP_SCALES) {
        for (uint32_t i = 0; i < step->count; i++)
            tree->scales[schedule->scales_known++ % tree->scale_capacity] = load_be32(lanes + 4 * i);
    } else if (step->role == STEP_PRELUDE) {
        memcpy(tree->prelude, lanes, step->count << schedule->format.lane_log);
    } else if (schedule->precise) {
        const uint8_t *low = step->has_prelude ? tree->prelude : lanes + 4 * step->count;
        schedule->precise->read_sums(step->output, lanes, low, tree->exponents + step->first, step->count, tree->ranks,
                                     schedule->format.divisor);
    } else if (schedule->fixed) {
        schedule->fixed->decode(step->output, lanes, step->count, step->factor, schedule->format.divisor);
        if (step->has_prelude)
            schedule->fixed->restore_infinities(step->output, tree->prelude, step->count);
    } else {
        lanes_decode(&schedule->format, step->output, lanes, step->count);
    }
}

static uint64_t unanswered(const epic_tree *tree) { return tree->channel.sent - tree->channel.released; }

bool tree_take_result(epic_tree *tree, const channel_message *result)
{
    pending_step *step = &tree->pending[tree->channel.released % tree->window];
    uint32_t needed = step->count << (step->role == STEP_SCALES ? 2 : tree->schedule.format.lane_log);
    if (step->role == STEP_DATA && packs_both_digits(tree, step->count))
        needed *= 2;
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
        if (schedule->scales_sent < scale_lanes(tree, scaled_blocks))
            send_scales(tree);
        else if (schedule->scales_known < scale_lanes(tree, schedule->next_block + 1))
            break;
        else
            send_block(tree);
    }
    return schedule->next_block == schedule->blocks && !unanswered(tree) ? TASK_DONE : TASK_WAITING;
}
