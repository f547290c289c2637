/* What UCP's operations ask of a device: the table in docs/verbs.md. The cases run one at a time. */
#include "standin.h"

enum { EAGER = 8 << 10, MEDIUM = 256 << 10 };

static _Thread_local long allocations;

void *__libc_malloc(size_t size);

void *malloc(size_t size)
{
    allocations++;
    return __libc_malloc(size);
}

static ucp_rkey_h rkey;
static uint8_t *buffer;
static ucp_mem_h handle;
static int warm_ups;

/* No cache can hide a registration, and no probe adds a request. */
static void set_up(void)
{
    static const char *const counters[] = {"posts", "sends",        "completions",
                                           "registrations", "lent_bytes", "inline_bytes"};

    use_own_device();
    setenv("UCX_KEEPALIVE_INTERVAL", "inf", 1);
    setenv("UCX_RCACHE_ENABLE", "n", 1);
    rkey = establish_rma();
    buffer = memcpy(malloc(MEDIUM), pattern, MEDIUM);
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = buffer,
                                   .length = MEDIUM};
    OK(ucp_mem_map(context, &params, &handle));
    ping_pong(&peer, 0, EAGER);
    for (int i = 1; i <= warm_ups; i++) {
        ping_pong(&peer, i, 8);
    }
    flush_link(&peer);
    barrier(progress);
    idle(0.05);
    for (int i = 0; i < COUNT(counters); i++) {
        take(counters[i]);
    }
    barrier(no_progress);
}

static void tear_down(void)
{
    barrier(progress);
    if (rkey) {
        ucp_rkey_destroy(rkey);
    }
    OK(ucp_mem_unmap(context, handle));
    free(buffer);
}

static ucp_request_param_t with_handle(ucp_request_param_t param)
{
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    param.memh = handle;
    return param;
}

/* The message is received with a handle, into a buffer that held other bytes. */
static void transfer(size_t size)
{
    if (side == A) {
        posted(&ops[0], ucp_tag_send_nbx(peer.ep, buffer, size, 7, PARAM(with_handle(begin(&ops[0])))));
    } else {
        posted(&ops[0], ucp_tag_recv_nbx(worker, memset(buffer, 0, size), size, 7, ALL_BITS,
                                         PARAM(with_handle(begin_recv(&ops[0])))));
    }
    finish_ok(&ops[0], "a message");
    SAME(buffer, pattern, size);
}

static void expect_cheap_short_messages(void)
{
    enum { EACH = 8 };
    const ucp_request_param_t plain = {0};

    if (side == A) {
        long before = allocations;

        for (int i = 0; i < EACH; i++) {
            EXPECT(!ucp_tag_send_nbx(peer.ep, pattern, 8, 7, &plain));
        }
        EQUAL(allocations, before);
        EQUAL(take("posts"), EACH);
        EQUAL(take("inline_bytes"), EACH * (16 + 8));
    }
    barrier(no_progress);
    for (int i = 0; side == B && i < EACH; i++) {
        tag_recv(&ops[0], inbox, 8, 7, ALL_BITS);
        finish_ok(&ops[0], "receive");
        SAME(inbox, pattern, 8);
    }
    tear_down();
}

CASE(short_message, 0, "a short message is one inline post, with no request and no allocation")
{
    set_up();
    expect_cheap_short_messages();
}

CASE(short_message_beside_tcp, 0, "so it is on a lane that keeps its frames for a move to TCP")
{
    setenv("UCX_TLS", "rc,tcp", 1);
    warm_ups = 100;
    set_up();
    expect_cheap_short_messages();
}

CASE(registered_message, 0, "8 KiB with a memory handle are one send, straight from the buffer")
{
    set_up();
    transfer(EAGER);
    if (side == A) {
        EQUAL(take("sends"), 1);
        EQUAL(take("lent_bytes"), EAGER);
    }
    tear_down();
}

CASE(handles_spare_registration, 0, "a rendezvous, put or get with a memory handle registers nothing")
{
    set_up();
    transfer(MEDIUM);
    if (side == A) {
        posted(&ops[0], ucp_put_nbx(peer.ep, buffer, MEDIUM, shared->remote, rkey,
                                    PARAM(with_handle(begin(&ops[0])))));
        finish_ok(&ops[0], "put");
        posted(&ops[0], ucp_get_nbx(peer.ep, memset(buffer, 0, MEDIUM), MEDIUM, shared->remote, rkey,
                                    PARAM(with_handle(begin(&ops[0])))));
        finish_ok(&ops[0], "get");
        SAME(buffer, pattern, MEDIUM);
    }
    barrier(progress);
    EQUAL(take("registrations"), 0);
    EXPECT(take("sends") <= 1);
    tear_down();
}

CASE(copied_put, 0, "a put of up to 8 KiB with no handle completes within its call")
{
    set_up();
    if (side == A) {
        EXPECT(!ucp_put_nbx(peer.ep, pattern + 1, EAGER, shared->remote, rkey, &(ucp_request_param_t){0}));
        EQUAL(take("posts"), 1);
        flush_link(&peer);
        SAME(shared->region, pattern + 1, EAGER);
    }
    tear_down();
}

CASE(batches, 0, "puts or gets with MULTI_SEND share one post and one completion for each 32")
{
    enum { OPS = 70, PIECE = 64 };

    set_up();
    for (int gets = 0; side == A && gets < 2; gets++) {
        for (int i = 0; i < OPS; i++) {
            ucp_request_param_t param = begin(&ops[i]);
            size_t offset = i * PIECE;

            param.op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND;
            posted(&ops[i],
                   gets ? ucp_get_nbx(peer.ep, inbox + offset, PIECE, shared->remote + offset, rkey, &param)
                        : ucp_put_nbx(peer.ep, pattern + offset, PIECE, shared->remote + offset, rkey, &param));
        }
        EQUAL(finish_all(OPS, "a batch"), 0);
        EQUAL(take("posts"), 3);
        EQUAL(take("completions"), 3);
        SAME(gets ? inbox : shared->region, pattern, OPS * PIECE);
    }
    tear_down();
}
