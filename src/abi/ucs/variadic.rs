//! The names of the variadic exports. Their prototypes are in the hand-written headers.
//!
//! rustc exports only symbols defined in Rust, so each name is a jump to its body in
//! `variadic.c` that leaves the argument registers and the stack as the caller set them.

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    ($body:ident) => {
        std::arch::naked_asm!("jmp {}", sym $body)
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    ($body:ident) => {
        std::arch::naked_asm!("b {}", sym $body)
    };
}

macro_rules! export {
    ($($name:ident => $body:ident,)*) => {$(
        #[allow(clashing_extern_declarations, reason = "only the address is used")]
        unsafe extern "C" {
            fn $body();
        }

        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            jump!($body)
        }
    )*};
}

export! {
    ucs_fatal_error_format => rucx_fatal_error_format,
    ucs_log_dispatch => rucx_log_dispatch,
    ucs_snprintf_safe => rucx_snprintf_safe,
    ucs_snprintf_zero => rucx_snprintf_zero,
    ucs_string_buffer_appendf => rucx_string_buffer_appendf,
    ucs_string_split => rucx_string_split,
}
