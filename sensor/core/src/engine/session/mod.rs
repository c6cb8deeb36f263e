//! One transport session: hands each packet to the parts that follow it.

mod snapshot;
mod sweep;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use sensor_ebpf::{Kind, Record, SessionKey, flag};

use super::Shared;
use super::comparison::digest;
use super::group_peaks::GroupSlot;
use super::icmp::IcmpErrors;
use super::idle::IdleWatch;
use super::liveness::{ExitSign, Liveness};
use super::mirror_gaps::MirrorGaps;
use super::originals::{Lookup, Original, RepairFlag};
use super::rates::Rates;
use super::recovery::{Recovery, SessionContext};
use super::sequence::Sequence;
use super::topic_refs::TopicRefs;
use super::topics::{Topics, has_no_message};
use crate::inventory::Expectations;
use crate::observation::{Observation, peer};
use crate::prefetch;
use crate::profile::Profile;
use crate::report::{self, EventKind, ExitEvidence, NcfReason, SourceName, Traffic};
use crate::time::{Span, Time};

/// After one duplicate on a session, the mirror is assumed to duplicate all its packets this long.
const DUPLICATES_EXPECTED_FOR: Duration = Duration::from_secs(10);
const UNKNOWN_GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

/// In the order of how often a field is needed. An original needs the first three cache lines.
#[repr(C)]
pub struct SessionState {
    pub key: SessionKey,
    group: GroupSlot,
    /// The shortest and the longest original.
    lengths: (u16, u16),
    has_multicast: bool,
    changed: bool,
    /// Originals and their bytes, which `traffic()` adds to the other counts.
    originals: (u64, u64),
    /// A copy of `Recovery::oldest_unanswered`, which every original is compared with.
    oldest_unanswered: u64,
    liveness: Liveness,
    topics: Topics,
    pub sequence: Sequence,
    pub name: SourceName,
    cold: Box<ColdSession>,
}

/// The fields that an ordinary original does not touch.
#[derive(Default)]
struct ColdSession {
    /// 0 without a tag.
    vlan: u16,
    traffic: Traffic,
    recovery: Recovery,
    rates: Rates,
    gaps: MirrorGaps,
    /// Originals that the kernel counted but could not hand up.
    missed_originals: u64,
    fragmented: u64,
    first_fragment_frame: u64,
    fragment_times: Option<Span>,
    last_nak: Time,
    /// When the source was last found silent or exited.
    found_absent: Time,
    exit_taken_back: Option<Time>,
    icmp: IcmpErrors,
    last_duplicate: Time,
    profile: Arc<Profile>,
    names: Arc<report::Names>,
    expectations: Expectations,
    idle: Option<Box<IdleWatch>>,
    /// The config or the names of its topics have changed since the profiles were looked up.
    profiles_are_old: bool,
    report: Option<Arc<report::Session>>,
}

impl SessionState {
    pub fn new(key: SessionKey, began: Time) -> Self {
        let endpoint = SocketAddrV4::new(key.address.into(), key.port);
        Self {
            key,
            name: SourceName { endpoint, id: key.id, group: UNKNOWN_GROUP },
            group: GroupSlot::default(),
            has_multicast: false,
            originals: (0, 0),
            lengths: (u16::MAX, 0),
            sequence: Sequence::new(),
            topics: Topics::default(),
            liveness: Liveness::new(began),
            oldest_unanswered: u64::MAX,
            changed: true,
            cold: Box::new(ColdSession {
                rates: Rates::new(began),
                last_nak: began,
                found_absent: began,
                profiles_are_old: true,
                ..ColdSession::default()
            }),
        }
    }

    /// Sets the session's multicast group, unless that is already known.
    #[cold]
    pub fn join(&mut self, group: SocketAddrV4, shared: &mut Shared) {
        if self.name.group == UNKNOWN_GROUP && group != UNKNOWN_GROUP {
            (self.name.group, self.group, self.changed) = (group, shared.groups.join(group), true);
            self.outdate_profiles();
        }
    }

    pub fn name_topic(&mut self, at: Time, index: u32, name: &str, shared: &mut Shared) {
        if self.topics.name(at, index, name, &self.name, shared) {
            self.changed = true;
            self.outdate_profiles();
        }
    }

    pub fn outdate_profiles(&mut self) {
        self.cold.profiles_are_old = true;
    }

    pub fn has_exited(&self) -> bool {
        self.liveness.has_exited()
    }

    /// Prefetches the fields that packets other than originals need.
    #[inline(never)]
    pub fn prefetch_cold(&self) {
        prefetch::whole(self);
        self.liveness.prefetch();
        prefetch::whole(&*self.cold);
    }

    pub fn prefetch_recovery(&self) {
        self.cold.recovery.prefetch();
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
            self.cold.gaps.came_late(sqn);
        }
        let original = self.count_original(observation, shared);
        if self.sequence.original(&mut shared.originals, sqn, original) {
            self.move_trail(observation, shared);
        }
    }

    fn count_duplicate(&mut self, at: Time, shared: &mut Shared) {
        shared.health.duplicates += 1;
        self.cold.last_duplicate = at;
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
        let is_whole = observation.body.len() == observation.body_len;
        let digest = (shared.keeps_digests && is_whole).then(|| digest(observation.body));
        Original { at, len: record.payload_len, digest, topic_refs }
    }

    #[cold]
    fn fragmented(&mut self, at: Time, frame: u64) {
        Span::at(at).add_to(&mut self.cold.fragment_times);
        if self.cold.fragmented == 0 {
            self.cold.first_fragment_frame = frame;
        }
        self.cold.fragmented += 1;
    }

    #[inline(never)]
    fn observe_other(&mut self, kind: Kind, observation: &Observation<'_>, shared: &mut Shared) {
        let Observation { at, frame, record, .. } = *observation;
        self.prefetch_recovery();
        let timers = &self.cold.profile.timers;
        let any_id_within = match kind {
            Kind::Nak => timers.nak_backoff_interval / 4,
            Kind::SessionMessage => timers.sm_minimum_interval / 4,
            // Two receivers can get equal answers at the same moment, so the IP id must match too.
            _ if self.cold.last_duplicate + DUPLICATES_EXPECTED_FOR < at => Duration::ZERO,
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
                self.with_recovery(at, frame, shared, |recovery, ctx| {
                    recovery.retransmission(ctx, observation)
                });
                self.move_trail(observation, shared);
            }
            Kind::SessionMessage => {
                self.count_from_source(kind, observation, shared);
                self.liveness.session_message(&self.cold.profile.timers);
                if self.sequence.session_message(&mut shared.originals, record.sqn, at) {
                    self.move_trail(observation, shared);
                }
            }
            Kind::Ncf => {
                let reason = NcfReason::from_code(record.reason);
                self.count_from_source(kind, observation, shared);
                self.cold.traffic.ncf_entries[reason as usize] += entries;
                self.with_recovery(at, frame, shared, |recovery, ctx| {
                    recovery.ncf(ctx, reason, entries, listed)
                });
                self.move_trail(observation, shared);
            }
            Kind::Nak => {
                self.count(kind, record, shared);
                self.cold.traffic.nak_entries += entries;
                self.cold.last_nak = at;
                self.note_repairs(observation.listed(), RepairFlag::Naked, shared);
                observation.listed().take(1).for_each(|sqn| self.sequence.follow_nak(sqn));
                self.with_recovery(at, frame, shared, |recovery, ctx| {
                    recovery.nak(ctx, peer(record), entries, listed)
                });
            }
            Kind::Unreachable => {
                let config = &shared.config.engine;
                self.cold.icmp.review(self.liveness.last_heard(), config);
                if self.cold.icmp.add(observation, config) {
                    let sign = ExitSign { evidence: ExitEvidence::Icmp, at, frame };
                    self.liveness.suspect_exit(sign, config.answer_grace);
                }
            }
            Kind::Suspect => shared.health.malformed += 1,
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
        shared.health.lbtrm_frames += 1;
        let traffic = &mut self.cold.traffic;
        let (packets, bytes) = match kind {
            Kind::Original => (&mut self.originals.0, &mut self.originals.1),
            _ => (&mut traffic.packets[kind as usize], &mut traffic.bytes[kind as usize]),
        };
        *packets += 1;
        *bytes += u64::from(record.payload_len);
    }

    fn traffic(&self) -> Traffic {
        let mut traffic = self.cold.traffic;
        traffic.packets[Kind::Original as usize] += self.originals.0;
        traffic.bytes[Kind::Original as usize] += self.originals.1;
        traffic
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
            (self.has_multicast, self.cold.vlan) = (true, record.vlan);
            self.join(peer(record), shared);
        }
        self.count(kind, record, shared);
        shared.groups.count(self.group, at);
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
            self.cold.exit_taken_back = Some(at);
            self.with_recovery(at, 0, shared, Recovery::take_back_exit);
        }
    }

    #[inline(always)]
    fn move_trail(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        self.sequence.move_trail(observation.record.trail);
        let trail = self.sequence.trail();
        if trail > self.oldest_unanswered {
            self.decide_below(observation.at, trail, shared);
        }
    }

    #[cold]
    fn decide_below(&mut self, now: Time, sqn: u64, shared: &mut Shared) {
        self.with_recovery(now, 0, shared, |recovery, ctx| recovery.decide_below(ctx, sqn));
    }

    fn unseen(&self) -> u64 {
        self.sequence.unseen.saturating_sub(self.cold.missed_originals)
    }

    fn with_recovery<T>(
        &mut self,
        now: Time,
        frame: u64,
        shared: &mut Shared,
        step: impl FnOnce(&mut Recovery, &mut SessionContext<'_>) -> T,
    ) -> T {
        let ColdSession { recovery, gaps, profile, .. } = &mut *self.cold;
        let Self { ref name, ref sequence, ref topics, ref liveness, group, .. } = *self;
        let mut ctx = SessionContext {
            now,
            frame,
            name,
            group,
            sequence,
            topics,
            liveness,
            gaps,
            profile,
            shared,
        };
        let result = step(recovery, &mut ctx);
        self.oldest_unanswered = self.cold.recovery.oldest_unanswered();
        result
    }

    /// Adds packets that the kernel counted but could not pass to the sensor.
    pub fn missed(&mut self, at: Time, traffic: &Traffic, shared: &mut Shared) {
        self.changed = true;
        self.cold.traffic += traffic;
        let all: u64 = traffic.packets.iter().sum();
        shared.health.lbtrm_frames += all;
        self.cold.missed_originals += traffic.packets[Kind::Original as usize];
        // The counters are read with a delay, so they cannot disprove an exit by restart.
        let is_replaced = self.liveness.is_replaced(shared.config.engine.answer_grace);
        if all > traffic.packets[Kind::Nak as usize] && !is_replaced {
            self.hear(at, shared);
        }
    }

    /// How many topics, receivers, pending losses and remembered entries it holds.
    pub fn quota_use(&mut self) -> [usize; 4] {
        let [receivers, pending, remembered] = self.cold.recovery.quota_use();
        [self.topics.len(), receivers, pending, remembered]
    }

    pub fn release(&mut self, shared: &mut Shared) {
        shared.quotas.sessions.release(1);
        shared.quotas.topics.release(self.topics.len());
        shared.groups.leave(self.name.group);
        self.cold.recovery.release(shared);
    }
}
