//! One transport session: hands each packet to the parts that follow it.

mod plain_run;
mod snapshot;
mod sweep;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use sensor_ebpf::{Kind, Record, SessionKey, flag};

pub use plain_run::PlainRun;

use super::comparison::digest_of;
use super::group_counts::GroupSlot;
use super::icmp::IcmpErrors;
use super::idle::IdleWatch;
use super::liveness::{ExitSign, Liveness};
use super::microbursts::Microbursts;
use super::mirror_gaps::MirrorGaps;
use super::originals::{Lookup, Original, RepairFlag};
use super::pauses::Pauses;
use super::rates::Rates;
use super::recovery::{Periods, Recovery, RepairId, SessionContext};
use super::sequence::Sequence;
use super::topic_refs::TopicRefs;
use super::topics::{Topics, has_no_message};
use super::{Shared, names, profiles};
use crate::inventory::{Capacity, Expectations};
use crate::observation::{Observation, endpoint, peer};
use crate::profile::Profile;
use crate::report::{self, EventKind, ExitEvidence, NcfReason, SourceName, Traffic};
use crate::time::{Span, Time, WallOffset};

/// After one duplicate on a session, the mirror is assumed to duplicate all its packets this long.
const DUPLICATES_EXPECTED_FOR: Duration = Duration::from_secs(10);
const UNKNOWN_GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

/// The fields that every sweep reads come first.
#[repr(C)]
pub struct SessionState {
    pub key: SessionKey,
    /// Its place in its table.
    slot: u32,
    group: GroupSlot,
    /// The shortest and the longest original.
    lengths: (u16, u16),
    has_multicast: bool,
    changed: bool,
    /// The config that its profiles were looked up in. None if its topics have got names since.
    config_number: Option<u32>,
    profile: Arc<Profile>,
    idle: Option<Box<IdleWatch>>,
    icmp: IcmpErrors,
    /// Originals that the kernel counted but could not hand up.
    missed_originals: u64,
    periods: Periods,
    traffic: Traffic,
    pub sequence: Sequence,
    liveness: Liveness,
    topics: Topics,
    gaps: MirrorGaps,
    rates: Rates,
    pauses: Pauses,
    microbursts: Microbursts,
    recovery: Recovery,
    last_nak: Time,
    last_duplicate: Time,
    pub name: SourceName,
    /// 0 without a tag.
    vlan: u16,
    fragmented: u64,
    first_fragment_frame: u64,
    fragment_times: Option<Span>,
    /// When the source was last found silent or exited.
    found_absent: Time,
    exit_taken_back: Option<Time>,
    names: Arc<report::Names>,
    expectations: Expectations,
    capacity: Capacity,
    /// The latest report, and the clock that its times are by.
    report: Option<(Arc<report::Session>, WallOffset)>,
}

impl SessionState {
    pub fn new(key: SessionKey, slot: u32, began: Time, shared: &mut Shared) -> Self {
        let endpoint = endpoint(key);
        let (name, topics) =
            (SourceName { endpoint, id: key.id, group: UNKNOWN_GROUP }, Topics::default());
        Self {
            key,
            slot,
            group: GroupSlot::default(),
            lengths: (u16::MAX, 0),
            has_multicast: false,
            changed: true,
            config_number: None,
            profile: profiles::look_up(&name, &topics, None, shared),
            idle: None,
            icmp: IcmpErrors::default(),
            missed_originals: 0,
            periods: Periods::default(),
            traffic: Traffic::default(),
            sequence: Sequence::new(),
            liveness: Liveness::new(began),
            names: names::of_source(&name, &topics, shared),
            topics,
            gaps: MirrorGaps::default(),
            rates: Rates::new(began),
            pauses: Pauses::default(),
            microbursts: Microbursts::default(),
            capacity: Capacity::default(),
            recovery: Recovery::default(),
            last_nak: began,
            last_duplicate: Time::default(),
            name,
            vlan: 0,
            fragmented: 0,
            first_fragment_frame: 0,
            fragment_times: None,
            found_absent: began,
            exit_taken_back: None,
            expectations: Expectations::default(),
            report: None,
        }
    }

    /// Sets the session's multicast group, unless that is already known.
    #[cold]
    pub fn join(&mut self, group: SocketAddrV4, shared: &mut Shared) {
        if self.name.group == UNKNOWN_GROUP && group != UNKNOWN_GROUP {
            (self.name.group, self.group, self.changed) = (group, shared.groups.join(group), true);
            self.config_number = None;
        }
    }

    pub fn name_topic(&mut self, at: Time, index: u32, name: &str, shared: &mut Shared) {
        if self.topics.name(at, index, name, &self.name, shared) {
            self.changed = true;
            self.config_number = None;
        }
    }

    pub fn has_exited(&self) -> bool {
        self.liveness.has_exited()
    }

    /// Prefetches what a NAK, an answer or a verdict reads through a pointer.
    #[inline]
    pub fn prefetch_recovery(&self) {
        self.recovery.prefetch();
        self.periods.prefetch();
    }

    /// Prefetches the repair that the packet is about, or the first that it lists, and returns it.
    #[inline(always)]
    pub fn prefetch_repair(&self, packet: &Observation<'_>, shared: &Shared) -> Option<RepairId> {
        let Record { sqn, .. } = *packet.record;
        let sqn = match packet.record.kind() {
            Kind::Retransmission => sqn,
            Kind::Nak => {
                self.recovery.receivers.prefetch_at(peer(packet.record));
                packet.listed().next()?
            }
            _ => packet.listed().next()?,
        };
        let repair = self.recovery.repair(self.sequence.widen(sqn))?;
        shared.losses.repairs.prefetch(repair);
        Some(repair)
    }

    #[inline(always)]
    pub fn observe(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        self.changed = true;
        match observation.record.kind() {
            Kind::Original => self.original(observation, shared),
            kind => self.observe_other(kind, observation, shared),
        }
    }

    #[inline(always)]
    fn original(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        if !self.sequence.is_next(observation.record.sqn) {
            return self.original_out_of_order(observation, shared);
        }
        let original = self.count_original(observation, shared);
        self.sequence.next_original(&mut shared.originals, original);
        self.move_trail(observation, shared);
    }

    #[inline(never)]
    fn original_out_of_order(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        let sqn = self.sequence.widen(observation.record.sqn);
        if self.sequence.is_duplicate(&shared.originals, sqn) {
            return self.count_duplicate(observation.at, shared);
        }
        if self.sequence.look_up(&shared.originals, sqn) == Lookup::Unseen {
            self.gaps.came_late(sqn);
        }
        let original = self.count_original(observation, shared);
        if self.sequence.original(&mut shared.originals, sqn, original) {
            self.move_trail(observation, shared);
        }
    }

    fn count_duplicate(&mut self, at: Time, shared: &mut Shared) {
        shared.health.counts.duplicates += 1;
        self.last_duplicate = at;
    }

    /// Returns the entry for the store of originals.
    #[inline(always)]
    fn count_original(&mut self, observation: &Observation<'_>, shared: &mut Shared) -> Original {
        let Observation { at, record, .. } = *observation;
        self.count_from_source(Kind::Original, observation, shared);
        self.lengths =
            (self.lengths.0.min(record.payload_len), self.lengths.1.max(record.payload_len));
        if record.flags & flag::FRAGMENTED != 0 {
            self.fragmented(at, observation.frame);
        }
        let mut topic_refs = self.topics.count_messages(observation, &self.name, shared);
        if topic_refs == TopicRefs::default() && has_no_message(observation) {
            topic_refs = TopicRefs::NO_MESSAGE;
            self.liveness.control_message();
        }
        self.liveness.original();
        Original { at, len: record.payload_len, digest: digest_of(observation, shared), topic_refs }
    }

    #[cold]
    fn fragmented(&mut self, at: Time, frame: u64) {
        Span::at(at).add_to(&mut self.fragment_times);
        if self.fragmented == 0 {
            self.first_fragment_frame = frame;
        }
        self.fragmented += 1;
    }

    #[inline(never)]
    fn observe_other(&mut self, kind: Kind, observation: &Observation<'_>, shared: &mut Shared) {
        let Observation { at, frame, record, .. } = *observation;
        let timers = &self.profile.timers;
        let any_id_within = || match kind {
            Kind::Nak => timers.nak_backoff_interval / 4,
            Kind::SessionMessage => timers.sm_minimum_interval / 4,
            // Two receivers can get equal answers at the same moment, so the IP id must match too.
            _ if self.last_duplicate + DUPLICATES_EXPECTED_FOR < at => Duration::ZERO,
            _ => Duration::MAX,
        };
        if shared.duplicates.is_duplicate(observation, any_id_within) {
            return self.count_duplicate(at, shared);
        }
        let (entries, listed) = (u64::from(record.entries), observation.listed());
        match kind {
            Kind::Retransmission => {
                self.note_repairs([record.sqn], RepairFlag::Resent, shared);
                self.count_from_source(kind, observation, shared);
                self.with_recovery(at, frame, shared, |recovery, ctx, periods| {
                    recovery.retransmission(ctx, periods.at(at), observation)
                });
                self.move_trail(observation, shared);
            }
            Kind::SessionMessage => {
                self.count_from_source(kind, observation, shared);
                self.liveness.session_message(&self.profile.timers);
                if self.sequence.session_message(&mut shared.originals, record.sqn, at) {
                    self.move_trail(observation, shared);
                }
            }
            Kind::Ncf => {
                let reason = NcfReason::from_code(record.reason);
                self.count_from_source(kind, observation, shared);
                self.traffic.ncf_entries[reason as usize] += entries;
                self.with_recovery(at, frame, shared, |recovery, ctx, periods| {
                    recovery.ncf(ctx, periods.at(at), reason, entries, listed)
                });
                self.move_trail(observation, shared);
            }
            Kind::Nak => {
                self.count(kind, record, shared);
                self.traffic.nak_entries += entries;
                self.last_nak = at;
                self.note_repairs(observation.listed(), RepairFlag::Naked, shared);
                observation.listed().take(1).for_each(|sqn| self.sequence.follow_nak(sqn));
                self.with_recovery(at, frame, shared, |recovery, ctx, periods| {
                    recovery.nak(ctx, periods.at(at), peer(record), entries, listed)
                });
            }
            Kind::Unreachable => {
                let config = &shared.config.engine;
                self.icmp.review(self.liveness.last_heard(), config);
                if self.icmp.add(observation, config) {
                    let sign = ExitSign { evidence: ExitEvidence::Icmp, at, frame };
                    self.liveness.suspect_exit(sign, config.answer_grace);
                }
            }
            Kind::Suspect => shared.health.counts.malformed += 1,
            _ => {}
        }
    }

    fn note_repairs(
        &mut self,
        sqns: impl IntoIterator<Item = u32>,
        repair: RepairFlag,
        shared: &mut Shared,
    ) {
        if shared.keeps_digests {
            sqns.into_iter()
                .for_each(|sqn| self.sequence.note_repair(&mut shared.originals, sqn, repair));
        }
    }

    #[inline(always)]
    fn count(&mut self, kind: Kind, record: &Record, shared: &mut Shared) {
        shared.health.counts.lbtrm_frames += 1;
        self.traffic.packets[kind as usize] += 1;
        self.traffic.bytes[kind as usize] += u64::from(record.payload_len);
    }

    #[inline(always)]
    fn count_from_source(
        &mut self,
        kind: Kind,
        observation: &Observation<'_>,
        shared: &mut Shared,
    ) {
        let Observation { at, record, .. } = *observation;
        if !self.has_multicast {
            (self.has_multicast, self.vlan) = (true, record.vlan);
            self.join(peer(record), shared);
        }
        self.count(kind, record, shared);
        shared.groups.count(self.group, at, record.payload_len);
        self.hear(at, shared);
    }

    #[inline(always)]
    fn hear(&mut self, at: Time, shared: &mut Shared) {
        if self.liveness.heard(at) {
            self.come_back(at, shared);
        }
    }

    #[cold]
    fn come_back(&mut self, at: Time, shared: &mut Shared) {
        let had_exited = self.liveness.come_back();
        shared.record(at, EventKind::SourceBack, &self.name, || {
            let correction = if had_exited { ": it had not exited" } else { "" };
            format!("Source {} is heard again{correction}", self.name.endpoint)
        });
        if had_exited {
            self.exit_taken_back = Some(at);
            self.with_recovery(at, 0, shared, |recovery, ctx, _| recovery.take_back_exit(ctx));
        }
    }

    #[inline(always)]
    fn move_trail(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        self.sequence.move_trail(observation.record.trail);
        let trail = self.sequence.trail();
        if trail > self.recovery.oldest_unanswered() {
            self.decide_below(observation.at, trail, shared);
        }
    }

    #[cold]
    fn decide_below(&mut self, now: Time, sqn: u64, shared: &mut Shared) {
        self.with_recovery(now, 0, shared, |recovery, ctx, _| recovery.decide_below(ctx, sqn));
    }

    fn unseen(&self) -> u64 {
        self.sequence.unseen.saturating_sub(self.missed_originals)
    }

    #[inline(always)]
    fn with_recovery<T>(
        &mut self,
        now: Time,
        frame: u64,
        shared: &mut Shared,
        step: impl FnOnce(&mut Recovery, &mut SessionContext<'_>, &mut Periods) -> T,
    ) -> T {
        let Self { slot, ref name, ref sequence, ref topics, ref liveness, ref profile, .. } =
            *self;
        let (gaps, names) = (&mut self.gaps, &self.names);
        let mut ctx = SessionContext {
            now,
            frame,
            slot,
            name,
            names,
            sequence,
            topics,
            liveness,
            gaps,
            profile,
            shared,
        };
        step(&mut self.recovery, &mut ctx, &mut self.periods)
    }

    /// Adds packets that the kernel counted but could not pass to the sensor.
    pub fn missed(&mut self, at: Time, traffic: &Traffic, shared: &mut Shared) {
        self.changed = true;
        self.traffic += traffic;
        let all: u64 = traffic.packets.iter().sum();
        shared.health.counts.lbtrm_frames += all;
        self.missed_originals += traffic.packets[Kind::Original as usize];
        // The counters are read with a delay, so they cannot disprove an exit by restart.
        let is_replaced = self.liveness.is_replaced(shared.config.engine.answer_grace);
        if all > traffic.packets[Kind::Nak as usize] && !is_replaced {
            self.hear(at, shared);
        }
    }

    /// How many topics, receivers, pending losses and remembered entries it holds.
    pub fn quota_use(&self, shared: &Shared) -> [usize; 4] {
        let [receivers, pending, remembered] = self.recovery.quota_use(&shared.losses);
        [self.topics.len(), receivers, pending, remembered]
    }

    pub fn release(&mut self, shared: &mut Shared) {
        shared.quotas.sessions.release(1);
        shared.quotas.topics.release(self.topics.len());
        shared.groups.leave(self.name.group);
        self.recovery.release(shared);
    }
}
