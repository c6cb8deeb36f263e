//! Sources on several hosts that went silent at the same moment.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use super::stops::{SILENCE_ALERT_DELAY, Stop, hosts, should_be_up, went_silent};
use super::{AlertKey, AlertName, Cause, RuleContext};
use crate::diagnosis::alerts::cause::stop_span;
use crate::diagnosis::common_subnet;
use crate::diagnosis::pairs::Pairs;
use crate::report::{LossReason, Session, SessionId, Severity};
use crate::time::{Span, Time};
use crate::words::{count, counted, list};

/// Groups of sources that stop within this time of each other are one outage.
const MAX_GAP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Outages {
    /// The span in which each outage's sources stopped, by the moment at which it was first placed.
    /// An idle source is noticed late, and joins by this span.
    spans: BTreeMap<Time, Span>,
    members: BTreeMap<SessionId, Time>,
}

/// The key and the severity of the alert that stands for each session.
pub type Covers = BTreeMap<SessionId, (AlertKey, Severity)>;

impl Outages {
    pub(super) fn causes<'a>(
        &mut self,
        ctx: RuleContext<'a, '_>,
        stops: &[Stop<'a>],
    ) -> (Vec<Cause<'a>>, Covers) {
        let outages = self.group(ctx, stops);
        self.spans.retain(|moment, _| outages.contains_key(moment));
        self.members.clear();
        let (mut causes, mut covers) = (Vec::new(), Covers::new());
        for (moment, mut stops) in outages {
            stops.sort_by_key(|stop| stop.session.source);
            let ids = || stops.iter().map(|stop| stop.session.source.session_id());
            self.members.extend(ids().map(|id| (id, moment)));
            let Some(cause) = unreachable(ctx, moment, &stops) else { continue };
            covers.extend(ids().map(|id| (id, (cause.key(), cause.labels.severity))));
            causes.push(cause);
        }
        (causes, covers)
    }

    fn group<'a>(
        &mut self,
        ctx: RuleContext<'_, '_>,
        stops: &[Stop<'a>],
    ) -> BTreeMap<Time, Vec<Stop<'a>>> {
        let min_hosts = ctx.config.alerts.unreachable_hosts;
        let (mut outages, mut alone) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for &stop in stops {
            let own = self.members.get(&stop.session.source.session_id());
            // A publisher that is back with a new session was not cut off.
            let may_join = went_silent(stop.session) && stop.back_at.is_none();
            let mut known = self.spans.iter().filter(|(moment, _)| may_join || own == Some(moment));
            match known.find(|(_, span)| span.overlaps(stop_span(stop.session))) {
                Some((&moment, _)) => outages.entry(moment).or_default().push(stop),
                None if may_join => alone.push(stop),
                None => {}
            }
        }
        while let Some(moment) = busiest_moment(&alone, min_hosts) {
            let stops = Vec::from_iter(
                alone.extract_if(.., |it| stop_span(it.session).overlaps(Span::at(moment))),
            );
            let end = stops.iter().map(|it| stop_span(it.session).last).min().unwrap_or(moment);
            let near = self
                .spans
                .iter()
                .find(|(_, it)| it.overlaps(Span::between(moment - MAX_GAP, end + MAX_GAP)));
            let (id, span) = near.map_or((moment, Span::between(moment, end)), |(&id, it)| {
                (id, Span::between(moment.min(it.first), end.max(it.last)))
            });
            self.spans.insert(id, span);
            outages.entry(id).or_default().extend(stops);
        }
        // A lone source joins an outage whose idle members may have stopped when it did. It first
        // waits, since it may be the start of another outage.
        alone.retain(|it| {
            self.members.contains_key(&it.session.source.session_id())
                || it.session.found_absent + SILENCE_ALERT_DELAY <= ctx.now
        });
        for (&moment, members) in &mut outages {
            let mut ends = Vec::from_iter(members.iter().map(|it| stop_span(it.session).last));
            ends.sort_unstable();
            let Some(&end) = ends.iter().nth_back(min_hosts - 2) else { continue };
            members.extend(
                alone.extract_if(.., |it| {
                    stop_span(it.session).overlaps(Span::between(moment, end))
                }),
            );
        }
        outages
    }
}

/// The moment at which the most hosts may have stopped, if these are at least `min_hosts`.
fn busiest_moment(stops: &[Stop<'_>], min_hosts: usize) -> Option<Time> {
    let edges = stops.iter().flat_map(|stop| {
        let (span, host) = (stop_span(stop.session), *stop.session.source.endpoint.ip());
        [(span.first, false, host), (span.last, true, host)]
    });
    let mut edges = Vec::from_iter(edges);
    edges.sort_unstable();
    let (mut open, mut busiest) = (BTreeMap::<Ipv4Addr, usize>::new(), (min_hosts, None));
    for (at, closes, host) in edges {
        let sessions = open.entry(host).or_default();
        *sessions = if closes { sessions.saturating_sub(1) } else { *sessions + 1 };
        if *sessions == 0 {
            open.remove(&host);
        }
        if !closes && open.len() >= busiest.0 {
            busiest = (open.len(), Some(at));
        }
    }
    busiest.1
}

fn unreachable<'a>(
    ctx: RuleContext<'a, '_>,
    moment: Time,
    stops: &[Stop<'a>],
) -> Option<Cause<'a>> {
    let is_still_away = |stop: &Stop<'_>| stop.session.exit.is_none() && stop.back_at.is_none();
    let times = stops.iter().map(|stop| if is_still_away(stop) { ctx.now } else { stop.noticed() });
    let at = times.max().filter(|&at| at >= ctx.since)?;
    let sessions = Vec::from_iter(stops.iter().map(|stop| stop.session));
    let last_packet = sessions.iter().filter_map(|it| it.last_packet).max()?;
    let hosts = Vec::from_iter(hosts(sessions.iter().copied()));
    let (sources, on_hosts) =
        (counted(sessions.len() as u64, "source"), counted(hosts.len() as u64, "host"));
    let summary =
        format!("{sources} on {on_hosts} went silent together{}", in_common(&sessions, &hosts));
    let mut description = format!(
        "The last packet from any of them came at {last_packet}, and the mirror still carries other frames. Hosts: {}.",
        list(&hosts, hosts.len(), 10)
    );
    let left: u64 = sessions.iter().map(|it| it.losses.certain(LossReason::SourceExit)).sum();
    if left > 0 {
        description += &format!(" They left {} losses unrecovered.", count(left));
    }
    let severity =
        if is_harmless(ctx, moment, stops) { Severity::Info } else { Severity::Critical };
    let mut cause =
        Cause::new(AlertName::SourcesUnreachable, severity, at).saying(summary, description);
    // Where they all belong to one team, so does the alert.
    let labels = sessions.iter().map(|session| ctx.inventory.labels_for(&session.subject()));
    cause.labels.inventory = labels.reduce(|mut common, other| {
        common.retain(|name, value| other.get(name) == Some(value));
        common
    })?;
    // After a restart grace, the alert begins when the grace ended. With an older start, Alertmanager
    // would skip its `group_wait` and page before the other sensors have reported.
    let late = stops.iter().filter_map(|stop| stop.missed_deadline()).min();
    let began = late.map_or(last_packet, |deadline| ctx.wall(deadline));
    let other_legs = Pairs::worst(sessions.iter().map(|it| ctx.pairs.at_stop(it)));
    let mut cause = cause.on_pairs(other_legs).since(began).weighing(sessions.len() as u64);
    (cause.occurrence, cause.sessions) = (moment.0, sessions);
    Some(cause)
}

/// Publishers go together at the close too, and when they are restarted together.
fn is_harmless(ctx: RuleContext<'_, '_>, moment: Time, stops: &[Stop<'_>]) -> bool {
    let noticed = stops.iter().map(|it| it.noticed()).max().unwrap_or(moment);
    let is_closed =
        [moment, noticed].into_iter().any(|it| ctx.inventory.plant_is_closed(ctx.wall(it)));
    let unplanned = || stops.iter().filter(|stop| !stop.is_planned);
    let is_expected = |stop: &Stop<'_>| should_be_up(ctx, stop.session, ctx.wall(stop.noticed()));
    let enough_hosts =
        hosts(unplanned().map(|it| it.session)).nth(ctx.config.alerts.unreachable_hosts - 1);
    // Members that come back leave the outage, so fewer hosts alone do not make it harmless.
    let is_restart = stops.iter().any(|it| it.is_planned)
        && enough_hosts.is_none()
        && unplanned().all(|it| it.deadline.is_none());
    is_restart || is_closed && !unplanned().any(is_expected)
}

/// As in ", all in subnet 10.1.2.0/24 and VLAN 7".
fn in_common(sessions: &[&Session], hosts: &[Ipv4Addr]) -> String {
    let Some(first) = sessions.first() else { return String::new() };
    let same_vlan = sessions.iter().all(|it| it.vlan == first.vlan);
    let same_group = sessions.iter().all(|it| it.source.group == first.source.group);
    let shared = [
        common_subnet(hosts.iter().copied()).map(|subnet| format!("subnet {subnet}")),
        first.vlan.filter(|_| same_vlan).map(|vlan| format!("VLAN {vlan}")),
        same_group.then(|| format!("group {}", first.source.group)),
    ];
    let shared = Vec::from_iter(shared.into_iter().flatten());
    if shared.is_empty() {
        String::new()
    } else {
        format!(", all in {}", list(&shared, shared.len(), 3))
    }
}
