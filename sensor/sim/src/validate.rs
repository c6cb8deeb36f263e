//! Rejects scenarios that parse but cannot run.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

use super::clock::{Interval, micros, millis, secs};
use super::packing::Packing;
use super::scenario::{Loss, Period, Receivers, Scenario, Sources, Subscribers};

const MAX_IN_GROUP: u32 = 1_000_000;
const MAX_SUBSCRIPTIONS: u64 = 5_000_000;

impl Scenario {
    pub fn validate(&self) -> Result<()> {
        ensure!(self.duration <= secs(365 * 86_400), "duration must be at most 365 days");
        losses(&self.mirror.loss).context("mirror.loss")?;
        let mut reorder = self.mirror.reorder.iter();
        reorder.try_for_each(|it| within("mirror.reorder.rate", it.rate, 0.0..=1.0))?;
        for (nth, sources) in self.sources.iter().enumerate() {
            sources.validate().with_context(|| format!("sources[{nth}]"))?;
        }
        for (nth, subscribers) in self.subscribers.iter().enumerate() {
            subscribers.validate().with_context(|| format!("subscribers[{nth}]"))?;
        }
        for querier in &self.queriers {
            within(
                "a querier's interval in seconds",
                querier.interval.0.as_secs_f64(),
                1.0..=127.0,
            )?;
            period(&querier.during).context("queriers")?;
        }
        let mut subscriptions = 0;
        for (nth, receivers) in self.receivers.iter().enumerate() {
            receivers.validate(&self.sources).with_context(|| format!("receivers[{nth}]"))?;
            let taken = self.sources.iter().filter(|sources| receivers.subscribe_to(sources));
            subscriptions +=
                u64::from(receivers.count) * taken.map(|s| u64::from(s.count)).sum::<u64>();
        }
        ensure!(
            subscriptions <= MAX_SUBSCRIPTIONS,
            "receivers times their sources make {subscriptions}; use at most {MAX_SUBSCRIPTIONS}"
        );

        let sources =
            self.sources.iter().flat_map(|s| (0..s.count).map(|nth| (s.vlan, s.address(nth, 0))));
        let runs =
            self.receivers.iter().flat_map(|r| (0..r.run_times().len()).map(move |run| (r, run)));
        let receivers =
            runs.flat_map(|(r, run)| (0..r.count).map(move |nth| (None, r.address(nth, run))));
        let mut used = HashSet::new();
        for (vlan, address) in sources.chain(receivers) {
            ensure!(!address.ip().is_multicast(), "{address} is multicast; change first_host");
            ensure!(
                used.insert((vlan, address)),
                "{address} is used twice; give each group its own first_host or first_port"
            );
        }
        Ok(())
    }
}

impl Sources {
    fn validate(&self) -> Result<()> {
        ensure!(
            self.name.len() <= 200 && !self.name.contains('\0'),
            "name must be at most 200 bytes, with no NUL"
        );
        addressing(self.count, self.per_host, self.hosts_per_subnet, self.first_port)?;
        within("groups", self.groups, 1..=u16::MAX)?;
        let groups = [self.group(0), self.group(u32::from(self.groups) - 1)];
        ensure!(
            groups.iter().all(|group| group.ip().is_multicast()),
            "first_group and the groups after it must be multicast"
        );
        rate("rate", self.rate)?;
        within("batch", self.batch, 1..=u16::MAX)?;
        within("topics", self.topics, 1..=u16::MAX)?;
        within("datagram_max_size", self.datagram_max_size, 500..=65_507)?;
        within("mtu", self.mtu, 576..=u16::MAX)?;
        ensure!(
            Packing::new(self).datagram_bytes(0) <= self.datagram_max_size.into(),
            "a batch of {} messages of {} bytes does not fit datagram_max_size; lower batch",
            self.batch,
            self.message_bytes
        );
        positive("rate_interval", self.rate_interval)?;
        positive("sm_minimum_interval", self.sm_minimum_interval)?;
        ensure!(
            self.sm_minimum_interval <= self.sm_maximum_interval,
            "sm_maximum_interval must be at least sm_minimum_interval"
        );
        self.send_for.map_or(Ok(()), |span| positive("send_for", span))?;
        ensure!(
            self.linger.is_none() || self.send_for.is_some(),
            "linger needs send_for, which says when the source stops sending"
        );
        ensure!(
            self.restart.is_none() || self.linger.is_some(),
            "restart needs linger, which says when the source exits"
        );
        if let Some(bursts) = &self.bursts {
            rate("bursts.rate", bursts.rate)?;
            period(&bursts.during).context("bursts")?;
        }
        self.cut_off.iter().try_for_each(period).context("cut_off")?;
        self.pruned.iter().try_for_each(period).context("pruned")?;
        self.idle.iter().try_for_each(period).context("idle")?;
        self.pause.iter().try_for_each(period).context("pause")?;
        self.vlan.map_or(Ok(()), |vlan| within("vlan", vlan, 1..=4094))?;
        self.tsni.iter().try_for_each(|tsni| positive("tsni.interval", tsni.interval))?;
        for firewall in &self.firewall {
            within("firewall.code", firewall.code, 0..=15)?;
            period(&firewall.during).context("firewall")?;
        }
        losses(&self.upstream_loss).context("upstream_loss")
    }
}

impl Receivers {
    fn validate(&self, all_sources: &[Sources]) -> Result<()> {
        addressing(self.count, self.per_host, self.hosts_per_subnet, self.first_port)?;
        for name in &self.sources {
            ensure!(
                all_sources.iter().any(|sources| sources.name == *name),
                "no sources have the name {name:?}"
            );
        }
        ensure!(
            self.nak_backoff_interval >= millis(1),
            "nak_backoff_interval must be at least 1ms"
        );
        positive("nak_generation_interval", self.nak_generation_interval)?;
        positive("activity_timeout", self.activity_timeout)?;
        within("nak_loss_before_mirror", self.nak_loss_before_mirror, 0.0..=1.0)?;
        within("nak_loss_after_mirror", self.nak_loss_after_mirror, 0.0..=1.0)?;
        self.capacity.iter().try_for_each(|capacity| rate("capacity.rate", capacity.rate))?;
        self.pause.iter().try_for_each(period).context("pause")?;
        losses(&self.loss).context("loss")?;
        losses(&self.retransmission_loss).context("retransmission_loss")?;
        losses(&self.shared_loss).context("shared_loss")
    }
}

impl Subscribers {
    fn validate(&self) -> Result<()> {
        within("count", self.count, 0..=MAX_IN_GROUP)?;
        within("igmp_version", self.igmp_version, 2..=3)?;
        ensure!(self.first_host.octets()[0] < 224, "first_host must not be multicast");
        ensure!(self.groups.iter().all(|it| it.is_multicast()), "groups must be multicast");
        let is_name = |it: &String| (1..=120).contains(&it.len()) && !it.contains('\0');
        ensure!(
            self.topics.iter().chain(&self.prefixes).all(is_name),
            "a topic or a prefix must have 1 to 120 bytes, with no NUL"
        );
        self.vlan.map_or(Ok(()), |vlan| within("vlan", vlan, 1..=4094))?;
        positive("query_interval", self.query_interval)?;
        self.ignore_queries.iter().try_for_each(period).context("ignore_queries")
    }
}

fn addressing(count: u32, per_host: u16, hosts_per_subnet: u8, first_port: u16) -> Result<()> {
    within("count", count, 0..=MAX_IN_GROUP)?;
    within("per_host", per_host, 1..=u16::MAX)?;
    within("hosts_per_subnet", hosts_per_subnet, 1..=254)?;
    within("first_port", first_port, 1..=u16::MAX)
}

fn losses(losses: &[Loss]) -> Result<()> {
    losses.iter().try_for_each(|loss| {
        within("rate", loss.rate, 0.0..=1.0)?;
        within("burst", loss.burst, 1..=u32::MAX)?;
        loss.during.iter().try_for_each(period)
    })
}

fn period(period: &Period) -> Result<()> {
    period.every.map_or(Ok(()), |every| positive("every", every))
}

fn rate(key: &str, rate: f64) -> Result<()> {
    within(key, rate, 0.001..=100_000_000.0)
}

fn positive(key: &str, duration: Interval) -> Result<()> {
    ensure!(micros(duration) >= 1, "{key} must be at least 1us");
    Ok(())
}

fn within<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    let (min, max) = (range.start(), range.end());
    ensure!(range.contains(&value), "{key} must be from {min} to {max}, not {value}");
    Ok(())
}
