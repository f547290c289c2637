/* Receives that fall behind their messages, which may then still be in the transport. */
#include "support/harness.h"

enum { MESSAGES = 20000, ODD_ONE = 1 << 20 };

static size_t size_of(int n)
{
    return n % 1000 < 900 ? (size_t)n % 9 : (size_t)n % 300;
}

static ucp_tag_t tag_of(int n)
{
    return n % 501 == 500 ? (ucp_tag_t)ODD_ONE + n : (ucp_tag_t)n;
}

static void receive_one(int n)
{
    size_t size = size_of(n), room = n % 97 == 0 && size ? size - 1 : size;
    ucp_tag_t mask = n % 3 || tag_of(n) >= ODD_ONE ? ALL_BITS : ODD_ONE;
    op_t op;

    inbox[room] = 0xee;
    tag_recv(&op, inbox, room, tag_of(n), mask);
    STATUS(finish(&op, "receive"), room < size ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK);
    EQUAL(inbox[room], 0xee);
    if (room == size) {
        EQUAL(op.info.sender_tag, tag_of(n));
        EQUAL(op.info.length, size);
        SAME(inbox, payload(n), size);
    }
}

CASE(late_receives, ANYWHERE, "a backlog is matched in order, past other tags and short buffers")
{
    connect_pair();
    for (int n = 0; ON_A && n < MESSAGES; n++) {
        tag_send(&ops[n], payload(n), size_of(n), tag_of(n));
    }
    barrier(no_progress);
    for (int n = 0; ON_B && n < MESSAGES; n++) {
        if (tag_of(n) < ODD_ONE) {
            receive_one(n);
        }
        if (n >= 100 && tag_of(n - 100) >= ODD_ONE) {
            receive_one(n - 100);
        }
    }
    if (ON_A) {
        EQUAL(finish_all(MESSAGES, "sends"), 0);
    }
}

CASE(earlier_receive_first, 0, "a backlog does not let a receive overtake an earlier one")
{
    establish();
    barrier(no_progress);
    for (int n = 0; ON_A && n < 40; n++) {
        tag_send(&ops[n], payload(n), 8, n);
    }
    if (ON_A) {
        finish_all(40, "sends");
    }
    barrier(no_progress);
    for (int n = 0; ON_B && n < 40; n += 4) {
        ucp_dt_iov_t halves[] = {{inbox, 4}, {inbox + 4, 4}};
        ucp_request_param_t param = with_datatype(begin_recv(&ops[0]), ucp_dt_make_iov());

        posted(&ops[0], ucp_tag_recv_nbx(worker, halves, 2, 0, 0, &param));
        tag_recv(&ops[1], inbox + 8, 8, 0, 0);
        finish_all(2, "receives");
        for (int i = 2; i < 4; i++) {
            tag_recv(&ops[i], inbox + 8 * i, 8, 0, 0);
            finish_ok(&ops[i], "receive");
        }
        for (int i = 0; i < 4; i++) {
            SAME(inbox + 8 * i, payload(n + i), 8);
        }
    }
}

CASE(answer_gives_request, 0, "with no unexpected message seen, a receive returns a request")
{
    establish();
    barrier(no_progress);
    for (int n = 0; n < 100; n++) {
        op_t op;

        if (ON_A) {
            send_message(&peer, n, 8);
        }
        barrier(no_progress);
        if (ON_B) {
            post_recv(&op, 8);
            EXPECT(op.request && !op.completions);
            finish_ok(&op, "receive");
        }
        barrier(no_progress);
    }
}
