/* Loads the driver. */
#include "driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#define DEFINE_CALL(name, ...) int (*name)(__VA_ARGS__);
DRIVER_CALLS(DEFINE_CALL)
OPTIONAL_DRIVER_CALLS(DEFINE_CALL)

void check_driver(int result, const char *call)
{
    if (result) {
        fprintf(stderr, "%s: CUDA error %d\n", call, result);
        _exit(1);
    }
}

static void *require(void *found)
{
    if (!found) {
        fprintf(stderr, "%s\n", dlerror());
        _exit(1);
    }
    return found;
}

void load_driver(void)
{
    void *library = require(dlopen("libcuda.so.1", RTLD_NOW));

#define LOAD(name, ...) name = require(dlsym(library, #name));
#define LOAD_OPTIONAL(name, ...) name = dlsym(library, #name);
    DRIVER_CALLS(LOAD)
    OPTIONAL_DRIVER_CALLS(LOAD_OPTIONAL)
}

void *start_driver(void)
{
    void *primary;

    load_driver();
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&primary, 0));
    CU(cuCtxPushCurrent_v2(primary));
    return primary;
}

uint64_t attribute(int which, const void *address)
{
    uint64_t value = 0;
    int error = cuPointerGetAttributes(1, &which, (void *[]){&value}, address);

    return error ? (uint64_t)-error : value;
}

void map_chunk(char *start, size_t size, int device)
{
    enum { PINNED = 1, ON_DEVICE = 1, READ_WRITE = 3 };
    props_t props = {PINNED, HANDLE_FD, ON_DEVICE, device, NULL, {0}};
    void *handle;

    CU(cuMemCreate(&handle, size, &props, 0));
    CU(cuMemMap(start, size, 0, handle, 0));
    CU(cuMemRelease(handle));
    CU(cuMemSetAccess(start, size, &(access_t){ON_DEVICE, device, READ_WRITE}, 1));
}

long driver_count(const char *name)
{
    long (*count)(const char *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "standin_count");

    return count ? count(name) : -1;
}
