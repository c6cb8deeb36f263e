//! What is wrong with each session, the evidence, and what to change.

mod capacity;
mod exit;
mod feeds;
mod limit;
mod loss_location;
mod overload;
mod periods;
mod plant;
mod remedy;
mod session_layout;
mod timers;
mod unrecovered;

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use remedy::Remedy;

use super::pairs::Pairs;
use crate::config::CoreConfig;
use crate::inventory::Subject;
use crate::profile::Profile;
use crate::report::{
    Finding, FindingCode, NamedLoss, Names, Receiver, Report, Session, Severity, Sighting,
    TimerRanges,
};
use crate::time::{Span, WallTime};

/// At most this many receivers of one session get a finding of the same kind.
const MAX_RECEIVERS: usize = 10;

/// What a finding may look at: one session, its report and the config.
struct FindingContext<'a> {
    session: &'a Session,
    /// The source's address and port, with its name from the inventory.
    source: String,
    config: &'a CoreConfig,
    report: &'a Report,
    /// What each of the session's periods shows.
    all_sightings: Vec<Sighting>,
    ranges: LazyCell<TimerRanges, Box<dyn FnOnce() -> TimerRanges + 'a>>,
}

/// A finding and its weight, which orders findings of the same severity and kind.
struct RankedFinding(Finding, u64);

struct FindingText<'a> {
    summary: String,
    evidence: String,
    remedy: Remedy<'a>,
}

/// What a finding about no single session may look at.
struct PlantContext<'a> {
    config: &'a CoreConfig,
    report: &'a Report,
    profile: &'a Profile,
}

impl PlantContext<'_> {
    /// `seen` is when the cause was on the wire.
    fn finding(
        &self,
        code: FindingCode,
        severity: Severity,
        weight: u64,
        seen: Option<Span<WallTime>>,
        text: FindingText<'_>,
    ) -> RankedFinding {
        let finding = Finding {
            code,
            severity,
            source: None,
            receiver: None,
            source_inventory: Arc::default(),
            receiver_inventory: Arc::default(),
            first_seen: seen.map(|seen| seen.first),
            last_seen: seen.map(|seen| seen.last),
            active: seen.is_some_and(|seen| super::is_active(seen, self.report, self.config)),
            summary: text.summary,
            evidence: text.evidence,
            losses: Vec::new(),
            remedy: text.remedy.into_text(),
        };
        RankedFinding(finding, weight)
    }

    fn host_names(&self, host: Ipv4Addr) -> Arc<Names> {
        Arc::new(Names::of(&Subject::host(host), &self.config.inventory))
    }

    fn remedy(&self) -> Remedy<'_> {
        Remedy::new(self.profile)
    }
}

impl FindingContext<'_> {
    fn plant(&self) -> PlantContext<'_> {
        PlantContext { config: self.config, report: self.report, profile: self.profile() }
    }

    fn finding(
        &self,
        code: FindingCode,
        severity: Severity,
        weight: u64,
        seen: impl Into<Option<Span<WallTime>>>,
        text: FindingText<'_>,
    ) -> RankedFinding {
        let mut found = self.plant().finding(code, severity, weight, seen.into(), text);
        (found.0.source, found.0.source_inventory) =
            (Some(self.session.source), Arc::clone(&self.session.inventory));
        found
    }

    /// The wall times that hold all of `spans`.
    fn during(&self, spans: impl IntoIterator<Item = Span>) -> Option<Span<WallTime>> {
        Span::covering(spans).map(|span| self.report.clock.wall_span(span))
    }

    /// For a cause that lasts as long as the source sends, such as a setting.
    fn lifetime(&self) -> Span<WallTime> {
        let Session { first_packet, last_packet, .. } = *self.session;
        Span::between(first_packet, last_packet.unwrap_or(first_packet))
    }

    fn host_names(&self, host: Ipv4Addr) -> Arc<Names> {
        self.plant().host_names(host)
    }

    fn profile(&self) -> &Profile {
        &self.session.evidence.profile
    }

    fn remedy(&self) -> Remedy<'_> {
        Remedy::new(self.profile())
    }

    /// The NAK generation interval: the configured one, or the nearest that fits the wire.
    fn generation(&self) -> Duration {
        let configured = self.profile().timers.nak_generation_interval;
        let on_wire = self.ranges.nak_generation_interval.as_ref();
        on_wire.map_or(configured, |range| range.nearest(configured))
    }

    /// The shortest that a receiver's NAK generation interval may be, in milliseconds.
    fn shortest_generation(&self) -> u64 {
        let configured = self.profile().values("transport_lbtrm_nak_generation_interval").first();
        let on_wire = self.ranges.nak_generation_interval.as_ref().filter(|it| it.max.is_some());
        let on_wire = on_wire.map(|range| (range.min * 1e3) as u64);
        configured.copied().or(on_wire).unwrap_or(u64::MAX).min(millis(self.generation()))
    }

    /// A sentence on how the application may still get lost messages. Usually empty.
    fn other_recovery(&self) -> String {
        self.profile().other_recovery_note().map(|note| format!(" {note}.")).unwrap_or_default()
    }

    /// The UDP payload of an average original.
    fn datagram_bytes(&self) -> u64 {
        self.session.tally.traffic.bytes[0] / self.session.data.originals.max(1)
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

impl RankedFinding {
    /// Lists the sequence numbers that the evidence names.
    fn naming(mut self, sqns: impl IntoIterator<Item = u32>, receiver: Option<&Receiver>) -> Self {
        let receiver = receiver.map(|it| it.address);
        self.0.losses.extend(sqns.into_iter().map(|sqn| NamedLoss { sqn, receiver }));
        self.0.losses.dedup();
        self
    }

    fn about(self, receiver: &Receiver) -> Self {
        self.about_address(receiver.address, Arc::clone(&receiver.inventory))
    }

    /// `address` is a host, with or without a receiver's port.
    fn about_address(mut self, address: impl ToString, names: Arc<Names>) -> Self {
        (self.0.receiver, self.0.receiver_inventory) = (Some(address.to_string()), names);
        self
    }

    /// Findings of one kind are listed by this key.
    fn rank(&self) -> Reverse<(Severity, bool, u64)> {
        Reverse((self.0.severity, self.0.active, self.1))
    }
}

/// Takes one finding for each receiver of a session, and keeps the first `MAX_RECEIVERS` by rank.
fn worst_receivers(found: impl Iterator<Item = RankedFinding>) -> Vec<RankedFinding> {
    let mut found = Vec::from_iter(found);
    found.sort_by_key(RankedFinding::rank);
    found.truncate(MAX_RECEIVERS);
    found
}

pub fn fill_in(report: &mut Report, config: &CoreConfig) {
    let (mut found, pairs) = (Vec::<RankedFinding>::new(), Pairs::new(report, &config.inventory));
    let (mut dropped, mut room) = (0, config.limits.findings);
    for session in &report.sessions {
        let ranges = LazyCell::new(Box::new(|| session.timers.ranges()) as Box<dyn FnOnce() -> _>);
        let source = session.named();
        let periods = session.evidence.periods.iter();
        let all_sightings =
            periods.flat_map(|it| it.sightings(config.alerts.notable_loss_ratio)).collect();
        let ctx = FindingContext { session, source, all_sightings, config, report, ranges };
        let first = found.len();
        found.extend(exit::before_recovery(&ctx));
        found.extend(feeds::feed_stale(&ctx, &pairs));
        found.extend(exit::stranded_messages(&ctx));
        found.extend(unrecovered::unrecovered_loss(&ctx));
        found.extend(unrecovered::naks_rejected(&ctx));
        found.extend(unrecovered::burst_loss(&ctx));
        found.extend(timers::window_too_small(&ctx));
        found.extend(ctx.in_worst_periods(timers::backoff_below_ignore_interval));
        found.extend(timers::um_config_mismatch(&ctx));
        found.extend(overload::nak_storm(&ctx));
        found.extend(overload::slow_receivers(&ctx));
        found.extend(ctx.in_worst_periods(overload::retransmit_rate_limited));
        found.extend(ctx.in_worst_periods(loss_location::upstream));
        found.extend(ctx.in_worst_periods(loss_location::receiver_side));
        found.extend(session_layout::topics_share_session(&ctx));
        found.extend(session_layout::ip_fragmentation(&ctx));
        found.extend(capacity::of_source(&ctx));
        found.extend(capacity::microburst_loss(&ctx));
        found.extend(capacity::rate_limiter_saturated(&ctx));
        found[first..].iter_mut().for_each(|it| feeds::add_other_legs(&mut it.0, session, &pairs));
        // The texts of all findings would take a kilobyte for each session.
        if found.len() > room {
            dropped += drop_surplus(&mut found, config.limits.findings);
            room = room.max(2 * found.len());
        }
    }
    // The sensor does not know which UM config a context without a session loads.
    let ctx = PlantContext { config, report, profile: &Profile::default() };
    found.extend(report.map.faults.iter().map(|fault| plant::of_fault(&ctx, fault)));
    found.extend(plant::mac_aliasing(&ctx));
    found.extend(capacity::of_groups_and_hosts(&ctx));
    let all = dropped + found.len();
    sort(&mut found);
    let (found, limit) = (Vec::from_iter(found.into_iter().map(|it| it.0)), config.limits.findings);
    report.findings = if all <= limit { found } else { limit::apply(found, limit) };
    report.findings_omitted = (all - report.findings.len()) as u64;
}

/// Sorts into the order of the report. Equal findings keep the order of their sessions.
fn sort(found: &mut [RankedFinding]) {
    found.sort_by_key(|it| (Reverse(it.0.severity), it.0.code, it.rank()));
}

/// Drops the findings that the limit will surely leave out. Returns how many.
fn drop_surplus(found: &mut Vec<RankedFinding>, limit: usize) -> usize {
    sort(found);
    let (before, mut kind, mut of_kind) = (found.len(), None, 0);
    found.retain(|RankedFinding(it, _)| {
        let is_same = kind.replace((it.severity, it.code)) == Some((it.severity, it.code));
        of_kind = if is_same { of_kind + 1 } else { 1 };
        of_kind <= limit::max_of_a_kind(limit)
    });
    before - found.len()
}
