//! `-c`, `-f`, `-p`, `-w`, `-e` and `-m`: UCP's settings and objects, as the library prints them.

use std::ffi::{CString, c_char, c_uint};
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ArgMatches;
use rucx::abi::ucp::types::*;
use rucx::abi::ucs::types::ucs_config_print_flags_t::*;
use rucx_programs::library::{Library, capture};
use rucx_programs::{attempt, call};

#[derive(Clone, Copy, Default)]
pub struct Features {
    bits: u64,
    handles_errors: bool,
}

impl Features {
    pub fn parse(letters: &str) -> Result<Self, String> {
        use ucp_feature::*;
        let mut features = Self::default();
        for letter in letters.chars() {
            features.handles_errors |= letter == 'e';
            features.bits |= match letter {
                'a' => UCP_FEATURE_AMO32 as u64 | UCP_FEATURE_AMO64 as u64,
                'r' => UCP_FEATURE_RMA as u64,
                't' => UCP_FEATURE_TAG as u64,
                's' => UCP_FEATURE_STREAM as u64,
                'm' => UCP_FEATURE_AM as u64,
                'x' => UCP_FEATURE_EXPORTED_MEMH as u64,
                'd' => UCP_FEATURE_DEVICE as u64,
                'w' => UCP_FEATURE_WAKEUP as u64,
                'e' => 0,
                _ => {
                    return Err(format!(
                        "{letter:?} is none of t, s, m, r, a, x, d, w and e"
                    ));
                }
            };
        }
        match features.bits & !(UCP_FEATURE_WAKEUP as u64) {
            0 => Err("name at least one of t, s, m, r, a, x and d".into()),
            _ => Ok(features),
        }
    }
}

fn read_config(library: &Library) -> Result<*mut ucp_config_t> {
    let (mut config, none) = (null_mut::<ucp_config_t>(), null::<c_char>());
    // SAFETY: the call is as `ucp.h` declares it.
    unsafe { attempt!(library, ucp_config_read(none, none, &raw mut config))? };
    Ok(config)
}

pub fn print_config(
    library: &Library,
    describe: bool,
    comment: bool,
    filter: Option<&str>,
) -> Result<()> {
    let flag = |bit, is_set| if is_set { bit as c_uint } else { 0 };
    let flags = flag(UCS_CONFIG_PRINT_CONFIG, true)
        | flag(UCS_CONFIG_PRINT_HEADER, describe)
        | flag(UCS_CONFIG_PRINT_DOC, describe)
        | flag(UCS_CONFIG_PRINT_COMMENT_DEFAULT, comment);
    let config = read_config(library)?;
    let text = capture(|stream| {
        // SAFETY: the calls are as `ucp.h` declares them.
        unsafe {
            call!(
                library,
                ucp_config_print(config, stream, c"UCX configuration".as_ptr(), flags)
            );
            call!(library, ucp_config_release(config));
        }
        Ok(())
    })?;
    let filter = filter.unwrap_or_default().to_ascii_uppercase();
    // A setting's line ends its paragraph.
    for entry in text.split_inclusive(if describe { "\n\n" } else { "\n" }) {
        let line = entry.trim_end().lines().last().unwrap_or_default();
        if line.split('=').next().unwrap_or_default().contains(&filter) {
            print!("{entry}");
        }
    }
    Ok(())
}

/// The value of `UCX_TLS` that leaves what both the user's settings and the arguments allow, if
/// the arguments take anything away.
fn transports(arguments: &ArgMatches, is_remote: bool) -> Result<Option<CString>> {
    let kinds: Vec<_> = arguments
        .get_many::<String>("kinds")
        .into_iter()
        .flatten()
        .collect();
    let wants = |kind| {
        kinds
            .iter()
            .any(|it| it.eq_ignore_ascii_case(kind) || it.eq_ignore_ascii_case("all"))
    };
    let allowed = rucx::settings::Config::check(None, None)
        .0
        .settings()
        .transports;
    let known = [
        ("self", "self", allowed.loopback),
        ("posix", "shm", allowed.posix),
        ("sysv", "shm", allowed.sysv),
        ("cma", "shm", allowed.cma),
        ("tcp", "net", allowed.tcp),
        ("rc_verbs", "net", allowed.verbs),
    ];
    let excluded = known
        .into_iter()
        .filter(|&(_, kind, allowed)| !(allowed && wants(kind) && (kind == "net" || !is_remote)));
    let names: Vec<_> = excluded.map(|(name, ..)| name).collect();
    ensure!(
        names.len() < known.len(),
        "UCX_TLS, -D and -P together leave no transport"
    );
    // Naming the transports to keep would draw a warning for each that this host lacks.
    let narrows = names.len() > known.iter().filter(|it| !it.2).count();
    let value = narrows.then(|| CString::new(format!("^{}", names.join(","))));
    Ok(value.transpose()?)
}

/// What making an object costs, from `start` to `report`.
struct Cost {
    descriptors: usize,
    megabytes: f64,
    start: Instant,
}

impl Cost {
    fn start() -> Self {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages: f64 = statm
            .split(' ')
            .next()
            .and_then(|it| it.parse().ok())
            .unwrap_or(0.0);
        Self {
            descriptors: std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count),
            megabytes: pages * rustix::param::page_size() as f64 / f64::from(1 << 20),
            start: Instant::now(),
        }
    }

    fn report(self) -> String {
        let (time, now) = (self.start.elapsed().as_secs_f64() * 1e3, Self::start());
        let (megabytes, descriptors) = (
            now.megabytes - self.megabytes,
            now.descriptors.saturating_sub(self.descriptors),
        );
        format!(
            "# memory: {megabytes:.2}MB, file descriptors: {descriptors}\n# create time: {time:.3} ms\n#\n"
        )
    }
}

/// Prints what one of the `_print_info` functions writes.
macro_rules! show {
    ($library:expr, $name:ident($($argument:expr),*)) => {
        print!("{}", capture(|stream| Ok(call!($library, $name($($argument,)* stream))))?)
    };
}

fn new_context(
    library: &Library,
    arguments: &ArgMatches,
    features: Features,
    is_remote: bool,
) -> Result<(ucp_context_h, String)> {
    use ucp_params_field::*;
    let count = |name| arguments.get_one::<usize>(name).copied().unwrap_or(1);
    let (config, transports) = (read_config(library)?, transports(arguments, is_remote)?);
    let mut context: ucp_context_h = null_mut();
    // SAFETY: zeros are valid parameters, and the calls are as `ucp.h` declares them.
    unsafe {
        let params = ucp_params {
            field_mask: UCP_PARAM_FIELD_FEATURES as u64
                | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS as u64
                | UCP_PARAM_FIELD_ESTIMATED_NUM_PPN as u64,
            features: features.bits,
            estimated_num_eps: count("peers"),
            estimated_num_ppn: count("neighbours"),
            ..zeroed()
        };
        if let Some(transports) = transports {
            attempt!(
                library,
                ucp_config_modify(config, c"TLS".as_ptr(), transports.as_ptr())
            )?;
        }
        let cost = Cost::start();
        attempt!(
            library,
            ucp_init_version(
                UCP_API_MAJOR,
                UCP_API_MINOR,
                &raw const params,
                config,
                &raw mut context
            )
        )?;
        let cost = cost.report();
        call!(library, ucp_config_release(config));
        Ok((context, cost))
    }
}

fn new_worker(library: &Library, context: ucp_context_h) -> Result<ucp_worker_h> {
    let mut worker: ucp_worker_h = null_mut();
    // SAFETY: zeros are valid parameters, and the call is as `ucp.h` declares it.
    unsafe {
        let params: ucp_worker_params = zeroed();
        attempt!(
            library,
            ucp_worker_create(context, &raw const params, &raw mut worker)
        )?;
    }
    Ok(worker)
}

fn print_endpoint(
    library: &Library,
    worker: ucp_worker_h,
    peer: ucp_worker_h,
    features: Features,
) -> Result<()> {
    use ucp_ep_params_field::*;
    let (mut address, mut len, mut ep): (*mut ucp_address_t, usize, ucp_ep_h) =
        (null_mut(), 0, null_mut());
    // SAFETY: zeros are valid parameters, and the calls are as `ucp.h` declares them.
    unsafe {
        attempt!(
            library,
            ucp_worker_get_address(peer, &raw mut address, &raw mut len)
        )?;
        let mut params = ucp_ep_params {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS as u64
                | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE as u64,
            address,
            ..zeroed()
        };
        if features.handles_errors {
            params
                .err_mode
                .write(ucp_err_handling_mode_t::UCP_ERR_HANDLING_MODE_PEER);
        }
        attempt!(
            library,
            ucp_ep_create(worker, &raw const params, &raw mut ep)
        )?;
        call!(library, ucp_worker_release_address(peer, address));
        show!(library, ucp_ep_print_info(ep));
        call!(library, ucp_ep_destroy(ep));
    }
    Ok(())
}

pub fn print_objects(library: &Library, arguments: &ArgMatches) -> Result<()> {
    let features = *arguments
        .get_one("features")
        .expect("these flags require it");
    let is_at = |place| {
        arguments
            .get_one::<String>("place")
            .is_some_and(|it| it.eq_ignore_ascii_case(place))
    };
    let (context, cost) = new_context(library, arguments, features, is_at("inter"))?;
    // SAFETY: the calls are as `ucp.h` declares them.
    unsafe {
        if let Some(size) = arguments.get_one::<String>("memory") {
            let size = CString::new(size.as_str())?;
            show!(library, ucp_mem_print_info(size.as_ptr(), context));
        }
        if arguments.get_flag("context") {
            show!(library, ucp_context_print_info(context));
            print!("{cost}");
        }
        if arguments.get_flag("worker") || arguments.get_flag("endpoint") {
            let cost = Cost::start();
            let worker = new_worker(library, context)?;
            let cost = cost.report();
            if arguments.get_flag("worker") {
                show!(library, ucp_worker_print_info(worker));
                print!("{cost}");
            }
            if arguments.get_flag("endpoint") && is_at("self") {
                print_endpoint(library, worker, worker, features)?;
            } else if arguments.get_flag("endpoint") {
                let peer = new_worker(library, context)?;
                print_endpoint(library, worker, peer, features)?;
                call!(library, ucp_worker_destroy(peer));
            }
            call!(library, ucp_worker_destroy(worker));
        }
        call!(library, ucp_cleanup(context));
    }
    Ok(())
}
