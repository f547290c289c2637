/*
 * unpinned NAME PAIRS ROUNDS: that many new pairs of processes, bound to no core, play ping-pong.
 * Each pair starts on one core, as the kernel often starts it. Prints "NAME,rounds per second".
 */
#include "node.h"

enum { WARM = 200 };

static struct {
    address_t addresses[2];
    atomic_long arrivals;
    double seconds;
} *shared;
static ucp_worker_h worker;

static void progress(void)
{
    ucp_worker_progress(worker);
}

static void yield(void)
{
    sched_yield();
}

static void play(int rank, int rounds)
{
    cpu_set_t all;
    ucp_ep_h ep;
    long word = 0;
    double start = 0;

    CHECK(!sched_getaffinity(0, sizeof(all), &all));
    confine(0, 1);
    worker = new_worker(&shared->addresses[rank]);
    meet(&shared->arrivals, 2, yield);
    CHECK(!sched_setaffinity(0, sizeof(all), &all));
    CHECK(connect_to(worker, &shared->addresses[!rank], &ep) == UCS_OK);
    for (int round = -WARM; round < rounds; round++) {
        start = round == 0 ? now() : start;
        for (int sender = 0; sender < 2; sender++) {
            await(sender == rank ? ucp_tag_send_nbx(ep, &word, sizeof(word), 1, &plain)
                                 : ucp_tag_recv_nbx(worker, &word, sizeof(word), 1, -1, &plain),
                  progress);
        }
    }
    if (rank == 0) {
        shared->seconds += now() - start;
    }
    meet(&shared->arrivals, 2, progress);
    _exit(0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    int pairs = atoi(argv[2]), rounds = atoi(argv[3]), status;

    shared = map_zeroed(sizeof(*shared), MAP_SHARED);
    for (int pair = 0; pair < pairs; pair++) {
        for (int rank = 0; rank < 2; rank++) {
            if (spawn() == 0) {
                play(rank, rounds);
            }
        }
        for (int rank = 0; rank < 2; rank++) {
            CHECK(wait(&status) > 0 && status == 0);
        }
    }
    printf("%s,%.0f\n", argv[1], pairs * rounds / shared->seconds);
    return 0;
}
