//! Whether a source is active, idle, silent or exited.

use std::time::Duration;

use super::Shared;
use crate::config::Timers;
use crate::report::{Exit, ExitEvidence, SourceState};
use crate::time::{Time, WallOffset};

/// A moment at which the source was certainly gone.
#[derive(Clone, Copy)]
pub struct Proof {
    pub evidence: ExitEvidence,
    pub at: Time,
    /// 0 if there is none.
    pub frame: u64,
}

#[derive(Clone, Copy)]
enum Absence {
    Silent,
    Exited { after: Time, proof: Proof },
}

pub struct Liveness {
    /// 0 until the source is heard.
    last_heard: Time,
    /// Only originals and SMs restart the source's SM timer.
    last_original: Time,
    last_sm: Time,
    absence: Option<Absence>,
    /// The interval that the next SM will have, if no original comes first.
    next_sm_interval: Duration,
    /// The interval that this source left between an original and an SM.
    first_sm_interval: Duration,
    /// An ICMP error that the source has not yet had the time to belie.
    refusal: Option<Proof>,
    restarted: bool,
    began: Time,
}

impl Liveness {
    pub fn new(began: Time) -> Self {
        Self {
            last_heard: Time::default(),
            last_original: Time::default(),
            last_sm: Time::default(),
            absence: None,
            next_sm_interval: Duration::MAX,
            first_sm_interval: Duration::ZERO,
            refusal: None,
            restarted: false,
            began,
        }
    }

    pub fn began(&self) -> Time {
        self.began
    }

    #[inline]
    pub fn last_heard(&self) -> Option<Time> {
        (self.last_heard != Time::default()).then_some(self.last_heard)
    }

    /// Any packet from the source takes a silence or an exit back, unless it has restarted.
    #[inline]
    pub fn heard(&mut self, at: Time) {
        self.last_heard = self.last_heard.max(at).max(Time(1));
        if !self.restarted {
            self.absence = None;
        }
    }

    #[inline]
    pub fn original(&mut self, at: Time) {
        self.heard(at);
        self.last_original = self.last_heard;
    }

    pub fn session_message(&mut self, at: Time, timers: &Timers) {
        let last_beat = self.last_original.max(self.last_sm);
        if last_beat != Time::default() {
            let interval = at.since(last_beat);
            if self.last_original > self.last_sm {
                self.first_sm_interval = interval.min(timers.sm_maximum_interval);
            }
            // A source that outwaits the maximum has another one than we were told.
            self.next_sm_interval = if interval
                > timers.sm_maximum_interval.saturating_add(timers.sm_maximum_interval / 10)
            {
                interval.saturating_mul(2)
            } else {
                interval.saturating_mul(2).min(timers.sm_maximum_interval)
            };
        }
        self.heard(at);
        self.last_sm = self.last_heard;
    }

    pub fn refused(&mut self, at: Time, frame: u64) {
        if self.refusal.is_none_or(|earlier| earlier.at < self.last_heard) {
            self.refusal = Some(Proof { evidence: ExitEvidence::Icmp, at, frame });
        }
    }

    /// Whether this is the exit, rather than more proof of an earlier one.
    pub fn restart(&mut self, at: Time, frame: u64) -> bool {
        self.restarted = true;
        let proof =
            self.standing_refusal().unwrap_or(Proof { evidence: ExitEvidence::Restart, at, frame });
        self.exit_by(proof)
    }

    fn standing_refusal(&self) -> Option<Proof> {
        self.refusal.filter(|refusal| refusal.at >= self.last_heard)
    }

    fn exit_by(&mut self, proof: Proof) -> bool {
        let is_news = !self.has_exited();
        if is_news {
            let after = self.last_heard().unwrap_or(self.began).min(proof.at);
            self.absence = Some(Absence::Exited { after, proof });
        }
        is_news
    }

    /// Whether the state has changed. An ICMP error counts once it is `grace` old.
    pub fn sweep(&mut self, now: Time, grace: Duration, shared: &Shared) -> bool {
        if self.has_exited() {
            return false;
        }
        if let Some(refusal) = self.standing_refusal().filter(|refusal| refusal.at + grace <= now) {
            return self.exit_by(refusal);
        }
        let Shared { config, sight, .. } = shared;
        let Some(last_heard) = self.last_heard() else { return false };
        if now < last_heard + config.engine.silence_margin.min(config.timers.activity_timeout) {
            return false;
        }
        let timeout = config.timers.activity_timeout;
        let start = sight.silence_start(last_heard, timeout);
        let patience = |interval: Duration| {
            let seconds = interval.min(timeout).as_secs_f64() * config.engine.silence_factor;
            Duration::try_from_secs_f64(seconds)
                .unwrap_or(Duration::MAX)
                .saturating_add(config.engine.silence_margin)
        };
        // Once a quiet mirror delivers frames again, a source has the time for one SM.
        let at =
            (start + timeout).max(sight.last_quiet() + patience(config.timers.sm_maximum_interval));
        if at <= now {
            return self.exit_by(Proof { evidence: ExitEvidence::Silence, at, frame: 0 });
        }
        let silent_at = start + patience(self.sm_due_within(&config.timers));
        let falls_silent = self.absence.is_none() && silent_at <= now;
        if falls_silent {
            self.absence = Some(Absence::Silent);
        }
        falls_silent
    }

    fn sm_due_within(&self, timers: &Timers) -> Duration {
        if self.last_original > self.last_sm {
            self.first_sm_interval.max(timers.sm_minimum_interval)
        } else if self.next_sm_interval == Duration::MAX {
            timers.sm_maximum_interval
        } else {
            self.next_sm_interval
        }
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.absence, Some(Absence::Exited { .. }))
    }

    pub fn state(&self) -> SourceState {
        match self.absence {
            Some(Absence::Exited { .. }) => SourceState::Exited,
            Some(Absence::Silent) => SourceState::Silent,
            None if self.last_heard().is_none() => SourceState::Silent,
            None if self.last_sm > self.last_original => SourceState::Idle,
            None => SourceState::Active,
        }
    }

    pub fn exit(&self, losses_left: u64, clock: WallOffset) -> Option<Exit> {
        let Some(Absence::Exited { after, proof }) = self.absence else { return None };
        Some(Exit {
            evidence: proof.evidence,
            after: clock.wall(after),
            before: clock.wall(proof.at),
            frame: (proof.frame != 0).then_some(proof.frame),
            losses_left,
        })
    }
}
