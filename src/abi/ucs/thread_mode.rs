//! The names of the thread modes: `ucs/type/thread_mode.h`.

use std::ffi::c_char;

/// What each `ucs_thread_mode_t` is called.
#[unsafe(no_mangle)]
pub static mut ucs_thread_mode_names: [*const c_char; 3] = [
    c"single".as_ptr(),
    c"serialized".as_ptr(),
    c"multi".as_ptr(),
];
