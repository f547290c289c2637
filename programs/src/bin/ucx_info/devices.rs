//! `-d`: UCT's memory domains, their transports, and the connection managers.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::fmt::Display;
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use anyhow::{Result, ensure};
use rucx::abi::ucs::types::ucs_thread_mode_t;
use rucx::abi::uct::types::*;
use rucx_programs::library::{Library, name};
use rucx_programs::{attempt, call};

/// Asks the library for the settings of the environment.
const NO_CONFIG: *const c_void = null();

fn row(label: &str, value: impl Display) {
    println!("# {label:>20}: {value}");
}

fn limit(bytes: usize) -> String {
    let units = [(30, "G"), (20, "M"), (10, "K")];
    match units
        .into_iter()
        .find(|(shift, _)| bytes.is_multiple_of(1 << shift))
    {
        _ if bytes >= isize::MAX as usize => "unlimited".into(),
        Some((shift, unit)) => format!("<= {}{unit}", bytes >> shift),
        None => format!("<= {bytes}"),
    }
}

/// The names whose bit is set.
fn list(bits: u64, names: &[(u64, &'static str)]) -> Vec<&'static str> {
    names
        .iter()
        .filter(|(bit, _)| bits & bit != 0)
        .map(|&(_, name)| name)
        .collect()
}

fn print_domain(md_name: &str, attr: &uct_md_attr) {
    let (cap, has) = (attr.cap, |flag| attr.cap.flags & flag != 0);
    println!(
        "#\n# Memory domain: {md_name}\n#     Component: {}",
        name(&attr.component_name)
    );
    if has(UCT_MD_FLAG_ALLOC) {
        row("allocate", limit(cap.max_alloc as usize));
    }
    if has(UCT_MD_FLAG_REG) {
        row(
            "register",
            format!(
                "{}, cost: {:.0} nsec",
                limit(cap.max_reg),
                attr.reg_cost.c * 1e9
            ),
        );
    }
    if has(UCT_MD_FLAG_NEED_RKEY) {
        row("remote key", format!("{} bytes", attr.rkey_packed_size));
    }
    if has(UCT_MD_FLAG_RKEY_PTR) {
        println!("#           rkey_ptr is supported");
    }
    let uses = list(
        cap.flags,
        &[
            (!0, "access"),
            (UCT_MD_FLAG_ALLOC, "alloc"),
            (UCT_MD_FLAG_REG, "reg"),
        ],
    );
    row("memory types", format!("host ({})", uses.join(",")));
}

fn print_operations(cap: &uct_iface_caps_t) {
    let sizes = |it: uct_rma_caps_t| ([it.max_short, it.max_bcopy, it.max_zcopy], it.max_iov);
    let am = (
        [cap.am.max_short, cap.am.max_bcopy, cap.am.max_zcopy],
        cap.am.max_iov,
    );
    // The flags of the three layouts are neighbours.
    for (operation, short_flag, (sizes, max_iov)) in [
        ("put", UCT_IFACE_FLAG_PUT_SHORT, sizes(cap.put)),
        ("get", UCT_IFACE_FLAG_GET_SHORT, sizes(cap.get)),
        ("am", UCT_IFACE_FLAG_AM_SHORT, am),
    ] {
        for (index, layout) in ["short", "bcopy", "zcopy"].into_iter().enumerate() {
            let pieces = if layout == "zcopy" {
                format!(", up to {max_iov} iov")
            } else {
                String::new()
            };
            if cap.flags & short_flag << index != 0 {
                row(
                    &format!("{operation}_{layout}"),
                    limit(sizes[index]) + &pieces,
                );
            }
        }
    }
    if cap.flags & UCT_IFACE_FLAG_AM_ZCOPY != 0 {
        row("am header", limit(cap.am.max_hdr));
    }
    for domain in list(
        cap.flags,
        &[
            (UCT_IFACE_FLAG_ATOMIC_CPU, "cpu"),
            (UCT_IFACE_FLAG_ATOMIC_DEVICE, "device"),
        ],
    ) {
        row("domain", domain);
    }
    for (names, narrow, wide) in [
        (
            "add and or xor",
            cap.atomic32.op_flags,
            cap.atomic64.op_flags,
        ),
        (
            "fadd fand for fxor swap cswap",
            cap.atomic32.fop_flags,
            cap.atomic64.fop_flags,
        ),
    ] {
        for (op, name) in names.split(' ').enumerate() {
            let widths = list(1 << op, &[(narrow, "32"), (wide, "64")]);
            if !widths.is_empty() {
                row(
                    &format!("atomic_{name}"),
                    format!("{} bit", widths.join(", ")),
                );
            }
        }
    }
}

fn print_interface(attr: &uct_iface_attr) {
    const MEGABYTE: f64 = (1 << 20) as f64;
    let (flags, uct_ppn_bandwidth { dedicated, shared }) = (attr.cap.flags, attr.bandwidth);
    println!("#      capabilities:");
    row(
        "bandwidth",
        format!(
            "{:.2}/ppn + {:.2} MB/sec",
            shared / MEGABYTE,
            dedicated / MEGABYTE
        ),
    );
    row("latency", format!("{:.0} nsec", attr.latency.c * 1e9));
    row("overhead", format!("{:.0} nsec", attr.overhead * 1e9));
    print_operations(&attr.cap);
    let ways = [
        (UCT_IFACE_FLAG_CONNECT_TO_EP, "to ep"),
        (UCT_IFACE_FLAG_CONNECT_TO_IFACE, "to iface"),
    ];
    row("connection", list(flags, &ways).join(", "));
    row("device priority", attr.priority);
    row("device num paths", attr.dev_num_paths);
    row(
        "max eps",
        limit(attr.max_num_eps).replace("unlimited", "inf"),
    );
    row("device address", format!("{} bytes", attr.device_addr_len));
    row("iface address", format!("{} bytes", attr.iface_addr_len));
    if flags & UCT_IFACE_FLAG_CONNECT_TO_EP != 0 {
        row("ep address", format!("{} bytes", attr.ep_addr_len));
    }
    let checks = [
        (UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE, "peer failure"),
        (UCT_IFACE_FLAG_EP_CHECK, "ep_check"),
    ];
    row("error handling", list(flags, &checks).join(", "));
}

struct Survey<'a> {
    library: &'a Library,
    worker: uct_worker_h,
    /// The one transport to show.
    only: Option<&'a str>,
}

impl Survey<'_> {
    fn resource(&self, md: uct_md_h, resource: &uct_tl_resource_desc) -> Result<()> {
        let kind = ["network", "intra-node", "accelerator", "loopback"][resource.dev_type as usize];
        println!("#\n#      Transport: {}", name(&resource.tl_name));
        println!("#         Device: {}", name(&resource.dev_name));
        println!("#           Type: {kind}\n#  System device: <unknown>\n#");
        // SAFETY: zeros are valid for these structs, and the calls are as `uct.h` declares them.
        unsafe {
            let (mut params, mut attr): (uct_iface_params, uct_iface_attr) = (zeroed(), zeroed());
            params.field_mask = uct_iface_params_field::UCT_IFACE_PARAM_FIELD_OPEN_MODE as u64
                | uct_iface_params_field::UCT_IFACE_PARAM_FIELD_DEVICE as u64;
            params.open_mode = uct_iface_open_mode::UCT_IFACE_OPEN_MODE_DEVICE as u64;
            params.mode.device.tl_name = resource.tl_name.as_ptr();
            params.mode.device.dev_name = resource.dev_name.as_ptr();
            let mut iface: uct_iface_h = null_mut();
            match attempt!(
                self.library,
                uct_iface_open(
                    md,
                    self.worker,
                    &raw const params,
                    NO_CONFIG,
                    &raw mut iface
                )
            ) {
                Err(_) => println!("#   < failed to open interface >"),
                Ok(()) => {
                    attempt!(self.library, uct_iface_query(iface, &raw mut attr))?;
                    print_interface(&attr);
                    call!(self.library, uct_iface_close(iface));
                }
            }
        }
        println!("#");
        Ok(())
    }

    /// Returns how many resources it showed.
    fn domain(&self, component: uct_component_h, md_name: &[c_char]) -> Result<usize> {
        let (mut md, mut list, mut count): (uct_md_h, *mut uct_tl_resource_desc, c_uint) =
            (null_mut(), null_mut(), 0);
        // SAFETY: zeros are valid for the attributes, and the calls are as `uct.h` declares them.
        unsafe {
            if attempt!(
                self.library,
                uct_md_open(component, md_name.as_ptr(), NO_CONFIG, &raw mut md)
            )
            .is_err()
            {
                println!("# < failed to open memory domain {} >", name(md_name));
                return Ok(0);
            }
            let mut attr: uct_md_attr = zeroed();
            attempt!(self.library, uct_md_query(md, &raw mut attr))?;
            attempt!(
                self.library,
                uct_md_query_tl_resources(md, &raw mut list, &raw mut count)
            )?;
            let mut resources = std::slice::from_raw_parts(list, count as usize).to_vec();
            call!(self.library, uct_release_tl_resource_list(list));
            resources.retain(|it| {
                self.only
                    .is_none_or(|only| only.eq_ignore_ascii_case(&name(&it.tl_name)))
            });
            if self.only.is_none() || !resources.is_empty() {
                print_domain(&name(md_name), &attr);
            }
            resources
                .iter()
                .try_for_each(|resource| self.resource(md, resource))?;
            call!(self.library, uct_md_close(md));
            Ok(resources.len())
        }
    }

    fn manager(&self, component: uct_component_h, component_name: &str) -> Result<()> {
        let mut cm: uct_cm_h = null_mut();
        let mut attr = uct_cm_attr {
            field_mask: uct_cm_attr_field::UCT_CM_ATTR_FIELD_MAX_CONN_PRIV as u64,
            max_conn_priv: 0,
        };
        // SAFETY: the calls are as `uct.h` declares them.
        unsafe {
            attempt!(
                self.library,
                uct_cm_open(component, self.worker, NO_CONFIG, &raw mut cm)
            )?;
            attempt!(self.library, uct_cm_query(cm, &raw mut attr))?;
            call!(self.library, uct_cm_close(cm));
        }
        println!(
            "#\n# Connection manager: {component_name}\n#      max_conn_priv: {} bytes",
            attr.max_conn_priv
        );
        Ok(())
    }

    /// Returns how many resources it showed.
    fn component(&self, component: uct_component_h) -> Result<usize> {
        use uct_component_attr_field::*;
        // SAFETY: zeros are valid for these structs, and the array has the size that was reported.
        let (attr, domains) = unsafe {
            let mut attr: uct_component_attr = zeroed();
            attr.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME as u64
                | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT as u64
                | UCT_COMPONENT_ATTR_FIELD_FLAGS as u64;
            attempt!(self.library, uct_component_query(component, &raw mut attr))?;
            let mut domains: Vec<uct_md_resource_desc> =
                vec![zeroed(); attr.md_resource_count as usize];
            attr.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES as u64;
            attr.md_resources = domains.as_mut_ptr();
            attempt!(self.library, uct_component_query(component, &raw mut attr))?;
            (attr, domains)
        };
        let shown = domains
            .iter()
            .map(|it| self.domain(component, &it.md_name))
            .sum::<Result<usize>>()?;
        if attr.flags & UCT_COMPONENT_FLAG_CM != 0 && (shown > 0 || self.only.is_none()) {
            self.manager(component, &name(&attr.name))?;
        }
        Ok(shown)
    }
}

pub fn print(library: &Library, only: Option<&str>) -> Result<()> {
    let mut survey = Survey {
        library,
        worker: null_mut(),
        only,
    };
    let (mut list, mut count): (*mut uct_component_h, c_uint) = (null_mut(), 0);
    let (no_async, mode) = (
        null::<c_void>(),
        ucs_thread_mode_t::UCS_THREAD_MODE_SINGLE as c_int,
    );
    // SAFETY: the calls are as `uct.h` declares them.
    let shown = unsafe {
        attempt!(
            library,
            uct_worker_create(no_async, mode, &raw mut survey.worker)
        )?;
        attempt!(library, uct_query_components(&raw mut list, &raw mut count))?;
        let components = std::slice::from_raw_parts(list, count as usize);
        let shown = components
            .iter()
            .map(|&it| survey.component(it))
            .sum::<Result<usize>>()?;
        call!(library, uct_release_component_list(list));
        call!(library, uct_worker_destroy(survey.worker));
        shown
    };
    ensure!(
        shown > 0,
        "this host has no transport {:?}; `ucx_info -d` lists them",
        only.unwrap_or_default()
    );
    Ok(())
}
