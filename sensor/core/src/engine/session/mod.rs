//! One transport session: hands each packet to the parts that follow it.

mod snapshot;
mod sweep;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use sensor_ebpf::{Kind, Record, SessionKey, flag};

use super::Shared;
use super::cargo::Cargo;
use super::gaps::Gaps;
use super::groups::GroupSlot;
use super::history::{Original, Recall, Repair};
use super::icmp::IcmpErrors;
use super::ledger::digest;
use super::liveness::{Liveness, Proof};
use super::pulse::Pulse;
use super::recovery::{Recovery, Scene};
use super::stream::Stream;
use super::topics::{Topics, has_no_message};
use crate::observation::{Observation, peer};
use crate::prefetch;
use crate::profile::Profile;
use crate::report::{self, EventKind, ExitEvidence, NcfReason, SourceName, Traffic};
use crate::time::Time;

/// After one duplicate on a session, the mirror is assumed to duplicate all its packets this long.
const COPYING: Duration = Duration::from_secs(10);
const UNKNOWN_GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

/// In the order of how often a field is needed. An original needs the first three cache lines.
#[repr(C)]
pub struct Session {
    pub key: SessionKey,
    group: GroupSlot,
    /// The shortest and the longest original.
    lengths: (u16, u16),
    is_placed: bool,
    changed: bool,
    /// Originals and their bytes, which `traffic()` adds to the other counts.
    originals: (u64, u64),
    /// A copy of `Recovery::oldest_unanswered`, which every original is compared with.
    oldest_unanswered: u64,
    liveness: Liveness,
    topics: Topics,
    stream: Stream,
    pub name: SourceName,
    rest: Box<Rest>,
}

/// The fields that an ordinary original does not touch.
#[derive(Default)]
struct Rest {
    /// 0 without a tag.
    vlan: u16,
    traffic: Traffic,
    recovery: Recovery,
    pulse: Pulse,
    gaps: Gaps,
    /// Originals that the kernel counted but could not hand up.
    missed_originals: u64,
    fragmented: u64,
    first_fragment_frame: u64,
    last_nak: Time,
    /// When the source was last found silent or exited.
    found_absent: Time,
    exit_taken_back: Option<Time>,
    icmp: IcmpErrors,
    last_copy: Time,
    profile: Arc<Profile>,
    /// The config or the names of its topics have changed since the profiles were looked up.
    profiles_are_old: bool,
    report: Option<Arc<report::Session>>,
}

impl Session {
    pub fn new(key: SessionKey, began: Time) -> Self {
        let endpoint = SocketAddrV4::new(key.address.into(), key.port);
        Self {
            key,
            name: SourceName { endpoint, id: key.id, group: UNKNOWN_GROUP },
            group: GroupSlot::default(),
            is_placed: false,
            originals: (0, 0),
            lengths: (u16::MAX, 0),
            stream: Stream::new(),
            topics: Topics::default(),
            liveness: Liveness::new(began),
            oldest_unanswered: u64::MAX,
            changed: true,
            rest: Box::new(Rest {
                pulse: Pulse::new(began),
                last_nak: began,
                found_absent: began,
                profiles_are_old: true,
                ..Rest::default()
            }),
        }
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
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
        self.rest.profiles_are_old = true;
    }

    pub fn has_exited(&self) -> bool {
        self.liveness.has_exited()
    }

    /// Prefetches the fields that packets other than originals need.
    #[inline(never)]
    pub fn prefetch_rest(&self) {
        prefetch::whole(self);
        self.liveness.prefetch();
        prefetch::whole(&*self.rest);
    }

    pub fn prefetch_recovery(&self) {
        self.rest.recovery.prefetch();
    }

    #[inline(always)]
    pub fn observe(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        self.changed = true;
        match observation.record.kind() {
            Kind::Original => self.original(observation, shared),
            kind => self.observe_rarer(kind, observation, shared),
        }
    }

    #[inline(always)]
    fn original(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        if !self.stream.is_next(observation.record.sqn) {
            return self.original_out_of_turn(observation, shared);
        }
        let original = self.count_original(observation, shared);
        self.stream.next_original(&mut shared.history, original);
        self.move_trail(observation, shared);
    }

    #[inline(never)]
    fn original_out_of_turn(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        let sqn = self.stream.widen(observation.record.sqn);
        if self.stream.is_copy(&shared.history, sqn) {
            return self.count_copy(observation.at, shared);
        }
        if self.stream.recall(&shared.history, sqn) == Recall::Unseen {
            self.rest.gaps.came_late(sqn);
        }
        let original = self.count_original(observation, shared);
        if self.stream.original(&mut shared.history, sqn, original) {
            self.move_trail(observation, shared);
        }
    }

    fn count_copy(&mut self, at: Time, shared: &mut Shared) {
        shared.sight.duplicates += 1;
        self.rest.last_copy = at;
    }

    /// Returns the entry for the store of originals.
    #[inline(always)]
    fn count_original(&mut self, observation: &Observation<'_>, shared: &mut Shared) -> Original {
        let Observation { at, record, .. } = *observation;
        self.count_from_source(Kind::Original, observation, shared);
        self.lengths =
            (self.lengths.0.min(record.payload_len), self.lengths.1.max(record.payload_len));
        if record.flags & flag::FRAGMENTED != 0 {
            self.fragmented(observation.frame);
        }
        let mut cargo = self.topics.unload(observation, &self.name, shared);
        if cargo == Cargo::default() && has_no_message(observation) {
            cargo = Cargo::NO_MESSAGE;
            self.liveness.control_message();
        }
        self.liveness.original();
        let is_whole = observation.body.len() == observation.body_len;
        let digest = (shared.keeps_ledger && is_whole).then(|| digest(observation.body));
        Original { at, len: record.payload_len, digest, cargo }
    }

    #[cold]
    fn fragmented(&mut self, frame: u64) {
        if self.rest.fragmented == 0 {
            self.rest.first_fragment_frame = frame;
        }
        self.rest.fragmented += 1;
    }

    #[inline(never)]
    fn observe_rarer(&mut self, kind: Kind, observation: &Observation<'_>, shared: &mut Shared) {
        let Observation { at, frame, record, .. } = *observation;
        self.prefetch_recovery();
        let timers = &self.rest.profile.timers;
        let any_id_within = match kind {
            Kind::Nak => timers.nak_backoff_interval / 4,
            Kind::SessionMessage => timers.sm_minimum_interval / 4,
            // Two receivers can get equal answers at the same moment, so the IP id must match too.
            _ if self.rest.last_copy + COPYING < at => Duration::ZERO,
            _ => Duration::MAX,
        };
        if shared.copies.is_copy(observation, any_id_within) {
            return self.count_copy(at, shared);
        }
        let (entries, listed) = (u64::from(record.entries), observation.listed());
        match kind {
            Kind::Retransmission => {
                self.note_repairs([record.sqn], Repair::Resent, shared);
                self.count_from_source(kind, observation, shared);
                self.recover(at, frame, shared, |recovery, scene| {
                    recovery.retransmission(scene, observation)
                });
                self.move_trail(observation, shared);
            }
            Kind::SessionMessage => {
                self.count_from_source(kind, observation, shared);
                self.liveness.session_message(&self.rest.profile.timers);
                if self.stream.session_message(&mut shared.history, record.sqn, at) {
                    self.move_trail(observation, shared);
                }
            }
            Kind::Ncf => {
                let reason = NcfReason::from_code(record.reason);
                self.count_from_source(kind, observation, shared);
                self.rest.traffic.ncf_entries[reason as usize] += entries;
                self.recover(at, frame, shared, |recovery, scene| {
                    recovery.ncf(scene, reason, entries, listed)
                });
                self.move_trail(observation, shared);
            }
            Kind::Nak => {
                self.count(kind, record, shared);
                self.rest.traffic.nak_entries += entries;
                self.rest.last_nak = at;
                self.note_repairs(observation.listed(), Repair::Naked, shared);
                observation.listed().take(1).for_each(|sqn| self.stream.follow_nak(sqn));
                self.recover(at, frame, shared, |recovery, scene| {
                    recovery.nak(scene, peer(record), entries, listed)
                });
            }
            Kind::Unreachable => {
                let config = &shared.config.engine;
                self.rest.icmp.review(self.liveness.last_heard(), config);
                if self.rest.icmp.add(observation, config) {
                    let sign = Proof { evidence: ExitEvidence::Icmp, at, frame };
                    self.liveness.suspect_exit(sign, config.answer_grace);
                }
            }
            Kind::Suspect => shared.sight.malformed += 1,
            _ => {}
        }
    }

    fn note_repairs(
        &mut self,
        sqns: impl IntoIterator<Item = u32>,
        repair: Repair,
        shared: &mut Shared,
    ) {
        if shared.keeps_ledger {
            sqns.into_iter()
                .for_each(|sqn| self.stream.note_repair(&mut shared.history, sqn, repair));
        }
    }

    #[inline(always)]
    fn count(&mut self, kind: Kind, record: &Record, shared: &mut Shared) {
        shared.sight.lbtrm_frames += 1;
        let traffic = &mut self.rest.traffic;
        let (packets, bytes) = match kind {
            Kind::Original => (&mut self.originals.0, &mut self.originals.1),
            _ => (&mut traffic.packets[kind as usize], &mut traffic.bytes[kind as usize]),
        };
        *packets += 1;
        *bytes += u64::from(record.payload_len);
    }

    fn traffic(&self) -> Traffic {
        let mut traffic = self.rest.traffic;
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
        if !self.is_placed {
            (self.is_placed, self.rest.vlan) = (true, record.vlan);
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
            self.rest.exit_taken_back = Some(at);
            self.recover(at, 0, shared, Recovery::take_back_exit);
        }
    }

    #[inline(always)]
    fn move_trail(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        self.stream.move_trail(observation.record.trail);
        let trail = self.stream.trail();
        if trail > self.oldest_unanswered {
            self.decide_below(observation.at, trail, shared);
        }
    }

    #[cold]
    fn decide_below(&mut self, now: Time, sqn: u64, shared: &mut Shared) {
        self.recover(now, 0, shared, |recovery, scene| recovery.decide_below(scene, sqn));
    }

    fn unseen(&self) -> u64 {
        self.stream.unseen().saturating_sub(self.rest.missed_originals)
    }

    fn recover<T>(
        &mut self,
        now: Time,
        frame: u64,
        shared: &mut Shared,
        step: impl FnOnce(&mut Recovery, &mut Scene<'_>) -> T,
    ) -> T {
        let Rest { recovery, gaps, profile, .. } = &mut *self.rest;
        let Self { ref name, ref stream, ref topics, ref liveness, group, .. } = *self;
        let mut scene =
            Scene { now, frame, name, group, stream, topics, liveness, gaps, profile, shared };
        let result = step(recovery, &mut scene);
        self.oldest_unanswered = self.rest.recovery.oldest_unanswered();
        result
    }

    /// Adds packets that the kernel counted but could not pass to the sensor.
    pub fn missed(&mut self, at: Time, traffic: &Traffic, shared: &mut Shared) {
        self.changed = true;
        self.rest.traffic += traffic;
        let all: u64 = traffic.packets.iter().sum();
        shared.sight.lbtrm_frames += all;
        self.rest.missed_originals += traffic.packets[Kind::Original as usize];
        // The counters are read with a delay, so they cannot disprove an exit by restart.
        let is_replaced = self.liveness.is_replaced(shared.config.engine.answer_grace);
        if all > traffic.packets[Kind::Nak as usize] && !is_replaced {
            self.hear(at, shared);
        }
    }

    /// How many topics, receivers, pending losses and remembered entries it holds.
    pub fn quota_use(&mut self) -> [usize; 4] {
        let [receivers, pending, remembered] = self.rest.recovery.quota_use();
        [self.topics.len(), receivers, pending, remembered]
    }

    pub fn release(&mut self, shared: &mut Shared) {
        shared.room.sessions.release(1);
        shared.room.topics.release(self.topics.len());
        shared.groups.leave(self.name.group);
        self.rest.recovery.release(shared);
    }
}
