//! How much host memory this process can still get. Drivers count the page cache as used, and a model that
//! has just been read fills it.

use std::{fs, path::Path};

/// The names in one version of Linux's control groups.
struct Controller {
    /// What lies between the colons in `/proc/self/cgroup`.
    key: &'static str,
    limit: &'static str,
    usage: &'static str,
    cache: [&'static str; 2],
}

const CONTROLLERS: [Controller; 2] = [
    Controller { key: "", limit: "memory.max", usage: "memory.current", cache: ["active_file", "inactive_file"] },
    Controller {
        key: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

/// The number after `name`, in lines of a name and a number.
fn field(text: &str, name: &str) -> Option<u64> {
    for line in text.lines() {
        let mut words = line.split_whitespace();
        if words.next() == Some(name) {
            return words.next()?.parse().ok();
        }
    }
    None
}

impl Controller {
    /// Nothing for a group without a limit.
    fn room_in(&self, group: &Path) -> Option<u64> {
        let read = |name| fs::read_to_string(group.join(name)).ok();
        let number = |name| read(name)?.trim().parse::<u64>().ok();
        let statistics = read("memory.stat").unwrap_or_default();
        let cache: u64 = self.cache.iter().filter_map(|name| field(&statistics, name)).sum();
        Some(number(self.limit)?.saturating_sub(number(self.usage)?.saturating_sub(cache)))
    }

    /// A group is bound by the limits of all those above it.
    fn room(&self, root: &Path, memberships: &str) -> Option<u64> {
        let path =
            memberships.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(self.key)?.strip_prefix(":/"));
        let mount = root.join("sys/fs/cgroup").join(self.key);
        Path::new(path?).ancestors().filter_map(|group| self.room_in(&mount.join(group))).min()
    }
}

/// `root` is `/`, except in tests.
pub fn available(root: &Path) -> Option<u64> {
    let read = |name| fs::read_to_string(root.join(name)).unwrap_or_default();
    let (machine, memberships) = (field(&read("proc/meminfo"), "MemAvailable:"), read("proc/self/cgroup"));
    let groups = CONTROLLERS.iter().filter_map(|controller| controller.room(root, &memberships));
    groups.chain(machine.map(|kibibytes| kibibytes << 10)).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    100 kB\n")].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        available(root.path())
    }

    #[test]
    fn the_tightest_limit_counts_and_the_page_cache_is_free() {
        assert_eq!(with(&[]), Some(102_400));
        assert_eq!(available(Path::new("/absent")), None);
        let unified = [
            ("proc/self/cgroup", "0::/slice/server\n"),
            ("sys/fs/cgroup/slice/server/memory.max", "max\n"),
            ("sys/fs/cgroup/slice/server/memory.current", "10\n"),
            ("sys/fs/cgroup/slice/memory.max", "9000\n"),
            ("sys/fs/cgroup/slice/memory.current", "8000\n"),
            ("sys/fs/cgroup/slice/memory.stat", "anon 1000\ninactive_file 4000\nactive_file 3000\n"),
        ];
        assert_eq!((with(&unified), with(&unified[..3])), (Some(8000), Some(102_400)));
        // A container sees its own group at the top, under the machine's name for it.
        let container = [
            ("proc/self/cgroup", "5:cpu:/docker/1\n4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "4500\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n"),
        ];
        assert_eq!(with(&container), Some(1000));
    }
}
