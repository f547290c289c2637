use std::path::Path;

use super::reader::{self, Endpoint, Traffic, Worker};
use super::*;

fn live(name: &str) -> Option<Worker> {
    let ours = |worker: &Worker| worker.pid == std::process::id() && worker.name == name;
    reader::live().unwrap().into_iter().find(ours)
}

#[test]
fn a_live_worker_is_found_with_its_endpoints() {
    let stats = Stats::with_report("stuck", None);
    (0..3).for_each(|_| stats.endpoint_created());
    let lanes = vec![
        Lane {
            transport: Transport::Loopback,
            connected: true,
        },
        Lane {
            transport: Transport::Verbs,
            connected: false,
        },
    ];
    let activity = Activity {
        state: State::Closing,
        queued_sends: 4,
        awaiting_reply: 5,
        waits_for: Some(Wait::Lane),
    };
    stats.endpoint_used(1, "gone");
    stats.endpoint_destroyed(1);
    stats.endpoint_used(700, "peer");
    stats.endpoint_lanes(700, lanes.clone());
    stats.endpoint_activity(700, activity);
    stats.endpoint_used(1 << 20, "past the last row");

    let worker = live("stuck").unwrap();
    let expected = Endpoint {
        index: 700,
        peer: "peer".into(),
        peer_pid: None,
        lanes,
        activity,
    };
    assert_eq!(worker.endpoints, [expected]);
    assert_eq!((worker.endpoints_open, worker.endpoints_unlisted), (2, 1));
}

#[test]
fn a_report_outlives_its_worker_and_skips_other_files() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("rucx-stats.short"), "rucxstat").unwrap();
    std::fs::write(directory.path().join("rucx-stats.noise"), [0xff; 4096]).unwrap();
    let stats = Stats::with_report("done", Some(directory.path()));
    stats.sent(Transport::Tcp, Protocol::Put, 5 << 30);
    stats.sent(Transport::Tcp, Protocol::Put, 1);
    stats.received(Transport::Shm, 9);
    for name in ["eth10", "eth1", "eth10", "eth100"] {
        stats.device_used(Transport::Tcp, name);
    }
    assert!(live("done").is_some());
    drop(stats);

    let workers = reader::in_directory(directory.path()).unwrap();
    let [worker] = &workers[..] else {
        panic!("{workers:?}")
    };
    let put = worker.sent[Transport::Tcp as usize][Protocol::Put as usize];
    assert_eq!(
        put,
        Traffic {
            messages: 2,
            bytes: (5 << 30) + 1
        }
    );
    assert_eq!(worker.bytes_received, [0, 9, 0, 0]);
    let devices: Vec<_> = worker.devices.iter().map(ToString::to_string).collect();
    assert_eq!(devices, ["tcp/eth10", "tcp/eth1", "tcp/eth100"]);
}

#[test]
fn a_missing_report_directory_is_no_failure() {
    let _stats = Stats::with_report("remote", Some(Path::new("/nonexistent/rucx")));
    assert!(live("remote").is_some());
}
