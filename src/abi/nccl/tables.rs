//! The tables, and the adapters from older signatures to those in `calls`. `packaging/nccl.c` gives
//! the tables the names that NCCL looks for.

use std::ffi::{c_char, c_int};

use super::calls::{self, Comm, Handle, Request, Size, Unused};
use super::log::{Code, Logger, answer};
use super::properties::get_properties;
use crate::nccl::{Instance, Listener, Memory};
use crate::sys::fork::PerProcess;

/// Before version 11, calls name no context, and nothing ends it.
static PROCESS: PerProcess<Instance> = PerProcess::new();

const NONE: Unused = std::ptr::null_mut();

/// A function, whose signature depends on the version.
type Slot = *const ();

/// Every version's table is the start of this one, so all have the newest one's size.
#[repr(C)]
pub struct Table {
    name: *const c_char,
    init: Slot,
    devices: Slot,
    get_properties: Slot,
    listen: Slot,
    connect: Slot,
    accept: Slot,
    reg_mr: Slot,
    reg_mr_dma_buf: Slot,
    dereg_mr: Slot,
    isend: Slot,
    irecv: Slot,
    iflush: Slot,
    test: Slot,
    close_send: Slot,
    close_recv: Slot,
    close_listen: Slot,
    get_device_mr: Slot,
    irecv_consumed: Slot,
    make_v_device: Slot,
    finalize: Slot,
    set_net_attr: Slot,
}

const _: () = assert!(size_of::<Table>() == 22 * size_of::<Slot>());

// SAFETY: it points only to code and to constant text.
unsafe impl Sync for Table {}

const V12: Table = Table {
    name: c"rucx".as_ptr(),
    init: calls::init as Slot,
    devices: calls::devices as Slot,
    get_properties: get_properties::<12> as Slot,
    listen: calls::listen as Slot,
    connect: calls::connect as Slot,
    accept: calls::accept as Slot,
    reg_mr: calls::register::<usize> as Slot,
    reg_mr_dma_buf: calls::register_dma_buf::<usize> as Slot,
    dereg_mr: calls::deregister as Slot,
    isend: calls::isend::<usize> as Slot,
    irecv: calls::irecv::<usize> as Slot,
    iflush: calls::iflush as Slot,
    test: calls::test as Slot,
    close_send: calls::close::<Comm> as Slot,
    close_recv: calls::close::<Comm> as Slot,
    close_listen: calls::close::<Listener> as Slot,
    get_device_mr: std::ptr::null(),
    irecv_consumed: std::ptr::null(),
    make_v_device: std::ptr::null(),
    finalize: calls::close::<Instance> as Slot,
    set_net_attr: std::ptr::null(),
};

const V11: Table = Table {
    get_properties: get_properties::<11> as Slot,
    ..V12
};

const V10: Table = Table {
    get_properties: get_properties::<10> as Slot,
    init: init_v10 as Slot,
    listen: listen_v6 as Slot,
    connect: connect_v10 as Slot,
    ..V11
};

const V9: Table = Table {
    get_properties: get_properties::<9> as Slot,
    init: init_v6 as Slot,
    connect: connect_v7 as Slot,
    isend: isend_v6::<usize> as Slot,
    irecv: irecv_v6::<usize> as Slot,
    ..V10
};

const V8: Table = Table {
    get_properties: get_properties::<8> as Slot,
    isend: isend_v6::<c_int> as Slot,
    irecv: irecv_v6::<c_int> as Slot,
    ..V9
};

const V7: Table = Table {
    get_properties: get_properties::<7> as Slot,
    reg_mr: calls::register::<c_int> as Slot,
    ..V8
};

const V6: Table = Table {
    get_properties: get_properties::<6> as Slot,
    connect: connect_v6 as Slot,
    accept: accept_v6 as Slot,
    ..V7
};

#[unsafe(no_mangle)]
pub static rucx_nccl_v6: Table = V6;
#[unsafe(no_mangle)]
pub static rucx_nccl_v7: Table = V7;
#[unsafe(no_mangle)]
pub static rucx_nccl_v8: Table = V8;
#[unsafe(no_mangle)]
pub static rucx_nccl_v9: Table = V9;
#[unsafe(no_mangle)]
pub static rucx_nccl_v10: Table = V10;
#[unsafe(no_mangle)]
pub static rucx_nccl_v11: Table = V11;
#[unsafe(no_mangle)]
pub static rucx_nccl_v12: Table = V12;

extern "C" fn init_v6(logger: Logger) -> Code {
    answer("init", || calls::start(logger))
}

extern "C" fn init_v10(logger: Logger, _profiler: Unused) -> Code {
    init_v6(logger)
}

/// # Safety
///
/// The arguments must be as `calls::listen` takes them.
unsafe extern "C" fn listen_v6(
    device: c_int,
    handle: *mut Handle,
    out: *mut *mut Listener,
) -> Code {
    // SAFETY: the caller's promises are passed on.
    unsafe { calls::listen(Some(PROCESS.get()), device, handle, out) }
}

/// # Safety
///
/// The arguments must be as `calls::connect` takes them.
unsafe extern "C" fn connect_v6(
    device: c_int,
    handle: Option<&Handle>,
    out: *mut *mut Comm,
) -> Code {
    // SAFETY: the caller's promises are passed on.
    unsafe { connect_v7(device, handle, out, NONE) }
}

/// # Safety
///
/// The arguments must be as `calls::connect` takes them.
unsafe extern "C" fn connect_v7(
    device: c_int,
    handle: Option<&Handle>,
    out: *mut *mut Comm,
    offload: Unused,
) -> Code {
    // SAFETY: the caller's promises are passed on.
    unsafe { calls::connect(Some(PROCESS.get()), device, handle, out, offload) }
}

/// # Safety
///
/// The arguments must be as `calls::connect` takes them.
unsafe extern "C" fn connect_v10(
    device: c_int,
    _config: Unused,
    handle: Option<&Handle>,
    out: *mut *mut Comm,
    offload: Unused,
) -> Code {
    // SAFETY: the caller's promises are passed on.
    unsafe { connect_v7(device, handle, out, offload) }
}

/// # Safety
///
/// The arguments must be as `calls::accept` takes them.
unsafe extern "C" fn accept_v6(listener: Option<&Listener>, out: *mut *mut Comm) -> Code {
    // SAFETY: the caller's promises are passed on.
    unsafe { calls::accept(listener, out, NONE) }
}

/// # Safety
///
/// The arguments must be as `calls::isend` takes them.
unsafe extern "C" fn isend_v6<S: Size>(
    comm: Option<&Comm>,
    data: *const u8,
    size: S,
    tag: c_int,
    memory: *const Memory,
    out: *mut *const Request,
) -> Code {
    // SAFETY: the caller's promises are passed on.
    unsafe { calls::isend(comm, data, size, tag, memory, NONE, out) }
}

/// # Safety
///
/// The arguments must be as `calls::irecv` takes them.
unsafe extern "C" fn irecv_v6<S: Size>(
    comm: Option<&Comm>,
    count: c_int,
    data: *const *mut u8,
    sizes: *const S,
    tags: *const c_int,
    memories: *const *const Memory,
    out: *mut *const Request,
) -> Code {
    // SAFETY: the caller's promises are passed on.
    unsafe { calls::irecv(comm, count, data, sizes, tags, memories, NONE, out) }
}
