/*
 * A stand-in for RDMA devices: a libibverbs.so.1 whose calls go to one process, `fabric`, which plays
 * every device and the network between them. Like a device, it answers for a stopped process, and its
 * atomics are not coherent with the processor's. It pins no pages.
 *
 * This header is what the two say to each other.
 */
#ifndef STANDIN_H
#define STANDIN_H

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { MAX_SEGMENTS = 4, MAX_INLINE = 256, MAX_CHAIN = 64, MAX_DEVICES = 64 };

typedef struct {
    char name[32];
    enum ibv_transport_type transport;
    struct ibv_device_attr device;
    struct ibv_port_attr port;
} description_t;

/* A request of either queue. */
typedef struct {
    struct ibv_send_wr send;
    struct ibv_sge segments[MAX_SEGMENTS];
    struct ibv_ah_attr destination;
    uint8_t bytes[MAX_INLINE];
} work_t;

typedef enum {
    DESCRIBE,
    OPEN,
    NEW_CHANNEL,
    NEW_CQ,
    NEW_SRQ,
    NEW_QP,
    NEW_MR,
    RESOLVE,
    MODIFY,
    DESTROY,
    POST_SEND,
    POST_RECV,
    CONTROL
} verb_t;

typedef struct {
    verb_t verb;
    uint32_t handle, other; /* the objects that it is about */
    int count;              /* of entries or requests; also a mask or access flags */
    uint64_t address, length;
    uint64_t backing; /* where a region's bytes are, if requests name them by another address */
    union {
        struct ibv_qp_init_attr init;
        struct ibv_qp_attr attributes;
        char words[2][32];
    };
    work_t work[];
} call_t;

/* It may come with a descriptor. */
typedef struct {
    long result; /* a handle or a number, or a negated errno */
    int delay_ms;
    description_t description;
} answer_t;

/* A completion queue, in memory that both map. */
typedef struct {
    atomic_ulong written, read;
    atomic_bool armed;
    struct ibv_wc entries[];
} ring_t;

typedef struct {
    enum ibv_event_type type;
    uint32_t pair;
} event_t;

#endif
