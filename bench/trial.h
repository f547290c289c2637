/*
 * Timing between two processes, each on its own core, shared by pair.c and floor.c so that the
 * library and the floor do the same work.
 *
 * A trial is written latency/BYTES or stream/BYTES, with any options after further slashes, and
 * its figure is messages per second. By default every message uses one buffer that stays in
 * cache. With "fresh", each takes the next part of a large arena and is written just before it is
 * sent; that write is timed too.
 */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "placement.h"

enum { MAX_WINDOW = 64, MAX_SIZE = 64 << 20, ARENA = 64 << 20, REUSED_BYTE = 0x5a };

typedef struct {
    const char *name;
    size_t size, stride, slots;
    int window; /* messages in flight */
    bool stream, fresh;
} trial_t;

static int me;
static pid_t other;
static uint8_t *outbox, *inbox;
static struct {
    atomic_long arrivals, rounds;
} *control;

static inline bool option(const trial_t *trial, const char *word)
{
    return strstr(trial->name, word);
}

static inline void start_pair(void)
{
    control = map_zeroed(sizeof(*control), MAP_SHARED);
    outbox = map_zeroed(2 * MAX_SIZE, MAP_PRIVATE);
    inbox = map_zeroed(2 * MAX_SIZE, MAP_PRIVATE);
    other = spawn();
    me = other == 0;
    other = other ?: getppid();
    confine(me, 1);
}

static inline void end_pair(void)
{
    int status;
    CHECK(me == 1 || (waitpid(other, &status, 0) == other && status == 0));
}

static inline trial_t prepare_trial(const char *name)
{
    trial_t trial = {.name = name, .stream = !strncmp(name, "stream/", 7), .slots = 1};

    CHECK(sscanf(name, "%*[a-z]/%zu", &trial.size) == 1 && trial.size && trial.size <= MAX_SIZE);
    trial.fresh = option(&trial, "fresh");
    trial.window = !trial.stream           ? 1
                   : trial.size <= 65536   ? MAX_WINDOW
                   : trial.size <= 4 << 20 ? 8
                                           : 2;
    trial.stride = (trial.size + 63) / 64 * 64;
    if (trial.fresh) {
        trial.slots = ARENA / trial.stride < 2 ? 2 : ARENA / trial.stride;
    }
    /* Page faults are not the library's cost, so a fresh arena is touched beforehand, once. */
    static size_t touched;
    size_t extent = trial.slots * trial.stride;
    if (!trial.fresh || extent > touched) {
        memset(outbox, REUSED_BYTE, extent);
        memset(inbox, 0, extent);
        touched = extent > touched ? extent : touched;
    }
    return trial;
}

/* Counts of messages, with the slot that each count has reached, which saves a division. */
typedef struct {
    size_t count, slot;
} cursor_t;

static inline uint8_t *advance(const trial_t *trial, uint8_t *arena, cursor_t *cursor)
{
    uint8_t *buffer = arena + cursor->slot * trial->stride;

    cursor->count++;
    cursor->slot = cursor->slot + 1 == trial->slots ? 0 : cursor->slot + 1;
    return buffer;
}

static cursor_t sent, posted, checked;

static inline uint8_t *next_to_send(const trial_t *trial)
{
    uint8_t *buffer = advance(trial, outbox, &sent);
    return trial->fresh ? memset(buffer, sent.count % 251, trial->size) : buffer;
}

static inline uint8_t *next_to_fill(const trial_t *trial)
{
    return advance(trial, inbox, &posted);
}

/* Only the ends of a fresh message are checked; a reused buffer is checked whole, afterwards. */
static inline void check_next(const trial_t *trial)
{
    uint8_t *buffer = advance(trial, inbox, &checked);
    CHECK(!trial->fresh ||
          (buffer[0] == checked.count % 251 && buffer[trial->size - 1] == buffer[0]));
}

/*
 * Runs ever longer batches until one takes `seconds`, after at least half as long has gone to
 * warming the library's own buffers. round() returns the messages it moved.
 */
static inline void time_trial(const trial_t *trial, double seconds, int (*round)(const trial_t *),
                              void (*turn)(void))
{
    sent = posted = checked = (cursor_t){0};
    meet(&control->arrivals, 2, turn);
    probe_placement(me);
    double began = now();
    round(trial);
    for (long rounds = 1; rounds; rounds = control->rounds) {
        double messages = 0;

        meet(&control->arrivals, 2, turn);
        double start = now();
        for (long i = 0; i < rounds; i++) {
            messages += round(trial);
        }
        meet(&control->arrivals, 2, turn);
        double taken = now() - start;
        if (me == 0) {
            double growth = taken * 5 < seconds ? 3 : 1.1 * seconds / taken;
            bool done = taken >= seconds && start - began >= seconds / 2;
            control->rounds = done ? 0 : 1 + rounds * growth;
        }
        if (me == 0 && !control->rounds) {
            printf("%s,%.3f\n", trial->name, messages / taken);
        }
        meet(&control->arrivals, 2, turn);
    }
    probe_placement(me);
    CHECK(trial->fresh || !checked.count || !memcmp(inbox, outbox, trial->size));
}

#endif
