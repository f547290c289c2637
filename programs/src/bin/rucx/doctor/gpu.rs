//! The ways in which this host's GPU memory can move, each tried on a buffer.

use anyhow::{Result, anyhow, ensure};
use rucx::gpu::{self, Driver, Kind};
use rucx::memory::device::{DeviceBuffer, Stager, register};
use rucx::settings::Settings;
use rucx::transport::Devices;
use rucx::transport::devices::Rights;

use super::Findings;
use super::Verdict::{Fine, Note, Warning};

const LEN: usize = 2 << 20;

pub fn check(findings: &mut Findings, settings: &Settings) {
    match gpu::driver() {
        Err(why) => findings.add(Note, "gpu", &format!("no driver: {why}")),
        Ok(_) if !settings.transports.cuda_copy => findings.problem(
            Warning,
            "gpu",
            "UCX_TLS leaves out cuda_copy, so a GPU's buffer is taken for host memory",
            "add `cuda` to UCX_TLS",
        ),
        Ok(driver) => {
            if let Err(error) = try_paths(findings, driver, settings) {
                let remedy = "check `nvidia-smi` and CUDA_VISIBLE_DEVICES; give a container --gpus";
                findings.problem(Warning, "gpu", &format!("{error:#}"), remedy);
            }
        }
    }
}

fn try_paths(
    findings: &mut Findings,
    driver: &'static dyn Driver,
    settings: &Settings,
) -> Result<()> {
    let memory = driver.allocate(Kind::Device, LEN)?;
    let (span, mut stager) = (memory.span(), Stager::new(driver));
    let (data, mut back): (Vec<_>, _) =
        ((0..LEN).map(|at| (at % 251) as u8).collect(), vec![0; LEN]);
    (stager.write_now(&DeviceBuffer::new(span, None), data[..].into()))
        .and_then(|()| stager.read_into(back[..].as_mut().into(), &[span]))
        .map_err(|error| anyhow!("a copy failed: {error}"))?;
    ensure!(back == data, "a copy to the GPU and back changed its data");
    findings.add(Fine, "gpu staging", "checked data went to a GPU and back");

    match driver.export(span) {
        _ if !settings.transports.cuda_ipc => {
            findings.add(Note, "gpu ipc", "turned off by UCX_TLS")
        }
        Ok(_) => findings.add(
            Fine,
            "gpu ipc",
            "memory can be offered to peers on this host",
        ),
        Err(fault) => findings.add(Warning, "gpu ipc", &format!("{fault}; it will be staged")),
    }

    let devices = Devices::discover(settings.clone()).ok();
    let Some(devices) = devices.filter(|it| !it.rdma.ports().is_empty()) else {
        return Ok(());
    };
    if !settings.ib.gpu_direct {
        findings.add(Note, "gpu rdma", "turned off by UCX_IB_GPU_DIRECT_RDMA");
        return Ok(());
    }
    match register(driver, &devices, span, Rights::ALL) {
        Ok(registration) => {
            let port = registration.pins.gpu_port().map_or("", |it| &it.name);
            findings.add(
                Fine,
                "gpu rdma",
                &format!("the nearest port that reaches it is {port}"),
            );
        }
        Err(fault) => findings.problem(
            Warning,
            "gpu rdma",
            &format!("{fault}; it will be staged"),
            "use NVIDIA's open kernel module, or load nvidia_peermem",
        ),
    }
    Ok(())
}
