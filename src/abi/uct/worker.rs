//! Workers, and the callbacks that a progress call runs.
//!
//! The queue that `uct_worker_progress` walks holds one entry, `dispatch`, and then zeros, which suits
//! the wider entries of older headers too. The entry's function is null until it has something to
//! do. That one word is all that changes, so any thread may register a callback.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use super::types::*;
use super::{deliver, invalid};
use crate::abi::ucs::async_context::ucs_async_context_t;
use crate::abi::ucs::status::ucs_status_t;
use crate::abi::ucs::types::ucs_thread_mode_t;
use crate::error::Result;
use crate::sys::cell::Exclusive;
use crate::sys::sync::Mutex;

/// From `callbackq_compat.h`.
const ONESHOT: c_uint = 1 << 1;

pub(super) type Progress = unsafe extern "C" fn(uct_iface_h) -> c_uint;

#[repr(C)]
pub(super) struct Worker {
    head: UnsafeCell<uct_worker>,
    /// Interfaces and connection managers.
    sources: Exclusive<Vec<(Progress, uct_iface_h)>>,
    /// The one source, if there is exactly one.
    only_source: Cell<Option<(Progress, uct_iface_h)>>,
    /// Whether `registered` has any, which is cheaper to ask.
    has_callbacks: AtomicBool,
    registered: Mutex<Registered>,
    is_multi: bool,
}

#[derive(Default)]
struct Registered {
    /// In the order of their serial numbers.
    callbacks: Vec<Callback>,
    serial: u64,
}

#[derive(Clone, Copy)]
struct Callback {
    serial: u64,
    id: uct_worker_cb_id_t,
    entry: ucs_callbackq_elem,
    once: bool,
}

impl Worker {
    /// # Safety
    ///
    /// The handle is a worker that lives while the reference is used.
    pub unsafe fn of<'a>(worker: uct_worker_h) -> &'a Self {
        // SAFETY: the handle is from `uct_worker_create`, and not destroyed.
        unsafe { &*worker.cast() }
    }

    pub fn check_threads(&self) -> Result {
        if self.is_multi {
            return Err(invalid!(
                "UCT's transports need a worker that one thread uses at a time"
            ));
        }
        Ok(())
    }

    /// Adds a source to progress calls, or takes it out.
    pub fn set_source(&self, iface: uct_iface_h, progress: Option<Progress>) {
        let mut sources = self.sources.borrow_mut();
        sources.retain(|&(_, other)| other != iface);
        sources.extend(progress.map(|progress| (progress, iface)));
        self.only_source
            .set(sources.first().copied().filter(|_| sources.len() == 1));
        let registered = self.registered.lock();
        self.set_dispatch(!sources.is_empty() || !registered.callbacks.is_empty());
    }

    /// Call it with `registered` locked.
    fn set_dispatch(&self, is_needed: bool) {
        let function = if is_needed {
            dispatch as *mut c_void
        } else {
            null_mut()
        };
        // SAFETY: the field is a nullable pointer, which programs only read.
        unsafe {
            let field = &raw mut (*self.head.get()).progress_q.fast_elems[0].cb;
            AtomicPtr::from_ptr(field.cast()).store(function, Relaxed);
        }
    }

    /// Any callback may change the list, so it is looked up afresh after each.
    #[inline(never)]
    fn run_callbacks(&self) -> c_uint {
        let (mut count, mut after, last) = (0, 0, self.registered.lock().serial);
        loop {
            let mut registered = self.registered.lock();
            let callbacks = &mut registered.callbacks;
            let index = callbacks.partition_point(|it| it.serial <= after);
            let Some(&callback) = callbacks.get(index).filter(|it| it.serial <= last) else {
                self.has_callbacks.store(!callbacks.is_empty(), Relaxed);
                return count;
            };
            if callback.once {
                callbacks.remove(index);
            }
            drop(registered);
            after = callback.serial;
            // SAFETY: the application registered the callback with this argument.
            count += callback
                .entry
                .cb
                .map_or(0, |cb| unsafe { cb(callback.entry.arg) });
        }
    }
}

/// # Safety
///
/// The argument is a live worker.
unsafe extern "C" fn dispatch(worker: *mut c_void) -> c_uint {
    // SAFETY: the argument is the worker whose queue this is.
    let worker = unsafe { Worker::of(worker.cast()) };
    match worker.only_source.get() {
        // SAFETY: a source leaves the list when it is closed.
        Some((progress, iface)) if !worker.has_callbacks.load(Relaxed) => unsafe {
            progress(iface)
        },
        _ => dispatch_all(worker),
    }
}

/// As a C function it cannot unwind, so `dispatch` jumps to it and needs no stack frame.
#[inline(never)]
extern "C" fn dispatch_all(worker: &Worker) -> c_uint {
    let source = |index: usize| worker.sources.borrow_mut().get(index).copied();
    let (mut count, mut index) = (0, 0);
    while let Some((progress, iface)) = source(index) {
        // SAFETY: a source leaves the list when it is closed.
        count += unsafe { progress(iface) };
        index += 1;
    }
    if worker.has_callbacks.load(Relaxed) {
        count += worker.run_callbacks();
    }
    count
}

/// Makes a worker. Every callback runs inside its progress calls, so `async_context` is not used.
/// Interfaces cannot be opened on a worker with `UCS_THREAD_MODE_MULTI`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_worker_create(
    _async_context: *mut ucs_async_context_t,
    thread_mode: MaybeUninit<ucs_thread_mode_t>,
    worker_p: *mut uct_worker_h,
) -> ucs_status_t {
    crate::abi::ucs::log::init();
    let unused = ucs_callbackq_elem {
        cb: None,
        arg: null_mut(),
    };
    // SAFETY: C passed an integer.
    let mode = unsafe { thread_mode.as_ptr().cast::<c_int>().read() };
    let worker = Box::into_raw(Box::new(Worker {
        head: UnsafeCell::new(uct_worker {
            progress_q: ucs_callbackq {
                fast_elems: [unused; 8],
                priv_: null_mut(),
            },
        }),
        sources: Exclusive::default(),
        only_source: Cell::new(None),
        has_callbacks: AtomicBool::new(false),
        registered: Mutex::default(),
        is_multi: mode == ucs_thread_mode_t::UCS_THREAD_MODE_MULTI as c_int,
    }));
    // SAFETY: the worker is new, and the place is writable.
    unsafe {
        (*worker).head.get_mut().progress_q.fast_elems[0].arg = worker.cast();
        deliver(Ok(worker.cast()), worker_p)
    }
}

/// Destroys a worker, after its interfaces and connection managers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_worker_destroy(worker: uct_worker_h) {
    // SAFETY: `uct_worker_create` boxed it, and the caller gives it up.
    drop(unsafe { Box::from_raw(worker.cast::<Worker>()) });
}

/// Has progress calls run `func`, unless `*id_p` already names a callback. Start `*id_p` as
/// `UCS_CALLBACKQ_ID_NULL`. With `UCS_CALLBACKQ_FLAG_ONESHOT` it runs once. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_worker_progress_register_safe(
    worker: uct_worker_h,
    func: ucs_callback_t,
    arg: *mut c_void,
    flags: c_uint,
    id_p: *mut uct_worker_cb_id_t,
) {
    // SAFETY: the handle is a worker, and the identifier is the caller's.
    let (worker, id) = unsafe { (Worker::of(worker), &mut *id_p) };
    let mut registered = worker.registered.lock();
    while *id == UCS_CALLBACKQ_ID_NULL {
        registered.serial += 1;
        let serial = registered.serial;
        let free = serial as c_int & c_int::MAX;
        if registered.callbacks.iter().all(|it| it.id != free) {
            *id = free;
            registered.callbacks.push(Callback {
                serial,
                id: free,
                entry: ucs_callbackq_elem { cb: func, arg },
                once: flags & ONESHOT != 0,
            });
            worker.has_callbacks.store(true, Relaxed);
            worker.set_dispatch(true);
        }
    }
}

/// Removes the callback that `*id_p` names, if any, and sets it to `UCS_CALLBACKQ_ID_NULL`. Any
/// thread may call this, though another thread's progress call may then run it one last time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_worker_progress_unregister_safe(
    worker: uct_worker_h,
    id_p: *mut uct_worker_cb_id_t,
) {
    // SAFETY: the handle is a worker, and the identifier is the caller's.
    let (worker, id) = unsafe { (Worker::of(worker), id_p.replace(UCS_CALLBACKQ_ID_NULL)) };
    worker.registered.lock().callbacks.retain(|it| it.id != id);
}
