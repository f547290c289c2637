/* The driver's life in a process, and its devices. */
#include "standin.h"

pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
_Atomic result_t state = NOT_INITIALIZED;
bool capturing, capture_broken;
int device_count;
context_t contexts[MAX_DEVICES];
address_t last_id;
moved_t moved;
__thread context_t *stack[MAX_DEPTH + 1];
__thread int depth, capture_mode;

static bool started, logging;

result_t refuse(result_t error, const char *function, const char *condition)
{
    static atomic_int lines;
    if (logging && lines++ < 100) {
        fprintf(stderr, "standin %d: %s: %d, needs %s\n", getpid(), function, error, condition);
    }
    return error;
}

void unlock(int *lock_error)
{
    if (!*lock_error) {
        pthread_mutex_unlock(&lock);
    }
}

static void after_fork(void)
{
    state = NOT_INITIALIZED;
}

static void at_exit(void)
{
    if (logging && state == SUCCESS) {
        fprintf(stderr, "standin %d: %zu copies; bytes: %zu host, %zu device, %zu IPC\n", getpid(),
                moved.copies, moved.with_host, moved.on_device, moved.imported);
    }
    state = DEINITIALIZED;
}

/* For tests: a total of this process's so far, or how many imports it has open. */
long standin_count(const char *name)
{
    __attribute__((cleanup(unlock))) int in_callback = pthread_mutex_lock(&lock);
    long imports = 0;

    for (range_t *range = ranges; range; range = range->next) {
        imports += range->kind == IMPORTED;
    }
    return !strcmp(name, "calls")     ? (long)moved.calls
           : !strcmp(name, "staged")  ? (long)moved.with_host
           : !strcmp(name, "shared")  ? (long)moved.imported
           : !strcmp(name, "imports") ? imports
                                      : -1;
}

result_t cuInit(unsigned flags)
{
    __attribute__((cleanup(unlock))) int in_callback = pthread_mutex_lock(&lock);
    REQUIRE(flags == 0, INVALID_VALUE);
    if (started) {
        return state;
    }
    const char *devices = getenv("STANDIN_GPUS");
    logging = getenv("STANDIN_LOG");
    device_count = devices ? atoi(devices) : 2;
    REQUIRE(device_count > 0 && device_count <= MAX_DEVICES, NO_DEVICE);
    for (int device = 0; device < device_count; device++) {
        contexts[device] = (context_t){.device = device, .queue = new_queue()};
    }
    pthread_atfork(NULL, NULL, after_fork);
    atexit(at_exit);
    started = true;
    return state = SUCCESS;
}

result_t cuDriverGetVersion(int *version)
{
    *version = 13000;
    return getenv("STANDIN_STUB") ? STUB_LIBRARY : SUCCESS;
}

result_t cuGetErrorString(result_t error, const char **text)
{
    static __thread char buffer[32];
    snprintf(buffer, sizeof(buffer), "CUDA error %d", error);
    *text = buffer;
    return SUCCESS;
}

result_t cuGetProcAddress_v2(const char *name, void **function, int version UNUSED,
                             uint64_t flags UNUSED, int *missing)
{
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    char newer[128];
    snprintf(newer, sizeof(newer), "%s_v2", name);
    *function = dlsym(self, newer) ?: dlsym(self, name);
    if (missing) {
        *missing = !*function;
    }
    return SUCCESS;
}

SIMPLE(cuDeviceGetCount, (int *count), ENTER(), *count = device_count)
SIMPLE(cuDeviceGet, (int *handle, int device), ENTER_DEVICE(device), *handle = device)
SIMPLE(cuDeviceGetName, (char *name, int room, int device), ENTER_DEVICE(device),
       snprintf(name, room, "Stand-in GPU"))
SIMPLE(cuDeviceGetUuid_v2, (char *uuid, int device), ENTER_DEVICE(device),
       memset(uuid, 0xa0 + device, 16))
SIMPLE(cuDeviceTotalMem_v2, (size_t *size, int device), ENTER_DEVICE(device), *size = CAPACITY)
SIMPLE(cuDeviceCanAccessPeer, (int *can, int device, int peer), ENTER_DEVICE(device),
       *can = device != peer)

result_t cuDeviceGetAttribute(int *value, int attribute, int device)
{
    ENTER_DEVICE(device);
    switch (attribute) {
    case 33: /* PCI bus */
        *value = strtol(getenv("STANDIN_PCI_BUS") ?: "0xa0", NULL, 0) + device;
        break;
    case 75: /* compute capability */
        *value = 9;
        break;
    case 124:
        *value = getenv("STANDIN_DMA_BUF") != NULL;
        break;
    default: /* has unified addressing, managed memory, VMM, descriptor handles and pools */
        *value = attribute == 41 || attribute == 83 || attribute == 89 || attribute == 102 ||
                 attribute == 103 || attribute == 115;
    }
    return SUCCESS;
}

result_t cuDeviceGetUuid(char *uuid, int device) __attribute__((alias("cuDeviceGetUuid_v2")));
