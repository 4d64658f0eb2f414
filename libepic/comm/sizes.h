/* Reading the public structs of a program that was built against an older or a newer epic.h. */
#ifndef EPIC_SIZES_H
#define EPIC_SIZES_H

#include <stdbool.h>

#include "epic.h"

#define UNKNOWN_FIELDS "the program sets fields that this older library does not know: upgrade libepic"

/* Fills what `from`, which may be null, lacks with zeros. Returns whether all that did not fit is zero. */
bool struct_resize(void *to, size_t room, const void *from, size_t size);

/* Copies a group and its arrays of structs and of queue-pair numbers. If `image_size` is not 0, its pointers are offsets from its start, and those
 * that reach outside become null. Fails for want of memory, or for unknown fields. Free the copy either way. */
epic_status group_copy(epic_group *copy, const void *group, const epic_sizes *sizes, size_t image_size);
void group_free(epic_group *copy);

#endif
