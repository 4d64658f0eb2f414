#include "schedule.h"

#include "bytes.h"
#include "call.h"

/* So few that the blocks which were scanned for a step are still in the cache when they are sent. */
#define BLOCKS_PER_SCALE_STEP 64
#define MAX_SCALES_PER_BLOCK (WIRE_MAX_PAYLOAD / 2 / WIRE_SHORT_RUN)

void schedule_layout(tree_schedule *self, epic_arena *arena, const epic_group *group, uint32_t rank)
{
    const epic_member *member = &group->members[rank];
    self->group = group;
    self->rank = rank;
    self->ranks = member->tree_ranks;
    self->payload = member->tree.mtu;
    self->window = member->tree.window;
    /* Blocks are unanswered for up to a window, and scales run a window and a step ahead. */
    uint32_t blocks = 2 * self->window + 2 + (uint32_t)smaller(BLOCKS_PER_SCALE_STEP, self->payload / 2);
    self->scale_capacity = blocks * (uint32_t)divide_up(self->payload / 2, WIRE_SHORT_RUN);
    self->scales = epic_take(arena, self->scale_capacity, sizeof *self->scales);
    self->exponents = epic_take(arena, WIRE_SHORT_CALL_BYTES, 1);
    self->low_digits = epic_take(arena, 1, self->payload);
    self->tails = epic_take(arena, self->payload / 2, sizeof *self->tails);
}

const char *schedule_refusal(const tree_schedule *self, const epic_call *call)
{
    epic_call carried = epic_as_carried(call);
    if (call->lane_bits && !fixed_point_fits(call, self->ranks))
        return "a switch cannot add this type in these lanes";
    if (!call->lane_bits && 1u << lanes_format(&carried, 1).lane_log > self->payload)
        return "an element is larger than the group's payload";
    return NULL;
}

bool schedule_can_exchange(const epic_member *member, const epic_call *call)
{
    bool adds_integers = call->lane_bits ? !element_codec_for(call) : lanes_format(call, 1).operation == LANES_ADD;
    return call->algorithm == EPIC_TREE && member->tree_exchanges && call->gather_count && call->count && adds_integers;
}

void schedule_start(tree_schedule *self, const epic_task *task)
{
    call_progress *progress = &self->call;
    epic_call call = epic_as_carried(&task->call);
    memset(progress, 0, sizeof *progress);
    progress->payload = call.gather_count ? self->payload / 2 : self->payload;
    progress->check = task->check;
    progress->format = lanes_format(&call, self->ranks);
    uint32_t block_length = progress->payload >> progress->format.lane_log;
    if (call.lane_bits && call.count) {
        progress->codec = element_codec_for(&call);
        progress->encoding = progress->codec ? AS_SCALED_ELEMENTS : AS_FIXED_POINT;
        progress->fixed = fixed_point_format(&call, self->ranks, progress->payload);
        block_length = progress->payload >> (progress->codec ? 2 : progress->fixed.lane_log);
        progress->runs_per_block = (uint32_t)divide_up(block_length, progress->fixed.run_length);
        progress->scales_per_block = progress->runs_per_block * progress->fixed.scale_lanes;
    }
    if (call.lane_bits)
        progress->format.operation = LANES_ADD;
    progress->cut = blocks_cut(&call, task->input, task->output, self->ranks, block_length);
    if (call.gather_count) {
        epic_call gather = epic_gather_of(&call);
        gather = epic_as_carried(&gather);
        progress->gather = blocks_cut(&gather, call.gather_input, call.gather_output, self->ranks, progress->payload);
        blocks_align(&progress->cut, &progress->gather, self->ranks);
    }
}

static block locate(const tree_schedule *self, uint64_t number) { return blocks_locate(&self->call.cut, number, self->rank); }

/* How many lanes of scales the call's first blocks need. */
static uint64_t scale_lanes(const tree_schedule *self, uint64_t blocks)
{
    if (self->call.encoding != AS_SCALED_ELEMENTS)
        return blocks * self->call.scales_per_block;
    block last = locate(self, blocks - 1);
    return last.first + last.count;
}

static uint32_t scale_lane_log(const call_progress *progress) { return progress->codec ? 2 : progress->fixed.scale_lane_log; }

EPIC_VECTORIZED static void store_lanes(uint8_t *restrict lanes, const uint32_t *restrict values, size_t count, uint32_t lane_log)
{
    for (size_t i = 0; lane_log == 2 && i < count; i++)
        store_be32(lanes + 4 * i, values[i]);
    for (size_t i = 0; lane_log == 1 && i < count; i++)
        store_be16(lanes + 2 * i, (uint16_t)values[i]);
    for (size_t i = 0; lane_log == 0 && i < count; i++)
        lanes[i] = (uint8_t)values[i];
}

EPIC_VECTORIZED static void load_lanes(uint32_t *restrict values, const uint8_t *restrict lanes, size_t count, uint32_t lane_log)
{
    for (size_t i = 0; lane_log == 2 && i < count; i++)
        values[i] = load_be32(lanes + 4 * i);
    for (size_t i = 0; lane_log == 1 && i < count; i++)
        values[i] = load_be16(lanes + 2 * i);
    for (size_t i = 0; lane_log == 0 && i < count; i++)
        values[i] = lanes[i];
}

static void write_run_scales(const tree_schedule *self, uint8_t *room, uint64_t first, uint32_t lanes)
{
    const call_progress *progress = &self->call;
    uint32_t own[MAX_SCALES_PER_BLOCK], per_block = progress->scales_per_block, lane_log = progress->fixed.scale_lane_log;
    for (uint32_t done = 0, count; done < lanes; done += count) {
        block scanned = locate(self, (first + done) / per_block);
        if (scanned.count < progress->cut.block_length)
            memset(own, 0, per_block * sizeof *own);
        fixed_point_scan(&progress->fixed, own, scanned.input, scanned.count);
        uint32_t at = (uint32_t)((first + done) % per_block);
        count = (uint32_t)smaller(per_block - at, lanes - done);
        store_lanes(room + (done << lane_log), own + at, count, lane_log);
    }
}

static void next_scales(tree_schedule *self, uint8_t *room, outgoing_step *step)
{
    call_progress *progress = &self->call;
    uint64_t first = progress->scales_sent;
    uint32_t lane_log = scale_lane_log(progress);
    uint32_t lanes = (uint32_t)smaller(progress->payload >> lane_log, scale_lanes(self, progress->cut.blocks) - first);
    if (progress->codec) {
        progress->codec->write_exponents(room, progress->cut.input + (first << progress->cut.size_log), lanes);
    } else {
        lanes = (uint32_t)smaller(lanes, BLOCKS_PER_SCALE_STEP * progress->scales_per_block);
        write_run_scales(self, room, first, lanes);
    }
    progress->scales_sent += lanes;
    step->given = lanes << lane_log;
    uint32_t check = progress->codec ? progress->check : ~progress->check; /* The first release had other lanes here. */
    step->header = (step_header){LANES_MAX, lane_log, step_size_for(step->given), .check = check};
    step->pending = (pending_step){.role = STEP_SCALES, .needed = step->given};
}

static run_scale *scales_of(const tree_schedule *self, uint64_t number)
{
    return self->scales + number % (self->scale_capacity / self->call.runs_per_block) * self->call.runs_per_block;
}

static void use_scales(tree_schedule *self, const uint8_t *lanes, uint32_t bytes)
{
    call_progress *progress = &self->call;
    uint32_t lane_log = scale_lane_log(progress), count = bytes >> lane_log;
    uint64_t first = progress->scales_known;
    progress->scales_known += count;
    if (progress->codec) {
        for (uint32_t i = 0; i < count; i++)
            self->exponents[first + i] = (uint8_t)load_be32(lanes + 4 * i);
        return;
    }
    uint32_t agreed[MAX_SCALES_PER_BLOCK], per_block = progress->scales_per_block, per_run = progress->fixed.scale_lanes;
    for (uint32_t done = 0, taken; done < count; done += taken) {
        uint32_t at = (uint32_t)((first + done) % per_block), carried = at % per_run;
        taken = (uint32_t)smaller(per_block - at, count - done);
        memcpy(agreed, progress->run_lanes, sizeof progress->run_lanes);
        load_lanes(agreed + carried, lanes + (done << lane_log), taken, lane_log);
        uint32_t runs = (carried + taken) / per_run;
        scales_read(&progress->fixed, scales_of(self, (first + done) / per_block) + at / per_run, agreed, runs);
        for (uint32_t lane = runs * per_run; lane < carried + taken; lane++)
            progress->run_lanes[lane % per_run] = agreed[lane];
    }
}

static fixed_block in_fixed_point(const tree_schedule *self, uint64_t number, const block *located)
{
    return (fixed_block){&self->call.fixed, scales_of(self, number), located->count};
}

/* If so, one step holds a block's high digits and after them its low ones. Otherwise those are a pass of their own. */
static bool packs_both_digits(const call_progress *progress, uint32_t count)
{
    return progress->codec->has_low_digit && 8 * count <= progress->payload;
}

static uint32_t count_passes(const tree_schedule *self, uint64_t number, const block *next)
{
    if (self->call.encoding == AS_SCALED_ELEMENTS)
        return self->call.codec->has_low_digit && !packs_both_digits(&self->call, next->count) ? 2 : 1;
    if (self->call.encoding == AS_LANES)
        return 1;
    fixed_block fixed = in_fixed_point(self, number, next);
    return fixed_point_passes(&fixed);
}

/* Returns the bytes of the pass. It writes them if the rank has an input. */
static uint32_t encode(const tree_schedule *self, uint64_t number, const block *next, uint32_t pass, uint8_t *room)
{
    const call_progress *progress = &self->call;
    if (progress->encoding == AS_FIXED_POINT) {
        fixed_block fixed = in_fixed_point(self, number, next);
        return fixed_point_encode(&fixed, pass, room, next->input);
    }
    if (progress->encoding == AS_LANES) {
        if (next->input)
            lanes_encode(&progress->format, room, next->input, next->count);
        return next->count << progress->format.lane_log;
    }
    const uint8_t *exponents = self->exponents + next->first;
    progress->codec->write_digits(room, next->input, exponents, next->count, self->ranks, pass);
    if (!packs_both_digits(progress, next->count))
        return 4 * next->count;
    progress->codec->write_digits(room + 4 * next->count, next->input, exponents, next->count, self->ranks, true);
    return 8 * next->count;
}

static void decode(tree_schedule *self, const pending_step *step, const block *answered, const uint8_t *lanes)
{
    const call_progress *progress = &self->call;
    if (progress->encoding == AS_FIXED_POINT) {
        fixed_block fixed = in_fixed_point(self, step->block, answered);
        fixed_point_decode(&fixed, step->pass, answered->output, lanes, self->tails);
    } else if (progress->encoding == AS_LANES) {
        lanes_decode(&progress->format, answered->output, lanes, answered->count);
    } else if (step->pass) {
        memcpy(self->low_digits, lanes, step->needed);
    } else {
        const uint8_t *low = packs_both_digits(progress, answered->count) ? lanes + 4 * answered->count : self->low_digits;
        progress->codec->read_sums(answered->output, lanes, low, self->exponents + answered->first, answered->count,
                                   self->ranks, progress->format.divisor);
    }
}

/* Blocks lie a page apart, and a processor's own prefetching starts afresh at each page. */
static void prefetch_following(const block_cut *cut, const uint8_t *elements, uint32_t count)
{
    size_t bytes = (size_t)count << cut->size_log;
    if (elements && cut->blocks > 1)
        prefetch((uintptr_t)elements + bytes, bytes);
}

/* The owner sends its part of the allgather in place of its term, and adds that term itself when the sum comes. */
static void make_exchange(const tree_schedule *self, const block *summed, uint32_t bytes, uint8_t *room, outgoing_step *step)
{
    block copied = blocks_locate(&self->call.gather, step->pending.block, self->rank);
    if (!copied.count)
        return;
    step->header.operation = LANES_EXCHANGE;
    /* The copy is carried by adding it to zeros, which takes whole lanes. */
    step->header.size = step_size_for((uint32_t)larger(larger(bytes, copied.count), 1u << step->header.lane_log));
    if (summed->owner != self->rank) {
        step->pending.needed = copied.count;
        return;
    }
    memcpy(room, copied.input, step->given = copied.count);
    memmove(copied.output, copied.input, copied.count);
}

static void use_exchange(tree_schedule *self, const pending_step *step, const block *summed, const uint8_t *lanes)
{
    if (summed->owner != self->rank) {
        memcpy(blocks_locate(&self->call.gather, step->block, self->rank).output, lanes, step->needed);
        return;
    }
    uint8_t sum[WIRE_MAX_PAYLOAD / 2];
    encode(self, step->block, summed, 0, sum);
    lanes_combine(LANES_ADD, step_lane_log(step->immediate), sum, lanes, step->needed);
    decode(self, step, summed, sum);
}

static void next_data(tree_schedule *self, uint8_t *room, outgoing_step *step)
{
    call_progress *progress = &self->call;
    uint64_t number = progress->next_block;
    block next = locate(self, number);
    prefetch_following(&progress->cut, next.input, next.count);
    prefetch((uintptr_t)room + self->payload, next.count << progress->cut.size_log);
    /* Pass 0 goes last: in place, its result overwrites the input that the others are read from. */
    progress->passes_left = (progress->passes_left ? progress->passes_left : count_passes(self, number, &next)) - 1;
    uint32_t pass = progress->passes_left, bytes = encode(self, number, &next, pass, room);
    progress->next_block += !pass;

    /* A copy is the same in lanes of any width, and every switch has 32 bits. */
    bool has_own_lanes = epic_reduces(progress->cut.kind) && progress->encoding == AS_LANES;
    /* A rooted step has room for little of the check, so a call's first step is never one. */
    bool is_rooted = epic_has_one_receiver(progress->cut.kind) && progress->has_begun;
    step->header = (step_header){progress->format.operation, has_own_lanes ? progress->format.lane_log : 2, step_size_for(bytes),
                                 !schedule_has_more(self), is_rooted, self->group->members[next.owner].position, progress->check};
    step->given = next.input ? bytes : 0;
    step->pending = (pending_step){.role = STEP_DATA, .needed = next.output ? bytes : 0, .pass = pass, .block = number};
    if (progress->gather.blocks && !pass)
        make_exchange(self, &next, bytes, room, step);
}

bool schedule_next(tree_schedule *self, uint8_t *room, outgoing_step *step)
{
    call_progress *progress = &self->call;
    uint64_t scaled_blocks = smaller(progress->cut.blocks, progress->next_block + self->window + 1);
    if (progress->scales_sent < scale_lanes(self, scaled_blocks))
        next_scales(self, room, step);
    else if (progress->scales_known < scale_lanes(self, progress->next_block + 1))
        return false;
    else if (progress->gather.blocks && !progress->has_begun) /* An exchange is always rooted. */
        *step = (outgoing_step){.header = {.lane_log = 2, .check = progress->check}};
    else
        next_data(self, room, step);
    return progress->has_begun = true;
}

void schedule_use_result(tree_schedule *self, const pending_step *step, const uint8_t *lanes)
{
    if (!step->needed)
        return;
    if (step->role == STEP_SCALES) {
        use_scales(self, lanes, step->needed);
        return;
    }
    block answered = locate(self, step->block);
    prefetch_following(&self->call.cut, answered.output, answered.count);
    if (step_is_exchange(step->immediate))
        use_exchange(self, step, &answered, lanes);
    else
        decode(self, step, &answered, lanes);
}
