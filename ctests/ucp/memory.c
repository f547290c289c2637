/* Mapping memory, and the keys and handles that stand for it. */
#include "support/harness.h"

enum { SIZE = 1 << 20 };

static ucs_status_t map(void *address, size_t length, unsigned flags, ucp_mem_h *result)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = address,
                                   .length = length,
                                   .flags = flags};

    return ucp_mem_map(context, &params, result);
}

static ucp_mem_attr_t query(ucp_mem_h handle)
{
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH |
                                         UCP_MEM_ATTR_FIELD_MEM_TYPE};

    OK(ucp_mem_query(handle, &attr));
    EQUAL(attr.mem_type, UCS_MEMORY_TYPE_HOST);
    return attr;
}

static bool by_memh_pack;

static ucp_rkey_h key_of(ucp_mem_h handle)
{
    ucp_rkey_h rkey;
    void *packed;
    size_t length;

    OK(by_memh_pack ? ucp_memh_pack(handle, &(ucp_memh_pack_params_t){0}, &packed, &length)
                    : ucp_rkey_pack(context, handle, &packed, &length));
    void *exact = memcpy(malloc(length), packed, length); /* lets Valgrind see an overread */
    if (by_memh_pack) {
        ucp_memh_buffer_release(packed, &(ucp_memh_buffer_release_params_t){0});
    } else {
        ucp_rkey_buffer_release(packed);
    }
    OK(ucp_ep_rkey_unpack(peer.ep, exact, &rkey));
    free(exact);
    return rkey;
}

/* A put through the handle's key shows at the address. */
static void check_reachable(ucp_mem_h handle, void *address, size_t length)
{
    static int n;
    ucp_rkey_h rkey = key_of(handle);

    OK(complete(ucp_put_nbx(peer.ep, payload(++n), length, (uintptr_t)address, rkey, PARAM({0}))));
    flush_link(&peer);
    SAME(address, payload(n), length);
    ucp_rkey_destroy(rkey);
}

static void *unused_address(void)
{
    void *address = mmap(NULL, 64 * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    SYS(munmap(address, 64 * SIZE));
    return (char *)address + 8 * SIZE;
}

CASE(allocation_sizes, SOLO,
     "an allocation of any size can be written, advised, queried and reached")
{
    connect_pair();
    FOR_EACH_SIZE (n, size) {
        ucp_mem_h handle;

        OK(map(NULL, size + 1, UCP_MEM_MAP_ALLOCATE | (n % 2 ? UCP_MEM_MAP_NONBLOCK : 0), &handle));
        ucp_mem_attr_t attr = query(handle);
        ucp_mem_advise_params_t advice = {UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                              UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                              UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                          attr.address, size + 1, UCP_MADV_WILLNEED};
        EXPECT(attr.length > size);
        memset(attr.address, 1, attr.length);
        OK(ucp_mem_advise(context, handle, &advice));
        check_reachable(handle, attr.address, size + 1);
        OK(ucp_mem_unmap(context, handle));
    }
}

static void use_memh_pack(void)
{
    by_memh_pack = true;
}

CASE_OF(memh_pack_gives_key, allocation_sizes, use_memh_pack, SOLO | EXTRA,
        "without the export flag, ucp_memh_pack packs a remote key");

CASE(own_memory, SOLO, "overlapping registrations keep their contents and live independently")
{
    ucp_mem_h outer, inner;

    connect_pair();
    memcpy(inbox, pattern, SIZE);
    OK(map(inbox + 3, SIZE, 0, &outer));
    OK(map(inbox + 5000, 100, UCP_MEM_MAP_NONBLOCK, &inner));
    SAME(inbox, pattern, SIZE);
    EXPECT((uint8_t *)query(outer).address <= inbox + 3 && query(outer).length >= SIZE);
    check_reachable(outer, inbox + 3, SIZE);
    OK(ucp_mem_unmap(context, outer));
    check_reachable(inner, inbox + 5000, 100);
    OK(ucp_mem_unmap(context, inner));
}

CASE(fixed_address, SOLO, "FIXED allocates exactly there, as OpenSHMEM asks")
{
    connect_pair();
    void *address = unused_address();
    OK(map(address, SIZE,
           UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED | UCP_MEM_MAP_NONBLOCK |
               UCP_MEM_MAP_SYMMETRIC_RKEY,
           &memh));
    EXPECT(query(memh).address == address);
    check_reachable(memh, address, SIZE);
}

CASE(address_hint, SOLO | EXTRA,
     "without FIXED an address is only a hint, and what is there is spared")
{
    connect_pair();
    void *taken = (void *)((uintptr_t)(inbox + BLOB) & -(uintptr_t)BLOB);
    memcpy(taken, pattern, SIZE);
    OK(map(taken, SIZE, UCP_MEM_MAP_ALLOCATE, &memh));
    check_reachable(memh, query(memh).address, SIZE);
    SAME(taken, pattern, SIZE);
}

CASE(bad_requests, SOLO | ONCE | EXTRA,
     "the combinations that the documentation calls errors are refused")
{
    ucp_mem_h handle;

    start_worker();
    STATUS(map(NULL, SIZE, 0, &handle), UCS_ERR_INVALID_PARAM);
    EXPECT(map(NULL, SIZE, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED, &handle) != UCS_OK);
    STATUS(map(unused_address(), SIZE, UCP_MEM_MAP_FIXED, &handle), UCS_ERR_INVALID_PARAM);
    STATUS(
        map((char *)unused_address() + 1, SIZE, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED, &handle),
        UCS_ERR_INVALID_PARAM);
    STATUS(ucp_mem_map(context, &(ucp_mem_map_params_t){0}, &handle), UCS_ERR_INVALID_PARAM);
    EXPECT(map(NULL, (size_t)1 << 60, UCP_MEM_MAP_ALLOCATE, &handle) != UCS_OK);
}

CASE(empty_region, SOLO,
     "a region of no bytes has a handle and a key, as an empty MPI window needs")
{
    connect_pair();
    for (int allocate = 0; allocate < 2; allocate++) {
        ucp_mem_h handle;

        OK(map(NULL, 0, allocate ? UCP_MEM_MAP_ALLOCATE : 0, &handle));
        EQUAL(query(handle).length, 0);
        check_reachable(handle, NULL, 0);
        OK(ucp_mem_unmap(context, handle));
    }
}

CASE(same_address_again, SOLO, "memory mapped anew at an old address is the memory that is reached")
{
    connect_pair();
    void *address = unused_address();
    for (int round = 0; round < 6; round++) {
        ucp_mem_h handle;
        bool own = round % 3 == 2;

        if (own) {
            EXPECT(mmap(address, SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == address);
        }
        OK(map(address, SIZE, own ? 0 : UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED, &handle));
        check_reachable(handle, address, SIZE);
        OK(ucp_mem_unmap(context, handle));
        if (own) {
            SYS(munmap(address, SIZE));
        }
    }
}

CASE(many_allocations, SOLO | EXTRA,
     "more allocations than descriptors can be live, and unmapping gives all back")
{
    static ucp_mem_h handles[1500];

    connect_pair();
    flush_link(&peer);
    set_fd_limit(1024);
    int fds = count_fds(), mappings = count_shared_mappings();
    for (int i = 0; i < COUNT(handles); i++) {
        OK(map(NULL, 4096, UCP_MEM_MAP_ALLOCATE, &handles[i]));
    }
    for (int i = 0; i < COUNT(handles); i++) {
        if (i % 100 == 0) {
            check_reachable(handles[i], query(handles[i]).address, 4096);
        }
        OK(ucp_mem_unmap(context, handles[i]));
    }
    idle(0.05);
    EXPECT(count_fds() <= fds + 8 && count_shared_mappings() <= mappings + 8);
}

static int compare(ucp_rkey_h first, ucp_rkey_h second)
{
    int result;

    OK(ucp_rkey_compare(worker, first, second, &(ucp_rkey_compare_params_t){0}, &result));
    return (result > 0) - (result < 0);
}

CASE(compare_keys, SOLO, "keys have an order, and equal keys can stand in for each other")
{
    ucp_mem_h other;

    connect_pair();
    OK(map(NULL, SIZE, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_SYMMETRIC_RKEY, &memh));
    OK(map(NULL, SIZE, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_SYMMETRIC_RKEY, &other));
    ucp_rkey_h first = key_of(memh), second = key_of(other);
    EQUAL(compare(first, first), 0);
    EQUAL(compare(first, second), -compare(second, first));
    ucp_rkey_h chosen = compare(first, second) ? second : first;
    OK(complete(
        ucp_put_nbx(peer.ep, pattern, SIZE, (uintptr_t)query(other).address, chosen, PARAM({0}))));
    flush_link(&peer);
    SAME(query(other).address, pattern, SIZE);
    ucp_rkey_destroy(first);
    ucp_rkey_destroy(second);
    OK(ucp_mem_unmap(context, other));
}

CASE(read_only_region, PEER | EXTRA, "a region without REMOTE_WRITE can be read and not written")
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_PROT,
        .address = shared->region,
        .length = SIZE,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ};
    ucp_rkey_h rkey;

    connect_pair();
    if (side == B) {
        memcpy(shared->region, payload(1), SIZE);
        OK(ucp_mem_map(context, &params, &memh));
        publish_key();
    }
    barrier(progress);
    if (side == A) {
        OK(ucp_ep_rkey_unpack(peer.ep, shared->rkey.bytes, &rkey));
        post_get(&ops[0], rkey, SIZE);
        finish_ok(&ops[0], "get");
        SAME(inbox, payload(1), SIZE);
        post_put(&ops[0], rkey, 0, SIZE);
        post_flush(&ops[1], &peer);
        EXPECT(finish_all(2, "put and flush") || peer.errors);
        SAME(shared->region, payload(1), SIZE);
        ucp_rkey_destroy(rkey);
    }
}

CASE(stale_key, PEER | EXTRA, "a key no longer writes once its region is unmapped")
{
    ucp_rkey_h rkey = establish_rma();

    if (side == B) {
        OK(ucp_mem_unmap(context, memh));
        memh = NULL;
    }
    barrier(progress);
    if (side == A) {
        post_put(&ops[0], rkey, SMALL, 8);
        post_flush(&ops[1], &peer);
        EXPECT(finish_all(2, "put and flush") || peer.errors);
        SAME(shared->region + SMALL, inbox + SMALL, 8);
        ucp_rkey_destroy(rkey);
    }
}

CASE(stale_key_after_cancel, PEER | EXTRA, "a cancelled worker flush does not hide a put's failure")
{
    ucp_rkey_h rkey = establish_rma();

    if (side == B) {
        OK(ucp_mem_unmap(context, memh));
        memh = NULL;
    }
    barrier(no_progress);
    if (side == A) {
        post_put(&ops[0], rkey, SMALL, 8);
        void *flush = ucp_worker_flush_nbx(worker, PARAM(begin(&ops[1])));
        posted(&ops[1], flush);
        if (UCS_PTR_IS_PTR(flush)) {
            ucp_request_cancel(worker, flush);
        }
    }
    barrier(no_progress);
    idle(0.05);
    if (side == A) {
        post_flush(&ops[2], &peer);
        int failures = finish_all(3, "put and flushes") - (ops[1].status == UCS_ERR_CANCELED);
        EXPECT(failures > 0 || peer.errors);
        ucp_rkey_destroy(rkey);
    }
    barrier(progress);
}

CASE(exported_handle, ONCE | EXTRA,
     "another process can import an exported allocation, and send from it")
{
    ucp_memh_pack_params_t pack = {UCP_MEMH_PACK_PARAM_FIELD_FLAGS, UCP_MEMH_PACK_FLAG_EXPORT};
    ucp_mem_map_params_t import = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER,
                                   .exported_memh_buffer = shared->rkey.bytes};
    void *packed;

    context_params.features |= UCP_FEATURE_EXPORTED_MEMH;
    connect_pair();
    if (side == B) {
        OK(map(NULL, SIZE, UCP_MEM_MAP_ALLOCATE, &memh));
        memcpy(query(memh).address, payload(0), SIZE);
        OK(ucp_memh_pack(memh, &pack, &packed, &shared->rkey.length));
        memcpy(shared->rkey.bytes, packed, shared->rkey.length);
        ucp_memh_buffer_release(packed, &(ucp_memh_buffer_release_params_t){0});
    }
    barrier(progress);
    if (side == A) {
        OK(ucp_mem_map(context, &import, &memh));
        EXPECT(query(memh).length >= SIZE);
        OK(complete(ucp_tag_send_nbx(
            peer.ep, query(memh).address, SIZE, 0,
            &(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = memh})));
    } else {
        recv_message(0, SIZE);
    }
}
