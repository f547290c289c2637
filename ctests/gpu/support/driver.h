/*
 * NVIDIA's driver as the test programs call it. It is reached only through dlopen, so one binary
 * runs on a real GPU and on the stand-in, and building it needs no CUDA toolkit.
 */
#ifndef CTESTS_GPU_DRIVER_H
#define CTESTS_GPU_DRIVER_H

#include <stddef.h>
#include <stdint.h>

enum { KIB = 1 << 10, MIB = 1 << 20, GRANULE = 2 * MIB };
enum { NON_BLOCKING = 1, NO_TIMING = 2, PORTABLE = 1, NOT_INITIALIZED = 3, NOT_READY = 600 };
enum { CAPTURE_GLOBAL = 0, CAPTURE_RELAXED = 2, HANDLE_FD = 1, CONTEXT_SYNC_MEMOPS = 0x80 };

/* Attributes of a pointer. */
enum {
    CONTEXT_OF = 1,
    MEMORY_TYPE = 2,
    SYNC_MEMOPS = 6,
    BUFFER_ID = 7,
    IS_MANAGED = 8,
    ORDINAL = 9,
    LEGACY_IPC = 10,
    RANGE_START = 11,
    RANGE_SIZE = 12,
    HANDLE_TYPES = 14,
    POOL_OF = 17
};

typedef struct {
    int type, handle_types, location, device;
    void *win32;
    char flags[8];
} props_t;

typedef struct {
    int location, device, flags;
} access_t;

typedef struct {
    char bytes[64];
} ipc_handle_t;

typedef struct {
    int source_order, hints[4], flags;
} copy_attributes_t;

/* Device addresses and handles are 64-bit integers, which are passed as pointers are. */
#define DRIVER_CALLS(X)                                                                            \
    X(cuInit, unsigned)                                                                            \
    X(cuDriverGetVersion, int *)                                                                   \
    X(cuGetErrorString, int, const char **)                                                        \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGetAttribute, int *, int, int)                                                       \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                           \
    X(cuDevicePrimaryCtxReset_v2, int)                                                             \
    X(cuDevicePrimaryCtxGetState, int, unsigned *, int *)                                          \
    X(cuCtxCreate_v2, void **, unsigned, int)                                                      \
    X(cuCtxDestroy_v2, void *)                                                                     \
    X(cuCtxGetCurrent, void **)                                                                    \
    X(cuCtxPushCurrent_v2, void *)                                                                 \
    X(cuCtxPopCurrent_v2, void **)                                                                 \
    X(cuCtxGetId, void *, uint64_t *)                                                              \
    X(cuCtxGetFlags, unsigned *)                                                                   \
    X(cuCtxSetFlags, unsigned)                                                                     \
    X(cuCtxSynchronize, void)                                                                      \
    X(cuPointerGetAttributes, unsigned, int *, void **, const void *)                              \
    X(cuPointerSetAttribute, const int *, int, void *)                                             \
    X(cuMemGetAddressRange_v2, char **, size_t *, void *)                                          \
    X(cuMemGetHandleForAddressRange, int *, void *, size_t, int, uint64_t)                         \
    X(cuMemAlloc_v2, char **, size_t)                                                              \
    X(cuMemAllocManaged, char **, size_t, unsigned)                                                \
    X(cuMemAllocAsync, char **, size_t, void *)                                                    \
    X(cuMemFree_v2, void *)                                                                        \
    X(cuMemHostAlloc, char **, size_t, unsigned)                                                   \
    X(cuMemFreeHost, void *)                                                                       \
    X(cuMemHostRegister_v2, void *, size_t, unsigned)                                              \
    X(cuMemHostUnregister, void *)                                                                 \
    X(cuIpcGetMemHandle, ipc_handle_t *, void *)                                                   \
    X(cuIpcOpenMemHandle_v2, char **, ipc_handle_t, unsigned)                                      \
    X(cuIpcCloseMemHandle, void *)                                                                 \
    X(cuMemAddressReserve, char **, size_t, size_t, void *, uint64_t)                              \
    X(cuMemAddressFree, void *, size_t)                                                            \
    X(cuMemCreate, void **, size_t, const props_t *, uint64_t)                                     \
    X(cuMemMap, void *, size_t, size_t, void *, uint64_t)                                          \
    X(cuMemUnmap, void *, size_t)                                                                  \
    X(cuMemRelease, void *)                                                                        \
    X(cuMemSetAccess, void *, size_t, const access_t *, size_t)                                    \
    X(cuMemRetainAllocationHandle, void **, void *)                                                \
    X(cuMemExportToShareableHandle, int *, void *, int, uint64_t)                                  \
    X(cuMemImportFromShareableHandle, void **, intptr_t, int)                                      \
    X(cuMemcpy, void *, const void *, size_t)                                                      \
    X(cuMemcpyAsync, void *, const void *, size_t, void *)                                         \
    X(cuStreamCreate, void **, unsigned)                                                           \
    X(cuStreamQuery, void *)                                                                       \
    X(cuStreamSynchronize, void *)                                                                 \
    X(cuStreamDestroy_v2, void *)                                                                  \
    X(cuStreamAddCallback, void *, void (*)(void *, int, void *), void *, unsigned)                \
    X(cuLaunchHostFunc, void *, void (*)(void *), void *)                                          \
    X(cuEventCreate, void **, unsigned)                                                            \
    X(cuEventRecord, void *, void *)                                                               \
    X(cuEventQuery, void *)                                                                        \
    X(cuEventDestroy_v2, void *)                                                                   \
    X(cuStreamBeginCapture_v2, void *, int)                                                        \
    X(cuStreamEndCapture, void *, void **)                                                         \
    X(cuThreadExchangeStreamCaptureMode, int *)

/* These are NULL in a driver before CUDA 13.0, or in the stand-in. */
#define OPTIONAL_DRIVER_CALLS(X)                                                                   \
    X(cuMemcpyBatchAsync_v2, char **, char **, size_t *, size_t, copy_attributes_t *, size_t *,    \
      size_t, void *)                                                                              \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuModuleLoadData, void **, const char *)                                                     \
    X(cuModuleGetFunction, void **, void *, const char *)                                          \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,          \
      unsigned, void *, void **, void **)

#define DECLARE_CALL(name, ...) extern int (*name)(__VA_ARGS__);
DRIVER_CALLS(DECLARE_CALL)
OPTIONAL_DRIVER_CALLS(DECLARE_CALL)

/* Ends the process with a message unless the call succeeds. */
#define CU(call) check_driver(call, #call)
void check_driver(int result, const char *call);

void load_driver(void);
/* Loads and initialises the driver, and makes GPU 0's primary context current. */
void *start_driver(void);
/* The stand-in's "calls", "staged" or "shared" bytes, or open "imports". -1 on a real GPU. */
long driver_count(const char *name);
/* An attribute of a pointer, or the driver's error negated. */
uint64_t attribute(int which, const void *address);
/* Backs a range of reserved addresses with memory that can be exported as a descriptor. */
void map_chunk(char *start, size_t size, int device);

#endif
