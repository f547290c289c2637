/* Put, get, flush and fence. */
#include "target.h"

static void put(op_t *op, const void *buffer, size_t size, size_t offset)
{
    posted(op, ucp_put_nbx(peer.ep, buffer, size, shared->remote + offset, rkey, PARAM(begin(op))));
}

static void get(op_t *op, void *buffer, size_t size, size_t offset)
{
    posted(op, ucp_get_nbx(peer.ep, buffer, size, shared->remote + offset, rkey, PARAM(begin(op))));
}

TARGET_CASE(put_sizes, ANYWHERE, "a flushed put is at the target, and nothing around it changed")
{
    open_target();
    FOR_EACH_SIZE (n, size) {
        size_t offset = 1 + n;

        if (ON_A) {
            put(&ops[0], payload(n), size, offset);
            flush_link(&peer);
            finish_ok(&ops[0], "put");
        }
        barrier(progress);
        if (ON_B) {
            SAME(target + offset, payload(n), size);
            EQUAL(target[offset - 1] | target[offset + size], 0);
            memset(target + offset, 0, size);
        }
        barrier(no_progress);
    }
    close_target();
}

TARGET_CASE(get_sizes, ANYWHERE, "a completed get has filled exactly its buffer")
{
    open_target();
    if (ON_B) {
        memcpy(target, pattern, TARGET_SIZE);
    }
    barrier(progress);
    FOR_EACH_SIZE (n, size) {
        size_t offset = n % 2 ? n : TARGET_SIZE - size;

        if (ON_A) {
            memset(inbox, 0, size + 2);
            get(&ops[0], inbox + 1, size, offset);
            finish_ok(&ops[0], "get");
            SAME(inbox + 1, pattern + offset, size);
            EQUAL(inbox[0] | inbox[size + 1], 0);
        }
    }
    close_target();
}

TARGET_CASE(buffer_reuse, ANYWHERE, "a completed put's buffer may be overwritten before the flush")
{
    open_target();
    for (size_t size = 1; ON_A && size <= LARGE; size *= 2) {
        memcpy(inbox, pattern + size, size);
        put(&ops[0], inbox, size, size);
        finish_ok(&ops[0], "put");
        memset(inbox, 0xee, size);
    }
    if (ON_A) {
        OK(complete(ucp_worker_flush_nbx(worker, PARAM({0}))));
    }
    barrier(progress);
    if (ON_B) {
        SAME(target + 1, pattern + 1, 2 * LARGE - 1);
    }
    close_target();
}

TARGET_CASE(many_in_flight, ANYWHERE, "a flush covers thousands of puts, and thousands of gets")
{
    enum { OPS = 8192, EACH = 777 };

    open_target();
    if (ON_A) {
        for (size_t i = 0; i < OPS; i++) {
            put(&ops[i], pattern + i * EACH, EACH, i * EACH);
        }
        flush_link(&peer);
        EQUAL(finish_all(OPS, "puts"), 0);
        for (size_t i = 0; i < OPS; i++) {
            get(&ops[i], inbox + i * EACH, EACH, i * EACH);
        }
        OK(complete(ucp_worker_flush_nbx(worker, PARAM({0}))));
        SAME(inbox, pattern, OPS * EACH);
        EQUAL(finish_all(OPS, "gets"), 0);
    }
    close_target();
}

TARGET_CASE(fence_orders, 0,
            "after a fence a small put lands after a large one, and a get sees both")
{
    open_target();
    for (int n = 0; ON_A && n < 24; n++) {
        size_t size = (size_t)16 << n % 18;

        put(&ops[0], payload(n), size, 0);
        OK(ucp_worker_fence(worker));
        put(&ops[1], payload(n + 100), 8, size - 8);
        OK(ucp_worker_fence(worker));
        get(&ops[2], inbox, size, 0);
        flush_link(&peer);
        EQUAL(finish_all(3, "puts and a get"), 0);
        SAME(inbox, payload(n), size - 8);
        SAME(inbox + size - 8, payload(n + 100), 8);
    }
    close_target();
}

CASE_OF(fence_does_not_block, fence_orders, NULL, SOLO | EXTRA,
        "fence_orders where the target progresses only when this thread lets it");

TARGET_CASE(fenced_flag, 0, "a target that sees a fenced flag sees the data before it")
{
    static uint64_t flag;

    open_target();
    for (flag = 1; flag <= 20; flag++) {
        size_t size = (size_t)4 << flag;

        if (ON_A) {
            put(&ops[0], payload(flag), size, 8);
            OK(ucp_worker_fence(worker));
            put(&ops[1], &flag, 8, 0);
            flush_link(&peer);
            finish_ok(&ops[0], "put");
            finish_ok(&ops[1], "put");
        } else {
            WAIT(atomic_load((_Atomic uint64_t *)target) == flag, progress, "flag");
            SAME(target + 8, payload(flag), size);
        }
        barrier(progress);
    }
    close_target();
}

TARGET_CASE(overlapping_flushes, ANYWHERE,
            "many flushes of both kinds may be pending, even with nothing to do")
{
    enum { ROUNDS = 50, EACH = 100000 };

    open_target();
    for (int i = 0; ON_A && i < ROUNDS; i++) {
        op_t *op = &ops[3 * i];

        post_flush(&op[0], &peer);
        put(&op[1], pattern + i * EACH, EACH, i * EACH);
        posted(&op[2], ucp_worker_flush_nbx(worker, PARAM(begin(&op[2]))));
    }
    EQUAL(finish_all(ON_A ? 3 * ROUNDS : 0, "puts and flushes"), 0);
    barrier(progress);
    SAME(target, pattern, ON_B ? ROUNDS * EACH : 0);
    close_target();
}

TARGET_CASE(registered_source, ANYWHERE, "the local buffer's own handle may be passed")
{
    ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                              UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                .address = inbox,
                                .length = 2 * LARGE};
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                 .memory_type = UCS_MEMORY_TYPE_HOST};

    open_target();
    if (ON_A) {
        OK(ucp_mem_map(context, &map, &param.memh));
        memcpy(inbox, pattern, LARGE);
        OK(complete(ucp_put_nbx(peer.ep, inbox, LARGE, shared->remote, rkey, &param)));
        flush_link(&peer);
        OK(complete(ucp_get_nbx(peer.ep, inbox + LARGE, LARGE, shared->remote, rkey, &param)));
        SAME(inbox + LARGE, pattern, LARGE);
        OK(ucp_mem_unmap(context, param.memh));
    }
    close_target();
}

static bool on_shared_memory(void)
{
    return uses_transport(peer.ep, "posix") || uses_transport(peer.ep, "sysv");
}

TARGET_CASE(direct_pointer, ANYWHERE,
            "ucp_rkey_ptr gives the target's memory or an error, and works for shared allocations")
{
    void *pointer;

    open_target();
    if (ON_A) {
        flush_link(&peer);
        shared->count = ucp_rkey_ptr(rkey, shared->remote + 100, &pointer) == UCS_OK;
        EXPECT(shared->count || !allocated || !on_shared_memory());
        if (shared->count) {
            memcpy(pointer, pattern, LARGE);
        }
    }
    barrier(progress);
    if (ON_B && shared->count) {
        SAME(target + 100, pattern, LARGE);
    }
    close_target();
}

TARGET_CASE(direct_pointer_bounds, SOLO | EXTRA,
            "ucp_rkey_ptr refuses an address outside the region")
{
    void *pointer;

    open_target();
    EXPECT(ucp_rkey_ptr(rkey, shared->remote + 4 * TARGET_SIZE, &pointer) != UCS_OK);
    close_target();
}

static void passive_target(void)
{
    uint64_t fetched = 0, first;

    if (!strstr(getenv("UCX_TLS") ?: "sm", "sm")) {
        skip("only shared memory maps the target");
    }
    open_target();
    barrier(no_progress);
    if (ON_A) {
        put(&ops[0], pattern, LARGE, 0);
        flush_link(&peer);
        get(&ops[1], inbox, LARGE, 0);
        finish_ok(&ops[1], "get");
        post_fetch_add(&ops[2], rkey, &fetched);
        EQUAL(finish_all(3, "operations"), 0);
        SAME(inbox, pattern, LARGE);
        memcpy(&first, pattern, sizeof(first));
        EQUAL(fetched, first);
    }
    barrier(no_progress);
    close_target();
}

CASE_OF(target_need_not_progress, passive_target, use_allocated, ONCE | EXTRA,
        "even the first operations on a shared allocation need no help from the target");

TARGET_CASE(batches, ANYWHERE, "short puts and gets that are marked as one of many all arrive")
{
    enum { BLOCKS = 300, BLOCK = 700, STRIDE = 1000 };

    open_target();
    for (int is_get = 0; ON_A && is_get < 2; is_get++) {
        for (int i = 0; i < BLOCKS; i++) {
            ucp_request_param_t param = begin(&ops[i]);
            /* Some blocks touch their neighbours at the target. */
            uint64_t remote = shared->remote + i / 3 * 3 * STRIDE + i % 3 * BLOCK;

            param.op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND;
            posted(&ops[i],
                   is_get ? ucp_get_nbx(peer.ep, inbox + i * BLOCK, BLOCK, remote, rkey, &param)
                          : ucp_put_nbx(peer.ep, pattern + i * BLOCK, BLOCK, remote, rkey, &param));
        }
        EQUAL(finish_all(BLOCKS, "a batch"), 0);
        flush_link(&peer);
    }
    if (ON_A) {
        SAME(inbox, pattern, BLOCKS * BLOCK);
    }
    barrier(progress);
    for (int i = 0; ON_B && i < BLOCKS / 3; i++) {
        SAME(target + i * 3 * STRIDE, pattern + i * 3 * BLOCK, 3 * BLOCK);
        EQUAL(target[i * 3 * STRIDE + 3 * BLOCK], 0);
    }
    close_target();
}
