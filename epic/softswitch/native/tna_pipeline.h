/* The pipeline of TNA and T2NA. A translated program includes this last, after naming its stages TNA_*.
 * Unlike in v1model, nothing but the packet's bytes passes from ingress to egress. */

#include <stdlib.h>

#define TNA_PORTS_PER_PIPE (P4_PORTS / TNA_PIPES)
#define TNA_NO_PORT 0xFFFF /* Wider than the field, so that no program can write it. */
#define TNA_MAX_PASSES 64  /* For one frame and all its copies. A program that loops for ever loses the rest. */
#define TNA_PASS_PS 400000
#define TNA_PS_PER_BYTE_AT_1_GBPS 8000
#define TNA_FRAMING_BYTES 24
#define TNA_INGRESS_PREFIX (2 + TNA_PORT_METADATA_BITS / 8)
#define TNA_EGRESS_PREFIX 8
#define TNA_DEEPEST_QUEUE 0x7FFFF

typedef struct {
    p4_switch *sw;
    uint64_t now_ns;
    p4_emit *emit;
    void *context;
    uint32_t passes;
    uint64_t passes_ps, queued_ps;
} tna_run;

/* The parsers take their intrinsic metadata from in front of the frame. */
typedef struct {
    uint8_t prefix[TNA_INGRESS_PREFIX];
    uint8_t frame[P4_MAX_FRAME];
} tna_buffer;

static void tna_ingress(tna_run *run, uint32_t port, tna_buffer *in, size_t length);

static p4_packet tna_packet(const tna_run *run, uint32_t port, const uint8_t *input, size_t length, tna_buffer *out)
{
    return (p4_packet){.sw = run->sw, .pipe = port / TNA_PORTS_PER_PIPE, .input = input, .input_length = length,
                       .output = out->frame, .output_limit = P4_MAX_FRAME};
}

static uint16_t tna_parser_error(const p4_packet *pkt)
{
    static const uint16_t bits[] = {[P4_NO_MATCH] = 1, [P4_PACKET_TOO_SHORT] = 2, [P4_PARSER_TIMEOUT] = 8};
    return bits[pkt->error];
}

/* All passes run at once, and only their time is reckoned. They all queue as of now: booking a port for a later
 * moment would keep earlier frames out of the gap. */
static void tna_recirculate(tna_run *run, uint32_t port, tna_buffer *buffer, size_t length)
{
    p4_device_port *loop = &run->sw->device_ports[port];
    uint64_t *busy_until = &loop->busy_until_ps, now = run->now_ns * 1000;
    uint64_t duration = (length + TNA_FRAMING_BYTES) * TNA_PS_PER_BYTE_AT_1_GBPS / loop->gbps;
    *busy_until = larger(*busy_until, now) + duration;
    run->queued_ps = larger(run->queued_ps, *busy_until - duration - now);
    run->passes_ps += TNA_PASS_PS + duration;
    tna_ingress(run, port, buffer, length);
    run->passes_ps -= TNA_PASS_PS + duration;
}

static void tna_transmit(tna_run *run, uint32_t port, tna_buffer *buffer, size_t length)
{
    const p4_device_port *device_port = &run->sw->device_ports[port];
    run->sw->delay_ps = run->passes_ps + run->queued_ps;
    if (device_port->state == P4_PORT_LOOPED)
        tna_recirculate(run, port, buffer, length);
    else if (device_port->state == P4_PORT_BOUND)
        run->emit(run->context, device_port->outside, buffer->frame, length);
}

/* In cells. Only the driver knows it, and only for the ports that have links. */
static uint32_t tna_queue_depth(tna_run *run, uint32_t port)
{
    const p4_device_port *device_port = &run->sw->device_ports[port];
    if (!run->sw->queued_bytes || device_port->state != P4_PORT_BOUND)
        return 0;
    run->sw->delay_ps = run->passes_ps + run->queued_ps;
    uint64_t bytes = run->sw->queued_bytes(run->context, device_port->outside);
    return (uint32_t)smaller((bytes + TNA_CELL_BYTES - 1) / TNA_CELL_BYTES, TNA_DEEPEST_QUEUE);
}

static void tna_egress(tna_run *run, p4_replica replica, tna_buffer *in, size_t length)
{
    uint8_t *start = (uint8_t *)in + TNA_INGRESS_PREFIX - TNA_EGRESS_PREFIX;
    store_be32(start, replica.port << 16 | replica.instance);
    store_be32(start + 4, tna_queue_depth(run, replica.port));
    tna_buffer out;
    p4_packet pkt = tna_packet(run, replica.port, start, TNA_EGRESS_PREFIX + length, &out);
    TNA_EGRESS_HEADERS hdr = {0};
    TNA_EGRESS_METADATA meta = {0};
    struct t_egress_intrinsic_metadata_t intrinsic = {0};
    TNA_EGRESS_PARSER(&pkt, &hdr, &meta, &intrinsic);

    struct t_egress_intrinsic_metadata_from_parser_t parsed = {.f_global_tstamp = run->now_ns & 0xFFFFFFFFFFFFu,
                                                               .f_parser_err = tna_parser_error(&pkt)};
    struct t_egress_intrinsic_metadata_for_deparser_t deparsing = {0};
    struct t_egress_intrinsic_metadata_for_output_port_t output = {0};
    TNA_EGRESS_CONTROL(&pkt, &hdr, &meta, &intrinsic, &parsed, &deparsing, &output);
    TNA_EGRESS_DEPARSER(&pkt, &hdr, &meta, &deparsing);
    if (!(deparsing.f_drop_ctl & 1) && p4_append_rest(&pkt))
        tna_transmit(run, replica.port, &out, pkt.output_length);
}

static void tna_forward(tna_run *run, p4_replica replica, bool bypass, tna_buffer *buffer, size_t length)
{
    if (bypass)
        tna_transmit(run, replica.port, buffer, length);
    else
        tna_egress(run, replica, buffer, length);
}

static void tna_ingress(tna_run *run, uint32_t port, tna_buffer *in, size_t length)
{
    if (++run->passes > TNA_MAX_PASSES)
        return;
    memset(in->prefix, 0, TNA_INGRESS_PREFIX);
    store_be16(in->prefix, (uint16_t)port);
    tna_buffer out;
    p4_packet pkt = tna_packet(run, port, (const uint8_t *)in, TNA_INGRESS_PREFIX + length, &out);
    TNA_INGRESS_HEADERS hdr = {0};
    TNA_INGRESS_METADATA meta = {0};
    struct t_ingress_intrinsic_metadata_t intrinsic = {0};
    TNA_INGRESS_PARSER(&pkt, &hdr, &meta, &intrinsic);

    struct t_ingress_intrinsic_metadata_from_parser_t parsed = {.f_global_tstamp = run->now_ns & 0xFFFFFFFFFFFFu,
                                                                .f_parser_err = tna_parser_error(&pkt)};
    struct t_ingress_intrinsic_metadata_for_deparser_t deparsing = {0};
    struct t_ingress_intrinsic_metadata_for_tm_t traffic = {.f_ucast_egress_port = TNA_NO_PORT};
    uint64_t unqueued_ps = run->now_ns * 1000 + run->passes_ps;
    pkt.time_ps = unqueued_ps + run->queued_ps;
    pkt.is_recirculated = run->passes_ps > 0;
    TNA_INGRESS_CONTROL(&pkt, &hdr, &meta, &intrinsic, &parsed, &deparsing, &traffic);
    run->queued_ps = pkt.time_ps - unqueued_ps;
    TNA_INGRESS_DEPARSER(&pkt, &hdr, &meta, &deparsing);
    if (deparsing.f_drop_ctl & 1 || !p4_append_rest(&pkt))
        return;

    bool bypass = traffic.f_bypass_egress;
    if (traffic.f_ucast_egress_port < P4_PORTS)
        tna_forward(run, (p4_replica){traffic.f_ucast_egress_port, 0}, bypass, &out, pkt.output_length);
    uint32_t group = traffic.f_mcast_grp_a;
    for (uint32_t i = 0; group && group < run->sw->group_count && i < run->sw->groups[group].count; i++)
        tna_forward(run, run->sw->groups[group].replicas[i], bypass, &out, pkt.output_length);
}

void p4_process(p4_switch *sw, uint32_t port, const uint8_t *frame, size_t length, uint64_t now_ns, p4_emit *emit,
                void *context)
{
    if (port >= P4_PORTS || length > P4_MAX_FRAME)
        return;
    const p4_device_port *device_port = &sw->device_ports[sw->device_port_of[port]];
    if (device_port->state != P4_PORT_BOUND || device_port->outside != port)
        return;
    tna_buffer in;
    memcpy(in.frame, frame, length);
    tna_ingress(&(tna_run){.sw = sw, .now_ns = now_ns, .emit = emit, .context = context}, sw->device_port_of[port], &in, length);
}

p4_switch *p4_create(void)
{
    p4_switch *sw = p4_allocate(p4_process, P4_TABLES, sizeof(struct registers), sizeof(struct counters));
    if (sw && !(sw->written_ps = calloc(sw->register_bytes / P4_STAMPED_BYTES + 1, sizeof *sw->written_ps))) {
        p4_destroy(sw);
        return NULL;
    }
    return sw;
}
