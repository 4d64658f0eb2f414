#define _GNU_SOURCE
#include "node.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "bytes.h"
#include "roce.h"

#define FRAMES_PER_TURN 256
#define IDLE_NS 1000000000u

bool node_open(roce_port *port, const roce_endpoint *endpoint, const char *interface, char *error, size_t error_size)
{
    if (endpoint->address)
        return roce_port_attach(port, endpoint, NULL, error, error_size);
    *port = (roce_port){.frames.socket = -1, .udp_sink = -1, .mtu_needed = endpoint->mtu_needed};
    snprintf(port->interface.name, sizeof port->interface.name, "%s", interface);
    int failure = port_open(&port->frames, interface, ROCE_MAX_FRAME, endpoint->slots, NULL);
    if (failure)
        snprintf(error, error_size, "cannot open a packet socket on %s: %s%s", interface, strerror(failure),
                 failure == EPERM ? " (run as root, or with CAP_NET_RAW)" : "");
    return !failure && roce_port_check_mtu(port, error, error_size);
}

/* A reducer's engines know only the plan's MACs. */
static void use_real_macs(const roce_port *port, uint8_t *frame)
{
    uint8_t macs[14];
    store_be64(macs, port->gateway_mac << 16);
    store_be64(macs + 6, port->mac << 16);
    memcpy(frame, macs, 12);
}

void node_serve(roce_port *port, epic_processor *processor, int control)
{
    for (packet_port *frames = &port->frames;;) {
        uint64_t now = monotonic_ns();
        const uint8_t *received;
        size_t length;
        for (int taken = 0; taken < FRAMES_PER_TURN && (received = port_peek(frames, &length)); taken++) {
            processor_receive(processor, received, length, now);
            port_release(frames);
        }
        for (uint8_t *frame; (length = processor_transmit(processor, frame = port_reserve(frames), now));) {
            if (port->mac)
                use_real_macs(port, frame);
            roce_port_commit(port, frame, length, now);
        }
        port_flush(frames);
        uint64_t wait = port_peek(frames, &length) ? 0 : smaller(larger(processor_deadline(processor), now) - now, IDLE_NS);
        struct pollfd watched[] = {{frames->socket, POLLIN, 0}, {control, POLLIN, 0}};
        /* Failing, as on a signal, only ends the sleep early. */
        ppoll(watched, 2, &(struct timespec){(time_t)(wait / 1000000000u), (long)(wait % 1000000000u)}, NULL);
        if (watched[0].revents & POLLERR)
            socket_clear_error(frames->socket);
        if (watched[1].revents)
            return;
    }
}
