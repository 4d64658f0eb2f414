! The same calls through each of MPI's three Fortran bindings, on three ranks. It stops if a result is wrong.
#define CALLS \
    call MPI_Comm_dup(MPI_COMM_WORLD, copy, error); \
    reals = rank + 0.5d0; \
    call MPI_Allreduce(MPI_IN_PLACE, reals, 3, MPI_DOUBLE_PRECISION, MPI_SUM, copy, error); \
    if (any(reals /= 4.5d0)) error stop 1; \
    pairs = cmplx(rank, 1); \
    call MPI_Allreduce(MPI_IN_PLACE, pairs, 3, MPI_COMPLEX, MPI_SUM, copy, error); \
    if (any(pairs /= (3, 3))) error stop 2; \
    numbers = [1, 2, 3] + rank; \
    call MPI_Reduce_scatter(MPI_IN_PLACE, numbers, [1, 1, 1], MPI_INTEGER, MPI_SUM, copy, error); \
    if (any(numbers /= [6 + 3 * rank, 2 + rank, 3 + rank])) error stop 3; \
    call MPI_Ibcast(numbers, 3, MPI_INTEGER, 2, copy, request, error); \
    call MPI_Wait(request, MPI_STATUS_IGNORE, error); \
    if (any(numbers /= [12, 4, 5])) error stop 4; \
    call MPI_Barrier(copy, error); \
    call MPI_Comm_free(copy, error)
#define DATA integer :: rank, error; integer, volatile :: numbers(3); double precision :: reals(3); complex :: pairs(3)

subroutine with_header(rank)
    include 'mpif.h'
    DATA
    integer :: copy, request
    CALLS
end subroutine

subroutine with_module(rank)
    use mpi
    DATA
    integer :: copy, request
    CALLS
end subroutine

program bindings
    use mpi_f08
    DATA
    type(MPI_Comm) :: copy
    type(MPI_Request) :: request
    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    CALLS
    call with_header(rank)
    call with_module(rank)
    print '(a)', 'done'
    call MPI_Finalize()
end program
