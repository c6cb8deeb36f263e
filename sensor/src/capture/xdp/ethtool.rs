//! Reads a driver's settings, as `ethtool` does. A driver may leave any question unanswered.
#![allow(unsafe_code, reason = "no small crate wraps the ethtool ioctl")]

use std::ffi::CStr;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

// The kernel's `ETHTOOL_*` commands.
const GDRVINFO: u32 = 0x03;
const GRINGPARAM: u32 = 0x10;
const GSTRINGS: u32 = 0x1b;
const GSSET_INFO: u32 = 0x37;
const GFEATURES: u32 = 0x3a;
const GCHANNELS: u32 = 0x3c;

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
    pub now: u32,
    pub most: u32,
}

impl Ethtool<'_> {
    pub fn open(interface: &str) -> nix::Result<Ethtool<'_>> {
        let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
        Ok(Ethtool { socket, interface })
    }

    pub fn driver(&self) -> Option<String> {
        name(&self.ask(&[GDRVINFO], 49)?[1..][..NAME_WORDS])
    }

    pub fn active_features(&self) -> Option<Vec<Feature>> {
        let mask: [u32; 2] = bytemuck::cast(1_u64 << FEATURE_NAMES);
        let count = self.ask(&[GSSET_INFO, 0, mask[0], mask[1]], 5)?[4] as usize;
        let names = self.ask(&[GSTRINGS, FEATURE_NAMES, count as u32], 3 + count * NAME_WORDS)?;
        let blocks = count.div_ceil(32);
        let states = self.ask(&[GFEATURES, blocks as u32], 2 + blocks * 4)?;
        let features = names[3..].chunks(NAME_WORDS).enumerate().filter_map(|(index, words)| {
            let [changeable, _requested, active] =
                [0, 1, 2].map(|word| states[2 + index / 32 * 4 + word] >> (index % 32) & 1 == 1);
            active.then_some(Feature { name: name(words)?, is_fixed: !changeable })
        });
        Some(features.collect())
    }

    /// The receive queues, and what `ethtool -L` calls them on this card.
    pub fn queues(&self) -> Option<(&'static str, Setting)> {
        let words = self.ask(&[GCHANNELS], 9)?;
        Some(match words[8] {
            0 => ("rx", Setting { now: words[5], most: words[1] }),
            now => ("combined", Setting { now, most: words[4] }),
        })
    }

    /// Those that only receive, and the combined ones.
    pub fn all_receive_queues(&self) -> Option<u32> {
        self.ask(&[GCHANNELS], 9).map(|words| words[5] + words[8])
    }

    pub fn receive_ring(&self) -> Option<Setting> {
        let words = self.ask(&[GRINGPARAM], 9)?;
        Some(Setting { now: words[5], most: words[1] })
    }

    /// `words` is the size of the structure that the command fills in.
    fn ask(&self, command: &[u32], words: usize) -> Option<Vec<u32>> {
        let mut buffer = command.to_vec();
        buffer.resize(words, 0);
        let mut request = libc::ifreq {
            ifr_name: [0; libc::IFNAMSIZ],
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() },
        };
        for (to, from) in request.ifr_name.iter_mut().zip(self.interface.bytes()) {
            *to = from as libc::c_char;
        }
        // SAFETY: each caller gives the size of its command's structure. The number of features,
        // on which two of them depend, is fixed when the kernel is built.
        let status =
            unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::SIOCETHTOOL, &raw mut request) };
        (status >= 0).then_some(buffer)
    }
}

fn name(words: &[u32]) -> Option<String> {
    let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(words)).ok()?;
    Some(name.to_string_lossy().into_owned())
}
