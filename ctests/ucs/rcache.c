/* A registration cache reuses regions, and never one whose memory has gone. */
#include "expect.h"

#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
#include <unistd.h>

enum { PAGE = 65536, BOTH = PROT_READ | PROT_WRITE };

typedef struct {
    ucs_rcache_region_t super;
    int serial;
} region_t;

static int registered, live, completions;

static ucs_status_t on_register(void *context, ucs_rcache_t *cache, void *arg,
                                ucs_rcache_region_t *region, uint16_t flags)
{
    (void)cache, (void)flags;
    EXPECT(context == &live);
    if (arg) {
        return UCS_ERR_EXCEEDS_LIMIT;
    }
    ((region_t *)region)->serial = ++registered;
    live++;
    return UCS_OK;
}

static void on_deregister(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region)
{
    (void)context, (void)cache, (void)region;
    live--;
}

static void on_merge(void *context, ucs_rcache_t *cache, void *arg, ucs_rcache_region_t *region)
{
    (void)context, (void)cache, (void)arg, (void)region;
}

static void on_release(void *arg)
{
    ++*(int *)arg;
}

static ucs_rcache_t *create(int events, unsigned long max_regions)
{
    static const ucs_rcache_ops_t ops = {on_register, on_deregister, on_merge, NULL};
    ucs_rcache_params_t params = {sizeof(region_t), events, 1000, &ops, &live, 0, max_regions,
                                  SIZE_MAX, SIZE_MAX};
    ucs_rcache_t *cache;
    EXPECT(ucs_rcache_create(&params, "test", NULL, &cache) == UCS_OK);
    return cache;
}

static ucs_rcache_region_t *get(ucs_rcache_t *cache, char *start, size_t length, int prot)
{
    ucs_rcache_region_t *region;
    EXPECT(ucs_rcache_get(cache, start, length, 16, prot, NULL, &region) == UCS_OK);
    EXPECT(region->super.start <= (uintptr_t)start && (uintptr_t)start + length <= region->super.end);
    return region;
}

/* Which registration serves a buffer. */
static int serial(ucs_rcache_t *cache, char *start, size_t length, int prot)
{
    ucs_rcache_region_t *region = get(cache, start, length, prot);
    int number = ((region_t *)region)->serial;
    ucs_rcache_region_put(cache, region);
    return number;
}

static char *map(void *place, size_t length)
{
    char *start = mmap(place, length, BOTH, MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
    EXPECT(start != MAP_FAILED);
    return start;
}

static void reuse_and_limits(char *memory)
{
    ucs_rcache_t *cache = create(0, 2);
    int first = serial(cache, memory, PAGE, PROT_READ);
    EXPECT(serial(cache, memory + 100, 7, PROT_READ) == first);
    int writable = serial(cache, memory, PAGE, BOTH);
    EXPECT(writable != first && serial(cache, memory, 1, PROT_READ) == writable);

    int second = serial(cache, memory + 2 * PAGE, PAGE, BOTH);
    EXPECT(serial(cache, memory, 1, BOTH) == writable);
    serial(cache, memory + 4 * PAGE, PAGE, BOTH);
    EXPECT(live == 2 && serial(cache, memory, 1, BOTH) == writable);
    EXPECT(serial(cache, memory + 2 * PAGE, PAGE, BOTH) != second);

    ucs_rcache_region_t *region;
    EXPECT(ucs_rcache_get(cache, memory + 6 * PAGE, 1, 16, BOTH, "refuse", &region) ==
           UCS_ERR_EXCEEDS_LIMIT);
    ucs_rcache_destroy(cache);
    EXPECT(live == 0);
}

static void invalidation_waits_for_holders(char *memory)
{
    ucs_rcache_t *cache = create(0, -1);
    ucs_rcache_region_t *region = get(cache, memory, PAGE, BOTH);
    ucs_rcache_region_hold(cache, region);
    EXPECT(region->refcount == 3);
    ucs_rcache_region_invalidate(cache, region, on_release, &completions);
    EXPECT(serial(cache, memory, PAGE, BOTH) != ((region_t *)region)->serial);
    ucs_rcache_region_put(cache, region);
    EXPECT(completions == 0 && live == 2);
    ucs_rcache_region_put(cache, region);
    EXPECT(completions == 1 && live == 1);
    ucs_rcache_destroy(cache);
}

static void unmapped_memory_is_registered_again(char *memory)
{
    ucs_rcache_t *cache = create(UCM_EVENT_VM_UNMAPPED, -1);
    for (int is_held = 0; is_held < 2; is_held++) {
        ucs_rcache_region_t *region = get(cache, memory, 2 * PAGE, BOTH);
        int old = ((region_t *)region)->serial;
        if (!is_held) {
            ucs_rcache_region_put(cache, region);
        }
        EXPECT(munmap(memory + PAGE, PAGE) == 0);
        map(memory + PAGE, PAGE);
        EXPECT(serial(cache, memory, 2 * PAGE, BOTH) != old);
        if (is_held) {
            ucs_rcache_region_put(cache, region);
        }
    }
    ucs_rcache_destroy(cache);
    EXPECT(live == 0);
}

int main(void)
{
    char *memory = map(NULL, 8 * PAGE);
    reuse_and_limits(memory);
    invalidation_waits_for_holders(memory);
    unmapped_memory_is_registered_again(memory);
    return 0;
}
