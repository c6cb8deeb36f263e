//! Counts a shard's packets and bytes by multicast group and millisecond. A group's sessions may be on
//! several shards, so the plant adds the counts up before it looks for peaks.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use crate::report::wire_bits;
use crate::time::Time;

pub const MILLISECOND: u64 = 1_000_000;
/// Bounds the log if timestamps jump back and forth. Counts beyond it are left out.
const MAX_COUNTS: usize = 1 << 22;

/// The index of a session's group in its shard. The default is for an unknown group.
#[derive(Clone, Copy, Default)]
pub struct GroupSlot(pub u32);

/// Packets and their UDP payload, in one word so that a packet takes one addition.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Amount(u64);

impl Amount {
    const PACKET_BITS: u32 = 26;

    pub fn packets(self) -> u64 {
        self.0 & ((1 << Self::PACKET_BITS) - 1)
    }

    pub fn bits(self) -> u64 {
        wire_bits(self.packets(), self.0 >> Self::PACKET_BITS)
    }

    #[inline(always)]
    pub fn add(&mut self, other: Amount) {
        self.0 = self.0.saturating_add(other.0);
    }
}

/// What has happened since the last reply.
#[derive(Default)]
pub struct GroupLog {
    /// The group that a slot now has, if any.
    pub changes: Vec<(GroupSlot, Option<SocketAddrV4>)>,
    /// The start of a millisecond, and where its counts end. A millisecond may be listed again.
    pub milliseconds: Vec<(Time, usize)>,
    pub counts: Vec<(GroupSlot, Amount)>,
}

pub struct GroupCounts {
    /// The start of the millisecond that is being counted.
    began: Time,
    /// By slot.
    packets: Vec<Amount>,
    /// The first `used` are the slots with packets. There is room for one more.
    with_packets: Vec<GroupSlot>,
    used: usize,
    /// Each group's slot, and its number of sessions.
    slots: BTreeMap<SocketAddrV4, (GroupSlot, usize)>,
    free: Vec<GroupSlot>,
    log: GroupLog,
}

impl GroupCounts {
    pub fn new() -> Self {
        let (began, used, slots, free, log) = Default::default();
        let (packets, with_packets) = (vec![Amount(0)], vec![GroupSlot::default(); 2]);
        Self { began, packets, with_packets, used, slots, free, log }
    }

    pub fn join(&mut self, group: SocketAddrV4) -> GroupSlot {
        let (slot, sessions) = self.slots.entry(group).or_insert_with(|| {
            let slot = self.free.pop().unwrap_or_else(|| {
                self.packets.push(Amount(0));
                self.with_packets.push(GroupSlot::default());
                GroupSlot(self.packets.len() as u32 - 1)
            });
            self.log.changes.push((slot, Some(group)));
            (slot, 0)
        });
        *sessions += 1;
        *slot
    }

    /// Only a session that has ended may leave, so the log has no count for a freed slot.
    pub fn leave(&mut self, group: SocketAddrV4) {
        let Some((slot, sessions)) = self.slots.get_mut(&group) else { return };
        *sessions -= 1;
        if *sessions == 0 {
            self.log.changes.push((*slot, None));
            self.free.push(*slot);
            self.slots.remove(&group);
        }
    }

    #[inline(always)]
    pub fn count(&mut self, slot: GroupSlot, at: Time, len: u16) {
        if at.0.wrapping_sub(self.began.0) >= MILLISECOND {
            self.begin(at);
        }
        // No branch, since whether this is the group's first packet is random.
        let packets = &mut self.packets[slot.0 as usize];
        self.with_packets[self.used] = slot;
        self.used += usize::from(packets.0 == 0);
        packets.add(Amount(u64::from(len) << Amount::PACKET_BITS | 1));
    }

    #[inline(never)]
    fn begin(&mut self, at: Time) {
        let (GroupLog { milliseconds, counts, .. }, before) = (&mut self.log, self.began);
        let slots = &self.with_packets[..std::mem::take(&mut self.used)];
        let take = |&slot: &GroupSlot| (slot, std::mem::take(&mut self.packets[slot.0 as usize]));
        let logged = counts.len();
        counts.extend(slots.iter().map(take));
        counts.truncate(MAX_COUNTS);
        if counts.len() > logged {
            milliseconds.push((before, counts.len()));
        }
        self.began = Time(at.0 - at.0 % MILLISECOND);
    }

    pub fn take_log(&mut self) -> GroupLog {
        self.begin(self.began);
        let counts = Vec::with_capacity(self.log.counts.len() * 9 / 8);
        std::mem::replace(&mut self.log, GroupLog { counts, ..GroupLog::default() })
    }
}
