//! What all interfaces share, and the exports that lead into their operations tables.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use super::component::Md;
use super::types::*;
use super::worker::Worker;
use super::{cma, config, deliver, field, invalid, loopback, stream};
use crate::abi::stream::text;
use crate::abi::ucs::status::ucs_status_t;
use crate::abi::ucs::types::UCS_SYS_DEVICE_ID_UNKNOWN;
use crate::error::{Error, Result};
use crate::logging;
use crate::sys::heap::Buf;
use crate::sys::span::{Dst, Src};
use crate::transport::lookout::Lookout;
use crate::uct::Tl;
use crate::uct::address::{self, DEVICE_LEN, Foreign};

/// The start of every interface.
#[repr(C)]
pub(super) struct Base {
    ops: uct_iface_ops,
    handlers: [Cell<(uct_am_callback_t, *mut c_void)>; UCT_AM_ID_MAX],
    /// This byte of a message's data must be at a multiple of `alignment`.
    align_offset: usize,
    alignment: usize,
    /// Where pack callbacks write, unless they can write in place.
    scratch: Cell<Option<Buf>>,
    pub lookout: Lookout,
    pub tl: Tl,
    /// See `sys::process::host_id`.
    pub host: u64,
    pub md: uct_md_h,
    pub worker: uct_worker_h,
}

impl Base {
    /// # Safety
    ///
    /// The handle is an interface that stays open while the reference is used.
    pub unsafe fn of<'a>(iface: uct_iface_h) -> &'a Self {
        // SAFETY: every interface starts with one.
        unsafe { &*iface.cast() }
    }

    /// Runs a message's handler. The data is never the handler's to keep.
    ///
    /// # Safety
    ///
    /// The handlers that the application set are still valid with their arguments.
    #[inline(always)]
    pub unsafe fn handle(&self, id: u8, data: Src<'_>) {
        let start = data.as_ptr().cast_mut();
        // SAFETY: the application set the handler with this argument.
        unsafe {
            match self.handlers.get(usize::from(id)).map(Cell::get) {
                Some((Some(handler), arg)) if self.padding(start) == 0 => {
                    handler(arg, start.cast(), data.len(), 0);
                }
                _ => self.handle_copy(id, data),
            }
        }
    }

    /// # Safety
    ///
    /// The handlers that the application set are still valid with their arguments.
    #[cold]
    unsafe fn handle_copy(&self, id: u8, data: Src<'_>) {
        let Some((Some(handler), arg)) = self.handlers.get(usize::from(id)).map(Cell::get) else {
            return log::warn!("dropping an active message, since identifier {id} has no handler");
        };
        let copy = Buf::new(data.len() + self.alignment).expect("memory for one message");
        let place = copy.dst().skip(self.padding(copy.dst().as_ptr()));
        place.copy_from(data);
        // SAFETY: the application set the handler with this argument.
        unsafe { handler(arg, place.as_ptr().cast(), data.len(), 0) };
    }

    /// Shows `action` the bytes that a pack callback writes, at most `limit`, and returns how many.
    ///
    /// # Safety
    ///
    /// The callback takes `arg`, and writes no more than `limit` bytes.
    pub unsafe fn with_packed(
        &self,
        pack: uct_pack_callback_t,
        arg: *mut c_void,
        limit: usize,
        action: impl FnOnce(Src<'_>) -> Result,
    ) -> Result<usize> {
        let kept = self.scratch.take().filter(|it| it.len() >= limit);
        let scratch = kept.or_else(|| Buf::new(limit)).ok_or(Error::NoMemory)?;
        // SAFETY: the callback is the caller's, and the buffer holds `limit` bytes.
        let len = unsafe { run_pack(pack, arg, scratch.dst().take(limit)) };
        let result = action(scratch.src().take(len));
        self.scratch.set(Some(scratch));
        result.map(|()| len)
    }

    /// How far past `start` a message's data would be aligned.
    #[inline(always)]
    fn padding(&self, start: *mut u8) -> usize {
        start.addr().wrapping_add(self.align_offset).wrapping_neg() & (self.alignment - 1)
    }

    /// The attributes that do not depend on the transport.
    pub fn attributes(&self) -> uct_iface_attr {
        // SAFETY: the struct holds only numbers.
        let zeros = unsafe { std::mem::zeroed() };
        let (overhead, latency, bandwidth) = match self.tl {
            Tl::Loopback => (10e-9, 0.0, 20e9),
            Tl::Sysv | Tl::Posix => (10e-9, 80e-9, 16e9),
            Tl::Cma => (2e-6, 80e-9, 11e9),
            Tl::Tcp => (5e-6, 10e-6, 0.0),
            Tl::Verbs => (75e-9, 1e-6, 0.0),
        };
        uct_iface_attr {
            device_addr_len: DEVICE_LEN,
            overhead,
            latency: ucs_linear_func_t { c: latency, m: 0.0 },
            bandwidth: uct_ppn_bandwidth {
                dedicated: bandwidth,
                shared: 0.0,
            },
            max_num_eps: usize::MAX,
            dev_num_paths: 1,
            ctl_device: UCS_SYS_DEVICE_ID_UNKNOWN,
            ..zeros
        }
    }

    /// The host in a peer's device address, if the address is of this transport.
    ///
    /// # Safety
    ///
    /// The address is null or a peer's device address.
    pub unsafe fn peer_host(&self, address: *const uct_device_addr_t) -> Option<u64> {
        let address = address.cast::<[u8; 4]>();
        // SAFETY: the address is null or a peer's. If it has our stamp, it has our length.
        unsafe {
            let is_ours = address.as_ref() == Some(&address::stamp(self.tl));
            is_ours.then(|| u64::from_le_bytes(address.add(1).cast::<[u8; 8]>().read()))
        }
    }

    /// As `peer_host`, for a caller that means to connect.
    ///
    /// # Safety
    ///
    /// The address is null or a peer's device address.
    pub unsafe fn require_host(&self, address: *const uct_device_addr_t) -> Result<u64> {
        // SAFETY: the address is null or a peer's, and every library's has at least four bytes.
        let (host, found) =
            unsafe { (self.peer_host(address), address.cast::<[u8; 4]>().as_ref()) };
        host.ok_or_else(|| {
            log::error!("{}", Foreign("device address", self.tl, found.copied()));
            Error::Unreachable
        })
    }
}

/// Runs a pack callback, and returns how many bytes it wrote.
///
/// # Safety
///
/// The callback takes `arg`, and `space` holds the `max_bcopy` of its operation.
#[inline(always)]
pub(super) unsafe fn run_pack(
    pack: uct_pack_callback_t,
    arg: *mut c_void,
    space: Dst<'_>,
) -> usize {
    // SAFETY: the application passed the callback with this argument.
    let len = pack.map_or(0, |pack| unsafe { pack(space.as_ptr().cast(), arg) });
    assert!(
        len <= space.len(),
        "a pack callback wrote {len} bytes, which is more than max_bcopy"
    );
    len
}

/// Refuses a message's identifier or size if it is past the limit.
#[inline(always)]
pub(super) fn check_message(id: u8, len: usize, max_len: usize) -> Result {
    #[cold]
    fn refuse(id: u8, len: usize, max_len: usize) -> Error {
        match len > max_len {
            true => invalid!("a message of {len} bytes is past this call's limit of {max_len}"),
            false => invalid!("message identifier {id} is not below {UCT_AM_ID_MAX}"),
        }
    }
    match usize::from(id) < UCT_AM_ID_MAX && len <= max_len {
        true => Ok(()),
        false => Err(refuse(id, len, max_len)),
    }
}

/// # Safety
///
/// The interface is open, and the place has `device_addr_len` bytes.
pub(super) unsafe extern "C" fn get_device_address(
    iface: uct_iface_h,
    addr: *mut uct_device_addr_t,
) -> ucs_status_t {
    // SAFETY: the handle is an interface, and the place has `device_addr_len` bytes.
    unsafe {
        let base = Base::of(iface);
        deliver(Ok(address::pack_device(base.tl, base.host)), addr.cast())
    }
}

/// # Safety
///
/// The domain and the worker are open, the fields of the parameters' mask are set, and the
/// configuration is null or not released.
unsafe fn open(
    md: uct_md_h,
    worker: uct_worker_h,
    params: *const uct_iface_params_t,
    config: *const uct_iface_config_t,
) -> Result<uct_iface_h> {
    use uct_iface_params_field::*;
    // SAFETY: the handles are open, and the fields that the mask names are set.
    unsafe {
        let mode = field!(params, UCT_IFACE_PARAM_FIELD_OPEN_MODE, open_mode);
        let mode = mode.ok_or_else(|| invalid!("uct_iface_open needs an open_mode"))?;
        if mode & uct_iface_open_mode::UCT_IFACE_OPEN_MODE_DEVICE as u64 == 0 {
            return Err(logging::unsupported(
                "uct_iface_open on anything but a device",
            ));
        }
        // Programs fill in the device without setting its bit, and the mode says that it is there.
        let (domain, resource) = (Md::of(md), (*params).mode.device);
        let device = text(resource.dev_name).unwrap_or_default();
        domain.check_transport(&text(resource.tl_name).unwrap_or_default())?;
        domain.check_device(&device)?;
        Worker::of(worker).check_threads()?;
        let alignment =
            field!(params, UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT, am_alignment).unwrap_or(1);
        if !alignment.is_power_of_two() || alignment > 1 << 20 {
            return Err(invalid!(
                "am_alignment is {alignment}, not a power of two up to 1M"
            ));
        }
        let align_offset = field!(
            params,
            UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET,
            am_align_offset
        );
        let base = |ops| Base {
            ops,
            handlers: [const { Cell::new((None, null_mut())) }; UCT_AM_ID_MAX],
            align_offset: align_offset.unwrap_or(0),
            alignment,
            lookout: Lookout::default(),
            scratch: Cell::new(None),
            tl: domain.tl,
            host: crate::sys::process::host_id(),
            md,
            worker,
        };
        match domain.tl {
            Tl::Loopback => Ok(loopback::open(base(loopback::OPS))),
            Tl::Cma => Ok(cma::open(base(cma::OPS))),
            tl => {
                let settings = match config.is_null() {
                    true => domain.settings.clone(),
                    false => config::settings_of(config)?,
                };
                let devices = match &domain.devices {
                    Some(devices) => devices.clone(),
                    None => tl.devices(&settings, tl.is_network().then_some(&device))?,
                };
                let handler = field!(params, UCT_IFACE_PARAM_FIELD_ERR_HANDLER, err_handler);
                let arg = field!(
                    params,
                    UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG,
                    err_handler_arg
                );
                let on_error = (handler.flatten(), arg.unwrap_or(null_mut()));
                stream::open(base(stream::ops(tl)), &devices, on_error)
            }
        }
    }
}

/// Opens an interface on one of a domain's resources. The worker's progress calls serve it from
/// `uct_iface_progress_enable` on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_open(
    md: uct_md_h,
    worker: uct_worker_h,
    params: *const uct_iface_params_t,
    config: *const uct_iface_config_t,
    iface_p: *mut uct_iface_h,
) -> ucs_status_t {
    if md.is_null() || worker.is_null() || params.is_null() {
        return invalid!("uct_iface_open needs a memory domain, a worker and parameters").into();
    }
    // SAFETY: the arguments are as documented.
    unsafe { deliver(open(md, worker, params, config), iface_p) }
}

/// Closes an interface, after its endpoints. It waits up to a second for peers to take what was
/// sent and not flushed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_close(iface: uct_iface_h) {
    // SAFETY: the table's entry has the same conditions.
    unsafe { ((*iface).ops.iface_close)(iface) }
}

/// Reports what an interface can do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_query(
    iface: uct_iface_h,
    iface_attr: *mut uct_iface_attr_t,
) -> ucs_status_t {
    // SAFETY: the table's entry has the same conditions.
    unsafe { ((*iface).ops.iface_query)(iface, iface_attr) }
}

/// Writes `device_addr_len` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_get_device_address(
    iface: uct_iface_h,
    addr: *mut uct_device_addr_t,
) -> ucs_status_t {
    // SAFETY: the table's entry has the same conditions.
    unsafe { ((*iface).ops.iface_get_device_address)(iface, addr) }
}

/// Writes `iface_addr_len` bytes. Whoever has them can send to the interface.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_get_address(
    iface: uct_iface_h,
    addr: *mut uct_iface_addr_t,
) -> ucs_status_t {
    // SAFETY: the table's entry has the same conditions.
    unsafe { ((*iface).ops.iface_get_address)(iface, addr) }
}

/// Whether an endpoint to this peer is worth trying. `iface_addr` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_is_reachable(
    iface: uct_iface_h,
    dev_addr: *const uct_device_addr_t,
    iface_addr: *const uct_iface_addr_t,
) -> c_int {
    // SAFETY: the table's entry has the same conditions.
    unsafe { ((*iface).ops.iface_is_reachable)(iface, dev_addr, iface_addr) }
}

/// Gives the descriptor that becomes readable after `uct_iface_event_arm`. Do not read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_event_fd_get(
    iface: uct_iface_h,
    fd_p: *mut c_int,
) -> ucs_status_t {
    // SAFETY: the table's entry has the same conditions.
    unsafe { ((*iface).ops.iface_event_fd_get)(iface, fd_p) }
}

/// Makes the next event of any kind wake the descriptor. Returns `UCS_ERR_BUSY` if there is work
/// already: call progress, and try again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_event_arm(iface: uct_iface_h, events: c_uint) -> ucs_status_t {
    // SAFETY: the table's entry has the same conditions.
    unsafe { ((*iface).ops.iface_event_arm)(iface, events) }
}

/// Sets the handler of messages with this identifier. Null removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_set_am_handler(
    iface: uct_iface_h,
    id: u8,
    cb: uct_am_callback_t,
    arg: *mut c_void,
    _flags: u32,
) -> ucs_status_t {
    // SAFETY: the handle is an interface.
    let handlers = unsafe { &Base::of(iface).handlers };
    check_message(id, 0, 0)
        .map(|()| handlers[usize::from(id)].set((cb, arg)))
        .into()
}

/// Has no effect: messages are not traced.
#[unsafe(no_mangle)]
pub extern "C" fn uct_iface_set_am_tracer(
    _iface: uct_iface_h,
    _tracer: uct_am_tracer_t,
    _arg: *mut c_void,
) -> ucs_status_t {
    ucs_status_t::UCS_OK
}

/// Returns `UCS_ERR_UNSUPPORTED`. Use a connection manager.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_accept(
    iface: uct_iface_h,
    conn_request: uct_conn_request_h,
) -> ucs_status_t {
    // SAFETY: the table's entry has the same conditions.
    unsafe { ((*iface).ops.iface_accept)(iface, conn_request) }
}

/// Returns `UCS_ERR_UNSUPPORTED`. Use a connection manager.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_reject(
    iface: uct_iface_h,
    conn_request: uct_conn_request_h,
) -> ucs_status_t {
    // SAFETY: the table's entry has the same conditions.
    unsafe { ((*iface).ops.iface_reject)(iface, conn_request) }
}
