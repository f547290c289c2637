/* Listeners behave as any socket server would. */
#include "support/harness.h"

static void any_ipv4(void)
{
    listen_ip = "0.0.0.0";
}

static void second_ipv4(void)
{
    listen_ip = "0.0.0.0";
    connect_ip = "127.0.0.2";
}

static void ipv6(void)
{
    struct sockaddr_storage storage;
    ucs_sock_addr_t address = socket_address(&storage, "::1", 0);
    int fd = socket(AF_INET6, SOCK_STREAM, 0);

    if (bind(fd, address.addr, address.addrlen)) {
        skip("no IPv6 on loopback");
    }
    close(fd);
    listen_ip = connect_ip = "::1";
}

static void any_ipv6(void)
{
    ipv6();
    listen_ip = "::";
}

static void dual_stack(void)
{
    any_ipv6();
    connect_ip = "127.0.0.1";
}

CASE_OF(on_any_ipv4, exchange_all_sizes, any_ipv4, CS | PEER | FENCED,
        "a listener on 0.0.0.0 works");
CASE_OF(on_second_ipv4, exchange_all_sizes, second_ipv4, CS | PEER | FENCED | EXTRA,
        "a listener on 0.0.0.0 is reached through 127.0.0.2");
CASE_OF(on_ipv6, exchange_all_sizes, ipv6, CS | PEER | EXTRA, "client and server work over ::1");
CASE_OF(on_any_ipv6, exchange_all_sizes, any_ipv6, CS | PEER | FENCED | EXTRA,
        "a listener on :: works");
CASE_OF(on_dual_stack, exchange_all_sizes, dual_stack, CS | PEER | FENCED | EXTRA,
        "a listener on :: takes IPv4 clients");

CASE(restart_on_same_port, CS | PEER | EXTRA,
     "a server that closed first can listen there again at once")
{
    for (int round = 0; round < 3; round++) {
        establish();
        if (side == B) {
            close_link(&peer, 0);
            stop_worker();
        }
        barrier(progress);
        if (side == A) {
            close_link(&peer, 0);
            stop_worker();
        }
    }
}

CASE(port_in_use, CS | PEER | ONCE | SOLO, "a taken port gives UCS_ERR_BUSY until it is free")
{
    start_worker();
    start_listener();
    ucp_listener_h first = listener;
    STATUS(try_listener(), UCS_ERR_BUSY);
    ucp_listener_destroy(first);
    start_listener();
}

CASE(outlive_listener, CS | PEER, "accepted endpoints do not need their listener")
{
    establish();
    if (side == B) {
        ucp_listener_destroy(listener);
        listener = NULL;
    }
    barrier(progress);
    ping_pong(&peer, 0, LARGE);
}

CASE(listener_leaves_request, CS | PEER | EXTRA,
     "destroying a listener fails its unanswered clients")
{
    start();
    if (side == A) {
        open_link(&peer);
        post_send(&ops[0], &peer, 0, LARGE);
        WAIT(peer.errors, progress, "error callback");
        EXPECT(finish(&ops[0], "send") != UCS_OK);
    } else {
        WAIT(incoming, progress, "connection request");
        ucp_listener_destroy(listener);
        listener = NULL;
    }
}

static ucp_ep_params_t client_params(struct sockaddr_storage *storage)
{
    ucp_ep_params_t params = link_params(&peer);

    params.field_mask |= UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = socket_address(storage, connect_ip, shared->port);
    return params;
}

static void accept_request(ucp_conn_request_h request, UNUSED void *arg)
{
    ucp_ep_params_t params = link_params(&peer);

    params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = request;
    OK(ucp_ep_create(worker, &params, &peer.ep));
}

CASE(client_id, CS | PEER, "a request shows the client's id and address")
{
    const uint64_t id = 0xfeedface12345678;
    struct sockaddr_storage storage;

    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID;
    worker_params.client_id = side == A ? id : 1;
    start();
    if (side == A) {
        ucp_ep_params_t params = client_params(&storage);
        params.flags |= UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
        OK(ucp_ep_create(worker, &params, &peer.ep));
    } else {
        ucp_conn_request_h request = next_connection();
        ucp_conn_request_attr_t attr = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                                      UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};

        OK(ucp_conn_request_query(request, &attr));
        EQUAL(attr.client_id, id);
        EXPECT(port_of(&attr.client_address) != 0);
        socket_address(&storage, "127.0.0.1", port_of(&attr.client_address));
        SAME(&attr.client_address, &storage, offsetof(struct sockaddr_in, sin_zero));
        accept_request(request, NULL);
    }
    ping_pong(&peer, 0, SMALL);
}

CASE(endpoint_addresses, CS | PEER, "each end's local address is the other's remote one")
{
    ucp_ep_attr_t attr = {.field_mask =
                              UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};

    establish();
    OK(ucp_ep_query(peer.ep, &attr));
    EQUAL(attr.local_sockaddr.ss_family, AF_INET);
    EQUAL(attr.remote_sockaddr.ss_family, AF_INET);
    EQUAL(port_of(side == A ? &attr.remote_sockaddr : &attr.local_sockaddr), shared->port);
    if (side == A) {
        shared->count = port_of(&attr.local_sockaddr);
    }
    barrier(progress);
    EQUAL(port_of(side == A ? &attr.local_sockaddr : &attr.remote_sockaddr), shared->count);
}

CASE(chosen_local_address, CS | PEER | EXTRA, "a client connects from the address it names")
{
    struct sockaddr_storage remote, local;
    ucs_sock_addr_t source = socket_address(&local, "127.0.0.3", 0);
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};

    start();
    if (side == A) {
        ucp_ep_params_t params = client_params(&remote);
        params.field_mask |= UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR;
        params.local_sockaddr = source;
        OK(ucp_ep_create(worker, &params, &peer.ep));
    } else {
        open_link(&peer);
    }
    ping_pong(&peer, 0, SMALL);
    if (side == B) {
        OK(ucp_ep_query(peer.ep, &attr));
        socket_address(&local, "127.0.0.3", port_of(&attr.remote_sockaddr));
        SAME(&attr.remote_sockaddr, &local, offsetof(struct sockaddr_in, sin_zero));
    }
}

static void take_endpoint(ucp_ep_h ep, void *link)
{
    ((link_t *)link)->ep = ep;
}

static void connect_with(ucp_listener_params_t params)
{
    struct sockaddr_storage storage;
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};

    start_worker();
    if (side == B) {
        params.field_mask |= UCP_LISTENER_PARAM_FIELD_SOCK_ADDR;
        params.sockaddr = socket_address(&storage, listen_ip, 0);
        OK(ucp_listener_create(worker, &params, &listener));
        OK(ucp_listener_query(listener, &attr));
        shared->port = port_of(&attr.sockaddr);
    }
    barrier(no_progress);
    if (side == A) {
        open_link(&peer);
    }
}

static void serve_with(ucp_listener_params_t params)
{
    connect_with(params);
    WAIT(peer.ep, progress, "accepted endpoint");
    ping_pong(&peer, 0, LARGE);
}

CASE(accept_handler, CS, "the older handler is given a working endpoint")
{
    serve_with((ucp_listener_params_t){.field_mask = UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
                                       .accept_handler = {take_endpoint, &peer}});
}

CASE(accept_in_callback, CS | PEER, "the connection handler may create the endpoint")
{
    serve_with((ucp_listener_params_t){.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                       .conn_handler = {accept_request, NULL}});
}

static void accept_and_leave(ucp_conn_request_h request, void *op)
{
    accept_request(request, NULL);
    post_close(op, &peer, UCP_EP_CLOSE_FLAG_FORCE);
    ucp_listener_destroy(listener);
    listener = NULL;
}

CASE(close_in_connection_handler, CS | PEER | EXTRA,
     "the connection handler may close its endpoint and destroy its listener")
{
    connect_with((ucp_listener_params_t){.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                         .conn_handler = {accept_and_leave, &ops[0]}});
    if (side == A) {
        WAIT(peer.errors, progress, "error callback");
    } else {
        finish(&ops[0], "close(FORCE)");
    }
}

CASE(accept_on_other_worker, CS | PEER, "a request may be accepted by a worker that did not listen")
{
    start();
    if (side == B) {
        ucp_conn_request_h request = next_connection();
        second_worker = worker;
        OK(create_worker(&worker, &shared->address[B]));
        rx_worker = worker;
        accept_request(request, NULL);
    } else {
        open_link(&peer);
    }
    ping_pong(&peer, 0, SMALL);
    ping_pong(&peer, 2, LARGE);
}

CASE(server_speaks_first, CS | PEER, "the server may send before the client has")
{
    start();
    open_link(&peer);
    if (side == B) {
        send_message(&peer, 0, LARGE);
    } else {
        recv_message(0, LARGE);
    }
}

CASE(send_before_accept, CS | PEER, "sends wait for the accept, and a rejected client's never show")
{
    enum { SENDS = 100 };

    start();
    if (side == A) {
        open_link(&peer);
        post_send(&ops[0], &peer, 999, SMALL);
        WAIT(peer.errors, progress, "rejection");
        finish(&ops[0], "rejected send");
        close_link(&peer, UCP_EP_CLOSE_FLAG_FORCE);
        open_link(&peer);
        for (int n = 0; n < SENDS; n++) {
            post_send(&ops[n], &peer, n, SMALL);
        }
        EQUAL(finish_all(SENDS, "sends"), 0);
    } else {
        OK(ucp_listener_reject(listener, next_connection()));
        WAIT(incoming, progress, "second request");
        idle(0.1);
        EXPECT(!ucp_tag_probe_nb(worker, 0, 0, 0, &ops[0].info));
        open_link(&peer);
        recv_messages(SENDS, SMALL);
    }
}

CASE(client_leaves_before_accept, CS | PEER | EXTRA,
     "accepting a client that has gone gives an error")
{
    start();
    if (side == A) {
        open_link(&peer);
        barrier(progress);
        close_link(&peer, UCP_EP_CLOSE_FLAG_FORCE);
        barrier(progress);
        return;
    }
    WAIT(incoming, progress, "connection request");
    barrier(progress);
    barrier(progress);
    idle(0.1);
    if (try_link(&peer) == UCS_OK) {
        WAIT(peer.errors, progress, "error callback");
    }
}

CASE(remote_close_is_reported, CS | PEER, "the end that stays open gets UCS_ERR_CONNECTION_RESET")
{
    establish();
    if (side == A) {
        OK(close_link(&peer, 0));
    } else {
        WAIT(peer.errors, progress, "error callback");
        STATUS(peer.error, UCS_ERR_CONNECTION_RESET);
        close_link(&peer, UCP_EP_CLOSE_FLAG_FORCE);
    }
}

CASE_OF(sleeping_server, exchange_all_sizes, NULL, CS | PEER | WAKEUP,
        "a sleeping server is woken by a request");

CASE(many_clients, CS | PEER, "each client's stream reaches its own server endpoint")
{
    static link_t links[32];
    bool seen[COUNT(links)] = {false};

    use_stream();
    start();
    for (int i = 0; i < COUNT(links); i++) {
        open_link(&links[i]);
    }
    for (int i = 0; side == A && i < COUNT(links); i++) {
        OK(complete(ucp_stream_send_nbx(links[i].ep, &i, sizeof(i), PARAM({0}))));
        rx_link = &links[i];
        recv_message(i, SMALL);
    }
    for (int served = 0; side == B && served < COUNT(links); served++) {
        ucp_stream_poll_ep_t ready;
        size_t length;
        int n = -1;

        WAIT(ucp_stream_worker_poll(worker, &ready, 1, 0) == 1, progress, "a client's number");
        OK(complete(ucp_stream_recv_nbx(
            ready.ep, &n, sizeof(n), &length,
            PARAM(with_flags((ucp_request_param_t){0}, UCP_STREAM_RECV_FLAG_WAITALL)))));
        EXPECT(n >= 0 && n < COUNT(links) && !seen[n]);
        seen[n] = true;
        send_message(&(link_t){.ep = ready.ep}, n, SMALL);
    }
    barrier(progress);
    for (int i = 0; i < COUNT(links); i++) {
        post_close(&ops[i], &links[i], 0);
    }
    finish_all(COUNT(links), "closes");
}

static void allow_all(void)
{
    setenv("UCX_TLS", "sm,self,tcp", 1);
}

static unsigned long loopback_bytes(void)
{
    FILE *file = fopen("/sys/class/net/lo/statistics/tx_bytes", "r");
    unsigned long bytes;

    CHECK(file && fscanf(file, "%lu", &bytes) == 1, "setup: cannot read loopback's counters");
    fclose(file);
    return bytes;
}

static void leave_the_socket(void)
{
    establish();
    unsigned long before = loopback_bytes();
    for (int n = 0; n < 500; n++) {
        ping_pong(&peer, n, n % 100 ? SMALL : LARGE);
    }
    CHECK(loopback_bytes() - before < 100 * SMALL, "wrong: %lu bytes went through TCP",
          loopback_bytes() - before);
    EXPECT(uses_transport(peer.ep, "posix") || uses_transport(peer.ep, "sysv"));
}

CASE_OF(moves_to_shared_memory, leave_the_socket, allow_all, CS | PEER | FENCED | ONCE | EXTRA,
        "two ends on one host leave the socket that they met on");

/* Takes the client's hello to the listener, and hangs up on the client alone. */
static void relay_hello_and_hang_up(void)
{
    struct sockaddr_storage near, far;
    ucp_ep_params_t params = client_params(&far);
    ucs_sock_addr_t server = params.sockaddr;
    int relay = socket(AF_INET, SOCK_STREAM, 0), onward = socket(AF_INET, SOCK_STREAM, 0), client;
    char hello[256];
    ssize_t length;

    params.sockaddr = socket_address(&near, connect_ip, 0);
    SYS(bind(relay, params.sockaddr.addr, params.sockaddr.addrlen));
    SYS(getsockname(relay, (void *)&near, &params.sockaddr.addrlen));
    SYS(listen(relay, 1));
    OK(ucp_ep_create(worker, &params, &peer.ep));
    SYS(client = accept(relay, NULL, NULL));
    WAIT((length = recv(client, hello, sizeof(hello), MSG_DONTWAIT)) > 0, progress, "hello");
    SYS(connect(onward, server.addr, server.addrlen));
    SYS(write(onward, hello, length));
    close(client);
}

static void outlive_the_socket(void)
{
    start();
    if (side == A) {
        relay_hello_and_hang_up();
        WAIT(peer.errors, progress, "error callback");
    }
    barrier(progress);
    if (side == B) {
        open_link(&peer);
        send_message(&peer, 0, SMALL);
        OK(close_link(&peer, 0));
    }
    barrier(no_progress);
    if (side == A) {
        recv_message(0, SMALL);
    }
}

CASE_OF(socket_breaks_before_welcome, outlive_the_socket, allow_all, CS | PEER | ONCE | EXTRA,
        "a server's successful close delivers, even to a client that never got its welcome");
