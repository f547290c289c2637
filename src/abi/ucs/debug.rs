//! Giving signals back to the program: `ucs/debug/debug.h`.

use std::ffi::c_int;

/// Has nothing to do, because the library handles no signal.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_debug_disable_signal(_signum: c_int) {}

/// The same for every signal. JUCX imports it, and no public header declares it.
#[unsafe(no_mangle)]
extern "C" fn ucs_debug_disable_signals() {}
