//! Reassembles IP fragments, in any order. A general reassembler would not do: this one must keep
//! truncated and incomplete datagrams, and count the mirror's duplicates.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use sensor_core::time::Time;
use sensor_ebpf::Ipv4;

const MAX_DATAGRAMS: usize = 4096;
const MAX_BYTES: usize = 8 << 20;
/// Enough for the largest datagram at the smallest MTU in use.
const MAX_FRAGMENTS: usize = 128;
/// The most duplicates of one first fragment that are counted.
const MAX_COPIES: u8 = 8;
const MORE_FRAGMENTS: u8 = 0x20;

/// When and where a packet was seen.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub at: Time,
    pub frame: u64,
    pub vlan: u16,
}

/// A reassembled IP packet. It is reported in place of its first fragment.
pub struct Datagram {
    pub first: Arrival,
    /// The arrival of the fragment that completed it. `None` if fragments are missing.
    pub completed: Option<Arrival>,
    /// The packet's bytes, up to the first that was not captured.
    pub packet: Vec<u8>,
    pub len: usize,
    /// How often the first fragment came.
    pub copies: u8,
}

/// Source, destination, id and protocol.
type DatagramKey = (u32, u32, u16, u8);

pub struct Reassembler {
    timeout: Duration,
    partials: HashMap<DatagramKey, PartialDatagram>,
    /// Deadlines in order of arrival. A datagram may have been completed since.
    deadlines: VecDeque<(Time, DatagramKey)>,
    due: Time,
    bytes: usize,
    done: VecDeque<Datagram>,
}

struct PartialDatagram {
    deadline: Time,
    first: Option<FirstFragment>,
    /// Sorted by offset. No two overlap.
    fragments: Vec<BufferedFragment>,
}

struct FirstFragment {
    arrival: Arrival,
    header: Vec<u8>,
    copies: u8,
}

#[derive(PartialEq)]
struct BufferedFragment {
    offset: usize,
    end: usize,
    is_last: bool,
    captured: Vec<u8>,
}

impl Reassembler {
    pub fn new(timeout: Duration) -> Self {
        let (partials, deadlines, done) = Default::default();
        Self { timeout, partials, deadlines, due: Time::NEVER, bytes: 0, done }
    }

    /// Returns true if the packet is a first fragment, which [`Self::take`] returns later.
    pub fn add_fragment(&mut self, arrival: Arrival, packet: &[u8]) -> bool {
        let Some(ip) = Ipv4::parse(&(packet, packet.len()), 0) else { return false };
        let Some((header, payload)) = packet.split_at_checked(ip.payload_at) else { return false };
        let key = (ip.source, ip.destination, ip.id, ip.protocol);
        let offset = ip.fragment_offset();
        let fragment = BufferedFragment {
            offset,
            end: offset + ip.payload_len,
            is_last: !ip.has_more_fragments(),
            captured: payload[..ip.payload_len.min(payload.len())].to_vec(),
        };
        if ip.payload_len == 0 {
            return false;
        }
        // An overlap means that the IP id has been reused, or that the fragments are malformed.
        if self.partials.get(&key).is_some_and(|partial| !partial.can_add(&fragment)) {
            self.close(key, None);
        }
        let partial = self.partials.entry(key).or_insert_with(|| {
            // The deadline stays below `NEVER`, which means that there is none.
            let deadline = (arrival.at + self.timeout).min(Time(u64::MAX - 1));
            self.deadlines.push_back((deadline, key));
            PartialDatagram { deadline, first: None, fragments: Vec::new() }
        });
        let is_held = offset == 0 && partial.count_first(arrival, header);
        if let Err(place) = partial.fragments.binary_search_by_key(&offset, |held| held.offset) {
            self.bytes += fragment.size();
            partial.fragments.insert(place, fragment);
        }
        if partial.contiguous().last().is_some_and(|fragment| fragment.is_last) {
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

    fn close(&mut self, key: DatagramKey, completed: Option<Arrival>) {
        if let Some(partial) = self.partials.remove(&key) {
            self.bytes -= partial.fragments.iter().map(BufferedFragment::size).sum::<usize>();
            self.done.extend(partial.join(completed));
        }
    }
}

impl PartialDatagram {
    fn can_add(&self, new: &BufferedFragment) -> bool {
        let is_apart = |held: &BufferedFragment| held.end <= new.offset || new.end <= held.offset;
        self.fragments.contains(new)
            || (self.fragments.len() < MAX_FRAGMENTS && self.fragments.iter().all(is_apart))
    }

    fn count_first(&mut self, arrival: Arrival, header: &[u8]) -> bool {
        let first = self.first.get_or_insert_with(|| FirstFragment {
            arrival,
            header: header.to_vec(),
            copies: 0,
        });
        let has_room = first.copies < MAX_COPIES;
        first.copies += u8::from(has_room);
        has_room
    }

    /// The fragments before the first gap.
    fn contiguous(&self) -> impl Iterator<Item = &BufferedFragment> {
        let mut end = 0;
        self.fragments.iter().take_while(move |fragment| {
            std::mem::replace(&mut end, fragment.end) == fragment.offset
        })
    }

    fn join(mut self, completed: Option<Arrival>) -> Option<Datagram> {
        let FirstFragment { arrival: first, header: mut packet, copies } = self.first.take()?;
        let header_len = packet.len();
        let mut len = header_len;
        for fragment in self.contiguous() {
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

impl BufferedFragment {
    fn size(&self) -> usize {
        size_of::<Self>() + self.captured.len()
    }
}
