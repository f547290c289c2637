//! One-sided operations, fence and flush.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::datatype::Layout;
use super::fields::{invalid, number};
use super::handles::{WorkerHandle, enter, enter_endpoint, unlocked_endpoint};
use super::headroom;
use super::location::Hints;
use super::memory::MemoryHandle;
use super::ownership::{Object, Shared};
use super::params::Params;
use super::pool::{Extra, Kind, RequestPtr, operate};
use super::send::unpacked_later;
use super::types::ucp_dt_local_sgl_field::*;
use super::types::ucp_dt_remote_sgl_field::*;
use super::types::*;
use crate::abi::ucs::status::{ucs_status_ptr_t, ucs_status_t};
use crate::error::Result;
use crate::gpu;
use crate::memory::device::DeviceBuffer;
use crate::memory::{Payload, RemoteKey};
use crate::sys::cpu::AtomicOp;
use crate::sys::span::Dst;
use crate::worker::{EndpointId, RmaKind, Started, Ticket};

/// Where an operation goes.
#[derive(Clone, Copy)]
struct Remote {
    address: u64,
    key: ucp_rkey_h,
}

impl Remote {
    /// Starts an operation under `request`, which then shares the key.
    ///
    /// # Safety
    ///
    /// The key must be null or live.
    unsafe fn access(
        self,
        worker: &WorkerHandle,
        id: EndpointId,
        kind: RmaKind,
        request: RequestPtr,
        params: Params,
    ) -> Result<Started> {
        // SAFETY: the key is null or live.
        let Some(key) = (unsafe { RemoteKey::share(self.key) }) else {
            return if kind.is_empty() {
                Ok(Ok(()).into())
            } else {
                Err(invalid("the remote key is null"))
            };
        };
        worker.check_not_inherited()?;
        let (mut core, token) = (worker.core(), request.token());
        let is_one_of_many =
            params.has(ucp_op_attr_t::UCP_OP_ATTR_FLAG_MULTI_SEND) || is_list(params);
        Ok(match params.must_not_wait() {
            true => core.access_now(id, kind, self.address, key, token).into(),
            false if is_one_of_many && !matches!(kind, RmaKind::Atomic(..)) => {
                core.access_in_batch(id, kind, self.address, key, token)
            }
            false => core.access(id, kind, self.address, key, token),
        })
    }
}

/// The whole of a plain operation on a peer's allocation, on a worker with no lock. It is to `start` as
/// `send_at_once` is to `send`.
///
/// # Safety
///
/// The endpoint's worker must be live, and the key null or live.
#[inline(always)]
unsafe fn access_at_once(ep: ucp_ep_h, rkey: ucp_rkey_h, address: u64, kind: RmaKind) -> bool {
    // It holds only the program's memory, and code to drop it would put it on the stack.
    let kind = std::mem::ManuallyDrop::new(kind);
    // SAFETY: the endpoint is ours, and so is the key unless it is null.
    let (Some((worker, id)), Some(key)) =
        (unsafe { (unlocked_endpoint(ep), RemoteKey::of_optional(rkey)) })
    else {
        return false;
    };
    let Some(mut core) = worker.core_briefly() else {
        return false;
    };
    key.is_mapped() && core.try_access(id, &kind, address, key)
}

/// Runs an operation that is described by `plain` if its buffer is, and by `any` in every case.
///
/// # Safety
///
/// The endpoint's worker must be live, and the key null or live.
#[inline(always)]
unsafe fn start(
    ep: ucp_ep_h,
    remote: Remote,
    params: Params,
    plain: Option<RmaKind>,
    any: impl FnOnce(&WorkerHandle, EndpointId, RequestPtr) -> Result<Started>,
) -> ucs_status_ptr_t {
    #[inline(never)]
    fn slowly(
        worker: &WorkerHandle,
        params: Params,
        start: impl FnOnce(RequestPtr) -> Result<Started>,
    ) -> ucs_status_ptr_t {
        operate(worker, params, Kind::Send, start)
    }
    // SAFETY: the endpoint is ours, and so is the key unless it is null.
    let ((worker, id), key) = unsafe { (enter_endpoint(ep), RemoteKey::of_optional(remote.key)) };
    if let (Some(kind), Some(key), false) = (plain, key, params.wants_request())
        && !worker.is_inherited()
        && worker.core().try_access(id, &kind, remote.address, key)
    {
        return std::ptr::null_mut();
    }
    slowly(&worker, params, |request| any(&worker, id, request))
}

/// Puts or gets each element of a scatter-gather list, under one request.
///
/// # Safety
///
/// `local` and the `remote` of `params` must have the fields that their masks name, each an array
/// of `count` entries. Keys and memory handles must be null or live, and the buffers last until the request
/// completes.
unsafe fn access_list(
    worker: &WorkerHandle,
    id: EndpointId,
    request: RequestPtr,
    params: Params,
    local: *const ucp_dt_local_sgl_t,
    count: usize,
    is_put: bool,
) -> Result<Started> {
    let remote = params
        .remote()
        .unwrap_or_default()
        .cast::<ucp_dt_remote_sgl_t>();
    // SAFETY: both lists have the fields that their masks name, each an array of `count` entries.
    unsafe {
        if given!(local.counts, UCP_DT_LOCAL_SGL_FIELD_COUNTS)
            .or(given!(local.strides, UCP_DT_LOCAL_SGL_FIELD_STRIDES))
            .is_some()
        {
            return Err(crate::logging::unsupported("a strided scatter-gather list"));
        }
        let near = given!(local.buffers, UCP_DT_LOCAL_SGL_FIELD_BUFFERS)
            .zip(given!(local.lengths, UCP_DT_LOCAL_SGL_FIELD_LENGTHS));
        let far = given!(remote.remote_addrs, UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS)
            .zip(given!(remote.rkeys, UCP_DT_REMOTE_SGL_FIELD_RKEYS));
        let lists = near
            .zip(far)
            .filter(|_| params.remote_count().is_none_or(|it| it == count));
        let ((buffers, lengths), (addresses, keys)) = lists
            .filter(|((buffers, lengths), (addresses, keys))| {
                count == 0
                    || !(buffers.is_null()
                        || lengths.is_null()
                        || addresses.is_null()
                        || keys.is_null())
            })
            .ok_or_else(|| {
                invalid("a list needs buffers, lengths, and as many remote addresses and keys")
            })?;
        let far_lengths =
            given!(remote.lengths, UCP_DT_REMOTE_SGL_FIELD_LENGTHS).filter(|it| !it.is_null());
        let handles = given!(local.memhs, UCP_DT_LOCAL_SGL_FIELD_MEMHS).filter(|it| !it.is_null());
        let element = |index: usize| {
            let (len, key) = (*lengths.add(index), *keys.add(index));
            if len > 0 && key.is_null() || far_lengths.is_some_and(|it| *it.add(index) != len) {
                return Err(invalid(format_args!(
                    "element {index} of a list has no key, or two different lengths"
                )));
            }
            let bytes = Dst::from_raw((*buffers.add(index)).cast(), len);
            let handle = handles.and_then(|it| MemoryHandle::of_optional(*it.add(index)));
            let (label, region) = (params.memory_type(), handle.and_then(MemoryHandle::region));
            let bytes = handle.map_or(Ok(bytes), |it| it.translate(bytes))?;
            let kind = match ((Hints { label, region }).buffer(bytes)?, is_put) {
                (Some(buffer), _) => on_device(worker, buffer, is_put)?,
                (None, true) => put_of(bytes),
                (None, false) => RmaKind::Get(bytes),
            };
            let address = *addresses.add(index);
            Ok((kind, Remote { address, key }))
        };
        // A bad list moves nothing.
        (0..count).try_for_each(|index| element(index).map(drop))?;
        let (mut pending, mut result) = (0, Ok(()));
        for index in 0..count {
            let started = element(index).and_then(|(kind, remote)| {
                if pending > 0 {
                    headroom::check("an element of a list", pending)?;
                }
                remote.access(worker, id, kind, request, params)
            });
            match started {
                Ok(Started::Pending(_)) => pending += 1,
                Ok(Started::Done(completion)) => result = result.and(completion.result),
                Err(error) => {
                    result = result.and(Err(error));
                    break;
                }
            }
        }
        if pending == 0 {
            return Ok(result.into());
        }
        request.set_extra(Extra::Parts(pending, result));
        Ok(Started::Pending(Ticket::Committed))
    }
}

fn on_device(worker: &WorkerHandle, buffer: DeviceBuffer, is_put: bool) -> Result<RmaKind> {
    let core = worker.core();
    match is_put {
        true => core.outflow(buffer).map(RmaKind::PutFrom),
        false => core
            .check_device_support()
            .map(|()| RmaKind::GetInto(buffer.into())),
    }
}

fn is_list(params: Params) -> bool {
    params.datatype() == Some(ucp_dt_type::UCP_DATATYPE_SGL as u64)
}

#[inline(always)]
fn put_of(bytes: Dst<'static>) -> RmaKind {
    RmaKind::Put(Payload::lent(bytes.as_src()))
}

/// # Safety
///
/// The arguments must be as `ucp_put_nbx` takes them.
#[inline(always)]
pub(super) unsafe fn put(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: ucp_rkey_h,
    params: Params,
) -> ucs_status_ptr_t {
    // SAFETY: the buffer is as the parameters say.
    unsafe {
        match params.simple_length(buffer, count) {
            Some(len)
                if access_at_once(
                    ep,
                    rkey,
                    address,
                    put_of(Dst::from_raw(buffer.cast_mut().cast(), len)),
                ) =>
            {
                std::ptr::null_mut()
            }
            _ => put_any(ep, buffer, count, address, rkey, params),
        }
    }
}

/// # Safety
///
/// The arguments must be as `ucp_put_nbx` takes them.
#[inline(never)]
unsafe fn put_any(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: ucp_rkey_h,
    params: Params,
) -> ucs_status_ptr_t {
    let remote = Remote { address, key: rkey };
    // SAFETY: the buffer is as the parameters say, and lasts until the request completes.
    unsafe {
        let plain = params
            .plain_length(buffer, count)
            .map(|len| put_of(Dst::from_raw(buffer.cast_mut().cast(), len)));
        start(ep, remote, params, plain, |worker, id, request| {
            if is_list(params) {
                return access_list(worker, id, request, params, buffer.cast(), count, true);
            }
            let kind = match params.layout(buffer, count, true)? {
                Layout::Contiguous(bytes) => {
                    request.lend_region(params);
                    RmaKind::Put(params.lend(bytes))
                }
                Layout::Device(buffer) => on_device(worker, *buffer, true)?,
                Layout::Scattered(mut scattered) => RmaKind::Put(
                    scattered
                        .pack_whole(crate::sys::heap::Buf::new(scattered.len))?
                        .into(),
                ),
            };
            remote.access(worker, id, kind, request, params)
        })
    }
}

/// # Safety
///
/// The arguments must be as `ucp_get_nbx` takes them.
#[inline(always)]
pub(super) unsafe fn get(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    address: u64,
    rkey: ucp_rkey_h,
    params: Params,
) -> ucs_status_ptr_t {
    // SAFETY: the buffer is as the parameters say.
    unsafe {
        match params.simple_length(buffer, count) {
            Some(len)
                if access_at_once(
                    ep,
                    rkey,
                    address,
                    RmaKind::Get(Dst::from_raw(buffer.cast(), len)),
                ) =>
            {
                std::ptr::null_mut()
            }
            _ => get_any(ep, buffer, count, address, rkey, params),
        }
    }
}

/// # Safety
///
/// The arguments must be as `ucp_get_nbx` takes them.
#[inline(never)]
unsafe fn get_any(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    address: u64,
    rkey: ucp_rkey_h,
    params: Params,
) -> ucs_status_ptr_t {
    let remote = Remote { address, key: rkey };
    // SAFETY: the buffer is as the parameters say, and lasts until the request completes.
    unsafe {
        let plain = params
            .plain_length(buffer, count)
            .map(|len| RmaKind::Get(Dst::from_raw(buffer.cast(), len)));
        start(ep, remote, params, plain, |worker, id, request| {
            if is_list(params) {
                return access_list(worker, id, request, params, buffer.cast(), count, false);
            }
            let kind = match params.layout(buffer, count, false)? {
                Layout::Contiguous(bytes) => {
                    request.lend_region(params);
                    RmaKind::Get(bytes)
                }
                Layout::Scattered(scattered) => RmaKind::Get(unpacked_later(request, scattered)?),
                Layout::Device(buffer) => on_device(worker, *buffer, false)?,
            };
            remote.access(worker, id, kind, request, params)
        })
    }
}

/// Writes to a peer's memory. Completion means that the buffer is free; a flush shows that the data
/// is in place, and reports a write that the target refused.
///
/// Returns null if it is complete, an error, or a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_put_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe { put(ep, buffer, count, remote_addr, rkey, Params::new(param)) }
}

/// Reads a peer's memory. Returns null if it is complete, an error, or a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_nbx(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    unsafe { get(ep, buffer, count, remote_addr, rkey, Params::new(param)) }
}

/// The operation, its width and the place of its reply, or what is wrong with them.
///
/// # Safety
///
/// `operand`, and `reply` if there is one, must be host words of the datatype's size. The reply
/// buffer must last until the operation completes.
#[inline(always)]
unsafe fn atomic(
    opcode: u32,
    (operand, reply): (*const c_void, Option<*mut c_void>),
    count: usize,
    params: Params,
) -> std::result::Result<(AtomicOp, usize, Option<Dst<'static>>), &'static str> {
    use ucp_atomic_op_t::*;
    let (Some(width @ (4 | 8)), 1) = (params.element_size(), count) else {
        return Err("takes one contiguous element of 4 or 8 bytes");
    };
    // SAFETY: the operand and the reply buffer are words of that width.
    let read = |word: *const c_void| unsafe {
        if width == 8 {
            word.cast::<u64>().read_unaligned()
        } else {
            word.cast::<u32>().read_unaligned().into()
        }
    };
    let value = read(operand);
    let is = |op: ucp_atomic_op_t| opcode == op as u32;
    let op = match reply {
        _ if is(UCP_ATOMIC_OP_ADD) => AtomicOp::Add(value),
        _ if is(UCP_ATOMIC_OP_AND) => AtomicOp::And(value),
        _ if is(UCP_ATOMIC_OP_OR) => AtomicOp::Or(value),
        _ if is(UCP_ATOMIC_OP_XOR) => AtomicOp::Xor(value),
        Some(_) if is(UCP_ATOMIC_OP_SWAP) => AtomicOp::Swap(value),
        Some(reply) if is(UCP_ATOMIC_OP_CSWAP) => AtomicOp::CompareSwap {
            expected: value,
            new: read(reply),
        },
        _ => return Err("is unknown, or needs a reply buffer"),
    };
    // SAFETY: the reply buffer lasts until the request completes.
    Ok((
        op,
        width,
        reply.map(|reply| unsafe { Dst::from_raw(reply.cast(), width) }),
    ))
}

fn refuse_atomic(opcode: u32, why: &str) -> crate::error::Error {
    invalid(format_args!("atomic operation {opcode} {why}"))
}

/// Whether an atomic's operand or its reply buffer may be device memory.
#[inline(always)]
fn may_be_on_device((operand, reply): (*const c_void, Option<*mut c_void>)) -> bool {
    gpu::may_hold(operand.cast()) || reply.is_some_and(|it| gpu::may_hold(it.cast()))
}

/// The operand and the reply buffer, each if it is device memory.
///
/// # Safety
///
/// They must be words of the datatype's size.
unsafe fn device_words(
    operand: *const c_void,
    params: Params,
) -> Result<[Option<DeviceBuffer>; 2]> {
    let (hints, width) = (Hints::default(), params.element_size().unwrap_or(0).min(8));
    // SAFETY: each is a word of that width.
    let locate = |word: *mut c_void| hints.buffer(unsafe { Dst::from_raw(word.cast(), width) });
    Ok([
        locate(operand.cast_mut())?,
        params.reply_buffer().map_or(Ok(None), locate)?,
    ])
}

/// An atomic whose words on a device go through copies on the host.
///
/// # Safety
///
/// As for `atomic`, with the words that are not in `on_device`.
#[cold]
unsafe fn atomic_on_device(
    request: RequestPtr,
    opcode: u32,
    mut words: (*const c_void, Option<*mut c_void>),
    on_device: [Option<DeviceBuffer>; 2],
    (count, params): (usize, Params),
) -> Result<RmaKind> {
    let [operand, reply] = on_device.map(|word| {
        let read = |word: DeviceBuffer| {
            let mut copy = [0; 8];
            request
                .worker()
                .core()
                .copy_from_device(Dst::from(&mut copy[..word.len()]), &word)?;
            Result::Ok(Box::new((word, Cell::new(u64::from_ne_bytes(copy)))))
        };
        word.map(read).transpose()
    });
    let operand = operand?;
    if let Some(copy) = &operand {
        words.0 = copy.1.as_ptr().cast();
    }
    if let Some(copy) = reply? {
        words.1 = Some(copy.1.as_ptr().cast());
        request.set_extra(Extra::Reply(copy));
    }
    // SAFETY: both words are on the host now, and the request holds the copy of the second.
    let parts = unsafe { atomic(opcode, words, count, params) };
    let (op, width, reply) = parts.map_err(|why| refuse_atomic(opcode, why))?;
    Ok(RmaKind::Atomic(op, width, reply))
}

/// Applies an atomic operation to an aligned word of a peer's memory, with the operand in `buffer`.
///
/// The datatype gives the width, 4 or 8 bytes, and `count` is 1. The old value goes to
/// `reply_buffer`, if there is one; for compare-and-swap, that holds the new value on entry.
/// Returns null if it is complete, an error, or a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_atomic_op_nbx(
    ep: ucp_ep_h,
    opcode: MaybeUninit<ucp_atomic_op_t>,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    /// # Safety
    ///
    /// The arguments must be as `ucp_atomic_op_nbx` takes them.
    #[inline(never)]
    unsafe extern "C" fn slowly(
        ep: ucp_ep_h,
        opcode: u32,
        buffer: *const c_void,
        count: usize,
        address: u64,
        rkey: ucp_rkey_h,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t {
        let remote = Remote { address, key: rkey };
        // SAFETY: the arguments are as documented.
        unsafe {
            let params = Params::new(param);
            let words = (buffer, params.reply_buffer());
            match may_be_on_device(words).then(|| device_words(buffer, params)) {
                None | Some(Ok([None, None])) => {}
                Some(on_device) => {
                    return start(ep, remote, params, None, |worker, id, request| {
                        let kind =
                            atomic_on_device(request, opcode, words, on_device?, (count, params))?;
                        remote.access(worker, id, kind, request, params)
                    });
                }
            }
            let (op, width, reply) = match atomic(opcode, words, count, params) {
                Ok(parts) => parts,
                Err(why) => return ucs_status_t::from(refuse_atomic(opcode, why)).into_ptr(),
            };
            let kind = || RmaKind::Atomic(op, width, reply);
            start(ep, remote, params, Some(kind()), |worker, id, request| {
                remote.access(worker, id, kind(), request, params)
            })
        }
    }
    // SAFETY: the arguments are as documented.
    unsafe {
        let (opcode, params) = (number(opcode), Params::new(param));
        // The commonest by far has a way of its own, with no decoding.
        let is_wide_sum = opcode == ucp_atomic_op_t::UCP_ATOMIC_OP_ADD as u32
            && params.datatype() == Some(8 << UCP_DATATYPE_SHIFT);
        if is_wide_sum
            && !params.wants_request()
            && let words = (buffer, params.reply_buffer())
            && !may_be_on_device(words)
            && let Ok((op, width, reply)) = atomic(opcode, words, count, params)
            && access_at_once(ep, rkey, remote_addr, RmaKind::Atomic(op, width, reply))
        {
            return std::ptr::null_mut();
        }
        slowly(ep, opcode, buffer, count, remote_addr, rkey, param)
    }
}

/// Keeps later one-sided operations on each endpoint from overtaking earlier ones. It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_fence(worker: ucp_worker_h) -> ucs_status_t {
    // SAFETY: the worker is ours.
    unsafe { enter(worker) }.core().fence();
    ucs_status_t::UCS_OK
}

/// Completes once every earlier put, get and atomic on the endpoint is done at its target, and every
/// earlier send has completed, but for those that wait for a receive.
///
/// Returns null if it is complete, an error, or a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_flush_nbx(
    ep: ucp_ep_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    let ((worker, id), params) = unsafe { (enter_endpoint(ep), Params::new(param)) };
    operate(&worker, params, Kind::Send, |request| {
        worker.check_not_inherited()?;
        Ok(worker.core().flush(id, request.token()))
    })
}

/// Flushes every endpoint of a worker. Returns as `ucp_ep_flush_nbx` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_flush_nbx(
    worker: ucp_worker_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the arguments are as documented.
    let (worker, params) = unsafe { (enter(worker), Params::new(param)) };
    operate(&worker, params, Kind::Send, |request| {
        worker.check_not_inherited()?;
        Ok(worker.core().flush_all(request.token()))
    })
}
