/* libibverbs.so.1: each call is a question to the fabric. */
#include "standin.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_get_device_list

typedef struct pair {
    struct ibv_qp qp;
    struct pair *next;
} pair_t;

typedef struct {
    struct ibv_context context;
    struct ibv_device device;
    pthread_mutex_t events; /* held while a queue pair's event is unacknowledged */
    pair_t *pairs;
    call_t *call; /* under context.mutex, with room for a chain */
} context_t;

typedef struct {
    struct ibv_cq cq;
    ring_t *ring;
    size_t size;
} cq_t;

typedef struct {
    struct ibv_ah ah;
    struct ibv_ah_attr attributes;
} ah_t;

typedef struct {
    struct ibv_mr mr;
    void *file; /* the mapping of a DMA-BUF */
    size_t size;
} mr_t;

static int dial(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/fabric", getenv("SYSFS_PATH"));
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

/* Sets errno if the result is negative. */
static answer_t exchange(int fd, const call_t *call, int chain, int *given)
{
    answer_t answer = {.result = -EIO};
    char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){&answer, sizeof(answer)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};

    if (TEMP_FAILURE_RETRY(send(fd, call, sizeof(*call) + chain * sizeof(work_t), MSG_NOSIGNAL)) > 0 &&
        TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC)) > 0 && given &&
        answer.result >= 0) {
        if (CMSG_FIRSTHDR(&message)) {
            memcpy(given, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(int));
        } else {
            answer.result = -EMFILE;
        }
    }
    if (answer.result < 0) {
        errno = -answer.result;
    }
    return answer;
}

static answer_t ask_for(struct ibv_context *context, call_t *call, int *given)
{
    pthread_mutex_lock(&context->mutex);
    answer_t answer = exchange(context->cmd_fd, call, 0, given);
    pthread_mutex_unlock(&context->mutex);
    return answer;
}

#define ASK(context, ...) ask_for(context, &(call_t){__VA_ARGS__}, NULL)
#define NEW(type, ...) memcpy(malloc(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type))

static int destroy(struct ibv_context *context, uint32_t handle, void *object)
{
    long result = ASK(context, DESTROY, .handle = handle).result;

    free(object);
    return -result;
}

/* For tests. See devices.c for the names. */
long standin_control(const char *device, const char *name, long value)
{
    call_t call = {CONTROL, .address = value};
    int fd = dial();

    snprintf(call.words[0], sizeof(call.words[0]), "%s", device);
    snprintf(call.words[1], sizeof(call.words[1]), "%s", name);
    long result = exchange(fd, &call, 0, NULL).result;
    close(fd);
    return result;
}

static int post(struct ibv_context *context, verb_t verb, uint32_t handle, int count)
{
    call_t *call = ((context_t *)context)->call;

    call->verb = verb;
    call->handle = handle;
    call->count = count;
    long result = count > MAX_CHAIN ? -E2BIG : exchange(context->cmd_fd, call, count, NULL).result;
    pthread_mutex_unlock(&context->mutex);
    return -result;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    int count = 0;

    pthread_mutex_lock(&qp->context->mutex);
    for (*bad = wr; wr && count++ < MAX_CHAIN; wr = wr->next) {
        work_t *work = &((context_t *)qp->context)->call->work[count - 1];
        size_t filled = 0;

        work->send = *wr;
        for (int i = 0; i < wr->num_sge && i < MAX_SEGMENTS; i++) {
            struct ibv_sge part = work->segments[i] = wr->sg_list[i];

            if (wr->send_flags & IBV_SEND_INLINE && filled + part.length <= MAX_INLINE) {
                memcpy(work->bytes + filled, (void *)part.addr, part.length);
                filled += part.length;
            }
        }
        if (qp->qp_type == IBV_QPT_UD) {
            work->destination = ((ah_t *)wr->wr.ud.ah)->attributes;
        }
    }
    return post(qp->context, POST_SEND, qp->handle, count);
}

static int post_receives(struct ibv_context *context, uint32_t handle, struct ibv_recv_wr *wr)
{
    int count = 0;

    pthread_mutex_lock(&context->mutex);
    for (; wr && count++ < MAX_CHAIN; wr = wr->next) {
        work_t *work = &((context_t *)context)->call->work[count - 1];

        work->send.wr_id = wr->wr_id;
        work->segments[0] = *wr->sg_list;
    }
    return post(context, POST_RECV, handle, count);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    return post_receives(qp->context, qp->handle, *bad = wr);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    return post_receives(srq->context, srq->handle, *bad = wr);
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *into)
{
    ring_t *ring = ((cq_t *)cq)->ring;
    int count = 0;

    for (; count < most && ring->read < ring->written; ring->read++) {
        into[count++] = ring->entries[ring->read % cq->cqe];
    }
    return count;
}

static int req_notify_cq(struct ibv_cq *cq, __attribute__((unused)) int solicited)
{
    ((cq_t *)cq)->ring->armed = true;
    return 0;
}

int ibv_fork_init(void)
{
    return 0;
}

struct ibv_device **ibv_get_device_list(int *count)
{
    struct ibv_device **list;
    int fd = dial();

    if (fd < 0) {
        return NULL;
    }
    list = calloc(MAX_DEVICES + 1, sizeof(*list));
    for (*count = 0;; ++*count) {
        answer_t answer = exchange(fd, &(call_t){DESCRIBE, .handle = *count}, 0, NULL);

        if (answer.result < 0) {
            break;
        }
        list[*count] = NEW(struct ibv_device, .transport_type = answer.description.transport);
        strcpy(list[*count]->name, answer.description.name);
        sprintf(list[*count]->dev_name, "%d", *count);
    }
    close(fd);
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    for (struct ibv_device **device = list; *device; device++) {
        free(*device);
    }
    free(list);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    int fd = dial(), events;

    if (fd < 0) {
        return NULL;
    }
    if (exchange(fd, &(call_t){OPEN, .handle = atoi(device->dev_name)}, 0, &events).result < 0) {
        close(fd);
        return NULL;
    }
    context_t *self = NEW(context_t, .device = *device,
                          .call = calloc(1, sizeof(call_t) + MAX_CHAIN * sizeof(work_t)));
    self->context = (struct ibv_context){.device = &self->device,
                                         .ops = {.poll_cq = poll_cq,
                                                 .req_notify_cq = req_notify_cq,
                                                 .post_send = post_send,
                                                 .post_recv = post_recv,
                                                 .post_srq_recv = post_srq_recv},
                                         .cmd_fd = fd,
                                         .async_fd = events};
    return &self->context;
}

int ibv_close_device(struct ibv_context *context)
{
    close(context->cmd_fd);
    close(context->async_fd);
    free(((context_t *)context)->call);
    free(context);
    return 0;
}

static description_t describe(struct ibv_context *context)
{
    return ASK(context, DESCRIBE, .handle = atoi(context->device->dev_name)).description;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    *attributes = describe(context).device;
    return 0;
}

int ibv_query_port(struct ibv_context *context, __attribute__((unused)) uint8_t port,
                   struct _compat_ibv_port_attr *attributes)
{
    *(struct ibv_port_attr *)attributes = describe(context).port;
    return 0;
}

/* The events of a queue pair that has been destroyed are dropped. */
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *into)
{
    context_t *self = (context_t *)context;
    event_t event;

    while (read(context->async_fd, &event, sizeof(event)) > 0) {
        *into = (struct ibv_async_event){.event_type = event.type, .element.port_num = 1};
        if (!event.pair) {
            return 0;
        }
        pthread_mutex_lock(&self->events);
        for (pair_t *pair = self->pairs; pair; pair = pair->next) {
            if (pair->qp.handle == event.pair) {
                into->element.qp = &pair->qp;
                return 0;
            }
        }
        pthread_mutex_unlock(&self->events);
    }
    return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED) {
        pthread_mutex_unlock(&((context_t *)event->element.qp->context)->events);
    }
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return NEW(struct ibv_pd, .context = context);
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    free(pd);
    return 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t length, uint64_t iova,
                                unsigned access)
{
    long key = ASK(pd->context, NEW_MR, .count = access, .address = iova, .length = length,
                   .backing = (uintptr_t)start)
                   .result;

    return key < 0 ? NULL : NEW(mr_t, {pd->context, pd, start, length, key, key, key}, NULL, 0);
}

/* Any file that can be mapped stands for a GPU's. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    if ((offset ^ iova) % getpagesize()) {
        errno = EINVAL;
        return NULL;
    }
    /* The stand-in for CUDA gives a file that starts at its position. */
    offset += lseek(fd, 0, SEEK_CUR);
    char *file = mmap(NULL, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (file == MAP_FAILED) {
        return NULL;
    }
    mr_t *self = (mr_t *)ibv_reg_mr_iova2(pd, file + offset, length, iova, access);
    if (!self) {
        munmap(file, offset + length);
        return NULL;
    }
    self->file = file;
    self->size = offset + length;
    return &self->mr;
}

/* As in rdma-core, this older entry point drops the optional flags. */
struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, start, length, (uintptr_t)start, access & ~IBV_ACCESS_OPTIONAL_RANGE);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    if (((mr_t *)mr)->file) {
        munmap(((mr_t *)mr)->file, ((mr_t *)mr)->size);
    }
    return destroy(mr->context, mr->handle, mr);
}

/* Its `refcnt` holds its handle. */
struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    int fd;
    long handle = ask_for(context, &(call_t){.verb = NEW_CHANNEL}, &fd).result;

    return handle < 0 ? NULL : NEW(struct ibv_comp_channel, context, fd, handle);
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    return destroy(channel->context, channel->refcnt, channel);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *channel, __attribute__((unused)) int vector)
{
    cq_t *self = NEW(cq_t, {context, channel, cq_context, .cqe = entries},
                     .size = sizeof(ring_t) + entries * sizeof(struct ibv_wc));
    call_t call = {NEW_CQ, .other = channel ? channel->refcnt : 0, .count = entries,
                   .address = (uintptr_t)self};
    int fd;
    long handle = ask_for(context, &call, &fd).result;

    if (handle < 0) {
        free(self);
        return NULL;
    }
    self->cq.handle = handle;
    self->ring = mmap(NULL, self->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (self->ring == MAP_FAILED) {
        destroy(context, handle, self);
        errno = ENOMEM;
        return NULL;
    }
    return &self->cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    munmap(((cq_t *)cq)->ring, ((cq_t *)cq)->size);
    return destroy(cq->context, cq->handle, cq);
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    if (read(channel->fd, cq, sizeof(*cq)) <= 0) {
        return -1;
    }
    *cq_context = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    cq->comp_events_completed += count;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
    long handle = ASK(pd->context, NEW_SRQ, .count = init->attr.max_wr).result;

    return handle < 0 ? NULL : NEW(struct ibv_srq, pd->context, .pd = pd, .handle = handle);
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    return destroy(srq->context, srq->handle, srq);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    context_t *context = (context_t *)pd->context;
    long handle = ASK(pd->context, NEW_QP, .handle = init->send_cq->handle,
                      .other = init->srq ? init->srq->handle : 0, .init = *init)
                      .result;

    if (handle < 0) {
        return NULL;
    }
    pthread_mutex_lock(&context->events);
    pair_t *pair = context->pairs =
        NEW(pair_t,
            {pd->context, init->qp_context, pd, .handle = handle, .qp_num = handle,
             .qp_type = init->qp_type},
            context->pairs);
    pthread_mutex_unlock(&context->events);
    return &pair->qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    return -ASK(qp->context, MODIFY, qp->handle, .count = mask, .attributes = *attributes).result;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    context_t *context = (context_t *)qp->context;
    pair_t **link = &context->pairs;

    pthread_mutex_lock(&context->events);
    while (&(*link)->qp != qp) {
        link = &(*link)->next;
    }
    *link = (*link)->next;
    pthread_mutex_unlock(&context->events);
    return destroy(qp->context, qp->handle, qp);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
    answer_t answer = ASK(pd->context, RESOLVE, .attributes.ah_attr = *attributes);

    if (answer.delay_ms) {
        usleep(answer.delay_ms * 1000);
    }
    errno = -answer.result;
    return answer.result < 0 ? NULL : NEW(ah_t, {pd->context, pd, 0}, *attributes);
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    free(ah);
    return 0;
}
