//! What the kernel's scheduler has to run, and where.

/// Whether this thread may use as many cores as the whole machine has threads that are ready to run.
/// If it then shares its core, another is idle.
pub fn has_core_for_every_thread() -> bool {
    let cores = rustix::thread::sched_getaffinity(None).map_or(0, |set| set.count());
    let load = || std::fs::read_to_string("/proc/loadavg").ok();
    cores > 1 && load().is_some_and(|it| ready_threads(&it).is_some_and(|ready| ready <= cores))
}

fn ready_threads(load: &str) -> Option<u32> {
    load.split([' ', '/']).nth(3)?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_the_count_of_ready_threads() {
        assert_eq!(super::ready_threads("0.52 1.58 0.59 3/189 4211\n"), Some(3));
    }
}
