//! How much memory a program may count on, and sizes as users write them.

use std::fs;
use std::path::Path;

/// The bytes that the machine has, or the container if that has fewer.
pub fn machine_memory() -> u64 {
    // SAFETY: sysconf only reads a setting of the system.
    let [pages, page_size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    let machine = u64::try_from(pages).map_or(u64::MAX, |pages| pages * page_size as u64);
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    machine.min(cgroup_limit(Path::new("/sys/fs/cgroup"), &memberships).unwrap_or(u64::MAX))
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

/// In bytes, from a text such as `8G`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == unit.trim_end_matches(['B', 'I']));
    let size = number.parse::<u64>().ok().zip(power).and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    size.ok_or("a size is a whole number and K, M, G or T")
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

    #[test]
    fn sizes_have_binary_units() {
        assert_eq!(["512", "8G", "2MiB"].map(super::parse_size), [Ok(512), Ok(8 << 30), Ok(2 << 20)]);
        assert!(["", "1.5G", "G", "99999999999T"].iter().all(|text| super::parse_size(text).is_err()));
    }
}
