/*
 * Many long messages between two ranks that both poll. On one host the receiver then changes
 * between cross-memory attach and the sender's bounce buffer, whatever the sender does next.
 */
#include "support/harness.h"

enum { ROUNDS = 120, LONGEST = 700 << 10 };

static uint8_t outgoing[LONGEST];

static void spin(void)
{
    ucp_worker_progress(worker);
}

static void exchange(void (*after_send)(op_t *send, int n))
{
    op_t send, recv;

    establish();
    for (int n = 0; n < ROUNDS; n++) {
        size_t size = LONGEST - n * 1237;

        memcpy(outgoing, payload(n + side), size);
        tag_recv(&recv, inbox, size, 0, 0);
        barrier(progress);
        tag_send(&send, outgoing, size, 0);
        after_send(&send, n);
        WAIT(send.completions, spin, "send");
        memset(outgoing, 0, size);
        WAIT(recv.completions, spin, "receive");
        finish_ok(&send, "send");
        finish_ok(&recv, "receive");
        SAME(inbox, payload(n + !side), size);
    }
}

static void poll_briefly(int n)
{
    for (int i = 0; i < n % 8; i++) {
        spin();
    }
}

static void leave(op_t *send, int n)
{
    (void)send;
    poll_briefly(n);
    if (side == A && n % 3 == 0) {
        usleep(300);
    }
}

CASE(sender_leaves, PEER, "long messages arrive intact though their sender stops polling midway")
{
    exchange(leave);
}

static void take_back(op_t *send, int n)
{
    poll_briefly(n);
    if (side == A && n % 3 == 0 && !send->completions) {
        ucp_request_cancel(worker, send->request);
    }
}

CASE(sender_cancels, PEER, "and though it takes its buffer back midway and overwrites it")
{
    exchange(take_back);
}
