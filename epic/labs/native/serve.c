/* The processes that forward frames in Mininet. Each returns when `control` has a message for it. */
#include <stdlib.h>
#include <time.h>

#include "bytes.h"
#include "capture.h"
#include "ports.h"
#include "spinner.h"
#include "vlan.h"

#define LOOK_INTERVAL_NS 2000000u
#define IDLE_NS 1000000000u
#define LONGEST_HOLD_NS 2000000u

void serve_switch(port_set *set, p4_switch *sw, int control)
{
    spinner spinner = {0};
    for (uint64_t next_look = 0;;) {
        uint64_t now = monotonic_ns();
        bool idle = true;
        for (uint32_t i = 0; i < set->count; i++) {
            const uint8_t *frame;
            size_t length;
            for (int taken = 0; taken < FRAMES_PER_TURN && (frame = port_peek(&set->ports[i], &length)); taken++) {
                sw->process(sw, set->numbers[i], frame, length, now, ports_send, set);
                port_release(&set->ports[i]);
                idle = false;
            }
        }
        ports_flush(set);
        spinner.last_work = idle ? spinner.last_work : now;
        bool sleeps = idle && !spin(&spinner, now);
        if (sleeps || now >= next_look) {
            if (ports_wait(set, sleeps ? IDLE_NS : 0, control))
                return;
            next_look = now + LOOK_INTERVAL_NS;
        }
    }
}

static uint64_t wall_clock_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

/* Stands in the middle of every link: ports 2n and 2n + 1 are the two halves of link n. Returns only if it fails.
 * Another process may change `losses` meanwhile. Where `vlans` has one for a port, it also stands in for the VLAN
 * interface of the host behind that port. */
void serve_wires(port_set *set, const lab_faults *faults, const volatile double *losses, const uint32_t *vlans, const char *capture_path)
{
    faulty_link *links = calloc(set->count + 1, sizeof *links);
    FILE *capture = capture_path ? fopen(capture_path, "abe") : NULL;
    uint8_t *tagged = malloc((set->count ? set->ports->max_frame : 0) + VLAN_TAG_BYTES);
    if (!links || !tagged || (capture_path && !capture))
        return;
    for (uint32_t i = 0; i < set->count; i++)
        links[i] = faulty_link_to(set->numbers[i] ^ 1, 0, faults, losses[i], LONGEST_HOLD_NS);
    for (event_queue held = {0}; !held.out_of_memory;) {
        uint64_t now = monotonic_ns();
        for (uint32_t i = 0; i < set->count; i++) {
            const uint8_t *frame;
            size_t length;
            for (int taken = 0; taken < FRAMES_PER_TURN && (frame = port_peek(&set->ports[i], &length)); taken++) {
                if (vlans[i]) {
                    length = vlan_tag(tagged, frame, length, vlans[i]);
                    frame = tagged;
                }
                if (capture)
                    capture_frame(capture, wall_clock_ns(), frame, length);
                links[i].faults.loss = 1 - (1 - faults->loss) * (1 - losses[i]);
                faulty_link_carry(&links[i], &held, now, frame, length);
                port_release(&set->ports[i]);
            }
        }
        /* Written before they are passed on, so that the file is whole whenever the ranks are done. */
        if (capture && (fflush(capture) || ferror(capture)))
            return;
        while (events_next_time(&held) <= now) {
            lab_event event = events_pop(&held);
            size_t length = event.length;
            if (vlans[event.node])
                length = vlan_untag(event.frame, event.frame, length, vlans[event.node]);
            if (length)
                ports_send(set, event.node, event.frame, length);
            free(event.frame);
        }
        ports_flush(set);
        ports_wait(set, smaller(events_next_time(&held) - now, IDLE_NS), -1);
    }
}
