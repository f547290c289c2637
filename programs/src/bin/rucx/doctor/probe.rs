//! One side of a trial: a small UCP program that calls the installed library through its C
//! interface, as users' programs do. Standard input is a socket to the other side.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{self, ExitCode};
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, Result, bail, ensure};
use rucx::abi::ucp::types::ucp_err_handling_mode_t::UCP_ERR_HANDLING_MODE_NONE;
use rucx::abi::ucp::types::ucp_feature::UCP_FEATURE_TAG;
use rucx::abi::ucs::types::ucs_thread_mode_t::UCS_THREAD_MODE_SINGLE;
use rucx_programs::link;
use rucx_programs::session::Session;

/// Makes `rucx` a probe.
pub const ARGUMENT: &str = "--probe";
/// Follows it if the other side is a sibling on this host.
pub const SIBLING: &str = "--sibling";
/// How the lines of a probe's output start.
pub const DEVICE: &str = "device: ";
pub const NO_CROSS_MEMORY: &str = "no cross-memory attach: ";

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// One for the eager protocol and one for rendezvous.
const SIZES: [usize; 2] = [8, 1 << 20];
const OTHER_FAILED: &str = "the other process of the trial failed";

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
    // It may be a TCP socket, for which the calls that are used here are the same.
    let mut peer = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut session = Session::open(UCP_FEATURE_TAG as u64, UCS_THREAD_MODE_SINGLE)?;
    for (_, device) in session.resources()? {
        println!("{DEVICE}{device}");
    }
    let address = link::swap(&mut peer, &session.address()?).context(OTHER_FAILED)?;
    session.connect(&address, UCP_ERR_HANDLING_MODE_NONE)?;

    // The other side writes a byte when it is done, and may need our progress until then.
    peer.set_nonblocking(true)?;
    let mut is_done = false;
    let mut watch = || {
        thread::yield_now();
        is_done = is_done
            || match (&peer).read(&mut [0]) {
                Ok(1) => true,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
                _ => bail!(OTHER_FAILED),
            };
        Ok(is_done)
    };
    for size in SIZES {
        exchange(&session, size, || watch().map(drop))?;
    }
    (&peer).write_all(&[0])?;
    while !watch()? {
        session.progress();
    }
    peer.set_nonblocking(false)?;

    if std::env::args_os().any(|word| word == SIBLING) {
        let place = (process::id(), ARGUMENT.as_ptr().addr());
        let (pid, address) = link::swap(&mut peer, &place).context(OTHER_FAILED)?;
        if let Err(error) = read_other_process(pid, address) {
            println!("{NO_CROSS_MEMORY}{error}");
        }
    }
    link::swap(&mut peer, &()).context(OTHER_FAILED)
}

/// Sends a message, and checks the other side's.
fn exchange(session: &Session, size: usize, mut idle: impl FnMut() -> Result<()>) -> Result<()> {
    // After an error the library may still hold the buffers, so they are never freed.
    let data = Vec::from_iter((0..size).map(|at| (at % 251) as u8)).leak();
    let received = vec![0xff; size].leak();
    let (ucp, into) = (&session.ucp, received.as_mut_ptr());
    // SAFETY: the handles are live, zeros are plain parameters, and each request is finished once.
    unsafe {
        let plain = &mem::zeroed();
        let receive = (ucp.ucp_tag_recv_nbx)(session.worker, into, size, 0, 0, plain);
        let send = (ucp.ucp_tag_send_nbx)(session.endpoint, data.as_ptr(), size, 0, plain);
        session.finish(send, &mut idle)?;
        session.finish(receive, &mut idle)?;
    }
    ensure!(
        received == data,
        "a message of {size} bytes arrived changed"
    );
    Ok(())
}

fn read_other_process(pid: u32, address: usize) -> io::Result<()> {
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
