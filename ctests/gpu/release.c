/* A mapping of a peer's device memory keeps that memory allocated, so none may outlive its use. */
#include "support/gpu.h"

enum { SIZE = 4 * MIB };

static void need_imports(void)
{
    if (driver_count("imports") < 0 || !strstr(getenv("UCX_TLS") ?: "", "cuda_ipc")) {
        skip("needs cuda_ipc on the stand-in");
    }
}

static void await_release(int importer)
{
    if (side == importer) {
        WAIT(driver_count("imports") == 0, progress, "the release of an import");
    }
}

/* A gets from B's window, through a mapping. */
static window_t import_window(void)
{
    need_imports();
    buffer_t buffer = allocate(DEVICE);
    window_t window = open_window(buffer, map_buffer(buffer));

    get(window, SIZE);
    EQUAL(driver_count("imports"), side == A);
    meet();
    return window;
}

GPU_CASE(freed, EXTRA, "a receiver closes its mapping once the sender has freed the memory")
{
    need_imports();
    buffer_t buffer = allocate(DEVICE);

    transfer(tag_post, true, buffer, SIZE);
    transfer(tag_post, true, buffer, SIZE);
    EQUAL(driver_count("imports"), side == B);
    meet();
    if (side == A) {
        CU(cuMemFree_v2(buffer.start));
    }
    await_release(B);
    meet();
}

GPU_CASE(unmapped, EXTRA, "a mapping of a region is closed once its owner has unmapped it")
{
    close_window(import_window());
    await_release(A);
    meet();
}

GPU_CASE(closed, EXTRA, "a mapping is closed with the endpoint that used it")
{
    window_t window = import_window();

    if (side == A) {
        ucp_rkey_destroy(window.rkey);
        OK(close_link(&peer, 0));
    }
    await_release(A);
    meet();
    OK(ucp_mem_unmap(context, window.memh));
}

GPU_CASE(owner_killed, PEER | EXTRA, "a mapping is closed when its owner dies")
{
    window_t window = import_window();

    if (side == B) {
        shared->killed = true;
        raise(SIGKILL);
    }
    await_release(A);
    ucp_rkey_destroy(window.rkey);
    OK(ucp_mem_unmap(context, window.memh));
}
