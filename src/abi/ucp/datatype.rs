//! Datatypes. The core knows only contiguous bytes; anything else is packed and unpacked here, in
//! pieces, between its borrows.

use std::ffi::c_void;

use super::fields::{invalid, status};
use super::types::ucp_datatype_attr_field::*;
use super::types::*;
use crate::abi::ucs::status::{status_code, ucs_status_t};
use crate::error::{Error, Result};
use crate::memory::device::DeviceBuffer;
use crate::sys::heap::{Buf, try_box};
use crate::sys::span::{Dst, Src};

const CONTIGUOUS: u64 = ucp_dt_type::UCP_DATATYPE_CONTIG as u64;
const IOV: u64 = ucp_dt_type::UCP_DATATYPE_IOV as u64;
const GENERIC: u64 = ucp_dt_type::UCP_DATATYPE_GENERIC as u64;

/// A caller's buffer. One that is to be sent is never written.
pub(super) enum Layout {
    Contiguous(Dst<'static>),
    Scattered(Scattered),
    Device(Box<DeviceBuffer>),
}

pub(super) struct Scattered {
    pub len: usize,
    form: Form,
}

enum Form {
    /// With the entry last used, and the offset at which it starts.
    Iov(&'static [ucp_dt_iov_t], usize, usize),
    Generic(Operations, *mut c_void),
}

/// What is needed of a generic datatype once started. It may be destroyed while it is in use.
#[derive(Clone, Copy)]
struct Operations {
    pack: Option<unsafe extern "C" fn(*mut c_void, usize, *mut c_void, usize) -> usize>,
    unpack: Option<
        unsafe extern "C" fn(
            *mut c_void,
            usize,
            *const c_void,
            usize,
        ) -> std::mem::MaybeUninit<ucs_status_t>,
    >,
    finish: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// A generic datatype. Its handle is a box that the program owns, with the class in its low bits.
struct Generic {
    ops: ucp_generic_dt_ops_t,
    context: *mut c_void,
}

impl Generic {
    fn into_handle(self) -> Result<ucp_datatype_t> {
        let boxed = try_box(self).ok_or(Error::NoMemory)?;
        Ok(Box::into_raw(boxed).expose_provenance() as u64 | GENERIC)
    }

    fn pointer(datatype: ucp_datatype_t) -> *mut Self {
        std::ptr::with_exposed_provenance_mut((datatype & !GENERIC) as usize)
    }
}

/// # Safety
///
/// The entry must describe a buffer that outlives the result.
unsafe fn entry_bytes(entry: &ucp_dt_iov_t) -> Dst<'static> {
    // SAFETY: the caller's entry describes its buffer.
    unsafe { Dst::from_raw(entry.buffer.cast(), entry.length) }
}

impl Layout {
    /// # Safety
    ///
    /// `buffer` must hold `count` elements of `datatype`, and outlive the result, as must the
    /// buffers that an IOV names. A generic datatype must be live.
    #[inline(always)]
    pub unsafe fn new(
        buffer: *mut c_void,
        count: usize,
        datatype: ucp_datatype_t,
        is_send: bool,
    ) -> Result<Self> {
        let too_long = || invalid("a buffer's length overflows");
        // SAFETY: the caller's buffer is as its datatype says, and a generic datatype is ours.
        unsafe {
            let (len, form) = match (datatype & UCP_DATATYPE_CLASS_MASK, count) {
                (CONTIGUOUS, _) => {
                    let len = count
                        .checked_mul((datatype >> UCP_DATATYPE_SHIFT) as usize)
                        .ok_or_else(too_long)?;
                    return Ok(Self::Contiguous(Dst::from_raw(buffer.cast(), len)));
                }
                (IOV, 0) => return Ok(Self::Contiguous(Dst::EMPTY)),
                (IOV, 1) => return Ok(Self::Contiguous(entry_bytes(&*buffer.cast()))),
                (IOV, _) => {
                    let entries: &[ucp_dt_iov_t] = std::slice::from_raw_parts(buffer.cast(), count);
                    let len = entries
                        .iter()
                        .try_fold(0usize, |sum, entry| sum.checked_add(entry.length));
                    (len.ok_or_else(too_long)?, Form::Iov(entries, 0, 0))
                }
                (GENERIC, _) => {
                    let Generic { ops, context } = *Generic::pointer(datatype);
                    let state = match (is_send, ops.start_pack, ops.start_unpack) {
                        (true, Some(start), _) => start(context, buffer, count),
                        (false, _, Some(start)) => start(context, buffer, count),
                        _ => {
                            return Err(invalid(
                                "the generic datatype has no function to start this",
                            ));
                        }
                    };
                    (
                        ops.packed_size.map_or(0, |size| size(state)),
                        Form::Generic(
                            Operations {
                                pack: ops.pack,
                                unpack: ops.unpack,
                                finish: ops.finish,
                            },
                            state,
                        ),
                    )
                }
                _ => {
                    return Err(invalid(format_args!(
                        "datatype {datatype:#x} cannot be used in this operation"
                    )));
                }
            };
            Ok(Self::Scattered(Scattered { len, form }))
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Contiguous(bytes) => bytes.len(),
            Self::Scattered(scattered) => scattered.len,
            Self::Device(buffer) => buffer.len(),
        }
    }
}

impl Scattered {
    /// The entries of an IOV.
    #[inline]
    pub fn parts(&self) -> Option<&'static [Dst<'static>]> {
        let Form::Iov(entries, ..) = self.form else {
            return None;
        };
        // SAFETY: an entry is laid out as `struct iovec`, as a view is, and describes a buffer.
        Some(unsafe { std::slice::from_raw_parts(entries.as_ptr().cast(), entries.len()) })
    }

    /// The rest of the IOV entry that holds `offset`; empty at the end.
    pub fn entry_at(&mut self, offset: usize) -> Dst<'static> {
        let Form::Iov(entries, index, start) = &mut self.form else {
            return Dst::EMPTY;
        };
        if offset < *start {
            (*index, *start) = (0, 0);
        }
        while let Some(entry) = entries.get(*index) {
            if offset - *start < entry.length {
                // SAFETY: an IOV's buffers outlive its layout.
                return unsafe { entry_bytes(entry) }.skip(offset - *start);
            }
            (*index, *start) = (*index + 1, *start + entry.length);
        }
        Dst::EMPTY
    }

    /// Fills as much of `into` as whole elements do, and returns how much that is.
    #[inline]
    pub fn pack(&mut self, offset: usize, into: Dst<'_>) -> usize {
        let mut done = 0;
        while done < into.len() {
            let rest = into.skip(done);
            let count = match self.form {
                // SAFETY: the state is the program's own, and `rest` is writable.
                Form::Generic(ops, state) => ops.pack.map_or(0, |pack| unsafe {
                    pack(state, offset + done, rest.as_ptr().cast(), rest.len())
                }),
                Form::Iov(..) => rest.copy_from(self.entry_at(offset + done).as_src()),
            };
            if count == 0 {
                break;
            }
            done += count.min(rest.len());
        }
        done
    }

    #[inline(always)]
    pub fn pack_whole(&mut self, buf: Option<Buf>) -> Result<Buf> {
        let buf = buf.ok_or(Error::NoMemory)?;
        match self.pack(0, buf.dst()) {
            count if count == self.len => Ok(buf),
            count => Err(invalid(format_args!(
                "a generic datatype packed {count} of its {} bytes",
                self.len
            ))),
        }
    }

    #[inline]
    pub fn unpack(&mut self, mut offset: usize, mut from: Src<'_>) -> Result {
        if let Form::Generic(ops, state) = self.form {
            let unpack = ops.unpack.ok_or(Error::InvalidParam)?;
            // SAFETY: the state is the program's own, and `from` is readable.
            let call = || unsafe { unpack(state, offset, from.as_ptr().cast(), from.len()) };
            return if from.is_empty() {
                Ok(())
            } else {
                Error::check(status_code(call()))
            };
        }
        while let count @ 1.. = self.entry_at(offset).copy_from(from) {
            (offset, from) = (offset + count, from.skip(count));
        }
        Ok(())
    }
}

impl Drop for Scattered {
    fn drop(&mut self) {
        if let Form::Generic(
            Operations {
                finish: Some(finish),
                ..
            },
            state,
        ) = self.form
        {
            // SAFETY: the state is the program's own, and is not used again.
            unsafe { finish(state) };
        }
    }
}

/// Makes a datatype whose buffers the functions in `ops` pack and unpack. `ops` is copied.
///
/// Pieces are unpacked in order. The functions run on the thread that posts or progresses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_create_generic(
    ops: *const ucp_generic_dt_ops_t,
    context: *mut c_void,
    datatype_p: *mut ucp_datatype_t,
) -> ucs_status_t {
    // SAFETY: `ops` is whole, and `datatype_p` writable.
    status(|| unsafe {
        datatype_p.write(Generic { ops: *ops, context }.into_handle()?);
        Ok(())
    })
}

/// Frees a generic datatype. Operations that use it go on. Other datatypes need no freeing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_destroy(datatype: ucp_datatype_t) {
    if datatype & UCP_DATATYPE_CLASS_MASK == GENERIC {
        // SAFETY: it came from `ucp_dt_create_generic`.
        drop(unsafe { Box::from_raw(Generic::pointer(datatype)) });
    }
}

/// Gives the packed size of `count` elements (one by default). An IOV or generic datatype needs
/// the buffer too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_query(
    datatype: ucp_datatype_t,
    attr: *mut ucp_datatype_attr_t,
) -> ucs_status_t {
    // SAFETY: `attr` has the fields that its mask names, and its buffer is of this datatype.
    status(|| unsafe {
        let buffer = given!(attr.buffer, UCP_DATATYPE_ATTR_FIELD_BUFFER);
        if buffer.is_none() && datatype & UCP_DATATYPE_CLASS_MASK != CONTIGUOUS {
            return Err(invalid("ucp_dt_query needs a buffer for this datatype"));
        }
        let count = given!(attr.count, UCP_DATATYPE_ATTR_FIELD_COUNT).unwrap_or(1);
        let layout = || Layout::new(buffer.unwrap_or_default().cast_mut(), count, datatype, true);
        answer!(
            attr.packed_size,
            UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE,
            layout()?.len()
        );
        Ok(())
    })
}
