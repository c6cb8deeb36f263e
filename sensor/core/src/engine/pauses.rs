//! Finds the stalls of every subscriber: a topic pauses for far longer than usual, or the source is
//! cut off or gone. The sweep compares counts, so a packet costs nothing more.

use std::time::Duration;

use super::Shared;
use super::liveness::Liveness;
use super::mirror_gaps::MirrorGaps;
use super::past_log::PastLog;
use super::sequence::Sequence;
use super::topics::Topics;
use crate::config::Timers;
use crate::past::{Stall, StallCause, TopicStart};
use crate::report::SourceName;
use crate::time::{Nanos, Time, WallOffset};

/// A pause is a stall once it is this many times the usual gap.
const UNUSUAL: u64 = 10;
/// The usual gap is not known before this many gaps.
const MIN_GAPS: u8 = 3;
/// The usual gap is a mean over about this long, in which each gap counts by its length. So a burst
/// of a few seconds does not make the feed's normal pace look like a pause.
const MEMORY: Nanos = Nanos::from_secs(60);
/// For a slow feed, the mean is over this many gaps instead.
const MEMORY_GAPS: u8 = 8;
/// A source that goes within this time of its last message has not been idle first.
const LINGER: Nanos = Nanos::from_secs(60);

/// The gaps between the messages of one topic, or of a whole source.
#[derive(Clone, Copy, Default)]
pub struct Gaps {
    /// 0 before the first, and while the source is gone.
    last_message: Time,
    usual: Nanos,
    /// These two counts wrap. They are as of the last message.
    messages: u32,
    unseen: u32,
    /// How long it has been learning, in microseconds, up to [`MEMORY`].
    learned: u32,
    gaps: u8,
    has_started: bool,
    /// A stall from the last message has been recorded as ongoing.
    is_stalled: bool,
}

#[derive(Default)]
pub struct Pauses {
    source: Gaps,
    /// The start of the stall that is ongoing because the source is gone.
    gone_since: Option<Time>,
    /// The source's lead at the last sweep.
    lead: Option<u64>,
    /// Those that receivers may still NAK.
    holes: Vec<Hole>,
}

/// A time in which the source sent originals and the sensor saw none.
struct Hole {
    start: Time,
    end: Time,
    /// The sweep that found it.
    found: Time,
}

pub struct PausingSession<'a> {
    pub name: SourceName,
    pub liveness: &'a Liveness,
    pub sequence: &'a Sequence,
    pub timers: &'a Timers,
    pub missing: &'a MirrorGaps,
}

/// What one sweep knows, for all of a session's topics.
struct Sweep<'a> {
    log: &'a mut PastLog,
    source: SourceName,
    clock: WallOffset,
    threshold: Nanos,
    now: Time,
    /// The first original since the last sweep, and the source's last message.
    first: Time,
    last: Time,
    unseen: u32,
    is_alive: bool,
    is_gone: bool,
    /// Whether the sensor may have missed packets between then and now.
    was_blind_since: &'a dyn Fn(Time) -> bool,
}

impl Pauses {
    pub fn sweep(
        &mut self,
        now: Time,
        session: &PausingSession<'_>,
        topics: &mut Topics,
        shared: &mut Shared,
    ) {
        let (clock, PausingSession { name, liveness, sequence, timers, missing }) =
            (shared.clock(), session);
        let Shared { past: Some(log), health, originals, config, .. } = shared else { return };
        let Some(heard) = liveness.last_heard() else { return };
        let (last, lead) =
            (liveness.last_message(), std::mem::replace(&mut self.lead, sequence.lead()));
        // The store is read only after a sweep without messages, since that costs cache misses.
        let has_resumed = last > self.source.last_message
            && self.source.last_message + shared.sweep_interval < shared.previous_sweep;
        let first = match lead {
            None => liveness.began(),
            Some(lead) if has_resumed => sequence.index.next_after(originals, lead).unwrap_or(last),
            Some(_) => shared.previous_sweep,
        };
        let (is_gone, by_source) =
            (liveness.is_absent() && last != Time::default(), topics.is_partial());
        let mut sweep = Sweep {
            log,
            source: *name,
            clock,
            threshold: config.engine.stall_threshold.into(),
            now,
            first: first.min(last),
            last,
            unseen: sequence.unseen as u32,
            is_alive: !liveness.is_overdue(now, timers),
            is_gone,
            was_blind_since: &|from| health.could_not_see(heard, &(from..=now)),
        };
        self.follow_holes(&mut sweep, missing);
        self.follow_absence(&mut sweep);
        let mut all_messages = 0;
        for (topic, messages, gaps) in topics.gaps() {
            all_messages += messages;
            if messages > 0 && !std::mem::replace(&mut gaps.has_started, true) {
                let at = clock.wall(sweep.first);
                sweep.log.records.topic_starts.push(TopicStart {
                    source: *name,
                    topic: topic(),
                    at,
                });
            }
            // Without the later messages of a batch, a topic can seem idle while it is not.
            gaps.sweep(&mut sweep, messages, (!by_source).then_some(&|it| it.of_topic(topic())));
            if is_gone || by_source {
                gaps.end(&mut sweep, heard, &|it| it.of_topic(topic()));
            }
        }
        self.source.sweep(&mut sweep, all_messages, by_source.then_some(&|it| it));
        if is_gone {
            self.source.end(&mut sweep, heard, &|it| it);
        }
    }

    /// If receivers NAK a hole, they missed it too. If not, it is only the mirror that lost it.
    #[inline]
    fn follow_holes(&mut self, sweep: &mut Sweep<'_>, missing: &MirrorGaps) {
        let start = self.gone_since.unwrap_or(self.source.last_message);
        if self.source.is_unusual(sweep, start, sweep.first)
            && self.source.went_unseen(sweep, start)
        {
            self.holes.push(Hole { start, end: sweep.first, found: sweep.now });
        }
        self.holes.retain(|&Hole { start, end, found }| {
            let was_naked = missing.was_naked(found);
            match was_naked {
                Some(true) => sweep.log.add_stall(sweep.stall(StallCause::Loss, start, end)),
                None if !(sweep.was_blind_since)(start) => {
                    sweep.log.add_mirror_loss(sweep.clock.wall(start), sweep.clock.wall(end));
                }
                _ => {}
            }
            was_naked == Some(false)
        });
    }

    fn follow_absence(&mut self, sweep: &mut Sweep<'_>) {
        match self.gone_since {
            None if sweep.is_gone => {
                self.gone_since = Some(sweep.last);
                let stall = sweep.stall(StallCause::SourceGone, sweep.last, sweep.now);
                sweep.log.records.stalls.push(Stall { ongoing: true, ..stall });
            }
            Some(since) if sweep.last > since => {
                self.gone_since = None;
                let end = if self.source.went_unseen(sweep, since) { since } else { sweep.first };
                let stall = sweep.stall(StallCause::SourceGone, since, end);
                sweep.log.records.stalls.push(stall);
            }
            _ => {}
        }
    }
}

impl Sweep<'_> {
    fn stall(&self, cause: StallCause, start: Time, end: Time) -> Stall {
        Stall {
            seconds: end.since(start),
            ..Stall::new(self.source, cause, self.clock.wall(start))
        }
    }
}

/// Says what a stall is of.
type Naming<'a> = &'a dyn Fn(Stall) -> Stall;

impl Gaps {
    /// Without `naming`, it only learns.
    #[inline]
    fn sweep(&mut self, sweep: &mut Sweep<'_>, messages: u64, naming: Option<Naming<'_>>) {
        let new =
            (messages as u32).wrapping_sub(std::mem::replace(&mut self.messages, messages as u32));
        let until = if new > 0 { sweep.first } else { sweep.now };
        let is_stall = self.is_stalled || self.is_unusual(sweep, self.last_message, until);
        if let Some(naming) = naming.filter(|_| is_stall) {
            self.record(sweep, until, new > 0, naming);
        }
        if new > 0 {
            self.learn(sweep, new);
        }
    }

    fn is_unusual(&self, sweep: &Sweep<'_>, from: Time, until: Time) -> bool {
        self.gaps >= MIN_GAPS
            && from != Time::default()
            && until.after(from) > sweep.threshold.max(self.usual * UNUSUAL)
    }

    /// Whether originals that the sensor missed can account for the time since `from`.
    fn went_unseen(&self, sweep: &Sweep<'_>, from: Time) -> bool {
        let unseen = u64::from(sweep.unseen.wrapping_sub(self.unseen));
        unseen > 0
            && unseen < 1 << 31
            && self.usual * (2 * unseen) >= sweep.now.min(sweep.first.max(from)).after(from)
    }

    #[cold]
    fn record(
        &mut self,
        sweep: &mut Sweep<'_>,
        until: Time,
        has_resumed: bool,
        naming: Naming<'_>,
    ) {
        let start = self.last_message;
        let is_false = self.went_unseen(sweep, start);
        let stall = naming(sweep.stall(StallCause::SourceIdle, start, until));
        match (self.is_stalled, has_resumed) {
            (true, true) => {
                self.is_stalled = false;
                let seconds = if is_false { Duration::ZERO } else { stall.seconds };
                sweep.log.records.stalls.push(Stall { seconds, ..stall });
            }
            (true, false) => {}
            (false, _) if is_false || (sweep.was_blind_since)(start) => {}
            (false, true) => sweep.log.add_stall(stall),
            (false, false) if !sweep.is_alive => {}
            (false, false) if sweep.log.take_room() => {
                self.is_stalled = true;
                sweep.log.records.stalls.push(Stall { ongoing: true, ..stall });
            }
            (false, false) => sweep.log.not_kept(stall.start, stall.end()),
        }
    }

    #[inline]
    fn learn(&mut self, sweep: &Sweep<'_>, new: u32) {
        let (from, gaps) = match self.last_message {
            Time(0) => (sweep.first, new - 1),
            last => (last, new),
        };
        if gaps > 0 {
            let (elapsed, first_gap) = (sweep.last.after(from), sweep.first.after(from));
            // For a feed that sends in bursts, the gap that counts is the one between them.
            let gap = (elapsed / gaps.into()).max(first_gap);
            let gap = if self.gaps == 0 {
                gap
            } else {
                gap.min(sweep.threshold.max(self.usual * UNUSUAL))
            };
            self.learned = self.learned.saturating_add(elapsed.micros()).min(MEMORY.micros());
            let weight = f64::from(elapsed.micros()) / f64::from(self.learned.max(1));
            let weight = weight.min(1.0 / f64::from(self.gaps.min(MEMORY_GAPS - 1) + 1));
            self.usual =
                Nanos((self.usual.0 as f64 * (1.0 - weight) + gap.0 as f64 * weight) as u64);
            self.gaps = self.gaps.saturating_add(gaps.try_into().unwrap_or(u8::MAX));
        }
        (self.last_message, self.unseen) = (sweep.last, sweep.unseen);
    }

    /// Ends an ongoing stall at `at`, and begins no other before the next message.
    fn end(&mut self, sweep: &mut Sweep<'_>, at: Time, naming: Naming<'_>) {
        let start = std::mem::take(&mut self.last_message);
        if std::mem::take(&mut self.is_stalled) {
            let is_part_of_exit = sweep.is_gone
                && sweep.last.after(start) <= sweep.threshold.max(self.usual * UNUSUAL)
                && at.after(start) < LINGER;
            let end = if is_part_of_exit { start } else { at };
            let stall = naming(sweep.stall(StallCause::SourceIdle, start, end));
            sweep.log.records.stalls.push(stall);
        }
    }
}
