//! Linux: `/proc`, cgroups, the signal at a parent's death, and inotify.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::Change;

/// In bytes.
pub fn resident_memory(process: u32) -> Option<u64> {
    let statm = fs::read_to_string(format!("/proc/{process}/statm")).ok()?;
    let pages: u64 = statm.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

/// Without `/proc`, no children are found.
pub fn children_of(process: u32) -> Vec<u32> {
    let is_child = |other: &u32| {
        let status = fs::read(format!("/proc/{other}/status")).unwrap_or_default();
        String::from_utf8_lossy(&status).contains(&format!("\nPPid:\t{process}\n"))
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}

/// Has the system kill the program when the thread that starts it ends.
pub fn die_with_parent(command: &mut Command) {
    let parent = rustix::process::getpid();
    // SAFETY: between fork and exec this makes two system calls and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
            let orphaned = rustix::process::getppid() != Some(parent);
            if orphaned { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
        });
    }
}

/// The bytes that this process's container may use, if it has a limit.
pub fn container_memory() -> Option<u64> {
    cgroup_limit(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

/// The lowest limit on this process's cgroup and those above it, in version 1 or 2. In a container the mount may show
/// only its own cgroup, as the root, while `memberships` gives the host's path to it.
fn cgroup_limit(mount: &Path, memberships: &str) -> Option<u64> {
    let lowest = |membership: &str| {
        let (controllers, path) = membership.split_once(':')?.1.split_once(':')?;
        let file = match controllers {
            "" => "memory.max",
            _ if controllers.split(',').any(|controller| controller == "memory") => "memory.limit_in_bytes",
            _ => return None,
        };
        let limit =
            |cgroup| fs::read_to_string(mount.join(controllers).join(cgroup).join(file)).ok()?.trim().parse().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    memberships.lines().filter_map(lowest).min()
}

/// Hears from the kernel which paths have changed, so that looking for changes costs what has changed.
pub struct Watcher {
    queue: OwnedFd,
    /// The path in the tree of each watch.
    paths: HashMap<i32, String>,
}

impl Watcher {
    pub fn new() -> io::Result<Watcher> {
        Ok(Watcher { queue: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, paths: HashMap::new() })
    }

    /// Watches a folder and what lies directly in it. It fails at the system's limit.
    pub fn add(&mut self, place: &Path, path: &str) -> io::Result<()> {
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVED_TO;
        let watch = inotify::add_watch(&self.queue, place, writes | names | WatchFlags::DONT_FOLLOW)?;
        self.paths.insert(watch, path.into());
        Ok(())
    }

    /// What has happened since the last call. None if some of it is not known.
    pub fn changes(&mut self) -> Option<Vec<Change>> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        let mut changes = Vec::new();
        let mut is_complete = true;
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => return (is_complete && error == Errno::AGAIN).then_some(changes),
            };
            is_complete &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let Some(folder) = self.paths.get(&event.wd()) else { continue };
            let names = ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO;
            let is_gone = event.events().contains(ReadFlags::IGNORED);
            changes.push(Change { path: folder.clone(), is_replaced: is_gone });
            match event.file_name().map(|name| name.to_str()) {
                Some(Ok(name)) => changes
                    .push(Change { path: format!("{folder}/{name}"), is_replaced: event.events().intersects(names) }),
                Some(Err(_)) => is_complete = false,
                None if is_gone => drop(self.paths.remove(&event.wd())),
                None => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_limit_is_found_in_either_version_of_cgroups_and_at_any_level() {
        let limit = |memberships, files: &[(&str, &str)]| {
            let mount = tempfile::tempdir().unwrap();
            for (name, content) in files {
                std::fs::create_dir_all(mount.path().join(name).parent().unwrap()).unwrap();
                std::fs::write(mount.path().join(name), content).unwrap();
            }
            super::cgroup_limit(mount.path(), memberships)
        };
        assert_eq!(limit("0::/\n", &[("memory.max", "512\n")]), Some(512));
        assert_eq!(limit("0::/\n", &[("memory.max", "max\n")]), None);
        assert_eq!(limit("0::/a/b\n", &[("a/memory.max", "256\n"), ("a/b/memory.max", "512\n")]), Some(256));
        let version_1 = "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n";
        assert_eq!(limit(version_1, &[("memory/memory.limit_in_bytes", "128\n")]), Some(128));
        assert_eq!(limit(version_1, &[("memory/docker/1/memory.limit_in_bytes", "64\n")]), Some(64));
    }
}
