/* One-sided operations on device memory. */
#include "support/gpu.h"

GPU_CASE(put, 0, "either end of a put may be device memory")
{
    rma_sweep(put, pair(DEVICE, DEVICE));
    rma_sweep(put, pair(HOST, DEVICE));
    rma_sweep(put, pair(DEVICE, HOST));
}

GPU_CASE(get, 0, "either end of a get may be device memory")
{
    rma_sweep(get, pair(DEVICE, DEVICE));
    rma_sweep(get, pair(HOST, DEVICE));
    rma_sweep(get, pair(DEVICE, HOST));
}

enum { BLOCKS = 1024, BLOCK = 16384, SLOT = 2 * BLOCK };

static void post_blocks(window_t window, int source)
{
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_MULTI_SEND, .memh = window.memh};

    for (int i = 0; i < BLOCKS; i++) {
        size_t offset = i * 389 % BLOCKS * SLOT;
        char *local = window.buffer.data + offset;
        uint64_t remote = window.remote + offset;
        void *request = source == A
                            ? ucp_put_nbx(peer.ep, local, BLOCK, remote, window.rkey, &param)
                            : ucp_get_nbx(peer.ep, local, BLOCK, remote, window.rkey, &param);
        UCS_PTR_IS_PTR(request) ? ucp_request_free(request) : succeed(request, "a block", BLOCK);
    }
}

GPU_CASE(blocks, 0, "one flush completes many scattered blocks, as when NIXL moves a KV cache")
{
    buffer_t buffer = allocate(DEVICE);
    window_t window = open_window(buffer, map_buffer(buffer));

    for (int source = A; source <= B; source++) {
        for (int i = 0; i < BLOCKS; i++) {
            buffer_t block = slice(buffer, i * SLOT);
            side == source ? fill(block, BLOCK, i + source) : blank(block, BLOCK);
        }
        long calls = driver_count("calls");
        meet();
        if (side == A) {
            post_blocks(window, source);
        }
        succeed(ucp_ep_flush_nbx(peer.ep, &plain), "a flush", 0);
        meet();
        calls = driver_count("calls") - calls;
        CHECK(!has(EXTRA) || calls < 2 * BLOCKS, "wrong: %ld calls into the driver", calls);
        for (int i = 0; side != source && i < BLOCKS; i++) {
            verify(slice(buffer, i * SLOT), BLOCK, i + source);
        }
    }
    close_window(window);
}

CASE_OF(blocks_share_calls, blocks_run, open_channel, EXTRA,
        "and they share calls into the driver");

GPU_CASE(atomics, EXTRA, "an atomic on device memory is either refused or right")
{
    buffer_t buffer = pair(HOST, DEVICE);
    window_t window = open_window(buffer, map_buffer(buffer));
    uint64_t value = 40, fetched = 0;
    op_t add;

    copy(buffer.kind, buffer.data, &value, 8);
    meet();
    if (side == A) {
        post_fetch_add(&add, window.rkey, &fetched);
        shared->count = finish(&add, "an atomic") == UCS_OK;
        EXPECT(!shared->count || fetched == 40);
    }
    meet();
    copy(buffer.kind, &value, buffer.data, 8);
    EQUAL(value, side == B ? 40 + shared->count : 40);
    close_window(window);
}
