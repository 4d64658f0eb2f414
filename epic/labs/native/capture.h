/* Writing frames to a pcap file with nanosecond timestamps. */
#ifndef LAB_CAPTURE_H
#define LAB_CAPTURE_H

#include <stdint.h>
#include <stdio.h>

static inline FILE *capture_open(const char *path)
{
    const uint32_t header[] = {0xA1B23C4D, 4 << 16 | 2, 0, 0, 65535, 1};
    FILE *file = fopen(path, "wbe");
    if (file)
        fwrite(header, sizeof header, 1, file);
    return file;
}

/* A failed write shows in ferror(). */
static inline void capture_frame(FILE *file, uint64_t time_ns, const uint8_t *frame, size_t length)
{
    const uint32_t header[] = {time_ns / 1000000000u, time_ns % 1000000000u, (uint32_t)length, (uint32_t)length};
    fwrite(header, sizeof header, 1, file);
    fwrite(frame, length, 1, file);
}

#endif
