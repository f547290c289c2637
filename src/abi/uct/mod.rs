//! libuct: the transports, without UCP's protocols.
//!
//! Most of UCT is inline code that calls through the operations table at the start of an
//! interface. `loopback`, `cma`, `stream` and `cm` each fill in such a table, over `refused`.

pub mod cm;
mod cma;
pub mod component;
pub mod config;
mod direct;
pub mod endpoint;
pub mod iface;
mod loopback;
pub mod memory;
mod refused;
mod stream;
pub mod types;
mod v2;
pub mod worker;

use std::ffi::{c_char, c_void};

use self::types::uct_iov_t;
use super::ucs::status::ucs_status_t;
use crate::error::{Error, Result};
use crate::sys::span::{Dst, Src};

/// The most pieces in one operation.
const MAX_IOV: usize = 16;

/// Reads a field of a caller's struct if its bit is in the struct's `field_mask`. Use it in an
/// `unsafe` block. The struct may be an older, shorter one, so no reference to it is made.
macro_rules! field {
    ($params:expr, $bit:expr, $($name:ident).+) => {
        match (*$params).field_mask & $bit as u64 {
            0 => None,
            _ => Some((*$params).$($name).+),
        }
    };
}
use field;

/// Logs why a call is refused.
macro_rules! invalid {
    ($($text:tt)*) => {{
        log::error!($($text)*);
        $crate::error::Error::InvalidParam
    }};
}
use invalid;

/// Stores the result of a call where the caller asked for it.
///
/// # Safety
///
/// The place is writable, if the result is a value.
unsafe fn deliver<T>(result: Result<T>, place: *mut T) -> ucs_status_t {
    // SAFETY: the caller's place is writable.
    result.map(|value| unsafe { place.write(value) }).into()
}

/// The status of an operation that may go on after its call.
#[inline(always)]
fn progress_status(goes_on: Result<bool>) -> ucs_status_t {
    match goes_on {
        Ok(false) => ucs_status_t::UCS_OK,
        Ok(true) => ucs_status_t::UCS_INPROGRESS,
        Err(error) => error.into(),
    }
}

/// The result of a buffered send: a length or a negative status.
#[inline(always)]
fn length_status(length: Result<usize>) -> isize {
    length.map_or_else(|error| error as isize, |length| length as isize)
}

/// A name in a C array, cut short if it must be.
fn c_name<const N: usize>(name: &str) -> [c_char; N] {
    let mut array = [0; N];
    for (place, byte) in array[..N - 1].iter_mut().zip(name.bytes()) {
        *place = byte as c_char;
    }
    array
}

/// A list for C, which gives it back to `free`.
fn c_list<T: Copy>(items: &[T]) -> Result<*mut T> {
    // SAFETY: the memory is checked, and has room and alignment for the items.
    unsafe {
        let list = libc::malloc(size_of_val(items).max(1)).cast::<T>();
        if list.is_null() {
            return Err(Error::NoMemory);
        }
        list.copy_from_nonoverlapping(items.as_ptr(), items.len());
        Ok(list)
    }
}

/// The caller's buffer.
///
/// # Safety
///
/// The buffer has `len` bytes for as long as the view is used.
#[inline(always)]
unsafe fn source<'a>(buffer: *const c_void, len: usize) -> Src<'a> {
    // SAFETY: the buffer has `len` bytes while the view is used.
    unsafe { Src::from_raw(buffer.cast(), len) }
}

/// The caller's pieces and their total size.
///
/// # Safety
///
/// `iov` has `count` entries, whose memory is valid for as long as the views are used.
#[inline(always)]
unsafe fn pieces<'a>(
    iov: *const uct_iov_t,
    count: usize,
    max_count: usize,
) -> Result<(impl Iterator<Item = Dst<'a>>, usize)> {
    if count > max_count {
        return Err(invalid!(
            "{count} pieces are more than max_iov, {max_count}"
        ));
    }
    // SAFETY: the caller's array has `count` entries.
    let entries = (0..count).map(move |index| unsafe { iov.add(index).read() });
    let is_strided = |it: uct_iov_t| it.count > 1 && it.stride != 0 && it.stride != it.length;
    if entries.clone().any(is_strided) {
        return Err(crate::logging::unsupported("a stride in uct_iov_t"));
    }
    let view = |it: uct_iov_t| {
        // SAFETY: each entry describes the caller's memory.
        unsafe {
            Dst::from_raw(
                it.buffer.cast(),
                it.length.saturating_mul(it.count as usize),
            )
        }
    };
    let views = entries.map(view);
    Ok((
        views.clone(),
        views.map(Dst::len).fold(0, usize::saturating_add),
    ))
}
