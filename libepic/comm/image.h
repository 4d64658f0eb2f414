/* What `epicc join` sends to epic_connect(). epic/runtime/image.py writes it. */
#ifndef EPIC_IMAGE_H
#define EPIC_IMAGE_H

#include <stdint.h>

/* Programs that are linked with the first release read only the first, so it is sent whenever the group fits it. */
enum { IMAGE_OF_FIRST_SIZES = 1, IMAGE_WITH_SIZES, IMAGE_OF_ORDER };

/* Then come `size` bytes: a message if `status` is set, else an epic_group whose pointers are offsets from its start.
 * In the second version, an epic_sizes goes before the group. An order is text: `reserve ADDRESS RANKS PATHS`,
 * `release ADDRESS QPN` or `offer PART`, for the functions of managed.h. */
typedef struct image_header {
    uint32_t version, status;
    uint64_t size, min_retransmit_ns;
} image_header;

#endif
