//! Memory handles and remote keys.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use super::fields::{give_bytes, invalid, number, sealed, status};
use super::handles::{ContextHandle, enter_endpoint};
use super::headroom;
use super::location::{Hints, labelled_kind, memory_type};
use super::ownership::{Boxed, Object, Shared};
use super::types::ucp_mem_advise_params_field::*;
use super::types::ucp_mem_attr_field::*;
use super::types::ucp_mem_map_params_field::*;
use super::types::*;
use crate::abi::ucs::status::ucs_status_t;
use crate::abi::ucs::types::ucs_memory_type;
use crate::error::{Error, Result};
use crate::gpu::Driver;
use crate::memory::{Backing, KEY_ENVELOPE, KeyFields, Region, RemoteKey};
use crate::sys::mapping::Place;
use crate::sys::process;
use crate::sys::span::Dst;
use crate::transport::devices::Rights;
use crate::transport::shm::allocation::Allocation;

pub(super) enum MemoryHandle {
    Mapped(Arc<Region>),
    /// Another process's allocation, which operations name by that process's addresses.
    Imported(RemoteKey),
}

impl MemoryHandle {
    /// # Safety
    ///
    /// `memh` must be null or live.
    #[inline(always)]
    pub unsafe fn is_imported(memh: ucp_mem_h) -> bool {
        // SAFETY: the handle is null or live.
        matches!(unsafe { Self::of_optional(memh) }, Some(Self::Imported(_)))
    }

    /// # Safety
    ///
    /// `memh` must be null or live.
    pub unsafe fn region_of(memh: ucp_mem_h) -> Option<Arc<Region>> {
        // SAFETY: the handle is null or live.
        unsafe { Self::of_optional(memh) }?.region()
    }

    pub fn region(&self) -> Option<Arc<Region>> {
        match self {
            Self::Mapped(region) => Some(region.clone()),
            Self::Imported(_) => None,
        }
    }

    /// Where a buffer in an imported region is in this process.
    pub fn translate(&'static self, bytes: Dst<'static>) -> Result<Dst<'static>> {
        let Self::Imported(key) = self else {
            return Ok(bytes);
        };
        let view = key.view(bytes.as_ptr().addr() as u64, bytes.len(), Rights::NONE);
        view.ok_or_else(|| invalid("the buffer lies outside its imported memory handle"))
    }

    pub fn key(&self) -> KeyFields {
        match self {
            Self::Mapped(region) => region.key(),
            Self::Imported(key) => key.fields.clone(),
        }
    }
}

/// The program's own memory, wherever that is.
fn lent(
    context: &ContextHandle,
    bytes: Dst<'static>,
    label: Option<MaybeUninit<ucs_memory_type>>,
) -> Result<Backing> {
    match (Hints {
        label,
        region: None,
    })
    .span(bytes)?
    {
        None => Ok(Backing::Lent(bytes)),
        Some(span) => driver(context).map(|_| context.core.device_backing(span, None)),
    }
}

fn driver(context: &ContextHandle) -> Result<&'static dyn Driver> {
    let refuse = || crate::logging::unsupported("mapping GPU memory with no cuda_copy in UCX_TLS");
    context.core.driver.ok_or_else(refuse)
}

fn import(context: &ContextHandle, packed: &[u8]) -> Result<MemoryHandle> {
    let fields = KeyFields::unpack(packed).map_err(invalid)?;
    if fields.len == 0 {
        let empty = context
            .core
            .map(Backing::Lent(Dst::EMPTY), fields.rights, false);
        return empty.map(MemoryHandle::Mapped);
    }
    // Another context of this process: its addresses are ours.
    if process::read(
        std::process::id() as i32,
        0,
        Dst::EMPTY,
        fields.target.witness,
    )
    .is_ok()
    {
        // SAFETY: the exporter keeps its memory mapped while it is imported.
        let bytes = unsafe { Dst::from_raw(fields.address as *mut u8, fields.len as usize) };
        return context
            .core
            .map(lent(context, bytes, None)?, fields.rights, false)
            .map(MemoryHandle::Mapped);
    }
    let (address, len) = (fields.address, fields.len as usize);
    let key = RemoteKey::near(fields, &context.core.regions);
    if key.view(address, len, Rights::NONE).is_none() {
        log::error!(
            "only memory from UCP_MEM_MAP_ALLOCATE, of this user on this host, can be imported"
        );
        return Err(Error::Unreachable);
    }
    Ok(MemoryHandle::Imported(key))
}

/// # Safety
///
/// Without `UCP_MEM_MAP_ALLOCATE`, the range must stay valid until it is unmapped. With
/// `UCP_MEM_MAP_FIXED`, nothing may still use what is at `address`.
pub(super) unsafe fn map(
    context: &ContextHandle,
    address: *mut c_void,
    len: usize,
    flags: u32,
    rights: Rights,
    label: Option<MaybeUninit<ucs_memory_type>>,
) -> Result<MemoryHandle> {
    let kind = label.map_or(Ok(None), labelled_kind)?;
    let (allocate, fixed) = (
        flags & UCP_MEM_MAP_ALLOCATE != 0,
        flags & UCP_MEM_MAP_FIXED != 0,
    );
    if fixed
        && (len > 0 && (!allocate || address.is_null())
            || !address.addr().is_multiple_of(rustix::param::page_size()))
    {
        return Err(invalid(
            "UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE and an address at the start of a page",
        ));
    }
    let (lazy, locked) = (
        flags & UCP_MEM_MAP_NONBLOCK != 0,
        flags & UCP_MEM_MAP_LOCK != 0,
    );
    if lazy && locked && len > 0 {
        return Err(invalid(
            "UCP_MEM_MAP_NONBLOCK and UCP_MEM_MAP_LOCK exclude each other",
        ));
    }
    let backing = if len == 0 {
        Backing::Lent(Dst::EMPTY)
    } else if let (true, Some(kind)) = (allocate, kind) {
        if fixed {
            return Err(invalid(
                "GPU memory cannot be allocated with UCP_MEM_MAP_FIXED",
            ));
        }
        let memory = driver(context)?.allocate(kind, len);
        let memory = memory
            .inspect_err(|fault| log::error!("cannot allocate {len} bytes on a GPU: {fault}"))?;
        context.core.device_backing(memory.span(), Some(memory))
    } else if allocate {
        let place = if fixed {
            // SAFETY: a program that asks for a fixed address gives up what is there.
            unsafe { Place::exactly(address.addr()) }
        } else {
            Place::near(address.addr())
        };
        let allocation =
            Allocation::new(len, place, context.core.devices.settings.transports.shm()).map_err(
                |error| {
                    log::error!("cannot allocate {len} bytes: {error}");
                    Error::NoMemory
                },
            )?;
        if locked || !lazy && len <= POPULATE_LIMIT {
            allocation.populate();
        }
        Backing::Allocated(allocation, len)
    } else if address.is_null() || address.addr().checked_add(len).is_none() {
        return Err(invalid(
            "memory that is not to be allocated needs a valid address",
        ));
    } else {
        // SAFETY: the program keeps the range valid until it unmaps it.
        let range = unsafe { Dst::from_raw(address.cast(), len) };
        lent(context, range, label)?
    };
    // A device has no 32-bit atomics, and its 64-bit ones would not exclude the processor's.
    let mode = context.core.devices.settings.ib.device_atomics;
    let atomics = context.has(ucp_feature::UCP_FEATURE_AMO64)
        && mode.unwrap_or(!context.has(ucp_feature::UCP_FEATURE_AMO32));
    context
        .core
        .map(backing, rights, atomics)
        .map(MemoryHandle::Mapped)
}

/// Up to here, an allocation gets its pages at once. A larger one is often a heap, mostly unused.
const POPULATE_LIMIT: usize = 16 << 20;

/// Opens memory to peers that are given its key: the program's own, a new allocation, or the memory
/// behind an exported handle.
///
/// Peers on this host map an allocation, and then reach it with no help from this process. The
/// program's own memory is reached by cross-memory attach, by an RDMA device, or through this
/// context's workers as they progress. GPU memory is detected, and is allocated if the memory type asks for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_map(
    context: ucp_context_h,
    params: *const ucp_mem_map_params_t,
    memh_p: *mut ucp_mem_h,
) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    status(|| unsafe {
        let context = ContextHandle::of(context);
        headroom::check("a memory handle", context.core.regions.count())?;
        let label = given!(params.memory_type, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE);
        let flags = given!(params.flags, UCP_MEM_MAP_PARAM_FIELD_FLAGS).unwrap_or(0);
        let exported = given!(
            params.exported_memh_buffer,
            UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER
        );
        let handle = match exported.filter(|packed| !packed.is_null()) {
            Some(_) if flags & UCP_MEM_MAP_ALLOCATE != 0 => {
                return Err(invalid(
                    "an exported handle cannot be mapped with UCP_MEM_MAP_ALLOCATE",
                ));
            }
            Some(packed) => import(context, sealed(packed, &KEY_ENVELOPE, Error::InvalidParam)?)?,
            None => {
                let len = given!(params.length, UCP_MEM_MAP_PARAM_FIELD_LENGTH)
                    .ok_or_else(|| invalid("ucp_mem_map needs a length"))?;
                let address =
                    given!(params.address, UCP_MEM_MAP_PARAM_FIELD_ADDRESS).unwrap_or_default();
                let prot = given!(params.prot, UCP_MEM_MAP_PARAM_FIELD_PROT).unwrap_or(!0);
                let rights = Rights {
                    read: prot & UCP_MEM_MAP_PROT_REMOTE_READ != 0,
                    write: prot & UCP_MEM_MAP_PROT_REMOTE_WRITE != 0,
                };
                map(context, address, len, flags, rights, label)?
            }
        };
        let region = handle.region();
        memh_p.write(handle.into_handle().inspect_err(|_| {
            region.inspect(|region| context.core.regions.unmap(region));
        })?);
        Ok(())
    })
}

/// Closes memory to peers, and frees it if `ucp_mem_map` allocated it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_unmap(context: ucp_context_h, memh: ucp_mem_h) -> ucs_status_t {
    // SAFETY: both are ours, and the handle is not used again.
    unsafe {
        if let Some(MemoryHandle::Mapped(region)) = MemoryHandle::from_handle(memh).as_deref() {
            ContextHandle::of(context).core.regions.unmap(region);
        }
    }
    ucs_status_t::UCS_OK
}

/// Describes a memory handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_query(memh: ucp_mem_h, attr: *mut ucp_mem_attr_t) -> ucs_status_t {
    // SAFETY: the handle is ours, and `attr` has the fields that its mask names.
    unsafe {
        let KeyFields {
            address,
            len,
            device,
            ..
        } = MemoryHandle::of(memh).key();
        answer!(
            attr.address,
            UCP_MEM_ATTR_FIELD_ADDRESS,
            if len == 0 { 0 } else { address } as *mut c_void
        );
        answer!(attr.length, UCP_MEM_ATTR_FIELD_LENGTH, len as usize);
        answer!(
            attr.mem_type,
            UCP_MEM_ATTR_FIELD_MEM_TYPE,
            memory_type(device.map(|it| it.kind))
        );
    }
    ucs_status_t::UCS_OK
}

/// Takes a hint about a part of a region. It checks the range, and has no other effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_advise(
    context: ucp_context_h,
    memh: ucp_mem_h,
    params: *mut ucp_mem_advise_params_t,
) -> ucs_status_t {
    _ = context;
    // SAFETY: the handle is ours, and `params` has the fields that its mask names.
    status(|| unsafe {
        let range = given!(params.address, UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS)
            .zip(given!(params.length, UCP_MEM_ADVISE_PARAM_FIELD_LENGTH));
        let key = RemoteKey::far(MemoryHandle::of(memh).key());
        let is_inside = range.is_some_and(|(address, len)| {
            // An empty handle is at null, as `ucp_mem_query` says.
            key.fields.len == 0 && len == 0 || key.allows(address.addr() as u64, len, Rights::NONE)
        });
        let is_advice = given!(params.advice, UCP_MEM_ADVISE_PARAM_FIELD_ADVICE)
            .is_some_and(|advice| number(advice) <= ucp_mem_advice::UCP_MADV_WILLNEED as u32);
        (is_inside && is_advice)
            .then_some(())
            .ok_or_else(|| invalid("ucp_mem_advise needs advice, and a range inside the region"))
    })
}

/// Packs a handle's remote key. The same bytes serve as an exported handle. Give them to
/// `ucp_memh_buffer_release`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_memh_pack(
    memh: ucp_mem_h,
    params: *const ucp_memh_pack_params_t,
    buffer_p: *mut *mut c_void,
    buffer_size_p: *mut usize,
) -> ucs_status_t {
    _ = params;
    // SAFETY: the handle is ours, and both results are writable.
    status(|| unsafe {
        headroom::check("a packed key", 0)?;
        let packed = MemoryHandle::of(memh).key().pack();
        (*buffer_p, *buffer_size_p) = (give_bytes(&packed, 0)?, packed.len());
        Ok(())
    })
}

/// Frees what `ucp_memh_pack` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_memh_buffer_release(
    buffer: *mut c_void,
    params: *const ucp_memh_buffer_release_params_t,
) {
    _ = params;
    // SAFETY: it came from `give_bytes`.
    unsafe { libc::free(buffer) };
}

/// Makes a peer's packed key usable. Fails with `UCS_ERR_INVALID_PARAM` if it is not this library's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_rkey_unpack(
    ep: ucp_ep_h,
    rkey_buffer: *const c_void,
    rkey_p: *mut ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    status(|| unsafe {
        headroom::check("a remote key", 0)?;
        let fields = KeyFields::unpack(sealed(rkey_buffer, &KEY_ENVELOPE, Error::InvalidParam)?)
            .map_err(invalid)?;
        let (worker, id) = enter_endpoint(ep);
        rkey_p.write(Arc::new(worker.core().unpack_key(id, fields)).into_handle());
        Ok(())
    })
}

/// Gives a pointer to a peer's memory. Fails with `UCS_ERR_UNREACHABLE` if this process does not have
/// the region mapped, and with `UCS_ERR_INVALID_ADDR` for an address outside it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_ptr(
    rkey: ucp_rkey_h,
    raddr: u64,
    addr_p: *mut *mut c_void,
) -> ucs_status_t {
    // SAFETY: the key is ours, and `addr_p` is writable.
    status(|| unsafe {
        let key = RemoteKey::of(rkey);
        if !key.is_near() {
            return Err(Error::Unreachable);
        }
        let view = key.view(raddr, 1, Rights::NONE);
        addr_p.write(view.ok_or(Error::InvalidAddr)?.as_ptr().cast());
        Ok(())
    })
}

/// Orders two keys. They are equal only if they name one region: each holds that region's own
/// secret, so `UCP_MEM_MAP_SYMMETRIC_RKEY` never makes those of two processes interchangeable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_compare(
    worker: ucp_worker_h,
    rkey1: ucp_rkey_h,
    rkey2: ucp_rkey_h,
    params: *const ucp_rkey_compare_params_t,
    result: *mut c_int,
) -> ucs_status_t {
    _ = worker;
    // SAFETY: the keys are ours, `params` starts with its mask, and `result` is writable or null.
    status(|| unsafe {
        if result.is_null() || !params.is_null() && (*params).field_mask != 0 {
            return Err(invalid(
                "ucp_rkey_compare needs a place for its result, and takes no parameters",
            ));
        }
        let [first, second] = [rkey1, rkey2].map(|key| RemoteKey::of(key).fields.secret());
        result.write(first.cmp(&second) as c_int);
        Ok(())
    })
}

/// Frees a key. Operations that use it go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_destroy(rkey: ucp_rkey_h) {
    // SAFETY: the program gives up its handle.
    drop(unsafe { RemoteKey::from_handle(rkey) });
}
