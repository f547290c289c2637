//! Descriptions for people, and for the programs that parse them.

use std::ffi::c_char;
use std::fmt::Write;

use libc::FILE;

use super::handles::{ContextHandle, enter, enter_endpoint};
use super::memory::{MemoryHandle, map};
use super::ownership::Object;
use super::types::*;
use crate::abi::stream::{print, text};
use crate::endpoint::State;
use crate::logging::Escaped;
use crate::transport::devices::Rights;

/// The index of `item` in `seen`, to which it is added if it is new.
fn index_of<T: PartialEq>(seen: &mut Vec<T>, item: T) -> usize {
    seen.iter()
        .position(|known| *known == item)
        .unwrap_or_else(|| {
            seen.push(item);
            seen.len() - 1
        })
}

/// Lists a context's transports and devices. Open MPI and UCXX parse the `resource` lines.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_context_print_info(context: ucp_context_h, stream: *mut FILE) {
    // SAFETY: the context is ours.
    let resources = unsafe { ContextHandle::of(context) }.core.resources();
    let (mut lines, mut transports, mut devices) = (String::new(), Vec::new(), Vec::new());
    for (index, resource) in resources.iter().enumerate() {
        let (domain, device) = (
            index_of(&mut transports, resource.transport),
            index_of(&mut devices, &resource.device),
        );
        _ = writeln!(
            lines,
            "#      resource {index:<2} :  md {domain:<2} dev {device:<2} flags -- {}/{}",
            resource.transport, resource.device
        );
    }
    // SAFETY: the stream is open.
    unsafe { print(stream, format_args!("#\n# UCP context\n#\n{lines}#\n")) };
}

/// Describes a worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_print_info(worker: ucp_worker_h, stream: *mut FILE) {
    // SAFETY: the worker is ours, and the stream is open.
    unsafe {
        let worker = enter(worker);
        let (name, address) = (Escaped(&worker.name), worker.core().address(false).len());
        print(
            stream,
            format_args!(
                "#\n# UCP worker '{name}'\n#\n#                 address: {address} bytes\n#\n"
            ),
        );
    }
}

/// Describes an endpoint: its state, and each lane that it has or could have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_print_info(ep: ucp_ep_h, stream: *mut FILE) {
    // SAFETY: the endpoint is ours.
    let (worker, id) = unsafe { enter_endpoint(ep) };
    let Some((state, peer)) = worker
        .core()
        .endpoint(id)
        .map(|it| (it.state, it.origin().clone()))
    else {
        return;
    };
    let state = match state {
        State::Idle => "idle".into(),
        State::Failed { error, .. } => format!("failed: {error}"),
        State::Open(_) | State::Closing(_) => "open".into(),
    };
    let name = super::endpoint::name_of(&worker, id);
    let mut lines = format!(
        "#\n# UCP endpoint {}\n#\n#               peer: {peer}\n#              state: {state}\n",
        Escaped(&name)
    );
    for (index, lane) in worker.core().lanes(id).iter().enumerate() {
        let transport = worker
            .context
            .core
            .devices
            .transport_name(lane.kind)
            .to_string_lossy();
        let connected = if lane.connected {
            "connected"
        } else {
            "not connected"
        };
        _ = writeln!(
            lines,
            "#                 lane[{index}]: {transport}/{} {connected}",
            lane.device
        );
    }
    // SAFETY: the stream is open.
    unsafe { print(stream, format_args!("{lines}#\n")) };
}

/// Allocates memory as `mem_spec` says (a size such as `1m`, then optionally `,host`), describes
/// it, and frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_print_info(
    mem_spec: *const c_char,
    context: ucp_context_h,
    stream: *mut FILE,
) {
    // SAFETY: the arguments are as documented.
    unsafe {
        let (context, spec) = (
            ContextHandle::of(context),
            text(mem_spec).unwrap_or_default(),
        );
        let (size, kind) = spec.split_once(',').unwrap_or((&spec, "host"));
        let size = crate::settings::parse::memory(size)
            .filter(|_| kind.trim().eq_ignore_ascii_case("host"));
        let Some(Ok(MemoryHandle::Mapped(region))) = size.map(|size| {
            map(
                context,
                std::ptr::null_mut(),
                size,
                UCP_MEM_MAP_ALLOCATE,
                Rights::ALL,
                None,
            )
        }) else {
            return print(
                stream,
                format_args!("<cannot allocate '{}' of host memory>\n", Escaped(&spec)),
            );
        };
        let key = region.key();
        let (len, address, packed) = (key.len, key.address, key.pack().len());
        let method = if key.share.is_some() {
            "shared memory"
        } else {
            "private memory"
        };
        print(
            stream,
            format_args!(
                "#\n# UCP memory allocation\n#\n#  allocated {len} bytes at address {address:#x} with {method}\n#\n#  rkey size: {packed}\n"
            ),
        );
        context.core.regions.unmap(&region);
    }
}
