/* The collectives that the library lacks. MPI runs them, and each is counted as the nearest that the library has. */
#define _GNU_SOURCE
#include "communicator.h"

/* These give the bytes of rank 0's share, which is the rank that counts. MPI has accepted the arguments. */

static uint64_t bytes_of(int count, MPI_Datatype type) { return count ? (uint64_t)buffer_size((mpi_buffer){NULL, count, type}) : 0; }

/* `types` has one datatype for each rank, or else just one. */
static uint64_t bytes_of_all(MPI_Comm comm, const int counts[], const MPI_Datatype types[], bool has_one_type)
{
    int size;
    uint64_t total = 0;
    PMPI_Comm_size(comm, &size);
    for (int rank = 0; rank < size; rank++)
        total += bytes_of(counts[rank], types[has_one_type ? 0 : rank]);
    return total;
}

static epic_type type_of(MPI_Datatype datatype)
{
    epic_type type;
    datatype_numbers(datatype, &type);
    return type;
}

/* Whether this rank is to measure the call and count it. On an intercommunicator, it has been counted without a size. */
static bool is_to_count(int error, MPI_Comm comm, epic_kind kind)
{
    const communicator *known = error ? NULL : communicator_of(comm);
    if (!known || known->members.own)
        return false;
    if (known->excluded == INTERCOMMUNICATOR)
        reasons_count(kind, EPIC_UINT8, 0, INTERCOMMUNICATOR);
    return known->excluded != INTERCOMMUNICATOR;
}

#define FORM(name, parameters, arguments, kind, type, why, bytes) \
    int MPI_##name parameters \
    { \
        int error = NEXT(name) arguments; \
        if (is_to_count(error, comm, kind)) \
            reasons_count(kind, type, bytes, why); \
        return error; \
    } \
    ALSO_AS_PMPI(name)

#define COUNTED(blocking, nonblocking, parameters, arguments, ...) \
    FORM(blocking, (UNWRAP parameters, MPI_Comm comm), (UNWRAP arguments, comm), __VA_ARGS__); \
    FORM(nonblocking, (UNWRAP parameters, MPI_Comm comm, MPI_Request *request), (UNWRAP arguments, comm, request), __VA_ARGS__)

COUNTED(Gather, Igather, (const void *in, int in_count, MPI_Datatype in_type, void *out, int count, MPI_Datatype type, int root),
        (in, in_count, in_type, out, count, type, root), EPIC_ALLGATHER, EPIC_UINT8, GATHER,
        in == MPI_IN_PLACE ? bytes_of(count, type) : bytes_of(in_count, in_type));

COUNTED(Gatherv, Igatherv,
        (const void *in, int in_count, MPI_Datatype in_type, void *out, const int counts[], const int at[], MPI_Datatype type, int root),
        (in, in_count, in_type, out, counts, at, type, root), EPIC_ALLGATHER, EPIC_UINT8, GATHER,
        in == MPI_IN_PLACE ? bytes_of(counts[0], type) : bytes_of(in_count, in_type));

COUNTED(Allgatherv, Iallgatherv,
        (const void *in, int in_count, MPI_Datatype in_type, void *out, const int counts[], const int at[], MPI_Datatype type),
        (in, in_count, in_type, out, counts, at, type), EPIC_ALLGATHER, EPIC_UINT8, UNEVEN_PARTS, bytes_of(counts[0], type));

COUNTED(Scatter, Iscatter, (const void *in, int in_count, MPI_Datatype in_type, void *out, int count, MPI_Datatype type, int root),
        (in, in_count, in_type, out, count, type, root), EPIC_BROADCAST, EPIC_UINT8, SCATTER,
        out == MPI_IN_PLACE ? bytes_of(in_count, in_type) : bytes_of(count, type));

COUNTED(Scatterv, Iscatterv,
        (const void *in, const int in_counts[], const int at[], MPI_Datatype in_type, void *out, int count, MPI_Datatype type, int root),
        (in, in_counts, at, in_type, out, count, type, root), EPIC_BROADCAST, EPIC_UINT8, SCATTER,
        out == MPI_IN_PLACE ? bytes_of(in_counts[0], in_type) : bytes_of(count, type));

COUNTED(Alltoallv, Ialltoallv,
        (const void *in, const int in_counts[], const int in_at[], MPI_Datatype in_type, void *out, const int counts[], const int at[],
         MPI_Datatype type),
        (in, in_counts, in_at, in_type, out, counts, at, type), EPIC_ALLTOALL, EPIC_UINT8, ALLTOALL,
        in == MPI_IN_PLACE ? bytes_of_all(comm, counts, &type, true) : bytes_of_all(comm, in_counts, &in_type, true));

COUNTED(Alltoallw, Ialltoallw,
        (const void *in, const int in_counts[], const int in_at[], const MPI_Datatype in_types[], void *out, const int counts[],
         const int at[], const MPI_Datatype types[]),
        (in, in_counts, in_at, in_types, out, counts, at, types), EPIC_ALLTOALL, EPIC_UINT8, ALLTOALL,
        in == MPI_IN_PLACE ? bytes_of_all(comm, counts, types, false) : bytes_of_all(comm, in_counts, in_types, false));

COUNTED(Scan, Iscan, (const void *in, void *out, int count, MPI_Datatype type, MPI_Op op), (in, out, count, type, op),
        EPIC_ALLREDUCE, type_of(type), SCAN, bytes_of(count, type));

COUNTED(Exscan, Iexscan, (const void *in, void *out, int count, MPI_Datatype type, MPI_Op op), (in, out, count, type, op),
        EPIC_ALLREDUCE, type_of(type), SCAN, bytes_of(count, type));
