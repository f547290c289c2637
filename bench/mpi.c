/* mpi {NAME latency|stream BYTES ROUNDS}...: two ranks; rank 0 prints "NAME,messages per second".
 * "stream" keeps a window of messages in flight. Every message carries a stamp that is checked. */
#include "placement.h"

#include <mpi.h>

#define WORLD MPI_COMM_WORLD

static void stamp(char *message, int size, int n)
{
    message[0] = message[size - 1] = n;
}

static void check(const char *message, int size, int n)
{
    if (message[0] != (char)n || message[size - 1] != (char)n) {
        MPI_Abort(WORLD, 1);
    }
}

static double measure(int me, int stream, int size, int rounds)
{
    MPI_Request requests[64];
    int window = !stream ? 1 : size > 65536 ? 8 : 64;
    char *buffer = calloc(window, size);
    double start = 0;

    for (int round = -rounds / 10; round < rounds; round++) {
        if (round == 0) {
            start = MPI_Wtime();
        }
        for (int i = 0; i < window; i++) {
            char *message = buffer + (size_t)i * size;
            if (me == 0) {
                stamp(message, size, round + i);
                MPI_Isend(message, size, MPI_BYTE, 1, 0, WORLD, &requests[i]);
            } else {
                MPI_Irecv(message, size, MPI_BYTE, 0, 0, WORLD, &requests[i]);
            }
        }
        for (int i = 0; i < window; i++) {
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
            check(buffer + (size_t)i * size, size, round + i);
        }
        if (me == 0) {
            MPI_Recv(buffer, stream ? 0 : size, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Send(buffer, stream ? 0 : size, MPI_BYTE, 0, 1, WORLD);
        }
    }
    double seconds = MPI_Wtime() - start;
    free(buffer);
    return rounds * (stream ? window : 2) / seconds;
}

int main(int argc, char **argv)
{
    int me;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &me);
    probe_placement(me);
    for (char **row = argv + 1; row + 4 <= argv + argc; row += 4) {
        double rate = measure(me, !strcmp(row[1], "stream"), atoi(row[2]), atoi(row[3]));
        if (me == 0) {
            printf("%s,%.0f\n", row[0], rate);
        }
        MPI_Barrier(WORLD);
        probe_placement(me);
    }
    return MPI_Finalize();
}
