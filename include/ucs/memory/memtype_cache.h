/* The program's own record of which addresses are device memory. Transfers do not depend on it. */

#ifndef UCS_MEMTYPE_CACHE_H_
#define UCS_MEMTYPE_CACHE_H_

#include <ucs/memory/memory_type.h>
#include <ucs/sys/topo/base/topo.h>

BEGIN_C_DECLS

/* generated from ucs/memtype_cache.rs */

typedef struct ucs_memory_info ucs_memory_info_t;

/** What is known of an allocation. */
struct ucs_memory_info {
    ucs_memory_type_t type;
    ucs_sys_device_t sys_dev;
    void *base_address;
    size_t alloc_length;
    /** Bits of `ucs_mem_flags_t`. */
    uint8_t mem_flags;
};

/**
 * Finds what `ucs_memtype_cache_update` recorded for a range. Returns `UCS_ERR_NO_ELEM` if no
 * record touches it, and gives `UCS_MEMORY_TYPE_UNKNOWN` if no one record covers all of it.
 */
ucs_status_t ucs_memtype_cache_lookup(const void *address,
                                      size_t size,
                                      ucs_memory_info_t *mem_info);

/** Records a range, in place of what was known of it. Freeing the memory does not end the record. */
void ucs_memtype_cache_update(const void *address,
                              size_t size,
                              ucs_memory_type_t mem_type,
                              ucs_sys_device_t sys_dev,
                              uint8_t mem_flags);

/** Forgets a range. */
void ucs_memtype_cache_remove(const void *address, size_t size);

/* end of generated part */

END_C_DECLS

/** Sources written before UCX 1.22, such as libfabric's, give no `mem_flags`. */
#define ucs_memtype_cache_update(address, size, mem_type, sys_dev, ...) \
    ucs_memtype_cache_update(address, size, mem_type, sys_dev, __VA_OPT__((__VA_ARGS__) |) 0)

#endif
