//! Whether a source is active, idle, silent or exited.

use std::time::Duration;

use super::Shared;
use crate::config::Timers;
use crate::prefetch;
use crate::report::{EventKind, Exit, ExitEvidence, SmSpacings, SourceState};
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
    Silent(Time),
    Exited { after: Time, proof: Proof },
}

pub struct Liveness {
    /// 0 until the source is heard.
    last_heard: Time,
    /// Only originals and SMs restart the source's SM timer.
    last_original: Time,
    absence: Option<Box<Absence>>,
    rest: Box<Rest>,
}

/// What an original does not touch.
struct Rest {
    last_sm: Time,
    /// The interval that the next SM will have, if no original comes first.
    next_sm_interval: Duration,
    /// The interval that this source left between an original and an SM.
    first_sm_interval: Duration,
    /// An ICMP error that the source has not yet had the time to belie.
    refusal: Option<Proof>,
    restarted: bool,
    began: Time,
    sm_spacings: SmSpacings,
    /// The interval before the last SM, and how many SMs have come since an original.
    sm_run: Option<(Duration, u32)>,
}

impl Liveness {
    pub fn new(began: Time) -> Self {
        let rest = Rest {
            last_sm: Time::default(),
            next_sm_interval: Duration::MAX,
            first_sm_interval: Duration::ZERO,
            refusal: None,
            restarted: false,
            began,
            sm_spacings: SmSpacings::default(),
            sm_run: None,
        };
        Self {
            last_heard: Time::default(),
            last_original: Time::default(),
            absence: None,
            rest: Box::new(rest),
        }
    }

    fn absence(&self) -> Option<Absence> {
        self.absence.as_deref().copied()
    }

    pub fn prefetch(&self) {
        prefetch::whole(&*self.rest);
    }

    pub fn began(&self) -> Time {
        self.rest.began
    }

    #[inline]
    pub fn last_heard(&self) -> Option<Time> {
        (self.last_heard != Time::default()).then_some(self.last_heard)
    }

    /// Any packet from the source takes a silence or an exit back, unless it has restarted. Whether
    /// this one does.
    #[inline(always)]
    pub fn heard(&mut self, at: Time) -> bool {
        self.last_heard = self.last_heard.max(at).max(Time(1));
        self.absence.is_some() && !self.rest.restarted && self.absence.take().is_some()
    }

    /// The packet just heard was an original.
    #[inline]
    pub fn original(&mut self) {
        self.last_original = self.last_heard;
    }

    /// The packet just heard was an SM.
    pub fn session_message(&mut self, timers: &Timers) {
        let last_beat = self.last_original.max(self.rest.last_sm);
        if last_beat != Time::default() {
            let interval = self.last_heard.since(last_beat);
            self.note_sm_interval(interval);
            if self.last_original > self.rest.last_sm {
                self.rest.first_sm_interval = interval.min(timers.sm_maximum_interval);
            }
            // A source that outwaits the maximum has another one than we were told.
            self.rest.next_sm_interval = if interval
                > timers.sm_maximum_interval.saturating_add(timers.sm_maximum_interval / 10)
            {
                interval.saturating_mul(2)
            } else {
                interval.saturating_mul(2).min(timers.sm_maximum_interval)
            };
        }
        self.rest.last_sm = self.last_heard;
    }

    fn note_sm_interval(&mut self, interval: Duration) {
        let shortest =
            |known: Option<Duration>| Some(known.map_or(interval, |known| known.min(interval)));
        let spacings = &mut self.rest.sm_spacings;
        if self.last_original > self.rest.last_sm {
            spacings.first = shortest(spacings.first);
            self.rest.sm_run = Some((interval, 1));
            return;
        }
        spacings.longest = spacings.longest.max(interval);
        let (before, count) = self.rest.sm_run.unwrap_or((Duration::ZERO, 1));
        match self.rest.sm_run {
            Some((_, 1)) => spacings.second = shortest(spacings.second),
            Some(_) if interval.abs_diff(before) < before / 10 => {
                spacings.plateau = shortest(spacings.plateau)
            }
            _ => {}
        }
        self.rest.sm_run = Some((interval, count.saturating_add(1)));
    }

    pub fn sm_spacings(&self) -> SmSpacings {
        self.rest.sm_spacings
    }

    pub fn next_packet_due(&self, timers: &Timers) -> Option<Time> {
        Some(self.last_heard()? + self.sm_due_within(timers))
    }

    /// How long the source stayed after its last original: at least, and at most.
    pub fn linger(&self, timers: &Timers) -> Option<(Duration, Duration)> {
        let Some(Absence::Exited { after, proof }) = self.absence() else { return None };
        // A first SM may be late by a whole interval.
        let gone = proof.at.min(self.next_packet_due(timers)? + timers.sm_minimum_interval);
        (self.last_original != Time::default())
            .then(|| (after.since(self.last_original), gone.since(self.last_original)))
    }

    /// The time and the kind of the event, and how a sentence about the source goes on.
    pub fn absence_in_words(&self) -> Option<(Time, EventKind, String)> {
        Some(match self.absence()? {
            Absence::Silent(at) => (at, EventKind::SourceSilent, "is silent".to_owned()),
            Absence::Exited { proof, .. } => {
                (proof.at, EventKind::SourceExit, format!("exited: {}", proof.evidence.describe()))
            }
        })
    }

    pub fn refused(&mut self, at: Time, frame: u64) {
        if self.rest.refusal.is_none_or(|earlier| earlier.at < self.last_heard) {
            self.rest.refusal = Some(Proof { evidence: ExitEvidence::Icmp, at, frame });
        }
    }

    /// Whether this is the exit, rather than more proof of an earlier one.
    pub fn restart(&mut self, at: Time, frame: u64) -> bool {
        self.rest.restarted = true;
        let proof =
            self.standing_refusal().unwrap_or(Proof { evidence: ExitEvidence::Restart, at, frame });
        self.exit_by(proof)
    }

    fn standing_refusal(&self) -> Option<Proof> {
        self.rest.refusal.filter(|refusal| refusal.at >= self.last_heard)
    }

    fn exit_by(&mut self, proof: Proof) -> bool {
        let is_news = !self.has_exited();
        if is_news {
            let after = self.last_heard().unwrap_or(self.rest.began).min(proof.at);
            self.absence = Some(Box::new(Absence::Exited { after, proof }));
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
            self.absence = Some(Box::new(Absence::Silent(silent_at)));
        }
        falls_silent
    }

    fn sm_due_within(&self, timers: &Timers) -> Duration {
        if self.last_original > self.rest.last_sm {
            self.rest.first_sm_interval.max(timers.sm_minimum_interval)
        } else if self.rest.next_sm_interval == Duration::MAX {
            timers.sm_maximum_interval
        } else {
            self.rest.next_sm_interval
        }
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.absence(), Some(Absence::Exited { .. }))
    }

    pub fn state(&self) -> SourceState {
        match self.absence() {
            Some(Absence::Exited { .. }) => SourceState::Exited,
            Some(Absence::Silent(_)) => SourceState::Silent,
            None if self.last_heard().is_none() => SourceState::Silent,
            None if self.rest.last_sm > self.last_original => SourceState::Idle,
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
