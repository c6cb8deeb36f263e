//! The filter on sources, groups and ports, as far as it can be applied to a single packet.

use bytemuck::{Pod, Zeroable};

use crate::record::{Kind, Record};

/// All zeros admits everything.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Filter {
    pub sources: DenyList,
    pub groups: DenyList,
    pub ports: DenyList,
}

/// Addresses or ports that are left out.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DenyList {
    len: u32,
    /// The first and the last value of each range.
    ranges: [[u32; 2]; DenyList::MAX_RANGES],
}

impl Filter {
    /// A NAK names no group, so only its source is tested. The daemon filters NAKs further.
    #[inline(always)]
    pub fn admits(&self, record: &Record) -> bool {
        match record.kind() {
            Kind::Original | Kind::Retransmission | Kind::SessionMessage | Kind::Ncf => {
                self.admits_multicast(record)
            }
            Kind::Nak | Kind::Unreachable => !self.sources.contains(record.session.address),
            Kind::Resolution | Kind::Igmp | Kind::Suspect | Kind::Other => true,
        }
    }

    #[inline(always)]
    pub fn admits_multicast(&self, record: &Record) -> bool {
        !(self.sources.contains(record.session.address)
            || self.groups.contains(record.peer_address)
            || self.ports.contains(record.peer_port.into()))
    }
}

impl DenyList {
    pub const MAX_RANGES: usize = 64;
    pub const NONE: DenyList = DenyList { len: 0, ranges: [[0; 2]; DenyList::MAX_RANGES] };

    /// `None` if there are more than [`Self::MAX_RANGES`].
    pub fn new(ranges: &[[u32; 2]]) -> Option<DenyList> {
        let mut list = DenyList { len: ranges.len() as u32, ..DenyList::NONE };
        list.ranges.get_mut(..ranges.len())?.copy_from_slice(ranges);
        Some(list)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn contains(&self, value: u32) -> bool {
        let mut ranges = self.ranges.iter().take(self.len as usize);
        ranges.any(|&[first, last]| value.wrapping_sub(first) <= last.wrapping_sub(first))
    }
}
