//! Feeds that have frozen, and pairs with one leg left or none.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::stops::Stop;
use super::{AlertName, Cause, RuleContext};
use crate::diagnosis::stale;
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
pub(super) fn missing_legs<'a>(
    ctx: RuleContext<'a, '_>,
    stops: &[Stop<'a>],
    excused: &[Stop<'a>],
) -> Vec<Cause<'a>> {
    if ctx.inventory.pair_names().next().is_none() {
        return Vec::new();
    }
    let restarting = stops.iter().filter(|stop| stop.is_awaited());
    let awaited = BTreeSet::from_iter(restarting.chain(excused).map(|stop| stop.session.source));
    let of_pair = |pair: &'a str| {
        let sessions = |leg: &'a str| ctx.pairs.sessions(pair, leg);
        let (up, down): (Vec<_>, Vec<_>) = ctx.inventory.legs(pair).partition(|(leg, _)| {
            sessions(leg).iter().any(|it| it.is_delivering() || awaited.contains(&it.source))
        });
        let (_, entry) = down
            .iter()
            .find(|(_, entry)| up.len() < 2 && ctx.inventory.is_due(entry, ctx.wall(ctx.now)))?;
        let names = list(down.iter().map(|(leg, _)| leg), down.len(), 3);
        let latest =
            down.iter().filter_map(|(leg, _)| sessions(leg).iter().max_by_key(|it| it.last_packet));
        let mut latest = Vec::from_iter(latest.copied());
        // The leg that went last decides which incident this is.
        latest.sort_by_key(|it| Reverse(it.evidence.last_message));
        let about_pair = |name, severity| {
            let mut cause = Cause::new(name, severity, ctx.now);
            (cause.labels.entry, cause.sessions) = (Some(pair.to_owned()), latest.clone());
            cause.labels.inventory = entry.labels_when_missing.clone();
            cause
        };
        let one_left = about_pair(AlertName::FeedNotRedundant, Severity::Warning);
        if let [(last, _)] = up[..] {
            let description = format!(
                "Leg {names} has no source that sends. A fault on leg {last} would now cost data."
            );
            return Some(vec![
                one_left.saying(format!("Only leg {last} of {pair} is left"), description),
            ]);
        }
        let worse = match latest.first().filter(|it| !it.has_stopped()) {
            Some(frozen) => stale(ctx, frozen)?,
            None => about_pair(AlertName::SourceMissing, Severity::Critical).saying(
                format!("No leg of {pair} is left"),
                format!("Legs {names} have no source that sends."),
            ),
        };
        Some(vec![one_left.under(&(worse.key(), Severity::Critical)), worse])
    };
    ctx.inventory.pair_names().filter_map(of_pair).flatten().collect()
}
