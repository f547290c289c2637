/*
 * blocks {NAME put|get BYTES BATCHES}...: moves batches of scattered blocks of a peer's own memory,
 * each with a flush, as NIXL moves a KV cache. Prints "NAME,blocks per second".
 */
#include "node.h"
#include "placement.h"

enum { BLOCKS = 256, LONGEST = 32 << 10, ARENA = 2 * BLOCKS * LONGEST };

static struct {
    address_t address;
    char key[1024];
    atomic_long arrivals;
} *shared;
static ucp_worker_h worker;

static void progress(void)
{
    ucp_worker_progress(worker);
}

static ucp_mem_h map(void *arena)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = arena,
                                   .length = ARENA};
    ucp_mem_h memh;

    CHECK(ucp_mem_map(context, &params, &memh) == UCS_OK);
    return memh;
}

/* The arena was mapped before the fork, so the peer's is at the address of ours. */
static double measure(ucp_ep_h ep, ucp_rkey_h key, ucp_mem_h memh, char *arena, char **row)
{
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_MULTI_SEND, .memh = memh};
    size_t size = atol(row[2]);
    int is_put = !strcmp(row[1], "put"), batches = atoi(row[3]);
    void *requests[BLOCKS];
    double start = 0;

    CHECK(size <= LONGEST);
    for (int batch = -2; batch < batches; batch++) {
        start = batch == 0 ? now() : start;
        for (int i = 0; i < BLOCKS; i++) {
            char *block = arena + 2 * i * size;
            requests[i] = is_put ? ucp_put_nbx(ep, block, size, (uintptr_t)block, key, &param)
                                 : ucp_get_nbx(ep, block, size, (uintptr_t)block, key, &param);
        }
        await(ucp_ep_flush_nbx(ep, &plain), progress);
        for (int i = 0; i < BLOCKS; i++) {
            await(requests[i], progress);
        }
    }
    return batches * BLOCKS / (now() - start);
}

int main(int argc, char **argv)
{
    char *arena = map_zeroed(ARENA, MAP_PRIVATE);
    ucp_rkey_h key = NULL;
    ucp_ep_h ep = NULL;
    void *packed;
    size_t length;

    shared = map_zeroed(sizeof(*shared), MAP_SHARED);
    int status, me = spawn() == 0;
    confine(me, 1);
    worker = new_worker(me ? &shared->address : NULL);
    ucp_mem_h memh = map(memset(arena, 1 + me, ARENA));
    if (me == 1) {
        CHECK(ucp_rkey_pack(context, memh, &packed, &length) == UCS_OK);
        CHECK(length <= sizeof(shared->key));
        memcpy(shared->key, packed, length);
    }
    meet(&shared->arrivals, 2, progress);
    CHECK(me == 1 || (connect_to(worker, &shared->address, &ep) == UCS_OK &&
                      ucp_ep_rkey_unpack(ep, shared->key, &key) == UCS_OK));
    probe_placement(me);
    for (char **row = argv + 1; row + 4 <= argv + argc; row += 4) {
        if (me == 0) {
            printf("%s,%.0f\n", row[0], measure(ep, key, memh, arena, row));
        }
        meet(&shared->arrivals, 2, progress);
        probe_placement(me);
    }
    fflush(stdout);
    _exit(me == 0 && !(wait(&status) > 0 && status == 0));
}
