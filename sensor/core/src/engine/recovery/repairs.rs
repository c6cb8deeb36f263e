//! Each sequence number that was NAKed or resent: what it held, and what the source did about it.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use smallvec::SmallVec;

use super::context::Stamp;
use super::receivers::ReceiverId;
use super::store::{LossId, LossStore, RepairId};
use super::{Recovery, SessionContext};
use crate::config::EngineConfig;
use crate::engine::WaitingNaks;
use crate::engine::containers::{Page, SqnArray};
use crate::engine::originals::Lookup;
use crate::engine::topic_refs::{TopicRef, TopicRefs};
use crate::report::{LossPeriod, NcfReason};
use crate::time::{MaybeTime, Span, Time};

const MAX_ANSWERS: usize = 12;
/// How often to look at an old repair that a loss still uses. Its session cannot end before it goes.
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Answer {
    pub stamp: Stamp,
    /// None for a retransmission.
    pub refusal: Option<NcfReason>,
    /// The receiver whose NAK drew it, if that NAK came just before.
    pub asker: Option<SocketAddrV4>,
}

impl Answer {
    /// A retransmission that waited for the rate limit is for the NAK that put it in the queue.
    /// `promised_to` carries that from one answer to the next.
    pub fn is_for(&self, promised_to: &mut Option<SocketAddrV4>) -> Option<SocketAddrV4> {
        match self.refusal {
            None => return promised_to.take().or(self.asker),
            Some(NcfReason::RxDelay) => *promised_to = promised_to.or(self.asker),
            Some(_) => {}
        }
        self.asker
    }
}

/// What is left of the answers that a repair had no room for.
#[derive(Default)]
pub struct OmittedAnswers {
    pub retransmissions: u16,
    pub ncfs: u16,
    pub promised_to: Option<SocketAddrV4>,
}

impl OmittedAnswers {
    fn add(&mut self, answer: Answer) {
        answer.is_for(&mut self.promised_to);
        let count =
            if answer.refusal.is_some() { &mut self.ncfs } else { &mut self.retransmissions };
        *count = count.saturating_add(1);
    }
}

/// The fields that each NAK reads come first.
#[derive(Default)]
#[repr(C)]
pub struct Repair {
    pub sqn: u64,
    /// Its pending and remembered losses, sorted by receiver. It is not dropped while there are any.
    losses: SmallVec<[(ReceiverId, LossId); 2]>,
    /// When the original passed the mirror, if the sensor saw it.
    pub original: MaybeTime,
    pub topic_refs: SmallVec<[TopicRef; 2]>,
    /// The original held only control messages, such as a TSNI.
    pub has_no_message: bool,
    /// The latest retransmissions and NCFs, oldest first.
    pub answers: SmallVec<[Answer; 2]>,
    pub resent: MaybeTime,
    pub refused: MaybeTime,
    pub first_unanswered: Option<LossId>,
    pub omitted: OmittedAnswers,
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
    #[inline]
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
    #[inline]
    pub fn take_asker(
        &mut self,
        now: Time,
        refusal: Option<NcfReason>,
        config: &EngineConfig,
    ) -> Option<SocketAddrV4> {
        self.waiting_naks.drop_older(now - config.answer_grace);
        self.waiting_naks.answer(now, refusal == Some(NcfReason::RxDelay), config.crossing_window)
    }

    #[inline]
    pub fn answer(&mut self, answer: Answer) {
        *if answer.refusal.is_some() { &mut self.refused } else { &mut self.resent } =
            Some(answer.stamp.at).into();
        if self.answers.len() == MAX_ANSWERS {
            self.omitted.add(self.answers.remove(0));
        }
        self.answers.push(answer);
    }

    #[inline(always)]
    pub fn losses(&self) -> impl Iterator<Item = LossId> {
        self.losses.iter().map(|&(_, loss)| loss)
    }

    #[inline(always)]
    fn place_of(&self, receiver: ReceiverId) -> Result<usize, usize> {
        self.losses.binary_search_by_key(&receiver, |&(receiver, _)| receiver)
    }

    #[inline(always)]
    pub fn loss_of(&self, receiver: ReceiverId) -> Option<LossId> {
        self.place_of(receiver).ok().map(|place| self.losses[place].1)
    }

    /// Notes a new loss. Returns true when it is the first on a second host.
    #[inline]
    pub fn add_loss(&mut self, (receiver, loss): (ReceiverId, LossId), host: Ipv4Addr) -> bool {
        let (Ok(place) | Err(place)) = self.place_of(receiver);
        self.losses.insert(place, (receiver, loss));
        *self.first_host.get_or_insert(host) != host && !std::mem::replace(&mut self.shared, true)
    }

    pub fn forget_loss(&mut self, receiver: ReceiverId) {
        self.place_of(receiver).into_iter().for_each(|place| _ = self.losses.remove(place));
    }
}

#[derive(Default)]
pub struct Repairs(SqnArray<RepairId>);

impl Repairs {
    #[inline(always)]
    pub fn find(&self, sqn: u64) -> Option<RepairId> {
        self.0.get(sqn)
    }

    #[inline(always)]
    pub fn page(&self, number: u64) -> Page<RepairId> {
        self.0.page(number)
    }

    /// The session's pending and remembered losses, in no fixed order.
    pub fn losses<'a>(&'a self, store: &'a LossStore) -> impl Iterator<Item = LossId> {
        self.0.values().flat_map(|id| store.repairs[id].losses())
    }

    /// Finds or creates the entry, whatever the quota says.
    #[inline(always)]
    pub fn find_or_add(
        &mut self,
        ctx: &mut SessionContext<'_>,
        (sqn, known): (u64, Option<RepairId>),
        period: &mut LossPeriod,
    ) -> RepairId {
        let id = known.unwrap_or_else(|| self.add(ctx, sqn, period));
        ctx.shared.losses.repairs[id].last_used = ctx.now;
        id
    }

    fn add(&mut self, ctx: &mut SessionContext<'_>, sqn: u64, period: &mut LossPeriod) -> RepairId {
        let shared = &mut *ctx.shared;
        shared.quotas.remembered.force_take();
        let id = shared.losses.repairs.add();
        shared.losses.repairs[id].sqn = sqn;
        self.0.insert(sqn, id);
        let expiry = ctx.now + ctx.profile.timers.nak_generation_interval;
        shared.losses.expiries.add(expiry, (ctx.slot, id));
        let look_up = ctx.sequence.look_up(&shared.originals, sqn);
        if look_up != Lookup::Forgotten {
            let (lowest, highest) = period.sqns.unwrap_or((sqn, sqn));
            period.sqns = Some((lowest.min(sqn), highest.max(sqn)));
        }
        match look_up {
            Lookup::Seen(original) => {
                period.origins.seen += 1;
                period.origins.in_microbursts += u64::from(crate::engine::microbursts::is_in_one(
                    ctx.sequence,
                    &shared.originals,
                    sqn,
                    original.at,
                ));
                let repair = &mut shared.losses.repairs[id];
                repair.original = Some(original.at).into();
                repair.has_no_message = original.topic_refs == TopicRefs::NO_MESSAGE;
                shared
                    .topic_refs
                    .refs(original.topic_refs)
                    .for_each(|it| repair.topic_refs.push(it));
            }
            Lookup::Unseen => {
                period.origins.unseen += 1;
                Span::at(ctx.now).add_to(&mut period.origins.unseen_times);
                period.origins.first_unseen.get_or_insert((sqn as u32, ctx.frame));
                ctx.gaps.explain(sqn);
            }
            Lookup::Forgotten => {}
        }
        id
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Recovery {
    /// Forgets a repair whose timer is due, unless it is still in use.
    pub fn expire(&mut self, ctx: &mut SessionContext<'_>, id: RepairId) {
        let (store, keep) = (&mut ctx.shared.losses, ctx.profile.timers.nak_generation_interval);
        let repair = &store.repairs[id];
        let in_use_until =
            if repair.losses.is_empty() { Time::default() } else { ctx.now + RECHECK };
        let until = in_use_until.max(repair.last_used + keep);
        if until >= ctx.now {
            return store.expiries.add(until, (ctx.slot, id));
        }
        self.repairs.0.remove(repair.sqn);
        store.repairs.remove(id);
        ctx.shared.quotas.remembered.release(1);
    }
}
