//! The part of NVIDIA's `<cuda.h>` that is in use. A test compares it with the header.
//!
//! Only `libcuda.so.1` is needed, and it is opened at run time. A name keeps its version suffix,
//! because the name without it is an older call.
#![allow(non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;

pub type CUresult = c_int;
pub type CUdevice = c_int;
pub type CUdeviceptr = u64;
pub type CUmemGenericAllocationHandle = u64;
// These are pointers to the driver's own objects, which any thread may use.
pub type CUcontext = usize;
pub type CUstream = usize;
pub type CUevent = usize;
pub type CUstreamCallback = unsafe extern "C" fn(CUstream, CUresult, *mut c_void);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUipcMemHandle(pub [u8; 64]);

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CUmemLocation {
    pub r#type: c_int,
    pub id: c_int,
}

#[repr(C)]
pub struct CUmemAccessDesc {
    pub location: CUmemLocation,
    pub flags: c_int,
}

#[derive(Default)]
#[repr(C)]
pub struct CUmemcpyAttributes {
    pub srcAccessOrder: c_int,
    pub srcLocHint: CUmemLocation,
    pub dstLocHint: CUmemLocation,
    pub flags: c_uint,
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        fn constant_claims() -> Vec<String> {
            vec![$(format!("{} == {}", stringify!($name), $name)),*]
        }
    };
}

macro_rules! functions {
    (
        required { $($name:ident($($argument:ty),*);)* }
        optional { $($newer:ident($($newer_argument:ty),*);)* }
    ) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> CUresult,)*
            $(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> CUresult>,)*
        }

        impl Library {
            /// Loads the driver for good, without initialising it.
            pub fn open() -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of the header, and the library is never unloaded.
                unsafe {
                    let library = ManuallyDrop::new(libloading::Library::new("libcuda.so.1")?);
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        $($newer: library.get(stringify!($newer).as_bytes()).ok().map(|it| *it),)*
                    })
                }
            }
        }

        /// Each function's name, and the sizes of its arguments.
        #[cfg(test)]
        fn signatures() -> Vec<(&'static str, Vec<usize>)> {
            vec![
                $((stringify!($name), vec![$(size_of::<$argument>()),*]),)*
                $((stringify!($newer), vec![$(size_of::<$newer_argument>()),*]),)*
            ]
        }
    };
}

functions! {
    required {
        cuInit(c_uint);
        cuDriverGetVersion(*mut c_int);
        cuGetErrorString(CUresult, *mut *const c_char);
        cuDeviceGetCount(*mut c_int);
        cuDeviceGetAttribute(*mut c_int, c_int, CUdevice);
        cuDeviceGetUuid_v2(*mut [u8; 16], CUdevice);
        cuDevicePrimaryCtxGetState(CUdevice, *mut c_uint, *mut c_int);
        cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
        cuDevicePrimaryCtxRelease_v2(CUdevice);
        cuCtxGetCurrent(*mut CUcontext);
        cuCtxGetDevice(*mut CUdevice);
        cuCtxGetFlags(*mut c_uint);
        cuCtxPushCurrent_v2(CUcontext);
        cuCtxPopCurrent_v2(*mut CUcontext);
        cuThreadExchangeStreamCaptureMode(*mut c_int);
        cuPointerGetAttributes(c_uint, *const c_int, *const *mut u64, CUdeviceptr);
        cuPointerSetAttribute(*const c_int, c_int, CUdeviceptr);
        cuMemGetAddressRange_v2(*mut CUdeviceptr, *mut usize, CUdeviceptr);
        cuStreamCreate(*mut CUstream, c_uint);
        cuStreamSynchronize(CUstream);
        cuStreamAddCallback(CUstream, CUstreamCallback, *mut c_void, c_uint);
        cuStreamDestroy_v2(CUstream);
        cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
        cuEventCreate(*mut CUevent, c_uint);
        cuEventRecord(CUevent, CUstream);
        cuEventQuery(CUevent);
        cuEventDestroy_v2(CUevent);
        cuMemAlloc_v2(*mut CUdeviceptr, usize);
        cuMemAllocManaged(*mut CUdeviceptr, usize, c_uint);
        cuMemFree_v2(CUdeviceptr);
        cuMemHostRegister_v2(*mut u8, usize, c_uint);
        cuMemHostUnregister(*mut u8);
        cuIpcGetMemHandle(*mut CUipcMemHandle, CUdeviceptr);
        cuIpcOpenMemHandle_v2(*mut CUdeviceptr, CUipcMemHandle, c_uint);
        cuIpcCloseMemHandle(CUdeviceptr);
        cuMemRetainAllocationHandle(*mut CUmemGenericAllocationHandle, CUdeviceptr);
        cuMemExportToShareableHandle(*mut c_int, CUmemGenericAllocationHandle, c_int, u64);
        cuMemImportFromShareableHandle(*mut CUmemGenericAllocationHandle, isize, c_int);
        cuMemRelease(CUmemGenericAllocationHandle);
        cuMemAddressReserve(*mut CUdeviceptr, usize, usize, CUdeviceptr, u64);
        cuMemAddressFree(CUdeviceptr, usize);
        cuMemMap(CUdeviceptr, usize, usize, CUmemGenericAllocationHandle, u64);
        cuMemUnmap(CUdeviceptr, usize);
        cuMemSetAccess(CUdeviceptr, usize, *const CUmemAccessDesc, usize);
    }
    // These came with CUDA 11.7, 12.0, 12.1 and 13.0.
    optional {
        cuMemGetHandleForAddressRange(*mut c_int, CUdeviceptr, usize, c_int, u64);
        cuCtxGetId(CUcontext, *mut u64);
        cuCtxSetFlags(c_uint);
        cuMemcpyBatchAsync_v2(
            *const CUdeviceptr, *const CUdeviceptr, *const usize, usize,
            *const CUmemcpyAttributes, *const usize, usize, CUstream
        );
    }
}

constants! {
    CUDA_SUCCESS: CUresult = 0;
    CUDA_ERROR_OUT_OF_MEMORY: CUresult = 2;
    CUDA_ERROR_NOT_INITIALIZED: CUresult = 3;
    CUDA_ERROR_DEINITIALIZED: CUresult = 4;
    CUDA_ERROR_INVALID_CONTEXT: CUresult = 201;
    CUDA_ERROR_NOT_READY: CUresult = 600;
    CUDA_ERROR_CONTEXT_IS_DESTROYED: CUresult = 709;
    CU_POINTER_ATTRIBUTE_CONTEXT: c_int = 1;
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;
    CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: c_int = 6;
    CU_POINTER_ATTRIBUTE_BUFFER_ID: c_int = 7;
    CU_POINTER_ATTRIBUTE_IS_MANAGED: c_int = 8;
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
    CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: c_int = 10;
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: c_int = 11;
    CU_POINTER_ATTRIBUTE_RANGE_SIZE: c_int = 12;
    CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: c_int = 14;
    CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: c_int = 17;
    CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: c_int = 33;
    CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: c_int = 34;
    CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: c_int = 50;
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: c_int = 124;
    CU_MEMORYTYPE_DEVICE: u64 = 2;
    CU_CTX_SYNC_MEMOPS: c_uint = 0x80;
    CU_STREAM_NON_BLOCKING: c_uint = 1;
    CU_STREAM_CAPTURE_MODE_RELAXED: c_int = 2;
    CU_EVENT_DISABLE_TIMING: c_uint = 2;
    CU_MEMCPY_SRC_ACCESS_ORDER_STREAM: c_int = 1;
    CU_MEM_ATTACH_GLOBAL: c_uint = 1;
    CU_MEMHOSTREGISTER_PORTABLE: c_uint = 1;
    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: c_int = 1;
    CU_MEM_LOCATION_TYPE_DEVICE: c_int = 1;
    CU_MEM_ACCESS_FLAGS_PROT_READWRITE: c_int = 3;
    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_int = 1;
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    const SIZES: &str = "
        #include <cuda.h>
        #include <cstddef>
        #include <utility>
        template <size_t... N, class... A> constexpr bool takes(CUresult (*)(A...)) {
            using std::index_sequence;
            return std::is_same_v<index_sequence<N...>, index_sequence<sizeof(A)...>>;
        }";

    #[test]
    #[ignore = "needs cuda.h of CUDA 13: make test-cuda-header"]
    fn agree_with_cuda_h() {
        let mut claims = constant_claims();
        for (name, sizes) in signatures() {
            let sizes: Vec<_> = sizes.iter().map(usize::to_string).collect();
            claims.push(format!("takes<{}>({name})", sizes.join(", ")));
        }
        macro_rules! layout {
            ($name:ident $(, $field:ident)*) => {
                let name = stringify!($name);
                claims.push(format!("sizeof({name}) == {}", size_of::<$name>()));
                $(
                    let (field, offset) = (stringify!($field), offset_of!($name, $field));
                    claims.push(format!("offsetof({name}, {field}) == {offset}"));
                )*
            };
        }
        layout!(CUipcMemHandle);
        layout!(CUmemLocation, id);
        layout!(CUmemAccessDesc, location, flags);
        layout!(CUmemcpyAttributes, srcAccessOrder, flags);

        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++17", "-fsyntax-only", "-xc++", "-"]);
        let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
        let input = compiler.stdin.as_mut().unwrap();
        writeln!(input, "{SIZES}").unwrap();
        for claim in claims {
            writeln!(input, "static_assert({claim});").unwrap();
        }
        assert!(compiler.wait().unwrap().success());
    }
}
