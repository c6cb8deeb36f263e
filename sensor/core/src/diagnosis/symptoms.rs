//! Problems that the figures show but no finding explains. Each is reported once, with its total
//! over all sessions and its worst case.

use std::collections::BTreeSet;

use crate::config::{AlertConfig, CoreConfig};
use crate::report::{Certainty, FindingCode, LossReason, MapFaultKind, NcfReason, Problem, Recent};
use crate::report::{Report, Session, Severity, SourceState};
use crate::time::{Span, WallTime};
use crate::words::{count, counted, duration, frame, list, percent, time_of_day};

pub fn find(report: &Report, config: &CoreConfig) -> Vec<Problem> {
    use FindingCode::{NakBackoffBelowIgnoreInterval, NakStorm, RetransmitRateLimited};
    let thresholds = &config.alerts;
    let mut symptoms = vec![missing(report, config), unseen(report)];
    // These findings explain both NCFs and slow recovery, so those symptoms would add nothing.
    let causes = [NakBackoffBelowIgnoreInterval, RetransmitRateLimited, NakStorm];
    if !report.findings.iter().any(|it| it.severity > Severity::Info && causes.contains(&it.code)) {
        symptoms.extend([refused_naks(report, thresholds), slow_recovery(report, thresholds)]);
    }
    symptoms.extend([no_message(report), pending(report), exited(report), silent(report)]);
    let is_active = |seen| super::is_active(seen, report, config);
    let symptoms = symptoms.into_iter().flatten();
    symptoms.map(|it| Problem { active: it.seen.is_some_and(is_active), ..it }).collect()
}

/// The sessions that have a symptom.
struct Affected<'a> {
    worst: &'a Session,
    worst_name: String,
    sessions: u64,
    total: u64,
}

impl<'a> Affected<'a> {
    /// Those whose `amount` is above zero, if there are any.
    fn by(report: &'a Report, amount: impl Fn(&Session) -> u64) -> Option<Affected<'a>> {
        let affected = || report.sessions.iter().filter(|session| amount(session) > 0);
        let worst = affected().rev().max_by_key(|session| amount(session))?;
        Some(Affected {
            worst,
            worst_name: worst.inventory.after(report.short_name(worst)),
            sessions: affected().count() as u64,
            total: affected().map(|session| amount(session)).sum(),
        })
    }

    fn sources(&self) -> String {
        match self.sessions {
            1 => format!("source {}", self.worst_name),
            several => format!("{} sources", count(several)),
        }
    }

    /// Begins a sentence about the worst session, and names it unless the summary has.
    fn example(&self) -> String {
        match self.sessions {
            1 => "It".to_owned(),
            _ => format!("Of these, {}", self.worst_name),
        }
    }
}

/// Entries and pairs of the inventory that should have a source at the end of the report.
fn missing(report: &Report, config: &CoreConfig) -> Option<Problem> {
    let (inventory, now) = (&config.inventory, report.clock.wall(report.now));
    if report.now.since(report.capture.watching_since) < config.timers.time_to_see_all_sources() {
        return None;
    }
    let is_present = |it: &&Session| {
        let deadline = it
            .heard
            .zip(it.evidence.expectations.restart_grace)
            .map(|((_, due), grace)| due + grace);
        it.heard.is_some() && (!it.has_stopped() || deadline > Some(report.now))
    };
    let present = || report.sessions.iter().map(AsRef::as_ref).filter(is_present);
    let entries = inventory.missing(now, present().map(Session::subject));
    let with_a_leg = BTreeSet::from_iter(
        present().filter_map(|it| Some(&*it.evidence.expectations.leg.as_ref()?.pair)),
    );
    let pairs = inventory.pair_names().filter(|pair| {
        !with_a_leg.contains(pair)
            && inventory.legs(pair).any(|(_, entry)| inventory.is_due(entry, now))
    });
    let names = Vec::from_iter(entries.iter().map(|it| it.entry.name.as_str()).chain(pairs));
    let summary = format!(
        "Missing: the inventory expects {}, and no live session matches.",
        list(&names, names.len(), 5)
    );
    let seen = Some(Span::at(now));
    (!names.is_empty()).then(|| Problem { seen, ..Problem::new(Severity::Critical, summary, None) })
}

fn no_message(report: &Report) -> Option<Problem> {
    let affected = Affected::by(report, |session| session.losses.with(Certainty::NoMessage))?;
    let (packets, sources) = (counted(affected.total, "unrecovered packet"), affected.sources());
    let summary =
        format!("{packets} from {sources} held no message, only control data such as a TSNI.");
    let receivers = report.sessions.iter().flat_map(|session| &session.receivers);
    let losses = receivers.flat_map(|it| &it.unrecovered_losses).filter(|loss| loss.no_message);
    let seen = Span::covering(losses.map(|loss| Span::at(loss.first_nak)));
    Some(Problem { seen, ..Problem::new(Severity::Info, summary, None) })
}

fn unseen(report: &Report) -> Option<Problem> {
    let is_explained = report.capture.mirror_lost > 0
        || report.findings.iter().any(|it| it.code == FindingCode::UpstreamLoss);
    let affected = Affected::by(report, |session| session.data.unseen).filter(|_| !is_explained)?;
    let (packets, sources) = (counted(affected.total, "original packet"), affected.sources());
    let summary = format!("The capture lacks {packets} from {sources}.");
    let why = "The loss is before the capture point, or in the mirror or the capture itself.";
    Some(Problem::new(Severity::Info, summary, Some(why.to_owned())))
}

/// The counts of the session's minute with the greatest `amount`.
fn worst_minute(session: &Session, amount: impl Fn(Recent) -> u64) -> Recent {
    let minutes = session.evidence.periods.iter().map(|period| period.counts);
    minutes.max_by_key(|&counts| amount(counts)).unwrap_or_default()
}

/// The times of the minutes whose `amount` is above zero, over all sessions.
fn minutes_with(report: &Report, amount: impl Fn(Recent) -> u64) -> Option<Span<WallTime>> {
    let minutes = report.sessions.iter().flat_map(|session| &session.evidence.periods);
    let minutes = minutes.filter(|period| amount(period.counts) > 0);
    let seen = Span::covering(minutes.map(|it| Span::between(it.began, it.last_packet)))?;
    Some(report.clock.wall_span(seen))
}

fn refused_naks(report: &Report, thresholds: &AlertConfig) -> Option<Problem> {
    let refused = |it: Recent| if thresholds.refuses_too_many(it) { it.ncfs } else { 0 };
    let affected = Affected::by(report, |session| refused(worst_minute(session, refused)))?;
    let (counts, ncfs) = (worst_minute(affected.worst, refused), &affected.worst.ncfs);
    let why = match NcfReason::ALL.into_iter().max_by_key(|&r| ncfs.by_reason[r as usize])? {
        NcfReason::NoRetry => "permanently",
        NcfReason::Ignored => "for packets it had just resent",
        NcfReason::RxDelay | NcfReason::Shed => "at its retransmission rate limit",
    };
    let summary = format!(
        "High NCF ratio: {} turned down over {} of requests to resend.",
        affected.sources(),
        percent(thresholds.ncf_ratio),
    );
    let detail = format!(
        "{} turned down {} of {} ({}) in its worst minute, mostly {why}.",
        affected.example(),
        count(counts.ncfs),
        count(counts.naks),
        percent(counts.ncf_ratio()?),
    );
    let seen = minutes_with(report, refused);
    Some(Problem { seen, ..Problem::new(Severity::Warning, summary, Some(detail)) })
}

fn slow_recovery(report: &Report, thresholds: &AlertConfig) -> Option<Problem> {
    let slow = |it: Recent| if thresholds.recovers_too_slowly(it) { it.slow_recoveries } else { 0 };
    let slow_ones = |session: &Session| slow(worst_minute(session, slow));
    let affected = Affected::by(report, slow_ones)?;
    let summary = format!(
        "Slow recovery: {} from {} took over {} s to arrive, within a minute.",
        counted(affected.total, "lost packet"),
        affected.sources(),
        thresholds.slow_recovery.as_secs_f64(),
    );
    let slowest = report.sessions.iter().filter(|session| slow_ones(session) > 0);
    let slowest = slowest.max_by_key(|session| session.recovery_seconds.max)?;
    let longest = duration(slowest.recovery_seconds.max?);
    let detail = format!(
        "The longest wait was {longest}, for {}.",
        slowest.inventory.after(report.short_name(slowest))
    );
    let seen = minutes_with(report, slow);
    Some(Problem { seen, ..Problem::new(Severity::Warning, summary, Some(detail)) })
}

fn pending(report: &Report) -> Option<Problem> {
    let affected = Affected::by(report, |session| session.losses.pending())?;
    let (packets, sources) = (counted(affected.total, "lost packet"), affected.sources());
    let summary = format!("The capture ends with {packets} from {sources} still unanswered.");
    Some(Problem::new(Severity::Info, summary, None))
}

/// An exit that left losses behind has a finding instead.
fn exited(report: &Report) -> Option<Problem> {
    let clean_exit =
        |it: &Session| it.exit.filter(|_| it.losses.certain(LossReason::SourceExit) == 0);
    let affected = Affected::by(report, |session| u64::from(clean_exit(session).is_some()))?;
    let exit = affected.worst.exit?;
    let (after, before) = (time_of_day(exit.after), time_of_day(exit.before));
    let proof = exit.evidence.describe().to_owned() + &frame(exit.frame.unwrap_or(0));
    let detail = format!("{} ended between {after} and {before}: {proof}.", affected.example());
    let summary = format!("Exited: {}.", affected.sources());
    let exits = report.sessions.iter().filter_map(|session| clean_exit(session));
    let seen = Span::covering(exits.map(|exit| Span::between(exit.after, exit.before)));
    Some(Problem { seen, ..Problem::new(Severity::Info, summary, Some(detail)) })
}

fn silent(report: &Report) -> Option<Problem> {
    // A source that still advertises has a finding instead.
    let is_pruned = |session: &Session| {
        let mut kinds = report.map.faults.iter().map(|it| &it.kind);
        kinds.any(
            |it| matches!(it, MapFaultKind::NoData { source, .. } if *source == session.source),
        )
    };
    let is_silent = |session: &Session| session.state == SourceState::Silent && !is_pruned(session);
    let affected = Affected::by(report, |session| u64::from(is_silent(session)))?;
    let summary = format!("Silent: {} stopped sending, and may have exited.", affected.sources());
    let last_heard = |at| format!("{} was last heard at {}.", affected.example(), time_of_day(at));
    let silent = report.sessions.iter().filter(|session| is_silent(session));
    let now = report.clock.wall(report.now);
    let seen = Span::covering(silent.filter_map(|it| Some(Span::between(it.last_packet?, now))));
    let detail = affected.worst.last_packet.map(last_heard);
    Some(Problem { seen, ..Problem::new(Severity::Info, summary, detail) })
}
