/* Our NCCL plugin on the stand-in's devices. The cases run one at a time. */
#include "nccl/rig.h"
#include "standin.h"

CASE(system_guid, SOLO,
     "the functions of one card have one GUID, so that NCCL pools their bandwidth")
{
    properties_t first, second;

    setenv("UCX_NET_DEVICES", "mlx5_0:1,mlx5_1:1", 1);
    start_plugin(NEWEST);
    WORKS(net->getProperties(0, &first));
    WORKS(net->getProperties(1, &second));
    EXPECT(first.v7.guid == 0x201 && second.v7.guid == 0x201);
}

CASE(handles_and_settings, SOLO, "NCCL's registrations carry its data, in the class of NCCL_IB_TC")
{
    void *from, *into;

    setenv("UCX_TLS", "rc", 1);
    setenv("UCX_NET_DEVICES", "rxe0:1", 1);
    setenv("UCX_RCACHE_ENABLE", "n", 1);
    setenv("NCCL_IB_TC", "41", 1);
    start_plugin(NEWEST);
    ends_t ends = join(instance, instance);
    WORKS(net_register(ends.send, pattern, LARGE, HOST_MEMORY, &from));
    WORKS(net_register(ends.recv, inbox, LARGE, HOST_MEMORY, &into));
    /* The first round registers the transport's own buffers. */
    for (int round = 0; round < 2; round++) {
        set("rxe0", "registrations", 0);
        set("rxe0", "relaxed_bytes", 0);
        void *receive = irecv(ends.recv, memset(inbox, 0, LARGE), LARGE, 0, into);
        void *send = isend(ends.send, pattern, LARGE, 0, from);
        EQUAL(size_of(receive), LARGE);
        EQUAL(size_of(send), LARGE);
        SAME(inbox, pattern, LARGE);
    }
    EQUAL(set("rxe0", "registrations", 0), 0);
    EQUAL(set("rxe0", "relaxed_bytes", 0), LARGE);
    EQUAL(set("rxe0", "traffic_class", -1), 41);
    close_ends(ends);
}

/* Addresses that the processor cannot touch, and a file that stands for the GPU's bytes there. */
typedef struct {
    char *address, *bytes;
    void *memory;
} gpu_buffer_t;

static gpu_buffer_t register_gpu(void *comm)
{
    int file = memfd_create("gpu", 0);

    SYS(ftruncate(file, LARGE));
    gpu_buffer_t it = {mmap(NULL, LARGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                       mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), NULL};
    WORKS(SLOT(regMrDmaBuf, ptr, ptr, size_t, int, uint64_t, int,
               ptr)(comm, it.address, LARGE, CUDA_MEMORY, 0, file, &it.memory));
    close(file);
    return it;
}

static void move_gpu_memory(const char *transports)
{
    properties_t properties;

    setenv("UCX_TLS", transports, 1);
    setenv("UCX_NET_DEVICES", "edr0:1", 1);
    start_plugin(NEWEST);
    WORKS(net->getProperties(0, &properties));
    EQUAL(properties.v7.ptrSupport, HOST_MEMORY | DMA_BUF);
    ends_t ends = join(instance, instance);
    gpu_buffer_t from = register_gpu(ends.send), into = register_gpu(ends.recv);
    gpu_buffer_t host = {(char *)inbox, (char *)inbox, NULL};
    gpu_buffer_t pairs[][2] = {{from, into}, {host, into}, {from, host}};
    const int sizes[] = {1, 128, 8193, 40000, LARGE};

    for (int n = 0; n < 4 * COUNT(pairs) * COUNT(sizes); n++) {
        gpu_buffer_t *pair = pairs[n / 4 % COUNT(pairs)];
        int size = sizes[n / 4 / COUNT(pairs)], tag = 0;
        bool is_early = n & 1, is_watched = n & 2;
        void *receive = is_watched ? (void *)1 : NULL, *flush = NULL, *data = pair[1].address;

        memcpy(pair[0].bytes, pattern + n, size);
        memset(pair[1].bytes, 0, size);
        void *send = is_early ? isend(ends.send, pair[0].address, size, 0, pair[0].memory) : NULL;
        WORKS(net_irecv(ends.recv, 1, &data, size, &tag, &pair[1].memory, &receive));
        send = send ?: isend(ends.send, pair[0].address, size, 0, pair[0].memory);
        EQUAL(size_of(receive), size);
        EQUAL(size_of(send), size);
        SAME(pair[1].bytes, pattern + n, size);
        set("edr0", "requests", 0);
        WORKS(net->iflush(ends.recv, 1, &data, &size, &pair[1].memory, &flush));
        EXPECT(!flush && (!pair[1].memory || set("edr0", "requests", 0) > 0));
    }
    WORKS(net->deregMr(ends.send, from.memory));
    WORKS(net->deregMr(ends.recv, into.memory));
    close_ends(ends);
    EXPECT(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

CASE(gpu_memory, SOLO,
     "a device that takes DMA-BUF moves GPU memory, and flushes by reading it back")
{
    move_gpu_memory("rc");
}

CASE(gpu_memory_on_one_host, SOLO, "and does so where shared memory carries the frames")
{
    move_gpu_memory("rc,sm");
}

CASE(no_gpu_memory, SOLO, "a device with no reliable queue pairs offers only host memory")
{
    properties_t properties;

    setenv("UCX_TLS", "ib", 1);
    setenv("UCX_NET_DEVICES", "efa0:1", 1);
    start_plugin(NEWEST);
    WORKS(net->getProperties(0, &properties));
    EQUAL(properties.v7.ptrSupport, HOST_MEMORY);
}

CASE(bad_setting, SOLO, "a bad NCCL_IB_ number is named")
{
    setenv("NCCL_IB_SL", "16", 1);
    load(NEWEST);
    REFUSED(net_init(&instance, keep_line), INVALID_USAGE, "NCCL_IB_SL is \"16\"");
}
