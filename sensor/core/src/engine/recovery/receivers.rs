//! The receivers of one session: adding them, summing their figures, and ageing them out.

use std::cmp::Reverse;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::latency::Latency;
use super::loss::Loss;
use super::receiver::ReceiverState;
use super::{ReportContext, SessionContext};
use crate::diagnosis::slow_receiver::{LagRule, others_lag};
use crate::engine::{Shared, names, profiles};
use crate::prefetch;
use crate::report::{self, ByHost, EventKind, LatencySummary, LossCounts, SourceState};
use crate::time::{Nanos, Time};

const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// A receiver's place among its session's. It stays valid while the receiver has a loss.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReceiverId(u32);

#[derive(Default)]
pub struct Receivers {
    /// None where a receiver has aged out.
    places: SmallVec<[Option<Box<ReceiverState>>; 1]>,
    /// Leaves out the first place, so that a session with one receiver needs no table.
    by_address: HashMap<SocketAddrV4, ReceiverId>,
    len: usize,
    /// The losses of receivers that have aged out, by host.
    departed: ByHost<LossCounts>,
    pub of_past_hosts: report::PastHosts,
    /// The latencies of all receivers. None while one receiver has all the samples, to save memory.
    latency: Option<Box<Latency>>,
    pub omitted: u64,
    next_idle_check: Time,
    anyone_behind: bool,
}

impl Index<ReceiverId> for Receivers {
    type Output = ReceiverState;

    #[inline(always)]
    fn index(&self, id: ReceiverId) -> &ReceiverState {
        self.places[id.0 as usize].as_ref().expect("a receiver with a loss does not age out")
    }
}

impl IndexMut<ReceiverId> for Receivers {
    #[inline(always)]
    fn index_mut(&mut self, id: ReceiverId) -> &mut ReceiverState {
        self.places[id.0 as usize].as_mut().expect("a receiver with a loss does not age out")
    }
}

impl Receivers {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Only prefetches a sole receiver: with several, it is not known which one a packet will need.
    pub fn prefetch(&self) {
        if let [Some(receiver)] = &self.places[..] {
            prefetch::whole(&**receiver);
        }
    }

    #[inline(always)]
    pub fn prefetch_at(&self, address: SocketAddrV4) {
        let id = self.by_address.get(&address).copied().unwrap_or_default();
        if let Some(Some(receiver)) = self.places.get(id.0 as usize) {
            prefetch::whole(&**receiver);
        }
    }

    #[inline(always)]
    pub fn find(&self, address: SocketAddrV4) -> Option<ReceiverId> {
        let is_first = || self.places.first()?.as_ref().filter(|it| it.address == address);
        self.by_address.get(&address).copied().or_else(|| is_first().map(|_| ReceiverId(0)))
    }

    pub fn all(&self) -> impl Iterator<Item = &ReceiverState> {
        self.places.iter().flatten().map(AsRef::as_ref)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut ReceiverState> {
        self.places.iter_mut().flatten().map(AsMut::as_mut)
    }

    pub fn hosts(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.all().map(|receiver| *receiver.address.ip())
    }

    /// Merges the counts of hosts that are not `present`. Returns whether there were any.
    pub fn keep_hosts(&mut self, present: &HashSet<Ipv4Addr>) -> bool {
        report::keep_hosts(&mut self.departed, &mut self.of_past_hosts, present)
    }

    pub fn set_profiles(&mut self, ctx: &mut SessionContext<'_>) {
        for receiver in self.all_mut() {
            let address = receiver.address;
            receiver.profile = profiles::look_up(ctx.name, ctx.topics, Some(address), ctx.shared);
            receiver.names = names::of_host(*address.ip(), ctx.shared);
            receiver.configure(&ctx.shared.config.engine);
        }
    }

    /// Undoes the verdicts of a false exit. `reopened` are the losses that are pending again.
    pub fn take_back_exit(&mut self, reopened: &[&Loss]) {
        let past =
            self.departed.values_mut().map(AsMut::as_mut).chain(self.of_past_hosts.losses_mut());
        past.for_each(|counts| _ = counts.take_back_exit([0; _]));
        let mut by_receiver = vec![Vec::new(); self.places.len()];
        reopened.iter().for_each(|&loss| by_receiver[loss.receiver.0 as usize].push(loss));
        for (receiver, reopened) in self.places.iter_mut().zip(by_receiver) {
            receiver.iter_mut().for_each(|receiver| receiver.take_back_exit(&reopened));
        }
    }

    /// Finds or adds the receiver. None if there is no room.
    #[inline(always)]
    pub fn admit(
        &mut self,
        ctx: &mut SessionContext<'_>,
        address: SocketAddrV4,
    ) -> Option<ReceiverId> {
        self.find(address).or_else(|| self.add(ctx, address))
    }

    #[cold]
    fn add(&mut self, ctx: &mut SessionContext<'_>, address: SocketAddrV4) -> Option<ReceiverId> {
        let quotas = &mut ctx.shared.quotas;
        if self.len >= quotas.receivers_per_session.limit {
            quotas.receivers_per_session.turn_away(1);
            return None;
        } else if !quotas.receivers.take() {
            quotas.receivers.turn_away(1);
            return None;
        }
        let source = ctx.name;
        let message = || format!("{address} sent its first NAK to {}", source.endpoint);
        ctx.record(ctx.now, EventKind::NewReceiver, address, message);
        let profile = profiles::look_up(source, ctx.topics, Some(address), ctx.shared);
        let names = names::of_host(*address.ip(), ctx.shared);
        let mut receiver = Box::new(ReceiverState::new(address, profile, names, ctx.frame));
        receiver.configure(&ctx.shared.config.engine);
        if self.len == self.places.len() {
            self.places.push(None);
        }
        let place = self.places.iter().rposition(Option::is_none)?;
        (self.places[place], self.len) = (Some(receiver), self.len + 1);
        if place > 0 {
            self.by_address.insert(address, ReceiverId(place as u32));
        }
        Some(ReceiverId(place as u32))
    }

    #[inline]
    pub fn record_latency(&mut self, id: ReceiverId, latency: Nanos) {
        if self.latency.is_none() && self.len > 1 {
            self.latency = Some(Box::new(self.sole_latency().cloned().unwrap_or_default()));
        }
        self.latency.iter_mut().for_each(|all| all.record(latency));
        self[id].latency.record(latency);
    }

    /// Of all receivers, those that have aged out included.
    pub fn latency(&mut self) -> LatencySummary {
        match &mut self.latency {
            Some(all) => all.summary(),
            None => self.sole_latency().map(Latency::summary).unwrap_or_default(),
        }
    }

    fn sole_latency(&mut self) -> Option<&mut Latency> {
        self.all_mut().map(|receiver| &mut receiver.latency).find(|latency| latency.count > 0)
    }

    /// Gives each receiver's lag to its detector. Returns false if there was nothing to look at.
    pub fn watch_lag(&mut self, ctx: &SessionContext<'_>, oldest_unanswered: u64) -> bool {
        let (sequence, window) = (ctx.sequence, ctx.sequence.full_window());
        let rule = LagRule::new(&ctx.shared.config.alerts, window);
        // When the source has stopped, every receiver waits for it, so no lag counts.
        let lead = sequence.lead().filter(|_| ctx.liveness.state() == SourceState::Active);
        let is_behind = lead.is_some_and(|it| it.saturating_sub(oldest_unanswered) >= rule.min_lag);
        if !std::mem::replace(&mut self.anyone_behind, is_behind) && !is_behind {
            return false;
        }
        let lag = |receiver: &ReceiverState| lead.map_or(0, |_| receiver.lag(sequence));
        let others = others_lag(self.all().map(lag).collect());
        let now = (ctx.now, ctx.shared.clock());
        for receiver in self.all_mut() {
            let (lags, headroom) =
                ((lag(receiver), others), window.and(receiver.headroom(sequence)));
            receiver.watch_lag(&rule, now, lags, headroom);
        }
        true
    }

    /// The receivers with the most recent NAKs, and the share of each.
    pub fn busiest(&self, now: Time, max: usize) -> Vec<(SocketAddrV4, f64)> {
        let mut naks: Vec<_> = self.all().map(|it| (it.address, it.recent_naks.at(now))).collect();
        naks.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let all: f64 = naks.iter().map(|(_, naks)| naks).sum();
        naks.into_iter().take(max).map(|(address, naks)| (address, naks / all.max(1.0))).collect()
    }

    /// Drops receivers that have not NAKed for long. Returns whether there were any.
    pub fn drop_idle(&mut self, now: Time, shared: &mut Shared) -> bool {
        if self.len == 0 || now < self.next_idle_check {
            return false;
        }
        self.next_idle_check = now + IDLE_CHECK_INTERVAL;
        let Shared { config, quotas, .. } = shared;
        let max = quotas.receivers_per_session.limit;
        let crowded = quotas.receivers.is_full() || self.len >= max;
        let keep = config.engine.receiver_retention;
        let keep = if crowded { keep.min(config.alerts.hold) } else { keep };
        let is_idle = |it: &mut Box<ReceiverState>| it.losses == 0 && it.last_nak + keep < now;
        let before = self.len;
        for receiver in self.places.iter_mut().filter_map(|place| place.take_if(is_idle)) {
            let address = receiver.address;
            self.by_address.remove(&address);
            self.len -= 1;
            match self.departed.len() < max || self.departed.contains_key(address.ip()) {
                true => **self.departed.entry(*address.ip()).or_default() += receiver.counts,
                false => self.of_past_hosts += receiver.counts,
            }
            if self.latency.is_none() && receiver.latency.count > 0 {
                self.latency = Some(Box::new(receiver.latency));
            }
        }
        let gone = before - self.len;
        quotas.receivers.release(gone);
        shared.receivers_have_gone |= gone > 0;
        self.omitted += gone as u64;
        gone > 0
    }

    /// The worst first.
    pub fn reports(&mut self, view: &ReportContext<'_>) -> Vec<Arc<report::Receiver>> {
        let mut reports: Vec<_> = self.all_mut().map(|it| it.report(view)).collect();
        reports.sort_unstable_by_key(|it| {
            (Reverse((it.losses.unrecovered(), it.losses.lost)), it.address)
        });
        reports
    }

    /// Of all receivers, those that have aged out included.
    pub fn losses(&self) -> LossCounts {
        let present = self.all().map(|receiver| &receiver.counts);
        let mut sum = self.of_past_hosts.losses();
        self.departed.values().map(AsRef::as_ref).chain(present).for_each(|&counts| sum += counts);
        sum
    }

    pub fn by_host(&self) -> ByHost<LossCounts> {
        let mut hosts = self.departed.clone();
        for receiver in self.all() {
            **hosts.entry(*receiver.address.ip()).or_default() += receiver.counts;
        }
        hosts
    }
}
