/* The fabric's devices and objects. */
#ifndef FABRIC_H
#define FABRIC_H

#include "standin.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What a test can change, and what it can count. */
#define SETTINGS(X) X(unplugged) X(loss) X(duplicates) X(reordering) X(lid) X(pkey_shift)
#define COUNTERS(X)                                                                                \
    X(posts) X(requests) X(completions) X(sends) X(fences) X(inline_bytes) X(datagrams)            \
    X(datagram_bytes) X(rc_bytes) X(lent_bytes) X(relaxed_bytes) X(atomics) X(registrations)       \
    X(handles) X(rc_pairs) X(most_rc_pairs) X(lost_receives) X(traffic_class) X(probes)
#define FIELD(name) long name;

typedef struct {
    const char *name, *gid;
    int network; /* ports of different networks cannot reach each other */
    int gbits, node, max_inline, max_qp, max_cqe, bond, handle_ms, global_class;
    uint16_t pkeys[2];
    enum ibv_transport_type transport;
    bool is_ethernet, no_srq, no_rc, is_broken;
    union ibv_gid raw_gid;
    SETTINGS(FIELD)
    COUNTERS(FIELD)
} device_t;

/* An open device of some process. */
typedef struct {
    int socket, events;
    pid_t pid;
    device_t *device;
} client_t;

typedef struct item {
    struct item *next;
    work_t work;
} item_t;

typedef struct {
    item_t *first, *last;
    int count;
} queue_t;

typedef struct object {
    verb_t kind; /* the verb that made it */
    client_t *owner;
    uint32_t handle;
    int size; /* entries; for a region, its access flags */
    uint64_t address, length, backing;
    int fd;
    ring_t *ring;
    queue_t receives, sends;
    /* Of a queue pair; `cq` is also the channel of a completion queue. */
    uint32_t cq, srq;
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr state;
    int unsignalled;
    item_t *taken;  /* a receive that it holds as it fails */
    bool owes_event, is_waiting;
    double deadline; /* when it gives up, or reports its last receive; 0 if neither is due */
    struct object *next_waiting;
} object_t;

/* devices.c */
extern device_t devices[];
extern const int device_count;
void write_sysfs(const char *root);
description_t describe(const device_t *device);
device_t *addressed(const device_t *from, const struct ibv_ah_attr *to);
uint16_t pkey_of(const device_t *device, int index);
long control(const char *device, const char *name, long value);

/* fabric.c */
object_t *find(uint32_t handle, verb_t kind);
void announce(const device_t *device, enum ibv_event_type type);
void tell(const client_t *client, event_t event);
/* The library under test has broken a rule of the interface. */
__attribute__((format(printf, 1, 2))) void violation(const char *format, ...);

/* traffic.c */
long post_sends(object_t *pair, const work_t *work, int count);
long post_receives(object_t *queue, const work_t *work, int count);
void fail_pair(object_t *pair);
void clear_queues(object_t *object);
bool retry_waiting(void); /* true while some queue pair waits */
bool is_accessible(pid_t pid, uint64_t address, uint64_t length, bool writes);

#endif
