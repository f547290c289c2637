/* Our NCCL plugin on the stand-in's devices. The cases run one at a time. */
#include "nccl/rig.h"
#include "standin.h"

CASE(system_guid, SOLO, "the functions of one card have one GUID, so that NCCL pools their bandwidth")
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

CASE(bad_setting, SOLO, "a bad NCCL_IB_ number is named")
{
    setenv("NCCL_IB_SL", "16", 1);
    load(NEWEST);
    REFUSED(net_init(&instance, keep_line), INVALID_USAGE, "NCCL_IB_SL is \"16\"");
}
