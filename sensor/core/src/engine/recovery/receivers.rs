//! The receivers of one session: adding them, summing their figures, and ageing them out.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::latency::Latency;
use super::receiver::ReceiverState;
use super::{LossKey, ReportContext, SessionContext};
use crate::diagnosis::slow_receiver::{LagRule, others_lag};
use crate::engine::{Shared, names, profiles};
use crate::prefetch;
use crate::report::{self, ByHost, EventKind, LatencySummary, LossCounts, SourceState};
use crate::time::Time;

const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Receivers {
    /// Boxed, since a table has room for several and most sessions have one.
    receivers: HashMap<SocketAddrV4, Box<ReceiverState>>,
    /// The losses of receivers that have aged out, by host.
    departed: ByHost<LossCounts>,
    /// The losses of hosts that have no receiver left on any session.
    pub of_past_hosts: LossCounts,
    /// The latencies of all receivers. None while one receiver has all the samples, to save memory.
    latency: Option<Box<Latency>>,
    pub omitted: u64,
    next_idle_check: Time,
    anyone_behind: bool,
}

impl Receivers {
    pub fn len(&self) -> usize {
        self.receivers.len()
    }

    /// Only prefetches a sole receiver: with several, it is not known which one a packet will need.
    pub fn prefetch(&self) {
        if self.receivers.len() == 1 {
            self.receivers.values().for_each(|receiver| prefetch::whole(&**receiver));
        }
    }

    pub fn get(&self, address: SocketAddrV4) -> Option<&ReceiverState> {
        self.receivers.get(&address).map(AsRef::as_ref)
    }

    pub fn hosts(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.receivers.keys().map(|address| *address.ip())
    }

    /// Merges the counts of hosts that are not `present`. Returns whether there were any.
    pub fn keep_hosts(&mut self, present: &HashSet<Ipv4Addr>) -> bool {
        report::keep_hosts(&mut self.departed, &mut self.of_past_hosts, present)
    }

    pub fn set_profiles(&mut self, ctx: &mut SessionContext<'_>) {
        for (&address, receiver) in &mut self.receivers {
            receiver.profile = profiles::look_up(ctx.name, ctx.topics, Some(address), ctx.shared);
            receiver.names = names::of_host(*address.ip(), ctx.shared);
            receiver.report = None;
        }
    }

    /// Undoes the verdicts of a false exit. Returns the losses that are pending again.
    pub fn take_back_exit(&mut self) -> Vec<LossKey> {
        let past = self.departed.values_mut().map(AsMut::as_mut).chain([&mut self.of_past_hosts]);
        past.for_each(|counts| _ = counts.take_back_exit([0; _]));
        let reopen = |(&address, receiver): (&SocketAddrV4, &mut Box<ReceiverState>)| {
            receiver.take_back_exit().into_iter().map(move |sqn| (sqn, address))
        };
        self.receivers.iter_mut().flat_map(reopen).collect()
    }

    pub fn get_mut(&mut self, address: SocketAddrV4) -> Option<&mut ReceiverState> {
        self.receivers.get_mut(&address).map(AsMut::as_mut)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut ReceiverState> {
        self.receivers.values_mut().map(AsMut::as_mut)
    }

    pub fn admit(
        &mut self,
        ctx: &mut SessionContext<'_>,
        address: SocketAddrV4,
    ) -> Option<&mut ReceiverState> {
        let quotas = &mut ctx.shared.quotas;
        let session_is_full = self.receivers.len() >= quotas.receivers_per_session.limit;
        match self.receivers.entry(address) {
            Entry::Occupied(entry) => return Some(entry.into_mut()),
            Entry::Vacant(_) if session_is_full => quotas.receivers_per_session.turn_away(1),
            Entry::Vacant(entry) if quotas.receivers.take() => {
                let source = ctx.name;
                let message = || format!("{address} sent its first NAK to {}", source.endpoint);
                ctx.record(ctx.now, EventKind::NewReceiver, address, message);
                let profile = profiles::look_up(source, ctx.topics, Some(address), ctx.shared);
                let names = names::of_host(*address.ip(), ctx.shared);
                return Some(entry.insert(Box::new(ReceiverState::new(profile, names, ctx.frame))));
            }
            Entry::Vacant(_) => quotas.receivers.turn_away(1),
        }
        None
    }

    pub fn record_latency(&mut self, address: SocketAddrV4, latency: Duration) {
        if self.latency.is_none() && self.receivers.len() > 1 {
            self.latency = Some(Box::new(self.sole_latency().cloned().unwrap_or_default()));
        }
        self.latency.iter_mut().for_each(|all| all.record(latency));
        self.get_mut(address).into_iter().for_each(|receiver| receiver.latency.record(latency));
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
        let others = others_lag(self.receivers.values().map(|receiver| lag(receiver)).collect());
        let now = (ctx.now, ctx.shared.health.clock);
        for receiver in self.all_mut() {
            let (lags, headroom) =
                ((lag(receiver), others), window.and(receiver.headroom(sequence)));
            if let Some(slow) = receiver.lag_detector.update(&rule, now, lags, headroom) {
                (receiver.slow, receiver.report) = (Some(slow), None);
            }
        }
        true
    }

    /// The receivers with the most recent NAKs, and the share of each.
    pub fn busiest(&self, now: Time, max: usize) -> Vec<(SocketAddrV4, f64)> {
        let mut naks: Vec<_> =
            self.receivers.iter().map(|(&address, it)| (address, it.recent_naks.at(now))).collect();
        naks.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let all: f64 = naks.iter().map(|(_, naks)| naks).sum();
        naks.into_iter().take(max).map(|(address, naks)| (address, naks / all.max(1.0))).collect()
    }

    /// Drops receivers that have not NAKed for long. Returns whether there were any.
    pub fn drop_idle(&mut self, now: Time, shared: &mut Shared) -> bool {
        if self.receivers.is_empty() || now < self.next_idle_check {
            return false;
        }
        self.next_idle_check = now + IDLE_CHECK_INTERVAL;
        let Shared { config, quotas, .. } = shared;
        let max = quotas.receivers_per_session.limit;
        let crowded = quotas.receivers.is_full() || self.receivers.len() >= max;
        let keep = config.engine.receiver_retention;
        let keep = if crowded { keep.min(config.alerts.hold) } else { keep };
        let before = self.receivers.len();
        for (address, receiver) in
            self.receivers.extract_if(|_, it| it.losses.is_empty() && it.last_nak + keep < now)
        {
            match self.departed.len() < max || self.departed.contains_key(address.ip()) {
                true => **self.departed.entry(*address.ip()).or_default() += receiver.counts,
                false => self.of_past_hosts += receiver.counts,
            }
            if self.latency.is_none() && receiver.latency.count > 0 {
                self.latency = Some(Box::new(receiver.latency));
            }
        }
        let gone = before - self.receivers.len();
        quotas.receivers.release(gone);
        shared.receivers_have_gone |= gone > 0;
        self.omitted += gone as u64;
        gone > 0
    }

    /// The worst first.
    pub fn reports(&mut self, view: &ReportContext<'_>) -> Vec<Arc<report::Receiver>> {
        let mut reports: Vec<_> =
            self.receivers.iter_mut().map(|(&address, it)| it.report(address, view)).collect();
        reports.sort_unstable_by_key(|it| {
            (Reverse((it.losses.unrecovered(), it.losses.lost)), it.address)
        });
        reports
    }

    /// Of all receivers, those that have aged out included.
    pub fn losses(&self) -> LossCounts {
        let present = self.receivers.values().map(|receiver| &receiver.counts);
        let mut sum = self.of_past_hosts;
        self.departed.values().map(AsRef::as_ref).chain(present).for_each(|&counts| sum += counts);
        sum
    }

    pub fn by_host(&self) -> ByHost<LossCounts> {
        let mut hosts = self.departed.clone();
        for (address, receiver) in &self.receivers {
            **hosts.entry(*address.ip()).or_default() += receiver.counts;
        }
        hosts
    }
}
