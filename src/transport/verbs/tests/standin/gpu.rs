//! A GPU's memory. A file stands for it, under addresses at which this process has no access.

use std::os::fd::AsFd;

use rustix::mm::MprotectFlags;

use super::super::{LEN, pulled};
use super::{node, rig};
use crate::error::Error;
use crate::sys::mapping::{Mapping, Place, shared_file};
use crate::sys::verbs::standin::take;
use crate::transport::conformance::memory::open;
use crate::transport::conformance::rig::{DIALER, pattern};
use crate::transport::devices::Rights;
use crate::transport::verbs::GpuRange;
use crate::transport::{Access, Network, Operation};

/// The GPU on the switch of `mlx5_2`.
const GPU: [u32; 3] = [0, 0x84, 0];

fn out_of_reach() -> Mapping {
    let addresses = Mapping::private(LEN, Place::ANYWHERE).unwrap();
    // SAFETY: the pages are this test's, and it never touches them.
    unsafe {
        rustix::mm::mprotect(
            addresses.bytes().as_ptr().cast(),
            LEN,
            MprotectFlags::empty(),
        )
    }
    .unwrap();
    addresses
}

fn range(addresses: &Mapping) -> GpuRange<'static> {
    let address = addresses.bytes().as_ptr().addr() as u64;
    GpuRange {
        address,
        len: LEN,
        pci: Some(GPU),
        dma_buf: None,
    }
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn devices_register_it_and_the_nearest_is_known() {
    let node = node("mlx5_[0-7]");
    let (rdma, addresses) = (&node.devices.rdma, out_of_reach());
    let refused = rdma.register_gpu(range(&addresses), Rights::ALL);
    assert_eq!(refused.err(), Some(Error::Unsupported));

    // With a peer-memory module, the kernel takes a GPU's addresses as it does any others.
    let (reachable, devices) = (
        Mapping::private(LEN, Place::ANYWHERE).unwrap(),
        ["mlx5_2", "mlx5_0"],
    );
    _ = devices.map(|it| take(it, "registrations"));
    let registration = rdma.register_gpu(range(&reachable), Rights::ALL).unwrap();
    assert!(!registration.atomics);
    assert_eq!(devices.map(|it| take(it, "registrations")), [1, 1]);
    assert_eq!(&*registration.pins.gpu_port().unwrap().name, "mlx5_2:1");
}

#[test]
#[ignore = "needs the stand-in: make test-standin"]
fn every_size_moves_with_no_touch_by_the_processor() {
    let (rig, file) = (
        &mut rig(["mlx5_2", "mlx5_3"]),
        shared_file("gpu", LEN).unwrap(),
    );
    let (bytes, addresses) = (
        Mapping::shared(&file, LEN, Place::ANYWHERE).unwrap(),
        out_of_reach(),
    );
    let (data, mut memory) = (pattern(1, LEN), vec![0; LEN]);
    let gpu = GpuRange {
        dma_buf: Some((file.as_fd(), 0)),
        ..range(&addresses)
    };
    let registration = rig
        .node(DIALER)
        .devices
        .rdma
        .register_gpu(gpu, Rights::READ)
        .unwrap();
    let _loan = rig.node(DIALER).host.lend(&registration.pins);
    let (target, _registration) = open(rig, &mut memory);
    for len in [8, 1000, LEN / 2] {
        bytes.bytes().copy_from(data[..].into());
        let (first, second) = (
            addresses.bytes().take(len),
            addresses.bytes().skip(LEN / 2).take(len),
        );
        for operation in [Operation::Put(first.as_src()), Operation::Get(second)] {
            let address = memory.as_ptr().addr() as u64;
            assert_eq!(
                rig.access(
                    DIALER,
                    &Access {
                        operation,
                        address,
                        target: &target
                    }
                ),
                Some(Ok(0))
            );
        }
        assert!(memory[..len] == data[..len] && pulled(rig, second).0 == data[..len]);
    }
}
