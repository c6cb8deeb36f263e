//! The fast path: a run of originals that follow each other and change nothing but counts.
//!
//! All that such an original needs is in one cache line. The run's counts are added to its session
//! before anything else reads or changes the session. A run ends with its block of originals.

use sensor_ebpf::{Kind, Record, SessionKey, flag};

use super::SessionState;
use crate::engine::Shared;
use crate::engine::comparison::digest_of;
use crate::engine::group_counts::GroupSlot;
use crate::engine::originals::{BLOCK_LEN, Entry};
use crate::observation::Observation;
use crate::time::Time;
use crate::wire::lbmc;

/// LBT-RM's header for DATA with no options.
const HEADER_LEN: usize = 20;

#[derive(Default)]
#[repr(C, align(64))]
pub struct PlainRun {
    pub key: SessionKey,
    next_sqn: u32,
    /// The first number that it cannot take. This equals `next_sqn` while the run is closed.
    end_sqn: u32,
    trail: u32,
    /// How far the trail may move before it passes a loss or the lead.
    trail_room: u32,
    /// With one topic: its index, and its next sequence number minus `next_sqn`.
    topic_index: u32,
    topic_offset: u32,
    next_entry: Entry,
    group: GroupSlot,
    /// These three are of the originals that the session has not yet been told of.
    bytes: u32,
    last_at: Time,
    originals: u8,
    /// Otherwise each original goes to its session's topics, and to its block's list of topics.
    has_one_topic: bool,
    /// The session's shortest original, and how much longer its longest is.
    shortest: u16,
    length_range: u16,
}

const _: () = assert!(size_of::<PlainRun>() == 64);

impl PlainRun {
    pub fn closed(key: SessionKey) -> Self {
        Self { key, ..Self::default() }
    }

    /// Comparing the bytes takes a third of the instructions that comparing the fields does.
    #[inline(always)]
    pub fn has_key(&self, key: &SessionKey) -> bool {
        bytemuck::bytes_of(&self.key) == bytemuck::bytes_of(key)
    }

    /// Returns false, and changes nothing, if the packet does not continue the run.
    #[inline(always)]
    pub fn take<'a>(
        &mut self,
        observation: &Observation<'_>,
        session: impl FnOnce() -> &'a mut SessionState,
        shared: &mut Shared,
    ) -> bool {
        let Observation { at, record, body, body_len, .. } = *observation;
        let (entry, len) = (self.next_entry, record.payload_len);
        let trail_moved = record.trail.wrapping_sub(self.trail);
        if record.kind() != Kind::Original
            || record.flags & flag::FRAGMENTED != 0
            || record.sqn != self.next_sqn
            || record.sqn == self.end_sqn
            || trail_moved > self.trail_room
            || len.wrapping_sub(self.shortest) > self.length_range
            || !shared.originals.holds_entry(entry)
        {
            return false;
        }
        if self.has_one_topic {
            let expected = (self.topic_index, record.sqn.wrapping_add(self.topic_offset));
            let message = lbmc::single(body, body_len);
            if message.is_none_or(|it| (it.topic_index, it.topic_sqn) != expected)
                || body_len + HEADER_LEN != usize::from(len)
            {
                return false;
            }
        } else if lbmc::starts_with_message(body, body_len) {
            count_topics(session(), entry, (at, body, body_len), shared);
        } else {
            return false;
        }
        (self.next_sqn, self.next_entry) = (record.sqn.wrapping_add(1), entry.next());
        (self.trail, self.trail_room) = (record.trail, self.trail_room - trail_moved);
        self.originals += 1;
        self.bytes += u32::from(len);
        self.last_at = self.last_at.max(at);
        shared.originals.set_time_and_len(entry, at, len);
        shared.groups.count(self.group, at, len);
        true
    }

    /// Call after [`Self::take`] has returned true, if the packet's payload may have been captured.
    #[inline(always)]
    pub fn add_digest(&self, observation: &Observation<'_>, shared: &mut Shared) {
        if let Some(digest) = digest_of(observation, shared) {
            shared.originals.set_digest(self.next_entry.previous(), digest);
        }
    }

    /// Tells the session of the originals since the last call. The run stays open.
    #[inline(always)]
    pub fn flush(&mut self, session: &mut SessionState) {
        if self.originals == 0 {
            return;
        }
        let originals = u32::from(std::mem::take(&mut self.originals));
        let bytes = u64::from(std::mem::take(&mut self.bytes));
        session.changed = true;
        session.traffic.packets[Kind::Original as usize] += u64::from(originals);
        session.traffic.bytes[Kind::Original as usize] += bytes;
        session.liveness.heard(self.last_at);
        session.liveness.original();
        session.sequence.next_originals(originals);
        session.sequence.move_trail(self.trail);
        if self.has_one_topic {
            let headers = u64::from(originals) * HEADER_LEN as u64;
            session.topics.count_following(self.topic_index, originals, bytes - headers);
        }
    }

    pub fn close(&mut self) {
        self.end_sqn = self.next_sqn;
    }

    /// Starts again from the session's present state, if that allows a run. Flush first.
    #[inline]
    pub fn open(&mut self, session: &SessionState, shared: &Shared) -> Option<()> {
        self.close();
        let (sequence, is_sending) = (&session.sequence, !session.liveness.is_absent());
        let next = sequence.lead().filter(|_| is_sending)? + 1;
        let (entry, topic) = sequence.index.open_entry(&shared.originals, next)?;
        if let Some(topic) = topic {
            let topic = topic.single()?;
            self.topic_offset = session.topics.topic_sqn_of(topic)?.wrapping_sub(next as u32);
            self.topic_index = topic.index;
        }
        (self.next_sqn, self.next_entry) = (next as u32, entry);
        (self.group, self.has_one_topic) = (session.group, topic.is_some());
        self.end_sqn = (next + 1).next_multiple_of(BLOCK_LEN) as u32;
        let (shortest, longest) = session.lengths;
        (self.shortest, self.length_range) = (shortest, longest.saturating_sub(shortest));
        self.follow_trail(session);
        Some(())
    }

    /// Enough in place of [`Self::open`] after a NAK or an answer, which change nothing else.
    #[inline(always)]
    pub fn follow_trail(&mut self, session: &SessionState) {
        let (trail, lead) = (session.sequence.trail(), session.sequence.lead().unwrap_or(0));
        let room = session.recovery.oldest_unanswered().min(lead + 1).checked_sub(trail);
        // From half the range on, a trail could also be one that has moved back.
        match room.filter(|&room| room < 1 << 31) {
            Some(room) => (self.trail, self.trail_room) = (trail as u32, room as u32),
            None => self.close(),
        }
    }
}

/// Takes the packet's parts, so that the caller need not keep an observation in memory.
#[inline(never)]
fn count_topics(
    session: &mut SessionState,
    entry: Entry,
    (at, body, body_len): (Time, &[u8], usize),
    shared: &mut Shared,
) {
    let datagram = Observation { at, frame: 0, record: &Record::default(), body, body_len };
    let topic_refs = session.topics.count_messages(&datagram, &session.name, shared);
    shared.originals.set_topics(entry, topic_refs);
}
