//! Reads a driver's settings, as `ethtool` does. Each query is `None` if the driver lacks it.
#![allow(unsafe_code, reason = "the `ethtool` crate needs an async runtime")]

use std::ffi::CStr;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

/// The kernel's `ETHTOOL_*` commands.
#[derive(Clone, Copy)]
enum Command {
    DriverInfo = 0x03,
    RingParameters = 0x10,
    FeatureNames = 0x1b,
    FeatureCount = 0x37,
    FeatureStates = 0x3a,
    Channels = 0x3c,
}

const FEATURE_NAMES: u32 = 4;
const NAME_WORDS: usize = 8;

pub struct Ethtool<'a> {
    socket: OwnedFd,
    interface: &'a str,
}

/// An offload that is on.
pub struct Feature {
    pub name: String,
    pub is_fixed: bool,
}

#[derive(Clone, Copy)]
pub struct Setting {
    pub current: u32,
    pub max: u32,
}

impl Ethtool<'_> {
    pub fn open(interface: &str) -> nix::Result<Ethtool<'_>> {
        let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
        Ok(Ethtool { socket, interface })
    }

    pub fn driver(&self) -> Option<String> {
        name(&self.query(Command::DriverInfo)?[1..][..NAME_WORDS])
    }

    pub fn active_features(&self) -> Option<Vec<Feature>> {
        let (names, states) =
            (self.query(Command::FeatureNames)?, self.query(Command::FeatureStates)?);
        let features = names[3..].chunks(NAME_WORDS).enumerate().filter_map(|(index, words)| {
            let [changeable, _requested, active] =
                [0, 1, 2].map(|word| states[2 + index / 32 * 4 + word] >> (index % 32) & 1 == 1);
            active.then_some(Feature { name: name(words)?, is_fixed: !changeable })
        });
        Some(features.collect())
    }

    /// The receive queues, and what `ethtool -L` calls them on this card.
    pub fn queues(&self) -> Option<(&'static str, Setting)> {
        let words = self.query(Command::Channels)?;
        Some(match words[8] {
            0 => ("rx", Setting { current: words[5], max: words[1] }),
            current => ("combined", Setting { current, max: words[4] }),
        })
    }

    /// The number of receive-only queues plus combined queues.
    pub fn all_receive_queues(&self) -> Option<u32> {
        self.query(Command::Channels).map(|words| words[5] + words[8])
    }

    pub fn receive_ring(&self) -> Option<Setting> {
        let words = self.query(Command::RingParameters)?;
        Some(Setting { current: words[5], max: words[1] })
    }

    /// Returns the structure that the kernel fills in for `command`, as 32-bit words.
    fn query(&self, command: Command) -> Option<Vec<u32>> {
        let features = || Some(self.query(Command::FeatureCount)?[4]);
        let [low, high] = bytemuck::cast(1_u64 << FEATURE_NAMES);
        let (arguments, words) = match command {
            Command::DriverInfo => ([0; 3], 49),
            Command::RingParameters | Command::Channels => ([0; 3], 9),
            Command::FeatureCount => ([0, low, high], 5),
            Command::FeatureNames => {
                features().map(|n| ([FEATURE_NAMES, n, 0], 3 + n * NAME_WORDS as u32))?
            }
            Command::FeatureStates => {
                features().map(|n| n.div_ceil(32)).map(|n| ([n, 0, 0], 2 + n * 4))?
            }
        };
        let mut buffer = [&[command as u32][..], &arguments].concat();
        buffer.resize(words as usize, 0);
        let mut request = libc::ifreq {
            ifr_name: [0; libc::IFNAMSIZ],
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() },
        };
        for (to, from) in request.ifr_name.iter_mut().zip(self.interface.bytes()) {
            *to = from as libc::c_char;
        }
        // SAFETY: the buffer has the size of the command's structure. Two of the sizes depend on
        // the number of features, which is fixed when the kernel is built.
        let status =
            unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::SIOCETHTOOL, &raw mut request) };
        (status >= 0).then_some(buffer)
    }
}

fn name(words: &[u32]) -> Option<String> {
    let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(words)).ok()?;
    Some(name.to_string_lossy().into_owned())
}
