/* Memory of cuMemAlloc in another process, and device memory for a NIC. */
#include "standin.h"

static uint64_t inode_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) ? 0 : status.st_ino;
}

result_t cuIpcGetMemHandle(ipc_handle_t *handle, address_t address)
{
    ENTER_CONTEXT();
    range_t *range = find(address, KIND(PLAIN));
    REQUIRE(range, INVALID_VALUE);
    int fd = range->backing->fd;
    *handle = (ipc_handle_t){getpid(), fd, inode_of(fd), range->size, {0}};
    return SUCCESS;
}

result_t cuIpcOpenMemHandle_v2(address_t *start, ipc_handle_t handle, unsigned flags UNUSED)
{
    ENTER_CONTEXT();
    REQUIRE(handle.pid != getpid(), INVALID_CONTEXT);
    for (range_t *range = ranges; range; range = range->next) {
        if (range->kind == IMPORTED && range->device == CURRENT->device &&
            inode_of(range->backing->fd) == handle.inode) {
            range->opens++;
            *start = range->start;
            return SUCCESS;
        }
    }
    char path[64];
    struct stat status;
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle.pid, handle.fd);
    bool still_allocated = stat(path, &status) == 0 && status.st_ino == handle.inode;
    REQUIRE(still_allocated, INVALID_HANDLE);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    return place(start, IMPORTED, map_backing(fd, handle.size, CURRENT->device, 0));
}

result_t cuIpcCloseMemHandle(address_t start)
{
    ENTER_CONTEXT();
    range_t *range = find_start(start, KIND(IMPORTED));
    REQUIRE(range, INVALID_VALUE);
    if (--range->opens == 0) {
        free_range(range);
    }
    return SUCCESS;
}

/* The file is the whole allocation's. Its position tells the stand-in for verbs where to start. */
result_t cuMemGetHandleForAddressRange(int *fd, address_t start, size_t size, int type,
                                       uint64_t flags UNUSED)
{
    ENTER_CONTEXT();
    REQUIRE(getenv("STANDIN_DMA_BUF"), NOT_SUPPORTED);
    REQUIRE(type == 1 && (start | size) % getpagesize() == 0, INVALID_VALUE);
    range_t *range = find(start, ON_DEVICE);
    char path[64];
    REQUIRE(range && usable(start, size), INVALID_VALUE);
    REQUIRE(start + size <= range->start + range->size, NOT_SUPPORTED);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", range->backing->fd);
    REQUIRE((*fd = open(path, O_RDWR)) >= 0, OUT_OF_MEMORY);
    lseek(*fd, start - range->start, SEEK_SET);
    return SUCCESS;
}

SIMPLE(cuFlushGPUDirectRDMAWrites, (int target, int scope), ENTER_CONTEXT(),
       REQUIRE(target == 0 && scope >= 100, INVALID_VALUE))
