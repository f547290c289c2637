//! Allocating and registering memory, and its keys.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use super::component::{Md, component_of};
use super::iface::Base;
use super::types::uct_alloc_method_t::*;
use super::types::uct_md_mem_flags::*;
use super::types::*;
use super::{deliver, field, invalid};
use crate::abi::ucs::status::ucs_status_t;
use crate::abi::ucs::types::{UCS_SYS_DEVICE_ID_UNKNOWN, ucs_memory_type_t};
use crate::error::{Error, Result};
use crate::logging;
use crate::sys::mapping::Place;
use crate::sys::span::Dst;
use crate::uct::Tl;
use crate::uct::address::Foreign;
use crate::uct::key::{self, Key, Region};

const HOST: ucs_memory_type_t = ucs_memory_type_t::UCS_MEMORY_TYPE_HOST;
const HUGE_PAGE: usize = 2 << 20;

/// What each `uct_alloc_method_t` is called. Ends in null.
#[unsafe(no_mangle)]
pub static mut uct_alloc_method_names: [*const c_char; 6] = [
    c"thp".as_ptr(),
    c"md".as_ptr(),
    c"heap".as_ptr(),
    c"mmap".as_ptr(),
    c"huge".as_ptr(),
    std::ptr::null(),
];

/// The key behind a `uct_rkey_t`.
///
/// # Safety
///
/// The key is zero, invalid, or unpacked for as long as the reference is used.
#[inline(always)]
pub(super) unsafe fn key_of<'a>(rkey: uct_rkey_t) -> Result<&'a Key> {
    #[cold]
    fn missing() -> Error {
        invalid!("this transport needs a key from uct_rkey_unpack")
    }
    if rkey == 0 || rkey == usize::MAX {
        return Err(missing());
    }
    // SAFETY: any other value is from `uct_rkey_unpack`, and not released.
    Ok(unsafe { &*std::ptr::with_exposed_provenance(rkey) })
}

#[cold]
pub(super) fn outside(key: &Key, address: u64, len: usize) -> Error {
    let key::Window {
        start, len: size, ..
    } = key.window;
    invalid!(
        "the key to {size} bytes at {start:#x} does not allow this operation on {len} bytes at \
         {address:#x}: see its bounds, its access flags and the alignment"
    )
}

/// # Safety
///
/// The range is the caller's memory until the region is dropped.
unsafe fn register(
    md: &Md,
    address: *mut c_void,
    length: usize,
    flags: c_uint,
) -> Result<uct_mem_h> {
    if md.flags() & UCT_MD_FLAG_REG == 0 {
        return Err(logging::unsupported("uct_md_mem_reg on this memory domain"));
    }
    if address.is_null() || length == 0 || address.addr().checked_add(length).is_none() {
        if flags & UCT_MD_MEM_FLAG_HIDE_ERRORS as c_uint == 0 {
            log::error!("cannot register {length} bytes at {address:p}");
        }
        return Err(Error::InvalidParam);
    }
    let right = |flag: uct_md_mem_flags, right| {
        if flags & flag as c_uint != 0 {
            right
        } else {
            0
        }
    };
    let rights = right(UCT_MD_MEM_ACCESS_REMOTE_PUT, key::PUT)
        | right(UCT_MD_MEM_ACCESS_REMOTE_GET, key::GET)
        | right(UCT_MD_MEM_ACCESS_REMOTE_ATOMIC, key::ATOMIC);
    // SAFETY: the caller keeps the memory until it deregisters it.
    let bytes = unsafe { Dst::from_raw(address.cast(), length) };
    let region = Region::register(md.tl, md.devices.as_ref(), bytes, rights)?;
    Ok(Box::into_raw(Box::new(region)).cast())
}

/// Registers memory, and opens it to the kinds of remote access that `flags` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mem_reg(
    md: uct_md_h,
    address: *mut c_void,
    length: usize,
    flags: c_uint,
    memh_p: *mut uct_mem_h,
) -> ucs_status_t {
    // SAFETY: the arguments are as documented.
    unsafe { deliver(register(Md::of(md), address, length, flags), memh_p) }
}

/// Undoes `uct_md_mem_reg`. Over a network, a later use of its key fails the peer's endpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mem_dereg(_md: uct_md_h, memh: uct_mem_h) -> ucs_status_t {
    if memh.is_null() {
        return invalid!("the memory handle is null").into();
    }
    // SAFETY: the handle is a boxed region, and the caller gives it up.
    drop(unsafe { Box::from_raw(memh.cast::<Region>()) });
    ucs_status_t::UCS_OK
}

/// With `UCT_MADV_WILLNEED`, starts to bring the range into memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mem_advise(
    _md: uct_md_h,
    _memh: uct_mem_h,
    addr: *mut c_void,
    length: usize,
    advice: MaybeUninit<uct_mem_advice_t>,
) -> ucs_status_t {
    let lead = addr.addr() % rustix::param::page_size();
    // SAFETY: C passed an integer, and this advice changes no contents.
    unsafe {
        if advice.as_ptr().cast::<c_int>().read() == uct_mem_advice_t::UCT_MADV_WILLNEED as c_int {
            libc::madvise(
                addr.wrapping_byte_sub(lead),
                length.saturating_add(lead),
                libc::MADV_WILLNEED,
            );
        }
    }
    ucs_status_t::UCS_OK
}

/// Returns `UCS_ERR_UNSUPPORTED`: no domain has a bit in `detect_mem_types`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_md_detect_memory_type(
    _md: uct_md_h,
    _addr: *const c_void,
    _length: usize,
    _mem_type_p: *mut ucs_memory_type_t,
) -> ucs_status_t {
    logging::unsupported("uct_md_detect_memory_type").into()
}

/// Returns `UCS_ERR_UNSUPPORTED`: only domains of accelerators know of their allocations.
#[unsafe(no_mangle)]
pub extern "C" fn uct_md_mem_query(
    _md: uct_md_h,
    _address: *const c_void,
    _length: usize,
    _mem_attr: *mut uct_md_mem_attr_t,
) -> ucs_status_t {
    logging::unsupported("uct_md_mem_query").into()
}

/// One allocation that is wanted.
#[derive(Clone, Copy)]
struct Wish {
    length: usize,
    flags: c_uint,
    address: *mut c_void,
}

impl Wish {
    fn has(self, flag: uct_md_mem_flags) -> bool {
        self.flags & flag as c_uint != 0
    }

    fn rounded(self, unit: usize) -> Result<usize> {
        self.length
            .checked_next_multiple_of(unit)
            .ok_or(Error::NoMemory)
    }

    fn check(self) -> Result<Self> {
        let is_page = !self.address.is_null()
            && self
                .address
                .addr()
                .is_multiple_of(rustix::param::page_size());
        match self.length {
            0 => Err(invalid!("cannot allocate 0 bytes")),
            _ if self.has(UCT_MD_MEM_FLAG_FIXED) && !is_page => Err(invalid!(
                "a fixed address must start a page, and {:p} does not",
                self.address
            )),
            _ => Ok(self),
        }
    }

    /// With `UCT_MD_MEM_FLAG_FIXED`, whatever is at the address is lost.
    ///
    /// # Safety
    ///
    /// The domain is open, and the caller gives up whatever is at a fixed address.
    unsafe fn in_domain(self, md: uct_md_h) -> Result<uct_allocated_memory> {
        // SAFETY: the handle is a domain, and the caller gave up a fixed address.
        let (tl, place) = unsafe {
            match self.has(UCT_MD_MEM_FLAG_FIXED) {
                true => (Md::of(md).tl, Place::exactly(self.address.addr())),
                false => (Md::of(md).tl, Place::near(self.address.addr())),
            }
        };
        if !tl.is_mapped() {
            return Err(Error::NoMemory);
        }
        let length = self.rounded(rustix::param::page_size())?;
        let (region, address) = Region::allocate(tl, length, place)?;
        Ok(uct_allocated_memory {
            md,
            memh: Box::into_raw(Box::new(region)).cast(),
            ..allocated(address.cast(), length, UCT_ALLOC_METHOD_MD)
        })
    }

    /// As `in_domain`, for the other methods.
    ///
    /// # Safety
    ///
    /// The caller gives up whatever is at a fixed address.
    unsafe fn in_process(self, method: uct_alloc_method_t) -> Result<uct_allocated_memory> {
        let fixed = self.has(UCT_MD_MEM_FLAG_FIXED);
        let (unit, huge) = match method {
            UCT_ALLOC_METHOD_HEAP | UCT_ALLOC_METHOD_THP if fixed => return Err(Error::NoMemory),
            // Huge pages would more than double a small allocation.
            UCT_ALLOC_METHOD_THP | UCT_ALLOC_METHOD_HUGE if self.length <= HUGE_PAGE / 2 => {
                return Err(Error::NoMemory);
            }
            UCT_ALLOC_METHOD_HEAP => (64, 0),
            UCT_ALLOC_METHOD_THP => (HUGE_PAGE, 0),
            UCT_ALLOC_METHOD_HUGE => (HUGE_PAGE, libc::MAP_HUGETLB | libc::MAP_HUGE_2MB),
            _ => (rustix::param::page_size(), 0),
        };
        let length = self.rounded(unit)?;
        // SAFETY: these make new memory, but at a fixed address, which the caller gave up.
        let address = unsafe {
            if matches!(method, UCT_ALLOC_METHOD_HEAP | UCT_ALLOC_METHOD_THP) {
                libc::aligned_alloc(unit, length)
            } else {
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | huge;
                let flags = flags | if fixed { libc::MAP_FIXED } else { 0 };
                libc::mmap(
                    self.address,
                    length,
                    libc::PROT_READ | libc::PROT_WRITE,
                    flags,
                    -1,
                    0,
                )
            }
        };
        if address.is_null() || address == libc::MAP_FAILED {
            return Err(Error::NoMemory);
        }
        if method == UCT_ALLOC_METHOD_THP {
            // SAFETY: the advice changes no contents.
            unsafe { libc::madvise(address, length, libc::MADV_HUGEPAGE) };
        }
        Ok(allocated(address, length, method))
    }
}

fn allocated(
    address: *mut c_void,
    length: usize,
    method: uct_alloc_method_t,
) -> uct_allocated_memory {
    uct_allocated_memory {
        address,
        length,
        method,
        mem_type: HOST,
        md: null_mut(),
        memh: null_mut(),
        sys_device: UCS_SYS_DEVICE_ID_UNKNOWN,
    }
}

/// # Safety
///
/// The methods and the fields of the parameters' mask are readable, and their domains are open.
unsafe fn allocate(
    length: usize,
    methods: impl Iterator<Item = c_int>,
    params: *const uct_mem_alloc_params_t,
) -> Result<uct_allocated_memory> {
    use uct_mem_alloc_params_field_t::*;
    // SAFETY: the fields that the mask names are set, and the domains are open.
    unsafe {
        let kind = field!(params, UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE, mem_type);
        if kind.is_some_and(|kind| kind.as_ptr().cast::<c_int>().read() != HOST as c_int) {
            return Err(logging::unsupported(
                "uct_mem_alloc of memory other than the host's",
            ));
        }
        let wish = Wish {
            length,
            flags: field!(params, UCT_MEM_ALLOC_PARAM_FIELD_FLAGS, flags).unwrap_or(0),
            address: field!(params, UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS, address)
                .unwrap_or(null_mut()),
        };
        let (wish, mds) = (
            wish.check()?,
            field!(params, UCT_MEM_ALLOC_PARAM_FIELD_MDS, mds),
        );
        let mds = || {
            mds.iter()
                .flat_map(|list| (0..list.count as usize).map(|i| *list.mds.add(i)))
        };
        for number in methods {
            let known = [
                UCT_ALLOC_METHOD_THP,
                UCT_ALLOC_METHOD_MD,
                UCT_ALLOC_METHOD_HEAP,
                UCT_ALLOC_METHOD_MMAP,
                UCT_ALLOC_METHOD_HUGE,
            ];
            let memory = match known.into_iter().find(|&method| method as c_int == number) {
                None => return Err(invalid!("{number} is not an allocation method")),
                Some(UCT_ALLOC_METHOD_MD) => mds().find_map(|md| wish.in_domain(md).ok()),
                Some(method) => wish.in_process(method).ok(),
            };
            if let Some(memory) = memory {
                return Ok(memory);
            }
        }
    }
    Err(Error::NoMemory)
}

/// Allocates host memory by the first of `methods` that works. Only `UCT_ALLOC_METHOD_MD` gives a
/// memory handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_mem_alloc(
    length: usize,
    methods: *const uct_alloc_method_t,
    num_methods: c_uint,
    params: *const uct_mem_alloc_params_t,
    mem: *mut uct_allocated_memory_t,
) -> ucs_status_t {
    crate::abi::ucs::log::init();
    if num_methods == 0 || params.is_null() {
        return invalid!("uct_mem_alloc needs a method and parameters").into();
    }
    // SAFETY: the arguments are as documented. C's enums are read as integers.
    unsafe {
        let methods =
            (0..num_methods as usize).map(|index| methods.add(index).cast::<c_int>().read());
        deliver(allocate(length, methods, params), mem)
    }
}

/// Frees what `uct_mem_alloc` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_mem_free(mem: *const uct_allocated_memory_t) -> ucs_status_t {
    // SAFETY: we filled in the description, and its method says who owns the memory.
    unsafe {
        match (*mem).method {
            UCT_ALLOC_METHOD_MD => return uct_md_mem_dereg((*mem).md, (*mem).memh),
            UCT_ALLOC_METHOD_HEAP | UCT_ALLOC_METHOD_THP => libc::free((*mem).address),
            UCT_ALLOC_METHOD_MMAP | UCT_ALLOC_METHOD_HUGE => {
                _ = libc::munmap((*mem).address, (*mem).length)
            }
            UCT_ALLOC_METHOD_LAST => return invalid!("this memory was not allocated").into(),
        }
    }
    ucs_status_t::UCS_OK
}

/// Allocates memory that the interface's peers can reach, with a handle from its memory domain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_mem_alloc(
    iface: uct_iface_h,
    length: usize,
    flags: c_uint,
    _name: *const c_char,
    mem: *mut uct_allocated_memory_t,
) -> ucs_status_t {
    let address = null_mut();
    // SAFETY: the interface and its domain are open, and no address is fixed.
    unsafe {
        let md = Base::of(iface).md;
        let allocate = |wish: Wish| {
            if Md::of(md).tl.is_mapped() {
                return wish.in_domain(md);
            }
            let memory = wish.in_process(UCT_ALLOC_METHOD_MMAP)?;
            let memh = register(Md::of(md), memory.address, memory.length, flags);
            let memh = memh.inspect_err(|_| _ = uct_mem_free(&memory))?;
            Ok(uct_allocated_memory { md, memh, ..memory })
        };
        deliver(
            Wish {
                length,
                flags,
                address,
            }
            .check()
            .and_then(allocate),
            mem,
        )
    }
}

/// Frees what `uct_iface_mem_alloc` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_mem_free(mem: *const uct_allocated_memory_t) {
    // SAFETY: we filled in the description.
    unsafe {
        if (*mem).method != UCT_ALLOC_METHOD_MD {
            uct_md_mem_dereg((*mem).md, (*mem).memh);
        }
        uct_mem_free(mem);
    }
}

/// Writes `rkey_packed_size` bytes with which a peer can reach the memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mkey_pack(
    _md: uct_md_h,
    memh: uct_mem_h,
    rkey_buffer: *mut c_void,
) -> ucs_status_t {
    // SAFETY: the handle is null or a region, and the buffer has room for its domain's keys.
    unsafe {
        let Some(Region { packed_key, .. }) = memh.cast::<Region>().as_ref() else {
            return invalid!("cannot pack the key of a null memory handle").into();
        };
        Dst::from_raw(rkey_buffer.cast(), packed_key.len()).copy_from(packed_key[..].into());
    }
    ucs_status_t::UCS_OK
}

/// `uct_md_mkey_pack`, as `ucx_perftest` calls it. The parameters ask only for what no domain has.
/// cbindgen:ignore
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mkey_pack_v2(
    md: uct_md_h,
    memh: uct_mem_h,
    _address: *mut c_void,
    _length: usize,
    _params: *const c_void,
    mkey_buffer: *mut c_void,
) -> ucs_status_t {
    // SAFETY: the domain and the region are live, and the buffer has `rkey_packed_size` bytes.
    unsafe { uct_md_mkey_pack(md, memh, mkey_buffer) }
}

/// Unpacks a peer's key, and maps its memory if the component does that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_rkey_unpack(
    component: uct_component_h,
    rkey_buffer: *const c_void,
    rkey_ob: *mut uct_rkey_bundle_t,
) -> ucs_status_t {
    // SAFETY: the buffer holds one of the component's keys, and the bundle is writable.
    unsafe {
        let tl = component_of(component);
        if tl == Tl::Verbs && !rkey_buffer.is_null() {
            let key = key::ShortKey::parse(rkey_buffer.cast::<u64>().read_unaligned());
            let bundle = key.map(|key| uct_rkey_bundle {
                rkey: key.0 as uct_rkey_t,
                handle: null_mut(),
                r#type: null_mut(),
            });
            let foreign = || invalid!("{}", Foreign("remote key", tl, None));
            return deliver(bundle.ok_or_else(foreign), rkey_ob);
        }
        let key = match key::packed_len(tl) {
            0 => Ok(null_mut()),
            _ if rkey_buffer.is_null() => Err(invalid!("the packed key is null")),
            len => Key::unpack(tl, std::slice::from_raw_parts(rkey_buffer.cast(), len))
                .map(|key| Box::into_raw(Box::new(key))),
        };
        let bundle = |key: *mut Key| uct_rkey_bundle {
            rkey: key.expose_provenance(),
            handle: key.cast(),
            r#type: null_mut(),
        };
        deliver(key.map(bundle), rkey_ob)
    }
}

/// Gives a pointer to a peer's memory, if the component has `UCT_COMPONENT_FLAG_RKEY_PTR`.
/// Returns `UCS_ERR_INVALID_ADDR` outside the key's region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_rkey_ptr(
    component: uct_component_h,
    rkey_ob: *mut uct_rkey_bundle_t,
    remote_addr: u64,
    addr_p: *mut *mut c_void,
) -> ucs_status_t {
    // SAFETY: the bundle is the component's, and the place is writable.
    unsafe {
        let pointer = match component_of(component) {
            Tl::Loopback => Ok(std::ptr::with_exposed_provenance_mut(remote_addr as usize)),
            Tl::Sysv | Tl::Posix => key_of((*rkey_ob).rkey).and_then(|key| {
                let byte = key.mapped(remote_addr, 1).ok_or(Error::InvalidAddr)?;
                Ok(byte.as_ptr().cast())
            }),
            Tl::Tcp | Tl::Verbs | Tl::Cma => Err(Error::Unsupported),
        };
        deliver(pointer, addr_p)
    }
}

/// Frees an unpacked key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_rkey_release(
    _component: uct_component_h,
    rkey_ob: *const uct_rkey_bundle_t,
) -> ucs_status_t {
    // SAFETY: the handle is null or the key that `uct_rkey_unpack` boxed.
    unsafe {
        if !(*rkey_ob).handle.is_null() {
            drop(Box::from_raw((*rkey_ob).handle.cast::<Key>()));
        }
    }
    ucs_status_t::UCS_OK
}
