/* A cache of the program's own memory registrations. */

#ifndef UCS_REG_CACHE_H_
#define UCS_REG_CACHE_H_

#include <ucs/config/parser.h>
#include <ucs/datastruct/list.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/datastruct/pgtable.h>
#include <ucs/stats/stats_fwd.h>

#include <sys/mman.h>

#define UCS_RCACHE_MIN_ALIGNMENT UCS_PGT_ADDR_ALIGN

BEGIN_C_DECLS

/** A registered range. The program's own fields follow it, and start as zeros. */
typedef struct ucs_rcache_region {
    ucs_pgt_region_t super;
    /** Not used. */
    ucs_list_link_t lru_list, tmp_list, comp_list;
    size_t alignment;
    /** Its holders, and one more while the cache offers it. */
    volatile uint32_t refcount;
    ucs_status_t status;
    uint8_t prot;
    /** Bits of `UCS_RCACHE_REGION_FLAG_*`. */
    uint8_t flags;
    /** The rest is not used. */
    uint8_t lru_flags;
    union {
        uint64_t priv;
        unsigned long *pfn;
    };
} ucs_rcache_region_t;

/* generated from ucs/rcache/mod.rs */

/** A registration cache. Any thread may use it. */
struct ucs_rcache;

typedef struct ucs_rcache ucs_rcache_t;
typedef struct ucs_rcache_ops ucs_rcache_ops_t;
typedef struct ucs_rcache_params ucs_rcache_params_t;

/** The region is registered. */
#define UCS_RCACHE_REGION_FLAG_REGISTERED 1

/** The cache offers the region to later calls. */
#define UCS_RCACHE_REGION_FLAG_PGTABLE 2

/** A flag of `mem_reg`: a failure is not worth a message. The cache never sets it. */
#define UCS_RCACHE_MEM_REG_HIDE_ERRORS 1

/** Has no effect. */
#define UCS_RCACHE_FLAG_NO_PFN_CHECK 1

/** Has no effect: a forked child never reuses a region whose memory is watched. */
#define UCS_RCACHE_FLAG_PURGE_ON_FORK 2

/** Has no effect: every lookup first learns what was unmapped. */
#define UCS_RCACHE_FLAG_SYNC_EVENTS 4

/** Has no effect: the cache always has a lock. */
#define UCS_RCACHE_FLAG_NEED_LRU_LOCK 8

/** Hears that an invalidated region has been deregistered. */
typedef void (*ucs_rcache_invalidate_comp_func_t)(void *arg);

/** How a cache registers memory. Each function gets the `context` of the cache's parameters. */
struct ucs_rcache_ops {
    /** Registers `region->super`, and fills in the program's part of the region. */
    ucs_status_t (*mem_reg)(void *context,
                            struct ucs_rcache *rcache,
                            void *arg,
                            ucs_rcache_region_t *region,
                            uint16_t flags);
    void (*mem_dereg)(void *context, struct ucs_rcache *rcache, ucs_rcache_region_t *region);
    /** Never called: regions may overlap, and are not merged. */
    void (*merge)(void *context, struct ucs_rcache *rcache, void *arg, ucs_rcache_region_t *region);
    /** Never called. */
    void (*dump_region)(void *context,
                        struct ucs_rcache *rcache,
                        ucs_rcache_region_t *region,
                        char *buf,
                        size_t max);
};

/** What a cache is made from. */
struct ucs_rcache_params {
    /** Bytes in a region, with the program's own fields after `ucs_rcache_region_t`. */
    size_t region_struct_size;
    /** Unless this is 0, a region is not reused once its memory has been unmapped or freed. */
    int ucm_events;
    /** Has no effect. */
    int ucm_event_priority;
    /** Must last as long as the cache. */
    const struct ucs_rcache_ops *ops;
    void *context;
    int flags;
    /** Above either limit, the unused regions that were found longest ago are deregistered. */
    unsigned long max_regions;
    size_t max_size;
    /** Has no effect. */
    size_t max_unreleased;
};

/**
 * Makes a cache. Returns `UCS_ERR_INVALID_PARAM` if it has no `mem_reg`, or its regions are smaller
 * than `ucs_rcache_region_t`.
 */
ucs_status_t ucs_rcache_create(const ucs_rcache_params_t *params,
                               const char *name,
                               ucs_stats_node_t *_stats_parent,
                               ucs_rcache_t **rcache_p);

/** Deregisters every region and frees the cache, with a warning if a region is still held. */
void ucs_rcache_destroy(ucs_rcache_t *rcache);

/**
 * Holds a region that covers a buffer and has the `PROT_*` bits of `prot`. If the cache has none,
 * `mem_reg` is called with `arg`, and its error is returned. `alignment` is a power of two.
 */
ucs_status_t ucs_rcache_get(ucs_rcache_t *rcache,
                            void *address,
                            size_t length,
                            size_t alignment,
                            int prot,
                            void *arg,
                            ucs_rcache_region_t **region_p);

/** Holds a region once more. */
void ucs_rcache_region_hold(ucs_rcache_t *rcache, ucs_rcache_region_t *region);

/** Undoes one `ucs_rcache_get` or `ucs_rcache_region_hold`. */
void ucs_rcache_region_put(ucs_rcache_t *rcache, ucs_rcache_region_t *region);

/** Stops offering a region. Once nobody holds it, it is deregistered and `cb` is called. */
void ucs_rcache_region_invalidate(ucs_rcache_t *rcache,
                                  ucs_rcache_region_t *region,
                                  ucs_rcache_invalidate_comp_func_t cb,
                                  void *arg);

/* end of generated part */

END_C_DECLS

#endif
