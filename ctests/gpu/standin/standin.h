/*
 * A stand-in for NVIDIA's driver library, for testing GPU transfers on a machine with no GPU.
 *
 * Where the real driver has a choice, this one makes the unkind one:
 *  - Device memory is an address range that the CPU cannot touch. Its bytes are in a memfd.
 *  - A queued copy lands only when its stream is synchronised, or queried eight times, or given
 *    a host callback. If its memory has gone by then, every later call fails.
 *  - A copy needs a current context, even if it names a stream.
 *  - Without SYNC_MEMOPS, even a "synchronous" write to device memory is only queued.
 *    Setting a pointer's flag waits for such writes, and setting a context's is assumed to.
 *  - A freed address is the next one handed out, and importers go on seeing the old bytes.
 *  - Using a stream or an event after its context has ended aborts the process.
 *  - Nothing works before cuInit, in the child of a fork, or once exit has begun.
 *
 * It has no kernels, fabric handles, exportable pools or CUDA_VISIBLE_DEVICES, and its speed means
 * nothing. docs/gpu.md lists its settings.
 */
#ifndef STANDIN_H
#define STANDIN_H

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNUSED __attribute__((unused))

typedef enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    DEINITIALIZED = 4,
    STUB_LIBRARY = 34,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    CONTEXT_IS_DESTROYED = 709,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
    NOT_PERMITTED = 800,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901
} result_t;

enum { MAX_DEVICES = 8, MAX_DEPTH = 32, QUERIES_TO_LAND = 8, GRANULE = 2 << 20 };
enum { HANDLE_POSIX_FD = 1, LOCATION_DEVICE = 1, NON_BLOCKING = 1, CTX_SYNC_MEMOPS = 0x80 };

#define CAPACITY (80ull << 30)

typedef unsigned long long address_t;

/* Physical device memory, and the handle of cuMemCreate. */
typedef struct {
    int fd, references, device, handle_types;
    size_t size;
    uint8_t *bytes;
} backing_t;

/* The kinds up to MAPPED have a backing. The last two hold addresses only. */
typedef enum {
    PLAIN,
    POOLED,
    IMPORTED,
    MAPPED,
    MANAGED,
    PINNED,
    REGISTERED,
    RESERVED,
    FREED
} kind_t;

#define KIND(kind) (1u << (kind))
enum {
    ON_DEVICE = KIND(MANAGED) - 1,
    LIVE = KIND(RESERVED) - 1,
    ANY = ~0u >> 1,
    IN_CONTEXT = LIVE & ~KIND(POOLED) & ~KIND(MAPPED)
};

typedef struct context context_t;

typedef struct range {
    struct range *next;
    kind_t kind;
    address_t start, id;
    size_t size;
    backing_t *backing;
    context_t *context; /* NULL for the kinds that belong to none */
    int device, opens;
    unsigned access; /* MAPPED: a bit for each device that may use it */
    bool sync_memops;
} range_t;

/* A copy, or one of the two kinds of host callback. */
typedef struct work {
    struct work *next;
    address_t to, from;
    size_t size;
    void *staged, *argument, *stream;
    void (*function)(void *);
    void (*callback)(void *, result_t, void *);
} work_t;

/* Blocking streams share the queue of their context's default stream. */
typedef struct queue {
    struct queue *next;
    work_t *first, *last;
    uint64_t issued, landed, queries;
} queue_t;

/* A context that has ended has the identity 0. A primary one may then start again. */
struct context {
    int device, retains;
    unsigned flags;
    address_t id;
    queue_t *queue;
};

typedef struct {
    context_t *context;
    address_t context_id;
    queue_t *queue;
} stream_t;

typedef struct {
    stream_t stream;
    uint64_t position;
} event_t;

typedef struct {
    int pid, fd;
    uint64_t inode, size;
    char padding[40];
} ipc_handle_t;
typedef struct {
    int type, id, flags;
} access_t;
typedef struct {
    int type, handle_types, location, device;
    void *win32;
    char flags[8];
} props_t;

#define CURRENT (stack[depth])

#define REQUIRE(condition, error)                                                                  \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return refuse(error, __func__, #condition);                                            \
    } while (0)
#define TRY(call)                                                                                  \
    do {                                                                                           \
        result_t failed = (call);                                                                  \
        if (failed)                                                                                \
            return failed;                                                                         \
    } while (0)
/* Holds the lock to the end of the function. A host callback already has it, and is refused. */
#define ENTER()                                                                                    \
    REQUIRE(state == SUCCESS, state);                                                              \
    __attribute__((cleanup(unlock))) int in_callback = pthread_mutex_lock(&lock);                  \
    REQUIRE(!in_callback, NOT_PERMITTED);                                                          \
    moved.calls++
#define ENTER_CONTEXT()                                                                            \
    ENTER();                                                                                       \
    REQUIRE(CURRENT, INVALID_CONTEXT);                                                             \
    REQUIRE(CURRENT->id, CONTEXT_IS_DESTROYED)
#define ENTER_DEVICE(device)                                                                       \
    ENTER();                                                                                       \
    REQUIRE(device >= 0 && device < device_count, INVALID_DEVICE)
/* Allocating, waiting and querying ruin a graph capture, unless the thread has opted out. */
#define SPOILS_CAPTURE()                                                                           \
    capture_broken |= capturing && !capture_mode;                                                  \
    REQUIRE(!capturing || capture_mode, CAPTURE_UNSUPPORTED)

/* Defines a call that checks its conditions with `enter`, and then cannot fail. */
#define SIMPLE(name, parameters, enter, action)                                                    \
    result_t name parameters                                                                       \
    {                                                                                              \
        enter;                                                                                     \
        action;                                                                                    \
        return SUCCESS;                                                                            \
    }

/* Defines a call that is one expression. */
#define FORWARD(name, parameters, call)                                                            \
    result_t name parameters                                                                       \
    {                                                                                              \
        return call;                                                                               \
    }

#define RESOLVE(stream, handle)                                                                    \
    stream_t stream;                                                                               \
    TRY(resolve(handle, &stream))

#pragma GCC visibility push(hidden)

/* ---- The state of the process (driver.c) ---- */

typedef struct {
    size_t calls, copies, with_host, on_device, imported;
} moved_t;

extern pthread_mutex_t lock;
extern _Atomic result_t state; /* what every call returns, unless SUCCESS */
extern bool capturing, capture_broken;
extern int device_count;
extern context_t contexts[MAX_DEVICES]; /* the primary ones */
extern address_t last_id;
extern moved_t moved;
extern __thread context_t *stack[MAX_DEPTH + 1]; /* stack[0] stays NULL */
extern __thread int depth, capture_mode;

result_t refuse(result_t error, const char *function, const char *condition);
void unlock(int *lock_error);

/* ---- Address ranges and their backing (ranges.c) ---- */

extern range_t *ranges;

range_t *find(address_t address, unsigned kinds);
range_t *find_start(address_t address, unsigned kinds);
range_t *add_range(kind_t kind, address_t start, size_t size, backing_t *backing, int device);
backing_t *map_backing(int fd, size_t size, int device, int handle_types);
backing_t *new_backing(size_t size, int device, int handle_types);
void release(backing_t *backing);
void remove_range(range_t *range);
address_t map_anonymous(address_t hint, size_t size, int protection);
result_t place(address_t *start, kind_t kind, backing_t *backing);
void free_range(range_t *range);
bool usable(address_t start, size_t size);
void *locate(address_t address, size_t *size);

/* ---- Queues (queues.c) ---- */

queue_t *new_queue(void);
void enqueue(queue_t *queue, work_t work);
result_t land(queue_t *queue, uint64_t position);
result_t land_all(void);
result_t query(queue_t *queue, uint64_t position);
result_t resolve(const stream_t *handle, stream_t *stream);

#pragma GCC visibility pop

#endif
