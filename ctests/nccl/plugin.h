/* NCCL's side of the net plugin interface: one set of calls over versions 6 to 12. */
#ifndef CTESTS_NCCL_PLUGIN_H
#define CTESTS_NCCL_PLUGIN_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define OUR_PLUGIN "libnccl-net-rucx.so"

enum { OLDEST = 6, NEWEST = 12, HANDLE_SIZE = 128, MAX_GROUP = 8, MAX_DEPTH = 32 };
enum { SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5, REMOTE_ERROR = 6 };
enum { HOST_MEMORY = 1, CUDA_MEMORY = 2, DMA_BUF = 4 };
enum { LOG_WARN = 2 };

typedef void logger_t(int level, unsigned long flags, const char *file, int line,
                      const char *format, ...);

/* Every version's table is the start of this one. An untyped slot's signature varies. */
typedef struct {
    const char *name;
    void *init;
    int (*devices)(int *count);
    int (*getProperties)(int device, void *properties);
    void *listen, *connect, *accept, *regMr, *regMrDmaBuf;
    int (*deregMr)(void *comm, void *memory);
    void *isend, *irecv;
    int (*iflush)(void *comm, int n, void **data, int *sizes, void **memories, void **request);
    int (*test)(void *request, int *done, int *sizes);
    int (*closeSend)(void *comm);
    int (*closeRecv)(void *comm);
    int (*closeListen)(void *listener);
    void *getDeviceMr;                                      /* from v7 */
    int (*irecvConsumed)(void *comm, int n, void *request); /* from v7 */
    void *makeVDevice;                                      /* from v9 */
    int (*finalize)(void *context);                         /* from v11 */
    int (*setNetAttr)(void *context, void *attributes);     /* from v11 */
} table_t;

#define PROPERTIES_HEAD                                                                            \
    char *name, *pciPath;                                                                          \
    uint64_t guid;                                                                                 \
    int ptrSupport
#define PROPERTIES_BODY                                                                            \
    int speed, port;                                                                               \
    float latency;                                                                                 \
    int maxComms, maxRecvs, netDeviceType, netDeviceVersion

/* Version 6 ends before netDeviceType. */
typedef struct {
    PROPERTIES_HEAD;
    PROPERTIES_BODY;
} properties7_t;

typedef struct {
    PROPERTIES_HEAD;
    int regIsGlobal;
    PROPERTIES_BODY;
} properties8_t;

/* Versions 9 and 10 end before maxMultiRequestSize. */
typedef struct {
    PROPERTIES_HEAD;
    int regIsGlobal, forceFlush;
    PROPERTIES_BODY;
    int ndevs, devs[4];
    size_t maxP2pBytes, maxCollBytes;
    int maxMultiRequestSize;
} properties11_t;

typedef struct {
    PROPERTIES_HEAD;
    int regIsGlobal, forceFlush;
    PROPERTIES_BODY;
    int ndevs, devs[8];
    size_t maxP2pBytes, maxCollBytes;
    int maxMultiRequestSize;
    int16_t railId, planeId;
} properties12_t;

typedef union {
    properties7_t v7;
    properties8_t v8;
    properties11_t v11;
    properties12_t v12;
} properties_t;

_Static_assert(sizeof(table_t) == 176, "layout");
_Static_assert(sizeof(properties7_t) == 56 && sizeof(properties8_t) == 64, "layout");
_Static_assert(sizeof(properties11_t) == 112 && sizeof(properties12_t) == 128, "layout");

/* A field of PROPERTIES_BODY, wherever this version has it. */
#define PROPERTY(all, field)                                                                       \
    (version <= 7    ? (all).v7.field                                                              \
     : version == 8  ? (all).v8.field                                                              \
     : version <= 11 ? (all).v11.field                                                             \
                     : (all).v12.field)

static table_t *net;
static int version;
static int traffic_class = -1;

static inline size_t properties_size(void)
{
    return (size_t[]){48, 56, 64, 104, 104, 112, 128}[version - OLDEST];
}

/* Sets `net` and `version`, to the newest if `wanted` is 0. Returns why not, or NULL. */
static inline const char *load_plugin(const char *path, int wanted)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    char symbol[32];

    if (!library) {
        return dlerror();
    }
    for (version = wanted ?: NEWEST; version >= (wanted ?: OLDEST); version--) {
        snprintf(symbol, sizeof(symbol), "ncclNetPlugin_v%d", version);
        if ((net = dlsym(library, symbol))) {
            return NULL;
        }
    }
    return "no usable ncclNetPlugin_vN symbol";
}

#define SLOT(name, ...) ((int (*)(__VA_ARGS__))net->name)
typedef void *ptr;

static inline int no_profiler(void **event, int type, void *handle, int64_t id, void *data)
{
    (void)event, (void)type, (void)handle, (void)id, (void)data;
    return 0;
}

static inline int net_init(void **context, logger_t *logger)
{
    if (version >= 11) {
        return SLOT(init, ptr, uint64_t, ptr, ptr, ptr)(context, 0x1234, &traffic_class, logger,
                                                        no_profiler);
    }
    return version == 10 ? SLOT(init, ptr, ptr)(logger, no_profiler) : SLOT(init, ptr)(logger);
}

static inline int net_listen(void *context, int device, void *handle, void **listener)
{
    if (version >= 11) {
        return SLOT(listen, ptr, int, ptr, ptr)(context, device, handle, listener);
    }
    return SLOT(listen, int, ptr, ptr)(device, handle, listener);
}

static inline int net_connect(void *context, int device, void *handle, void **comm)
{
    void *offload = NULL;

    if (version >= 11) {
        return SLOT(connect, ptr, int, ptr, ptr, ptr)(context, device, handle, comm, &offload);
    }
    if (version == 10) {
        return SLOT(connect, int, ptr, ptr, ptr, ptr)(device, &traffic_class, handle, comm,
                                                      &offload);
    }
    if (version >= 7) {
        return SLOT(connect, int, ptr, ptr, ptr)(device, handle, comm, &offload);
    }
    return SLOT(connect, int, ptr, ptr)(device, handle, comm);
}

static inline int net_accept(void *listener, void **comm)
{
    void *offload = NULL;

    if (version >= 7) {
        return SLOT(accept, ptr, ptr, ptr)(listener, comm, &offload);
    }
    return SLOT(accept, ptr, ptr)(listener, comm);
}

static inline int net_register(void *comm, void *data, size_t size, int type, void **memory)
{
    if (version >= 8) {
        return SLOT(regMr, ptr, ptr, size_t, int, ptr)(comm, data, size, type, memory);
    }
    return SLOT(regMr, ptr, ptr, int, int, ptr)(comm, data, (int)size, type, memory);
}

static inline int net_isend(void *comm, void *data, size_t size, int tag, void *memory,
                            void **request)
{
    if (version >= 10) {
        return SLOT(isend, ptr, ptr, size_t, int, ptr, ptr, ptr)(comm, data, size, tag, memory,
                                                                 NULL, request);
    }
    if (version == 9) {
        return SLOT(isend, ptr, ptr, size_t, int, ptr, ptr)(comm, data, size, tag, memory, request);
    }
    return SLOT(isend, ptr, ptr, int, int, ptr, ptr)(comm, data, (int)size, tag, memory, request);
}

/* Each of the `n` buffers has `size` bytes. */
static inline int net_irecv(void *comm, int n, void **data, size_t size, int *tags, void **memories,
                            void **request)
{
    size_t wide[MAX_GROUP];
    int narrow[MAX_GROUP];
    void *profilers[MAX_GROUP] = {0};

    for (int i = 0; i < MAX_GROUP; i++) {
        wide[i] = size, narrow[i] = (int)size;
    }
    if (version >= 10) {
        return SLOT(irecv, ptr, int, ptr, ptr, ptr, ptr, ptr, ptr)(comm, n, data, wide, tags,
                                                                   memories, profilers, request);
    }
    return SLOT(irecv, ptr, int, ptr, ptr, ptr, ptr, ptr)(
        comm, n, data, version == 9 ? (ptr)wide : (ptr)narrow, tags, memories, request);
}

#endif
