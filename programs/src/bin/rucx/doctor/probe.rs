//! One side of a trial: a small UCP program that calls the installed library through its C
//! interface, as users' programs do. Standard input is a socket to the other side.

use std::ffi::{c_char, c_void};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{self, ExitCode};
use std::ptr::{null, null_mut};
use std::time::Duration;
use std::{mem, slice, thread};

use anyhow::{Context, Result, anyhow, ensure};
use libloading::Library;
use rucx::abi::ucp::types::*;
use rucx::error::Error;

use crate::install::Install;

/// Makes `rucx` a probe.
pub const ARGUMENT: &str = "--probe";
/// How the lines of a probe's output start.
pub const DEVICE: &str = "device: ";
pub const NO_CROSS_MEMORY: &str = "no cross-memory attach: ";

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// One for the eager protocol and one for rendezvous.
const SIZES: [usize; 2] = [8, 1 << 20];

type Handle = *mut c_void;

/// Calls a function of the library. Each argument comes with its C type.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let name = stringify!($name).as_bytes();
        $library.get::<unsafe extern "C" fn($($type),*) -> $result>(name)?($($argument),*)
    }};
}

pub fn main() -> ExitCode {
    thread::spawn(|| {
        thread::sleep(TIME_LIMIT);
        eprintln!("no end in {} s", TIME_LIMIT.as_secs());
        process::exit(1);
    });
    probe().map_or_else(
        |error| {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn probe() -> Result<()> {
    let mut peer = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // The process ends without tearing anything down, so the library stays loaded.
    let ucp = Box::leak(Box::new(Ucp::start()?));
    for line in ucp
        .description()?
        .lines()
        .filter(|line| line.contains(" resource "))
    {
        println!(
            "{DEVICE}{}",
            line.rsplit('/').next().unwrap_or_default().trim()
        );
    }
    let endpoint = ucp.connect(&swap(&mut peer, ucp.address()?)?)?;
    for size in SIZES {
        let data: &[u8] = (0..size)
            .map(|at| (at % 251) as u8)
            .collect::<Vec<_>>()
            .leak();
        let received = vec![0xff; size].leak();
        ucp.exchange(endpoint, data, received)?;
        ensure!(
            received == data,
            "a message of {size} bytes arrived changed"
        );
    }
    // The other side may need our progress until it is done too.
    peer.write_all(&[0])?;
    peer.set_nonblocking(true)?;
    while peer
        .read(&mut [0])
        .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    {
        ucp.progress()?;
    }
    peer.set_nonblocking(false)?;

    let place = [process::id() as usize, ARGUMENT.as_ptr().addr()].map(usize::to_ne_bytes);
    let place = swap(&mut peer, place.as_flattened())?;
    let (pid, address) = place.split_at(size_of::<usize>());
    let (pid, address) = (
        usize::from_ne_bytes(pid.try_into()?),
        usize::from_ne_bytes(address.try_into()?),
    );
    if let Err(error) = read_other_process(pid, address) {
        println!("{NO_CROSS_MEMORY}{error}");
    }
    swap(&mut peer, &[]).map(drop)
}

/// Gives the other side some bytes, and returns its own.
fn swap(peer: &mut UnixStream, ours: &[u8]) -> Result<Vec<u8>> {
    let mut swap = || -> io::Result<_> {
        peer.write_all(&[&ours.len().to_ne_bytes(), ours].concat())?;
        let mut length = [0; size_of::<usize>()];
        peer.read_exact(&mut length)?;
        let mut theirs = vec![0; usize::from_ne_bytes(length)];
        peer.read_exact(&mut theirs).map(|()| theirs)
    };
    swap().context("the other process of the trial failed")
}

fn read_other_process(pid: usize, address: usize) -> io::Result<()> {
    let mut byte = 0u8;
    let local = libc::iovec {
        iov_base: (&raw mut byte).cast(),
        iov_len: 1,
    };
    let remote = libc::iovec {
        iov_base: std::ptr::without_provenance_mut(address),
        iov_len: 1,
    };
    // SAFETY: the kernel checks the remote address, and writes one byte to ours.
    match unsafe { libc::process_vm_readv(pid as libc::pid_t, &local, 1, &remote, 1, 0) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn check(what: &str, status: i8) -> Result<()> {
    match Error::from_code(status) {
        None if status >= 0 => Ok(()),
        error => Err(anyhow!("{what}: {}", error.unwrap_or(Error::Io))),
    }
}

struct Ucp {
    library: Library,
    context: Handle,
    worker: Handle,
}

impl Ucp {
    fn start() -> Result<Self> {
        let path = Install::find()?.lib.join("libucp.so.0");
        let (mut context, mut worker) = (null_mut(), null_mut());
        // SAFETY: the library has no constructor, the types are those of `ucp.h`, and parameter
        // structs are valid as all zeros.
        unsafe {
            let library = Library::new(path)?;
            let mut params: ucp_params_t = mem::zeroed();
            params.field_mask = ucp_params_field::UCP_PARAM_FIELD_FEATURES as u64;
            params.features = ucp_feature::UCP_FEATURE_TAG as u64;
            let status = call!(library, ucp_init_version(UCP_API_MAJOR as _ => u32, UCP_API_MINOR as _ => u32,
                &params => *const ucp_params_t, null() => *const c_void, &mut context => *mut Handle) -> i8);
            check("ucp_init", status)?;
            let status = call!(library, ucp_worker_create(context => Handle,
                &mem::zeroed() => *const ucp_worker_params_t, &mut worker => *mut Handle) -> i8);
            check("ucp_worker_create", status)?;
            Ok(Self {
                library,
                context,
                worker,
            })
        }
    }

    fn description(&self) -> Result<String> {
        let (mut text, mut length) = (null_mut::<c_char>(), 0);
        // SAFETY: the context is live, and closing the stream leaves `length` bytes at `text`.
        unsafe {
            let stream = libc::open_memstream(&mut text, &mut length);
            ensure!(!stream.is_null(), io::Error::last_os_error());
            call!(self.library, ucp_context_print_info(self.context => Handle, stream => *mut libc::FILE) -> ());
            libc::fclose(stream);
            Ok(String::from_utf8_lossy(slice::from_raw_parts(text.cast(), length)).into_owned())
        }
    }

    fn address(&self) -> Result<&'static [u8]> {
        let (mut address, mut length) = (null_mut(), 0);
        // SAFETY: the worker is live, and the address is never released.
        unsafe {
            let status = call!(self.library, ucp_worker_get_address(self.worker => Handle,
                &mut address => *mut *mut u8, &mut length => *mut usize) -> i8);
            check("ucp_worker_get_address", status)?;
            Ok(slice::from_raw_parts(address, length))
        }
    }

    fn connect(&self, address: &[u8]) -> Result<Handle> {
        let mut endpoint = null_mut();
        // SAFETY: the worker is live, and the address is one that the same library made.
        let status = unsafe {
            let mut params: ucp_ep_params_t = mem::zeroed();
            params.field_mask = ucp_ep_params_field::UCP_EP_PARAM_FIELD_REMOTE_ADDRESS as u64;
            params.address = address.as_ptr().cast();
            call!(self.library, ucp_ep_create(self.worker => Handle,
                &params => *const ucp_ep_params_t, &mut endpoint => *mut Handle) -> i8)
        };
        check("ucp_ep_create", status).map(|()| endpoint)
    }

    /// After an error the library may still hold the buffers, but is not called again.
    fn exchange(&self, endpoint: Handle, data: &[u8], received: &mut [u8]) -> Result<()> {
        // SAFETY: the handles are live, and the buffers outlive the requests.
        unsafe {
            let plain: ucp_request_param_t = mem::zeroed();
            let receive = call!(self.library, ucp_tag_recv_nbx(self.worker => Handle,
                received.as_mut_ptr() => *mut u8, received.len() => usize, 0 => u64, 0 => u64,
                &plain => *const ucp_request_param_t) -> Handle);
            let send = call!(self.library, ucp_tag_send_nbx(endpoint => Handle,
                data.as_ptr() => *const u8, data.len() => usize, 0 => u64,
                &plain => *const ucp_request_param_t) -> Handle);
            for (what, request) in [("send", send), ("receive", receive)] {
                // A small number in place of a request is the result itself.
                let mut status = i8::try_from(request.addr() as isize).unwrap_or(1);
                while status > 0 {
                    self.progress()?;
                    status = call!(self.library, ucp_request_check_status(request => Handle) -> i8);
                }
                check(what, status)?;
            }
        }
        Ok(())
    }

    fn progress(&self) -> Result<()> {
        // SAFETY: the worker is live.
        if unsafe { call!(self.library, ucp_worker_progress(self.worker => Handle) -> u32) } == 0 {
            thread::yield_now();
        }
        Ok(())
    }
}
