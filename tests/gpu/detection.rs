//! Telling device memory from host memory, and allocating it.

use rucx::gpu::{Fault, Kind};

use crate::program::*;
use crate::rig::{apart, driver, on_stand_in};

#[test]
fn host_memory_does_not_start_the_driver() {
    apart(|| {
        let mut large = vec![0u8; 64 * MIB];
        assert_eq!(classify(out(&mut large[..]), large.len()), Ok(None));
        assert_eq!(try_cu("cuDeviceGetCount", &[out(&mut 0)]), 3);
        start();
        assert_eq!(classify(out(&mut large[..]), large.len()), Ok(None));
        assert_eq!(buffer(plain, 8).kind(), Kind::Device);
    });
}

#[test]
fn the_toolkits_stub_is_no_driver() {
    on_stand_in(("STANDIN_STUB", "1"), || {
        assert!(rucx::gpu::driver().err().unwrap().contains("error 34"));
    });
}

#[test]
fn every_kind_is_recognised() {
    apart(|| {
        start();
        let device = buffer(plain, 8).device();
        let kinds = [Kind::Device, Kind::Managed, Kind::Device, Kind::Device];
        for (allocate, kind) in EVERY_KIND.into_iter().zip(kinds) {
            let inside = allocate(2 * CHUNK) + 100;
            let found = span(inside, 2 * CHUNK - 100);
            assert_eq!(
                (found.address(), found.kind(), found.device()),
                (inside, kind, device)
            );
            assert_ne!(found.allocation(), 0);
            assert!(matches!(
                classify(inside, 2 * CHUNK - 99),
                Err(Fault::Invalid(_))
            ));
            assert_eq!(classify(inside, 0), Ok(None));
        }
        assert_eq!(classify(made("cuMemHostAlloc", &[4096, 0]), 4096), Ok(None));
    });
}

#[test]
fn an_address_is_judged_afresh() {
    apart(|| {
        start();
        let first = buffer(plain, CHUNK);
        cu("cuMemFree_v2", &[first.address()]);
        assert_eq!(classify(first.address(), CHUNK), Ok(None));
        assert_ne!(buffer(plain, CHUNK).allocation(), first.allocation());
    });
}

#[test]
fn memory_is_found_on_another_gpu() {
    on_stand_in(("STANDIN_GPUS", "3"), || {
        start_on(2);
        let addresses = EVERY_KIND.map(|allocate| allocate(CHUNK));
        let first = start_on(0);
        let near = buffer(plain, 8).device();
        for address in addresses {
            let far = span(address, CHUNK).device();
            assert_ne!(
                driver().describe(far).unwrap().uuid,
                driver().describe(near).unwrap().uuid
            );
        }
        assert_eq!(current_context(), first);
        assert!(!is_active(1));
    });
}

#[test]
fn a_programs_own_context_serves_for_mappings() {
    apart(|| {
        cu("cuInit", &[0]);
        made("cuCtxCreate_v2", &[0, 0]);
        let (row, device) = (chunks(CHUNK), buffer(plain, 8).device());
        assert_eq!(span(row, CHUNK).device(), device);
        let elsewhere = std::thread::spawn(move || span(row, CHUNK).device());
        assert_eq!(elsewhere.join().unwrap(), device);
        assert!(!is_active(0));
    });
}

#[test]
fn allocating_starts_the_driver_if_need_be() {
    apart(|| {
        for kind in [Kind::Device, Kind::Managed] {
            let memory = driver().allocate(kind, MIB).unwrap();
            let view = memory.span();
            assert_eq!((view, view.kind()), (span(view.address(), MIB), kind));
            assert_eq!(current_context(), 0);
            drop(memory);
            assert_eq!(classify(view.address(), MIB), Ok(None));
        }
        assert!(matches!(
            driver().allocate(Kind::Device, 0),
            Err(Fault::Invalid(_))
        ));
        assert_eq!(
            driver().allocate(Kind::Device, 1 << 44).err(),
            Some(Fault::NoMemory)
        );
    });
}

#[test]
fn allocating_keeps_to_the_programs_gpu() {
    on_stand_in(("STANDIN_GPUS", "2"), || {
        start_on(1);
        let allocate = || {
            driver()
                .allocate(Kind::Device, MIB)
                .unwrap()
                .span()
                .device()
        };
        let device = buffer(plain, 8).device();
        assert_eq!(
            (allocate(), std::thread::spawn(allocate).join().unwrap()),
            (device, device)
        );
        assert!(!is_active(0));
    });
}

#[test]
fn a_dma_buf_is_given_exactly_where_it_is_claimed() {
    apart(|| {
        check_dma_buf();
    });
}

#[test]
fn a_dma_buf_starts_at_a_page() {
    on_stand_in(("STANDIN_DMA_BUF", "1"), || {
        assert!(check_dma_buf());
    });
}

/// Returns whether the driver has DMA-BUF.
fn check_dma_buf() -> bool {
    start();
    let view = buffer(plain, CHUNK).range(100, 8000).unwrap();
    let info = driver().describe(view.device()).unwrap();
    match driver().dma_buf(view) {
        Ok(pages) => {
            assert_eq!((info.dma_buf, pages.offset), (true, 100));
        }
        Err(fault) => assert!(
            !info.dma_buf && matches!(fault, Fault::Unsupported(_)),
            "{fault}"
        ),
    }
    assert!(matches!(
        driver().dma_buf(buffer(managed, MIB)),
        Err(Fault::Unsupported(_))
    ));
    info.dma_buf
}
