/* Configurations, allocation, registration, progress callbacks, and the refusal of bad input. */

#include <sys/mman.h>

#include "memory.h"

static void configurations(const resource_t *tcp)
{
    uct_iface_config_t *config;
    char value[16];
    uct_md_h md = open_md(tcp);
    setenv("MINE_UCX_TCP_RCVBUF", "64k", 1);
    EXPECT_STATUS(uct_md_iface_config_read(md, "posix", NULL, NULL, &config), UCS_ERR_NO_DEVICE);
    OK(uct_md_iface_config_read(md, "tcp", "MINE", NULL, &config));
    OK(uct_config_get(config, "RCVBUF", value, sizeof(value)));
    EXPECT(!strcmp(value, "64k"));
    EXPECT_STATUS(uct_config_get(config, "RCVBUF", value, 3), UCS_ERR_BUFFER_TOO_SMALL);
    OK(uct_config_modify(config, "SNDBUF", "1M"));
    EXPECT_STATUS(uct_config_modify(config, "SNDBUF", "plenty"), UCS_ERR_INVALID_PARAM);
    OK(uct_config_get(config, "TCP_SNDBUF", value, sizeof(value)));
    EXPECT(!strcmp(value, "1M"));
    OK(uct_config_modify(config, "IB_TX_INLINE_RESP", "0"));
    EXPECT_STATUS(uct_config_modify(config, "NO_SUCH_THING", "1"), UCS_ERR_NO_ELEM);
    EXPECT_STATUS(uct_config_get(config, "NO_SUCH_THING", value, sizeof(value)), UCS_ERR_NO_ELEM);
    uct_config_release(config);
    uct_md_close(md);
}

static void allocation_methods(void)
{
    const size_t length = (3 << 20) + 1;
    uct_mem_alloc_params_t params = {0};
    uct_allocated_memory_t memory;
    for (uct_alloc_method_t method = 0; method < UCT_ALLOC_METHOD_LAST; method++) {
        uct_alloc_method_t methods[] = {method, UCT_ALLOC_METHOD_HEAP};
        int may_fail = method == UCT_ALLOC_METHOD_MD || method == UCT_ALLOC_METHOD_HUGE;
        OK(uct_mem_alloc(length, methods, 2, &params, &memory));
        EXPECT(memory.length >= length && (memory.method == method || may_fail));
        memset(memory.address, 1, memory.length);
        OK(uct_mem_free(&memory));
        EXPECT_STATUS(uct_mem_alloc(SIZE_MAX, methods, 2, &params, &memory), UCS_ERR_NO_MEMORY);
        EXPECT_STATUS(uct_mem_alloc(0, methods, 2, &params, &memory), UCS_ERR_INVALID_PARAM);
    }
    EXPECT(!strcmp(uct_alloc_method_names[UCT_ALLOC_METHOD_MMAP], "mmap"));
    EXPECT(!strcmp(uct_device_type_names[UCT_DEVICE_TYPE_SELF], "loopback"));
}

/* As ucx_perftest's modules call them. No header declares them, so their structs are words here. */
ucs_status_t uct_md_query_v2(uct_md_h md, uint64_t *attr);
ucs_status_t uct_md_mem_reg_v2(uct_md_h md, void *address, size_t length, const uint64_t *params,
                               uct_mem_h *memh);

static void second_interface(side_t *side)
{
    static char buffer[64];
    uint64_t attr[68] = {UCS_BIT(2) | UCS_BIT(12), 77}, params[5] = {UCS_BIT(0), UCT_MD_MEM_ACCESS_ALL};
    OK(uct_md_query_v2(side->md, attr));
    EXPECT(attr[1] == 77 && attr[3] == side->md_attr.cap.flags);
    EXPECT(attr[16] == side->md_attr.rkey_packed_size);
    if (attr[3] & UCT_MD_FLAG_REG) {
        uct_mem_h memh;
        OK(uct_md_mem_reg_v2(side->md, buffer, sizeof(buffer), params, &memh));
        OK(uct_md_mem_dereg(side->md, memh));
    }
}

static void domain_does_what_it_says(side_t *side)
{
    second_interface(side);
    static char buffer[5000];
    uint64_t flags = side->md_attr.cap.flags;
    uct_mem_h memh;
    ucs_status_t status = uct_md_mem_reg(side->md, buffer, sizeof(buffer), UCT_MD_MEM_ACCESS_ALL, &memh);
    EXPECT_STATUS(status, flags & UCT_MD_FLAG_REG ? UCS_OK : UCS_ERR_UNSUPPORTED);
    if (status == UCS_OK) {
        OK(uct_md_mem_advise(side->md, memh, buffer, sizeof(buffer), UCT_MADV_WILLNEED));
        OK(uct_md_mem_dereg(side->md, memh));
        EXPECT_STATUS(uct_md_mem_reg(side->md, NULL, 1, UCT_MD_MEM_ACCESS_ALL, &memh), UCS_ERR_INVALID_PARAM);
    }

    uct_alloc_method_t method = UCT_ALLOC_METHOD_MD;
    uct_allocated_memory_t memory;
    uct_mem_alloc_params_t params = {
        .field_mask = UCT_MEM_ALLOC_PARAM_FIELD_MDS | UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS,
        .flags = UCT_MD_MEM_ACCESS_ALL | UCT_MD_MEM_FLAG_FIXED,
        .address = mmap(NULL, 1 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
        .mds = {&side->md, 1},
    };
    status = uct_mem_alloc(1 << 16, &method, 1, &params, &memory);
    EXPECT_STATUS(status, flags & UCT_MD_FLAG_ALLOC ? UCS_OK : UCS_ERR_NO_MEMORY);
    if (status == UCS_OK) {
        uct_rkey_bundle_t bundle;
        packed_t packed = pack_key(side, &memory);
        EXPECT((flags & UCT_MD_FLAG_FIXED) && memory.address == params.address);
        memset(memory.address, 1, memory.length);
        OK(uct_mem_free(&memory));
        EXPECT_STATUS(uct_rkey_unpack(side->resource->component, packed.key, &bundle), UCS_ERR_SHMEM_SEGMENT);
    }
}

static void bad_input(side_t *side, const side_t *other)
{
    uct_iface_h iface;
    uct_ep_h ep;
    uct_md_h md;
    uct_rkey_bundle_t bundle;
    static const address_t zeros;
    EXPECT_STATUS(uct_md_open(side->resource->component, "nowhere", NULL, &md), UCS_ERR_NO_DEVICE);
    uct_iface_params_t params = iface_params(side);
    params.mode.device.dev_name = "nowhere";
    EXPECT_STATUS(uct_iface_open(side->md, worker, &params, NULL, &iface), UCS_ERR_NO_DEVICE);

    uct_worker_h shared;
    params = iface_params(side);
    OK(uct_worker_create(async, UCS_THREAD_MODE_MULTI, &shared));
    EXPECT_STATUS(uct_iface_open(side->md, shared, &params, NULL, &iface), UCS_ERR_INVALID_PARAM);
    uct_worker_destroy(shared);

    const address_t *strangers[] = {&zeros, &other->address};
    for (int i = 0; i < 2; i++) {
        EXPECT(!uct_iface_is_reachable(side->iface, (void *)strangers[i]->device, (void *)strangers[i]->iface));
        EXPECT_STATUS(try_ep(side, strangers[i], &ep), UCS_ERR_UNREACHABLE);
    }
    if (side->md_attr.cap.flags & UCT_MD_FLAG_NEED_RKEY) {
        EXPECT_STATUS(uct_rkey_unpack(side->resource->component, &zeros, &bundle), UCS_ERR_INVALID_PARAM);
    }
    if (has(side, UCT_IFACE_FLAG_CONNECT_TO_EP)) {
        OK(try_ep(side, NULL, &ep));
        EXPECT_STATUS(uct_ep_am_short(ep, 0, 0, NULL, 0), UCS_ERR_NOT_CONNECTED);
        uct_ep_destroy(ep);
    }
}

typedef struct {
    uct_worker_cb_id_t id;
    int calls, last_call;
} ticker_t;

static unsigned tick(void *arg)
{
    ticker_t *ticker = arg;
    if (++ticker->calls == ticker->last_call) {
        uct_worker_progress_unregister_safe(worker, &ticker->id);
    }
    return 1;
}

static void progress_callbacks(void)
{
    enum { COUNT = 20 };
    ticker_t tickers[COUNT], once = {.id = UCS_CALLBACKQ_ID_NULL};
    for (int i = 0; i < COUNT; i++) {
        tickers[i] = (ticker_t){.id = UCS_CALLBACKQ_ID_NULL, .last_call = i + 1};
        for (int twice = 0; twice < 2; twice++) {
            uct_worker_progress_register_safe(worker, tick, &tickers[i], 0, &tickers[i].id);
        }
    }
    for (unsigned left = COUNT; left > 0; left--) {
        EXPECT(uct_worker_progress(worker) == left);
    }
    uct_worker_progress_register_safe(worker, tick, &once, UCS_CALLBACKQ_FLAG_ONESHOT, &once.id);
    EXPECT(uct_worker_progress(worker) == 1 && uct_worker_progress(worker) == 0);
    EXPECT(once.calls == 1 && tickers[0].id == UCS_CALLBACKQ_ID_NULL);
}

int main(void)
{
    resource_t resources[16];
    unsigned count = list_resources(resources, 16);
    EXPECT(count >= 5 && !strcmp(resources[1].tl.tl_name, "tcp"));
    configurations(&resources[1]);
    allocation_methods();
    open_worker();
    progress_callbacks();
    for (unsigned i = 0; i < count; i++) {
        side_t *side = open_side(&resources[i]), *other = open_side(&resources[(i + 1) % count]);
        strcpy(current_case, resources[i].tl.tl_name);
        domain_does_what_it_says(side);
        bad_input(side, other);
        close_side(other);
        close_side(side);
    }
    close_worker();
    return 0;
}
