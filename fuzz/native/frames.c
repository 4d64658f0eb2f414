/* libFuzzer's entry point: runs two collectives in the simulator, over links that the input controls. */
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "script.h"

#define CALLS 2
#define MAX_EVENTS 1500
/* Short, so that stalled ranks use the side channel, fall back to the hosts and give up, all within MAX_EVENTS. */
#define TIMEOUT_NS 400000
#define FALLBACK_NS 30000

/* No scene has a rank outside the process. */
void sim_sockets_free(sim *self) { (void)self; }
bool sim_is_direct(const sim *self, const sim_channel *channel) { return (void)self, (void)channel, false; }
uint8_t *sim_sockets_room(sim *self, uint32_t node, size_t length) { return (void)self, (void)node, (void)length, NULL; }
void sim_sockets_deliver(sim *self, uint32_t node, const uint8_t *frame, size_t length)
{
    (void)self, (void)node, (void)frame, (void)length;
}

static void *required(void *memory)
{
    if (!memory)
        abort();
    return memory;
}

/* Entries never change, so a switch is made once, and only its registers start afresh. */
static p4_switch *fresh_switch(scene_node *node)
{
    if (!node->sw) {
        node->sw = required(node->create_switch());
        node->first_registers = required(malloc(node->sw->register_bytes));
        memcpy(node->first_registers, node->sw->registers, node->sw->register_bytes);
    }
    memcpy(node->sw->registers, node->first_registers, node->sw->register_bytes);
    return node->sw;
}

static sim *build(const scene *scene)
{
    sim_settings settings = {.buffer_bytes = 1 << 20, .switch_latency_ps = 400000};
    sim *lab = required(sim_create(&settings, scene->node_count, NULL));
    for (uint32_t i = 0; i < scene->node_count; i++) {
        scene_node *node = &scene->nodes[i];
        if (node->create_switch)
            lab->nodes[i].sw = fresh_switch(node);
        else if (node->processor && !sim_add_processor(lab, i, node->processor_of, node->processor, 0))
            abort();
    }
    for (uint32_t i = 0; i < scene->link_count; i++)
        if (!sim_connect(lab, &scene->links[i]))
            abort();
    return lab;
}

/* Not always a call that the group can run: refusing it is part of the job. */
static epic_call read_call(script *input, uint32_t ranks)
{
    epic_call call = {0};
    call.kind = script_byte(input) % KIND_COUNT;
    call.type = script_byte(input) % TYPE_COUNT;
    call.op = script_byte(input) % OP_COUNT;
    call.root = script_byte(input) % ranks;
    call.algorithm = script_byte(input) % (EPIC_AUTO_ON_HOSTS + 1);
    uint8_t lanes = script_byte(input);
    call.lane_bits = lanes % 3 * 16u | (lanes & (WIRE_AS_RING | WIRE_NARROW_SCALES)) | (lanes & 32 ? WIRE_SCALE_AS_LONG : 0);
    call.count = script_byte(input);
    call.count -= epic_scatters(call.kind) || epic_transposes(call.kind) ? call.count % ranks : 0;
    call.gather_count = epic_scatters(call.kind) ? call.root * 150 : 0;
    return call;
}

static sim_operation with_buffers(epic_call call, uint32_t ranks)
{
    size_t size = call.count << epic_size_log(call.type);
    size_t output_size = epic_gathers(call.kind) ? size * ranks : epic_scatters(call.kind) ? size / ranks : size;
    uint8_t *input = required(malloc(size));
    for (size_t i = 0; i < size; i++)
        input[i] = (uint8_t)(i * 37);
    call.gather_input = required(calloc(1, call.gather_count));
    call.gather_output = required(malloc(call.gather_count * ranks));
    return (sim_operation){.call = call, .input = input, .output = required(malloc(output_size))};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    script input = {data, data + size};
    const scene *scene = &scenes[script_byte(&input) % scene_count];
    uint32_t ranks = scene->group->ranks;
    epic_call calls[CALLS];
    for (int i = 0; i < CALLS; i++)
        calls[i] = read_call(&input, ranks);
    tamper_start(scene, input);

    sim *lab = build(scene);
    epic_options options = {.timeout_ns = TIMEOUT_NS, .fresh_switches = 1, .fallback_ns = FALLBACK_NS};
    sim_operation operations[CALLS * WIRE_MAX_RANKS], *end = operations;
    for (uint32_t number = 0; number < ranks; number++) {
        sim_rank *rank = required(sim_add_rank(lab, scene->rank_nodes[number], scene->group, number, &options));
        for (int i = 0; i < CALLS; i++) {
            *end = with_buffers(calls[i], ranks);
            sim_enqueue(lab, rank, end++);
        }
    }
    sim_run(lab, MAX_EVENTS);
    sim_destroy(lab);
    while (end-- != operations) {
        free((void *)end->input);
        free(end->output);
        free((void *)end->call.gather_input);
        free(end->call.gather_output);
    }
    return 0;
}
