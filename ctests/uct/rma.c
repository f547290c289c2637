/* Puts, gets, atomics, flushes and fences, wherever they are advertised. */

#include "memory.h"

#define LARGE ((size_t)12 << 20)

typedef struct {
    uct_allocated_memory_t memory;
    uct_rkey_bundle_t bundle;
    unsigned char *bytes;
    uint64_t address;
    uct_rkey_t key;
} window_t;

static unsigned char *local;

static window_t open_window(rig_t *rig, size_t length, unsigned flags)
{
    window_t window;
    OK(uct_iface_mem_alloc(rig->to->iface, length, flags, "window", &window.memory));
    EXPECT(window.memory.length >= length && window.memory.md == rig->to->md);
    packed_t packed = pack_key(rig->to, &window.memory);
    window.bundle = unpack_key(rig->from, &packed);
    window.bytes = window.memory.address;
    window.address = packed.address;
    window.key = window.bundle.rkey;
    return window;
}

static void close_window(rig_t *rig, window_t *window)
{
    release_key(rig->from, &window->bundle);
    uct_iface_mem_free(&window->memory);
}

typedef void (*copy_t)(rig_t *rig, size_t length, uint64_t address, uct_rkey_t key);

static void put_short(rig_t *rig, size_t length, uint64_t address, uct_rkey_t key)
{
    ucs_status_t status;
    SEND(status, uct_ep_put_short(rig->ep, local, length, address, key));
    OK(status);
}

static void put_bcopy(rig_t *rig, size_t length, uint64_t address, uct_rkey_t key)
{
    ssize_t packed;
    uct_iov_t iov = {.buffer = local, .length = length};
    SEND(packed, uct_ep_put_bcopy(rig->ep, pack_iov, &iov, address, key));
    EXPECT(packed == (ssize_t)length);
}

static void put_zcopy(rig_t *rig, size_t length, uint64_t address, uct_rkey_t key)
{
    uct_iov_t iov[16];
    size_t count = cut(iov, least(1 + length % 16, rig->from->attr.cap.put.max_iov), local, length, NULL);
    COMPLETE(uct_ep_put_zcopy(rig->ep, iov, count, address, key, &waiter.comp));
}

static void get_short(rig_t *rig, size_t length, uint64_t address, uct_rkey_t key)
{
    OK(uct_ep_get_short(rig->ep, local, length, address, key));
}

static void unpack(void *arg, const void *data, size_t length)
{
    memcpy(arg, data, length);
}

static void get_bcopy(rig_t *rig, size_t length, uint64_t address, uct_rkey_t key)
{
    COMPLETE(uct_ep_get_bcopy(rig->ep, unpack, local, length, address, key, &waiter.comp));
}

static void get_zcopy(rig_t *rig, size_t length, uint64_t address, uct_rkey_t key)
{
    uct_iov_t iov[16];
    size_t count = cut(iov, least(1 + length % 16, rig->from->attr.cap.get.max_iov), local, length, NULL);
    COMPLETE(uct_ep_get_zcopy(rig->ep, iov, count, address, key, &waiter.comp));
}

/* Copies at an odd offset, and checks the bytes on both sides of the copy too. */
static void every_size(rig_t *rig, copy_t copy, int is_put, size_t limit)
{
    size_t last = least(limit, LARGE - 3);
    window_t window = open_window(rig, last + 2, UCT_MD_MEM_ACCESS_RMA);
    unsigned char *from = is_put ? local : window.bytes + 1, *to = is_put ? window.bytes + 1 : local;
    EXPECT(last > 0);
    for (size_t length = 0;; length = least(last, 3 * length + 1)) {
        fill(from, length, length);
        memset(to - 1, 0xee, length + 2);
        copy(rig, length, window.address + 1, window.key);
        memset(from, 0, length);
        flush(rig->ep);
        EXPECT(is_filled(to, length, length) && to[-1] == 0xee && to[length] == 0xee);
        if (length == last) {
            break;
        }
    }
    close_window(rig, &window);
}

#define SIZES(operation, layout, is_put) \
    static void operation##_##layout##_sizes(rig_t *rig) \
    { \
        every_size(rig, operation##_##layout, is_put, rig->from->attr.cap.operation.max_##layout); \
    }

SIZES(put, short, 1)
SIZES(put, bcopy, 1)
SIZES(put, zcopy, 1)
SIZES(get, short, 0)
SIZES(get, bcopy, 0)
SIZES(get, zcopy, 0)

static uint64_t apply(uct_atomic_op_t op, uint64_t old, uint64_t value)
{
    const uint64_t results[] = {old + value, old & value, old | value, old ^ value, value, value};
    return results[op];
}

/* The word after the target must stay as it is. */
#define ATOMICS(bits) \
    static void atomics##bits(rig_t *rig) \
    { \
        const uint##bits##_t old = (uint##bits##_t)0xf0f1f2f3f4f5f6f7, value = (uint##bits##_t)0x8123456789abcdef; \
        window_t window = open_window(rig, 16, UCT_MD_MEM_ACCESS_ALL); \
        uint##bits##_t *word = (void *)window.bytes, found; \
        uint64_t posts = rig->from->attr.cap.atomic##bits.op_flags; \
        uint64_t fetches = rig->from->attr.cap.atomic##bits.fop_flags; \
        EXPECT(!fetches || has(rig->from, UCT_IFACE_FLAG_ATOMIC_CPU) != has(rig->from, UCT_IFACE_FLAG_ATOMIC_DEVICE)); \
        for (uct_atomic_op_t op = 0; op < UCT_ATOMIC_OP_LAST; op++) { \
            ucs_status_t status; \
            if (posts & UCS_BIT(op)) { \
                word[0] = word[1] = old; \
                SEND(status, uct_ep_atomic##bits##_post(rig->ep, op, value, window.address, window.key)); \
                OK(status); \
                flush(rig->ep); \
                EXPECT(word[0] == (uint##bits##_t)apply(op, old, value) && word[1] == old); \
            } \
            if (!(fetches & UCS_BIT(op))) { \
                continue; \
            } \
            word[0] = word[1] = old; \
            if (op == UCT_ATOMIC_OP_CSWAP) { \
                COMPLETE(uct_ep_atomic_cswap##bits(rig->ep, 1, value, window.address, window.key, &found, &waiter.comp)); \
                EXPECT(found == old && word[0] == old); \
                found = 0; \
                COMPLETE(uct_ep_atomic_cswap##bits(rig->ep, old, value, window.address, window.key, &found, &waiter.comp)); \
            } else { \
                found = 0; \
                COMPLETE(uct_ep_atomic##bits##_fetch(rig->ep, op, value, &found, window.address, window.key, &waiter.comp)); \
            } \
            EXPECT(found == old && word[0] == (uint##bits##_t)apply(op, old, value) && word[1] == old); \
        } \
        close_window(rig, &window); \
    }

ATOMICS(32)
ATOMICS(64)

/* More operations than fit at once share a completion, and a flush of the interface ends them. */
static void many_at_once(rig_t *rig)
{
    enum { COUNT = 1500, SIZE = 1000 };
    window_t window = open_window(rig, COUNT * SIZE, UCT_MD_MEM_ACCESS_RMA);
    waiter_t waiter = new_waiter();
    fill(window.bytes, COUNT * SIZE, 9);
    memset(local, 0, COUNT * SIZE);
    for (size_t i = 0; i < COUNT; i++) {
        ucs_status_t status;
        uct_iov_t iov = {local + i * SIZE, SIZE, NULL, 0, 1};
        SEND(status, uct_ep_get_zcopy(rig->ep, &iov, 1, window.address + i * SIZE, window.key, &waiter.comp));
        EXPECT(status >= 0);
        waiter.comp.count += status == UCS_INPROGRESS;
    }
    UNTIL(uct_iface_flush(rig->from->iface, 0, NULL) == UCS_OK);
    EXPECT(waiter.comp.count == 1 && waiter.calls == 0 && is_filled(local, COUNT * SIZE, 9));
    close_window(rig, &window);
}

static void fence_keeps_a_put_behind_a_get(rig_t *rig)
{
    window_t window = open_window(rig, LARGE, UCT_MD_MEM_ACCESS_RMA);
    for (int of_iface = 0; of_iface < 2; of_iface++) {
        ucs_status_t status;
        uct_iov_t whole = {local, LARGE, NULL, 0, 1}, mark = {"!", 1, NULL, 0, 1};
        fill(window.bytes, LARGE, of_iface);
        SEND(status, uct_ep_get_zcopy(rig->ep, &whole, 1, window.address, window.key, NULL));
        OK(of_iface ? uct_iface_fence(rig->from->iface, 0) : uct_ep_fence(rig->ep, 0));
        SEND(status, uct_ep_put_zcopy(rig->ep, &mark, 1, window.address + LARGE - 1, window.key, NULL));
        flush(rig->ep);
        EXPECT(is_filled(local, LARGE, of_iface) && window.bytes[LARGE - 1] == '!');
    }
    close_window(rig, &window);
}

static ucs_status_t check_put(void *arg, UNUSED void *data, UNUSED size_t length, UNUSED unsigned flags)
{
    window_t *window = arg;
    EXPECT(is_filled(window->bytes, LARGE, 4));
    window->address = 0;
    return UCS_OK;
}

static void message_follows_put(rig_t *rig)
{
    ucs_status_t status;
    window_t window = open_window(rig, LARGE, UCT_MD_MEM_ACCESS_RMA);
    uct_iov_t iov = {local, LARGE, NULL, 0, 1};
    fill(local, LARGE, 4);
    OK(uct_iface_set_am_handler(rig->to->iface, 0, check_put, &window, 0));
    SEND(status, uct_ep_put_zcopy(rig->ep, &iov, 1, window.address, window.key, NULL));
    SEND(status, uct_ep_am_short(rig->ep, 0, 0, NULL, 0));
    UNTIL(window.address == 0);
    flush(rig->ep);
    close_window(rig, &window);
}

/* A key of 8 bytes has no room for them, so the target's device checks them. */
static int has_bounds(const rig_t *rig)
{
    return rig->from->md_attr.rkey_packed_size > sizeof(uct_rkey_t);
}

static void key_sets_the_bounds(rig_t *rig)
{
    if (!(rig->from->md_attr.cap.flags & UCT_MD_FLAG_NEED_RKEY)) {
        return;
    }
    ucs_status_t status;
    window_t window = open_window(rig, 4096, UCT_MD_MEM_ACCESS_ALL);
    uint64_t end = window.address + window.memory.length;
    SEND(status, uct_ep_put_short(rig->ep, local, 1, window.address, UCT_INVALID_RKEY));
    EXPECT_STATUS(status, UCS_ERR_INVALID_PARAM);
    if (has_bounds(rig)) {
        EXPECT_STATUS(uct_ep_put_short(rig->ep, local, 2, end - 1, window.key), UCS_ERR_INVALID_PARAM);
        EXPECT_STATUS(uct_ep_put_short(rig->ep, local, 1, window.address - 1, window.key), UCS_ERR_INVALID_PARAM);
    }
    EXPECT_STATUS(uct_ep_atomic64_post(rig->ep, UCT_ATOMIC_OP_ADD, 1, window.address + 4, window.key), UCS_ERR_INVALID_PARAM);
    put_short(rig, 1, end - 1, window.key);
    flush(rig->ep);
    close_window(rig, &window);
}

/* A range that starts inside the key and ends outside is refused whole, by every kind of copy. */
static void key_bounds_the_whole_range(rig_t *rig)
{
    if (!(rig->from->md_attr.cap.flags & UCT_MD_FLAG_NEED_RKEY)) {
        return;
    }
    const size_t lengths[] = {4096, LARGE};
    for (int i = 0; i < 2; i++) {
        ssize_t packed;
        window_t window = open_window(rig, lengths[i], UCT_MD_MEM_ACCESS_ALL);
        uint64_t near_end = window.address + window.memory.length - 100;
        unsigned char *tail = window.bytes + window.memory.length - 100;
        uct_iov_t iov = {local, 101, NULL, 0, 1};
        fill(tail, 100, 1);
        fill(local, 5000, 2);
        if (!has_bounds(rig)) {
            SEND(packed, uct_ep_put_bcopy(rig->ep, pack_iov, &iov, near_end, window.key));
            UNTIL(rig->from->failures == 1);
            EXPECT(is_filled(tail, 100, 1));
            close_window(rig, &window);
            return;
        }
        for (; iov.length <= 5000; iov.length += 4899) {
            SEND(packed, uct_ep_put_bcopy(rig->ep, pack_iov, &iov, near_end, window.key));
            EXPECT_STATUS(packed, UCS_ERR_INVALID_PARAM);
            EXPECT_STATUS(uct_ep_put_zcopy(rig->ep, &iov, 1, near_end, window.key, NULL), UCS_ERR_INVALID_PARAM);
            EXPECT_STATUS(uct_ep_get_zcopy(rig->ep, &iov, 1, near_end, window.key, NULL), UCS_ERR_INVALID_PARAM);
            EXPECT_STATUS(uct_ep_get_bcopy(rig->ep, unpack, local, iov.length, near_end, window.key, NULL),
                          UCS_ERR_INVALID_PARAM);
        }
        flush(rig->ep);
        EXPECT(is_filled(tail, 100, 1) && is_filled(local, 5000, 2));
        put_bcopy(rig, 100, near_end, window.key);
        flush(rig->ep);
        EXPECT(is_filled(tail, 100, 2));
        close_window(rig, &window);
    }
}

static void stale_key_fails_the_endpoint(rig_t *rig)
{
    ucs_status_t status;
    waiter_t waiter = new_waiter();
    window_t window = open_window(rig, 4096, UCT_MD_MEM_ACCESS_REMOTE_GET);
    uct_iov_t iov = {local, 64, NULL, 0, 1};
    SEND(status, uct_ep_put_zcopy(rig->ep, &iov, 1, window.address, window.key, NULL));
    EXPECT_STATUS(status, UCS_ERR_INVALID_PARAM);
    uct_iface_mem_free(&window.memory);
    SEND(status, uct_ep_get_zcopy(rig->ep, &iov, 1, window.address, window.key, &waiter.comp));
    UNTIL(waiter.calls == 1 && rig->from->failures == 1);
    EXPECT(waiter.comp.status < 0);
    release_key(rig->from, &window.bundle);
}

static void cancel_ends_operations(rig_t *rig)
{
    ucs_status_t status;
    waiter_t get = new_waiter();
    window_t window = open_window(rig, LARGE, UCT_MD_MEM_ACCESS_RMA);
    uct_iov_t iov = {local, LARGE, NULL, 0, 1};
    SEND(status, uct_ep_get_zcopy(rig->ep, &iov, 1, window.address, window.key, &get.comp));
    EXPECT_STATUS(status, UCS_INPROGRESS);
    COMPLETE(uct_ep_flush(rig->ep, UCT_FLUSH_FLAG_CANCEL, &waiter.comp));
    EXPECT(get.calls == 1 && get.comp.status == UCS_ERR_CANCELED && rig->from->failures == 0);
    close_window(rig, &window);
}

static void key_gives_a_pointer(rig_t *rig)
{
    window_t window = open_window(rig, 100, UCT_MD_MEM_ACCESS_ALL);
    void *pointer;
    ucs_status_t status = uct_rkey_ptr(rig->from->resource->component, &window.bundle, window.address + 9, &pointer);
    if (rig->from->md_attr.cap.flags & UCT_MD_FLAG_RKEY_PTR) {
        OK(status);
        *(char *)pointer = 42;
        EXPECT(window.bytes[9] == 42);
    } else {
        EXPECT_STATUS(status, UCS_ERR_UNSUPPORTED);
    }
    close_window(rig, &window);
}

int main(void)
{
    const uint64_t zcopy = UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY;
    const case_t cases[] = {
        CASE(put_short_sizes, UCT_IFACE_FLAG_PUT_SHORT),
        CASE(put_bcopy_sizes, UCT_IFACE_FLAG_PUT_BCOPY),
        CASE(put_zcopy_sizes, UCT_IFACE_FLAG_PUT_ZCOPY),
        CASE(get_short_sizes, UCT_IFACE_FLAG_GET_SHORT),
        CASE(get_bcopy_sizes, UCT_IFACE_FLAG_GET_BCOPY),
        CASE(get_zcopy_sizes, UCT_IFACE_FLAG_GET_ZCOPY),
        CASE(atomics32, 0),
        CASE(atomics64, 0),
        CASE(many_at_once, zcopy),
        CASE(fence_keeps_a_put_behind_a_get, zcopy),
        CASE(message_follows_put, UCT_IFACE_FLAG_PUT_AM_ORDER),
        CASE(key_sets_the_bounds, UCT_IFACE_FLAG_PUT_SHORT),
        CASE(key_bounds_the_whole_range, UCT_IFACE_FLAG_PUT_BCOPY),
        CASE(stale_key_fails_the_endpoint, UCT_IFACE_FLAG_INTER_NODE),
        CASE(cancel_ends_operations, UCT_IFACE_FLAG_INTER_NODE),
        CASE(key_gives_a_pointer, 0),
    };
    unsigned char *space = malloc(LARGE + 2);
    local = space + 1;
    RUN_CASES(cases);
    free(space);
    return 0;
}
