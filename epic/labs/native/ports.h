/* The interfaces of a process that forwards frames in Mininet. Port n is the interface "eth<n>". */
#ifndef LAB_PORTS_H
#define LAB_PORTS_H

#include <poll.h>

#include "faults.h"
#include "p4_switch.h"
#include "packet_port.h"

#define FRAMES_PER_TURN 15

typedef struct port_set {
    uint32_t count, highest;
    uint32_t *numbers;
    packet_port *ports, **by_number;
    struct pollfd *readable;
} port_set;

/* Returns null with errno set. The set lasts as long as the process. */
port_set *ports_open(const uint32_t *numbers, uint32_t count, uint32_t max_frame, uint32_t slots, bool may_send_gso_batches);

/* Queues a frame, unless there is no such port or the frame is too long. */
void ports_send(void *set, uint32_t number, const uint8_t *frame, size_t length);
void ports_flush(port_set *set);

/* Sleeps until a frame arrives, or for so long. Returns whether `control`, which may be negative, is readable. */
bool ports_wait(port_set *set, uint64_t nanoseconds, int control);

/* The loops of serve.c. */
void serve_switch(port_set *set, p4_switch *sw, int control);
void serve_wires(port_set *set, const lab_faults *faults, const volatile double *losses, const uint32_t *vlans, const char *capture_path);

#endif
