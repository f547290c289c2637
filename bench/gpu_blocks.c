/*
 * gpu_blocks put|get|tag: moves 2,048 scattered blocks of 32 KiB between two processes' GPU memory,
 * as NIXL moves a KV cache. Prints batches per second and, on the stand-in driver, what one batch
 * costs both processes together.
 */
#include "node.h"

#include "../ctests/gpu/support/driver.c"

enum { BLOCKS = 2048, BLOCK = 32 << 10, ARENA = 2 * BLOCKS * BLOCK, BATCHES = 3 };

static const char *const counters[] = {"calls", "staged"};
static struct {
    address_t address;
    char key[2048], *arena;
    atomic_long arrivals, counts[2];
} *shared;
static ucp_worker_h worker;

static void progress(void)
{
    ucp_worker_progress(worker);
}

static void count(int sign)
{
    for (int i = 0; i < 2; i++) {
        shared->counts[i] += sign * driver_count(counters[i]);
    }
}

static void move_blocks(const char *how, ucp_ep_h ep, ucp_rkey_h key, ucp_mem_h memh, char *arena)
{
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_MULTI_SEND, .memh = memh};
    static void *requests[BLOCKS];
    int is_tag = !strcmp(how, "tag"), is_put = !strcmp(how, "put");

    for (int i = 0; i < BLOCKS && (ep || is_tag); i++) {
        size_t offset = (size_t)i * 389 % BLOCKS * 2 * BLOCK;
        uintptr_t remote = (uintptr_t)shared->arena + offset;
        requests[i] = !ep      ? ucp_tag_recv_nbx(worker, arena + offset, BLOCK, 0, 0, &param)
                      : is_tag ? ucp_tag_send_nbx(ep, arena + offset, BLOCK, 0, &param)
                      : is_put ? ucp_put_nbx(ep, arena + offset, BLOCK, remote, key, &param)
                               : ucp_get_nbx(ep, arena + offset, BLOCK, remote, key, &param);
    }
    await(ep ? ucp_ep_flush_nbx(ep, &plain) : NULL, progress);
    for (int i = 0; i < BLOCKS; i++) {
        await(requests[i], progress);
    }
    meet(&shared->arrivals, 2, progress);
}

int main(int argc, char **argv)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .length = ARENA};
    ucp_rkey_h key = NULL;
    ucp_ep_h ep = NULL;
    ucp_mem_h memh;
    void *packed;
    size_t length;
    char *arena;

    CHECK(argc == 2);
    shared = map_zeroed(sizeof(*shared), MAP_SHARED);
    int status, me = spawn() == 0;
    confine(me, 1);
    start_driver();
    worker = new_worker(me ? &shared->address : NULL);
    CU(cuMemAlloc_v2(&arena, ARENA));
    params.address = arena;
    CHECK(ucp_mem_map(context, &params, &memh) == UCS_OK);
    if (me == 1) {
        CHECK(ucp_rkey_pack(context, memh, &packed, &length) == UCS_OK);
        CHECK(length <= sizeof(shared->key));
        memcpy(shared->key, packed, length);
        shared->arena = arena;
    }
    meet(&shared->arrivals, 2, progress);
    CHECK(me == 1 || (connect_to(worker, &shared->address, &ep) == UCS_OK &&
                      ucp_ep_rkey_unpack(ep, shared->key, &key) == UCS_OK));
    move_blocks(argv[1], ep, key, memh, arena);
    count(-1);
    meet(&shared->arrivals, 2, progress);
    double start = now();
    for (int batch = 0; batch < BATCHES; batch++) {
        move_blocks(argv[1], ep, key, memh, arena);
    }
    double rate = BATCHES / (now() - start);
    count(1);
    meet(&shared->arrivals, 2, progress);
    for (int i = 0; me == 0 && i < 2; i++) {
        printf("%s,%ld\n", counters[i], shared->counts[i] / BATCHES);
    }
    if (me == 0) {
        printf("rate,%f\n", rate);
    }
    fflush(stdout);
    _exit(me == 0 && !(wait(&status) > 0 && status == 0));
}
