/* host PLUGIN DIRECTORY...: each directory is a communicator, which has a thread as it has a proxy thread in NCCL.
 * Its file `script` begins `VERSION NET_CHANNELS COLLNET_CHANNELS RANKS MEMBER...`, and then has a line for each task. */
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "host.h"

#define LONGEST_WAIT_SECONDS 300

static const char *plugin_path;

void nap(void) { usleep(500); }

void publish(const communicator *self, const char *name, const char *kind, const void *data, size_t size)
{
    char path[PATH_MAX], draft[PATH_MAX + 1];
    snprintf(path, sizeof path, "%s/%s.%s.%d", self->directory, name, kind, self->rank);
    snprintf(draft, sizeof draft, "%s~", path);
    FILE *file = fopen(draft, "w");
    REQUIRE(file && fwrite(data, 1, size, file) == size && !fclose(file) && !rename(draft, path));
}

uint8_t *fetch(const communicator *self, const char *name, const char *kind, int rank, size_t *size)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.%s.%d", self->directory, name, kind, rank);
    FILE *file;
    for (time_t deadline = time(NULL) + LONGEST_WAIT_SECONDS; !(file = fopen(path, "r")); usleep(2000))
        REQUIRE(time(NULL) < deadline);
    fseek(file, 0, SEEK_END);
    size_t length = (size_t)ftell(file);
    rewind(file);
    uint8_t *data = malloc(most(length, 1));
    REQUIRE(fread(data, 1, length, file) == length && !fclose(file));
    if (size)
        *size = length;
    return data;
}

static bool is_fate(const task *task, const char *fate) { return !strcmp(task->fate, fate); }

void wait_for_head_start(const communicator *self, const task *task)
{
    if (self->rank)
        free(is_fate(task, "abort") ? fetch(self, "buffer", "freed", 0, NULL) : fetch(self, task->name, "posted", 0, NULL));
}

void free_buffer(const communicator *self, void *buffer)
{
    free(buffer);
    if (self->is_aborting && !self->rank) {
        publish(self, "buffer", "freed", "", 0);
        usleep(300000);
    }
}

/* `death`: the last rank dies in the middle. `abort`: rank 0 gives up with requests in flight, before the others begin. */
bool meet_fate(const communicator *self, const task *task, size_t pass, size_t finished)
{
    if (!pass && !self->rank)
        publish(self, task->name, "posted", "", 0);
    if (is_fate(task, "death") && self->rank == self->ranks - 1 && finished >= 3)
        raise(SIGKILL);
    return self->rank || !is_fate(task, "abort") || pass < 20;
}

static nccl_result run_task(communicator *self, task *task)
{
    if (!strcmp(task->verb, "mistakes"))
        return make_mistakes(self);
    task->input = fetch(self, task->name, "in", self->rank, &task->size);
    nccl_result result = strcmp(task->verb, "messages") ? run_collective(self, task) : pass_messages(self, task);
    free(task->input);
    return result;
}

static nccl_result run_script(communicator *self, FILE *script)
{
    task each, *task = &each;
    TRY(plugin_load(&self->plugin, plugin_path));
    TRY(connect_ring(self));
    if (self->channels)
        TRY(connect_collnet(self));
    while (fscanf(script, "%15s %63s %d %d %d %d %15s", task->verb, task->name, &task->type, &task->op, &task->element_size,
                  &task->parts, task->fate) == 7)
        TRY(run_task(self, task));
    return NCCL_SUCCESS;
}

static void *run_communicator(void *directory)
{
    communicator self = {.directory = directory, .rank = -1};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/script", self.directory);
    FILE *script = fopen(path, "r");
    REQUIRE(script && fscanf(script, "%d %d %d %d", &self.plugin.version, &self.net_channels, &self.channels, &self.ranks) == 4);
    for (int rank = 0, member; rank < self.ranks && fscanf(script, "%d", &member) == 1; rank++)
        if (member == atoi(getenv("RANK")))
            self.rank = rank;
    if (self.rank >= 0) {
        int result = run_script(&self, script);
        self.is_aborting = result == NCCL_INTERNAL_ERROR;
        close_collnet(&self);
        close_ring(&self);
        plugin_unload(&self.plugin);
        publish(&self, "script", "result", &result, sizeof result);
    }
    fclose(script);
    return NULL;
}

int main(int count, char **arguments)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    plugin_path = arguments[1];
    pthread_t threads[count];
    for (int i = 2; i < count; i++)
        REQUIRE(!pthread_create(&threads[i], NULL, run_communicator, arguments[i]));
    for (int i = 2; i < count; i++)
        pthread_join(threads[i], NULL);
}
