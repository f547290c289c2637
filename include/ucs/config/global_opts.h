/* The settings that hold for the whole process. */

#ifndef UCS_CONFIG_H_
#define UCS_CONFIG_H_

#include <ucs/config/types.h>
#include <ucs/stats/stats_fwd.h>
#include <ucs/sys/topo/base/topo.h>

BEGIN_C_DECLS

/* generated from ucs/global_opts.rs except ucs_stats_* */

typedef struct ucs_arch_global_opts ucs_arch_global_opts_t;
typedef struct ucs_sys_dev_distance ucs_sys_dev_distance_t;

#if defined(__x86_64__)
/** Tuning of memory copies. */
struct ucs_arch_global_opts {
    size_t builtin_memcpy_min;
    size_t builtin_memcpy_max;
    size_t nt_buffer_transfer_min;
    size_t nt_dest_threshold;
};
#endif

#if defined(__aarch64__)
/** Tuning of memory copies. */
struct ucs_arch_global_opts {
    char dummy;
};
#endif

/** How far apart two devices are. */
struct ucs_sys_dev_distance {
    /** Seconds. */
    double latency;
    /** Bytes in a second. */
    double bandwidth;
};

/** Distances through a host bridge, within a node and across the system. */
struct ucs_global_opts_dist {
    ucs_sys_dev_distance_t phb;
    ucs_sys_dev_distance_t node;
    ucs_sys_dev_distance_t sys;
};

/** A parsed list of signal numbers. */
struct ucs_global_opts_signals {
    int *signals;
    unsigned int count;
    unsigned int truncated;
};

/** Process-wide settings. Only `log_component` has an effect. */
typedef struct {
    ucs_log_component_config_t log_component;
    char *log_file;
    size_t log_file_size;
    unsigned int log_file_rotate;
    size_t log_buffer_size;
    size_t log_data_size;
    int log_print_enable;
    int mpool_fifo;
    uint64_t handle_errors;
    struct ucs_global_opts_signals error_signals;
    char *error_mail_to;
    char *error_mail_footer;
    char *gdb_command;
    unsigned int debug_signo;
    ucs_log_level_t log_level_trigger;
    int warn_unused_env_vars;
    ucs_ternary_auto_value_t enable_memtype_cache;
    char *stats_dest;
    char *stats_trigger;
    char *tuning_path;
    size_t perf_stall_loops;
    unsigned int async_signo;
    char *memtrack_dest;
    size_t memtrack_limit;
    uint64_t profile_mode;
    char *profile_file;
    size_t profile_log_size;
    ucs_config_names_array_t stats_filter;
    ucs_stats_formats_t stats_format;
    ucs_config_names_array_t topo_prio;
    int vfs_enable;
    char *vfs_sock_path;
    unsigned int rcache_check_pfn;
    char *module_dir;
    ucs_log_level_t module_log_level;
    ucs_config_allow_list_t modules;
    ucs_config_names_array_t plugin_path;
    ucs_arch_global_opts_t arch;
    int vfs_thread_affinity;
    size_t rcache_stat_min;
    size_t rcache_stat_max;
    struct ucs_global_opts_dist dist;
} ucs_global_opts_t;

/**
 * Changes a process-wide setting, named without `UCX_`. Only `LOG_LEVEL` and `LOG_FILE` have an
 * effect. Returns `UCS_ERR_NO_ELEM` if there is no such setting, and `UCS_ERR_INVALID_PARAM` for a
 * bad value.
 */
ucs_status_t ucs_global_opts_set_value(const char *name, const char *value);

/* end of generated part */

extern ucs_global_opts_t ucs_global_opts;

END_C_DECLS

#endif
