#include "tree.h"

#include "bytes.h"
#include "call.h"
#include "lanes.h"
#include "step.h"

#define SCALE_LANES_PER_STEP 128

/* A step's ACK trails its result by a round trip. Twice the window of send buffers hides that. */
static uint32_t send_depth(uint32_t window) { return 2 * window; }

epic_queue_spec tree_queue_spec(const epic_group *group, uint32_t rank)
{
    epic_connection connection = group->members[rank].tree;
    uint32_t window = connection.window;
    connection.window = send_depth(window);
    return (epic_queue_spec){connection, false, group->first_psn, send_depth(window), window};
}

void tree_layout(epic_tree *tree, epic_arena *arena, const epic_group *group, uint32_t rank)
{
    tree->group = group;
    tree->rank = rank;
    tree->payload = group->members[rank].tree.mtu;
    tree->window = group->members[rank].tree.window;
    tree->scale_capacity = 2 * (tree->window + 1) + SCALE_LANES_PER_STEP;
    tree->send_buffers = epic_take(arena, send_depth(tree->window), tree->payload);
    tree->receive_buffers = epic_take(arena, tree->window, tree->payload);
    tree->infinities = epic_take(arena, 1, tree->payload);
    tree->pending = epic_take(arena, tree->window, sizeof *tree->pending);
    tree->scales = epic_take(arena, tree->scale_capacity, sizeof *tree->scales);
}

void tree_attach(epic_tree *tree, epic_transport *transport, uint32_t queue)
{
    tree->transport = transport;
    tree->queue = queue;
    for (size_t i = 0; i < tree->window; i++)
        transport->post_receive(transport, queue, tree->receive_buffers + i * tree->payload, tree->payload);
}

/* Data that is only copied travels as bytes. */
static epic_call as_carried(const epic_call *call)
{
    epic_call carried = *call;
    if (!epic_reduces(call->kind)) {
        carried.count <<= epic_size_log(call->type);
        carried.type = EPIC_UINT8;
    }
    return carried;
}

const char *tree_refusal(const epic_tree *tree, const epic_call *call)
{
    if (call->op == EPIC_PROD)
        return "a switch cannot multiply";
    if (epic_adds_floats(call) && !fixed_point_for(call, tree->group->ranks))
        return "a switch cannot add this type in these lanes";
    if (1u << epic_size_log(as_carried(call).type) > tree->payload)
        return "an element is larger than the group's payload";
    return NULL;
}

/* Each field has an odd weight, so ranks that differ in just one of them always differ here, unless their
 * lengths are a multiple of 256 apart: and then the sizes or the number of their steps differ. */
static uint32_t call_check(const epic_call *call)
{
    uint32_t variant = ((call->lane_bits == 16) * 8u + call->op) * 12u + call->type;
    return (uint32_t)call->count + variant * 0x9E3779B1u + call->kind * 0x85EBCA6Bu + call->root * 0xC2B2AE35u;
}

void tree_start(epic_tree *tree, const epic_call *call, const void *input, void *output)
{
    tree_schedule *schedule = &tree->schedule;
    uint32_t ranks = tree->group->ranks;
    memset(schedule, 0, sizeof *schedule);
    schedule->call = as_carried(call);
    schedule->input = input;
    schedule->output = output;
    schedule->fixed = epic_adds_floats(call) ? fixed_point_for(call, ranks) : NULL;
    schedule->lane_log = schedule->fixed ? (call->lane_bits == 32 ? 2 : 1) : epic_size_log(schedule->call.type);
    schedule->check = call_check(call);
    schedule->segment_length = schedule->call.count / (call->kind == EPIC_REDUCE_SCATTER ? ranks : 1);
    schedule->blocks_per_segment = divide_up(schedule->segment_length, tree->payload >> schedule->lane_log);
    bool segmented = call->kind == EPIC_REDUCE_SCATTER || call->kind == EPIC_ALLGATHER;
    schedule->blocks = schedule->blocks_per_segment * (segmented ? ranks : 1);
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
    uint64_t lanes = tree->payload >> schedule->lane_log;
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

static uint8_t *next_send_buffer(const epic_tree *tree)
{
    return tree->send_buffers + tree->sent % send_depth(tree->window) * tree->payload;
}

/* Sends `lanes` lanes from the next send buffer. A rank with nothing to give sends zeros, not just a header:
 * its packet may be the one that the switch turns into the result, and a switch cannot make packets grow. */
static pending_step *send_step(epic_tree *tree, step_header header, uint32_t lanes, bool contributes)
{
    uint32_t used = contributes ? lanes << header.lane_log : 0;
    header.size = step_size_for(lanes << header.lane_log);
    header.check = tree->schedule.check;
    epic_send send;
    memset(&send, 0, sizeof send);
    send.data = next_send_buffer(tree);
    send.length = header.size;
    send.immediate = step_pack(&header);
    send.has_immediate = true;
    memset(next_send_buffer(tree) + used, 0, header.size - used);
    tree->transport->post_send(tree->transport, tree->queue, &send);

    pending_step *pending = &tree->pending[tree->sent++ % tree->window];
    pending->immediate = send.immediate;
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
        store_be32(next_send_buffer(tree) + 4 * (lane - first), lane % 2 ? scale.non_finite : scale.largest);
    }
    schedule->scales_sent += lanes;
    pending_step *pending = send_step(tree, (step_header){.operation = LANES_MAX, .lane_log = 2}, lanes, true);
    pending->role = STEP_SCALES;
    pending->count = lanes;
}

static block_scale agreed_scale(const epic_tree *tree, uint64_t number)
{
    return (block_scale){tree->scales[2 * number % tree->scale_capacity], tree->scales[(2 * number + 1) % tree->scale_capacity]};
}

static void send_block(epic_tree *tree)
{
    tree_schedule *schedule = &tree->schedule;
    block next = locate_block(tree, schedule->next_block);
    block_scale scale = schedule->fixed ? agreed_scale(tree, schedule->next_block) : (block_scale){0};
    step_header header = {.operation = lanes_operation(&schedule->call), .lane_log = schedule->lane_log,
                          .rooted = next.rooted, .receiver = next.receiver};
    double factor = 0;
    /* Infinities go first: in place, the block's result overwrites the input that they are read from. */
    schedule->infinities_sent = scale.non_finite && !schedule->infinities_sent;
    if (schedule->infinities_sent) {
        schedule->fixed->count_infinities(next_send_buffer(tree), next.input, next.count);
    } else {
        header.last = ++schedule->next_block == schedule->blocks;
        if (schedule->fixed) {
            factor = fixed_point_factor(scale, schedule->call.lane_bits, tree->group->ranks);
            schedule->fixed->encode(next_send_buffer(tree), next.input, next.count, factor);
        } else if (next.input) {
            lanes_encode(&schedule->call, next_send_buffer(tree), next.input, next.count);
        }
    }
    pending_step *pending = send_step(tree, header, next.count, next.input);
    pending->role = schedule->infinities_sent ? STEP_INFINITIES : STEP_DATA;
    pending->count = next.output ? next.count : 0;
    pending->non_finite = scale.non_finite;
    pending->factor = factor;
    pending->output = next.output;
}

bool tree_advance(epic_tree *tree)
{
    tree_schedule *schedule = &tree->schedule;
    /* The switch recycles slots on the strength of the first of these two limits. */
    while (schedule->next_block < schedule->blocks && tree->sent - tree->answered < tree->window &&
           tree->sent - tree->acknowledged < send_depth(tree->window)) {
        /* Scales run a window ahead of their blocks. The order depends on counts alone, so all ranks share it. */
        uint64_t scaled_blocks = smaller(schedule->blocks, schedule->next_block + tree->window + 1);
        if (schedule->fixed && schedule->scales_sent < 2 * scaled_blocks)
            send_scales(tree);
        else if (schedule->fixed && schedule->scales_known < 2 * (schedule->next_block + 1))
            break;
        else
            send_block(tree);
    }
    return schedule->next_block == schedule->blocks && tree->answered == tree->sent;
}

static void take_result(epic_tree *tree, const pending_step *step, const uint8_t *lanes)
{
    tree_schedule *schedule = &tree->schedule;
    uint32_t divisor = schedule->call.op == EPIC_AVG ? tree->group->ranks : 1;
    if (step->role == STEP_SCALES) {
        for (uint32_t i = 0; i < step->count; i++)
            tree->scales[schedule->scales_known++ % tree->scale_capacity] = load_be32(lanes + 4 * i);
    } else if (step->role == STEP_INFINITIES) {
        memcpy(tree->infinities, lanes, step->count << schedule->lane_log);
    } else if (schedule->fixed) {
        schedule->fixed->decode(step->output, lanes, step->count, step->factor, divisor);
        if (step->non_finite)
            schedule->fixed->restore_infinities(step->output, tree->infinities, step->count);
    } else {
        lanes_decode(&schedule->call, step->output, lanes, step->count);
        if (divisor > 1)
            lanes_average(schedule->call.type, step->output, step->count, divisor);
    }
}

bool tree_on_completion(epic_tree *tree, const epic_completion *completion)
{
    if (completion->event == EPIC_SENT) {
        tree->acknowledged++;
        return true;
    }
    size_t slot = tree->answered % tree->window;
    pending_step *step = &tree->pending[slot];
    uint8_t *lanes = tree->receive_buffers + slot * tree->payload;
    uint32_t needed = step->count << (step->role == STEP_SCALES ? 2 : tree->schedule.lane_log);
    if (tree->answered == tree->sent || completion->immediate != step->immediate || completion->length < needed)
        return false;
    if (step->count)
        take_result(tree, step, lanes);
    memset(step, 0, sizeof *step);
    tree->answered++;
    return tree->transport->post_receive(tree->transport, tree->queue, lanes, tree->payload);
}
