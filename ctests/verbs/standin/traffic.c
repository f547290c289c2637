/* Carrying out requests, by reading and writing the memory of the processes that post them. */
#include "fabric.h"

#include <sys/uio.h>
#include <time.h>

enum { MTU = 4096, ROUTING_HEADER = 40, UNANSWERED = -1, NOT_READY = -2 };

/* How long a failed queue pair holds on to a receive of its shared queue. */
static const double LAST_RECEIVE_S = 0.003;

static object_t *waiting;

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void push(queue_t *queue, const work_t *work)
{
    item_t *item = malloc(sizeof(*item));

    *item = (item_t){NULL, *work};
    *(queue->count++ ? &queue->last->next : &queue->first) = item;
    queue->last = item;
}

static item_t *pop(queue_t *queue)
{
    item_t *item = queue->first;

    if (item) {
        queue->first = item->next;
        queue->count--;
    }
    return item;
}

static bool copy(pid_t pid, void *bytes, uint64_t address, size_t length, bool writes)
{
    struct iovec here = {bytes, length}, there = {(void *)address, length};

    return (writes ? process_vm_writev : process_vm_readv)(pid, &here, 1, &there, 1, 0) ==
           (ssize_t)length;
}

/* Whether every mapping under a range allows the access. */
bool is_accessible(pid_t pid, uint64_t address, uint64_t length, bool writes)
{
    uint64_t start, end, goal = address + length;
    char path[32], rights[5];

    sprintf(path, "/proc/%d/maps", pid);
    FILE *maps = fopen(path, "r");
    while (maps && address < goal && fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, rights) == 3) {
        if (start <= address && address < end && rights[writes] != '-') {
            address = end;
        }
    }
    if (maps) {
        fclose(maps);
    }
    return address >= goal;
}

static object_t *region_for(const client_t *owner, struct ibv_sge part, int access)
{
    object_t *it = find(part.lkey, NEW_MR);
    bool allows = it && it->owner == owner && (it->size & access) == access &&
                  it->address <= part.addr && part.addr + part.length <= it->address + it->length;

    return allows ? it : NULL;
}

/* Moves bytes to or from the registered memory that `part` names. */
static bool move(const client_t *owner, struct ibv_sge part, int access, void *bytes, bool writes)
{
    object_t *region = region_for(owner, part, access);

    if (region && writes && region->size & IBV_ACCESS_RELAXED_ORDERING) {
        owner->device->relaxed_bytes += part.length;
    }
    return !part.length || (region && copy(owner->pid, bytes,
                                           part.addr - region->address + region->backing,
                                           part.length, writes));
}

static void complete(object_t *pair, struct ibv_wc entry)
{
    object_t *cq = find(pair->cq, NEW_CQ), *channel = find(cq->cq, NEW_CHANNEL);
    ring_t *ring = cq->ring;

    if (ring->written - ring->read == (unsigned)cq->size) {
        violation("a completion queue of %d entries overflowed", cq->size);
        return;
    }
    entry.qp_num = pair->handle;
    ring->entries[ring->written % cq->size] = entry;
    ring->written++;
    if (channel && atomic_exchange(&ring->armed, false) && write(channel->fd, &cq->address, 8) < 0) {
        ring->armed = true;
    }
}

static void await(object_t *pair)
{
    if (!pair->is_waiting) {
        pair->is_waiting = true;
        pair->next_waiting = waiting;
        waiting = pair;
    }
}

static void end_send(object_t *pair, int status)
{
    item_t *item = pop(&pair->sends);

    pair->unsignalled++;
    if (status || item->work.send.send_flags & IBV_SEND_SIGNALED) {
        pair->unsignalled = 0;
        pair->owner->device->completions += pair->init.qp_type == IBV_QPT_RC;
        complete(pair, (struct ibv_wc){.wr_id = item->work.send.wr_id, .status = status});
    }
    free(item);
}

void fail_pair(object_t *pair)
{
    if (pair->state.qp_state != IBV_QPS_ERR && pair->srq) {
        pair->taken = pop(&find(pair->srq, NEW_SRQ)->receives);
        pair->owes_event = true;
        pair->deadline = now() + LAST_RECEIVE_S;
        await(pair);
    }
    pair->state.qp_state = IBV_QPS_ERR;
    while (pair->sends.count) {
        end_send(pair, IBV_WC_WR_FLUSH_ERR);
    }
}

void clear_queues(object_t *object)
{
    while (object->sends.count || object->receives.count) {
        free(pop(&object->sends));
        free(pop(&object->receives));
    }
    free(object->taken);
    object->taken = NULL;
    object->unsignalled = 0;
    for (object_t **link = &waiting; object->is_waiting; link = &(*link)->next_waiting) {
        if (*link == object) {
            *link = object->next_waiting;
            object->is_waiting = false;
        }
    }
}

/* The queue pair that takes a packet. Of two members of a partition, one must be a full one. */
static object_t *target_of(object_t *pair, const struct ibv_ah_attr *route, uint32_t number)
{
    device_t *from = pair->owner->device, *to = addressed(from, route);
    object_t *target = find(number, NEW_QP);

    if (!target || target->owner->device != to || target->init.qp_type != pair->init.qp_type ||
        target->state.qp_state < IBV_QPS_RTR || target->state.qp_state == IBV_QPS_ERR) {
        return NULL;
    }
    uint16_t ours = pkey_of(from, pair->state.pkey_index);
    uint16_t theirs = pkey_of(to, target->state.pkey_index);
    from->traffic_class = route->grh.traffic_class;
    return ours & 0x7fff && !((ours ^ theirs) & 0x7fff) && (ours | theirs) & 0x8000 ? target : NULL;
}

static int deliver(object_t *target, void *bytes, uint32_t length, uint32_t immediate)
{
    item_t *item = pop(&(target->srq ? find(target->srq, NEW_SRQ) : target)->receives);

    if (!item) {
        return NOT_READY;
    }
    struct ibv_wc entry = {.wr_id = item->work.send.wr_id, .byte_len = length, .imm_data = immediate};
    struct ibv_sge part = item->work.segments[0];
    free(item);
    if (length > part.length) {
        violation("a message of %u bytes met a buffer of %u", length, part.length);
        return IBV_WC_REM_INV_REQ_ERR;
    }
    part.length = length;
    if (!move(target->owner, part, IBV_ACCESS_LOCAL_WRITE, bytes, true)) {
        return UNANSWERED;
    }
    complete(target, entry);
    return IBV_WC_SUCCESS;
}

static bool happens(long percent)
{
    return random() % 100 < percent;
}

/* A datagram that is put aside follows the next one. */
static void send_datagram(object_t *pair, const work_t *work, const uint8_t *bytes, size_t length)
{
    static struct {
        uint32_t target, length;
        uint8_t bytes[ROUTING_HEADER + MTU];
    } fresh, late;
    device_t *device = pair->owner->device;
    object_t *target = target_of(pair, &work->destination, work->send.wr.ud.remote_qpn);

    device->datagrams++;
    device->datagram_bytes += length;
    if (!target || target->state.qkey != work->send.wr.ud.remote_qkey || happens(device->loss)) {
        return;
    }
    fresh.target = target->handle;
    fresh.length = ROUTING_HEADER + length;
    memcpy(fresh.bytes + ROUTING_HEADER, bytes, length);
    if (!late.target && happens(device->reordering)) {
        late = fresh;
        return;
    }
    do {
        deliver(target, fresh.bytes, fresh.length, 0);
    } while (happens(device->duplicates));
    if ((target = find(late.target, NEW_QP))) {
        deliver(target, late.bytes, late.length, 0);
    }
    late.target = 0;
}

static int access_memory(object_t *target, const struct ibv_send_wr *send, void *bytes, size_t length)
{
    struct ibv_sge part = {send->wr.rdma.remote_addr, length, send->wr.rdma.rkey};
    int access = send->opcode == IBV_WR_RDMA_WRITE  ? IBV_ACCESS_REMOTE_WRITE
                 : send->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
                                                    : IBV_ACCESS_REMOTE_ATOMIC;

    if (access == IBV_ACCESS_REMOTE_ATOMIC) {
        part.lkey = send->wr.atomic.rkey;
    }
    if (!(target->state.qp_access_flags & access) ||
        (length && !region_for(target->owner, part, access))) {
        fail_pair(target);
        return IBV_WC_REM_ACCESS_ERR;
    }
    if (!move(target->owner, part, access, bytes, access == IBV_ACCESS_REMOTE_WRITE)) {
        return UNANSWERED;
    }
    if (access == IBV_ACCESS_REMOTE_ATOMIC) {
        uint64_t old = *(uint64_t *)bytes, operand = send->wr.atomic.compare_add;
        uint64_t new = send->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? old + operand
                       : old == operand                            ? send->wr.atomic.swap
                                                                   : old;

        target->owner->device->atomics++;
        move(target->owner, part, access, &new, true);
    }
    return IBV_WC_SUCCESS;
}

static size_t length_of(const work_t *work)
{
    size_t length = 0;

    for (int i = 0; i < work->send.num_sge; i++) {
        length += work->segments[i].length;
    }
    return length;
}

static int execute(object_t *pair, const work_t *work)
{
    static uint8_t *bytes;
    static size_t room;
    const struct ibv_send_wr *send = &work->send;
    size_t length = length_of(work), offset = 0;
    bool is_send = send->opcode == IBV_WR_SEND || send->opcode == IBV_WR_SEND_WITH_IMM;
    bool fetches = !is_send && send->opcode != IBV_WR_RDMA_WRITE;
    object_t *target = NULL;

    if (pair->init.qp_type == IBV_QPT_RC) {
        target = target_of(pair, &pair->state.ah_attr, pair->state.dest_qp_num);
        if (!target || target->state.dest_qp_num != pair->handle ||
            target->state.rq_psn != pair->state.sq_psn) {
            return UNANSWERED;
        }
    }
    if (length >= room) {
        bytes = realloc(bytes, room = length + 1);
    }
    if (send->send_flags & IBV_SEND_INLINE) {
        memcpy(bytes, work->bytes, length);
    } else {
        for (int i = 0; !fetches && i < send->num_sge; offset += work->segments[i++].length) {
            if (!move(pair->owner, work->segments[i], 0, bytes + offset, false)) {
                return IBV_WC_LOC_PROT_ERR;
            }
        }
    }
    if (!target) {
        send_datagram(pair, work, bytes, length);
        return IBV_WC_SUCCESS;
    }
    int status = is_send ? deliver(target, bytes, length, send->imm_data)
                         : access_memory(target, send, bytes, length);
    pair->owner->device->rc_bytes += status ? 0 : length;
    if (!status && fetches && length &&
        !move(pair->owner, work->segments[0], IBV_ACCESS_LOCAL_WRITE, bytes, true)) {
        return IBV_WC_LOC_PROT_ERR;
    }
    return status;
}

static void run(object_t *pair)
{
    while (pair->sends.count && pair->state.qp_state == IBV_QPS_RTS) {
        int status = execute(pair, &pair->sends.first->work);

        if (status == NOT_READY) {
            pair->deadline = 0;
            status = pair->state.rnr_retry == 7 ? status : IBV_WC_RNR_RETRY_EXC_ERR;
        } else if (status == UNANSWERED && pair->state.timeout) {
            double patience = 4.096e-6 * (1L << pair->state.timeout) * (pair->state.retry_cnt + 1);

            pair->deadline = pair->deadline ?: now() + patience;
            status = now() < pair->deadline ? status : IBV_WC_RETRY_EXC_ERR;
        }
        if (status < 0) {
            await(pair);
            return;
        }
        pair->deadline = 0;
        end_send(pair, status);
        if (status) {
            fail_pair(pair);
        }
    }
}

bool retry_waiting(void)
{
    object_t *pair = waiting, *next;

    for (waiting = NULL; pair; pair = next) {
        next = pair->next_waiting;
        pair->is_waiting = false;
        if (!pair->owes_event) {
            run(pair);
        } else if (now() < pair->deadline) {
            await(pair);
        } else {
            if (pair->taken) {
                complete(pair, (struct ibv_wc){.wr_id = pair->taken->work.send.wr_id,
                                               .status = IBV_WC_WR_FLUSH_ERR});
            }
            free(pair->taken);
            pair->taken = NULL;
            pair->owes_event = false;
            tell(pair->owner, (event_t){IBV_EVENT_QP_LAST_WQE_REACHED, pair->handle});
        }
    }
    return waiting;
}

static void count(device_t *device, const work_t *work)
{
    const struct ibv_send_wr *send = &work->send;

    device->requests++;
    device->sends += send->opcode == IBV_WR_SEND_WITH_IMM && send->num_sge;
    device->probes += send->opcode == IBV_WR_RDMA_WRITE && !send->num_sge;
    device->fences += !!(send->send_flags & IBV_SEND_FENCE);
    if (send->send_flags & IBV_SEND_INLINE) {
        device->inline_bytes += length_of(work);
    } else if (send->num_sge > 1) {
        device->lent_bytes += work->segments[1].length;
    }
}

long post_sends(object_t *pair, const work_t *work, int chain)
{
    const struct ibv_qp_cap *most = &pair->init.cap;
    bool is_reliable = pair->init.qp_type == IBV_QPT_RC;

    pair->owner->device->posts += is_reliable;
    for (const work_t *it = work; it < work + chain; it++) {
        size_t longest = it->send.send_flags & IBV_SEND_INLINE ? most->max_inline_data
                         : is_reliable                         ? 1u << 30
                                                               : MTU;

        if (pair->state.qp_state < IBV_QPS_RTS || length_of(it) > longest ||
            it->send.num_sge > (int)most->max_send_sge ||
            pair->unsignalled + pair->sends.count >= (int)most->max_send_wr) {
            violation("a send request was past its queue pair's limits, or came too early");
            return -EINVAL;
        }
        if (is_reliable) {
            count(pair->owner->device, it);
        }
        push(&pair->sends, it);
    }
    if (pair->state.qp_state == IBV_QPS_ERR) {
        fail_pair(pair);
    }
    run(pair);
    return 0;
}

long post_receives(object_t *queue, const work_t *work, int chain)
{
    if (queue->receives.count + chain > queue->size) {
        violation("a receive queue of %d entries overflowed", queue->size);
        return -ENOMEM;
    }
    for (int i = 0; i < chain; i++) {
        push(&queue->receives, &work[i]);
    }
    return 0;
}
