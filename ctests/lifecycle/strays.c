/* Connections that never become clients, and clients of another release. */
#include "support/harness.h"

#include <regex.h>

/* The port of B's listener, or else the one that B's worker listens on. */
static uint16_t own_port(void)
{
    for (int fd = 0; !has(CS) && fd < 256; fd++) {
        struct sockaddr_storage address;
        int listens;

        if (!getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)}) &&
            listens && !getsockname(fd, (void *)&address, &(socklen_t){sizeof(address)}) &&
            address.ss_family == AF_INET) {
            return port_of(&address);
        }
    }
    CHECK(has(CS), "setup: the worker listens on no IPv4 port");
    return shared->port;
}

static void start_over_tcp(void)
{
    only_over("tcp,self");
    start();
    if (side == B) {
        shared->port = own_port();
    }
    barrier(no_progress);
}

static int connect_to_b(void)
{
    struct sockaddr_storage storage;
    ucs_sock_addr_t address = socket_address(&storage, connect_ip, shared->port);
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    SYS(fd);
    /* B may drop a stray before its connect has returned. */
    CHECK(!connect(fd, address.addr, address.addrlen) || errno == ECONNRESET, "setup: connect: %s",
          strerror(errno));
    return fd;
}

CASE(many_strays, FENCED | ONCE | PEER | ALSO_CS | EXTRA,
     "2,000 mute connections under `ulimit -n 1024` leave room for the program and for a client")
{
    enum { STRAYS = 2000, LIMIT = 1024, LEFT_FOR_PROGRAM = LIMIT / 4 };

    set_fd_limit(side == A ? MAX_FD : LIMIT);
    start_over_tcp();
    for (int i = 0; side == A && i < STRAYS; i++) {
        int fd = connect_to_b();

        /* Half of them say the first byte of a hello. */
        send(fd, "r", i % 2, MSG_NOSIGNAL);
    }
    barrier(progress);
    idle(0.3);
    CHECK(side == A || count_fds() <= LIMIT - LEFT_FOR_PROGRAM,
          "leak: strays brought the process to %d descriptors", count_fds());
    barrier(progress);
    open_link(&peer);
    ping_pong(&peer, 0, LARGE);
    barrier(progress);
}

/* Format 1: a magic, the version, the whole length, the body's FNV-1a checksum, and the body. */
static size_t seal_version_1(uint8_t *out, const char *magic, size_t body_size)
{
    enum { HEAD = 10 };
    uint32_t sum = 0x811c9dc5;

    for (size_t i = 0; i < body_size; i++) {
        sum = (sum ^ (out[HEAD + i] = i == 0)) * 0x01000193;
    }
    memcpy(out, magic, 3);
    out[3] = 1;
    for (int i = 0; i < 2; i++) {
        out[4 + i] = (HEAD + body_size) >> 8 * i;
    }
    for (int i = 0; i < 4; i++) {
        out[6 + i] = sum >> 8 * i;
    }
    return HEAD + body_size;
}

static bool names_both_versions(int ours)
{
    char both_text[64];
    regex_t both;

    snprintf(both_text, sizeof(both_text), "version 1\\>.*version %d\\>", ours);
    EQUAL(regcomp(&both, both_text, REG_EXTENDED | REG_NEWLINE), 0);
    bool found = !regexec(&both, captured_output(), 0, NULL, 0);
    regfree(&both);
    return found;
}

CASE(older_hello, FENCED | ONCE | PEER | ALSO_CS | EXTRA,
     "a hello of format 1 is refused with a message that names both versions")
{
    capture_output();
    start_over_tcp();
    if (side == A) {
        int fd = connect_to_b();

        SYS(send(fd, inbox, seal_version_1(inbox, "rxH", 38), MSG_NOSIGNAL));
        alarm(PATIENCE_S);
        doing("waiting to be hung up on");
        while (read(fd, inbox, SMALL) > 0) {
        }
        alarm(ALARM_S);
        close(fd);
    }
    barrier(progress);
    CHECK(side == A || names_both_versions(4), "wrong: the log has \"%s\"", captured_output());
    EQUAL(incoming, 0);
    barrier(no_progress);
    open_link(&peer);
    ping_pong(&peer, 0, SMALL);
    barrier(progress);
}

CASE(older_address, SOLO | ONCE | FENCED | EXTRA,
     "an address of format 1 is refused with a message that names both versions")
{
    capture_output();
    start_worker();
    seal_version_1(inbox, "rxA", 40);
    EXPECT(create_ep(&peer, inbox) != UCS_OK);
    peer.ep = NULL;
    CHECK(names_both_versions(3), "wrong: the log has \"%s\"", captured_output());
}
