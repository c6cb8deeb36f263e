//! What relates one alert to another, such as "this session has stopped".
//!
//! The key of a new incident comes from the wire and the inventory alone, so that every sensor which
//! sees the cause gives the same key.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::cause::{Cause, stop_span};
use super::{Alert, AlertName};
use crate::inventory::Inventory;
use crate::report::{Session, SessionId};
use crate::time::{Span, Time, WallOffset, WallTime};

/// Trouble of one kind on one host or session is one incident while its pauses are shorter than this.
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// The session has sent nothing since this time. If it sends and stops again, that is another link.
    Stopped(SessionId, Time),
    /// The session has sent no message since this time.
    Frozen(SessionId, Time),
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
    Membership,
}

impl Link {
    /// How far apart in time two alerts may be. None if the link itself shows a common cause.
    pub fn reach(&self) -> Option<Duration> {
        match self {
            Self::Stopped(..)
            | Self::Frozen(..)
            | Self::Entry(_)
            | Self::AnyEntry
            | Self::Receiver(_) => None,
            Self::LossOn(_) | Self::SourceHost(_) | Self::Missing | Self::Membership => {
                Some(MAX_PAUSE)
            }
            Self::Subnet(_) | Self::Pair(_) | Self::Stale => Some(Duration::ZERO),
        }
    }
}

/// A link, and when its cause was on the wire.
pub type DatedLink = (Link, Span<WallTime>);

/// How an alert relates to others.
#[derive(Default)]
pub struct Links {
    /// The key of the incident that it opens, if it joins none.
    pub key: String,
    /// The most telling first.
    pub joins: Vec<DatedLink>,
    pub offers: Vec<DatedLink>,
}

impl Links {
    /// The first word of the key, such as `loss`.
    pub fn kind(&self) -> &str {
        self.key.split('-').next().unwrap_or_default()
    }

    pub fn of(cause: &Cause<'_>, inventory: &Inventory, clock: WallOffset) -> Self {
        use AlertName::*;
        let at = clock.wall(cause.at);
        let (span, mut links) = (Span::between(cause.began.unwrap_or(at), at), Self::default());
        let name = cause.labels.name;
        match (name, cause.sessions.first().copied(), &cause.labels.entry) {
            (SourcesUnreachable, Some(first), _) => {
                links.key = key("outage", subnet(first), span.first);
                cause.sessions.iter().for_each(|session| links.stopped(session, span, inventory));
            }
            (SourceMissing | FeedNotRedundant | TopicUnresolved, None, Some(entry)) => {
                links.key = format!("missing-{entry}-{}", at.timestamp().strftime("%Y%m%d"));
                links.add([Link::Entry(entry.clone()), Link::Missing], span);
                links.joins.insert(1, (Link::AnyEntry, span));
            }
            (TopicUnresolved | MulticastMembership, ..) => {
                links.key = key("deaf", name.name(), span.first);
                cause.sessions.iter().for_each(|session| links.stopped(session, span, inventory));
                links.add((name == MulticastMembership).then_some(Link::Membership), span);
            }
            (ReceiverHostLoss, ..) => links.lossy(cause, span),
            (FeedStale | FeedNotRedundant, Some(first), _) if !first.has_stopped() => {
                let period =
                    first.stale_periods().filter(|it| it.until.is_none()).min_by_key(|it| it.since);
                let span =
                    period.map_or(span, |it| clock.wall_span(Span::between(it.since, it.stale_at)));
                links.key = key("stale", host(first), span.first);
                links.add(
                    [
                        Link::Frozen(first.source.session_id(), first.evidence.last_message),
                        Link::Stale,
                    ],
                    span,
                );
            }
            // A receiver may give up on an idle source before the sensor calls that source silent.
            (_, Some(first), _) if first.has_stopped() || stop_span(first).last < cause.at => {
                let stop = clock.wall_span(stop_span(first));
                links.key = key("stopped", host(first), stop.first);
                links.stopped(first, Span::between(stop.first, at), inventory);
                let pair =
                    first.evidence.expectations.leg.iter().map(|it| Link::Pair(it.pair.clone()));
                links.add(
                    [Link::SourceHost(host(first)), Link::Subnet(subnet(first))]
                        .into_iter()
                        .chain(pair),
                    stop,
                );
            }
            (_, Some(_), _) => links.lossy(cause, span),
            (_, None, _) => {
                links.key = key("sensor", name.name(), span.first);
                links.offers.extend((name == MirrorQuiet).then_some((Link::AnyEntry, span)));
            }
        }
        // A pair with no leg left stands for the entries of its legs.
        let pair = cause.labels.entry.as_deref().filter(|_| name == SourceMissing);
        let legs = pair.into_iter().flat_map(|pair| inventory.legs(pair));
        links.offers.extend(legs.map(|(_, entry)| (Link::Entry(entry.name.clone()), span)));
        links
    }

    /// For an alert that already fires. The host that NAKs most on its session may be another by now.
    pub fn renewed(cause: &Cause<'_>, inventory: &Inventory, clock: WallOffset) -> Self {
        let mut links = Self::of(cause, inventory, clock);
        links.offers.retain(|(link, _)| {
            cause.labels.receiver.is_some() || !matches!(link, Link::Receiver(_))
        });
        links
    }

    /// For an alert from before a restart. The sensor no longer knows the sources that had stopped.
    pub fn of_stored(alert: &Alert) -> Self {
        use AlertName::*;
        let link = match alert.labels.name {
            MirrorQuiet | SourcesUnreachable | SourceExited | SourceSilent => Some(Link::AnyEntry),
            SourceMissing | FeedNotRedundant | TopicUnresolved => {
                alert.labels.entry.clone().map(Link::Entry)
            }
            _ => alert.labels.receiver.map(Link::Receiver),
        };
        Self {
            offers: Vec::from_iter(link.map(|it| (it, Span::at(alert.starts_at)))),
            ..Self::default()
        }
    }

    fn add(&mut self, links: impl IntoIterator<Item = Link>, span: Span<WallTime>) {
        for link in links {
            self.joins.push((link.clone(), span));
            self.offers.push((link, span));
        }
    }

    fn stopped(&mut self, session: &Session, away: Span<WallTime>, inventory: &Inventory) {
        let id = session.source.session_id();
        self.add([Link::Stopped(id, stop_span(session).first)], away);
        self.joins.push((Link::Frozen(id, session.evidence.last_message), away));
        // These are only offered. What receivers lack when the source is back is part of this
        // incident. But an earlier loss, or an earlier stop of the entry's source, is another.
        let subject = session.subject();
        let entries = inventory.required_entries(&subject).map(|it| Link::Entry(it.to_owned()));
        self.offers.extend(entries.chain([Link::LossOn(id)]).map(|link| (link, away)));
    }

    fn lossy(&mut self, cause: &Cause<'_>, span: Span<WallTime>) {
        let place = cause.host.or(cause.sessions.first().map(|session| host(session)));
        self.key = key("loss", place.unwrap_or(Ipv4Addr::UNSPECIFIED), span.first);
        self.add(cause.host.map(Link::Receiver), span);
        let sessions = cause.sessions.iter().map(|it| Link::LossOn(it.source.session_id()));
        match cause.labels.source {
            Some(_) => self.add(sessions, span),
            // A lossy host is no fault of its sessions, so later trouble on them is another incident.
            None => self.joins.extend(sessions.map(|link| (link, span))),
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
