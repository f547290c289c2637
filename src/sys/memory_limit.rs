//! How much memory this process may use.

use std::fs;
use std::path::{Path, PathBuf};

use procfs_core::process::MountInfo;
use procfs_core::{FromRead, ProcessCGroups};
use rustix::process::Resource;

use super::rlimit;

/// The least of the limits of this process's cgroup and its ancestors, `RLIMIT_AS` and the
/// machine's memory, in bytes. It reads several files, so it is for rare calls.
pub fn usable() -> usize {
    // SAFETY: all zeros is a valid value, which the call fills in unless a sandbox refuses it.
    let info = unsafe {
        let mut info: libc::sysinfo = std::mem::zeroed();
        libc::sysinfo(&mut info);
        info
    };
    let machine = (info.totalram as usize).saturating_mul(info.mem_unit as usize);
    let read = |path: &Path| Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned());
    let limits = [(machine > 0).then_some(machine), cgroup_limit(read)];
    limits
        .into_iter()
        .flatten()
        .fold(rlimit::get(Resource::As), usize::min)
}

fn cgroup_limit(read: impl Fn(&Path) -> Option<String>) -> Option<usize> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let groups = ProcessCGroups::from_read(groups.as_bytes()).ok()?;
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    let files = mounts.lines().filter_map(|line| limit_files(line, &groups));
    // No limit is written as `max`, which is no number.
    let limit = |file: PathBuf| read(&file)?.trim().parse().ok();
    files.flatten().filter_map(limit).min()
}

/// The files with the limits of our cgroup and its ancestors, under one line of `mountinfo`.
fn limit_files(mount: &str, groups: &ProcessCGroups) -> Option<Vec<PathBuf>> {
    let mount = MountInfo::from_line(mount).ok()?;
    let (version_1, file) = match mount.fs_type.as_str() {
        "cgroup2" => (false, "memory.max"),
        "cgroup" if mount.super_options.contains_key("memory") => (true, "memory.limit_in_bytes"),
        _ => return None,
    };
    let group = groups.into_iter().find(|group| match version_1 {
        true => group.controllers.iter().any(|name| name == "memory"),
        false => group.controllers.is_empty(),
    })?;
    // A container may have only its own part of the hierarchy mounted.
    let below = Path::new(&group.pathname)
        .strip_prefix(unescape(&mount.root))
        .ok()?;
    let mount_point = PathBuf::from(unescape(mount.mount_point.to_str()?));
    let files = below.ancestors().map(|it| mount_point.join(it).join(file));
    Some(files.collect())
}

/// `mountinfo` writes these four characters in octal.
fn unescape(field: &str) -> String {
    let spaced = field.replace("\\040", " ").replace("\\011", "\t");
    spaced.replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<usize> {
        let proc = [
            ("/proc/self/cgroup", groups),
            ("/proc/self/mountinfo", mounts),
        ];
        cgroup_limit(|path| {
            let mut all = proc.iter().chain(files);
            all.find_map(|(name, text)| (Path::new(name) == path).then(|| text.to_string()))
        })
    }

    #[test]
    fn the_least_limit_of_any_ancestor_counts() {
        let mounts = "46 36 0:42 / /cg rw shared:4 - cgroup2 cgroup2 rw";
        let files = [
            ("/cg/job/memory.max", "4096\n"),
            ("/cg/job/step/memory.max", "8192\n"),
            ("/cg/job/step/task/memory.max", "max\n"),
        ];
        assert_eq!(limit("0::/job/step/task", mounts, &files), Some(4096));
        assert_eq!(limit("0::/other", mounts, &files), None);
    }

    #[test]
    fn containers_see_part_of_the_hierarchy() {
        let mounts = "9 1 0:3 /pod\\134x2d1 /cg/cpu rw - cgroup cgroup rw,cpu\n\
                      8 1 0:2 /pod\\134x2d1 /cg/memory rw - cgroup cgroup rw,memory";
        let files = [("/cg/memory/memory.limit_in_bytes", "4096\n")];
        let groups = "5:cpu:/\n4:memory:/pod\\x2d1/app\n0::/";
        assert_eq!(limit(groups, mounts, &files), Some(4096));
        let mounts = "46 36 0:42 / /cg rw - cgroup2 cgroup2 rw";
        let files = [("/cg/memory.max", "8192\n")];
        assert_eq!(limit("0::/", mounts, &files), Some(8192));
    }

    #[test]
    fn the_machine_bounds_it() {
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
        let total: usize = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert!((1 << 20..=total << 10).contains(&usable()));
    }
}
