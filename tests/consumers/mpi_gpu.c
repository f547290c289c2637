/* Two MPI ranks exchange checked data between GPU buffers. Rank 0 prints "verified". */
#include <mpi.h>
#include <string.h>

#include "../../ctests/gpu/support/driver.c"

enum { MAX = 8 * MIB };
static char wanted[MAX], got[MAX];

static void fill(int rank, int size)
{
    for (int i = 0; i < size; i++) {
        wanted[i] = rank + size + i % 251;
    }
}

int main(int argc, char **argv)
{
    char *out, *in;
    int me;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    start_driver();
    CU(cuMemAlloc_v2(&out, MAX));
    CU(cuMemAlloc_v2(&in, MAX));
    for (int size = 2; size <= MAX; size *= 4) {
        fill(me, size);
        CU(cuMemcpy(out, wanted, size));
        MPI_Sendrecv(out, size, MPI_BYTE, !me, 0, in, size, MPI_BYTE, !me, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        CU(cuMemcpy(got, in, size));
        fill(!me, size);
        if (memcmp(got, wanted, size)) {
            printf("wrong: a message of %d bytes\n", size);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    MPI_Finalize();
    return me == 0 && puts("verified") < 0;
}
