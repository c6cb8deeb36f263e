//! Infers UM's timers from the times between packets, since no packet carries them.

use std::time::Duration;

use crate::report::{
    NakSpacings, Range, SmSpacings, Spacings, TimerRanges, WaitSamples, WindowExtent,
};
use crate::time::Nanos;
use crate::words::{count, counted, duration};

/// The error allowed in a measured wait. UM's timers are no finer, and it batches NAKs this close.
const SLACK: Duration = Duration::from_millis(5);

pub(crate) fn infer(Spacings { naks, sms, window, linger, .. }: &Spacings) -> TimerRanges {
    let first_naks = &naks.first_naks;
    let linger_evidence =
        "From the last message to the source's last packet, and to when it was certainly gone.";
    // The waits for first NAKs include a round trip, so only their spread gives a lower bound.
    let without_round_trip =
        |range: Range| Range { min: range.min.min(first_naks.spread().as_secs_f64()), ..range };
    TimerRanges {
        nak_initial_backoff_interval: first_naks.range("first NAKs").map(without_round_trip),
        nak_backoff_interval: naks.repeats.range("repeated NAKs"),
        nak_suppress_interval: naks.suppress(),
        ignore_interval: naks.ignore(),
        nak_generation_interval: naks.generation(),
        sm_minimum_interval: sms.minimum(),
        sm_maximum_interval: sms.maximum(),
        transmission_window_size: window.size(),
        linger: linger.map(|(low, high)| range(low, Some(high), linger_evidence.into())),
    }
}

/// Swaps the bounds if they contradict each other, as they can when receivers' timers differ.
fn range(low: Duration, high: Option<Duration>, evidence: String) -> Range {
    let seconds = |time: Duration| time.as_micros() as f64 / 1e6;
    Range {
        min: seconds(high.map_or(low, |high| high.min(low))),
        max: high.map(|high| seconds(high.max(low))),
        evidence,
    }
}

fn micros(count: u32) -> Duration {
    Duration::from_micros(count.into())
}

impl WaitSamples {
    /// UM waits 0.5 to 1.5 times an interval, so a wait is at most three times the shortest. A
    /// longer one was delayed by an NCF, or follows a NAK that was lost.
    #[inline]
    pub(crate) fn is_plausible(&self, wait: Nanos) -> bool {
        self.count == 0 || wait <= (self.shortest + SLACK.into()) * 3
    }

    fn shortest(&self) -> Duration {
        self.shortest.into()
    }

    /// The waits that `keep` accepts, in microseconds and in rising order.
    fn sorted(&self, keep: impl Fn(Nanos) -> bool) -> Vec<u32> {
        let kept = self.micros.iter().copied().filter(|&wait| keep(Nanos::from_micros(wait)));
        let mut sorted = Vec::with_capacity(self.micros.len());
        sorted.extend(kept);
        sorted.sort_unstable();
        sorted
    }

    /// From the shortest wait to the median.
    fn spread(&self) -> Duration {
        let draws = self.sorted(|wait| self.is_plausible(wait));
        let median = draws.get(draws.len() / 2).map_or(Duration::ZERO, |&wait| micros(wait));
        median.saturating_sub(self.shortest() + SLACK)
    }

    /// The range of an interval that is randomised from 0.5 to 1.5 times.
    fn randomised(&self) -> Option<(Duration, Duration)> {
        let draws = self.sorted(|wait| self.is_plausible(wait));
        let typical = micros(*draws.get(draws.len() / 4)?);
        Some((typical.saturating_sub(SLACK / 5) * 2 / 3, self.longest_interval()))
    }

    fn longest_interval(&self) -> Duration {
        (self.shortest() + SLACK) * 2
    }

    fn range(&self, what: &str) -> Option<Range> {
        let (low, high) = self.randomised()?;
        let (quickest, all) = (duration(self.shortest()), count(self.count));
        let evidence = format!(
            "The quickest of {all} {what} took {quickest}; UM waits 0.5 to 1.5 times the interval."
        );
        Some(range(low, Some(high), evidence))
    }
}

impl NakSpacings {
    fn longest_backoff(&self) -> Option<Duration> {
        let repeats = &self.repeats;
        let has_draws =
            repeats.micros.iter().any(|&it| repeats.is_plausible(Nanos::from_micros(it)));
        has_draws.then(|| repeats.longest_interval() * 3 / 2)
    }

    /// The lower quartile and the median of the waits after an NCF. Those within a backoff are
    /// left out: that receiver missed the NCF.
    pub(crate) fn typical_suppression(&self) -> Option<(Duration, Duration)> {
        let backoff = self.longest_backoff().unwrap_or_default().into();
        let waits = self.after_ncfs.sorted(|wait| wait > backoff);
        (waits.len() >= 3).then(|| (micros(waits[waits.len() / 4]), micros(waits[waits.len() / 2])))
    }

    fn suppress(&self) -> Option<Range> {
        let (quartile, median) = self.typical_suppression()?;
        let evidence = format!(
            "After an NCF, the next NAK typically took {} ({} seen).",
            duration(median),
            count(self.after_ncfs.count)
        );
        // The waits include a round trip, which is shorter than the quickest first NAK.
        let low = quartile.saturating_sub(SLACK + self.first_naks.shortest());
        Some(range(low, Some(median + SLACK), evidence))
    }

    fn ignore(&self) -> Option<Range> {
        let (ignored, resent) = (self.longest_ignored, self.shortest_between_resends);
        let facts = [
            ignored.map(|wait| {
                format!("A NAK was ignored {} after a retransmission.", duration(wait))
            }),
            resent.map(|wait| format!("One packet was resent twice within {}.", duration(wait))),
        ];
        let evidence = facts.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let low = ignored.unwrap_or_default().saturating_sub(SLACK);
        ignored.or(resent).map(|_| range(low, resent.map(|wait| wait + SLACK), evidence))
    }

    fn generation(&self) -> Option<Range> {
        if self.longest_asking.is_zero() {
            return None;
        }
        let mut evidence =
            format!("A receiver kept NAKing one loss for {}.", duration(self.longest_asking));
        let high =
            self.longest_before_giving_up.zip(self.longest_backoff()).map(|(age, backoff)| {
                evidence +=
                    &format!(" Left unanswered, receivers stopped within {}.", duration(age));
                age + backoff
            });
        Some(range(self.longest_asking, high, evidence))
    }
}

impl SmSpacings {
    fn minimum(&self) -> Option<Range> {
        let first = self.first?;
        // The first SM is late by up to an interval, and the second comes after exactly two.
        let low = self.second.map_or(first / 2, |second| (second / 2).min(first));
        let evidence = format!("The first SM came {} after an original.", duration(first));
        Some(range(low.saturating_sub(SLACK), Some(first + SLACK), evidence))
    }

    fn maximum(&self) -> Option<Range> {
        let Some(plateau) = self.plateau else {
            let evidence = format!("The SM interval grew to {}.", duration(self.longest));
            let low = self.longest.saturating_sub(SLACK);
            return (!self.longest.is_zero()).then(|| range(low, None, evidence));
        };
        let slack = SLACK + plateau / 50;
        let evidence = format!("The SM interval stopped doubling at {}.", duration(plateau));
        Some(range(plateau.saturating_sub(slack), Some(plateau + slack), evidence))
    }
}

impl WindowExtent {
    fn size(&self) -> Option<Range> {
        if self.datagrams == 0 || self.longest_datagram == 0 {
            return None;
        }
        let held = self.datagrams as f64;
        // Whether UM counts the 20-byte header against the window is not documented.
        let payload = self.shortest_datagram.saturating_sub(20);
        let fullness = if self.turns_over { "and is full" } else { "and has not yet been full" };
        Some(Range {
            min: held * f64::from(payload),
            max: self.turns_over.then(|| (held + 1.0) * f64::from(self.longest_datagram)),
            evidence: format!(
                "The window holds {}, {fullness}.",
                counted(self.datagrams, "datagram")
            ),
        })
    }
}
