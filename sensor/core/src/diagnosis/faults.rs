//! Which faults one minute of loss shows, how severe each is, and when it was on the wire.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::thresholds::MIN_NOTABLE_LOSSES;
use crate::report::{Fault, LossPeriod, Severity, Sighting};
use crate::time::Span;

/// A host with this share of a session's losses is the one to look at.
pub(super) const DOMINANT_SHARE: f64 = 0.8;
/// Loss is upstream if unseen originals are NAKed this many times as often as seen ones. Originals
/// that only the mirror lost are NAKed no more often than others.
const UPSTREAM_CONTRAST: f64 = 3.0;
const MIN_UPSTREAM: u64 = 3;
/// Fewer refusals, or a smaller share of the repeated NAKs, can happen by chance.
const MIN_REFUSALS: u64 = 3;
const MIN_SHARE_REFUSED: f64 = 0.1;
/// An NCF delays recovery by a second, so it weighs as much as this many losses.
const NCF_WEIGHT: u64 = 10;

impl LossPeriod {
    /// `notable` is `alerts.notable_loss_ratio`. The times include those of dropped periods.
    pub(crate) fn sightings(&self, notable: f64) -> impl Iterator<Item = Sighting> {
        let own = [
            self.loss_before_mirror(notable),
            self.loss_after_mirror(notable),
            self.repeats_refused(notable),
            self.rate_limit(notable),
        ];
        let with_dropped = |own: Sighting| self.dropped.iter().find_map(|it| it.joined(own));
        own.into_iter().flatten().map(move |own| with_dropped(own).unwrap_or(own))
    }

    /// Every network loses a little. That is worth knowing, but is no warning.
    pub(super) fn severity_of_losing(&self, datagrams: u64, notable: f64) -> Severity {
        let is_notable = datagrams >= MIN_NOTABLE_LOSSES && self.share(datagrams) >= notable;
        if is_notable { Severity::Warning } else { Severity::Info }
    }

    /// The hosts that lost datagrams after the mirror, with their losses. The worst comes first.
    pub(super) fn hosts(&self) -> Vec<(Ipv4Addr, u64)> {
        let mut hosts = BTreeMap::<Ipv4Addr, u64>::new();
        for (address, part) in &self.receivers {
            *hosts.entry(*address.ip()).or_default() += part.lost;
        }
        let mut hosts = Vec::from_iter(hosts);
        hosts.sort_by_key(|&(host, lost)| (Reverse(lost), host));
        hosts
    }

    pub(super) fn lost_before_mirror(&self) -> u64 {
        self.origins.unseen.min(self.unseen)
    }

    fn loses_upstream(&self) -> bool {
        let origins = self.origins;
        let of_unseen = origins.unseen as f64 / self.unseen.max(1) as f64;
        let of_seen = origins.seen as f64 / self.span() as f64;
        // Nearly all unseen originals must have been NAKed, or a much larger share than of the seen.
        let is_clear =
            of_unseen >= 0.9 || of_unseen >= 0.2 && of_unseen >= of_seen * UPSTREAM_CONTRAST;
        self.unseen > 0 && is_clear && (origins.unseen >= MIN_UPSTREAM || origins.seen == 0)
    }

    fn loss_before_mirror(&self, notable: f64) -> Option<Sighting> {
        let seen = self.origins.unseen_times.filter(|_| self.loses_upstream())?;
        let severity = self.severity_of_losing(self.lost_before_mirror(), notable);
        Some(Sighting { fault: Fault::LossBeforeMirror, severity, seen })
    }

    fn loss_after_mirror(&self, notable: f64) -> Option<Sighting> {
        let origins = self.origins;
        // On a mirror that reorders, a few upstream losses look as if they had passed the mirror.
        if origins.seen == 0 || self.loses_upstream() && origins.seen < origins.unseen / 10 {
            return None;
        }
        let hosts = self.hosts();
        let all: u64 = hosts.iter().map(|(_, lost)| lost).sum();
        let &(worst, lost) = hosts.first()?;
        let host = (lost as f64 >= all as f64 * DOMINANT_SHARE).then_some(worst);
        let parts = self.receivers.iter().filter(|(it, _)| host.is_none_or(|ip| ip == *it.ip()));
        let seen = Span::covering(parts.map(|(_, it)| Span::between(it.first_loss, it.last_loss)))?;
        let severity = self.severity_of_losing(origins.seen, notable);
        Some(Sighting { fault: Fault::LossAfterMirror(host), severity, seen })
    }

    fn repeats_refused(&self, notable: f64) -> Option<Sighting> {
        let repeats = self.refused_repeats;
        let is_no_chance = repeats.refused >= MIN_REFUSALS
            && repeats.refused as f64 >= repeats.repeats as f64 * MIN_SHARE_REFUSED;
        let seen = repeats.refused_times.filter(|_| is_no_chance)?;
        let severity = self.severity_of_losing(repeats.refused * NCF_WEIGHT, notable);
        Some(Sighting { fault: Fault::RefusedRepeats, severity, seen })
    }

    fn rate_limit(&self, notable: f64) -> Option<Sighting> {
        let seen = self.rate_limit_times.filter(|_| self.delayed + self.shed > 0)?;
        let severity = match self.shed {
            0 => self.severity_of_losing(self.delayed * NCF_WEIGHT, notable),
            _ => Severity::Warning,
        };
        Some(Sighting { fault: Fault::RateLimit, severity, seen })
    }
}

impl Sighting {
    /// The two as one. None unless they have the same fault and severity, so that a stray loss
    /// does not make an old warning active again.
    pub(crate) fn joined(self, other: Sighting) -> Option<Sighting> {
        let seen = Span::covering([self.seen, other.seen])?;
        ((self.fault, self.severity) == (other.fault, other.severity))
            .then_some(Sighting { seen, ..self })
    }
}
