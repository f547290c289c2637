/* Cancelling needs nothing from the peer. */
#include "support/harness.h"

CASE(cancel_matched_recv, 0, "a receive cancelled in flight completes or is cancelled")
{
    op_t op;

    establish();
    barrier(no_progress);
    if (side == A) {
        post_send(&op, &peer, 0, REGION);
        barrier(no_progress);
        barrier(no_progress);
        finish(&op, "send");
        return;
    }
    post_recv(&op, REGION);
    barrier(no_progress);
    ucp_worker_progress(worker); /* enough to match, too little to finish */
    NOTE("cancelling a receive that is %s", op.completions ? "complete" : "in progress");
    ucp_request_cancel(worker, op.request);
    barrier(no_progress);
    if (finish(&op, "cancelled receive") == UCS_ERR_CANCELED) {
        recv_message(0, REGION);
    } else {
        check_ok(op.status, "cancelled receive");
        check_message(&op, 0, REGION);
    }
}

static void cancel(op_t *op, const char *what)
{
    idle(0.2);
    if (!op->completions) {
        ucp_request_cancel(worker, op->request);
    }
    ucs_status_t status = finish(op, what);
    CHECK(status == UCS_OK || status == UCS_ERR_CANCELED, "wrong: %s: %s", what,
          ucs_status_string(status));
}

CASE(cancel_send, EXTRA, "a cancelled send ends whatever the peer does")
{
    establish();
    if (side == A) {
        post_send(&ops[0], &peer, 0, LARGE);
        cancel(&ops[0], "cancelled send");
    }
}

CASE(cancel_stream_recv, EXTRA, "a cancelled stream receive ends")
{
    size_t length;

    establish();
    if (side == A) {
        /* No callback: it has another signature, and polling is enough here. */
        ucp_request_param_t param = {0};
        void *request = ucp_stream_recv_nbx(peer.ep, inbox, SMALL, &length, &param);

        CHECK(UCS_PTR_IS_PTR(request), "wrong: stream receive returned without data");
        ucp_request_cancel(worker, request);
        WAIT(ucp_request_check_status(request) == UCS_ERR_CANCELED, progress,
             "cancelled stream receive");
        ucp_request_free(request);
    }
}

CASE(cancel_send_amid_data, EXTRA, "a send that is cancelled with data on its way is right or none")
{
    enum { SIZE = 1 << 20 };
    static uint8_t buffer[SIZE];

    establish();
    ping_pong(&peer, 0, SIZE);
    if (side == A) {
        tag_send(&ops[0], memcpy(buffer, pattern, SIZE), SIZE, 7);
    } else {
        ucp_tag_recv_info_t info;
        WAIT(ucp_tag_probe_nb(worker, 7, ALL_BITS, 0, &info), progress, "the offer");
        tag_recv(&ops[0], memset(inbox, 0, SIZE), SIZE, 7, ALL_BITS);
    }
    barrier(side == A ? progress : no_progress);
    /* The receiver has asked for the data, and reads none of it until the buffer is overwritten. */
    if (side == A) {
        idle(0.05);
        if (!ops[0].completions) {
            ucp_request_cancel(worker, ops[0].request);
        }
        finish_ok(&ops[0], "cancelled send");
        memset(buffer, 0xee, SIZE);
    }
    barrier(no_progress);
    if (side == B) {
        finish_ok(&ops[0], "receive");
        SAME(inbox, pattern, SIZE);
    }
    barrier(progress);
}
