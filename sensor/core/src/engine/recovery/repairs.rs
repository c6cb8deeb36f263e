//! Each sequence number that was NAKed or resent: what it held, and what the source did about it.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::SessionContext;
use super::context::Stamp;
use super::periods::Periods;
use crate::config::EngineConfig;
use crate::engine::WaitingNaks;
use crate::engine::originals::Lookup;
use crate::engine::quotas::Quota;
use crate::engine::topic_refs::{TopicRef, TopicRefs};
use crate::prefetch;
use crate::report::NcfReason;
use crate::time::{Span, Time};

const MAX_ANSWERS: usize = 12;

#[derive(Clone, Copy)]
pub struct Answer {
    pub stamp: Stamp,
    /// None for a retransmission.
    pub refusal: Option<NcfReason>,
    /// The receiver whose NAK drew it, if that NAK came just before.
    pub asker: Option<SocketAddrV4>,
}

#[derive(Default)]
pub struct Repair {
    /// When the original passed the mirror, if the sensor saw it.
    pub original: Option<Time>,
    pub topic_refs: SmallVec<[TopicRef; 2]>,
    /// The original held only control messages, such as a TSNI.
    pub has_no_message: bool,
    /// The latest retransmissions and NCFs, oldest first.
    pub answers: SmallVec<[Answer; 1]>,
    pub resent: Option<Time>,
    pub refused: Option<Time>,
    /// How many losses refer to this entry. It is not dropped while there are any.
    pub open_losses: u32,
    waiting_naks: WaitingNaks,
    first_host: Option<Ipv4Addr>,
    shared: bool,
    last_used: Time,
}

impl Repair {
    /// The times of the latest retransmissions, oldest first.
    pub fn resends(&self) -> impl DoubleEndedIterator<Item = Time> {
        self.answers.iter().filter(|it| it.refusal.is_none()).map(|it| it.stamp.at)
    }

    pub fn refusals(&self) -> impl DoubleEndedIterator<Item = Time> {
        self.answers.iter().filter(|it| it.refusal.is_some()).map(|it| it.stamp.at)
    }

    /// Notes a NAK. Returns its answer if that came first, as it can on a mirror that reorders.
    pub fn nak(&mut self, now: Time, from: SocketAddrV4, config: &EngineConfig) -> Option<Answer> {
        let is_unclaimed =
            |it: &&mut Answer| it.asker.is_none() && it.stamp.at + config.crossing_window >= now;
        if let Some(answer) = self.answers.iter_mut().find(is_unclaimed) {
            answer.asker = Some(from);
            return Some(*answer);
        }
        self.waiting_naks.drop_older(now - config.answer_grace);
        self.waiting_naks.add(now, from);
        None
    }

    /// Whose NAK an answer at that time is for.
    pub fn take_asker(
        &mut self,
        now: Time,
        refusal: Option<NcfReason>,
        config: &EngineConfig,
    ) -> Option<SocketAddrV4> {
        self.waiting_naks.drop_older(now - config.answer_grace);
        self.waiting_naks.answer(now, refusal == Some(NcfReason::RxDelay), config.crossing_window)
    }

    pub fn answer(&mut self, answer: Answer) {
        *if answer.refusal.is_some() { &mut self.refused } else { &mut self.resent } =
            Some(answer.stamp.at);
        if self.answers.len() == MAX_ANSWERS {
            self.answers.remove(0);
        }
        self.answers.push(answer);
    }

    pub fn set_topic_refs(&mut self, topic_refs: TopicRefs, refs: impl Iterator<Item = TopicRef>) {
        (self.has_no_message, self.topic_refs) =
            (topic_refs == TopicRefs::NO_MESSAGE, refs.collect());
    }
}

#[derive(Default)]
pub struct Repairs {
    /// Boxed, since a small table is mostly empty.
    by_sqn: HashMap<u64, Box<Repair>>,
    /// Each sequence number once, roughly by age.
    ages: VecDeque<(Time, u64)>,
}

impl Repairs {
    pub fn prefetch(&self) {
        prefetch::ends(&self.ages);
    }

    pub fn get(&self, sqn: u64) -> Option<&Repair> {
        self.by_sqn.get(&sqn).map(AsRef::as_ref)
    }

    pub fn get_mut(&mut self, sqn: u64) -> Option<&mut Repair> {
        self.by_sqn.get_mut(&sqn).map(AsMut::as_mut)
    }

    /// Finds or creates the entry. None if it is new and the quota is full.
    pub fn get_if_room(
        &mut self,
        ctx: &mut SessionContext<'_>,
        sqn: u64,
        periods: &mut Periods,
    ) -> Option<&mut Repair> {
        let has_room = self.by_sqn.contains_key(&sqn) || !ctx.shared.quotas.remembered.is_full();
        has_room.then(|| self.get_or_insert(ctx, sqn, periods))
    }

    /// Ignores the quota, because the new loss has already been admitted.
    pub fn open_loss(
        &mut self,
        ctx: &mut SessionContext<'_>,
        sqn: u64,
        host: Ipv4Addr,
        periods: &mut Periods,
    ) -> &mut Repair {
        let repair = self.get_or_insert(ctx, sqn, periods);
        repair.open_losses += 1;
        if *repair.first_host.get_or_insert(host) != host
            && !std::mem::replace(&mut repair.shared, true)
        {
            periods.at(ctx.now).origins.shared += u64::from(repair.original.is_some());
        }
        repair
    }

    pub fn close_loss(&mut self, sqn: u64) {
        if let Some(repair) = self.by_sqn.get_mut(&sqn) {
            repair.open_losses -= 1;
        }
    }

    fn get_or_insert(
        &mut self,
        ctx: &mut SessionContext<'_>,
        sqn: u64,
        periods: &mut Periods,
    ) -> &mut Repair {
        let repair = match self.by_sqn.entry(sqn) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                ctx.shared.quotas.remembered.force_take();
                self.ages.push_back((ctx.now, sqn));
                let mut repair = Box::<Repair>::default();
                let look_up = ctx.sequence.look_up(&ctx.shared.originals, sqn);
                let period = periods.at(ctx.now);
                if look_up != Lookup::Forgotten {
                    let (lowest, highest) = period.sqns.unwrap_or((sqn, sqn));
                    period.sqns = Some((lowest.min(sqn), highest.max(sqn)));
                }
                match look_up {
                    Lookup::Seen(original) => {
                        period.origins.seen += 1;
                        repair.original = Some(original.at);
                        repair.set_topic_refs(
                            original.topic_refs,
                            ctx.shared.topic_refs.refs(original.topic_refs),
                        );
                    }
                    Lookup::Unseen => {
                        period.origins.unseen += 1;
                        Span::at(ctx.now).add_to(&mut period.origins.unseen_times);
                        period.origins.first_unseen.get_or_insert((sqn as u32, ctx.frame));
                        ctx.gaps.explain(sqn);
                    }
                    Lookup::Forgotten => {}
                }
                entry.insert(repair)
            }
        };
        repair.last_used = ctx.now;
        repair
    }

    pub fn expire(&mut self, now: Time, keep: Duration, quotas: &mut Quota) {
        while let Some((_, sqn)) = self.ages.pop_front_if(|(at, _)| *at + keep < now) {
            match self.by_sqn.get(&sqn) {
                Some(repair) if repair.open_losses > 0 => self.ages.push_back((now, sqn)),
                Some(repair) if repair.last_used + keep >= now => {
                    self.ages.push_back((repair.last_used, sqn))
                }
                _ => {
                    self.by_sqn.remove(&sqn);
                    quotas.release(1);
                    if self.by_sqn.is_empty() {
                        *self = Self::default();
                    }
                }
            }
        }
    }

    pub fn len(&self) -> usize {
        self.by_sqn.len()
    }
}
