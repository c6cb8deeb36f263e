//! Records which topics a datagram carried, so that a loss can name them.

/// A topic's first message in a datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopicRef {
    /// The topic's index on the wire. Unlike a place in a table, it stays valid when topics age
    /// out.
    pub index: u32,
    /// The message's number. Only the low 31 bits count.
    pub number: u32,
}

impl TopicRef {
    /// How many messages there are from this one to `number`, both included.
    pub fn messages_through(self, number: u32) -> u64 {
        u64::from(number.wrapping_sub(self.number) & !TopicRefs::ONE) + 1
    }
}

/// A datagram's topics in eight bytes. One topic is stored here, several in the [`TopicRefRing`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopicRefs {
    /// For one topic, the message's number with [`TopicRefs::ONE`] set. For several, their count.
    tag: u32,
    /// For one topic, its index. For several, the position of the first in the ring.
    value: u32,
}

impl TopicRefs {
    const ONE: u32 = 1 << 31;
    /// A datagram with only control messages, such as a TSNI.
    pub const NO_MESSAGE: TopicRefs = TopicRefs { tag: 0, value: 1 };

    #[inline]
    pub fn one(topic_ref: TopicRef) -> Self {
        Self { tag: Self::ONE | topic_ref.number, value: topic_ref.index }
    }

    /// The same topic, that many messages later. Any other value stays as it is.
    #[inline(always)]
    pub fn later(self, messages: u32) -> Self {
        let later = |it: TopicRef| TopicRef { number: it.number.wrapping_add(messages), ..it };
        self.single().map_or(self, |it| Self::one(later(it)))
    }

    #[inline(always)]
    pub fn single(self) -> Option<TopicRef> {
        (self.tag & Self::ONE != 0)
            .then_some(TopicRef { index: self.value, number: self.tag & !Self::ONE })
    }
}

/// Stores the topics of datagrams that have more than one. The oldest are overwritten.
pub struct TopicRefRing {
    refs: Vec<TopicRef>,
    /// A power of two, so that positions may wrap.
    capacity: usize,
    written: u32,
}

impl TopicRefRing {
    pub fn new(refs: usize) -> Self {
        Self { refs: Vec::new(), capacity: refs.next_power_of_two(), written: 0 }
    }

    /// Adds a topic to a datagram. One datagram's topics must be added in a row.
    pub fn append(&mut self, mut topic_refs: TopicRefs, topic_ref: TopicRef) -> TopicRefs {
        if topic_refs == TopicRefs::default() {
            return TopicRefs::one(topic_ref);
        }
        if let Some(first) = topic_refs.single() {
            topic_refs = TopicRefs { tag: 1, value: self.written };
            self.write(first);
        }
        self.write(topic_ref);
        TopicRefs { tag: topic_refs.tag + 1, ..topic_refs }
    }

    fn write(&mut self, topic_ref: TopicRef) {
        match self.refs.get_mut(self.written as usize % self.capacity) {
            Some(oldest) => *oldest = topic_ref,
            None => self.refs.push(topic_ref),
        }
        self.written = self.written.wrapping_add(1);
    }

    /// Empty if the ring has overwritten them.
    #[inline]
    pub fn refs(&self, topic_refs: TopicRefs) -> impl Iterator<Item = TopicRef> {
        let age = self.written.wrapping_sub(topic_refs.value) as usize;
        let held = if topic_refs.single().is_none() && age <= self.refs.len() {
            topic_refs.tag
        } else {
            0
        };
        let positions = (0..held).map(move |offset| topic_refs.value.wrapping_add(offset) as usize);
        topic_refs
            .single()
            .into_iter()
            .chain(positions.map(|position| self.refs[position % self.capacity]))
    }
}
