/* Arm once, and then make progress whenever the event fd is readable, as UCXX and Dask do. */
#include "support/harness.h"

static struct pollfd event = {.events = POLLIN};

static void arm(void)
{
    OK(ucp_worker_get_efd(worker, &event.fd));
    WAIT(ucp_worker_arm(worker) == UCS_OK, progress, "ucp_worker_arm");
}

static void drain(void)
{
    while (ucp_worker_progress(worker)) {
    }
}

static void sleep_until_done(op_t *op, int n)
{
    for (drain(); !op->completions; drain()) {
        CHECK(poll(&event, 1, patience * 1000) == 1, "hang: no wakeup on side %c for message %d",
              "AB"[side], n);
    }
    finish_ok(op, "an operation");
}

static void exchange_asleep(void)
{
    static const size_t sizes[] = {8, 8, SMALL, 100000, LARGE, 8};

    for (int n = 0; n < 4 * COUNT(sizes); n++) {
        size_t size = sizes[n / 2 % COUNT(sizes)];

        if (n % 2 == side) {
            usleep(n < 2 * COUNT(sizes) ? 20000 : 0); /* at first, let the receiver fall asleep */
            post_send(&ops[0], &peer, n, size);
            sleep_until_done(&ops[0], n);
        } else {
            post_recv(&ops[0], size);
            sleep_until_done(&ops[0], n);
            check_message(&ops[0], n, size);
        }
    }
}

CASE(keeps_waking, WAKEUP | PEER | ALSO_CS, "an event fd that was armed once keeps waking")
{
    establish();
    arm();
    barrier(no_progress);
    exchange_asleep();
    barrier(progress);
}

CASE_OF(keeps_waking_am, keeps_waking, use_am, WAKEUP, "keeps_waking with active messages");
CASE_OF(keeps_waking_stream, keeps_waking, use_stream, WAKEUP, "keeps_waking with a stream");

CASE(armed_before_connecting, WAKEUP, "so it does for a peer that came after the arm")
{
    start();
    arm();
    barrier(no_progress);
    open_link(&peer);
    exchange_asleep();
}

CASE(quiet_after_traffic, WAKEUP | PEER | ALSO_CS | EXTRA,
     "once traffic has ended it is silent, and wakes again for the next")
{
    establish();
    arm();
    barrier(no_progress);
    for (int round = 0; round < 2; round++) {
        int wakeups = 0;

        exchange_asleep();
        barrier(drain);
        for (double end = now() + 0.5; now() < end; drain()) {
            wakeups += poll(&event, 1, 100);
            /* It stays readable for 20 us, which a quick loop would count many times. */
            usleep(30);
        }
        CHECK(wakeups < 20, "wrong: %d wakeups in half an idle second", wakeups);
        barrier(no_progress);
    }
}
