//! Recovery that is overloaded or slow.

use std::time::Duration;

use super::{AlertName, Cause, RuleContext};
use crate::report::{Session, Severity};
use crate::time::Time;
use crate::words::{counted, list, percent};

/// A ratio may cross its threshold as old counts leave the window. So it is a cause only if what it
/// counts has happened this recently.
const RECENTLY: Duration = Duration::from_secs(2);

pub(super) fn causes<'a>(ctx: RuleContext<'a, '_>, session: &'a Session) -> Vec<Cause<'a>> {
    let of_session =
        [nak_storm(ctx, session), high_ncf_ratio(ctx, session), slow_recovery(ctx, session)];
    of_session.into_iter().flatten().chain(slow_receivers(ctx, session)).collect()
}

fn if_recent(ctx: RuleContext<'_, '_>, at: Time) -> Option<Time> {
    (at >= ctx.before.min(ctx.now - RECENTLY)).then_some(at)
}

fn nak_storm<'a>(ctx: RuleContext<'_, '_>, session: &'a Session) -> Option<Cause<'a>> {
    let storm = session.evidence.storm.as_ref().filter(|storm| storm.last_seen >= ctx.since)?;
    let drivers = list(storm.drivers.iter().map(|(driver, _)| driver), storm.drivers.len(), 3);
    let summary = format!("A NAK storm on {}, driven by {drivers}", session.named());
    let cause = Cause::new(AlertName::NakStorm, Severity::Critical, storm.last_seen);
    Some(
        cause
            .saying(summary, format!("{}.", storm.describe()))
            .of(session)
            .since(storm.began)
            .weighing(storm.naks),
    )
}

fn slow_receivers<'a>(
    ctx: RuleContext<'a, '_>,
    session: &'a Session,
) -> impl Iterator<Item = Cause<'a>> {
    session.receivers.iter().filter_map(move |receiver| {
        let period = receiver.slow.filter(|period| period.last_seen >= ctx.since)?;
        let lag = counted(period.worst_lag, "datagram");
        let summary =
            format!("Receiver {} fell {lag} behind {}", receiver.named(), session.named());
        let cause = Cause::new(AlertName::SlowReceiver, Severity::Warning, period.last_seen);
        let cause = cause.saying(summary, period.describe()).of(session);
        Some(cause.at_host(*receiver.address.ip()).since(period.began).weighing(period.worst_lag))
    })
}

fn high_ncf_ratio<'a>(ctx: RuleContext<'_, '_>, session: &'a Session) -> Option<Cause<'a>> {
    let (recent, config) = (session.recent, &ctx.config.alerts);
    let at = if_recent(ctx, session.evidence.last_ncf)?;
    let ratio = recent.ncf_ratio().filter(|_| config.refuses_too_many(recent))?;
    let summary = format!("Source {} refuses {} of NAKs", session.named(), percent(ratio));
    let description = format!(
        "{} of {} recently NAKed sequence numbers were refused with an NCF. After an NCF, a receiver waits for its suppress interval before it asks again.",
        recent.ncfs, recent.naks
    );
    let cause = Cause::new(AlertName::HighNcfRatio, Severity::Warning, at);
    Some(cause.saying(summary, description).of(session).weighing(recent.ncfs))
}

fn slow_recovery<'a>(ctx: RuleContext<'_, '_>, session: &'a Session) -> Option<Cause<'a>> {
    let (slow, all, config) =
        (session.recent.slow_recoveries, session.recent.recoveries, &ctx.config.alerts);
    let at = if_recent(ctx, session.evidence.last_slow_recovery);
    let at = at.filter(|_| config.recovers_too_slowly(session.recent))?;
    let summary = format!("Recovery from {} is slow", session.named());
    let limit = humantime::format_duration(config.slow_recovery);
    let description = format!("{slow} of {all} recent recoveries took longer than {limit}.");
    let cause = Cause::new(AlertName::SlowRecovery, Severity::Warning, at);
    Some(cause.saying(summary, description).of(session).weighing(slow))
}
