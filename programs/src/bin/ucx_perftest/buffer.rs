//! The memory that a test sends from or receives into.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::slice;

use anyhow::{Context, Result, ensure};
use rucx::abi::ucp::types::*;
use rucx::abi::ucs::types::ucs_memory_type::*;
use rucx::sys::cuda;
use rucx_programs::session::Session;
use rucx_programs::{attempt, call};

use crate::test::{Layout, Memory};

/// Calls a function of the CUDA driver, inside an `unsafe` block. Gives a `Result`.
macro_rules! cuda {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        check(stringify!($name), ($driver.$name)($($argument),*))
    };
}

fn check(function: &str, result: c_int) -> Result<()> {
    ensure!(result == 0, "{function} failed with CUDA error {result}");
    Ok(())
}

/// Memory of the first GPU that `CUDA_VISIBLE_DEVICES` leaves, and the driver that owns it.
fn allocate_on_gpu(memory: Memory, len: usize) -> Result<(cuda::Library, u64)> {
    const ATTACH_GLOBAL: u32 = 1;
    let driver = cuda::Library::open().context("cannot load the CUDA driver")?;
    let (mut context, mut address) = (0, 0);
    // SAFETY: the calls are as `cuda.h` declares them.
    unsafe {
        cuda!(driver, cuInit(0))?;
        cuda!(driver, cuDevicePrimaryCtxRetain(&mut context, 0))?;
        cuda!(driver, cuCtxPushCurrent_v2(context))?;
        match memory {
            Memory::Managed => cuda!(driver, cuMemAllocManaged(&mut address, len, ATTACH_GLOBAL))?,
            _ => cuda!(driver, cuMemAlloc_v2(&mut address, len))?,
        }
    }
    Ok((driver, address))
}

/// Mapped memory, and what UCP's calls are given to describe it.
pub struct Buffer {
    pub start: *mut u8,
    /// With `count` and `param`: the memory itself, or the list of its parts.
    pub data: *mut u8,
    pub count: usize,
    pub param: ucp_request_param_t,
    len: usize,
    handle: ucp_mem_h,
    driver: Option<cuda::Library>,
    _parts: Vec<ucp_dt_iov>,
}

impl Buffer {
    pub fn new(session: &Session, memory: Memory, layout: Layout, sizes: &[usize]) -> Result<Self> {
        use ucp_mem_map_params_field::*;
        let size = sizes.iter().sum::<usize>();
        let len = size.max(1);
        let gpu = (memory != Memory::Host).then(|| allocate_on_gpu(memory, len));
        let (driver, address) = gpu.transpose()?.unzip();
        let (library, mut handle): (_, ucp_mem_h) = (&session.library, null_mut());
        // SAFETY: zeros are valid parameters, and the calls are as `ucp.h` declares them.
        let (start, mut param) = unsafe {
            let mut params = ucp_mem_map_params {
                field_mask: UCP_MEM_MAP_PARAM_FIELD_ADDRESS as u64
                    | UCP_MEM_MAP_PARAM_FIELD_LENGTH as u64
                    | UCP_MEM_MAP_PARAM_FIELD_FLAGS as u64
                    | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE as u64,
                address: with_exposed_provenance_mut(address.unwrap_or(0) as usize),
                length: len,
                flags: address.map_or(UCP_MEM_MAP_ALLOCATE as _, |_| 0),
                ..zeroed()
            };
            params.memory_type.write(match memory {
                Memory::Host => UCS_MEMORY_TYPE_HOST,
                Memory::Cuda => UCS_MEMORY_TYPE_CUDA,
                Memory::Managed => UCS_MEMORY_TYPE_CUDA_MANAGED,
            });
            attempt!(
                library,
                ucp_mem_map(session.context, &raw const params, &raw mut handle)
            )
            .with_context(|| format!("cannot map {len} bytes of {} memory", memory.word()))?;
            let mut attributes = ucp_mem_attr {
                field_mask: ucp_mem_attr_field::UCP_MEM_ATTR_FIELD_ADDRESS as u64,
                ..zeroed()
            };
            attempt!(library, ucp_mem_query(handle, &raw mut attributes))?;
            if driver.is_none() {
                // Untouched pages would all be the one page of zeros, which stays in the cache.
                attributes.address.write_bytes(0, len);
            }
            (
                attributes.address.cast::<u8>(),
                zeroed::<ucp_request_param_t>(),
            )
        };
        let part = |next: &mut *mut u8, &length| {
            let buffer = std::mem::replace(next, next.wrapping_add(length)).cast();
            Some(ucp_dt_iov { buffer, length })
        };
        let mut parts: Vec<_> = sizes.iter().scan(start, part).collect();
        let (data, count) = match layout {
            Layout::Contiguous => (start, size),
            Layout::Iov => {
                param.op_attr_mask = ucp_op_attr_t::UCP_OP_ATTR_FIELD_DATATYPE as u32;
                param.datatype = ucp_dt_type::UCP_DATATYPE_IOV as u64;
                (parts.as_mut_ptr().cast(), parts.len())
            }
        };
        let buffer = Self {
            start,
            data,
            count,
            param,
            len,
            handle,
            driver,
            _parts: parts,
        };
        buffer.set_last_byte(0).map(|()| buffer)
    }

    /// The key with which a peer reaches this memory.
    pub fn packed_key(&self, session: &Session) -> Result<Vec<u8>> {
        let (mut packed, mut len) = (null_mut::<c_void>(), 0usize);
        // SAFETY: the handles are live, and the key has `len` bytes until it is released.
        unsafe {
            attempt!(
                session.library,
                ucp_rkey_pack(session.context, self.handle, &raw mut packed, &raw mut len)
            )?;
            let key = slice::from_raw_parts(packed.cast(), len).to_vec();
            call!(session.library, ucp_rkey_buffer_release(packed));
            Ok(key)
        }
    }

    #[inline]
    pub fn last_byte(&self) -> Result<u8> {
        let mut byte = 0;
        // SAFETY: each side is one byte of live memory.
        unsafe { self.copy_byte(&raw mut byte, self.start.add(self.len - 1)) }.map(|()| byte)
    }

    #[inline]
    pub fn set_last_byte(&self, byte: u8) -> Result<()> {
        // SAFETY: each side is one byte of live memory.
        unsafe { self.copy_byte(self.start.add(self.len - 1), &raw const byte) }
    }

    /// # Safety
    /// One pointer is into this buffer, and the other to a byte of host memory.
    #[inline]
    unsafe fn copy_byte(&self, to: *mut u8, from: *const u8) -> Result<()> {
        // SAFETY: the driver reaches both kinds of memory, and without one both are the host's.
        unsafe {
            let Some(driver) = &self.driver else {
                to.write_volatile(from.read_volatile());
                return Ok(());
            };
            let (to, from) = (to.expose_provenance(), from.expose_provenance());
            cuda!(driver, cuMemcpyAsync(to as u64, from as u64, 1, 0))?;
            cuda!(driver, cuStreamSynchronize(0))
        }
    }

    /// Frees the memory, which no operation uses any more.
    pub fn release(self, session: &Session) -> Result<()> {
        // SAFETY: the handle and the allocation are live, and are not used again.
        unsafe {
            attempt!(session.library, ucp_mem_unmap(session.context, self.handle))?;
            let free = |it: cuda::Library| cuda!(it, cuMemFree_v2(self.start.addr() as u64));
            self.driver.map_or(Ok(()), free)
        }
    }
}
