//! Checksums: `ucs/algorithm/crc.h`.

use std::ffi::c_void;

/// The CRC-32 of `size` bytes, as zlib computes it. `prev_crc` is that of the bytes before, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_crc32(prev_crc: u32, buffer: *const c_void, size: usize) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(prev_crc);
    if size > 0 {
        // SAFETY: `buffer` holds `size` bytes.
        hasher.update(unsafe { std::slice::from_raw_parts(buffer.cast(), size) });
    }
    hasher.finalize()
}
