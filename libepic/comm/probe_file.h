/* A probe whose page is a mapped file: it can be read while the rank is stuck, and stays when the rank is killed. */
#ifndef EPIC_PROBE_FILE_H
#define EPIC_PROBE_FILE_H

#include "probe.h"

/* Gives these header flags to the files that this thread opens from now on. records.py names those from bit 16. */
void epic_flag_records(uint32_t flags);

/* With a null or empty directory, the file goes to the job's own under $TMPDIR, and only a failure leaves it there.
 * Returns null if the directory is "off", with errno 0, or cannot be written: a job is never refused for want of records. */
epic_probe *probe_file_open(const char *directory, const epic_rank *rank, const epic_counters *counters);

const char *probe_file_directory(const epic_probe *probe);

/* Does not look at the rank, which may be gone. A null probe does nothing.
 * The last file to be closed stays locked, which tells a watcher that the process lives and may open another. */
void probe_file_close(epic_probe *probe);

/* Lets go of the file as the death of the process would. */
void probe_file_leave(epic_probe *probe);

#endif
