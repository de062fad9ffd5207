//! How much memory and disk the machine has for the server, and how much memory the server takes.

use std::fs::read_to_string;
use std::path::Path;

/// What is assumed where the system cannot be asked.
const ASSUMED_MEMORY: usize = 16 << 30;

/// The machine's memory, or the least limit of the process's cgroups if that is less.
pub fn machine_memory() -> usize {
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let physical = physical_memory().unwrap_or(ASSUMED_MEMORY);
    cgroup_limit(Path::new("/sys/fs/cgroup"), &groups).map_or(physical, |limit| limit.min(physical))
}

/// `groups` is the text of `/proc/self/cgroup`. A limit of any group above the process's own holds too.
fn cgroup_limit(root: &Path, groups: &str) -> Option<usize> {
    let mut files = Vec::new();
    for line in groups.lines() {
        let (folder, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("", "memory.max", group),
            [_, "memory", group] => ("memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        files.extend(groups.map(|group| root.join(folder).join(group).join(file)));
    }
    files.iter().filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(unix)]
fn physical_memory() -> Option<usize> {
    // SAFETY: the calls take no pointer.
    let (pages, size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    usize::try_from(pages).ok()?.checked_mul(usize::try_from(size).ok()?)
}

#[cfg(not(unix))]
fn physical_memory() -> Option<usize> {
    None
}

/// The process's resident bytes without mapped files, be they in use or freed. Only Linux tells them.
pub fn resident_memory() -> Option<usize> {
    let status = read_to_string("/proc/self/status").ok()?;
    let kilobytes: usize = status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes << 10)
}

/// The bytes that are free on the disk of an open file.
#[cfg(unix)]
pub fn free_disk(file: &std::fs::File) -> Option<usize> {
    use std::os::fd::AsRawFd;
    // SAFETY: the struct holds only integers, and the call writes only to it.
    let facts = unsafe {
        let mut facts: libc::statvfs = std::mem::zeroed();
        (libc::fstatvfs(file.as_raw_fd(), &mut facts) == 0).then_some(facts)
    }?;
    Some((facts.f_bavail as usize).saturating_mul(facts.f_frsize as usize))
}

#[cfg(not(unix))]
pub fn free_disk(_: &std::fs::File) -> Option<usize> {
    None
}

/// Raises the limit on open files as far as is allowed, since each mapped segment and index keeps one open.
#[cfg(unix)]
pub fn allow_more_open_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls use only this struct.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_of_a_group_and_those_above_it_holds() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, limit: &str| {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        };
        write("a/b/memory.max", "max\n");
        assert_eq!(cgroup_limit(root.path(), "0::/a/b\n"), None);
        write("a/memory.max", "3000\n");
        write("memory.max", "5000\n");
        assert_eq!(cgroup_limit(root.path(), "0::/a/b\n"), Some(3000));
        write("memory/memory.limit_in_bytes", "700\n");
        assert_eq!(cgroup_limit(root.path(), "5:cpu:/x\n4:memory:/docker/1\n"), Some(700));
    }
}
