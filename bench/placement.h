/*
 * Tells where two processes' cores are, by passing one cache line between them. A virtual machine's
 * cores move, so a program probes around each figure.
 */
#ifndef BENCH_PLACEMENT_H
#define BENCH_PLACEMENT_H

#include "common.h"

#include <fcntl.h>

/* Both processes call it, in one folder. Rank 0 prints "placement,hops per second". */
static inline void probe_placement(int rank)
{
    enum { WARM = 100, ROUNDS = 1000 };
    static atomic_int *turn;
    double start = 0;

    if (!turn) {
        int file = open("placement", O_RDWR | O_CREAT, 0600);
        CHECK(file >= 0 && !ftruncate(file, sizeof(*turn)));
        turn = mmap(NULL, sizeof(*turn), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        CHECK(turn != MAP_FAILED && !close(file));
    }
    for (int round = -WARM; round < ROUNDS; round++) {
        while (atomic_load_explicit(turn, memory_order_acquire) != rank) {
        }
        start = round == 0 ? now() : start;
        atomic_store_explicit(turn, !rank, memory_order_release);
    }
    if (rank == 0) {
        printf("placement,%.0f\n", 2 * ROUNDS / (now() - start));
    }
}

#endif
