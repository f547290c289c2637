//! The plugin's functions, in the form that the newest version gives them.
//!
//! An instance, a listener, a comm and a registration are boxes that NCCL owns until it closes
//! them. A request is borrowed from its comm, so one that NCCL abandons goes with that.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use arrayvec::ArrayVec;

use super::log::{self, Code, Logger, answer};
use crate::nccl::{
    self, Blame, Buffer, Fault, HANDLE_SIZE, Instance, Listener, MAX_GROUP, MAX_MESSAGE,
    MAX_REQUESTS, Memory, Result,
};
use crate::sys::span::{Dst, Src};

/// An argument that is not used: a profiler, a traffic class, or a handle for device offload.
pub type Unused = *mut c_void;
pub type Handle = [u8; HANDLE_SIZE];

pub const HOST_MEMORY: c_int = 1;
pub const CUDA_MEMORY: c_int = 2;
pub const DMA_BUF: c_int = 4;

pub struct Comm {
    inner: nccl::Comm,
    /// By the inner comm's number for each. They do not change once the comm is boxed.
    requests: [Request; MAX_REQUESTS],
}

#[derive(Clone, Copy)]
pub struct Request {
    comm: *const Comm,
}

impl Comm {
    fn boxed(inner: Option<nccl::Comm>) -> *mut Self {
        let Some(inner) = inner else {
            return null_mut();
        };
        let comm = Box::into_raw(Box::<Self>::new_uninit()).cast::<Self>();
        let requests = [Request { comm }; MAX_REQUESTS];
        // SAFETY: the allocation was just made for this type.
        unsafe { comm.write(Self { inner, requests }) };
        comm
    }

    fn request(&self, number: Option<usize>) -> *const Request {
        number.map_or(std::ptr::null(), |number| &self.requests[number])
    }
}

/// A byte count, as some version passes it.
pub trait Size: Copy + std::fmt::Display + TryInto<usize> {
    fn bytes(self) -> Result<usize> {
        let negative = |_| Fault::new(Blame::Argument, format_args!("the size is {self}"));
        self.try_into().map_err(negative)
    }
}

impl Size for c_int {}
impl Size for usize {}

fn null(what: &str) -> Fault {
    Fault::new(Blame::Argument, format_args!("the {what} is NULL"))
}

/// Logs the devices, which is how a user sees that NCCL has chosen this plugin.
pub fn start(logger: Logger) -> Result {
    log::set(logger);
    for (index, device) in nccl::discover()?.iter().enumerate() {
        let (name, transport) = (device.name.to_string_lossy(), device.transport);
        log::info(format_args!(
            "device {index} is {name} ({transport}, {} Mbit/s, host memory)",
            device.speed
        ));
    }
    Ok(())
}

/// # Safety
///
/// `out` must be a place for a pointer.
pub unsafe extern "C" fn init(
    out: *mut *mut Instance,
    _comm_id: u64,
    _config: Unused,
    logger: Logger,
    _profiler: Unused,
) -> Code {
    answer("init", || {
        start(logger)?;
        // SAFETY: `out` is a place for a pointer.
        unsafe { out.write(Box::into_raw(Box::default())) };
        Ok(())
    })
}

/// `finalize`, `closeListen`, `closeSend` and `closeRecv`.
///
/// # Safety
///
/// `object` must be null, or a box that the plugin gave out and that nothing uses again.
pub unsafe extern "C" fn close<T>(object: *mut T) -> Code {
    if !object.is_null() {
        // SAFETY: it is a box of ours, which NCCL does not use again.
        drop(unsafe { Box::from_raw(object) });
    }
    0
}

/// # Safety
///
/// `count` must be a place for an int.
pub unsafe extern "C" fn devices(count: *mut c_int) -> Code {
    answer("devices", || {
        let devices = nccl::discover()?;
        // SAFETY: `count` is a place for an int.
        unsafe { count.write(devices.len() as c_int) };
        Ok(())
    })
}

/// # Safety
///
/// `handle` must have room for a handle, and `out` must be a place for a pointer.
pub unsafe extern "C" fn listen(
    instance: Option<&Instance>,
    device: c_int,
    handle: *mut Handle,
    out: *mut *mut Listener,
) -> Code {
    answer("listen", || {
        let instance = instance.ok_or_else(|| null("context"))?;
        let (listener, bytes) = instance.listen(nccl::device(device)?)?;
        // SAFETY: both are places for what is written, and a handle needs no alignment.
        unsafe {
            handle.write(bytes);
            out.write(Box::into_raw(Box::new(listener)));
        }
        Ok(())
    })
}

/// # Safety
///
/// `out` must be a place for a pointer.
pub unsafe extern "C" fn connect(
    instance: Option<&Instance>,
    device: c_int,
    handle: Option<&Handle>,
    out: *mut *mut Comm,
    _offload: Unused,
) -> Code {
    // SAFETY: `out` is a place for a pointer.
    let put = |comm| unsafe { out.write(Comm::boxed(comm)) };
    put(None);
    answer("connect", || {
        let instance = instance.ok_or_else(|| null("context"))?;
        let handle = handle.ok_or_else(|| null("handle"))?;
        instance.connect(nccl::device(device)?, handle).map(put)
    })
}

/// # Safety
///
/// `out` must be a place for a pointer.
pub unsafe extern "C" fn accept(
    listener: Option<&Listener>,
    out: *mut *mut Comm,
    _offload: Unused,
) -> Code {
    // SAFETY: `out` is a place for a pointer.
    let put = |comm| unsafe { out.write(Comm::boxed(comm)) };
    put(None);
    answer("accept", || {
        listener.ok_or_else(|| null("listener"))?.accept().map(put)
    })
}

/// # Safety
///
/// `out` must be a place for a pointer.
pub unsafe extern "C" fn register<S: Size>(
    comm: Option<&Comm>,
    data: *mut c_void,
    size: S,
    memory_type: c_int,
    out: *mut *mut Memory,
) -> Code {
    // SAFETY: the caller makes the same promise, and there is no file.
    unsafe { register_dma_buf(comm, data, size, memory_type, 0, -1, out) }
}

/// # Safety
///
/// `out` must be a place for a pointer, and `file` open or negative.
pub unsafe extern "C" fn register_dma_buf<S: Size>(
    comm: Option<&Comm>,
    data: *mut c_void,
    size: S,
    memory_type: c_int,
    offset: u64,
    file: c_int,
    out: *mut *mut Memory,
) -> Code {
    answer("regMr", || {
        let comm = &comm.ok_or_else(|| null("comm"))?.inner;
        // SAFETY: the file stays open during the call.
        let file = (file >= 0).then(|| (unsafe { BorrowedFd::borrow_raw(file) }, offset as usize));
        let memory = match memory_type {
            HOST_MEMORY => comm.register(data.addr(), size.bytes()?)?,
            CUDA_MEMORY => comm.register_gpu(data.addr(), size.bytes()?, file)?,
            _ => {
                let message = format!("memory type {memory_type} is neither host nor CUDA memory");
                return Err(Fault::new(Blame::Argument, message));
            }
        };
        // SAFETY: `out` is a place for a pointer.
        unsafe { out.write(Box::into_raw(memory)) };
        Ok(())
    })
}

pub extern "C" fn deregister(comm: Option<&Comm>, memory: Option<Box<Memory>>) -> Code {
    answer("deregMr", || {
        if let Some(memory) = memory {
            comm.ok_or_else(|| null("comm"))?.inner.deregister(memory);
        }
        Ok(())
    })
}

/// Refuses a buffer that is plainly not there.
fn length(data: *const u8, size: impl Size) -> Result<usize> {
    match size.bytes()? {
        1.. if data.is_null() => Err(null("buffer")),
        len => Ok(len),
    }
}

/// # Safety
///
/// `data` must be readable for `size` bytes until the request ends. `out` must be a place for a
/// pointer.
pub unsafe extern "C" fn isend<S: Size>(
    comm: Option<&Comm>,
    data: *const u8,
    size: S,
    tag: c_int,
    memory: *const Memory,
    _profiler: Unused,
    out: *mut *const Request,
) -> Code {
    // SAFETY: `out` is a place for a pointer.
    let put = |request| unsafe { out.write(request) };
    put(std::ptr::null());
    answer("isend", || {
        let comm = comm.ok_or_else(|| null("comm"))?;
        let view = match length(data, size)? {
            0 => Src::EMPTY,
            // SAFETY: NCCL keeps the buffer until the request ends, or it deregisters or closes.
            len => unsafe { Src::from_raw(data, len) },
        };
        let memory = memory.addr();
        put(comm.request(comm.inner.send(Buffer { view, tag, memory })?));
        Ok(())
    })
}

/// A 1 in `*out` is the hint that completion is optional, since the GPU watches the data itself.
///
/// # Safety
///
/// `data`, `sizes`, `tags` and, unless it is null, `memories` must have `count` entries. Each
/// buffer must be writable for its size until the request ends. `out` must be a place for a
/// pointer.
pub unsafe extern "C" fn irecv<S: Size>(
    comm: Option<&Comm>,
    count: c_int,
    data: *const *mut u8,
    sizes: *const S,
    tags: *const c_int,
    memories: *const *const Memory,
    _profilers: Unused,
    out: *mut *const Request,
) -> Code {
    // SAFETY: `out` is a place for a pointer.
    let put = |request| unsafe { out.write(request) };
    // Versions whose sizes are `int`s have no such hint. Arm reorders stores the most freely.
    let is_watched = match size_of::<S>() < size_of::<usize>() {
        true => cfg!(target_arch = "aarch64"),
        // SAFETY: `out` holds a pointer.
        false => unsafe { out.read() }.addr() == 1,
    };
    put(std::ptr::null());
    answer("irecv", || {
        let comm = comm.ok_or_else(|| null("comm"))?;
        if !(1..=MAX_GROUP as c_int).contains(&count) {
            let message = format!("a receive has 1 to {MAX_GROUP} buffers, not {count}");
            return Err(Fault::new(Blame::Argument, message));
        }
        let mut group = ArrayVec::<_, MAX_GROUP>::new();
        for index in 0..count as usize {
            // SAFETY: each array that is given has `count` elements. NCCL keeps a buffer until the
            // request ends, or it deregisters or closes.
            group.push(unsafe {
                let start = *data.add(index);
                Buffer {
                    view: match length(start, *sizes.add(index))? {
                        0 => Dst::EMPTY,
                        len => Dst::from_raw(start, len.min(MAX_MESSAGE)),
                    },
                    tag: *tags.add(index),
                    memory: match memories.is_null() {
                        true => 0,
                        false => memories.add(index).read().addr(),
                    },
                }
            });
        }
        put(comm.request(comm.inner.receive(&group, is_watched)?));
        Ok(())
    })
}

/// The flush is done when this returns, so there is no request.
///
/// # Safety
///
/// `data`, `sizes` and, unless it is null, `memories` must have `count` entries, which are those of a
/// receive. `out` must be a place for a pointer.
pub unsafe extern "C" fn iflush(
    comm: Option<&Comm>,
    count: c_int,
    data: *const *const u8,
    sizes: *const c_int,
    memories: *const *const Memory,
    out: *mut *const Request,
) -> Code {
    // SAFETY: `out` is a place for a pointer.
    unsafe { out.write(std::ptr::null()) };
    answer("iflush", || {
        let mut group = ArrayVec::<_, MAX_GROUP>::new();
        for index in
            (0..count.clamp(0, MAX_GROUP as c_int) as usize).filter(|_| !memories.is_null())
        {
            // SAFETY: each array has `count` elements, and a buffer lasts through the call.
            group.push(unsafe {
                let start = *data.add(index);
                Buffer {
                    view: match length(start, *sizes.add(index))? {
                        0 => Src::EMPTY,
                        len => Src::from_raw(start, len),
                    },
                    tag: 0,
                    memory: memories.add(index).read().addr(),
                }
            });
        }
        comm.ok_or_else(|| null("comm"))?.inner.flush(&group)
    })
}

/// # Safety
///
/// A request must be from a comm that is still open. `done` must be a place for an int, and `sizes`
/// null or have room for one for each of the request's messages.
pub unsafe extern "C" fn test(
    request: Option<&Request>,
    done: *mut c_int,
    sizes: *mut c_int,
) -> Code {
    // SAFETY: `done` is a place for an int.
    let put = |is_done: bool| unsafe { done.write(is_done.into()) };
    put(false);
    answer("test", || {
        let request = request.ok_or_else(|| null("request"))?;
        // SAFETY: a request is an element of its comm's array, and the comm is open.
        let (comm, number) = unsafe {
            let comm = &*request.comm;
            let number = std::ptr::from_ref(request).offset_from_unsigned(comm.requests.as_ptr());
            (comm, number)
        };
        let Some(found) = comm.inner.test(number)? else {
            return Ok(());
        };
        put(true);
        for (index, &size) in found.iter().enumerate().filter(|_| !sizes.is_null()) {
            // SAFETY: `sizes` has a place for each of the request's buffers.
            unsafe { sizes.add(index).write(size as c_int) };
        }
        Ok(())
    })
}
