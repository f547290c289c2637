//! `getProperties`. Each version's struct is a choice of the same fields, in the same order.

use std::ffi::{c_int, c_void};

use super::calls::{CUDA_MEMORY, DMA_BUF, HOST_MEMORY};
use super::log::{Code, answer};
use crate::nccl::{self, Device, MAX_GROUP};

/// The most that NCCL is asked to put in one message, which is also the most that it ever does.
const MAX_BYTES: usize = 1 << 30;
/// The kernel's or the device's limits come first; NCCL only needs a number that is large enough.
const MAX_COMMS: c_int = 65536;
const UNKNOWN: i16 = -1;

/// A C struct, as its fields are added.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn add<const N: usize>(&mut self, scalar: [u8; N]) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(N), 0);
        self.0.extend(scalar);
        self
    }

    fn int(&mut self, value: c_int) -> &mut Self {
        self.add(value.to_ne_bytes())
    }

    fn word(&mut self, value: usize) -> &mut Self {
        self.add(value.to_ne_bytes())
    }
}

fn properties(version: u8, index: c_int, device: &Device) -> Vec<u8> {
    let pci_path = device.pci_path.as_ref();
    let mut fields = Fields::default();
    fields.word(device.name.as_ptr().expose_provenance());
    fields.word(pci_path.map_or(0, |path| path.as_ptr().expose_provenance()));
    fields.add(device.guid.to_ne_bytes());
    let (by_address, by_file) = device.gpu_support;
    fields.int(
        HOST_MEMORY | (CUDA_MEMORY * c_int::from(by_address)) | (DMA_BUF * c_int::from(by_file)),
    );
    if version >= 8 {
        fields.int(0); // regIsGlobal
    }
    if version >= 9 {
        fields.int(0); // forceFlush
    }
    fields.int(device.speed.try_into().unwrap_or(c_int::MAX));
    fields.int(device.port.into());
    fields.add(0f32.to_ne_bytes()); // latency: unknown
    fields.int(MAX_COMMS).int(MAX_GROUP as c_int);
    if version >= 7 {
        fields.int(0).int(0); // netDeviceType and its version: the host drives the device
    }
    if version >= 9 {
        fields.int(1).int(index); // vProps: a physical device is made of itself
        for _ in 1..if version >= 12 { 8 } else { 4 } {
            fields.int(0);
        }
        fields.word(MAX_BYTES).word(MAX_BYTES); // maxP2pBytes, maxCollBytes
    }
    if version >= 11 {
        fields.int(1); // maxMultiRequestSize
    }
    if version >= 12 {
        fields.add(UNKNOWN.to_ne_bytes()); // railId
        fields.add(UNKNOWN.to_ne_bytes()); // planeId
    }
    fields.0
}

/// # Safety
///
/// `out` must have room for this version's struct of properties.
pub unsafe extern "C" fn get_properties<const VERSION: u8>(index: c_int, out: *mut c_void) -> Code {
    answer("getProperties", || {
        let bytes = properties(VERSION, index, nccl::device(index)?);
        // SAFETY: `out` is this version's struct, whose fields these are.
        unsafe { out.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    })
}
