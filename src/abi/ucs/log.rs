//! A program's own messages in the library's log: `ucs/debug/log_def.h`.

use std::ffi::{c_char, c_int, c_uint};
use std::fmt;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};

use super::global_opts::ucs_global_opts;
use super::text::{self, va_list};
use super::types::{ucs_log_component_config_t, ucs_log_level_t};
use crate::logging::{self, Escaped, Level};

/// Whether a message goes on to the next handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum ucs_log_func_rc_t {
    UCS_LOG_FUNC_RC_STOP,
    UCS_LOG_FUNC_RC_CONTINUE,
}

/// Receives a message as a `printf` format and its arguments. It may run on any thread and inside
/// any call, so it must not call into UCP or UCT.
pub type ucs_log_func_t = Option<
    unsafe extern "C" fn(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        level: ucs_log_level_t,
        comp_conf: *const ucs_log_component_config_t,
        message: *const c_char,
        ap: va_list,
    ) -> ucs_log_func_rc_t,
>;

// These are in `variadic.c`, which has to start the arguments again for each handler.
unsafe extern "C" {
    /// The pushed handlers, oldest first, and then nulls.
    safe static rucx_log_handlers: [AtomicPtr<()>; 32];

    fn rucx_log_dispatch(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        level: c_int,
        component: *const ucs_log_component_config_t,
        format: *const c_char,
        ...
    );
}

/// The name of each level. The null at `UCS_LOG_LEVEL_LAST` ends those that a setting accepts.
#[unsafe(no_mangle)]
pub static mut ucs_log_level_names: [*const c_char; 14] = [
    c"FATAL".as_ptr(),
    c"ERROR".as_ptr(),
    c"WARN".as_ptr(),
    c"DIAG".as_ptr(),
    c"INFO".as_ptr(),
    c"DEBUG".as_ptr(),
    c"TRACE".as_ptr(),
    c"REQ".as_ptr(),
    c"DATA".as_ptr(),
    c"ASYNC".as_ptr(),
    c"FUNC".as_ptr(),
    c"POLL".as_ptr(),
    ptr::null(),
    c"PRINT".as_ptr(),
];

/// Starts the logger, and shows its level to the program's inline checks. A level that the
/// program stored there itself stays until the logger's changes.
pub(crate) fn init() {
    static SHOWN: AtomicU8 = AtomicU8::new(Level::Warn as u8);
    let level = logging::level() as u8;
    if SHOWN.swap(level, Ordering::Relaxed) != level {
        // SAFETY: the field is an aligned integer, and a reader may see either value.
        unsafe {
            let field = &raw mut ucs_global_opts.log_component.log_level;
            field.cast::<c_int>().write_volatile(level.into());
        }
    }
}

/// Gives every message, the library's too, to `handler` before the earlier handlers and the log.
/// At most 32 can be pushed.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_push_handler(handler: ucs_log_func_t) {
    let Some(handler) = handler else { return };
    init();
    logging::divert(hand_over);
    let take = |slot: &AtomicPtr<()>| {
        let (free, order) = (ptr::null_mut(), Ordering::SeqCst);
        (slot.compare_exchange(free, handler as *mut (), order, order)).is_ok()
    };
    if !rucx_log_handlers.iter().any(take) {
        log::error!("cannot push over {} log handlers", rucx_log_handlers.len());
    }
}

/// Removes the handler that was pushed last.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_log_pop_handler() {
    let mut slots = rucx_log_handlers.iter().rev();
    slots.any(|slot| !slot.swap(ptr::null_mut(), Ordering::SeqCst).is_null());
}

/// Gives one of the library's messages to the handlers. False if there are none.
fn hand_over(level: Level, file: &str, line: u32, module: &str, text: fmt::Arguments<'_>) -> bool {
    if rucx_log_handlers[0].load(Ordering::SeqCst).is_null() {
        return false;
    }
    init();
    let text = text.to_string();
    let [file, module, text] = [file, module, &text].map(|it| format!("{}\0", Escaped(it)));
    // SAFETY: each string is terminated, and the format takes one.
    unsafe {
        rucx_log_dispatch(
            file.as_ptr().cast(),
            line,
            module.as_ptr().cast(),
            level as c_int,
            &raw const ucs_global_opts.log_component,
            c"%s".as_ptr(),
            text.as_ptr(),
        );
    }
    true
}

/// Logs a message if its component's level and file filter admit it, one line for each of its
/// own. A null `comp_conf` means the library's. A fatal message aborts the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_log_default_handler(
    file: *const c_char,
    line: c_uint,
    _function: *const c_char,
    level: MaybeUninit<ucs_log_level_t>,
    comp_conf: *const ucs_log_component_config_t,
    format: *const c_char,
    ap: va_list,
) -> ucs_log_func_rc_t {
    // SAFETY: the arguments match the format. This comes first so that `%m` sees the caller's errno.
    let message = unsafe { text::format(format, ap) };
    init();
    // SAFETY: C passed integers for the levels, strings, and a component or null.
    let (level, threshold, component, file, selected) = unsafe {
        let global = &raw const ucs_global_opts.log_component;
        let component = if comp_conf.is_null() {
            global
        } else {
            comp_conf
        }
        .read();
        let filter = component.file_filter;
        let selected = filter.is_null() || file.is_null() || libc::fnmatch(filter, file, 0) == 0;
        let number = |level: MaybeUninit<ucs_log_level_t>| level.as_ptr().cast::<c_uint>().read();
        (
            number(level),
            number(component.log_level),
            component,
            text::text(file),
            selected,
        )
    };
    let fatal = level == ucs_log_level_t::UCS_LOG_LEVEL_FATAL as c_uint;
    let always = fatal || level == ucs_log_level_t::UCS_LOG_LEVEL_PRINT as c_uint;
    if always || (selected && level <= threshold) {
        let level = Level::ALL
            .get(level as usize)
            .copied()
            .unwrap_or(Level::Info);
        let name = component.name.map(|byte| byte as u8);
        let name = String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or(&[]));
        for text in String::from_utf8_lossy(&message).lines() {
            logging::write(level, &name, &file, line, format_args!("{text}"));
        }
    }
    if fatal {
        // SAFETY: the call has no conditions. It saves what the program has buffered.
        unsafe { libc::fflush(ptr::null_mut()) };
        std::process::abort();
    }
    ucs_log_func_rc_t::UCS_LOG_FUNC_RC_CONTINUE
}
