#define _GNU_SOURCE
#include "probe_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define NAME_BYTES 64
#define LAUNCH_PREFIX "launch-"
#define STALE_SECONDS (7 * 24 * 3600)
#define ATTEMPTS 4

typedef struct probe_file {
    epic_probe probe;
    size_t size;
    pid_t owner; /* A forked child does not have the page. */
    bool is_temporary;
    char directory[PATH_MAX - NAME_BYTES], path[PATH_MAX];
} probe_file;

static _Thread_local uint32_t opening_flags;
static _Atomic(epic_probe *) last_closed;

void epic_flag_records(uint32_t flags) { opening_flags = flags; }

/* Records that nobody came for: those of a job that failed, or ended without closing. A live rank's are locked. */
static void remove_if_stale(int job, const char *name)
{
    const char *dot = strrchr(name, '.');
    int file = dot && !strcmp(dot, ".probe") ? openat(job, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) : -1;
    struct stat status;
    if (file < 0)
        return;
    if (!fstat(file, &status) && time(NULL) - status.st_mtime > STALE_SECONDS && !flock(file, LOCK_EX | LOCK_NB))
        unlinkat(job, name, 0);
    close(file);
}

/* `epicc launch` looks after its own directories. What cannot be removed now is tried again by the next job. */
static void tidy_home(const char *path)
{
    DIR *home = opendir(path);
    for (struct dirent *each; home && (each = readdir(home));) {
        bool is_job = *each->d_name != '.' && strncmp(each->d_name, LAUNCH_PREFIX, strlen(LAUNCH_PREFIX));
        int descriptor = is_job ? openat(dirfd(home), each->d_name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
        DIR *job = descriptor < 0 ? NULL : fdopendir(descriptor);
        for (struct dirent *file; job && (file = readdir(job));)
            remove_if_stale(descriptor, file->d_name);
        if (job) {
            closedir(job);
            unlinkat(dirfd(home), each->d_name, AT_REMOVEDIR);
        } else if (descriptor >= 0) {
            close(descriptor);
        }
    }
    if (home)
        closedir(home);
}

/* The same place as default_home() in epic/control/telemetry/records.py. Others can write to $TMPDIR, so it must be our own. */
static bool find_own_directory(probe_file *self)
{
    const char *scratch = getenv("TMPDIR"), *job = getenv("EPIC_JOB");
    char *path = self->directory;
    size_t room = sizeof self->directory - NAME_BYTES - 1;
    size_t length = (size_t)snprintf(path, room, "%s/epicc-records-%u", scratch && *scratch ? scratch : "/tmp", geteuid());
    struct stat status;
    if (length >= room)
        return false;
    mkdir(path, 0700); /* It may be there already. */
    if (lstat(path, &status) || !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        return false;
    static atomic_flag is_tidied = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&is_tidied))
        tidy_home(path);
    snprintf(path + length, NAME_BYTES, "/%s", job && *job ? job : "job");
    for (char *at = path + length + 1; *at; at++)
        if (!strchr(PLAIN_CHARACTERS, *at))
            *at = '_';
    return true;
}

/* Errors are ignored here, since making the file reports them. */
static void make_directories(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0777);
    }
    mkdir(path, 0777);
}

static uint32_t job_rank(void)
{
    const char *text = getenv("OMPI_COMM_WORLD_RANK");
    text = text ? text : getenv("RANK");
    char *end;
    unsigned long rank = text ? strtoul(text, &end, 10) : 0;
    return text && *text && !*end && rank < PROBE_UNKNOWN ? (uint32_t)rank : PROBE_UNKNOWN;
}

/* The file gets its name once it is whole. Its blocks are reserved, or a full disk would kill the rank later. */
static bool map_file(probe_file *self, const epic_rank *rank, const epic_counters *counters)
{
    char scratch[PATH_MAX];
    snprintf(scratch, sizeof scratch, "%s/.opening-XXXXXX", self->directory);
    make_directories(self->directory);
    int file = mkostemp(scratch, O_CLOEXEC);
    if (file < 0)
        return false;
    flock(file, LOCK_SH); /* It lasts as long as the mapping. Without it, `diagnose --watch` may only end early. */
    bool has_room = !fchmod(file, 0644) && !(errno = posix_fallocate(file, 0, (off_t)self->size));
    probe_page *page = has_room ? mmap(NULL, self->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    close(file);
    if (page != MAP_FAILED) {
        madvise(page, self->size, MADV_DONTFORK); /* Or a child would hold the lock of a rank that has died. */
        struct timespec wall;
        clock_gettime(CLOCK_REALTIME, &wall);
        probe_start(&self->probe, page, rank, counters);
        page->header.opened_wall_ns = (uint64_t)wall.tv_sec * 1000000000u + (uint64_t)wall.tv_nsec;
        page->header.job_rank = job_rank();
        page->header.flags |= opening_flags;
        /* Queue-pair numbers go round, so a job that opens communicators for ever does not fill the disk. */
        uint32_t address = page->header.address;
        snprintf(self->path, sizeof self->path, "%s/%u.%u.%u.%u-%x.probe", self->directory, address >> 24,
                 address >> 16 & 255, address >> 8 & 255, address & 255, page->header.side_qpn);
        if (!rename(scratch, self->path))
            return true;
        munmap(page, self->size);
    }
    int error = errno;
    unlink(scratch);
    errno = error;
    return false;
}

epic_probe *probe_file_open(const char *directory, const epic_rank *rank, const epic_counters *counters)
{
    errno = 0;
    probe_file *self = directory && !strcmp(directory, "off") ? NULL : calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->size = probe_page_size(rank->group);
    self->owner = getpid();
    self->is_temporary = !directory || !*directory;
    bool has_place = self->is_temporary
                         ? find_own_directory(self)
                         : (size_t)snprintf(self->directory, sizeof self->directory, "%s", directory) < sizeof self->directory;
    /* Another rank may remove the directory while it is still empty. */
    for (int attempt = 0; has_place && attempt < ATTEMPTS; attempt++)
        if (map_file(self, rank, counters))
            return &self->probe;
    int error = has_place ? errno : self->is_temporary ? EACCES : ENAMETOOLONG;
    free(self);
    errno = error;
    return NULL;
}

const char *probe_file_directory(const epic_probe *probe) { return ((const probe_file *)probe)->directory; }

void probe_file_close(epic_probe *probe)
{
    probe_file *self = (probe_file *)probe;
    if (!self)
        return;
    probe->page->header.flags |= PROBE_CLOSED;
    if (self->is_temporary && !probe->page->header.failure && !unlink(self->path))
        rmdir(self->directory); /* This succeeds only for the last rank to leave. */
    else
        probe = atomic_exchange(&last_closed, probe);
    if (probe)
        probe_file_leave(probe);
}

void probe_file_leave(epic_probe *probe)
{
    if (((probe_file *)probe)->owner == getpid())
        munmap(probe->page, ((probe_file *)probe)->size);
    free(probe);
}
