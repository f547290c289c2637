/* What a context starts with. */
#include "support/harness.h"

static const char *const scripts[] = {
    "UCX_TLS=efa,srd,tcp,sm,self", "UCX_TLS=^efa",           "UCX_TLS=self,tcp,^sm",
    "UCX_NET_DEVICES=lo,a;b",      "UCX_RNDV_THRESH=-1",     "UCX_RNDV_THRESH=8kbytes",
    "UCX_ZCOPY_THRESH=-1",         "UCX_MAX_RNDV_RAILS=0",   "UCX_MAX_RNDV_RAILS=-1",
    "UCX_KEEPALIVE_INTERVAL=auto", "UCX_KEEPALIVE_INTERVAL=-1", "UCX_IB_GID_INDEX=-1",
    "UCX_RCACHE_ENABLE=maybe",     "UCX_TCP_AF_PRIO=",       "UCX_TCP_SNDBUF=-1",
    "UCX_LOG_LEVEL=",              "UCX_LOG_LEVEL=loud",     "UCX_WARN_UNUSED_ENV_VARS="};

static void start_with(int i)
{
    putenv(strdup(scripts[i]));
    CHECK(create_context() == UCS_OK && create_worker(&worker, &shared->address[A]) == UCS_OK,
          "wrong: no start with %s", scripts[i]);
}

CASE(job_scripts, SOLO | ONCE, "settings that UCX starts with are taken")
{
    run_apart(start_with, COUNT(scripts), scripts);
}

CASE(unknown_transport, SOLO | ONCE, "an unknown transport draws a warning that can be turned off")
{
    capture_output();
    setenv("UCX_TLS", "self,pigeon", 1);
    start_worker();
    stop_worker();
    setenv("UCX_TLS", "self,owl", 1);
    setenv("UCX_WARN_INVALID_CONFIG", "n", 1);
    start_worker();
    const char *log = captured_output();
    EXPECT(strstr(log, "pigeon") && !strstr(log, "owl"));
}

CASE(absent_transport, SOLO | ONCE, "a named transport or device that the host lacks draws a warning")
{
    capture_output();
    setenv("UCX_TLS", "rc,tcp,sm,ud:aux", 1);
    setenv("UCX_NET_DEVICES", "lo,nowhere0", 1);
    start_worker();
    const char *log = captured_output();
    EXPECT((strstr(log, "\"rc\"") || strstr(log, "'rc'")) && strstr(log, "nowhere0"));
    EXPECT(!strstr(log, "\"tcp\"") && !strstr(log, "\"sm\"") && !strstr(log, "aux"));
}

CASE(excluded_transport, SOLO | ONCE, "excluding a transport that the host lacks draws none")
{
    capture_output();
    setenv("UCX_TLS", "^rc,cuda", 1);
    start_worker();
    EXPECT(!*captured_output());
}

CASE(bare_contexts, SOLO | ONCE,
     "contexts need no feature, get names of their own, and warn of a newer interface")
{
    ucp_params_t none = {0};
    ucp_context_h made[2];
    ucp_context_attr_t attr[2] = {{.field_mask = UCP_ATTR_FIELD_NAME},
                                  {.field_mask = UCP_ATTR_FIELD_NAME}};

    capture_output();
    OK(ucp_init(&none, NULL, &made[0]));
    OK(ucp_init_version(99, 99, &context_params, NULL, &made[1]));
    for (int i = 0; i < 2; i++) {
        OK(ucp_context_query(made[i], &attr[i]));
        ucp_cleanup(made[i]);
    }
    EXPECT(strcmp(attr[0].name, attr[1].name));
    EXPECT(strstr(captured_output(), "99.99"));
}
