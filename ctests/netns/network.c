/* TCP between two hosts on a network that goes wrong. */
#include "support/harness.h"

CASE(across_hosts, FENCED | PEER | ALSO_CS, "messages of every size cross a cable")
{
    lay_cables(1);
    exchange_all_sizes();
    /* A send may complete while its bytes are still in the socket. */
    barrier(progress);
    EXPECT(bytes_sent(0) > LARGE);
}

CASE(lossy, FENCED | PEER | ALSO_CS, "losing 2% of packets loses no message and fails no endpoint")
{
    lay_cables(1);
    drop("numgen random mod 100 < 2");
    establish();
    for (int n = 0; n < 60; n++) {
        ping_pong(&peer, n, (size_t)1 << n % 20);
    }
    EQUAL(peer.errors, 0);
    barrier(progress);
}

static void partition(bool busy)
{
    lay_cables(1);
    establish();
    drop("meta l4proto tcp");
    barrier(progress);
    double start_time = now();
    if (busy) {
        post_send(&ops[0], &peer, 0, LARGE);
        post_send(&ops[1], &peer, 1, 8);
        post_flush(&ops[2], &peer);
    }
    WAIT(peer.errors, await_event, "error callback");
    double taken = now() - start_time;
    NOTE("\"%s\" after %.1f s", ucs_status_string(peer.error), taken);
    /* One interval of silence starts the probing, which takes up to one more. */
    CHECK(taken < 2 * KEEPALIVE_S + 1, "hang: the partition took %.1f s to notice", taken);
    if (busy) {
        EXPECT(finish_all(3, "operations across the partition") > 0);
    }
    close_link(&peer, 0);
}

CASE(partition_idle, FENCED | PEER | ALSO_CS | EXTRA, "an idle endpoint notices a silent peer")
{
    partition(false);
}

CASE_OF(partition_asleep, partition_idle, NULL, FENCED | PEER | WAKEUP | EXTRA,
        "partition_idle while sleeping on the event fd");

CASE(partition_busy, FENCED | PEER | ALSO_CS | EXTRA,
     "a silent peer fails the operations in flight")
{
    partition(true);
}

CASE(partition_during_close, FENCED | PEER | ALSO_CS | EXTRA,
     "close(FLUSH) across a partition ends with an error")
{
    lay_cables(1);
    establish();
    drop("meta l4proto tcp");
    barrier(progress);
    post_send(&ops[0], &peer, 0, REGION);
    EXPECT(close_link(&peer, 0) != UCS_OK);
    finish(&ops[0], "send");
}

CASE(partition_before_connect, FENCED | PEER | ALSO_CS | EXTRA,
     "connecting into a partition ends with an error")
{
    lay_cables(1);
    start();
    drop("meta l4proto tcp");
    barrier(no_progress);
    if (side == A) {
        open_link(&peer);
        post_send(&ops[0], &peer, 0, LARGE);
        EXPECT(finish(&ops[0], "send") != UCS_OK);
        WAIT(peer.errors, progress, "error callback");
    }
}

CASE(brief_outage, FENCED | PEER | ALSO_CS,
     "an outage well within the keepalive time goes unnoticed")
{
    lay_cables(1);
    establish();
    drop("meta l4proto tcp");
    barrier(progress);
    post_send(&ops[0], &peer, 0, LARGE);
    idle(0.3);
    heal();
    recv_message(0, LARGE);
    finish_ok(&ops[0], "send");
    EQUAL(peer.errors, 0);
    barrier(progress);
}

static enum { DROP, UNPLUG } fault;

static void unplug(void)
{
    fault = UNPLUG;
}

static void unplug_am(void)
{
    unplug();
    use_am();
}

static void unplug_stream(void)
{
    unplug();
    use_stream();
}

static void cut(int cable)
{
    if (fault == UNPLUG) {
        shell("ip link set cable%d down", cable);
    } else {
        shell(
            "nft 'add rule inet faults in iifname cable%d drop; add chain inet faults out { type "
            "filter hook postrouting priority 0; }; add rule inet faults out oifname cable%d drop'",
            cable, cable);
    }
}

/* Both sides stream messages of mixed sizes. A cuts the cable with a window of them in flight. */
static void fail_over(int cable)
{
    enum { ROUNDS = 6, WINDOW = 44 };

    lay_cables(2);
    establish();
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < WINDOW; i++) {
            post_send(&ops[i], &peer, round * WINDOW + i, (size_t)1 << i % 22);
        }
        for (int i = 0; i < WINDOW; i++) {
            if (side == A && round == 2 && i == 20) {
                cut(cable);
            }
            recv_message(round * WINDOW + i, (size_t)1 << i % 22);
        }
        EQUAL(finish_all(WINDOW, "sends"), 0);
    }
    flush_link(&peer);
    EQUAL(peer.errors, 0);
    EXPECT(!ucp_tag_probe_nb(worker, 0, 0, 0, &ops[0].info));
    barrier(progress);
}

CASE(lose_cable0, FENCED | PEER | ALSO_CS | EXTRA,
     "traffic leaves a cable gone silent with nothing lost, repeated or reordered")
{
    fail_over(0);
}

CASE(lose_cable1, FENCED | PEER | EXTRA, "lose_cable0 with the other cable")
{
    fail_over(1);
}

CASE_OF(unplug_cable0, lose_cable0, unplug, FENCED | PEER | EXTRA,
        "lose_cable0 with the link going down");
CASE_OF(unplug_cable0_am, lose_cable0, unplug_am, FENCED | PEER | EXTRA,
        "unplug_cable0 with active messages");
CASE_OF(unplug_cable0_stream, lose_cable0, unplug_stream, FENCED | PEER | EXTRA,
        "unplug_cable0 with a stream");

CASE(lose_cable_rma, FENCED | PEER | EXTRA, "puts and gets leave a cable gone silent")
{
    lay_cables(2);
    ucp_rkey_h rkey = establish_rma();
    if (side == A) {
        for (int i = 0; i < REGION / LARGE; i++) {
            post_put(&ops[i], rkey, (size_t)i * LARGE, LARGE);
        }
        cut(0);
        flush_link(&peer);
        SAME(shared->region, pattern, REGION);
        post_get(&ops[REGION / LARGE], rkey, REGION);
        EQUAL(finish_all(REGION / LARGE + 1, "puts and a get"), 0);
        SAME(inbox, pattern, REGION);
        ucp_rkey_destroy(rkey);
    }
}

CASE(lose_both_cables, FENCED | PEER | EXTRA, "the endpoint fails when its last path does")
{
    lay_cables(2);
    establish();
    ping_pong(&peer, 0, LARGE);
    barrier(progress);
    drop("meta l4proto tcp");
    barrier(progress);
    post_send(&ops[0], &peer, 0, LARGE);
    WAIT(peer.errors, progress, "error callback");
    EXPECT(finish(&ops[0], "send") != UCS_OK);
}

CASE(stripes, FENCED | PEER | EXTRA, "large messages use both cables")
{
    lay_cables(2);
    establish();
    for (int n = 0; n < 8; n++) {
        ping_pong(&peer, n, LARGE);
    }
    CHECK(bytes_sent(0) > LARGE && bytes_sent(1) > LARGE,
          "wrong: the cables carried %lu and %lu bytes", bytes_sent(0), bytes_sent(1));
}
