//! Frozen feeds, and how the other leg of a pair did.

use super::{FindingContext, FindingText, RankedFinding};
use crate::diagnosis::pairs::Pairs;
use crate::diagnosis::stale;
use crate::report::{Finding, FindingCode, Session, Severity};
use crate::time::Span;

pub fn feed_stale(ctx: &FindingContext<'_>, pairs: &Pairs<'_>) -> Option<RankedFinding> {
    let (session, now) = (ctx.session, ctx.report.now);
    let worst = session.stale_periods().max_by_key(|it| it.length(now))?;
    let (summary, mut evidence) =
        stale::describe(&ctx.source, worst, session.stale_periods(), ctx.report.clock);
    evidence.extend(pairs.at_pause(session, worst).map(|it| format!(" {}", it.sentence)));
    let text = FindingText {
        summary: summary + ".",
        evidence,
        remedy: ctx
            .remedy()
            .check("the publisher's own input, and whether one of its threads hangs."),
    };
    let seen = ctx
        .during(session.stale_periods().map(|it| Span::between(it.since, it.until.unwrap_or(now))));
    Some(ctx.finding(
        FindingCode::FeedStale,
        Severity::Critical,
        worst.length(now).as_secs(),
        seen,
        text,
    ))
}

/// Adds a sentence on the other leg to a finding about data that never arrived.
pub fn add_other_legs(finding: &mut Finding, session: &Session, pairs: &Pairs<'_>) {
    let other_legs = match finding.code {
        FindingCode::SourceExitBeforeRecovery => pairs.at_stop(session),
        FindingCode::UnrecoveredLoss | FindingCode::WindowTooSmall => {
            let lossy = session.receivers.iter().filter(|it| it.losses.unrecovered() > 0);
            let since = finding.first_seen.unwrap_or_default();
            Pairs::worst(lossy.map(|it| pairs.at_losses(session, *it.address.ip(), since)))
        }
        _ => None,
    };
    finding.evidence.extend(other_legs.map(|it| format!(" {}", it.sentence)));
}
