/* Appending frames to a pcap file whose header epic/formats/pcap.py has written. */
#ifndef LAB_CAPTURE_H
#define LAB_CAPTURE_H

#include <stdint.h>
#include <stdio.h>

/* A failed write shows in ferror(). */
static inline void capture_frame(FILE *file, uint64_t time_ns, const uint8_t *frame, size_t length)
{
    const uint32_t header[] = {time_ns / 1000000000u, time_ns % 1000000000u, (uint32_t)length, (uint32_t)length};
    fwrite(header, sizeof header, 1, file);
    fwrite(frame, length, 1, file);
}

#endif
