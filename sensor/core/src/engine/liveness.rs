//! Whether a source is active, idle, silent or exited.

use std::time::Duration;

use super::Shared;
use crate::config::{EngineConfig, Timers};
use crate::report::{EventKind, Exit, ExitEvidence, SmSpacings, SourceState};
use crate::time::{Time, WallOffset};

/// After a sign of exit, wait at most this long for a packet that shows the source is alive.
const MAX_EXIT_DELAY: Duration = Duration::from_millis(500);

/// Evidence that the source had exited by time `at`.
#[derive(Clone, Copy)]
pub struct ExitSign {
    pub evidence: ExitEvidence,
    pub at: Time,
    /// The frame that shows it, or 0.
    pub frame: u64,
}

#[derive(Clone, Copy)]
enum Absence {
    Silent(Time),
    Exited { after: Time, proof: ExitSign },
}

#[derive(Default)]
pub struct Liveness {
    /// 0 until the source is heard.
    last_heard: Time,
    /// Only originals and SMs restart the source's SM timer.
    last_original: Time,
    absence: Option<Box<Absence>>,
    last_sm: Time,
    /// The interval that the next SM will have, if no original comes first.
    next_sm_interval: Option<Duration>,
    /// The time from an original to the next SM, as last measured.
    first_sm_interval: Duration,
    /// An ICMP error or a new session on its port. A later packet of the source shows it false.
    sign_of_exit: Option<ExitSign>,
    /// The time of the last original without a message, and of the last one with a message before
    /// it.
    last_control: (Time, Time),
    began: Time,
    /// The last advertisement that came while the source's next packet was overdue.
    advertised: Time,
    sm_spacings: SmSpacings,
    /// The interval before the last SM, and how many SMs have come since an original.
    sm_run: Option<(Duration, u32)>,
}

impl Liveness {
    pub fn new(began: Time) -> Self {
        Self { began, ..Self::default() }
    }

    fn absence(&self) -> Option<Absence> {
        self.absence.as_deref().copied()
    }

    pub fn is_absent(&self) -> bool {
        self.absence.is_some()
    }

    pub fn began(&self) -> Time {
        self.began
    }

    #[inline]
    pub fn last_heard(&self) -> Option<Time> {
        (self.last_heard != Time::default()).then_some(self.last_heard)
    }

    /// Notes a packet. Returns true if the source was silent or exited: then call
    /// [`Self::come_back`].
    #[inline(always)]
    pub fn heard(&mut self, at: Time) -> bool {
        self.last_heard = self.last_heard.max(at).max(Time(1));
        self.absence.is_some()
    }

    /// Returns whether the source had been judged exited.
    pub fn come_back(&mut self) -> bool {
        matches!(self.absence.take().as_deref(), Some(Absence::Exited { .. }))
    }

    /// Notes that the last packet was an original with no message. Call before [`Self::original`].
    pub fn control_message(&mut self) {
        self.last_control = (self.last_heard, self.last_message());
    }

    pub fn last_message(&self) -> Time {
        let (control, before) = self.last_control;
        if self.last_original == control { before } else { self.last_original }
    }

    /// Call after [`Self::heard`], if the packet was an original.
    #[inline]
    pub fn original(&mut self) {
        self.last_original = self.last_heard;
    }

    /// Call after [`Self::heard`], if the packet was an SM.
    pub fn session_message(&mut self, timers: &Timers) {
        let timer_start = self.last_original.max(self.last_sm);
        if timer_start != Time::default() {
            let interval = self.last_heard.since(timer_start);
            self.note_sm_interval(interval);
            if self.last_original > self.last_sm {
                self.first_sm_interval = interval.min(timers.sm_maximum_interval);
            }
            // The interval doubles up to the maximum. If it has passed that, our config is wrong.
            let maximum = timers.sm_maximum_interval;
            let cap = if interval > maximum.saturating_add(maximum / 10) {
                Duration::MAX
            } else {
                maximum
            };
            self.next_sm_interval = Some(interval.saturating_mul(2).min(cap));
        }
        self.last_sm = self.last_heard;
    }

    fn note_sm_interval(&mut self, interval: Duration) {
        let shortest =
            |known: Option<Duration>| Some(known.map_or(interval, |known| known.min(interval)));
        let spacings = &mut self.sm_spacings;
        if self.last_original > self.last_sm {
            spacings.first = shortest(spacings.first);
            self.sm_run = Some((interval, 1));
            return;
        }
        spacings.longest = spacings.longest.max(interval);
        let (before, count) = self.sm_run.unwrap_or((Duration::ZERO, 1));
        match self.sm_run {
            Some((_, 1)) => spacings.second = shortest(spacings.second),
            Some(_) if interval.abs_diff(before) < before / 10 => {
                spacings.plateau = shortest(spacings.plateau)
            }
            _ => {}
        }
        self.sm_run = Some((interval, count.saturating_add(1)));
    }

    pub fn sm_spacings(&self) -> SmSpacings {
        self.sm_spacings
    }

    pub fn next_packet_due(&self, timers: &Timers) -> Option<Time> {
        Some(self.last_heard()? + self.sm_due_within(timers))
    }

    /// Whether its next packet is late. A first SM may be late by a whole interval.
    pub fn is_overdue(&self, now: Time, timers: &Timers) -> bool {
        self.next_packet_due(timers).is_none_or(|due| due + timers.sm_minimum_interval < now)
    }

    pub fn advertised(&mut self, at: Time, timers: &Timers) {
        if self.is_overdue(at, timers) {
            self.advertised = at;
        }
    }

    /// How long the source stayed after its last message: at least, and at most.
    pub fn linger(&self, timers: &Timers) -> Option<(Duration, Duration)> {
        let Some(Absence::Exited { after, proof }) = self.absence() else { return None };
        // A first SM may be late by a whole interval.
        let gone = proof.at.min(self.next_packet_due(timers)? + timers.sm_minimum_interval);
        let last_message = Some(self.last_message()).filter(|&at| at != Time::default())?;
        Some((after.since(last_message), gone.since(last_message)))
    }

    /// The event for a silence or an exit: its time, its kind, and the words after "Source X".
    pub fn absence_event(&self) -> Option<(Time, EventKind, String)> {
        Some(match self.absence()? {
            Absence::Silent(at) => (at, EventKind::SourceSilent, "is silent".to_owned()),
            Absence::Exited { proof, .. } => {
                (proof.at, EventKind::SourceExit, format!("exited: {}", proof.evidence.describe()))
            }
        })
    }

    /// Keeps the earliest sign of exit that no later packet has disproved.
    pub fn suspect_exit(&mut self, sign: ExitSign, grace: Duration) {
        self.sign_of_exit = self.valid_sign(grace).or(Some(sign));
    }

    fn valid_sign(&self, grace: Duration) -> Option<ExitSign> {
        // The last packets of a session may pass the mirror after the first of its successor.
        let late = |sign: &ExitSign| {
            if sign.evidence == ExitEvidence::Restart { grace } else { Duration::ZERO }
        };
        self.sign_of_exit.filter(|sign| sign.at + late(sign) >= self.last_heard)
    }

    /// Whether a new session has taken its port.
    pub fn is_replaced(&self, grace: Duration) -> bool {
        self.valid_sign(grace).is_some_and(|sign| sign.evidence == ExitEvidence::Restart)
    }

    /// When the source will have been silent for long enough after the sign.
    fn proven_at(&self, sign: ExitSign, grace: Duration, timers: &Timers) -> Time {
        // A first SM may be late by a whole interval.
        let overdue = self.last_original + timers.sm_minimum_interval.saturating_mul(2);
        (sign.at + grace).max(overdue.min(sign.at + MAX_EXIT_DELAY))
    }

    fn exit_by(&mut self, proof: ExitSign) -> bool {
        let after = self.last_heard().unwrap_or(self.began).min(proof.at);
        self.absence = Some(Box::new(Absence::Exited { after, proof }));
        true
    }

    /// Returns whether the state has changed. At the end of a capture, a sign of exit counts at
    /// once.
    pub fn sweep(&mut self, now: Time, at_end: bool, timers: &Timers, shared: &Shared) -> bool {
        if self.has_exited() {
            return false;
        }
        let Shared { config, health, .. } = shared;
        let grace = config.engine.answer_grace;
        let is_proven = |sign: &ExitSign| at_end || self.proven_at(*sign, grace, timers) <= now;
        if let Some(proof) = self.valid_sign(grace).filter(is_proven) {
            return self.exit_by(proof);
        }
        let Some(last_heard) = self.last_heard() else { return false };
        if now < last_heard + config.engine.silence_margin.min(timers.activity_timeout) {
            return false;
        }
        let timeout = timers.activity_timeout;
        let start = health.silence_start(last_heard, last_heard, timeout);
        let with_margin = |interval: Duration| {
            let seconds = interval.min(timeout).as_secs_f64() * config.engine.silence_factor;
            Duration::try_from_secs_f64(seconds)
                .unwrap_or(Duration::MAX)
                .saturating_add(config.engine.silence_margin)
        };
        // After a quiet mirror delivers frames again, give the source time to send one SM.
        let at = (start.max(self.advertised) + timeout)
            .max(health.last_quiet + with_margin(timers.sm_maximum_interval));
        if at <= now {
            return self.exit_by(ExitSign { evidence: ExitEvidence::Silence, at, frame: 0 });
        }
        let silent_at = start + with_margin(self.sm_due_within(timers));
        let falls_silent = self.absence.is_none() && silent_at <= now;
        if falls_silent {
            self.absence = Some(Box::new(Absence::Silent(silent_at)));
        }
        falls_silent
    }

    /// No sweep before this time changes the state, unless a packet comes.
    pub fn next_change(&self, timers: &Timers, config: &EngineConfig) -> Time {
        let (timeout, silent_after) = (timers.activity_timeout, self.sm_due_within(timers));
        match (self.last_heard(), self.absence()) {
            (_, Some(Absence::Exited { .. })) => Time::NEVER,
            _ if self.valid_sign(config.answer_grace).is_some() => Time::default(),
            (None, _) => Time::NEVER,
            (Some(heard), Some(Absence::Silent(_))) => heard.max(self.advertised) + timeout,
            (Some(heard), None) => {
                heard + silent_after.saturating_add(config.silence_margin).min(timeout)
            }
        }
    }

    fn sm_due_within(&self, timers: &Timers) -> Duration {
        if self.last_original > self.last_sm {
            self.first_sm_interval.max(timers.sm_minimum_interval)
        } else {
            self.next_sm_interval.unwrap_or(timers.sm_maximum_interval)
        }
    }

    pub fn has_exited(&self) -> bool {
        self.exited_by().is_some()
    }

    pub fn exited_by(&self) -> Option<Time> {
        let Some(Absence::Exited { proof, .. }) = self.absence() else { return None };
        Some(proof.at)
    }

    pub fn state(&self) -> SourceState {
        match self.absence() {
            Some(Absence::Exited { .. }) => SourceState::Exited,
            Some(Absence::Silent(_)) => SourceState::Silent,
            None if self.last_heard().is_none() => SourceState::Silent,
            None if self.last_sm > self.last_original => SourceState::Idle,
            None => SourceState::Active,
        }
    }

    pub fn exit(&self, losses_left: u64, clock: WallOffset) -> Option<Exit> {
        let Some(Absence::Exited { after, proof }) = self.absence() else { return None };
        Some(Exit {
            evidence: proof.evidence,
            after: clock.wall(after),
            before: clock.wall(proof.at),
            frame: (proof.frame != 0).then_some(proof.frame),
            losses_left,
        })
    }
}
