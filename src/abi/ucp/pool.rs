//! Requests: their layout, their pool, and their one completion.
//!
//! A request handle points just past our part, to the program's. The pool initialises that part
//! once and never touches it again, since Open MPI keeps its own request there. A program may also
//! provide the memory, on its stack for one, and reuse it the moment it sees a final status.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::AtomicI8;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::am::Fetched;
use super::datatype::Scattered;
use super::handles::WorkerHandle;
use super::headroom;
use super::params::Params;
use super::types::*;
use crate::abi::ucs::status::{ucs_status_ptr_t, ucs_status_t};
use crate::error::{Error, Result};
use crate::memory::device::DeviceBuffer;
use crate::sys::heap::Buf;
use crate::transport::verbs::Loan;
use crate::worker::{Completion, Sink, Started, Ticket, Token};

/// Our part of a request.
pub(super) const HEADER: usize = size_of::<Request>().next_multiple_of(16);

/// Which member of the callback union applies, and what a completion reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Send,
    Tagged,
    /// A stream or active-message receive.
    Counted,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// From the pool; the program will free it.
    Program,
    /// The same, while its callback runs, which may free it.
    Callback,
    /// From the pool, and freed: it goes back when it has completed.
    Nobody,
    /// The program's own memory.
    External,
}

/// What an operation needs beyond a buffer.
pub(super) enum Extra {
    /// Packed or unpacked piece by piece, with the first failure of that.
    Pieces(Scattered, Result),
    /// Received whole into the buffer, and then unpacked.
    Staged(Box<(Scattered, Buf)>),
    /// Several operations under one token: how many are left, and the first failure.
    Parts(usize, Result),
    Message(Box<Fetched>),
    /// What the core's sink refers to.
    Device(#[expect(dead_code, reason = "held until the request ends")] Rc<DeviceBuffer>),
    /// An atomic's old value comes to the word, and then goes to its place on a device.
    Reply(Box<(DeviceBuffer, Cell<u64>)>),
    /// Its buffer is in a region that the program has named.
    Loan(#[expect(dead_code, reason = "held until the request ends")] Loan),
}

struct Request {
    status: AtomicI8,
    kind: Kind,
    owner: Owner,
    callback: ucp_request_param_cb,
    user_data: *mut c_void,
    info: ucp_tag_recv_info_t,
    extra: Option<Extra>,
    worker: *const WorkerHandle,
    next: Option<RequestPtr>,
    ticket: Ticket,
}

/// A live request. All but `status` and `info` need its worker entered.
#[derive(Clone, Copy)]
pub(super) struct RequestPtr(NonNull<Request>);

#[derive(Default)]
pub(super) struct RequestPool {
    free: Cell<Option<RequestPtr>>,
    all: RefCell<Vec<(RequestPtr, Buf)>>,
}

impl RequestPool {
    #[inline(always)]
    fn get(&self, worker: &WorkerHandle) -> Result<RequestPtr> {
        let Some(request) = self.free.get() else {
            return self.grow(worker);
        };
        // SAFETY: a free request is ours.
        self.free.set(unsafe { (*request.raw()).next });
        Ok(request)
    }

    #[cold]
    fn grow(&self, worker: &WorkerHandle) -> Result<RequestPtr> {
        headroom::check("a request", self.all.borrow().len())?;
        let memory =
            Buf::new(HEADER.saturating_add(worker.context.request_size)).ok_or(Error::NoMemory)?;
        let request =
            RequestPtr(NonNull::new(memory.dst().as_ptr().cast()).ok_or(Error::NoMemory)?);
        self.all.borrow_mut().push((request, memory));
        // SAFETY: the program's part follows ours, with the size that the program asked for.
        worker
            .context
            .request_init
            .inspect(|init| unsafe { init(request.handle()) });
        Ok(request)
    }

    #[inline(always)]
    fn put(&self, request: RequestPtr) {
        // SAFETY: the request is the pool's, and nobody else uses it now.
        unsafe { (*request.raw()).next = self.free.replace(Some(request)) };
    }

    /// How many requests the program has not freed.
    pub fn held(&self) -> usize {
        // SAFETY: each request of the pool has been begun, which wrote its owner.
        let is_marked = |it: &RequestPtr| unsafe { (*it.raw()).owner } == Owner::Program;
        // SAFETY: a free request has its link.
        let free = std::iter::successors(self.free.get(), |it| unsafe { (*it.raw()).next });
        // One that the program never saw goes back with its mark.
        let marked = self
            .all
            .borrow()
            .iter()
            .filter(|it| is_marked(&it.0))
            .count();
        marked - free.filter(is_marked).count()
    }

    pub fn clean_up(&self, cleanup: ucp_request_cleanup_callback_t) {
        for (request, _memory) in self.all.take() {
            // SAFETY: each was given to `request_init`.
            cleanup.inspect(|cleanup| unsafe { cleanup(request.handle()) });
        }
    }
}

impl RequestPtr {
    /// Starts a request, in the program's memory if it gives any.
    #[inline(always)]
    pub fn begin(worker: &WorkerHandle, params: Params, kind: Kind) -> Result<Self> {
        let (request, owner) = match params.request() {
            // SAFETY: the program's memory has `HEADER` bytes before the pointer.
            Some(handle) => (unsafe { Self::of(handle) }, Owner::External),
            None => (worker.requests.get(worker)?, Owner::Program),
        };
        let raw = request.raw();
        // SAFETY: the memory is ours until the request completes. It may hold anything, so nothing
        // is read or dropped; `info`, `next` and `ticket` are written before they are read.
        unsafe {
            (&raw mut (*raw).status).write(AtomicI8::new(ucs_status_t::UCS_INPROGRESS as i8));
            (&raw mut (*raw).extra).write(None);
            ((*raw).kind, (*raw).owner, (*raw).worker) = (kind, owner, worker);
            (*raw).callback = params.cb().unwrap_or(ucp_request_param_cb { send: None });
            (*raw).user_data = params.user_data().unwrap_or_default();
        }
        Ok(request)
    }

    /// # Safety
    ///
    /// `handle` must have `HEADER` bytes before it, for as long as the result is used. They must be
    /// a request, unless they go to `begin`, or only `status` and `belongs_to` read them.
    #[inline(always)]
    pub unsafe fn of(handle: *mut c_void) -> Self {
        // SAFETY: a request handle follows its header.
        Self(unsafe { NonNull::new_unchecked(handle.byte_sub(HEADER)) }.cast())
    }

    /// # Safety
    ///
    /// The token must be a pending request's. One that the core of a `WorkerHandle` gives back is,
    /// since that core gets tokens only from `token`, and completes each once.
    #[inline(always)]
    pub unsafe fn from_token(token: Token) -> Self {
        Self(NonNull::with_exposed_provenance(token.0))
    }

    #[inline(always)]
    fn raw(self) -> *mut Request {
        self.0.as_ptr()
    }

    #[inline(always)]
    pub fn handle(self) -> *mut c_void {
        self.raw().wrapping_byte_add(HEADER).cast()
    }

    #[inline(always)]
    pub fn token(self) -> Token {
        let address: NonZeroUsize = self.0.expose_provenance();
        Token(address)
    }

    #[inline(always)]
    pub fn status(self) -> ucs_status_t {
        // SAFETY: the request lives. Acquire: its data and `info`, once the status is final.
        match unsafe { (*self.raw()).status.load(Acquire) } {
            1 => ucs_status_t::UCS_INPROGRESS,
            0 => ucs_status_t::UCS_OK,
            code => Error::check(code).into(),
        }
    }

    /// What a completed request received.
    #[inline(always)]
    pub fn info(self) -> ucp_tag_recv_info_t {
        // SAFETY: the request lives.
        unsafe { (*self.raw()).info }
    }

    pub fn kind(self) -> Kind {
        // SAFETY: the request lives.
        unsafe { (*self.raw()).kind }
    }

    pub fn ticket(self) -> Ticket {
        // SAFETY: the request is pending, so `conclude` has stored this.
        unsafe { (*self.raw()).ticket }
    }

    pub fn belongs_to(self, worker: &WorkerHandle) -> bool {
        // SAFETY: the header is readable, and any bits are a pointer to compare.
        std::ptr::eq(unsafe { (*self.raw()).worker }, worker)
    }

    #[inline(always)]
    pub fn worker<'a>(self) -> &'a WorkerHandle {
        // SAFETY: a request is not used after its worker is destroyed.
        unsafe { &*(*self.raw()).worker }
    }

    /// Gives extra state to a request that has none.
    #[inline(always)]
    pub fn set_extra(self, extra: Extra) {
        // SAFETY: the request is pending.
        unsafe { (&raw mut (*self.raw()).extra).write(Some(extra)) }
    }

    /// Has devices use the region of the memory handle in `params`, if there is one, for this request's
    /// contiguous buffer. The request has no extra state, and the core is not borrowed.
    #[inline]
    pub fn lend_region(self, params: Params) {
        let region = params.region();
        if let Some(loan) = region.and_then(|it| self.worker().core().lend(it.registration())) {
            self.set_extra(Extra::Loan(loan));
        }
    }

    /// The sink of a buffer that this request then holds. It has no extra state, and the core is not
    /// borrowed.
    pub fn receive_on_device(self, buffer: Box<DeviceBuffer>) -> Result<Sink> {
        self.worker().core().check_device_support()?;
        let buffer = Rc::<DeviceBuffer>::from(buffer);
        // SAFETY: the request holds the buffer until it completes.
        let sink = Sink::Device(unsafe { &*Rc::as_ptr(&buffer) });
        self.set_extra(Extra::Device(buffer));
        Ok(sink)
    }

    /// It is taken out while the program's functions use it.
    #[inline(always)]
    pub fn take_extra(self) -> Option<Extra> {
        // SAFETY: the request is pending.
        unsafe { (*self.raw()).extra.take() }
    }

    /// What the call that began the request returns.
    #[inline(always)]
    pub fn conclude(
        self,
        worker: &WorkerHandle,
        started: Started,
        params: Params,
    ) -> ucs_status_ptr_t {
        match started {
            Started::Pending(ticket) => {
                // SAFETY: the request is pending.
                unsafe { (&raw mut (*self.raw()).ticket).write(ticket) };
                self.handle()
            }
            Started::Done(completion) => self.conclude_done(worker, completion, params),
        }
    }

    #[inline]
    fn conclude_done(
        self,
        worker: &WorkerHandle,
        completion: Completion,
        params: Params,
    ) -> ucs_status_ptr_t {
        let is_refusal = self.kind() == Kind::Send && completion.result.is_err();
        if params.wants_request() && !is_refusal {
            self.complete(worker, completion);
            return self.handle();
        }
        let Some(completion) = self.settle_extra(worker, completion) else {
            return self.handle();
        };
        // SAFETY: the program's `recv_info` points to what this kind of operation reports, and the
        // request is ours until its status is stored.
        unsafe {
            match (self.kind(), params.recv_info()) {
                (Kind::Tagged, Some(info)) => info.tag_info.write(tag_info(completion)),
                (Kind::Counted, Some(info)) => info.length.write(completion.length),
                _ => {}
            }
            // Open MPI ignores what is returned, and tests its own request.
            match (*self.raw()).owner {
                Owner::External => self.publish(completion),
                _ => worker.requests.put(self),
            }
        }
        ucs_status_t::from(completion.result).into_ptr()
    }

    /// Gives back a request that the core has not kept.
    pub fn refuse(self, worker: &WorkerHandle, error: Error, params: Params) -> ucs_status_ptr_t {
        drop(self.take_extra());
        // SAFETY: the request is ours.
        unsafe { (*self.raw()).kind = Kind::Send };
        self.conclude_done(worker, Completion::of(Err(error)), params)
    }

    /// # Safety
    ///
    /// The request must be pending. If it is in the program's memory, it must not be used
    /// afterwards.
    #[inline(always)]
    unsafe fn publish(self, completion: Completion) {
        // SAFETY: the request is pending. Release: the data and `info`.
        unsafe {
            (&raw mut (*self.raw()).info).write(tag_info(completion));
            (*self.raw())
                .status
                .store(ucs_status_t::from(completion.result) as i8, Release);
        }
    }

    /// Finishes with the extra state. `None` if the request is not complete after all.
    #[inline(always)]
    fn settle_extra(self, worker: &WorkerHandle, completion: Completion) -> Option<Completion> {
        // SAFETY: the request is pending.
        if unsafe { (*self.raw()).extra.is_none() } {
            return Some(completion);
        }
        let result = self.finish_extra(worker, completion.result, completion.length)?;
        Some(Completion {
            result,
            ..completion
        })
    }

    /// Its arguments pass in registers, which keeps the common case off the stack.
    #[inline(never)]
    fn finish_extra(self, worker: &WorkerHandle, outcome: Result, length: usize) -> Option<Result> {
        let result = match self.take_extra()? {
            Extra::Parts(left @ 2.., result) => {
                self.set_extra(Extra::Parts(left - 1, result.and(outcome)));
                return None;
            }
            Extra::Pieces(_, result) | Extra::Parts(_, result) => result,
            Extra::Staged(staged) => {
                let (mut scattered, bytes) = *staged;
                let is_all = self.kind() == Kind::Send && outcome.is_ok();
                scattered.unpack(
                    0,
                    bytes.src().take(if is_all { bytes.len() } else { length }),
                )
            }
            Extra::Loan(_) | Extra::Device(_) => Ok(()),
            Extra::Reply(reply) => outcome.and_then(|()| {
                worker
                    .core()
                    .copy_to_device(&reply.0, reply.1.get().to_ne_bytes()[..].into())
            }),
            Extra::Message(message) => message.deliver(worker, outcome),
        };
        Some(outcome.and(result))
    }

    /// Completes the request, and runs its callback.
    #[inline(always)]
    pub fn complete(self, worker: &WorkerHandle, completion: Completion) {
        if let Some(completion) = self.settle_extra(worker, completion) {
            self.announce(worker, completion);
        }
    }

    #[inline(always)]
    fn announce(self, worker: &WorkerHandle, completion: Completion) {
        let (raw, handle, status) = (self.raw(), self.handle(), completion.result.into());
        // SAFETY: the request is ours until its status is stored, and after that only a pooled one
        // is touched. The union's member is the one for this kind.
        unsafe {
            let (kind, owner, callback, user_data) =
                ((*raw).kind, (*raw).owner, (*raw).callback, (*raw).user_data);
            if owner == Owner::Program {
                (*raw).owner = Owner::Callback;
            }
            self.publish(completion);
            match kind {
                Kind::Send => callback.send.map(|call| call(handle, status, user_data)),
                Kind::Tagged => callback
                    .recv
                    .map(|call| call(handle, status, &tag_info(completion), user_data)),
                Kind::Counted => callback
                    .recv_stream
                    .map(|call| call(handle, status, completion.length, user_data)),
            };
            match owner {
                Owner::External => {}
                _ if (*raw).owner == Owner::Nobody => worker.requests.put(self),
                _ => (*raw).owner = Owner::Program,
            }
        }
    }

    /// The program is done with the request, which may still be pending.
    #[inline(always)]
    pub fn release(self, worker: &WorkerHandle, keep_callback: bool) {
        let raw = self.raw();
        // SAFETY: the program has held the request until now.
        unsafe {
            match (*raw).owner {
                Owner::Program if self.status() != ucs_status_t::UCS_INPROGRESS => {
                    (*raw).owner = Owner::Nobody;
                    worker.requests.put(self);
                }
                Owner::Program | Owner::Callback => {
                    (*raw).owner = Owner::Nobody;
                    if !keep_callback {
                        (*raw).callback.send = None;
                    }
                }
                Owner::Nobody | Owner::External => {}
            }
        }
    }
}

#[inline(always)]
fn tag_info(completion: Completion) -> ucp_tag_recv_info_t {
    ucp_tag_recv_info_t {
        sender_tag: completion.tag,
        length: completion.length,
    }
}

/// Runs an operation under a new request, and returns what its caller gets. An error from `start`
/// means that the core has not been given the token.
#[inline(always)]
pub(super) fn operate(
    worker: &WorkerHandle,
    params: Params,
    kind: Kind,
    start: impl FnOnce(RequestPtr) -> Result<Started>,
) -> ucs_status_ptr_t {
    let request = match RequestPtr::begin(worker, params, kind) {
        Ok(request) => request,
        Err(error) => return ucs_status_t::from(error).into_ptr(),
    };
    match start(request) {
        Ok(started) => request.conclude(worker, started, params),
        Err(error) => request.refuse(worker, error, params),
    }
}
