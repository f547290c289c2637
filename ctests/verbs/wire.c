/*
 * UCP over verbs between the two devices of tools/rdma-vm, whose wire can be cut. The cases share
 * that wire, so they run one at a time.
 */
#include "support/harness.h"

#include <linux/capability.h>
#include <sys/syscall.h>

enum { MEDIUM = 256 << 10 };

static void set_cable(bool in)
{
    CHECK(system(in ? "ip link set wire0 up && until grep -q ' ACTIVE' "
                      "/sys/class/infiniband/rxe0/ports/1/state; do sleep 0.05; done"
                    : "ip link set wire0 down") == 0,
          "setup: cannot move the cable");
}

/* What has left rxe0 (rail 0) or rxe1 on its cable. */
static unsigned long left_rail(int rail)
{
    char path[64];
    unsigned long bytes;

    snprintf(path, sizeof(path), "/sys/class/net/rail%d/statistics/tx_bytes", rail);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%lu", &bytes) == 1, "setup: cannot read %s", path);
    fclose(file);
    return bytes;
}

/* B has rxe1. From A's rxe0 the way leads over the wire, and from its rxe1 it does not. */
static void use_devices(const char *of_a)
{
    if (side == A) {
        set_cable(true); /* a case that failed may have left it out */
    }
    barrier(no_progress);
    setenv("UCX_NET_DEVICES", side == A ? of_a : "rxe1:1", 1);
    setenv("UCX_KEEPALIVE_INTERVAL", "5s", 1);
}

static void cross_the_wire(void)
{
    unsigned long before = left_rail(0);

    ping_pong(&peer, 0, MEDIUM);
    CHECK(left_rail(0) - before > MEDIUM, "wrong: a message did not go over the wire");
}

CASE(moves_to_verbs, CS | PEER, "a connection made through a listener leaves its socket")
{
    use_devices("rxe0:1");
    establish();
    cross_the_wire();
    EXPECT(uses_transport(peer.ep, "rc_verbs"));
}

CASE(absent_target, PEER, "puts, gets and atomics complete though the target never calls progress")
{
    uint64_t fetched = 0, first;
    ucp_rkey_h rkey;

    use_devices("rxe0:1");
    context_params.features &= ~UCP_FEATURE_AMO32;
    start();
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = shared->region,
                                   .length = MEDIUM};
    if (side == B) {
        OK(ucp_mem_map(context, &params, &memh));
        publish_key();
    }
    barrier(no_progress);
    if (side == A) {
        open_link(&peer);
        OK(ucp_ep_rkey_unpack(peer.ep, shared->rkey.bytes, &rkey));
        post_put(&ops[0], rkey, 0, 8);
        post_put(&ops[1], rkey, 8, MEDIUM - 8);
        flush_link(&peer);
        SAME(shared->region, pattern, MEDIUM);
        post_get(&ops[2], rkey, MEDIUM);
        EQUAL(finish_all(3, "puts and a get"), 0);
        SAME(inbox, pattern, MEDIUM);
        memcpy(&first, pattern, sizeof(first));
        for (int i = 0; i < 3; i++) {
            post_fetch_add(&ops[0], rkey, &fetched);
            finish_ok(&ops[0], "atomic");
            EQUAL(fetched, first + i);
        }
        ucp_rkey_destroy(rkey);
    }
    barrier(no_progress);
}

CASE(fence_order, 0, "a message never overtakes a put that waits behind an earlier fence")
{
    use_devices("rxe0:1");
    ucp_rkey_h rkey = establish_rma();
    for (int n = 1; n <= 100; n++) {
        size_t offset = (size_t)n * SMALL, size = n % 2 ? 8 : SMALL;

        if (side == A) {
            post_get(&ops[0], rkey, 8);
            OK(ucp_worker_fence(worker));
            post_put(&ops[1], rkey, offset, size);
            OK(ucp_worker_fence(worker));
            post_send(&ops[2], &peer, n, 8);
            EQUAL(finish_all(3, "a get, a put and a send"), 0);
        } else {
            recv_message(n, 8);
            SAME(shared->region + offset, pattern + offset, size);
        }
    }
    if (side == A) {
        ucp_rkey_destroy(rkey);
    }
    barrier(progress);
}

/* Both sides stream messages of mixed sizes. A pulls the cable with a window of them in flight. */
CASE(failover, PEER, "traffic moves to a second device with nothing lost, repeated or reordered")
{
    enum { ROUNDS = 3, WINDOW = 40 };

    use_devices("rxe0:1,rxe1:1");
    establish();
    cross_the_wire();
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < WINDOW; i++) {
            post_send(&ops[i], &peer, round * WINDOW + i, (size_t)1 << i % 20);
        }
        for (int i = 0; i < WINDOW; i++) {
            if (side == A && round == 1 && i == 17) {
                set_cable(false);
            }
            recv_message(round * WINDOW + i, (size_t)1 << i % 20);
        }
        EQUAL(finish_all(WINDOW, "sends"), 0);
    }
    flush_link(&peer);
    EQUAL(peer.errors, 0);
    EXPECT(!ucp_tag_probe_nb(worker, 0, 0, 0, &ops[0].info));
    barrier(progress);
    set_cable(true);
}

CASE(failover_rma, PEER, "puts and gets move to a second device")
{
    enum { PUTS = 256, PIECE = 16 << 10 };

    use_devices("rxe0:1,rxe1:1");
    ucp_rkey_h rkey = establish_rma();
    cross_the_wire();
    if (side == A) {
        for (int i = 0; i < PUTS; i++) {
            if (i == PUTS / 2) {
                set_cable(false);
            }
            post_put(&ops[i], rkey, (size_t)i * PIECE, PIECE);
        }
        flush_link(&peer);
        SAME(shared->region, pattern, PUTS * PIECE);
        post_get(&ops[PUTS], rkey, PUTS * PIECE);
        EQUAL(finish_all(PUTS + 1, "puts and a get"), 0);
        SAME(inbox, pattern, PUTS * PIECE);
        EQUAL(peer.errors, 0);
        ucp_rkey_destroy(rkey);
        set_cable(true);
    }
    barrier(progress);
}

CASE(last_cable, PEER, "with one device, a pulled cable fails the endpoint and all its requests")
{
    use_devices("rxe0:1");
    establish();
    cross_the_wire();
    post_send(&ops[0], &peer, 1, LARGE);
    idle(0.2);
    barrier(progress);
    if (side == A) {
        set_cable(false);
    }
    barrier(progress);
    post_recv(&ops[1], LARGE);
    WAIT(peer.errors, progress, "error callback");
    STATUS(peer.error, UCS_ERR_ENDPOINT_TIMEOUT);
    EQUAL(finish_all(2, "a send and a receive"), 2);
    barrier(progress);
    set_cable(true);
}

static bool has_both_devices(void)
{
    ucp_transport_entry_t lanes[8];
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                          .transports = {lanes, COUNT(lanes), sizeof(lanes[0])}};

    OK(ucp_ep_query(peer.ep, &attr));
    for (unsigned i = 1; i < attr.transports.num_entries; i++) {
        if (strcmp(lanes[0].device_name, lanes[i].device_name)) {
            return true;
        }
    }
    return false;
}

/* The first large message starts the second lane, which connects while the first one carries on. */
CASE(stripes, PEER, "large messages use both devices")
{
    setenv("UCX_NET_DEVICES", "rxe0:1,rxe1:1", 1);
    establish();
    ping_pong(&peer, 0, LARGE / 4);
    WAIT(has_both_devices(), progress, "a lane on the second device");
    barrier(progress);
    for (int n = 1; n < 3; n++) {
        ping_pong(&peer, n, LARGE / 4);
    }
    EXPECT(has_both_devices());
    barrier(progress);
}

CASE(low_ulimit, SOLO | SELF, "a low limit on locked memory is named when it refuses a region")
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {{0}};
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = inbox,
                                   .length = LARGE};
    ucp_mem_h refused;

    SYS(syscall(SYS_capset, &header, none)); /* root is exempt from the limit */
    SYS(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){1 << 20, 1 << 20}));
    start_worker();
    int saved = dup(STDOUT_FILENO);
    capture_output();
    ucs_status_t status = ucp_mem_map(context, &params, &refused);
    const char *output = captured_output();
    SYS(dup2(saved, STDOUT_FILENO));
    STATUS(status, UCS_ERR_NO_MEMORY);
    CHECK(strstr(output, "`ulimit -l` allows only 1024 KiB"), "wrong: the message was: %s", output);
}
