//! Sources that have stopped: whether they should be up, and whether they came back in time.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use super::RuleContext;
use crate::report::{ExitEvidence, Session, SessionId};
use crate::time::{Time, WallTime};

/// A silence alert waits this long, in case other hosts go silent too and one alert covers all.
pub(super) const SILENCE_ALERT_DELAY: Duration = Duration::from_secs(3);
/// A new session may begin this long before the last packet of the session that it replaces.
const OVERLAP: Duration = Duration::from_secs(1);

/// A source that is silent or has exited.
#[derive(Clone, Copy)]
pub struct Stop<'a> {
    pub session: &'a Session,
    /// When the publisher's next session began.
    pub back_at: Option<Time>,
    pub successor: Option<SessionId>,
    /// When its `restart_grace` ends. None without one.
    pub deadline: Option<Time>,
    /// It was back within its grace, or still may be.
    pub is_planned: bool,
}

impl Stop<'_> {
    pub fn missed_deadline(&self) -> Option<Time> {
        self.deadline.filter(|_| !self.is_planned)
    }

    /// It is away, and its grace has not ended.
    pub fn is_awaited(&self) -> bool {
        self.is_planned && self.back_at.is_none()
    }

    /// When the stop became a reason to tell someone.
    pub fn noticed(&self) -> Time {
        self.session.found_absent.max(self.missed_deadline().unwrap_or_default())
    }
}

#[derive(Default)]
pub struct Restarts {
    /// For each stopped session, the session that took over and when.
    successors: BTreeMap<SessionId, (SessionId, Time)>,
}

impl Restarts {
    /// The stops that may still matter to an alert, in the report's order.
    pub(super) fn stops<'a>(&mut self, ctx: RuleContext<'a, '_>) -> Vec<Stop<'a>> {
        let long_ago = ctx.since - ctx.config.timers.activity_timeout;
        let matters = |it: &&Session| {
            let last_loss = it.receivers.iter().filter_map(|receiver| receiver.last_unrecovered);
            it.exit.is_none()
                || last_loss.chain(deadline(it)).fold(it.found_absent, Time::max) >= long_ago
        };
        let stopped = Vec::from_iter(ctx.sessions().filter(|it| it.has_stopped()).filter(matters));
        let earliest = stopped.iter().filter_map(|it| it.last_packet).min().unwrap_or_default();
        let young = LazyCell::new(|| by_host_and_group(ctx, earliest));
        let known = std::mem::take(&mut self.successors);
        let mut taken = BTreeSet::from_iter(known.values().map(|&(successor, _)| successor));
        let stops = stopped.into_iter().map(|session| {
            let id = session.source.session_id();
            let successor = known.get(&id).copied().or_else(|| {
                let candidates = places(session).into_iter().filter_map(|place| young.get(&place));
                let next = successor(session, candidates.flatten().copied(), &taken)?;
                taken.insert(next.source.session_id());
                Some((
                    next.source.session_id(),
                    ctx.now - ctx.wall(ctx.now).since(next.first_packet),
                ))
            });
            self.successors.extend(successor.map(|it| (id, it)));
            let (back_at, deadline) = (successor.map(|(_, at)| at), deadline(session));
            let is_planned = deadline.is_some_and(|it| back_at.unwrap_or(ctx.now) < it);
            Stop { session, successor: successor.map(|(id, _)| id), back_at, deadline, is_planned }
        });
        stops.collect()
    }
}

/// The grace counts from the latest moment at which the source may have stopped.
fn deadline(session: &Session) -> Option<Time> {
    let (grace, (heard, due)) = session.evidence.expectations.restart_grace.zip(session.heard)?;
    let exited = session.exit.map_or(due, |exit| heard + exit.before.since(exit.after));
    Some(due.min(exited) + grace)
}

fn places(session: &Session) -> [Ipv4Addr; 2] {
    [*session.source.endpoint.ip(), *session.source.group.ip()]
}

fn by_host_and_group<'a>(
    ctx: RuleContext<'a, '_>,
    since: WallTime,
) -> BTreeMap<Ipv4Addr, Vec<&'a Session>> {
    let mut index = BTreeMap::<_, Vec<_>>::new();
    for session in ctx.sessions().filter(|it| it.heard.is_some() && began_after(it, since)) {
        places(session).into_iter().for_each(|place| index.entry(place).or_default().push(session));
    }
    index
}

fn began_after(session: &Session, last_packet: WallTime) -> bool {
    last_packet.since(session.first_packet) <= OVERLAP
}

/// A publisher may come back on another port, or on a standby host. Its topics then identify it.
/// Without topic names its host and group must do, and each new session stands for one old one.
fn successor<'a>(
    old: &Session,
    candidates: impl Iterator<Item = &'a Session>,
    taken: &BTreeSet<SessionId>,
) -> Option<&'a Session> {
    let last_packet = old.last_packet?;
    let is_unnamed = |it: &Session| it.topic_names().next().is_none();
    let is_same_publisher = |new: &&Session| {
        let by_address = new.source.endpoint == old.source.endpoint && new.vlan == old.vlan
            || places(new) == places(old) && !taken.contains(&new.source.session_id());
        if is_unnamed(old) || is_unnamed(new) { by_address } else { old.shares_a_topic(new) }
    };
    let later = candidates
        .filter(|new| new.first_packet > old.first_packet && began_after(new, last_packet));
    later.filter(is_same_publisher).min_by_key(|new| new.first_packet)
}

/// Whether the source should be up at `time`, and also when it was last heard. So a source that
/// left at Friday's close raises no exit alert on Monday. `LbtSourceMissing` covers that.
pub(super) fn should_be_up(ctx: RuleContext<'_, '_>, session: &Session, time: WallTime) -> bool {
    let subject = session.subject();
    let is_last_leg = || ctx.pairs.at_stop(session).is_some_and(|it| it.are_in_trouble);
    [time, session.last_packet.unwrap_or(time)].into_iter().all(|time| {
        ctx.inventory.should_be_up(&subject, time)
            || is_last_leg()
                && ctx.inventory.open_hours(ctx.inventory.hours_of(&subject), time).is_some()
    })
}

/// Each host once, of sessions that are in the report's order.
pub(super) fn hosts<'a>(
    sessions: impl Iterator<Item = &'a Session>,
) -> impl Iterator<Item = Ipv4Addr> {
    let mut last = None;
    sessions
        .map(|session| *session.source.endpoint.ip())
        .filter(move |&host| last.replace(host) != Some(host))
}

/// Whether the source stopped sending with no ICMP error and no restart.
pub(super) fn went_silent(session: &Session) -> bool {
    session.exit.is_none_or(|exit| exit.evidence == ExitEvidence::Silence)
}
