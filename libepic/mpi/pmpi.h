/* Standing between a program and its MPI library.
 *
 * Each function is defined under its PMPI_ name too, since that is what Open MPI's Fortran bindings call once they have
 * converted the arguments. So mpif.h, `use mpi` and `use mpi_f08` need no code here. */
#ifndef EPIC_PMPI_H
#define EPIC_PMPI_H

#include <dlfcn.h>
#include <mpi.h>

#define ALSO_AS_PMPI(name) extern __typeof__(MPI_##name) PMPI_##name __attribute__((alias("MPI_" #name)))

/* Takes a list of parameters out of its brackets. */
#define UNWRAP(...) __VA_ARGS__

/* MPI's own version of a function that is defined here. The file must define _GNU_SOURCE. */
#define NEXT(name) ({ \
    static void *_Atomic next; \
    if (!next) \
        next = dlsym(RTLD_NEXT, "PMPI_" #name); \
    (__typeof__(&PMPI_##name))next; \
})

#endif
