/* Long puts and gets use every cable, and keep the order that one cable would give them. */
#include "support/harness.h"

enum { SIZE = 8 << 20, ROUNDS = 4 };

static ucp_rkey_h establish_on_two_cables(void)
{
    lay_cables(2);
    ucp_rkey_h rkey = establish_rma();

    /* The first long operation asks for the second cable. */
    for (int i = 0; side == A && i < 3; i++) {
        post_put(&ops[0], rkey, 0, SIZE);
        finish_ok(&ops[0], "put");
        flush_link(&peer);
        idle(0.05);
    }
    barrier(progress);
    return rkey;
}

static void move_over_both(int sender)
{
    ucp_rkey_h rkey = establish_on_two_cables();
    unsigned long before[2] = {bytes_sent(0), bytes_sent(1)};

    barrier(progress);
    for (int n = 0; side == A && n < ROUNDS; n++) {
        memset(sender == A ? shared->region : inbox, 0, SIZE);
        sender == A ? post_put(&ops[0], rkey, 0, SIZE) : post_get(&ops[0], rkey, SIZE);
        finish_ok(&ops[0], "a long operation");
        flush_link(&peer);
        SAME(sender == A ? shared->region : inbox, pattern, SIZE);
    }
    barrier(progress);
    for (int cable = 0; side == sender && cable < 2; cable++) {
        unsigned long share = bytes_sent(cable) - before[cable];
        CHECK(share > ROUNDS * SIZE / 8, "wrong: cable %d carried %lu bytes", cable, share);
    }
    if (side == A) {
        ucp_rkey_destroy(rkey);
    }
}

CASE(puts_use_both_cables, FENCED | PEER | EXTRA, "each cable carries a part of a long put")
{
    move_over_both(A);
}

CASE(gets_use_both_cables, FENCED | PEER | EXTRA, "and of a long get")
{
    move_over_both(B);
}

CASE(message_follows_put, FENCED | PEER, "a message does not pass a long put, even with no fence")
{
    ucp_rkey_h rkey = establish_on_two_cables();

    shell("tc qdisc add dev cable1 root tbf rate 200mbit burst 64k limit 20m");
    for (int n = 0; n < ROUNDS; n++) {
        if (side == B) {
            memset(shared->region, 0, SIZE);
        }
        barrier(progress);
        if (side == A) {
            post_put(&ops[0], rkey, 0, SIZE);
            send_message(&peer, n, 8);
            finish_ok(&ops[0], "put");
        } else {
            recv_message(n, 8);
            SAME(shared->region, pattern, SIZE);
        }
    }
    barrier(progress);
    if (side == A) {
        ucp_rkey_destroy(rkey);
    }
}
