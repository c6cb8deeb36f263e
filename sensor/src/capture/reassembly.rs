//! Puts IP fragments together, in whatever order they come.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use sensor_core::time::Time;
use sensor_ebpf::Ipv4;

const MAX_DATAGRAMS: usize = 4096;
const MAX_BYTES: usize = 8 << 20;
/// The largest datagram at the smallest MTU in use.
const MAX_FRAGMENTS: usize = 128;
/// Of one first fragment, made by the mirror.
const MAX_COPIES: u8 = 8;
const MORE_FRAGMENTS: u8 = 0x20;

/// When and where a packet was seen.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub at: Time,
    pub frame: u64,
    pub vlan: u16,
}

/// An IP packet that stands for the first fragment of its datagram.
pub struct Datagram {
    pub first: Arrival,
    /// That of the fragment that completed it. With none, it is a longer first fragment.
    pub completed: Option<Arrival>,
    /// Up to the first byte that was not captured.
    pub packet: Vec<u8>,
    pub len: usize,
    /// How often the first fragment came.
    pub copies: u8,
}

/// Source, destination, id and protocol.
type Key = (u32, u32, u16, u8);

pub struct Reassembler {
    patience: Duration,
    partials: HashMap<Key, Partial>,
    /// Deadlines in order of arrival. A datagram may have been completed since.
    deadlines: VecDeque<(Time, Key)>,
    due: Time,
    bytes: usize,
    done: VecDeque<Datagram>,
}

struct Partial {
    deadline: Time,
    first: Option<First>,
    /// By offset. None overlap.
    fragments: Vec<Fragment>,
}

struct First {
    arrival: Arrival,
    header: Vec<u8>,
    copies: u8,
}

#[derive(PartialEq)]
struct Fragment {
    offset: usize,
    end: usize,
    is_last: bool,
    captured: Vec<u8>,
}

impl Reassembler {
    pub fn new(patience: Duration) -> Self {
        let (partials, deadlines, done) = Default::default();
        Self { patience, partials, deadlines, due: Time::NEVER, bytes: 0, done }
    }

    /// True if the packet is a first fragment, and will come back from [`Self::take`].
    pub fn offer(&mut self, arrival: Arrival, packet: &[u8]) -> bool {
        let Some(ip) = Ipv4::parse(&(packet, packet.len()), 0) else { return false };
        let Some((header, payload)) = packet.split_at_checked(ip.payload_at) else { return false };
        let key = (ip.source, ip.destination, ip.id, ip.protocol);
        let offset = ip.fragment_offset();
        let fragment = Fragment {
            offset,
            end: offset + ip.payload_len,
            is_last: !ip.has_more_fragments(),
            captured: payload[..ip.payload_len.min(payload.len())].to_vec(),
        };
        if ip.payload_len == 0 {
            return false;
        }
        // The id has been used again, or the sender lies.
        if self.partials.get(&key).is_some_and(|partial| !partial.has_place_for(&fragment)) {
            self.close(key, None);
        }
        let partial = self.partials.entry(key).or_insert_with(|| {
            // Short of `NEVER`, which stands for no deadline.
            let deadline = (arrival.at + self.patience).min(Time(u64::MAX - 1));
            self.deadlines.push_back((deadline, key));
            Partial { deadline, first: None, fragments: Vec::new() }
        });
        let is_held = offset == 0 && partial.count_first(arrival, header);
        if let Err(place) = partial.fragments.binary_search_by_key(&offset, |held| held.offset) {
            self.bytes += fragment.size();
            partial.fragments.insert(place, fragment);
        }
        if partial.unbroken().last().is_some_and(|fragment| fragment.is_last) {
            self.close(key, Some(arrival));
        }
        self.expire(Time::default());
        is_held
    }

    /// When [`Self::expire`] next has work.
    #[inline]
    pub fn due(&self) -> Time {
        self.due
    }

    /// Gives up on the datagrams that are overdue, and on the oldest while there are too many.
    pub fn expire(&mut self, now: Time) {
        while let Some(&(deadline, key)) = self.deadlines.front()
            && (deadline <= now || self.deadlines.len() > MAX_DATAGRAMS || self.bytes > MAX_BYTES)
        {
            self.deadlines.pop_front();
            if self.partials.get(&key).is_some_and(|partial| partial.deadline == deadline) {
                self.close(key, None);
            }
        }
        self.due = self.deadlines.front().map_or(Time::NEVER, |&(deadline, _)| deadline);
    }

    /// The next datagram that is complete, or has been given up on.
    #[inline]
    pub fn take(&mut self) -> Option<Datagram> {
        self.done.pop_front()
    }

    fn close(&mut self, key: Key, completed: Option<Arrival>) {
        if let Some(partial) = self.partials.remove(&key) {
            self.bytes -= partial.fragments.iter().map(Fragment::size).sum::<usize>();
            self.done.extend(partial.join(completed));
        }
    }
}

impl Partial {
    fn has_place_for(&self, new: &Fragment) -> bool {
        let is_apart = |held: &Fragment| held.end <= new.offset || new.end <= held.offset;
        self.fragments.contains(new)
            || (self.fragments.len() < MAX_FRAGMENTS && self.fragments.iter().all(is_apart))
    }

    fn count_first(&mut self, arrival: Arrival, header: &[u8]) -> bool {
        let first =
            self.first.get_or_insert_with(|| First { arrival, header: header.to_vec(), copies: 0 });
        let has_room = first.copies < MAX_COPIES;
        first.copies += u8::from(has_room);
        has_room
    }

    /// The fragments before the first gap.
    fn unbroken(&self) -> impl Iterator<Item = &Fragment> {
        let mut end = 0;
        self.fragments.iter().take_while(move |fragment| {
            std::mem::replace(&mut end, fragment.end) == fragment.offset
        })
    }

    fn join(mut self, completed: Option<Arrival>) -> Option<Datagram> {
        let First { arrival: first, header: mut packet, copies } = self.first.take()?;
        let header_len = packet.len();
        let mut len = header_len;
        for fragment in self.unbroken() {
            if packet.len() == len {
                packet.extend_from_slice(&fragment.captured);
            }
            len = header_len + fragment.end;
        }
        packet[2..4].copy_from_slice(&u16::try_from(len).unwrap_or(u16::MAX).to_be_bytes());
        packet[6] = if completed.is_some() { 0 } else { MORE_FRAGMENTS };
        Some(Datagram { first, completed, packet, len, copies })
    }
}

impl Fragment {
    fn size(&self) -> usize {
        size_of::<Self>() + self.captured.len()
    }
}
