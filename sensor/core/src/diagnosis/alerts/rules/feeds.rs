//! Feeds that have frozen, and pairs with one leg left.

use std::collections::BTreeSet;

use super::restarts::Stop;
use super::{AlertName, Cause, RuleContext};
use crate::diagnosis::stale;
use crate::inventory::Entry;
use crate::report::{Session, Severity};
use crate::words::list;

/// One cause for the session, however many of its topics are idle.
pub(super) fn stale<'a>(ctx: RuleContext<'a, '_>, session: &'a Session) -> Option<Cause<'a>> {
    // While a source is silent, its own alert says so.
    let last_alive =
        session.heard.filter(|_| session.has_stopped()).map_or(ctx.now, |(heard, _)| heard);
    let periods =
        || session.stale_periods().filter(|it| it.until.unwrap_or(last_alive) >= ctx.since);
    let at = periods().map(|it| it.until.unwrap_or(last_alive)).max()?;
    let worst = periods().max_by_key(|it| it.length(ctx.now))?;
    let (summary, description) =
        stale::describe(&session.named(), worst, periods(), ctx.report.clock);
    let cause =
        Cause::new(AlertName::FeedStale, Severity::Critical, at).saying(summary, description);
    let began = periods().map(|it| it.stale_at).min()?;
    let cause = cause.on_pairs(ctx.pairs.at_pause(session, worst));
    Some(cause.of(session).since(ctx.wall(began)).weighing(worst.length(ctx.now).as_secs()))
}

/// `excused` are the sources that may seem silent because of the mirror.
pub(super) fn not_redundant<'a>(
    ctx: RuleContext<'a, '_>,
    stops: &[Stop<'a>],
    excused: &[Stop<'a>],
) -> Vec<Cause<'a>> {
    if ctx.inventory.pair_names().next().is_none() {
        return Vec::new();
    }
    let restarting = stops.iter().filter(|stop| stop.is_planned && stop.back_at.is_none());
    let awaited = BTreeSet::from_iter(restarting.chain(excused).map(|stop| stop.session.source));
    let one_leg_left = |pair: &'a str| {
        let sessions = |leg: &'a str| ctx.pairs.sessions(pair, leg);
        let (up, down): (Vec<_>, Vec<_>) = ctx.inventory.legs(pair).partition(|(leg, _)| {
            sessions(leg).iter().any(|it| is_delivering(it) || awaited.contains(&it.source))
        });
        let [(last, _)] = up[..] else { return None };
        let (_, entry) = down.iter().find(|(_, entry)| is_due(ctx, entry))?;
        let names = list(down.iter().map(|(leg, _)| leg), down.len(), 3);
        let latest =
            down.iter().filter_map(|(leg, _)| sessions(leg).iter().max_by_key(|it| it.last_packet));
        let mut cause = Cause::new(AlertName::FeedNotRedundant, Severity::Warning, ctx.now).saying(
            format!("Only leg {last} of {pair} is left"),
            format!(
                "Leg {names} has no source that sends. A fault on leg {last} would now cost data."
            ),
        );
        cause.labels.entry = Some(pair.to_owned());
        cause.labels.inventory = entry.labels_when_missing.clone();
        cause.sessions = latest.copied().collect();
        Some(cause)
    };
    ctx.inventory.pair_names().filter_map(one_leg_left).collect()
}

fn is_delivering(session: &Session) -> bool {
    let is_frozen = session.stale_periods().any(|it| it.until.is_none() && it.topic.is_none());
    session.heard.is_some() && !session.has_stopped() && !is_frozen
}

/// Whether the leg's hours are under way, and it has had its time to start.
fn is_due(ctx: RuleContext<'_, '_>, entry: &Entry) -> bool {
    let (hours, now) = (ctx.inventory.hours_of(&entry.selector.example()), ctx.wall(ctx.now));
    ctx.inventory
        .open_hours(hours, now)
        .is_some_and(|open| now.since(open.since) >= open.start_grace)
}
