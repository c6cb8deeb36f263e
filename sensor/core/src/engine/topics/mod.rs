//! A session's topics: their names, their messages, and which datagram carried which.

mod advertised;
mod ageing;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;

pub use advertised::AdvertisedTopics;
pub use ageing::{IdleCheck, TopicAgeing};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::Shared;
use super::pauses::Gaps;
use super::topic_refs::{TopicRef, TopicRefs};
use crate::observation::Observation;
use crate::report::{self, EventKind, SourceName, Stranded, TopicName};
use crate::time::Time;
use crate::wire::lbmc::{self, Extent, Message};

/// Up to this many topics, a linear search is quicker than a hash table.
const FEW_TOPICS: usize = 8;

/// Whether the datagram holds only control messages, such as a TSNI.
#[cold]
pub fn has_no_message(datagram: &Observation<'_>) -> bool {
    let mut has_message = false;
    let extent = lbmc::walk(datagram.body, datagram.body_len, |_| has_message = true);
    !datagram.body.is_empty() && extent == Extent::Whole && !has_message
}

#[derive(Default)]
struct TopicState {
    index: u32,
    /// Fragments after a message's first. A topic sequence number minus this is a message number.
    later_fragments: u32,
    /// The number of its newest message.
    newest: u32,
    /// The batch that it was last seen in.
    batch: u32,
    messages: u64,
    bytes: u64,
}

impl TopicState {
    /// Counts the message, and returns its number.
    #[inline(always)]
    fn count(&mut self, message: Message) -> u32 {
        self.later_fragments = self.later_fragments.wrapping_add(u32::from(!message.begins));
        let number = message.topic_sqn.wrapping_sub(self.later_fragments);
        if self.bytes == 0 || number.wrapping_sub(self.newest) as i32 > 0 {
            self.newest = number;
        }
        self.messages += u64::from(message.begins);
        self.bytes += u64::from(message.len);
        number
    }
}

#[derive(Default)]
pub struct Topics {
    topics: SmallVec<[TopicState; 1]>,
    /// In the order of the topics.
    details: SmallVec<[TopicDetails; 1]>,
    batches: u32,
    /// Whether some datagram was not read to its end.
    partial: bool,
    /// Positions in `topics` by topic index. Empty up to `FEW_TOPICS`.
    positions: HashMap<u32, u32>,
    /// Messages of topics that were over the limit or have aged out.
    other_messages: u64,
    any_aged_out: bool,
}

struct TopicDetails {
    name: Option<Arc<str>>,
    /// Its last message or advertisement, as of the last idle check.
    active: Time,
    bytes_when_checked: u64,
    gaps: Gaps,
}

impl Topics {
    pub fn len(&self) -> usize {
        self.topics.len()
    }

    /// Includes the messages of topics that are no longer tracked.
    pub fn messages(&self) -> u64 {
        self.other_messages + self.topics.iter().map(|topic| topic.messages).sum::<u64>()
    }

    /// Counts an original's messages, and returns its topics.
    #[inline(always)]
    pub fn count_messages(
        &mut self,
        datagram: &Observation<'_>,
        source: &SourceName,
        shared: &mut Shared,
    ) -> TopicRefs {
        if let Some(message) = lbmc::single(datagram.body, datagram.body_len)
            && let Some(position) = self.position(message.topic_index)
        {
            let number = self.topics[position].count(message);
            return TopicRefs::one(TopicRef { index: message.topic_index, number });
        }
        self.count_batch(datagram, source, shared)
    }

    /// The topic sequence number of the message `next`, if that follows the topic's newest.
    #[inline]
    pub fn topic_sqn_of(&self, next: TopicRef) -> Option<u32> {
        let topic = &self.topics[self.position(next.index)?];
        let number = topic.newest.wrapping_add(1);
        let follows = TopicRefs::one(TopicRef { number, ..next }) == TopicRefs::one(next);
        (follows && topic.bytes > 0).then(|| number.wrapping_add(topic.later_fragments))
    }

    /// Counts whole messages that follow the topic's newest.
    #[inline]
    pub fn count_following(&mut self, index: u32, messages: u32, bytes: u64) {
        let Some(position) = self.position(index) else { return };
        let topic = &mut self.topics[position];
        topic.newest = topic.newest.wrapping_add(messages);
        topic.messages += u64::from(messages);
        topic.bytes += bytes;
    }

    #[inline(never)]
    fn count_batch(
        &mut self,
        datagram: &Observation<'_>,
        source: &SourceName,
        shared: &mut Shared,
    ) -> TopicRefs {
        self.batches = self.batches.wrapping_add(1).max(1);
        let mut topic_refs = TopicRefs::default();
        let extent = lbmc::walk(datagram.body, datagram.body_len, |message| {
            let index = message.topic_index;
            let Some(position) =
                self.position(index).or_else(|| self.add(datagram.at, index, None, source, shared))
            else {
                return self.other_messages += u64::from(message.begins);
            };
            let topic = &mut self.topics[position];
            let number = topic.count(message);
            // Only a topic's first message in the datagram is recorded: a loss blocks the topic
            // from there.
            if std::mem::replace(&mut topic.batch, self.batches) != self.batches {
                topic_refs = shared.topic_refs.append(topic_refs, TopicRef { index, number });
            }
        });
        self.partial |= extent == Extent::Partial;
        shared.health.counts.malformed += u64::from(extent == Extent::Malformed);
        topic_refs
    }

    #[inline(always)]
    fn position(&self, index: u32) -> Option<usize> {
        if self.topics.len() > FEW_TOPICS {
            return self.positions.get(&index).map(|&position| position as usize);
        }
        self.topics.iter().position(|topic| topic.index == index)
    }

    fn add(
        &mut self,
        at: Time,
        index: u32,
        name: Option<Arc<str>>,
        source: &SourceName,
        shared: &mut Shared,
    ) -> Option<usize> {
        if !shared.quotas.take_topic() {
            return None;
        }
        self.topics.push(TopicState { index, ..TopicState::default() });
        self.details.push(TopicDetails {
            name,
            active: at,
            bytes_when_checked: 0,
            gaps: Gaps::default(),
        });
        self.index_new_topics();
        self.announce(at, index, source, shared);
        Some(self.topics.len() - 1)
    }

    fn index_new_topics(&mut self) {
        if self.topics.len() > FEW_TOPICS {
            let positions = &mut self.positions;
            let unhashed = self.topics.iter().zip(0..).skip(positions.len());
            positions.extend(unhashed.map(|(topic, position)| (topic.index, position)));
        }
    }

    /// Returns whether the name was new.
    pub fn name(
        &mut self,
        at: Time,
        index: u32,
        name: &str,
        source: &SourceName,
        shared: &mut Shared,
    ) -> bool {
        let Some(position) = self.position(index) else {
            return self.add(at, index, Some(name.into()), source, shared).is_some();
        };
        let details = &mut self.details[position];
        details.active = details.active.max(at);
        let is_new = details.name.is_none();
        if is_new {
            details.name = Some(name.into());
            self.announce(at, index, source, shared);
        }
        is_new
    }

    fn announce(&self, at: Time, index: u32, source: &SourceName, shared: &mut Shared) {
        let id = self.id(index);
        let message = || format!("Topic {id} is on {}", source.endpoint);
        if let Some(event) = shared.record(at, EventKind::NewTopic, source, message) {
            event.topic = Some(id);
        }
    }

    /// A topic that has aged out has only its index.
    pub fn id(&self, index: u32) -> TopicName {
        let name = self.position(index).and_then(|position| self.details[position].name.clone());
        TopicName { name, index }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.named().map(|(_, name)| &**name)
    }

    /// The index and the name of each topic that has a name.
    pub fn named(&self) -> impl Iterator<Item = (u32, &Arc<str>)> {
        let topics = self.topics.iter().zip(&self.details);
        topics.filter_map(|(topic, details)| Some((topic.index, details.name.as_ref()?)))
    }

    /// For each topic: a way to name it, its count of messages, and the gaps between those.
    pub fn gaps(&mut self) -> impl Iterator<Item = (impl Fn() -> TopicName, u64, &mut Gaps)> {
        self.topics.iter().zip(&mut self.details).map(|(topic, details)| {
            let (name, index) = (&details.name, topic.index);
            (move || TopicName { name: name.clone(), index }, topic.messages, &mut details.gaps)
        })
    }

    pub fn bytes(&self, index: u32) -> u64 {
        self.position(index).map_or(0, |position| self.topics[position].bytes)
    }

    /// Whether the sensor has missed some messages of a batch.
    pub fn is_partial(&self) -> bool {
        self.partial
    }

    /// Each topic's first message in a retransmission, which is not counted.
    pub fn refs_in(&self, datagram: &Observation<'_>) -> SmallVec<[TopicRef; 2]> {
        let mut refs = SmallVec::<[TopicRef; 2]>::new();
        lbmc::walk(datagram.body, datagram.body_len, |message| {
            let known = self.position(message.topic_index).map(|position| &self.topics[position]);
            let number = message.topic_sqn.wrapping_sub(known.map_or(0, |it| it.later_fragments));
            if refs.len() < FEW_TOPICS && refs.iter().all(|it| it.index != message.topic_index) {
                refs.push(TopicRef { index: message.topic_index, number });
            }
        });
        refs
    }

    pub fn names_in(&self, refs: &[TopicRef]) -> Vec<String> {
        refs.iter().take(FEW_TOPICS).map(|topic_ref| self.id(topic_ref.index).to_string()).collect()
    }

    /// A topic's messages from `first`, which is in datagram `sqn`, to its newest.
    pub fn stranded(&self, first: TopicRef, sqn: u64) -> Stranded {
        let topic = self.position(first.index).map(|position| &self.topics[position]);
        let (span, counted) =
            topic.map_or((1, 0), |topic| (first.messages_through(topic.newest), topic.messages));
        // If the topic aged out after `first`, only the messages counted since are certain.
        let may_be_older = self.any_aged_out && span > counted;
        Stranded {
            topic: self.id(first.index).to_string(),
            messages: if may_be_older { counted.max(1) } else { span },
            sqn: sqn as u32,
            lower_bound: self.partial || may_be_older,
        }
    }

    /// The busiest first.
    pub fn report(&self, max: usize) -> Vec<report::Topic> {
        let all_messages = self.messages();
        let rank = |(_, topic): &(usize, &TopicState)| (Reverse(topic.messages), topic.index);
        let mut listed: SmallVec<[_; FEW_TOPICS]> = self.topics.iter().enumerate().collect();
        if listed.len() > max {
            listed.select_nth_unstable_by_key(max, rank);
            listed.truncate(max);
        }
        listed.sort_unstable_by_key(rank);
        let report = |(position, topic): (usize, &TopicState)| report::Topic {
            id: TopicName { name: self.details[position].name.clone(), index: topic.index },
            messages: topic.messages,
            bytes: topic.bytes,
            share: topic.messages as f64 / all_messages.max(1) as f64,
            lower_bound: self.partial,
        };
        // Collecting from a slice allocates no more than is needed.
        listed.iter().copied().map(report).collect()
    }
}
