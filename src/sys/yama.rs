//! Letting peers attach to this process where Yama allows only its ancestors to.
//!
//! A process can name one ptracer, whose descendants may then attach. That is the nearest common
//! ancestor of this process and the peers that need it, such as a job's launcher. Linux cannot say
//! which ptracer the program itself has named, so ours replaces it, but never replaces one that
//! came later unless the circle must grow.

use std::os::unix::fs::MetadataExt;

use procfs_core::process::{Stat, Status};
use rustix::process::{PTracer, Pid};

use super::fork::PerProcess;
use super::procfs;
use super::sync::Mutex;

/// The kernel's fixed number for the first PID namespace.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;
/// Bounds a walk that numbers which are used again could turn into a circle.
const MAX_DEPTH: usize = 1024;

/// The ptracer that we have named. A forked child has none.
static PTRACER: PerProcess<Mutex<Option<i32>>> = PerProcess::new();

/// Whether Yama is in the one mode in which naming a ptracer changes anything.
pub fn is_relational() -> bool {
    std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|it| it.starts_with(b"1"))
}

/// Lets the process `peer` attach, and says whether it now should be able to. `is_alive` says
/// whether the number still means that process.
pub fn admit(peer: i32, is_alive: impl FnOnce() -> bool) -> bool {
    let Some(ours) = own_lineage().filter(|ours| !ours.contains(&peer)) else {
        return false;
    };
    let theirs = lineage(peer);
    is_alive() && widen(&ours, &theirs)
}

/// Lets the other descendants of this process's parent attach.
pub fn admit_siblings() {
    if let Some(ours) = own_lineage() {
        widen(&ours, &ours[1..]);
    }
}

fn widen(ours: &[i32], theirs: &[i32]) -> bool {
    let mut named = PTRACER.get().lock();
    let Some(ancestor) = common_ancestor(ours, theirs, *named) else {
        return false;
    };
    if ancestor == 1 && is_in_host_namespace() {
        log::debug!("not allowing cross-memory attach: that would open us to the whole host");
        return false;
    }
    if *named != Some(ancestor) {
        let name = |pid| rustix::process::set_ptracer(PTracer::ProcessID(pid)).ok();
        if Pid::from_raw(ancestor).and_then(name).is_none() {
            return false;
        }
        log::debug!("process {ancestor} and its descendants may now attach to this one");
        *named = Some(ancestor);
    }
    true
}

/// The nearest in both lineages that is no nearer than the one already `named`.
fn common_ancestor(ours: &[i32], theirs: &[i32], named: Option<i32>) -> Option<i32> {
    let start = ours.iter().position(|&it| Some(it) == named).unwrap_or(0);
    ours[start..].iter().copied().find(|it| theirs.contains(it))
}

fn is_in_host_namespace() -> bool {
    std::fs::metadata("/proc/self/ns/pid").map_or(true, |it| it.ino() == HOST_PID_NAMESPACE)
}

/// `None` unless Yama asks for a ptracer, and `/proc` numbers processes as our PID namespace does.
fn own_lineage() -> Option<Vec<i32>> {
    if !is_relational() {
        return None;
    }
    // It has one number for each namespace from that of `/proc` down to ours.
    match procfs::read::<Status>("/proc/self/status")?.nspid?[..] {
        [pid] => Some(lineage(pid)),
        _ => None,
    }
}

/// A process and its ancestors, as far as they can be seen.
fn lineage(pid: i32) -> Vec<i32> {
    let parent = |pid: &i32| Some(procfs::read::<Stat>(&format!("/proc/{pid}/stat"))?.ppid);
    let all = std::iter::successors(Some(pid), parent);
    all.take_while(|&it| it > 0).take(MAX_DEPTH).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_circle_is_the_smallest_that_holds_every_peer() {
        let ours = [50, 40, 30, 20];
        assert_eq!(common_ancestor(&ours, &[60, 50, 40], None), Some(50));
        assert_eq!(common_ancestor(&ours, &[51, 40, 30], None), Some(40));
        assert_eq!(common_ancestor(&ours, &[41, 30, 20], Some(40)), Some(30));
        assert_eq!(common_ancestor(&ours, &[51, 40, 30], Some(30)), Some(30));
        assert_eq!(common_ancestor(&ours, &[51, 40, 30], Some(35)), Some(40));
        assert_eq!(common_ancestor(&ours, &[7, 6], None), None);
    }

    #[test]
    fn a_lineage_starts_with_the_process_and_its_parent() {
        let (own, parent) = (std::process::id(), std::os::unix::process::parent_id());
        assert_eq!(lineage(own as i32)[..2], [own as i32, parent as i32]);
        let status: Status = procfs::read("/proc/self/status").unwrap();
        assert_eq!(status.nspid.unwrap().last(), Some(&(own as i32)));
    }
}
