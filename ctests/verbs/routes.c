/* Which way atomics and lanes take, when a device is not the only one. The cases run one at a time. */
#include "standin.h"

enum { ADDS = 200 };

static const char *target_device = "edr1";

static void add(ucp_ep_h ep, ucp_rkey_h rkey, op_t *op, size_t width, uint64_t *fetched)
{
    static const uint64_t wide = 1;
    static const uint32_t narrow = 1;
    ucp_request_param_t param = with_datatype(begin(op), ucp_dt_make_contig(width));

    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.reply_buffer = fetched;
    posted(op, ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, width == 8 ? (const void *)&wide : &narrow, 1,
                                 shared->remote, rkey, &param));
}

/* Side A adds to B's first word, and B's device must have done so many of those adds. */
static void expect_adds(size_t width, long by_device)
{
    uint64_t fetched = 0, total = 0;
    ucp_rkey_h rkey = establish_rma();

    if (side == B) {
        memset(shared->region, 0, 8);
        set(target_device, "atomics", 0);
    }
    barrier(progress);
    for (int i = 0; side == A && i < ADDS; i++) {
        add(peer.ep, rkey, &ops[0], width, &fetched);
        finish_ok(&ops[0], "atomic");
        EQUAL(fetched, i);
    }
    barrier(progress);
    if (side == A) {
        ucp_rkey_destroy(rkey);
    } else {
        memcpy(&total, shared->region, width);
        EQUAL(total, ADDS);
        EQUAL(set(target_device, "atomics", 0), by_device);
    }
}

static void only_wide(void)
{
    use_own_device();
    context_params.features &= ~UCP_FEATURE_AMO32;
}

CASE(both_widths, 0, "a program that asks for 32-bit atomics gets the processor's for both widths")
{
    use_own_device();
    expect_adds(8, 0);
}

CASE(narrow, 0, "even with UCX_ATOMIC_MODE=device, no device touches a 32-bit word's neighbour")
{
    use_own_device();
    setenv("UCX_ATOMIC_MODE", "device", 1);
    expect_adds(4, 0);
}

CASE(wide, 0, "a program that asks only for 64-bit atomics gets the device's")
{
    only_wide();
    expect_adds(8, ADDS);
}

CASE(mode_device, 0, "UCX_ATOMIC_MODE=device gives them to any program")
{
    use_own_device();
    setenv("UCX_ATOMIC_MODE", "Device", 1);
    expect_adds(8, ADDS);
}

CASE(mode_cpu, 0, "UCX_ATOMIC_MODE=cpu gives them to none")
{
    only_wide();
    setenv("UCX_ATOMIC_MODE", "cpu", 1);
    expect_adds(8, 0);
}

CASE(over_tcp, 0, "the atomics of a peer that has no device go through the target's")
{
    only_wide();
    setenv("UCX_TLS", side == A ? "tcp" : "rc,tcp", 1);
    expect_adds(8, ADDS);
}

CASE(over_memory, 0, "so do those of a peer on the same host")
{
    only_wide();
    setenv("UCX_TLS", side == A ? "sm" : "rc,sm", 1);
    expect_adds(8, ADDS);
}

CASE(over_datagrams, 0, "and those of a peer that has no queue pair")
{
    only_wide();
    setenv("UCX_TLS", side == A ? "ud" : "ib", 1);
    expect_adds(8, ADDS);
}

CASE(other_device, 0, "atomics find the target's first device, though the best path avoids it")
{
    only_wide();
    /* A's faster port is on Ethernet. B's two are equally fast, and mlx5_4 is on the nearer node. */
    setenv("UCX_NET_DEVICES", side == A ? "routed0:1,edr0:1" : "routed1:1,mlx5_4:1", 1);
    target_device = "mlx5_4";
    take("requests");
    expect_adds(8, ADDS);
    EXPECT(side == B || take("requests") >= ADDS);
}

CASE(striped_rma, 0, "long puts and gets use both devices, with no call from their target")
{
    static const char *const own[] = {"mlx5_4", "mlx5_5"};

    setenv("UCX_NET_DEVICES", side == A ? "mlx5_4:1,mlx5_5:1" : "mlx5_6:1,mlx5_7:1", 1);
    setenv("UCX_IB_NUM_PATHS", "1", 1);
    ucp_rkey_h rkey = establish_rma();
    if (side == A) {
        post_put(&ops[0], rkey, 0, LARGE); /* the first long one dials the rail */
        finish_ok(&ops[0], "put");
        idle(0.5);
    }
    barrier(progress);
    for (int gets = 0; side == A && gets < 2; gets++) {
        set(own[0], "rc_bytes", 0);
        set(own[1], "rc_bytes", 0);
        if (gets) {
            post_get(&ops[0], rkey, LARGE);
        } else {
            memset(shared->region, 0, LARGE);
            post_put(&ops[0], rkey, 0, LARGE);
        }
        finish_ok(&ops[0], "a long put or get");
        SAME(gets ? inbox : shared->region, pattern, LARGE);
        for (int i = 0; i < COUNT(own); i++) {
            long bytes = set(own[i], "rc_bytes", 0);

            CHECK(labs(bytes - LARGE / 2) < 4096, "wrong: %s carried %ld bytes", own[i], bytes);
        }
    }
    barrier(no_progress);
    if (side == A) {
        ucp_rkey_destroy(rkey);
    }
}

CASE(falls_and_returns, PEER, "a lane that must begin on TCP warns, and moves to its device later")
{
    int saved = dup(STDOUT_FILENO);

    setenv("UCX_NET_DEVICES", side == A ? "rxe0:1,lo" : "rxe1:1,lo", 1);
    setenv("UCX_TLS", "rc,tcp", 1);
    setenv("UCX_KEEPALIVE_INTERVAL", "2s", 1);
    start();
    barrier(no_progress);
    set("rxe1", "unplugged", 1);
    barrier(no_progress);
    if (side == A) {
        capture_output();
    }
    open_link(&peer);
    ping_pong(&peer, 0, SMALL);
    if (side == A) {
        EXPECT(uses_transport(peer.ep, "tcp"));
        set("rxe1", "unplugged", 0);
        double end = now() + patience;
        while (!uses_transport(peer.ep, "rc_verbs") && now() < end) {
            send_message(&peer, shared->count++, SMALL);
            idle(0.05);
        }
        const char *output = captured_output();
        SYS(dup2(saved, STDOUT_FILENO));
        CHECK(strstr(output, "rxe0:1 does not reach a peer"), "wrong: the log was: %s", output);
        EXPECT(uses_transport(peer.ep, "rc_verbs"));
        send_message(&peer, shared->count++, SMALL);
    }
    barrier(progress);
    if (side == B) {
        recv_messages(shared->count, SMALL);
    }
    barrier(progress);
}
