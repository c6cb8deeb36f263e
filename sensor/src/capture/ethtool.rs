//! Reads a driver's settings, as `ethtool` does. Each query is `None` if the driver lacks it.
#![allow(unsafe_code, reason = "the `ethtool` crate needs an async runtime")]

use std::ffi::CStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;

use memmap2::MmapMut;
use nix::net::if_::if_indextoname;
use nix::sys::mman::{ProtFlags, mprotect};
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

/// The commands whose answers have a length that the driver can change at any time.
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;

const STATISTIC_NAMES: u32 = 1;
const FEATURE_NAMES: u32 = 4;
const NAME_WORDS: usize = 8;
/// Where `ethtool_drvinfo` has the number of the driver's counters.
const STATISTIC_COUNT_WORD: usize = 45;
/// A multiple of every page size.
const GUARD_BYTES: usize = 64 << 10;

pub struct Ethtool {
    socket: OwnedFd,
    interface: String,
}

/// Room for a list of counters. The kernel writes the whole list, even if the list has grown since
/// it was measured. So the room ends at a page that cannot be written, and the query then fails.
pub struct StatisticsBuffer(MmapMut);

impl StatisticsBuffer {
    pub fn for_counters(count: usize) -> Option<StatisticsBuffer> {
        StatisticsBuffer::of_words(2 + 2 * count)
    }

    fn of_words(words: usize) -> Option<StatisticsBuffer> {
        let len = (4 * words).next_multiple_of(GUARD_BYTES);
        let mut memory = MmapMut::map_anon(len + GUARD_BYTES).ok()?;
        let guard = NonNull::from(&mut memory[len..]).cast();
        // SAFETY: the pages are the end of this mapping, and nothing here writes to them.
        unsafe { mprotect(guard, GUARD_BYTES, ProtFlags::PROT_READ) }.ok()?;
        Some(StatisticsBuffer(memory))
    }

    fn words(&mut self) -> &mut [u32] {
        let len = self.0.len() - GUARD_BYTES;
        bytemuck::cast_slice_mut(&mut self.0[..len])
    }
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

impl Ethtool {
    pub fn of_index(index: u32) -> Option<Ethtool> {
        let interface = if_indextoname(index).ok()?.into_string().ok()?;
        let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None);
        Some(Ethtool { socket: socket.ok()?, interface })
    }

    /// The interface's main name. The user may have given an alternative one.
    pub fn interface(&self) -> &str {
        &self.interface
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

    /// The names of the driver's own counters, in the order of [`Self::statistics`].
    pub fn statistic_names(&self) -> Option<Vec<String>> {
        let count = self.query(Command::DriverInfo)?[STATISTIC_COUNT_WORD] as usize;
        let mut buffer = StatisticsBuffer::of_words(3 + count * NAME_WORDS)?;
        let words = self.query_list(&[GET_STRINGS, STATISTIC_NAMES, 0], NAME_WORDS, &mut buffer)?;
        Some(words.chunks(NAME_WORDS).map(|it| name(it).unwrap_or_default()).collect())
    }

    pub fn statistics(&self, buffer: &mut StatisticsBuffer) -> Option<Vec<u64>> {
        let words = self.query_list(&[GET_STATISTICS, 0], 2, buffer)?;
        Some(bytemuck::cast_slice(words).to_vec())
    }

    /// Returns the entries after `header`. The kernel puts their number in the header's last word.
    fn query_list<'a>(
        &self,
        header: &[u32],
        entry_words: usize,
        buffer: &'a mut StatisticsBuffer,
    ) -> Option<&'a [u32]> {
        let words = buffer.words();
        words[..header.len()].copy_from_slice(header);
        // SAFETY: the kernel writes upwards from the start, and stops at the buffer's guard.
        unsafe { self.ioctl(words) }?;
        words[header.len()..].get(..words[header.len() - 1] as usize * entry_words)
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
        // SAFETY: the buffer has the size of the command's structure. Two of the sizes depend on
        // the number of features, which is fixed when the kernel is built.
        unsafe { self.ioctl(&mut buffer) }.map(|()| buffer)
    }

    /// # Safety
    /// The kernel's answer to the command in `buffer` must not reach other memory that is in use.
    unsafe fn ioctl(&self, buffer: &mut [u32]) -> Option<()> {
        let mut request = libc::ifreq {
            ifr_name: [0; libc::IFNAMSIZ],
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() },
        };
        for (to, from) in request.ifr_name.iter_mut().zip(self.interface.bytes()) {
            *to = from as libc::c_char;
        }
        // SAFETY: `request` is an `ifreq`, and the caller answers for the buffer.
        let status =
            unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::SIOCETHTOOL, &raw mut request) };
        (status >= 0).then_some(())
    }
}

fn name(words: &[u32]) -> Option<String> {
    let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(words)).ok()?;
    Some(name.to_string_lossy().into_owned())
}
