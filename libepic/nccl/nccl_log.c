#include "nccl_log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static nccl_logger *_Atomic nccls_logger;

bool fault_set(nccl_fault *fault, nccl_result result, const char *format, ...)
{
    if (fault->result)
        return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault->reason, sizeof fault->reason, format, arguments);
    va_end(arguments);
    fault->result = result;
    return false;
}

static nccl_result result_of(epic_status status)
{
    switch (status) {
    case EPIC_ERROR_ARGUMENT:
        return NCCL_INVALID_ARGUMENT;
    case EPIC_ERROR_MISMATCH:
        return NCCL_INVALID_USAGE;
    case EPIC_ERROR_SYSTEM:
        return NCCL_SYSTEM_ERROR;
    case EPIC_ERROR_TIMEOUT:
    case EPIC_ERROR_TRANSPORT:
        return NCCL_REMOTE_ERROR;
    default:
        return NCCL_INTERNAL_ERROR;
    }
}

bool fault_check(nccl_fault *fault, epic_status status, const epic_comm *comm)
{
    return !status || fault_set(fault, result_of(status), "%s", epic_error(comm));
}

void log_through(nccl_logger *logger) { nccls_logger = logger; }

void log_at(nccl_level level, const char *file, int line, const char *format, ...)
{
    char text[sizeof(nccl_fault) + 256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    nccl_logger *logger = nccls_logger;
    const char *slash = strrchr(file, '/');
    if (logger)
        logger(level, NCCL_SUBSYSTEM_INIT | NCCL_SUBSYSTEM_NET, slash ? slash + 1 : file, line, "NET/epic : %s", text);
}
