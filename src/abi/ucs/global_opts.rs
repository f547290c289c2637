//! The settings that programs read inline: `ucs/config/global_opts.h`.

use std::ffi::{c_char, c_int, c_uint};
use std::mem::MaybeUninit;

use super::status::ucs_status_t;
use super::text;
use super::types::{
    ucs_config_allow_list_t, ucs_config_names_array_t, ucs_log_component_config_t, ucs_log_level_t,
    ucs_ternary_auto_value_t,
};
use crate::settings::Config;

/// Tuning of memory copies.
#[cfg(target_arch = "x86_64")]
#[repr(C)]
pub struct ucs_arch_global_opts {
    pub builtin_memcpy_min: usize,
    pub builtin_memcpy_max: usize,
    pub nt_buffer_transfer_min: usize,
    pub nt_dest_threshold: usize,
}

/// Tuning of memory copies.
#[cfg(target_arch = "aarch64")]
#[repr(C)]
pub struct ucs_arch_global_opts {
    pub dummy: c_char,
}
pub type ucs_arch_global_opts_t = ucs_arch_global_opts;

/// How far apart two devices are.
#[repr(C)]
pub struct ucs_sys_dev_distance {
    /// Seconds.
    pub latency: f64,
    /// Bytes in a second.
    pub bandwidth: f64,
}
pub type ucs_sys_dev_distance_t = ucs_sys_dev_distance;

/// Distances through a host bridge, within a node and across the system.
#[repr(C)]
pub struct ucs_global_opts_dist {
    pub phb: ucs_sys_dev_distance_t,
    pub node: ucs_sys_dev_distance_t,
    pub sys: ucs_sys_dev_distance_t,
}

/// A parsed list of signal numbers.
#[repr(C)]
pub struct ucs_global_opts_signals {
    pub signals: *mut c_int,
    pub count: c_uint,
    pub truncated: c_uint,
}

/// How statistics are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum ucs_stats_formats_t {
    UCS_STATS_FULL,
    UCS_STATS_FULL_AGG,
    UCS_STATS_SUMMARY,
    UCS_STATS_LAST,
}

/// Process-wide settings. Only `log_component` has an effect.
#[repr(C)]
pub struct ucs_global_opts_t {
    pub log_component: ucs_log_component_config_t,
    pub log_file: *mut c_char,
    pub log_file_size: usize,
    pub log_file_rotate: c_uint,
    pub log_buffer_size: usize,
    pub log_data_size: usize,
    pub log_print_enable: c_int,
    pub mpool_fifo: c_int,
    pub handle_errors: u64,
    pub error_signals: ucs_global_opts_signals,
    pub error_mail_to: *mut c_char,
    pub error_mail_footer: *mut c_char,
    pub gdb_command: *mut c_char,
    pub debug_signo: c_uint,
    pub log_level_trigger: MaybeUninit<ucs_log_level_t>,
    pub warn_unused_env_vars: c_int,
    pub enable_memtype_cache: MaybeUninit<ucs_ternary_auto_value_t>,
    pub stats_dest: *mut c_char,
    pub stats_trigger: *mut c_char,
    pub tuning_path: *mut c_char,
    pub perf_stall_loops: usize,
    pub async_signo: c_uint,
    pub memtrack_dest: *mut c_char,
    pub memtrack_limit: usize,
    pub profile_mode: u64,
    pub profile_file: *mut c_char,
    pub profile_log_size: usize,
    pub stats_filter: ucs_config_names_array_t,
    pub stats_format: MaybeUninit<ucs_stats_formats_t>,
    pub topo_prio: ucs_config_names_array_t,
    pub vfs_enable: c_int,
    pub vfs_sock_path: *mut c_char,
    pub rcache_check_pfn: c_uint,
    pub module_dir: *mut c_char,
    pub module_log_level: MaybeUninit<ucs_log_level_t>,
    pub modules: ucs_config_allow_list_t,
    pub plugin_path: ucs_config_names_array_t,
    pub arch: ucs_arch_global_opts_t,
    pub vfs_thread_affinity: c_int,
    pub rcache_stat_min: usize,
    pub rcache_stat_max: usize,
    pub dist: ucs_global_opts_dist,
}

#[cfg(target_arch = "x86_64")]
const _: () = assert!(size_of::<ucs_global_opts_t>() == 448);

/// The settings in use. The log level follows `UCX_LOG_LEVEL` once the library has been called.
// A program built against an older UCX relocates a shorter copy over this one, so the library
// touches only `log_component`, which has always come first.
#[unsafe(no_mangle)]
pub static mut ucs_global_opts: ucs_global_opts_t = {
    // SAFETY: zero is a valid value of every field.
    let zero: ucs_global_opts_t = unsafe { std::mem::zeroed() };
    let empty = c"".as_ptr().cast_mut();
    let mut name = [0; 16];
    (name[0], name[1], name[2]) = (b'U' as c_char, b'C' as c_char, b'X' as c_char);
    ucs_global_opts_t {
        log_component: ucs_log_component_config_t {
            log_level: MaybeUninit::new(ucs_log_level_t::UCS_LOG_LEVEL_WARN),
            name,
            file_filter: c"*".as_ptr(),
        },
        log_file: empty,
        log_file_size: usize::MAX,
        log_buffer_size: 1024,
        error_mail_to: empty,
        error_mail_footer: empty,
        gdb_command: empty,
        warn_unused_env_vars: 1,
        stats_dest: empty,
        stats_trigger: empty,
        tuning_path: empty,
        memtrack_dest: empty,
        memtrack_limit: usize::MAX,
        profile_file: empty,
        vfs_sock_path: empty,
        module_dir: empty,
        ..zero
    }
};

/// How the names of the process-wide settings start.
const PROCESS_WIDE: &str = "ASYNC_ BUILTIN_MEMCPY_ DEBUG_SIGNO DISTANCE_ ERROR_ GDB_COMMAND \
    HANDLE_ERRORS LOG_ MEMTRACK_ MEMTYPE_CACHE MODULE MPOOL_FIFO NT_ PLUGIN_PATH PROFILE_ \
    RCACHE_CHECK_PFN RCACHE_STAT_ STATS_ TOPO_PRIO VFS_ WARN_UNUSED_ENV_VARS";

/// Changes a process-wide setting, named without `UCX_`. Only `LOG_LEVEL` and `LOG_FILE` have an
/// effect. Returns `UCS_ERR_NO_ELEM` if there is no such setting, and `UCS_ERR_INVALID_PARAM` for a
/// bad value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_global_opts_set_value(
    name: *const c_char,
    value: *const c_char,
) -> ucs_status_t {
    // SAFETY: both are strings.
    let (name, value) = unsafe { (text::text(name), text::text(value)) };
    let mut config = Config::default();
    if !PROCESS_WIDE.split(' ').any(|it| name.starts_with(it)) || config.value(&name).is_none() {
        return ucs_status_t::UCS_ERR_NO_ELEM;
    }
    let result = config.modify(&name, &value);
    super::log::init();
    result.into()
}
