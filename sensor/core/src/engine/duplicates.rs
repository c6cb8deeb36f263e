//! Detects packets that the mirror delivered twice, as opposed to packets that were sent twice.
//!
//! Originals do not come here. A source sends each once, so a repeated number is a duplicate.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hasher};
use std::time::Duration;

use foldhash::fast::RandomState;
use sensor_ebpf::Kind;
use sensor_ebpf::maps::Slot;

use crate::observation::Observation;
use crate::time::{Nanos, Time};

const LISTS: usize = 1 << 13;
/// With more packets than this in one window, the oldest are forgotten early.
const MAX_PACKETS: usize = 1 << 16;

struct Packet {
    hash: u64,
    at: Time,
    ip_id: u16,
    /// The number of the packet before it in its list.
    earlier: u32,
}

/// Packets are numbered as they come. Those with alike hashes form a list, the latest first. A list
/// ends at a number that is no longer in the queue, so forgetting a packet needs no other change.
pub struct DuplicateFilter {
    window: Nanos,
    hasher: RandomState,
    latest: Box<[u32; LISTS]>,
    packets: VecDeque<Packet>,
    first_number: u32,
}

impl DuplicateFilter {
    pub fn new(window: Duration) -> Self {
        let (hasher, packets) = Default::default();
        Self { window: window.into(), hasher, latest: Box::new([0; _]), packets, first_number: 1 }
    }

    /// Leaves out the VLAN, since a copy from the far side of a router is on another.
    #[inline(always)]
    fn hash(&self, &Observation { record, body, .. }: &Observation<'_>) -> u64 {
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let ports = u32::from(record.session.port) << 16 | u32::from(record.peer_port);
        let shape = u32::from_le_bytes([record.kind() as u8, record.reason, record.flags, 0]);
        let mut hasher = self.hasher.build_hasher();
        hasher.write_u64(pair(record.session.address, record.session.id));
        hasher.write_u64(pair(record.peer_address, ports));
        hasher.write_u64(pair(record.sqn, record.trail));
        hasher.write_u64(pair(shape, record.payload_len.into()));
        // One copy of DATA may have been cut to its first message's header, and the other not.
        let is_data = record.kind() == Kind::Retransmission;
        hasher.write(if is_data { &body[..body.len().min(Slot::BODY)] } else { body });
        hasher.finish()
    }

    /// A firewall can give a copy a new IP id. So within `any_id_within`, the id is not compared.
    #[inline(always)]
    pub fn is_duplicate(
        &mut self,
        observation: &Observation<'_>,
        any_id_within: impl FnOnce() -> Duration,
    ) -> bool {
        let (at, ip_id, hash) = (observation.at, observation.record.ip_id, self.hash(observation));
        if self.packets.len() == self.packets.capacity().min(MAX_PACKETS) {
            self.forget_older(at - self.window);
        }
        let number = self.first_number.wrapping_add(self.packets.len() as u32);
        let earlier = std::mem::replace(&mut self.latest[hash as usize % LISTS], number);
        let is_duplicate = self.find(earlier, hash).is_some_and(|copy| {
            let apart = Nanos(at.0.abs_diff(copy.at.0));
            apart <= self.window && (copy.ip_id == ip_id || apart < any_id_within().into())
        });
        self.packets.push_back(Packet { hash, at, ip_id, earlier });
        is_duplicate
    }

    #[inline(always)]
    fn find(&self, mut number: u32, hash: u64) -> Option<&Packet> {
        // Numbers wrap, so a very old one can seem new. A list therefore only goes back in time.
        let mut end = self.packets.len();
        loop {
            end = Some(number.wrapping_sub(self.first_number) as usize)
                .filter(|&index| index < end)?;
            let packet = &self.packets[end];
            if packet.hash == hash {
                return Some(packet);
            }
            number = packet.earlier;
        }
    }

    /// Makes room for many packets at once, since a test for each would often be mispredicted.
    #[cold]
    fn forget_older(&mut self, than: Time) {
        let old = self.packets.iter().take_while(|packet| packet.at < than).count();
        let forgotten = old.max(self.packets.len().saturating_sub(MAX_PACKETS * 3 / 4));
        self.packets.drain(..forgotten);
        self.first_number = self.first_number.wrapping_add(forgotten as u32);
        self.packets.reserve(self.packets.len() / 4);
    }
}
