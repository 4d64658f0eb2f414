/* The v1model pipeline. A translated program includes this last, after naming its stages V1_*. */

#define V1_HEADROOM 512 /* BMv2 aborts if a packet grows by more. Here it is dropped. */
#define V1_QUEUED_PACKET 4096 /* BMv2 counts a queue in packets, and drivers in bytes. */
#define V1_DEEPEST_QUEUE 0x7FFFF
#define V1_REPLICA 5

typedef struct {
    V1_HEADERS hdr;
    V1_METADATA meta;
    struct t_standard_metadata_t std;
} v1_state;

static void run_egress(p4_packet pkt, v1_state *state, p4_replica replica, p4_emit *emit, void *context)
{
    uint8_t own_room[P4_MAX_FRAME];
    state->std.f_egress_port = (uint16_t)replica.port;
    state->std.f_egress_rid = (uint16_t)replica.instance;
    state->std.f_egress_spec = 0;
    if (pkt.sw->queued_bytes) {
        uint64_t packets = (pkt.sw->queued_bytes(context, replica.port) + V1_QUEUED_PACKET - 1) / V1_QUEUED_PACKET;
        state->std.f_enq_qdepth = state->std.f_deq_qdepth = (uint32_t)smaller(packets, V1_DEEPEST_QUEUE);
    }
    V1_EGRESS(&pkt, &state->hdr, &state->meta, &state->std);
    if (state->std.f_egress_spec == P4_DROP_PORT)
        return;
    uint8_t *room = pkt.sw->room_at_port ? pkt.sw->room_at_port(context, replica.port, pkt.output_limit) : NULL;
    pkt.output = room ? room : own_room;
    V1_COMPUTE(&pkt, &state->hdr, &state->meta);
    V1_DEPARSER(&pkt, &state->hdr);
    if (p4_append_rest(&pkt))
        emit(context, replica.port, pkt.output, smaller(pkt.output_length, pkt.truncate_to));
}

void p4_process(p4_switch *sw, uint32_t port, const uint8_t *frame, size_t length, uint64_t now_ns, p4_emit *emit,
                void *context)
{
    p4_packet pkt = {.sw = sw, .input = frame, .input_length = length, .frame_length = length, .truncate_to = SIZE_MAX};
    pkt.output_limit = smaller(length + V1_HEADROOM, P4_MAX_FRAME);
    v1_state state = {0};
    state.std.f_ingress_port = port & P4_DROP_PORT;
    state.std.f_packet_length = (uint32_t)length;
    state.std.f_ingress_global_timestamp = now_ns / 1000 & 0xFFFFFFFFFFFFu;
    V1_PARSER(&pkt, &state.hdr, &state.meta, &state.std);
    V1_VERIFY(&pkt, &state.hdr, &state.meta);
    state.std.f_parser_error = pkt.error;
    state.std.f_checksum_error = pkt.checksum_error;
    V1_INGRESS(&pkt, &state.hdr, &state.meta, &state.std);

    uint32_t group = state.std.f_mcast_grp;
    if (!group && state.std.f_egress_spec != P4_DROP_PORT)
        run_egress(pkt, &state, (p4_replica){state.std.f_egress_spec, 0}, emit, context);
    for (uint32_t i = 0; group && group < sw->group_count && i < sw->groups[group].count; i++) {
        v1_state copy = state;
        copy.std.f_instance_type = V1_REPLICA;
        run_egress(pkt, &copy, sw->groups[group].replicas[i], emit, context);
    }
}

p4_switch *p4_create(void) { return p4_allocate(p4_process, P4_TABLES, sizeof(struct registers), sizeof(struct counters)); }
