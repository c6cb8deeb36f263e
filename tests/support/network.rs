//! Network namespaces with no way out.

use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::time::Instant;

use nix::errno::Errno;
use nix::mount::{MsFlags, mount, umount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, bind, recv, send, socket,
};
use serde_json::Value;

use super::{Frame, json, stdout};

/// The end of the veth pair that the sensor watches.
pub const MIRROR: &str = "mirror";
/// The end on which a test sends, as a switch would.
pub const SWITCH: &str = "switch";

/// Runs `test` on a thread in a new network namespace, which has only loopback and a veth pair.
/// The processes and threads that it starts are in there too. Needs root and `ip`.
pub fn with_mirror(test: impl FnOnce(&Port) + Send) {
    let inside = || {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        // With IPv6 on, the kernel sends frames of its own. The write fails if it has no IPv6.
        let _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        ip("link set lo up");
        test(&add_pair(MIRROR, SWITCH));
    };
    let outcome = std::thread::scope(|scope| scope.spawn(inside).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Makes a veth pair, and returns the switch's end.
pub fn add_pair(mirror: &str, switch: &str) -> Port {
    ip(&format!("link add {mirror} mtu 9000 up type veth peer name {switch} mtu 9000"));
    ip(&format!("link set {switch} up"));
    Port::open(switch, None)
}

/// As [`add_pair`], with one queue for each of `cpus`. Each CPU's frames arrive on its queue.
pub fn add_pair_with_queues(mirror: &str, switch: &str, cpus: &[usize]) -> Port {
    let queues = format!("numtxqueues {0} numrxqueues {0}", cpus.len());
    ip(&format!("link add {mirror} {queues} up type veth peer name {switch} {queues}"));
    ip(&format!("link set {switch} up"));
    // `/sys` shows the network namespace of whoever mounted it.
    let steer = || {
        let (sys, none) = (tempfile::tempdir().unwrap(), None::<&str>);
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
        mount(none, sys.path(), Some("sysfs"), MsFlags::empty(), none).unwrap();
        for (queue, cpu) in cpus.iter().enumerate() {
            let path = sys.path().join(format!("class/net/{switch}/queues/tx-{queue}/xps_cpus"));
            let mask = format!("{:x}{}", 1_u32 << (cpu % 32), ",00000000".repeat(cpu / 32));
            std::fs::write(path, mask).unwrap();
        }
        umount(sys.path()).unwrap();
    };
    std::thread::scope(|scope| scope.spawn(steer).join()).unwrap();
    Port::open(switch, None)
}

#[track_caller]
pub fn ip(arguments: &str) {
    stdout(Command::new("ip").args(arguments.split(' ')));
}

/// What `ip` knows about an interface.
pub fn details(interface: &str) -> Value {
    json(Command::new("ip").args(["-json", "-details", "link", "show", interface]))[0].take()
}

/// A packet socket on one interface.
pub struct Port(OwnedFd);

impl Port {
    /// Receives the frames that reach the host on `interface`.
    pub fn listen(interface: &str) -> Port {
        let port = Port::open(interface, Some(SockProtocol::EthAll));
        // Until it was bound, the socket also took frames from loopback and other interfaces.
        port.received();
        port
    }

    fn open(interface: &str, protocol: Option<SockProtocol>) -> Port {
        let address = nix::ifaddrs::getifaddrs()
            .unwrap()
            .filter(|entry| entry.interface_name == interface)
            .find_map(|entry| entry.address?.as_link_addr().copied())
            .unwrap();
        let socket =
            socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol).unwrap();
        bind(socket.as_raw_fd(), &address).unwrap();
        Port(socket)
    }

    pub fn send(&self, frame: &[u8]) {
        let attempt = || match send(self.0.as_raw_fd(), frame, MsgFlags::empty()) {
            // The veth's own short queue is full, and the frame was not taken.
            Err(Errno::ENOBUFS) => None,
            sent => Some(sent.unwrap()),
        };
        assert_eq!(super::daemon::eventually("room in the veth", attempt), frame.len());
    }

    /// Sends the frames at their own pace. Returns the time at which each was sent.
    pub fn replay(&self, frames: &[Frame]) -> Vec<Instant> {
        let start = Instant::now();
        let send = |frame: &Frame| {
            let due = start + frame.time.saturating_sub(frames[0].time);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let at = Instant::now();
            self.send(&frame.bytes);
            at
        };
        frames.iter().map(send).collect()
    }

    /// How many frames have come since the last call.
    pub fn received(&self) -> usize {
        std::iter::from_fn(|| recv(self.0.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT).ok())
            .count()
    }
}
