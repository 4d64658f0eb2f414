/* Failures as NCCL's codes, and messages through NCCL's logger. */
#ifndef EPIC_NCCL_LOG_H
#define EPIC_NCCL_LOG_H

#include <stdbool.h>

#include "epic.h"
#include "nccl_abi.h"

/* The plugin's own threads may outlive NCCL, so they never log. They leave this for the next of NCCL's calls. */
typedef struct nccl_fault {
    nccl_result result;
    char reason[1024];
} nccl_fault;

/* These two keep the first fault, and return whether all is well: so never, and if the status is EPIC_OK. */
__attribute__((format(printf, 3, 4))) bool fault_set(nccl_fault *fault, nccl_result result, const char *format, ...);
bool fault_check(nccl_fault *fault, epic_status status, const epic_comm *comm);

void log_through(nccl_logger *logger);
__attribute__((format(printf, 4, 5))) void log_at(nccl_level level, const char *file, int line, const char *format, ...);

#define LOG_INFO(...) log_at(NCCL_LEVEL_INFO, __FILE__, __LINE__, __VA_ARGS__)

/* Logs a warning, and has the value of `result`. */
#define REFUSE(result, ...) (log_at(NCCL_LEVEL_WARN, __FILE__, __LINE__, __VA_ARGS__), (result))

#endif
