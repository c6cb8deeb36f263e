//! Groups alerts into incidents, so that one cause pages once.
//!
//! Each alert offers links, such as "this session has stopped". A new alert joins the incident that
//! offers one of its links. Otherwise it opens an incident. The key of a new incident comes from the
//! wire and the inventory alone, so that every sensor which sees the cause gives the same key.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::cause::{AlertKey, Cause, stop_span};
use super::{Alert, AlertName};
use crate::inventory::{Inventory, Subject};
use crate::report::{Session, SessionId, Severity};
use crate::time::{Time, WallOffset, WallTime};

/// Trouble of one kind on one host or session is one incident while its pauses are shorter than this.
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    /// The session sends no data.
    Stopped(SessionId),
    /// A source of this inventory entry has stopped.
    Entry(String),
    /// The sensor cannot tell which sources the trouble affects.
    AnyEntry,
    /// This receiver host loses packets.
    Receiver(Ipv4Addr),
    LossOn(SessionId),
    SourceHost(Ipv4Addr),
    Subnet(Ipv4Addr),
    Pair(String),
    Stale,
    Missing,
}

impl Link {
    /// How far apart in time two alerts may be. None if the link shows a common cause at any time.
    fn reach(&self) -> Option<Duration> {
        match self {
            Self::Stopped(_) | Self::Entry(_) | Self::AnyEntry | Self::Receiver(_) => None,
            Self::LossOn(_) | Self::SourceHost(_) | Self::Missing => Some(MAX_PAUSE),
            Self::Subnet(_) | Self::Pair(_) | Self::Stale => Some(Duration::ZERO),
        }
    }
}

/// How an alert relates to others.
pub struct Links {
    /// The key of the incident that it opens, if it joins none.
    key: String,
    /// The most telling first.
    joins: Vec<Link>,
    offers: Vec<Link>,
    /// When its cause was on the wire.
    span: RangeInclusive<WallTime>,
}

impl Links {
    /// The first word of the key, such as `loss`.
    pub fn kind(&self) -> &str {
        self.key.split('-').next().unwrap_or_default()
    }

    pub fn of(cause: &Cause<'_>, inventory: &Inventory, clock: WallOffset) -> Self {
        use AlertName::*;
        let at = clock.wall(cause.at);
        let began = cause.began.unwrap_or(at);
        let mut links =
            Self { key: String::new(), joins: vec![], offers: vec![], span: began..=at };
        let (name, first) = (cause.labels.name, cause.sessions.first());
        match (name, first, &cause.labels.entry) {
            (SourcesUnreachable, Some(first), _) => {
                links.key = key("outage", subnet(first), began);
                cause.sessions.iter().for_each(|session| links.stopped(session, inventory));
            }
            (SourceMissing | FeedNotRedundant, None, Some(entry)) => {
                links.key = format!("missing-{entry}-{}", at.timestamp().strftime("%Y%m%d"));
                links.add([Link::Entry(entry.clone()), Link::Missing]);
                links.joins.insert(1, Link::AnyEntry);
            }
            (ReceiverHostLoss, ..) => links.lossy(cause),
            (FeedStale | FeedNotRedundant, Some(first), _) if !first.has_stopped() => {
                let period =
                    first.stale_periods().filter(|it| it.until.is_none()).min_by_key(|it| it.since);
                if let Some(period) = period {
                    links.span = clock.wall(period.since)..=clock.wall(period.stale_at);
                }
                links.key = key("stale", host(first), *links.span.start());
                links.stopped(first, inventory);
                links.add([Link::Stale]);
            }
            // A receiver may give up on an idle source before the sensor calls that source silent.
            (_, Some(first), _) if first.has_stopped() || *stop_span(first).end() < cause.at => {
                let span = stop_span(first);
                links.span = clock.wall(*span.start())..=clock.wall(*span.end());
                links.key = key("stopped", host(first), *links.span.start());
                cause.sessions.iter().for_each(|session| links.stopped(session, inventory));
                links.add([Link::SourceHost(host(first)), Link::Subnet(subnet(first))]);
                links.add(
                    first.evidence.expectations.leg.iter().map(|it| Link::Pair(it.pair.clone())),
                );
            }
            (_, Some(_), _) => links.lossy(cause),
            (_, None, _) => {
                links.key = key("sensor", name.name(), began);
                links.offers.extend((name == MirrorQuiet).then_some(Link::AnyEntry));
            }
        }
        links
    }

    /// For an alert from before a restart. The sensor no longer knows the sources that had stopped.
    fn of_stored(alert: &Alert) -> Vec<Link> {
        use AlertName::*;
        let session = alert.session().map(|session| session.session_id());
        let links = match alert.labels.name {
            MirrorQuiet | SourcesUnreachable | SourceExited | SourceSilent => {
                [Some(Link::AnyEntry), session.map(Link::Stopped)]
            }
            SourceMissing | FeedNotRedundant | FeedStale => {
                [alert.labels.entry.clone().map(Link::Entry), session.map(Link::Stopped)]
            }
            _ => [alert.labels.receiver.map(Link::Receiver), session.map(Link::LossOn)],
        };
        links.into_iter().flatten().collect()
    }

    fn add(&mut self, links: impl IntoIterator<Item = Link>) {
        for link in links {
            self.joins.push(link.clone());
            self.offers.push(link);
        }
    }

    fn stopped(&mut self, session: &Session, inventory: &Inventory) {
        self.add([Link::Stopped(session.source.session_id())]);
        // Only offered: the next stop of this entry's source is another incident.
        let subject = Subject::source(session);
        self.offers
            .extend(inventory.required_entries(&subject).map(|it| Link::Entry(it.to_owned())));
    }

    fn lossy(&mut self, cause: &Cause<'_>) {
        let place = cause.host.or(cause.sessions.first().map(|session| host(session)));
        self.key = key("loss", place.unwrap_or(Ipv4Addr::UNSPECIFIED), *self.span.start());
        self.add(cause.host.map(Link::Receiver));
        // A lossy host is no fault of its sessions, so other trouble on them is another incident.
        if cause.labels.source.is_some() {
            self.add(cause.sessions.iter().map(|it| Link::LossOn(it.source.session_id())));
        }
    }
}

/// Sensors' clocks differ a little, so the key has only the minute.
fn key(kind: &str, place: impl std::fmt::Display, at: WallTime) -> String {
    format!("{kind}-{place}-{}", at.timestamp().strftime("%Y%m%dT%H%MZ"))
}

fn host(session: &Session) -> Ipv4Addr {
    *session.source.endpoint.ip()
}

/// The first address of the source's /24.
fn subnet(session: &Session) -> Ipv4Addr {
    Ipv4Addr::from_bits(host(session).to_bits() & !0xff)
}

struct Offer {
    incident: String,
    span: RangeInclusive<WallTime>,
}

/// The incidents that have a firing alert.
#[derive(Default)]
pub struct Incidents {
    /// Each incident's firing alerts, by severity and then by the order in which they fired.
    members: BTreeMap<String, BTreeMap<(Severity, u64), AlertKey>>,
    offers: BTreeMap<Link, Offer>,
    has_old_offers: bool,
}

impl Incidents {
    /// The key of the incident that a new alert belongs to.
    pub fn find(&self, name: AlertName, severity: Severity, links: &Links) -> String {
        let joined = links.joins.iter().filter_map(|link| {
            let Offer { incident, span } = self.offers.get(link)?;
            let worst = self.severity(incident)?;
            // Two things at one time may be chance. That is enough to save a page, not to share one.
            let is_related = link.reach().is_none_or(|reach| {
                let apart = links
                    .span
                    .start()
                    .since(*span.end())
                    .max(span.start().since(*links.span.end()));
                apart <= reach && worst >= severity
            });
            is_related.then_some((incident, worst))
        });
        let gravest = joined.min_by_key(|&(_, worst)| Reverse(worst));
        gravest.map(|(incident, _)| incident.clone()).unwrap_or_else(|| {
            // Separate outages are separate incidents, even in one subnet and one minute.
            let is_taken = |key: &String| {
                name == AlertName::SourcesUnreachable && self.severity(key).is_some()
            };
            let numbered = (2..).map(|number| format!("{}-{number}", links.key));
            [links.key.clone()]
                .into_iter()
                .chain(numbered)
                .find(|key| !is_taken(key))
                .unwrap_or_default()
        })
    }

    pub fn offer(&mut self, incident: &str, links: &Links) {
        for link in &links.offers {
            // A milder incident does not take a link from a graver one.
            let holder = self.offers.get(link).filter(|_| link.reach().is_none());
            if holder.is_none_or(|it| self.severity(&it.incident) <= self.severity(incident)) {
                self.offers.insert(
                    link.clone(),
                    Offer { incident: incident.to_owned(), span: links.span.clone() },
                );
            }
        }
    }

    pub fn offer_stored(&mut self, incident: &str, alert: &Alert) {
        let (offers, span) = (Links::of_stored(alert), alert.starts_at..=WallTime(Time::NEVER.0));
        self.offer(incident, &Links { key: String::new(), joins: Vec::new(), offers, span });
    }

    /// `place` is the alert's severity and its number.
    pub fn add(&mut self, incident: &str, place: (Severity, u64), key: AlertKey) {
        self.members.entry(incident.to_owned()).or_default().insert(place, key);
    }

    pub fn remove(&mut self, incident: &str, place: (Severity, u64)) {
        let Some(members) = self.members.get_mut(incident) else { return };
        members.remove(&place);
        if members.is_empty() {
            self.members.remove(incident);
            self.has_old_offers = true;
        }
    }

    /// Forgets the links of incidents that have ended.
    pub fn prune(&mut self) {
        if std::mem::take(&mut self.has_old_offers) {
            self.offers.retain(|_, offer| self.members.contains_key(&offer.incident));
        }
    }

    /// The latest of the incident's most severe alerts, with its severity and number.
    pub fn worst(&self, incident: &str) -> Option<(&(Severity, u64), &AlertKey)> {
        self.members.get(incident)?.last_key_value()
    }

    pub fn severity(&self, incident: &str) -> Option<Severity> {
        self.worst(incident).map(|((severity, _), _)| *severity)
    }
}
