//! Holds what spans shards: it orders their sweeps, and merges their replies into one report.

mod capture_report;
mod group_peaks;
mod host_ageing;
mod host_loads;
mod load_meter;
mod one_way_mirror;
mod past;
mod setup;

use std::sync::Arc;
use std::time::Duration;

use capture_report::CaptureReport;
use group_peaks::GroupPeaks;
use host_ageing::HostAgeing;
pub use setup::Setup;

use super::capture_counts::FrameCounts;
use super::map::PlantMap;
use super::orders::{Order, Reply, Reports, Sweep, Swept, Totals};
use super::quotas::Quota;
use super::{SWEEP_INTERVAL, idle, originals, past_log};
use crate::config::CoreConfig;
use crate::inventory::{Capacity, Subject};
use crate::past::{MINUTE, MapRecord, Records};
use crate::report::{Event, EventKind, Group, LossRecord, Report, Retired, Session};
use crate::time::{Nanos, Time};
use crate::words::count;

/// The sweep interval doubles at each of these session counts, as each session costs cache misses.
const SWEEP_SLOWDOWNS: [usize; 2] = [300, 900];

/// The replies to each order must be merged before the next order is made.
pub struct Plant {
    config: CoreConfig,
    is_reconfigured: bool,
    pub(super) keeps_digests: bool,
    /// The time of the latest replies.
    now: Time,
    /// Frames that were counted before they went to a shard.
    pub(super) frames: FrameCounts,
    /// The same, when the last order was made.
    frames_at_order: FrameCounts,
    capture: CaptureReport,
    groups: GroupPeaks,
    map: PlantMap,
    hosts: HostAgeing,
    interval: Duration,
    totals: Totals,
    /// How many blocks of originals each shard held at the last sweep.
    blocks: Vec<u64>,
    mirror_losses: Vec<Time>,
    reports: Vec<Reports>,
    events: Vec<Event>,
    event_quota: Quota,
    loss_records: Vec<LossRecord>,
    ended: Vec<Arc<Session>>,
    past: past::PlantPast,
}

impl Plant {
    /// Takes new timers and thresholds. The limits stay as they are.
    pub fn reconfigure(&mut self, config: &CoreConfig) {
        self.config = CoreConfig { limits: self.config.limits.clone(), ..config.clone() };
        self.capture.warning_hold = config.alerts.hold;
        self.is_reconfigured = true;
    }

    /// The time of the latest replies.
    pub fn now(&self) -> Time {
        self.now
    }

    /// When the sweep after the one at that time is due.
    pub fn sweep_after(&mut self, sweep: Time) -> Time {
        let active = self.totals.active.iter().sum();
        self.interval = SWEEP_INTERVAL * (1 << SWEEP_SLOWDOWNS.partition_point(|&it| it <= active));
        (sweep.rounded_down(self.interval) + self.interval).min(self.minute_start(sweep) + MINUTE)
    }

    /// When the wall clock's minute began. A sweep comes then, so that minutes have exact counts.
    pub(super) fn minute_start(&self, now: Time) -> Time {
        now - Nanos(self.capture.counts.clock.wall(now).0 % Nanos::from(MINUTE).0)
    }

    fn quiet_since(&self) -> Time {
        self.frames.quiet_since().max(self.capture.counts.frames.quiet_since())
    }

    pub(super) fn quiet_from(&self) -> Time {
        self.quiet_since() + self.config.alerts.mirror_quiet
    }

    /// An order that only asks for a reply.
    pub(super) fn order_counts(&mut self, at: Time) -> Order {
        self.frames_at_order = self.frames;
        let config = std::mem::take(&mut self.is_reconfigured).then(|| self.config.clone().into());
        Order { at, config, ..Order::default() }
    }

    pub fn order_reports(&mut self, at: Time) -> Order {
        self.order_counts(at).with_reports()
    }

    pub fn order_sweep(&mut self, at: Time) -> Order {
        let sweep = Sweep {
            interval: self.interval,
            quiet_since: self.quiet_since(),
            totals: self.totals,
            max_blocks: originals::share(self.config.limits.history_datagrams, &self.blocks),
            wants_hosts: self.hosts.wants_list(at),
            present_hosts: self.hosts.take_present(),
            ..Sweep::default()
        };
        let mirror_losses = std::mem::take(&mut self.mirror_losses);
        Order { sweep: Some(sweep), mirror_losses, ..self.order_counts(at) }
    }

    pub(super) fn order_last_sweep(&mut self, at: Time) -> Order {
        let (order, forgets_quiet) = (self.order_sweep(at), self.capture.finish());
        Order { sweep: order.sweep.map(|it| Sweep { is_last: true, forgets_quiet, ..it }), ..order }
    }

    pub(super) fn order_last_checks(&mut self, at: Time) -> Order {
        let mirror_losses = std::mem::take(&mut self.mirror_losses);
        Order { checks_all: true, ends_minute: true, mirror_losses, ..self.order_counts(at) }
    }

    /// Takes every shard's reply to one order, in the order of the shards.
    pub fn merge(&mut self, replies: impl IntoIterator<Item = Reply>) {
        let (events_before, records_before, ended_before) =
            (self.events.len(), self.loss_records.len(), self.ended.len());
        let (mut at, mut swept) = (Time::NEVER, None::<Swept>);
        let mut control = None;
        self.reports.clear();
        self.capture.begin_merge(self.frames_at_order);
        for (shard, mut reply) in replies.into_iter().enumerate() {
            at = at.min(reply.at);
            self.capture.add(&reply.counts, reply.refusals, reply.warnings);
            self.groups.add(shard, reply.groups);
            control.get_or_insert(reply.control);
            self.events.append(&mut reply.events);
            self.loss_records.append(&mut reply.loss_records);
            self.ended.append(&mut reply.ended);
            self.past.add(reply.past, past_log::max_rows(&self.config.limits));
            self.mirror_losses.append(&mut reply.mirror_losses);
            self.reports.extend(reply.reports);
            if let Some(part) = reply.swept {
                self.blocks[shard] = part.blocks;
                swept.get_or_insert_default().add(part);
            }
        }
        self.now = self.now.max(at);
        self.past.end_merge();
        let view = (self.capture.counts.clock, self.capture.blind_until());
        self.map.add(&control.unwrap_or_default(), view, &self.config);
        if swept.is_some()
            && let Some(mut hosts) = self.map.sweep(at, self.capture.is_finished())
        {
            hosts.sort_by_cached_key(|it| {
                self.config.inventory.capacity(&Subject::host(it.0)).link_speed.is_none()
            });
            self.groups.set_memberships(hosts);
        }
        self.groups.find_peaks(self.config.engine.window);
        self.add_peaks_to_bursts(events_before);
        if let Some(swept) = swept {
            self.groups.sweep(at, self.config.engine.window);
            self.capture.sweep(at, swept.was_quiet);
            self.hosts.sweep(swept.receivers_have_gone, swept.hosts);
            self.totals = swept.totals;
        }
        // The order must not depend on the number of shards.
        self.loss_records[records_before..]
            .sort_by_key(|it| (it.source.session_id(), it.sqn, it.receiver));
        self.ended[ended_before..].sort_by_key(|session| session.source.session_id());
        self.mirror_losses.sort_unstable();
        self.mirror_losses.dedup();
        self.ended.truncate(self.config.limits.sessions);
    }

    fn add_peaks_to_bursts(&mut self, from: usize) {
        let bursts = self.events[from..].iter_mut().filter(|it| it.kind == EventKind::LossBurst);
        for event in bursts {
            let Some(group) = event.source.map(|source| source.group) else { continue };
            let peak = count(self.groups.latest_peak(group));
            event.message += &format!(
                "; {group} had just peaked at {peak} packets a second, over a millisecond"
            );
        }
    }

    /// Call after merging the replies to an order for reports.
    pub fn report(&mut self) -> Report {
        let (mut sessions, mut sessions_omitted) = (Vec::new(), 0);
        let mut retired = None::<Arc<Retired>>;
        for mut part in self.reports.drain(..) {
            sessions.append(&mut part.sessions);
            sessions_omitted += part.omitted;
            match &mut retired {
                Some(all) if part.omitted > 0 => *Arc::make_mut(all) += &*part.retired,
                Some(_) => {}
                None => retired = Some(part.retired),
            }
        }
        sessions.sort_by_key(|&(id, _)| id);
        let sessions = Vec::from_iter(sessions.into_iter().map(|(_, session)| session));
        let (since, clock) = (self.now - self.capture.warning_hold, self.capture.counts.clock);
        let mut capture = self.capture.report(since);
        capture.warnings.extend(one_way_mirror::warnings(
            &sessions,
            since,
            capture.unread_header(),
        ));
        capture.warnings.extend(idle::warning(&sessions));
        let mut report = Report {
            capture,
            sessions,
            groups: self.group_list(),
            sessions_omitted,
            retired: retired.unwrap_or_default(),
            recent_minutes: self.past.recent.clone(),
            now: self.now,
            clock,
            ..Report::default()
        };
        self.map.fill_in(&mut report, &self.config, || {
            let capacity = |host| self.config.inventory.capacity(&Subject::host(host));
            self.groups
                .of_hosts()
                .into_iter()
                .map(|(host, it)| (host, it.load(capacity(host), clock)))
                .collect()
        });
        report.capture.warnings.extend(self.map.omissions.warnings(since));
        report
    }

    fn group_list(&self) -> Vec<Group> {
        let clock = self.capture.counts.clock;
        let groups = self.groups.of_groups().map(|(group, reading)| Group {
            group: group.into(),
            peak_packets_per_second: reading.ever[0].0,
            peak_time: Some(clock.wall(reading.ever[0].1)),
            recent_peak_packets_per_second: reading.recent[0],
            load: reading.load(Capacity::default(), clock),
            ..Group::default()
        });
        groups.collect()
    }

    /// Takes up the map from before a restart.
    pub fn restore_map(&mut self, records: Vec<MapRecord>) {
        self.map.restore(records);
    }

    /// The events since the last call, nearly in time order. A daemon must call this regularly.
    pub fn take_events(&mut self) -> Vec<Event> {
        let mut events = std::mem::take(&mut self.events);
        self.event_quota.release_for_others(events.len());
        events.sort_by_key(|event| (event.time, event.source.map(|it| it.session_id())));
        events
    }

    /// The losses that have settled since the last call; after the end, the pending ones too.
    pub fn take_loss_records(&mut self) -> Vec<LossRecord> {
        std::mem::take(&mut self.loss_records)
    }

    /// The stalls, the minutes, the coverage and the changes of the map since the last call.
    pub fn take_past(&mut self) -> Records {
        Records { map: self.map.take_records(self.now), ..std::mem::take(&mut self.past.records) }
    }

    /// The final reports of sessions that have ended since the last call. A session that gets a
    /// late packet is returned again. A daemon must call this regularly.
    pub fn take_ended(&mut self) -> Vec<Arc<Session>> {
        std::mem::take(&mut self.ended)
    }
}

impl Order {
    /// Also asks for the minute that is under way, because no order will follow.
    pub fn ending_minute(self) -> Order {
        Order { ends_minute: true, ..self }
    }

    /// Also asks for the sessions' reports, after any sweep.
    pub fn with_reports(self) -> Order {
        Order { wants_reports: true, ..self }
    }
}

impl Swept {
    fn add(&mut self, part: Swept) {
        let (all, Totals { sessions, active }) = (&mut self.totals, part.totals);
        all.sessions += sessions;
        all.active = std::array::from_fn(|nth| all.active[nth] + active[nth]);
        self.was_quiet |= part.was_quiet;
        self.receivers_have_gone |= part.receivers_have_gone;
        part.hosts.into_iter().for_each(|hosts| self.hosts.get_or_insert_default().extend(hosts));
    }
}
