//! Bounded strings and memory sizes as text: `ucs/sys/string.h`.

use std::ffi::{c_char, c_int, c_void};

use super::status::ucs_status_t;
use super::text::{self, va_list};
use crate::settings::{loose, parse};

/// What `inf` and `auto` parse to, for sizes and for counts.
pub(super) const INFINITE: usize = usize::MAX;
pub(super) const AUTO: usize = usize::MAX - 1;

unsafe extern "C" {
    fn vsnprintf(
        buffer: *mut c_char,
        size: usize,
        format: *const c_char,
        arguments: va_list,
    ) -> c_int;
}

pub(super) fn parse_size(text: &str) -> Option<usize> {
    Some(parse::auto_or(&loose::size(text)?, parse::memory)?.unwrap_or(AUTO))
}

/// A size in the largest unit that divides it.
pub(super) fn show_size(size: usize) -> String {
    match size {
        INFINITE => "inf".into(),
        AUTO => "auto".into(),
        0 => "0".into(),
        _ => {
            let unit = (size.trailing_zeros() as usize / 10).min(4);
            format!("{}{}", size >> (10 * unit), ["", "K", "M", "G", "T"][unit])
        }
    }
}

/// `vsnprintf`, without its result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vsnprintf_safe(
    buf: *mut c_char,
    size: usize,
    fmt: *const c_char,
    ap: va_list,
) {
    // SAFETY: `buf` holds `size` bytes and the arguments match the format.
    unsafe { vsnprintf(buf, size, fmt, ap) };
}

/// Copies what fits of `src` into the `len` bytes of `dst`, terminates it, and returns `dst`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_strncpy_safe(
    dst: *mut c_char,
    src: *const c_char,
    len: usize,
) -> *mut c_char {
    // SAFETY: `dst` holds `len` bytes. `src` is read no further, so it need not be terminated.
    unsafe {
        let length = libc::strnlen(src, len.saturating_sub(1));
        text::store(
            dst,
            len,
            std::slice::from_raw_parts(src.cast::<u8>(), length),
        );
    }
    dst
}

/// As `ucs_strncpy_safe`, and fills the rest of `dest` with zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_strncpy_zero(dest: *mut c_char, src: *const c_char, max: usize) {
    let Some(last) = max.checked_sub(1) else {
        return;
    };
    // SAFETY: `dest` holds `max` bytes and `src` is a string.
    unsafe { *libc::strncpy(dest, src, last).add(last) = 0 };
}

/// Writes a size, such as `100`, `8K`, `inf` or `auto`, into `buf`, and returns `buf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memunits_to_str(
    value: usize,
    buf: *mut c_char,
    max: usize,
) -> *mut c_char {
    // SAFETY: `buf` holds `max` bytes.
    unsafe { text::store(buf, max, show_size(value)) };
    buf
}

/// Writes a range such as `1K..4K`, or one size if its ends are equal, and returns `buf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memunits_range_str(
    range_start: usize,
    range_end: usize,
    buf: *mut c_char,
    max: usize,
) -> *const c_char {
    let mut range = show_size(range_start);
    if range_end != range_start {
        range = format!("{range}..{}", show_size(range_end));
    }
    // SAFETY: `buf` holds `max` bytes.
    unsafe { text::store(buf, max, range) };
    buf
}

/// Parses a size, `inf` or `auto` into the `size_t` at `dest`. Returns `UCS_ERR_INVALID_PARAM`
/// for anything else.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_str_to_memunits(
    buf: *const c_char,
    dest: *mut c_void,
) -> ucs_status_t {
    // SAFETY: `buf` is a string and `dest` is a writable `size_t`.
    unsafe {
        let Some(size) = parse_size(&text::text(buf)) else {
            return ucs_status_t::UCS_ERR_INVALID_PARAM;
        };
        dest.cast::<usize>().write(size);
    }
    ucs_status_t::UCS_OK
}

/// The index of `str` in a list that ends in null, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_string_find_in_list(
    str: *const c_char,
    string_list: *mut *const c_char,
    case_sensitive: c_int,
) -> isize {
    // SAFETY: they are a string, and a list of strings that ends in null.
    let (wanted, names) = unsafe { (text::text(str), text::names(string_list)) };
    let index = names.iter().position(|name| match case_sensitive {
        0 => name.eq_ignore_ascii_case(&wanted),
        _ => *name == wanted,
    });
    index.map_or(-1, |index| index as isize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_survive_printing() {
        assert_eq!(
            [1023, 1024, 1536, 3 << 30].map(show_size),
            ["1023", "1K", "1536", "3G"]
        );
        for shift in 0..usize::BITS {
            for size in [1 << shift, (1 << shift) - 1, usize::MAX << shift] {
                assert_eq!(parse_size(&show_size(size)), Some(size));
            }
        }
    }
}
