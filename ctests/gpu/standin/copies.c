/* Starting copies. */
#include "standin.h"

/* A side marked DEVICE must be memory that the driver knows. */
enum { EITHER, DEVICE };

static result_t check_side(address_t start, size_t size, int side)
{
    range_t *range = find(start, LIVE);
    REQUIRE(size == 0 || (usable(start, size) && (range || side == EITHER)), INVALID_VALUE);
    REQUIRE(!range || range->kind != MAPPED || range->access >> CURRENT->device & 1, INVALID_VALUE);
    return SUCCESS;
}

static result_t copy_async(address_t to, int to_side, address_t from, int from_side, size_t size,
                           stream_t *handle)
{
    ENTER_CONTEXT();
    RESOLVE(stream, handle);
    TRY(check_side(to, size, to_side) ?: check_side(from, size, from_side));
    enqueue(stream.queue, (work_t){.to = to, .from = from, .size = size});
    return SUCCESS;
}

static result_t copy_sync(address_t to, int to_side, address_t from, int from_side, size_t size)
{
    ENTER_CONTEXT();
    SPOILS_CAPTURE();
    TRY(check_side(to, size, to_side) ?: check_side(from, size, from_side));
    range_t *target = find(to, ON_DEVICE), *source = find(from, LIVE);
    bool returns_early = target && !target->sync_memops && !(CURRENT->flags & CTX_SYNC_MEMOPS) &&
                         (!source || source->backing);
    void *staged = returns_early && !source ? memcpy(malloc(size), (void *)from, size) : NULL;
    from = (address_t)staged ?: from;
    enqueue(CURRENT->queue, (work_t){.to = to, .from = from, .size = size, .staged = staged});
    return returns_early ? SUCCESS : land(CURRENT->queue, CURRENT->queue->issued);
}

#define COPY(sync_name, async_name, to_side, from_side)                                            \
    FORWARD(sync_name, (address_t to, address_t from, size_t size),                                \
            copy_sync(to, to_side, from, from_side, size))                                         \
    FORWARD(async_name, (address_t to, address_t from, size_t size, stream_t *stream),             \
            copy_async(to, to_side, from, from_side, size, stream))

COPY(cuMemcpy, cuMemcpyAsync, EITHER, EITHER)
COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, DEVICE, EITHER)
COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, EITHER, DEVICE)
COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, DEVICE, DEVICE)

/* The copies of a batch have no order, so they land backwards. */
result_t cuMemcpyBatchAsync_v2(const address_t *to, const address_t *from, const size_t *sizes,
                               size_t count, const void *attributes, const size_t *indices,
                               size_t attribute_count, stream_t *stream)
{
    REQUIRE(stream && attributes && indices && attribute_count, INVALID_VALUE);
    while (count--) {
        TRY(copy_async(to[count], EITHER, from[count], EITHER, sizes[count], stream));
        moved.calls -= count > 0; /* The batch is one call. */
    }
    return SUCCESS;
}

result_t cuMemsetD8_v2(address_t to, unsigned char value, size_t size)
{
    void *bytes = memset(malloc(size), value, size);
    result_t result = copy_sync(to, DEVICE, (address_t)bytes, EITHER, size);
    free(bytes);
    return result;
}
