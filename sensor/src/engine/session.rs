//! One transport session: hands each packet to the parts that follow it.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use sensor_ebpf::{Kind, Record, SessionKey};

use super::Shared;
use super::history::Original;
use super::liveness::Liveness;
use super::recovery::{Recovery, Scene};
use super::stream::{Arrival, Stream};
use crate::capture::Observation;
use crate::config::Config;
use crate::report::{self, DataCounts, LossCounts, LossReason, NakCounts, NcfCounts, NcfReason};
use crate::report::{SourceName, Tally, Traffic};
use crate::time::{Time, WallOffset};

pub const UNKNOWN_GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

fn peer(record: &Record) -> SocketAddrV4 {
    SocketAddrV4::new(record.peer_address.into(), record.peer_port)
}

pub struct Session {
    pub key: SessionKey,
    pub name: SourceName,
    traffic: Traffic,
    stream: Stream,
    pub liveness: Liveness,
    /// A copy of the one figure of `recovery` that every original needs.
    oldest_unanswered: u64,
    recovery: Box<Recovery>,
    /// Originals that the kernel counted but could not hand up.
    missed_originals: u64,
    last_nak: Time,
    /// When the source was last found silent or exited.
    found_absent: Time,
    /// Losses left by earlier exits, which a packet then took back.
    left_earlier: u64,
    changed: bool,
    report: Option<Arc<report::Session>>,
}

impl Session {
    pub fn new(key: SessionKey, began: Time) -> Self {
        let endpoint = SocketAddrV4::new(key.address.into(), key.port);
        Self {
            key,
            name: SourceName { endpoint, id: key.id, group: UNKNOWN_GROUP },
            traffic: Traffic::default(),
            stream: Stream::new(),
            liveness: Liveness::new(began),
            oldest_unanswered: u64::MAX,
            recovery: Box::default(),
            missed_originals: 0,
            last_nak: began,
            found_absent: began,
            left_earlier: 0,
            changed: true,
            report: None,
        }
    }

    #[inline]
    pub fn observe(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        self.changed = true;
        match observation.record.kind() {
            Kind::Original => self.original(observation, shared),
            kind => self.observe_rarer(kind, observation, shared),
        }
    }

    #[inline]
    fn original(&mut self, observation: &Observation<'_>, shared: &mut Shared) {
        let Observation { at, ref record, .. } = *observation;
        let sqn = self.stream.widen(record.sqn);
        let arrival = self.stream.original(&mut shared.history, sqn, Original { at });
        if arrival == Arrival::Copy {
            return shared.sight.duplicates += 1;
        }
        self.count(Kind::Original, record, shared);
        self.liveness.original(at);
        if arrival == Arrival::New {
            self.move_trail(at, record.trail, shared);
        }
    }

    #[inline(never)]
    fn observe_rarer(&mut self, kind: Kind, observation: &Observation<'_>, shared: &mut Shared) {
        let Observation { at, frame, ref record, .. } = *observation;
        if shared.copies.is_copy(observation) {
            return shared.sight.duplicates += 1;
        }
        let entries = u64::from(record.entries);
        match kind {
            Kind::Retransmission => {
                self.liveness.heard(at);
                let sqn = self.stream.widen(record.sqn);
                self.recover(at, shared, |recovery, scene| recovery.retransmission(scene, sqn));
                self.move_trail(at, record.trail, shared);
            }
            Kind::SessionMessage => {
                self.liveness.session_message(at, &shared.config.timers);
                if self.stream.session_message(&mut shared.history, record.sqn, at) {
                    self.move_trail(at, record.trail, shared);
                }
            }
            Kind::Nak => {
                self.traffic.nak_entries += entries;
                self.last_nak = at;
                observation.listed().take(1).for_each(|sqn| self.stream.follow_nak(sqn));
                self.recover(at, shared, |recovery, scene| {
                    let stream = scene.stream;
                    recovery.nak(
                        scene,
                        peer(record),
                        entries,
                        observation.listed().map(|sqn| stream.widen(sqn)),
                    );
                });
            }
            Kind::Ncf => {
                self.traffic.ncf_entries[NcfReason::from_code(record.reason) as usize] += entries;
                self.liveness.heard(at);
                self.recover(at, shared, |recovery, scene| {
                    let stream = scene.stream;
                    recovery.ncf(scene, entries, observation.listed().map(|sqn| stream.widen(sqn)));
                });
                self.move_trail(at, record.trail, shared);
            }
            Kind::Unreachable => return self.liveness.refused(at, frame),
            Kind::Suspect => return shared.sight.malformed += 1,
            Kind::Original | Kind::Resolution | Kind::Other => return,
        }
        self.count(kind, record, shared);
    }

    #[inline]
    fn count(&mut self, kind: Kind, record: &Record, shared: &mut Shared) {
        shared.sight.lbtrm_frames += 1;
        self.traffic.packets[kind as usize] += 1;
        self.traffic.bytes[kind as usize] += u64::from(record.payload_len);
        if self.name.group.port() == 0 && kind != Kind::Nak {
            self.name.group = peer(record);
        }
    }

    #[inline]
    fn move_trail(&mut self, now: Time, trail: u32, shared: &mut Shared) {
        self.stream.move_trail(trail);
        let trail = self.stream.trail();
        if trail > self.oldest_unanswered {
            self.recover(now, shared, |recovery, scene| {
                recovery.abandon_below(scene, trail, LossReason::WindowAdvance)
            });
        }
    }

    fn recover<T>(
        &mut self,
        now: Time,
        shared: &mut Shared,
        step: impl FnOnce(&mut Recovery, &mut Scene<'_>) -> T,
    ) -> T {
        let mut scene = Scene { now, stream: &self.stream, liveness: &self.liveness, shared };
        let result = step(&mut self.recovery, &mut scene);
        self.oldest_unanswered = self.recovery.oldest_unanswered();
        result
    }

    /// Packets that only the kernel's counters saw.
    pub fn missed(&mut self, at: Time, traffic: &Traffic) {
        self.changed = true;
        self.traffic += traffic;
        let count = |kind: Kind| traffic.packets[kind as usize];
        self.missed_originals += count(Kind::Original);
        if count(Kind::Original)
            + count(Kind::Retransmission)
            + count(Kind::SessionMessage)
            + count(Kind::Ncf)
            > 0
        {
            self.liveness.heard(at);
        }
    }

    /// A new session has begun on this one's address and port.
    pub fn restart(&mut self, at: Time, frame: u64, shared: &mut Shared) {
        if self.liveness.restart(at, frame) {
            self.state_changed(at, shared);
        }
    }

    fn state_changed(&mut self, now: Time, shared: &mut Shared) {
        self.changed = true;
        self.found_absent = now;
        self.left_earlier =
            self.recovery.by_host().values().map(|it| it.certain(LossReason::SourceExit)).sum();
        // Where the source cannot be heard, neither can its answers.
        if self.liveness.has_exited() && self.liveness.last_heard().is_some() {
            self.recover(now, shared, |recovery, scene| {
                recovery.abandon_below(scene, u64::MAX, LossReason::SourceExit)
            });
        }
    }

    pub fn sweep(&mut self, now: Time, shared: &mut Shared) {
        if self.liveness.sweep(now, shared.config.engine.answer_grace, shared) {
            self.state_changed(now, shared);
        }
        self.stream.trim(&shared.history);
        self.changed |= self.recover(now, shared, Recovery::sweep);
    }

    pub fn finish(&mut self, now: Time, shared: &mut Shared) {
        self.changed = true;
        if self.liveness.sweep(now, Duration::ZERO, shared) {
            self.state_changed(now, shared);
        }
        self.recover(now, shared, Recovery::finish);
    }

    /// Whether the source has exited, or was never heard and is no longer NAKed.
    pub fn has_ended(&self, now: Time, config: &Config) -> bool {
        self.liveness.has_exited()
            || self.liveness.last_heard().is_none()
                && self.last_nak + config.timers.activity_timeout < now
    }

    /// Whether time alone will change nothing more.
    pub fn is_at_rest(&self, now: Time, config: &Config) -> bool {
        self.has_ended(now, config) && self.recovery.is_at_rest()
    }

    pub fn release(&self, shared: &mut Shared) {
        shared.room.sessions.release(1);
        self.recovery.release(&mut shared.room);
    }

    pub fn forget_report(&mut self) {
        self.changed = true;
        self.recovery.forget_reports();
    }

    pub fn tally(&self) -> Tally {
        Tally {
            traffic: self.traffic,
            recovery: self.recovery.histogram,
            hosts: self.recovery.by_host(),
        }
    }

    pub fn report(&mut self, clock: WallOffset) -> Arc<report::Session> {
        if let Some(report) = self.report.as_ref().filter(|_| !self.changed) {
            return Arc::clone(report);
        }
        self.changed = false;
        let tally = self.tally();
        let mut losses = LossCounts::default();
        tally.hosts.values().for_each(|&of_host| losses += of_host);
        let Traffic { packets, nak_entries, ncf_entries, .. } = self.traffic;
        let count = |kind: Kind| packets[kind as usize];
        let refused = ncf_entries.iter().sum();
        let report = report::Session {
            source: self.name,
            state: self.liveness.state(),
            exit: self
                .liveness
                .exit(losses.certain(LossReason::SourceExit) - self.left_earlier, clock),
            first_packet: clock.wall(self.liveness.began()),
            last_packet: self.liveness.last_heard().map(|at| clock.wall(at)),
            data: DataCounts {
                originals: count(Kind::Original),
                retransmissions: count(Kind::Retransmission),
                unseen: self.stream.unseen().saturating_sub(self.missed_originals),
            },
            session_messages: count(Kind::SessionMessage),
            naks: NakCounts { packets: count(Kind::Nak), sequence_numbers: nak_entries },
            ncfs: NcfCounts {
                packets: count(Kind::Ncf),
                sequence_numbers: refused,
                by_reason: ncf_entries,
            },
            ncf_ratio: (nak_entries > 0).then(|| refused as f64 / nak_entries as f64),
            losses,
            recovery_seconds: self.recovery.latency.summary(),
            receivers: self.recovery.reports(self.stream.lead(), clock),
            receivers_omitted: self.recovery.receivers_omitted,
            recent: self.recovery.window.sum(),
            um: None,
            tally,
            found_absent: self.found_absent,
        };
        Arc::clone(self.report.insert(Arc::new(report)))
    }
}
