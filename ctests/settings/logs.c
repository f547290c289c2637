/* What the log says of a job that works. */
#include "support/harness.h"

/* The output of a side that exchanges messages and closes. */
static const char *output_with(const char *name, const char *value)
{
    setenv(name, value, 1);
    capture_output();
    exchange_all_sizes();
    barrier(progress);
    close_link(&peer, 0);
    return captured_output();
}

CASE(info, EXTRA, "at info, it says once what serves a kind of peer")
{
    const char *line = strstr(output_with("UCX_LOG_LEVEL", "info"), "serves peers on this host");

    EXPECT(line && !strstr(line + 1, "serves peers on this host"));
}

CASE(debug, EXTRA, "at debug, it tells an endpoint's life")
{
    const char *log = output_with("UCX_LOG_LEVEL", "debug");
    const char *events[] = {"made, to worker", "has a connection on", "closing", "gone"};

    for (int i = 0; i < COUNT(events); i++) {
        CHECK(strstr(log, events[i]), "wrong: no \"%s\" in the log", events[i]);
    }
}

CASE(proto_info, EXTRA, "UCX_PROTO_INFO gives the sizes that the settings choose")
{
    setenv("UCX_RNDV_THRESH", "4k", 1);
    const char *table = output_with("UCX_PROTO_INFO", "Y");

    EXPECT(strstr(table, " 0..4095  eager") && strstr(table, " 4096..inf  rendezvous"));
}
