//! Exports that no public header declares. `ucx_perftest` and its modules import them.

use std::ffi::{c_char, c_int, c_long, c_uint, c_void};
use std::ptr;

use libc::{cpu_set_t, iovec};

use crate::sys::ticks;

/// Whether the program's inline clock reads the time-stamp counter. While this is `UCS_TRY`, it
/// calls `ucs_x86_init_tsc_freq` first; under `UCS_NO` it counts microseconds.
#[cfg(target_arch = "x86_64")]
#[unsafe(no_mangle)]
static ucs_arch_x86_enable_rdtsc: std::sync::atomic::AtomicI32 =
    std::sync::atomic::AtomicI32::new(super::types::ucs_ternary_auto_value::UCS_TRY as i32);

#[cfg(target_arch = "x86_64")]
#[unsafe(no_mangle)]
extern "C" fn ucs_x86_init_tsc_freq() {
    let usable = ticks::per_second().is_some();
    ucs_arch_x86_enable_rdtsc.store(usable.into(), std::sync::atomic::Ordering::Relaxed);
}

/// The rate of the program's inline clock.
#[unsafe(no_mangle)]
pub(super) extern "C" fn ucs_get_cpu_clocks_per_sec() -> f64 {
    ticks::per_second().unwrap_or(1e6)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn ucs_get_page_size() -> usize {
    // SAFETY: the call has no conditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

#[unsafe(no_mangle)]
extern "C" fn ucs_sys_get_num_cpus() -> c_long {
    // SAFETY: the call has no conditions.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }
}

/// The CPUs of the process's first thread.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucs_sys_getaffinity(cpuset: *mut cpu_set_t) -> c_int {
    // SAFETY: `cpuset` is writable.
    unsafe { libc::sched_getaffinity(libc::getpid(), size_of::<cpu_set_t>(), cpuset) }
}

/// Binds the calling thread.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucs_sys_setaffinity(cpuset: *const cpu_set_t) -> c_int {
    // SAFETY: `cpuset` is readable.
    unsafe { libc::sched_setaffinity(0, size_of::<cpu_set_t>(), cpuset) }
}

/// A number that differs between calls and between processes, forked ones included.
#[unsafe(no_mangle)]
extern "C" fn ucs_generate_uuid(seed: u64) -> u64 {
    seed ^ crate::sys::random::secret()
}

#[unsafe(no_mangle)]
extern "C" fn ucs_malloc(size: usize, _name: *const c_char) -> *mut c_void {
    // SAFETY: the call has no conditions.
    unsafe { libc::malloc(size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucs_free(memory: *mut c_void) {
    // SAFETY: `memory` is null or came from `malloc`.
    unsafe { libc::free(memory) }
}

/// Loads the module with which upstream's `ucx_perftest` allocates GPU memory, from that program's own
/// install. The transports are built in, and UCX's other modules need UCX's internals.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucs_load_modules(
    framework: *const c_char,
    _modules: *const c_char,
    _once: *mut c_void,
    _flags: c_uint,
) {
    use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
    // SAFETY: the name is a C string.
    let is_perftest =
        unsafe { crate::abi::stream::text(framework) }.is_some_and(|it| it == "ucx_perftest");
    if is_perftest
        && crate::gpu::driver().is_ok()
        && let Ok(program) = std::env::current_exe()
    {
        let path = program.with_file_name("../lib/ucx/libucx_perftest_cuda.so.0");
        // SAFETY: the module's constructor fills a table of the program's, which has asked for that.
        match unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) } {
            Ok(module) => _ = module.into_raw(),
            Err(error) => log::debug!("ucx_perftest has no CUDA module: {error}"),
        }
    }
}

/// Copies up to `limit` bytes between `buffer` and the vector, from `offset` bytes into it.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucs_iov_copy(
    iov: *const iovec,
    count: usize,
    mut offset: usize,
    buffer: *mut u8,
    limit: usize,
    from_buffer: c_int,
) -> usize {
    let mut copied = 0;
    for index in 0..count {
        // SAFETY: `iov` has `count` valid entries, and `buffer` holds `limit` bytes.
        unsafe {
            let iovec { iov_base, iov_len } = *iov.add(index);
            let skipped = offset.min(iov_len);
            let length = (iov_len - skipped).min(limit - copied);
            let (piece, flat) = (iov_base.cast::<u8>().add(skipped), buffer.add(copied));
            let (source, target) = if from_buffer != 0 {
                (flat, piece)
            } else {
                (piece, flat)
            };
            ptr::copy(source, target, length);
            offset -= skipped;
            copied += length;
        }
    }
    copied
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iov_copy_skips_and_stops() {
        let (mut first, mut second) = (*b"abc", *b"defg");
        let iov = [&mut first[..], &mut [], &mut second[..]].map(|piece| iovec {
            iov_base: piece.as_mut_ptr().cast(),
            iov_len: piece.len(),
        });
        let mut flat = *b"....";
        // SAFETY: the vector and the buffer are as long as stated.
        unsafe {
            assert_eq!(ucs_iov_copy(iov.as_ptr(), 3, 2, flat.as_mut_ptr(), 3, 0), 3);
            assert_eq!(ucs_iov_copy(iov.as_ptr(), 3, 5, flat.as_mut_ptr(), 4, 1), 2);
        }
        assert_eq!((&flat, &second), (b"cde.", b"decd"));
    }

    #[test]
    fn one_seed_gives_different_ids() {
        assert_ne!(ucs_generate_uuid(1), ucs_generate_uuid(1));
    }
}
