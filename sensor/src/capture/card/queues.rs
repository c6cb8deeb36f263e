//! Counts an interface's receive queues.

use std::fs;
use std::path::Path;

use crate::capture::ethtool::Ethtool;
use crate::capture::netlink::LinkStatus;

/// Attaching an XDP program can change the number. It is 1 if nothing tells it.
pub fn receive_queues(status: &LinkStatus) -> u32 {
    // Some drivers, such as sfc and bonding, do not tell ethtool.
    let count = |ethtool: Ethtool| {
        let folder = Path::new("/sys/class/net").join(ethtool.interface());
        in_sysfs(&folder, status).or_else(|| ethtool.all_receive_queues())
    };
    Ethtool::of_index(status.index).and_then(count).unwrap_or(1).max(1)
}

/// sysfs shows the network namespace of whoever mounted it. So `folder` may be that of another
/// interface with the same name.
fn in_sysfs(folder: &Path, status: &LinkStatus) -> Option<u32> {
    let read = |file| fs::read_to_string(folder.join(file)).ok();
    let address = status.address.map(|byte| format!("{byte:02x}")).join(":");
    if read("ifindex")?.trim().parse() != Ok(status.index) || read("address")?.trim() != address {
        return None;
    }
    let queues = fs::read_dir(folder.join("queues")).ok()?.flatten();
    Some(queues.filter(|it| it.file_name().to_string_lossy().starts_with("rx-")).count() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sysfs_counts_only_if_it_shows_the_same_interface() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        for queue in ["rx-0", "rx-1", "rx-2", "tx-0"] {
            fs::create_dir_all(folder.join("queues").join(queue)).unwrap();
        }
        fs::write(folder.join("ifindex"), "4\n").unwrap();
        fs::write(folder.join("address"), "00:0f:53:01:a2:0b\n").unwrap();
        let address = [0, 0x0f, 0x53, 1, 0xa2, 0x0b];
        let same = LinkStatus { index: 4, address, ..LinkStatus::default() };
        assert_eq!(in_sysfs(folder, &same), Some(3));
        assert_eq!(in_sysfs(folder, &LinkStatus { index: 5, ..same }), None);
        assert_eq!(in_sysfs(folder, &LinkStatus { address: [2; 6], ..same }), None);
        assert_eq!(in_sysfs(&folder.join("absent"), &same), None);
    }
}
