//! Runs of consecutive losses. UM discards a run that holds too many messages of one topic, even
//! when every datagram is repaired.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::context::Stamp;
use crate::engine::topic_refs::TopicRef;

/// A run, and its topic with the most messages.
#[derive(Clone)]
pub struct Burst {
    pub sqns: RangeInclusive<u64>,
    pub first_nak: Stamp,
    pub topic_index: u32,
    pub messages: u64,
}

/// The messages of one topic within a run.
#[derive(Clone, Copy)]
struct TopicSpan {
    first_message: u32,
    /// The lowest and the highest message number, relative to `first_message`.
    behind: i32,
    ahead: i32,
    datagrams: u64,
}

/// The run that a receiver is NAKing.
#[derive(Default)]
pub struct LossRun {
    first: u64,
    last: u64,
    first_nak: Stamp,
    /// Most runs are one datagram with one topic, which then needs no table.
    first_topic: Option<(u32, TopicSpan)>,
    other_topics: Option<Box<HashMap<u32, TopicSpan>>>,
}

impl LossRun {
    /// Adds a loss, or starts a new run. A hole does not end the run if its datagrams were resent:
    /// another receiver may have NAKed them first.
    #[inline]
    pub fn extend(&mut self, sqn: u64, nak: Stamp, was_resent: impl Fn(u64) -> bool) {
        const MAX_HOLE: u64 = 256;
        let is_next = sqn > self.last && sqn - self.last <= MAX_HOLE;
        if !is_next || !(self.last + 1..sqn).all(was_resent) {
            (self.first, self.first_nak) = (sqn, nak);
            (self.first_topic, self.other_topics) = (None, None);
        }
        self.last = sqn;
    }

    /// Adds a lost datagram's messages. Returns the run if one topic now has more than `limit`.
    #[inline]
    pub fn add(&mut self, sqn: u64, refs: &[TopicRef], limit: u64) -> Option<Burst> {
        let sqns = self.first..=self.last;
        let counts = refs.iter().filter(|_| sqns.contains(&sqn)).map(|topic_ref| {
            let new =
                TopicSpan { first_message: topic_ref.number, behind: 0, ahead: 0, datagrams: 0 };
            let span = match self.first_topic.get_or_insert((topic_ref.index, new)) {
                (index, span) if *index == topic_ref.index => span,
                _ => {
                    self.other_topics.get_or_insert_default().entry(topic_ref.index).or_insert(new)
                }
            };
            // Message numbers have 31 bits.
            let offset = (topic_ref.number.wrapping_sub(span.first_message) << 1) as i32 >> 1;
            (span.behind, span.ahead) = (span.behind.min(offset), span.ahead.max(offset));
            span.datagrams += 1;
            // UM counts each fragment of a long message.
            ((u64::from(span.ahead.abs_diff(span.behind)) + 1).max(span.datagrams), topic_ref.index)
        });
        let (messages, topic_index) = counts.max().filter(|&(messages, _)| messages > limit)?;
        Some(Burst { sqns, first_nak: self.first_nak, topic_index, messages })
    }
}
