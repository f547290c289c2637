//! The parameters of an `_nbx` operation.

use std::ffi::c_void;

use super::datatype::Layout;
use super::fields::number;
use super::location::{Hints, labelled_kind};
use super::memory::MemoryHandle;
use super::ownership::Object;
use super::types::ucp_op_attr_t::*;
use super::types::*;
use crate::error::Result;
use crate::gpu;
use crate::memory::Payload;
use crate::sys::span::Dst;

#[derive(Clone, Copy)]
pub(super) struct Params {
    raw: *const ucp_request_param_t,
    mask: u32,
}

macro_rules! field {
    ($($name:ident: $type:ty = $bit:ident;)*) => {$(
        #[inline(always)]
        pub fn $name(self) -> Option<$type> {
            // SAFETY: by `new`, a field whose bit is set is there.
            self.has($bit).then(|| unsafe { (*self.raw).$name })
        }
    )*};
}

impl Params {
    /// # Safety
    ///
    /// `raw` must be null, or outlive the result and have the fields that its mask names, each as
    /// `ucp_request_param_t` documents it.
    #[inline(always)]
    pub unsafe fn new(raw: *const ucp_request_param_t) -> Self {
        Self {
            raw,
            mask: if raw.is_null() {
                0
            } else {
                // SAFETY: the mask is the first field.
                unsafe { (*raw).op_attr_mask }
            },
        }
    }

    #[inline(always)]
    pub fn has(self, bit: ucp_op_attr_t) -> bool {
        self.mask & bit as u32 != 0
    }

    field! {
        request: *mut c_void = UCP_OP_ATTR_FIELD_REQUEST;
        cb: ucp_request_param_cb = UCP_OP_ATTR_FIELD_CALLBACK;
        user_data: *mut c_void = UCP_OP_ATTR_FIELD_USER_DATA;
        datatype: ucp_datatype_t = UCP_OP_ATTR_FIELD_DATATYPE;
        flags: u32 = UCP_OP_ATTR_FIELD_FLAGS;
        reply_buffer: *mut c_void = UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        recv_info: ucp_request_param_recv_info = UCP_OP_ATTR_FIELD_RECV_INFO;
        memh: ucp_mem_h = UCP_OP_ATTR_FIELD_MEMH;
        remote: *const c_void = UCP_OP_ATTR_FIELD_REMOTE;
        remote_count: usize = UCP_OP_ATTR_FIELD_REMOTE_COUNT;
        memory_type: std::mem::MaybeUninit<crate::abi::ucs::types::ucs_memory_type_t> = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    }

    #[inline(always)]
    pub fn has_flag(self, flag: u32) -> bool {
        self.flags().unwrap_or(0) & flag != 0
    }

    #[inline(always)]
    pub fn wants_request(self) -> bool {
        self.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)
    }

    #[inline(always)]
    pub fn must_not_wait(self) -> bool {
        self.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)
    }

    /// The size of an element, if the datatype is contiguous.
    #[inline(always)]
    pub fn element_size(self) -> Option<usize> {
        let datatype = self.datatype().unwrap_or(1 << UCP_DATATYPE_SHIFT);
        (datatype & UCP_DATATYPE_CLASS_MASK == 0)
            .then_some((datatype >> UCP_DATATYPE_SHIFT) as usize)
    }

    /// As `plain_length`, for parameters that ask for nothing unusual and allow a call to complete.
    #[inline(always)]
    pub fn simple_length(self, buffer: *const c_void, count: usize) -> Option<usize> {
        let unusual = UCP_OP_ATTR_FIELD_MEMH as u32
            | UCP_OP_ATTR_FIELD_MEMORY_TYPE as u32
            | UCP_OP_ATTR_FLAG_NO_IMM_CMPL as u32;
        if self.mask & unusual != 0 || gpu::may_hold(buffer.cast()) {
            return None;
        }
        self.element_size()?.checked_mul(count)
    }

    /// Whether the count is of bytes in host memory, and `flag` is not set. It takes few instructions.
    #[inline(always)]
    pub fn is_bytes_without(self, flag: ucp_op_attr_t, buffer: *const c_void) -> bool {
        let unusual =
            UCP_OP_ATTR_FIELD_MEMH as u32 | UCP_OP_ATTR_FIELD_MEMORY_TYPE as u32 | flag as u32;
        self.mask & unusual == 0
            && self
                .datatype()
                .is_none_or(|it| it == 1 << UCP_DATATYPE_SHIFT)
            && !gpu::may_hold(buffer.cast())
    }

    /// The length of a buffer that is contiguous, sure to be in host memory, and at the address given.
    #[inline(always)]
    pub fn plain_length(self, buffer: *const c_void, count: usize) -> Option<usize> {
        // SAFETY: a memory handle that is given came from `ucp_mem_map`.
        let is_imported = |memh| unsafe { MemoryHandle::is_imported(memh) };
        let is_host = match self.memory_type() {
            Some(label) => number(label) == 0,
            None => !gpu::may_hold(buffer.cast()),
        };
        let is_plain = is_host && !self.memh().is_some_and(is_imported);
        self.element_size().filter(|_| is_plain)?.checked_mul(count)
    }

    /// The region that the memory handle names.
    #[inline]
    pub fn region(self) -> Option<std::sync::Arc<crate::memory::Region>> {
        // SAFETY: a memory handle that is given came from `ucp_mem_map`.
        unsafe { MemoryHandle::region_of(self.memh()?) }
    }

    /// Whether a buffer has a memory handle, and is long enough for a device to use that.
    #[inline]
    pub fn is_registered(self, len: usize) -> bool {
        self.memh().is_some() && len >= crate::transport::verbs::LEAST_LENT
    }

    /// A buffer to send, with the region that its memory handle names.
    #[inline]
    pub fn lend(self, bytes: Dst<'static>) -> Payload {
        match self.region() {
            Some(region) => Payload::lent_in(bytes.as_src(), region),
            None => Payload::lent(bytes.as_src()),
        }
    }

    #[inline]
    pub fn hints(self) -> Hints {
        let (label, region) = (self.memory_type(), self.region());
        Hints { label, region }
    }

    /// The same layout, or that of the device memory which it turns out to be.
    #[inline(never)]
    fn locate(self, layout: Layout) -> Result<Layout> {
        let on_device = match &layout {
            &Layout::Contiguous(bytes) => self.hints().buffer(bytes)?,
            Layout::Scattered(scattered) => {
                self.hints().list(scattered.parts().unwrap_or_default())?
            }
            Layout::Device(_) => None,
        };
        Ok(on_device.map_or(layout, |it| Layout::Device(it.into())))
    }

    /// A buffer of any datatype.
    ///
    /// # Safety
    ///
    /// The buffer must be as `Layout::new` needs it, until its operation completes.
    #[inline(always)]
    pub unsafe fn layout(
        self,
        buffer: *const c_void,
        count: usize,
        is_send: bool,
    ) -> Result<Layout> {
        self.memory_type().map(labelled_kind).transpose()?;
        let datatype = self.datatype().unwrap_or(1 << UCP_DATATYPE_SHIFT);
        // SAFETY: the caller's buffer is as its datatype says, and its memory handle is ours.
        unsafe {
            match (
                Layout::new(buffer.cast_mut(), count, datatype, is_send)?,
                self.memh(),
            ) {
                (Layout::Contiguous(bytes), Some(memh)) if MemoryHandle::is_imported(memh) => {
                    MemoryHandle::of(memh)
                        .translate(bytes)
                        .map(Layout::Contiguous)
                }
                (layout, _) if gpu::is_loaded() => self.locate(layout),
                (layout, _) => Ok(layout),
            }
        }
    }
}
