/* The ranks spawn two children, and all four sum their numbers. Rank 0 prints "verified". */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    MPI_Comm others, all;
    int me, size, sum;

    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&others);
    int is_child = others != MPI_COMM_NULL;
    if (!is_child) {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);
    }
    MPI_Intercomm_merge(others, is_child, &all);
    MPI_Comm_rank(all, &me);
    MPI_Comm_size(all, &size);
    MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, all);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
    MPI_Finalize();
    if (me == 0 && size == 4 && sum == 6) {
        puts("verified");
    }
    return sum != 6;
}
