/* The CollNet plugin. All channels share one comm and one staging buffer, whose first half is for inputs. Each step gives
 * every channel a chunk, and each group of channels makes one request of its chunks. */
#include "host.h"

static size_t staging_size(const communicator *self) { return 2 * STEPS * (size_t)self->channels * SLOT_BYTES; }

nccl_result connect_collnet(communicator *self)
{
    plugin *plugin = &self->plugin;
    uint8_t own[NCCL_HANDLE_SIZE] = {0};
    void *listener, *handles[MAX_RANKS];
    TRY(plugin_listen(plugin, true, 0, own, &listener));
    publish(self, "collnet", "handle", own, sizeof own);
    for (int rank = 0; rank < self->ranks; rank++)
        handles[rank] = fetch(self, "collnet", "handle", rank, NULL);
    nccl_result result = COLLNET(plugin, connect)(handles, self->ranks, self->rank, listener, &self->coll);
    for (int rank = 0; rank < self->ranks; rank++)
        free(handles[rank]);
    REQUIRE(!result == !!self->coll);
    TRY(result); /* NCCL then leaves the listener open. */
    TRY(COLLNET(plugin, close_listen)(listener));
    self->staging = calloc(1, staging_size(self));
    for (int each = 0; each < 2 * self->channels; each++) {
        void **region = each % 2 ? &self->send_regions[each / 2] : &self->receive_regions[each / 2];
        TRY(COLLNET(plugin, reg_mr)(self->coll, self->staging, staging_size(self), NCCL_POINTER_HOST, region));
    }
    for (int each = 0, is_supported; each < 12 * 4; each++) {
        TRY(COLLNET(plugin, reduce_support)(each / 4, each % 4, &is_supported));
        REQUIRE(is_supported == (each / 4 <= NCCL_BFLOAT16));
    }
    return NCCL_SUCCESS;
}

/* NCCL frees the buffer along with the first channel's receiving side, and closes the comm with the last channel. */
void close_collnet(communicator *self)
{
    if (!self->coll)
        return;
    for (int each = 0; each < 2 * self->channels; each++) {
        void *region = each % 2 ? self->send_regions[each / 2] : self->receive_regions[each / 2];
        REQUIRE(!COLLNET(&self->plugin, dereg_mr)(self->coll, region));
        if (!each)
            free_buffer(self, self->staging);
    }
    REQUIRE(!COLLNET(&self->plugin, close_coll)(self->coll));
}

typedef struct range {
    size_t first, end;
} range;

typedef struct collective {
    communicator *comm;
    const task *task;
    bool gathers, scatters;
    size_t all, per_rank, groups;
    uint8_t *output;
    void *requests[STEPS * MAX_CHANNELS / GROUP_SIZE];
} collective;

/* What one group does in one step. Ranges are bytes of the whole vector. */
typedef struct turn {
    int last_channel;
    size_t chunk_bytes;
    range window, share, in, out;
    uint8_t *input, *output;
    void **request;
} turn;

static size_t length(range bytes) { return bytes.end - bytes.first; }
static size_t clamp(size_t value, range limits) { return least(most(value, limits.first), limits.end); }
static range clip(range bytes, range limits) { return (range){clamp(bytes.first, limits), clamp(bytes.end, limits)}; }

static turn turn_of(collective *self, size_t number)
{
    size_t channels = (size_t)self->comm->channels, rank = (size_t)self->comm->rank, step = number / self->groups;
    size_t first = number % self->groups * GROUP_SIZE, end = least(first + GROUP_SIZE, channels);
    range chunks = {(step * channels + first) * SLOT_BYTES, (step * channels + end) * SLOT_BYTES};
    range window = clip(chunks, (range){0, self->all});
    range share = clip(chunks, (range){rank * self->per_rank, (rank + 1) * self->per_rank});
    uint8_t *input = self->comm->staging + (step % STEPS * channels + first) * SLOT_BYTES;
    return (turn){(int)end - 1, length(chunks), window, share, self->gathers ? share : window, self->scatters ? share : window,
                  input, input + staging_size(self->comm) / 2, &self->requests[number % (STEPS * self->groups)]};
}

/* NCCL gives one part. With two, each rank cuts the window elsewhere, and the second part lies first. */
static size_t cut_of(const collective *self, const turn *turn)
{
    return self->task->parts == 2 ? length(turn->window) / (size_t)(self->comm->rank + 2) : 0;
}

static nccl_result post(collective *self, size_t number)
{
    turn turn = turn_of(self, number);
    const task *task = self->task;
    const uint8_t *data = task->input + turn.in.first - (self->gathers ? self->comm->rank * self->per_rank : 0);
    size_t size = length(turn.window), cut = cut_of(self, &turn), input_cut = self->scatters ? cut : 0;
    memcpy(turn.input, data + input_cut, length(turn.in) - input_cut);
    memcpy(turn.input + length(turn.in) - input_cut, data, input_cut);
    *turn.request = NULL;
    if (!self->gathers && !self->scatters) {
        /* Whole chunks are reduced, whatever lies beyond the data. */
        TRY(plugin_iallreduce(self->comm, turn.last_channel, turn.input, turn.output, turn.chunk_bytes / (size_t)task->element_size,
                              task, turn.request));
    } else if (size) {
        uint8_t *window = self->gathers ? turn.output : turn.input, *own = self->gathers ? turn.input : turn.output;
        nccl_part parts[] = {{NULL, window + size - cut, cut}, {NULL, window, size - cut}};
        TRY(plugin_iwindow(self->comm, turn.last_channel, own, parts + 2 - task->parts, self->per_rank, turn.window.first, size, task,
                           turn.request));
    }
    REQUIRE(*turn.request || !size);
    return NCCL_SUCCESS;
}

static nccl_result collect(collective *self, size_t number, int *done)
{
    turn turn = turn_of(self, number);
    plugin *plugin = &self->comm->plugin;
    *done = 1;
    if (*turn.request)
        TRY(COLLNET(plugin, test)(*turn.request, done, &(int){0}));
    if (!*done)
        return NCCL_SUCCESS;
    void *flush = turn.output, *region = self->comm->receive_regions[turn.last_channel];
    REQUIRE(!COLLNET(plugin, iflush)(self->comm->coll, turn.output, (int)length(turn.out), region, &flush) && !flush);
    uint8_t *data = self->output + turn.out.first - (self->scatters ? self->comm->rank * self->per_rank : 0);
    size_t cut = self->gathers ? cut_of(self, &turn) : 0;
    memcpy(data + cut, turn.output, length(turn.out) - cut);
    memcpy(data, turn.output + length(turn.out) - cut, cut);
    return NCCL_SUCCESS;
}

nccl_result run_collective(communicator *comm, const task *task)
{
    collective self = {.comm = comm, .task = task, .gathers = !strcmp(task->verb, "allgather"),
                       .scatters = !strcmp(task->verb, "reduce_scatter")};
    size_t ranks = (size_t)comm->ranks, step_bytes = (size_t)comm->channels * SLOT_BYTES, posted = 0, finished = 0, peak = 0;
    self.all = self.gathers ? ranks * task->size : task->size;
    self.per_rank = self.all / ranks;
    self.groups = ((size_t)comm->channels + GROUP_SIZE - 1) / GROUP_SIZE;
    size_t turns = (self.all + step_bytes - 1) / step_bytes * self.groups, output_size = self.scatters ? self.per_rank : self.all;
    self.output = malloc(output_size);
    nccl_result result = NCCL_SUCCESS;
    wait_for_head_start(comm, task);
    for (size_t pass = 0; !result && finished < turns; pass++) {
        while (!result && posted < least(turns, finished + STEPS * self.groups))
            result = post(&self, posted++);
        peak = most(peak, posted - finished);
        int done = 0;
        if (!result && !(result = collect(&self, finished, &done)) && !done)
            nap();
        finished += (size_t)done;
        if (!meet_fate(comm, task, pass, finished))
            result = NCCL_INTERNAL_ERROR;
    }
    if (!result) {
        publish(comm, task->name, "out", self.output, output_size);
        publish(comm, task->name, "peak", &peak, sizeof peak);
    }
    free(self.output);
    return result;
}
