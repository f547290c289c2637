//! `-v`, `-b` and `-s`: the version, the build and the machine.

use std::env::consts::ARCH;

use rucx::abi::ucp::types::{UCP_API_MAJOR, UCP_API_MINOR};
use rucx_programs::library::Library;

const RELEASE: &str = env!("CARGO_PKG_VERSION");

fn api_version() -> String {
    format!("{UCP_API_MAJOR}.{UCP_API_MINOR}.0")
}

/// Configure scripts look for `--enable-mt` here to learn that threads may share a worker.
fn configure_flags() -> &'static str {
    "--enable-mt --enable-cma --with-verbs --without-cuda --without-rocm"
}

pub fn print_version(library: &Library) {
    println!("# Library version: {}", api_version());
    println!("# Library path: {}", library.path.display());
    println!("# API headers version: {}", api_version());
    println!("# Implementation: rucx {RELEASE}");
    println!("# Configured with: {}", configure_flags());
}

pub fn print_build() {
    let quoted = |text: &str| format!("\"{text}\"");
    for (name, value) in [
        (
            "ENABLE_ASSERT",
            u8::from(cfg!(debug_assertions)).to_string(),
        ),
        ("ENABLE_MT", "1".into()),
        ("ENABLE_PARAMS_CHECK", "1".into()),
        ("HAVE_IB", "1".into()),
        ("HAVE_TL_RC", "1".into()),
        ("PACKAGE", quoted("rucx")),
        ("PACKAGE_VERSION", quoted(&api_version())),
        ("RUCX_ARCH", quoted(ARCH)),
        ("RUCX_VERSION", quoted(RELEASE)),
        ("UCX_CONFIGURE_FLAGS", quoted(configure_flags())),
        (
            "VERSION",
            quoted(&format!("{UCP_API_MAJOR}.{UCP_API_MINOR}")),
        ),
    ] {
        println!("#define {name:<25} {value}");
    }
}

pub fn print_system() {
    match rucx::sys::ticks::per_second() {
        Some(rate) => println!("# Timer frequency: {:.3} MHz", rate / 1e6),
        None => println!("# Timer frequency: unknown"),
    }
    let machine = rucx::sys::machine::Machine::this();
    println!("# CPU vendor: {}", machine.vendor);
    println!("# CPU model: {}", machine.model);
    println!("# Product name: {}", machine.product);
}
