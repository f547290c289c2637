/* GPU memory on the stand-ins for CUDA and for verbs together. The cases run one at a time. */
#include "gpu/support/gpu.h"
#include "standin.h"

enum { SIZE = 4 * MIB };

static void with_dma_buf(void)
{
    setenv("STANDIN_DMA_BUF", "1", 1);
    open_channel();
}

#define DIRECT_CASE(name, prepare, setup, claim)                                                   \
    static void name##_body(void);                                                                 \
    static void name##_run(void)                                                                   \
    {                                                                                              \
        setup();                                                                                   \
        run_with_gpu(name##_body);                                                                 \
    }                                                                                              \
    CASE_OF(name, name##_run, prepare, 0, claim);                                                  \
    static void name##_body(void)

/* The bytes that the library has staged in a message, a put and a get. */
static long staged_by(buffer_t buffer, window_t window)
{
    long staged = 0;

    for (int kind = 0; kind < 3; kind++) {
        int seed = next_seed(), source = kind == 2 ? B : A;
        side == source ? fill(buffer, SIZE, seed) : blank(buffer, SIZE);
        staged -= driver_count("staged");
        meet();
        if (kind == 0) {
            succeed(tag_post(buffer, SIZE), "a message", SIZE);
        } else if (side == A) {
            ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH,
                                         .memh = window.memh};
            succeed(
                kind == 1
                    ? ucp_put_nbx(peer.ep, buffer.data, SIZE, window.remote, window.rkey, &param)
                    : ucp_get_nbx(peer.ep, buffer.data, SIZE, window.remote, window.rkey, &param),
                "an access", SIZE);
            succeed(ucp_ep_flush_nbx(peer.ep, &plain), "a flush", SIZE);
        }
        meet();
        staged += driver_count("staged");
        if (side != source) {
            verify(buffer, SIZE, seed);
        }
    }
    return staged;
}

/* After a first round, which may find no queue pair yet. */
static long staged_with(buffer_t buffer)
{
    window_t window = open_window(buffer, map_buffer(buffer));

    staged_by(buffer, window);
    take("registrations");
    long staged = staged_by(buffer, window);
    EXPECT(staged > 0 || take("registrations") == 0);
    close_window(window);
    return staged;
}

DIRECT_CASE(no_copy, with_dma_buf, use_own_device, "a device moves GPU memory, registered once")
{
    EQUAL(staged_with(pair(DEVICE, DEVICE)), 0);
    EQUAL(staged_with(pair(HOST, DEVICE)), 0);
    EQUAL(staged_with(pair(DEVICE, HOST)), 0);
}

DIRECT_CASE(refused, open_channel, use_own_device, "memory that no device takes is staged")
{
    capture_output();
    EQUAL(staged_with(allocate(DEVICE)), 3 * SIZE);
    const char *warning = strstr(captured_output(), "needs nvidia_peermem");
    EXPECT(side == B || (warning && !strstr(warning + 1, "needs nvidia_peermem")));
}

static void turned_off(void)
{
    use_own_device();
    setenv("UCX_IB_GPU_DIRECT_RDMA", "no", 1);
}

DIRECT_CASE(setting, with_dma_buf, turned_off, "UCX_IB_GPU_DIRECT_RDMA=no has it staged")
{
    EQUAL(staged_with(allocate(DEVICE)), 3 * SIZE);
}

static int count_gpu_files(void)
{
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");

    while (fgets(line, sizeof(line), maps)) {
        count += strstr(line, "memfd:standin") != NULL;
    }
    fclose(maps);
    return count;
}

DIRECT_CASE(freed, with_dma_buf, use_own_device,
            "freed memory is let go, and never sent in its heir's place")
{
    int before = count_gpu_files();

    for (int round = 0; round < 3; round++) {
        buffer_t buffer = allocate(DEVICE);
        transfer(tag_post, true, buffer, SIZE);
        transfer(tag_post, true, buffer, SIZE);
        CU(cuMemFree_v2(buffer.start));
    }
    WAIT(count_gpu_files() == before, progress, "the end of a registration");
    meet();
}

/* The GPU of A shares a switch with mlx5_2, and that of B with mlx5_7. */
static void among_many(void)
{
    setenv("UCX_NET_DEVICES",
           side == A ? "mlx5_2:1,mlx5_4:1,mlx5_5:1" : "mlx5_3:1,mlx5_6:1,mlx5_7:1", 1);
    setenv("STANDIN_PCI_BUS", side == A ? "0x84" : "0x89", 1);
}

DIRECT_CASE(nearest, with_dma_buf, among_many, "GPU memory goes between the ports nearest to it")
{
    buffer_t buffer = allocate(DEVICE);
    window_t window = open_window(buffer, map_buffer(buffer));
    const char *others[] = {"mlx5_4", "mlx5_5", "mlx5_3", "mlx5_6"};

    /* A rail is dialed for the first transfers, and serves those that follow. */
    for (int round = 0; round < 2; round++) {
        staged_by(buffer, window);
        TRY_FOR(0.3, false, progress);
    }
    meet();
    for (int i = 0; side == A && i < COUNT(others); i++) {
        set(others[i], "rc_bytes", 0);
    }
    EQUAL(staged_by(buffer, window), 0);
    for (int i = 0; side == A && i < COUNT(others); i++) {
        CHECK(set(others[i], "rc_bytes", 0) < 64 * KIB, "wrong: %s carried the data", others[i]);
    }
    close_window(window);
}
