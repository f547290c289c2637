//! A cache of the program's own memory registrations: `ucs/memory/rcache.h`.
//!
//! The kernel reports unmapped memory, so no call of the C library is intercepted. Memory that it
//! cannot report on is registered afresh each time. No callback runs under the cache's lock.

mod table;

use std::ffi::{c_char, c_int, c_ulong, c_void};
use std::mem::offset_of;
use std::ops::Range;
use std::ptr::{self, NonNull};

use self::table::{Limits, Released, Table};
use super::config::ucs_list_link_t;
use super::instrument::ucs_stats_node_t;
use super::pgtable::{UCS_PGT_ADDR_ALIGN, ucs_pgt_region_t};
use super::status::{status_code, ucs_status_t};
use super::text;
use crate::error::Error;
use crate::sys::sync::Mutex;

/// The region is registered.
pub const UCS_RCACHE_REGION_FLAG_REGISTERED: c_int = 1;
/// The cache offers the region to later calls.
pub const UCS_RCACHE_REGION_FLAG_PGTABLE: c_int = 2;
/// A flag of `mem_reg`: a failure is not worth a message. The cache never sets it.
pub const UCS_RCACHE_MEM_REG_HIDE_ERRORS: c_int = 1;
/// Has no effect.
pub const UCS_RCACHE_FLAG_NO_PFN_CHECK: c_int = 1;
/// Has no effect: a forked child never reuses a region whose memory is watched.
pub const UCS_RCACHE_FLAG_PURGE_ON_FORK: c_int = 2;
/// Has no effect: every lookup first learns what was unmapped.
pub const UCS_RCACHE_FLAG_SYNC_EVENTS: c_int = 4;
/// Has no effect: the cache always has a lock.
pub const UCS_RCACHE_FLAG_NEED_LRU_LOCK: c_int = 8;

/// A registration cache. Any thread may use it.
pub struct ucs_rcache {
    name: String,
    region_size: usize,
    ops: *const ucs_rcache_ops,
    context: *mut c_void,
    table: Mutex<Table>,
}
pub type ucs_rcache_t = ucs_rcache;

/// The head of a region. The header declares it by hand, since it ends in a nameless union.
#[repr(C)]
pub(super) struct ucs_rcache_region_t {
    range: ucs_pgt_region_t,
    lists: [ucs_list_link_t; 3],
    alignment: usize,
    refcount: u32,
    status: i8,
    prot: u8,
    flags: u8,
    lru_flags: u8,
    private: u64,
}

const _: () = assert!(size_of::<ucs_rcache_region_t>() == 88);
const _: () = assert!(offset_of!(ucs_rcache_region_t, prot) == 77);

/// Hears that an invalidated region has been deregistered.
pub type ucs_rcache_invalidate_comp_func_t = Option<unsafe extern "C" fn(arg: *mut c_void)>;

/// How a cache registers memory. Each function gets the `context` of the cache's parameters.
#[derive(Debug)]
#[repr(C)]
pub struct ucs_rcache_ops {
    /// Registers `region->super`, and fills in the program's part of the region.
    pub mem_reg: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            rcache: *mut ucs_rcache,
            arg: *mut c_void,
            region: *mut ucs_rcache_region_t,
            flags: u16,
        ) -> std::mem::MaybeUninit<ucs_status_t>,
    >,
    pub mem_dereg: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            rcache: *mut ucs_rcache,
            region: *mut ucs_rcache_region_t,
        ),
    >,
    /// Never called: regions may overlap, and are not merged.
    pub merge: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            rcache: *mut ucs_rcache,
            arg: *mut c_void,
            region: *mut ucs_rcache_region_t,
        ),
    >,
    /// Never called.
    pub dump_region: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            rcache: *mut ucs_rcache,
            region: *mut ucs_rcache_region_t,
            buf: *mut c_char,
            max: usize,
        ),
    >,
}
pub type ucs_rcache_ops_t = ucs_rcache_ops;

/// What a cache is made from.
#[derive(Debug)]
#[repr(C)]
pub struct ucs_rcache_params {
    /// Bytes in a region, with the program's own fields after `ucs_rcache_region_t`.
    pub region_struct_size: usize,
    /// Unless this is 0, a region is not reused once its memory has been unmapped or freed.
    pub ucm_events: c_int,
    /// Has no effect.
    pub ucm_event_priority: c_int,
    /// Must last as long as the cache.
    pub ops: *const ucs_rcache_ops,
    pub context: *mut c_void,
    pub flags: c_int,
    /// Above either limit, the unused regions that were found longest ago are deregistered.
    pub max_regions: c_ulong,
    pub max_size: usize,
    /// Has no effect.
    pub max_unreleased: usize,
}
pub type ucs_rcache_params_t = ucs_rcache_params;

impl ucs_rcache {
    /// Changes the table, and then deregisters the regions that this leaves unused.
    fn edit<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table.lock();
        let (result, released) = (change(&mut table), table.take_released());
        drop(table);
        for Released { region, waiters } in released {
            // SAFETY: the callbacks are the program's own, and nothing else refers to the region.
            unsafe {
                if let Some(deregister) = (*self.ops).mem_dereg {
                    deregister(self.context, self.handle(), region.as_ptr());
                }
                libc::free(region.as_ptr().cast());
                waiters.into_iter().for_each(|(wake, arg)| wake(arg));
            }
        }
        result
    }

    fn handle(&self) -> *mut Self {
        ptr::from_ref(self).cast_mut()
    }

    /// A new region with one reference, or the status with which the program refused it.
    fn register(
        &self,
        range: &Range<usize>,
        alignment: usize,
        prot: u8,
        arg: *mut c_void,
    ) -> Result<NonNull<ucs_rcache_region_t>, Error> {
        // SAFETY: the allocation holds a region's head, which is valid as all zeros, and the
        // callback was checked when the cache was made.
        unsafe {
            let region = libc::calloc(1, self.region_size).cast::<ucs_rcache_region_t>();
            let head = region.as_mut().ok_or(Error::NoMemory)?;
            (head.range.start, head.range.end) = (range.start as _, range.end as _);
            (head.alignment, head.prot, head.refcount) = (alignment, prot, 1);
            let register = (*self.ops).mem_reg.expect("it was checked");
            let code = status_code(register(self.context, self.handle(), arg, region, 0));
            if code != 0 {
                libc::free(region.cast());
                return Err(Error::from_code(code).unwrap_or(Error::Io));
            }
            (*region).flags = UCS_RCACHE_REGION_FLAG_REGISTERED as u8;
            Ok(NonNull::new_unchecked(region))
        }
    }
}

/// Makes a cache. Returns `UCS_ERR_INVALID_PARAM` if it has no `mem_reg`, or its regions are smaller
/// than `ucs_rcache_region_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_create(
    params: *const ucs_rcache_params_t,
    name: *const c_char,
    _stats_parent: *mut ucs_stats_node_t,
    rcache_p: *mut *mut ucs_rcache_t,
) -> ucs_status_t {
    super::log::init();
    // SAFETY: the parameters, their functions and the name are readable.
    let (params, ops, name) = unsafe { (&*params, (*params).ops.as_ref(), text::text(name)) };
    let least = size_of::<ucs_rcache_region_t>();
    if params.region_struct_size < least || ops.is_none_or(|ops| ops.mem_reg.is_none()) {
        log::error!(
            "registration cache {name} needs mem_reg, and regions of {least} bytes or more"
        );
        return ucs_status_t::UCS_ERR_INVALID_PARAM;
    }
    let limits = Limits {
        regions: params.max_regions as usize,
        bytes: params.max_size,
    };
    let cache = ucs_rcache {
        name: name.into_owned(),
        region_size: params.region_struct_size,
        ops: params.ops,
        context: params.context,
        table: Mutex::new(Table::new(limits, params.ucm_events != 0)),
    };
    // SAFETY: `rcache_p` is writable.
    unsafe { rcache_p.write(Box::into_raw(Box::new(cache))) };
    ucs_status_t::UCS_OK
}

/// Deregisters every region and frees the cache, with a warning if a region is still held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_destroy(rcache: *mut ucs_rcache_t) {
    // SAFETY: the cache is live, and the program gives it up.
    unsafe {
        let held = (*rcache).edit(Table::clear);
        let name = Box::from_raw(rcache).name;
        if held > 0 {
            log::warn!("registration cache {name} is destroyed with {held} regions in use");
        }
    }
}

/// Holds a region that covers a buffer and has the `PROT_*` bits of `prot`. If the cache has none,
/// `mem_reg` is called with `arg`, and its error is returned. `alignment` is a power of two.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_get(
    rcache: *mut ucs_rcache_t,
    address: *mut c_void,
    length: usize,
    alignment: usize,
    prot: c_int,
    arg: *mut c_void,
    region_p: *mut *mut ucs_rcache_region_t,
) -> ucs_status_t {
    // SAFETY: the cache is live.
    let (cache, prot) = (unsafe { &*rcache }, prot as u8);
    let alignment = alignment.max(UCS_PGT_ADDR_ALIGN as usize);
    let start = address.expose_provenance();
    let end = start.checked_add(length.max(1));
    let Some(end) = end.and_then(|end| end.checked_next_multiple_of(alignment)) else {
        log::error!("cannot register {length} bytes at {address:p}");
        return ucs_status_t::UCS_ERR_INVALID_PARAM;
    };
    let range = start / alignment * alignment..end;
    let found = cache.edit(|table| table.find(&range, alignment, prot));
    let region = found.or_else(|may_keep| {
        let region = cache.register(&range, alignment, prot, arg)?;
        cache.edit(|table| table.insert(region, may_keep));
        Ok::<_, Error>(region)
    });
    // SAFETY: `region_p` is writable.
    let give = |region: NonNull<_>| unsafe { region_p.write(region.as_ptr()) };
    region.map(give).into()
}

/// Holds a region once more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_region_hold(
    rcache: *mut ucs_rcache_t,
    region: *mut ucs_rcache_region_t,
) {
    // SAFETY: the cache is live.
    unsafe { &*rcache }.edit(|table| table.hold(region));
}

/// Undoes one `ucs_rcache_get` or `ucs_rcache_region_hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_region_put(
    rcache: *mut ucs_rcache_t,
    region: *mut ucs_rcache_region_t,
) {
    // SAFETY: the cache is live.
    unsafe { &*rcache }.edit(|table| table.put(region));
}

/// Stops offering a region. Once nobody holds it, it is deregistered and `cb` is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rcache_region_invalidate(
    rcache: *mut ucs_rcache_t,
    region: *mut ucs_rcache_region_t,
    cb: ucs_rcache_invalidate_comp_func_t,
    arg: *mut c_void,
) {
    // SAFETY: the cache is live.
    unsafe { &*rcache }.edit(|table| table.invalidate(region, cb.map(|cb| (cb, arg))));
}
