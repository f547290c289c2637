/* Gathering and flow control never strand a message, and never hoard them. */
#include "support/harness.h"

static const size_t sizes[] = {8, SMALL, 16384, 1 << 18};
static const int bursts[] = {1, 2, 3, 50};

/* A tells B how many of its sends are complete, and makes no call until B has them. */
static void deliver_burst(int count, size_t size, bool await_all)
{
    barrier(progress);
    if (side == A) {
        int done = 0;

        for (int n = 0; n < count; n++) {
            post_send(&ops[n], &peer, n, size);
        }
        if (await_all) {
            barrier(no_progress);
            WAIT(!unfinished(count), progress, "sends");
        } else {
            while (done < count && ops[done].completions) {
                done++;
            }
            shared->count = done;
            barrier(no_progress);
        }
        barrier(no_progress);
        EQUAL(finish_all(count, "sends"), 0);
        return;
    }
    barrier(no_progress);
    int promised = await_all ? count : shared->count;
    recv_messages(promised, size);
    barrier(no_progress);
    for (int n = promised; n < count; n++) {
        recv_message(n, size);
    }
}

CASE(complete_means_sent, PEER | ALSO_CS,
     "a send reported complete reaches the peer with no further call")
{
    establish();
    for (int i = 0; i < COUNT(sizes); i++) {
        for (int j = 0; j < COUNT(bursts); j++) {
            deliver_burst(bursts[j], sizes[i], false);
            deliver_burst(bursts[j], sizes[i], true);
        }
    }
}

CASE_OF(complete_means_sent_am, complete_means_sent, use_am, PEER,
        "complete_means_sent with active messages");
CASE_OF(complete_means_sent_stream, complete_means_sent, use_stream, PEER,
        "complete_means_sent with a stream");

CASE(bursts_arrive_whole, PEER | EXTRA, "each byte of a burst arrives, at sizes up to a page")
{
    establish();
    for (size_t size = 8; size <= 4096; size += size / 3) {
        deliver_burst(100, size, false);
    }
}

CASE(first_send_complete, PEER | EXTRA, "complete_means_sent for an endpoint's first sends")
{
    connect_pair();
    deliver_burst(3, 8, false);
}

CASE(lone_send_leaves, PEER | ALSO_CS,
     "a lone small send needs no further call, even just after a burst")
{
    establish();
    for (int round = 0; round < 12; round++) {
        if (round % 3 == 2) {
            deliver_burst(500, 8, true);
        }
        idle(0.002);
        barrier(progress);
        if (side == A) {
            post_send(&ops[0], &peer, round, round % 2 ? 8 : SMALL);
            barrier(no_progress);
            finish_ok(&ops[0], "send");
        } else {
            recv_message(round, round % 2 ? 8 : SMALL);
            barrier(no_progress);
        }
    }
}

CASE_OF(lone_send_leaves_am, lone_send_leaves, use_am, PEER | EXTRA,
        "lone_send_leaves with active messages");

/* A keeps a window of sends open for a second, while B calls turn(). */
static void outrun(void (*turn)(void), const int *received)
{
    enum { WINDOW = 64, SIZE = 4096, MOST = 1 << 17, LIMIT = 128 << 20 };
    int sent = 0;

    establish();
    size_t before = resident_bytes();
    for (double end = now() + 1; side == A && sent < MOST && now() < end;) {
        op_t *op = &ops[sent % WINDOW];

        if (sent >= WINDOW && !op->completions) {
            progress();
            continue;
        }
        if (sent >= WINDOW) {
            finish_ok(op, "send");
        }
        post_send(op, &peer, sent++, SIZE);
        shared->count = sent;
    }
    barrier(side == A ? progress : turn);
    size_t after = resident_bytes();
    CHECK(after < before + LIMIT, "leak: side %c grew by %zu MiB over %d sends", "AB"[side],
          (after - before) >> 20, shared->count);
    if (side == A) {
        EQUAL(finish_all(WINDOW, "sends"), 0);
    }
    for (int n = *received; side == B && n < shared->count; n++) {
        recv_message(n, SIZE);
    }
}

static int received;

static void receive_slowly(void)
{
    usleep(100);
    ucp_worker_progress(worker);
    if (received < shared->count - 100) {
        recv_message(received++, 4096);
    }
}

CASE(outrun_absent_receiver, PEER, "memory is bounded while the receiver does not progress")
{
    outrun(no_progress, &received);
}

CASE(outrun_slow_receiver, PEER | EXTRA, "memory is bounded while the receiver is merely slow")
{
    outrun(receive_slowly, &received);
}

CASE(last_message_first, PEER, "flow control lets a receiver wait for the last of many messages")
{
    enum { SENDS = 20000, SIZE = 8192 };
    op_t last;

    establish();
    if (side == A) {
        for (int n = 0; n <= SENDS; n++) {
            post_send(&ops[n], &peer, n, SIZE);
        }
        EQUAL(finish_all(SENDS + 1, "sends"), 0);
    } else {
        tag_recv(&last, inbox, SIZE, SENDS, ALL_BITS);
        finish_ok(&last, "receive of the last message");
        check_message(&last, SENDS, SIZE);
        recv_messages(SENDS, SIZE);
    }
}
