/* The stand-in's controls, for cases that run under its fabric. Side A has edr0, and B has edr1. */
#ifndef CTESTS_VERBS_STANDIN_H
#define CTESTS_VERBS_STANDIN_H

#include "support/harness.h"

#include <dlfcn.h>

/* Sets one of a device's settings or counters, and returns what it was. */
static inline long set(const char *device, const char *name, long value)
{
    void *library = dlopen("libibverbs.so.1", RTLD_NOW);
    long (*control)(const char *, const char *, long) =
        library ? dlsym(library, "standin_control") : NULL;

    CHECK(control, "setup: it needs the stand-in: make test-standin");
    long before = control(device, name, value);
    CHECK(before >= 0, "setup: %s has no %s", device, name);
    return before;
}

static inline const char *own_device(void)
{
    return side == A ? "edr0" : "edr1";
}

/* A counter of this side's device, which then starts again. */
static inline long take(const char *name)
{
    return set(own_device(), name, 0);
}

/* Also with TCP on the loopback interface, if UCX_TLS allows that. */
static inline void use_own_device(void)
{
    setenv("UCX_NET_DEVICES", side == A ? "edr0:1,lo" : "edr1:1,lo", 1);
}

#endif
