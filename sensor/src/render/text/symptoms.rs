//! What the sessions' figures show to be wrong. Each symptom is told once: its total over all
//! sessions, then its worst case.

use sensor_core::config::AlertConfig;
use sensor_core::report::{
    Certainty, Exit, FindingCode, LossPeriod, LossReason, NcfReason, Report,
};
use sensor_core::report::{Session, Severity, SourceState};

use super::problems::Problem;
use super::words::{count, counted, duration, percent, source, time_of_day};

pub fn all(report: &Report, thresholds: &AlertConfig) -> impl Iterator<Item = Problem> {
    // A symptom is left out where a finding explains it.
    let unless = |causes: &[FindingCode], symptom: Option<Problem>| {
        symptom.filter(|_| {
            !report
                .findings
                .iter()
                .any(|it| it.severity > Severity::Info && causes.contains(&it.code))
        })
    };
    let refusals = [
        FindingCode::NakBackoffBelowIgnoreInterval,
        FindingCode::RetransmitRateLimited,
        FindingCode::NakStorm,
    ];
    [
        unseen(report),
        unless(&refusals, refused_naks(report, thresholds)),
        unless(&refusals, slow_recovery(report, thresholds)),
        no_message(report),
        pending(report),
        exited(report),
        silent(report),
    ]
    .into_iter()
    .flatten()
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
            worst_name: source(report, worst),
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

    /// Begins a sentence about the worst session, and names it unless the headline has.
    fn example(&self) -> String {
        match self.sessions {
            1 => "It".to_owned(),
            _ => format!("Of these, {}", self.worst_name),
        }
    }
}

fn exit_story(exit: &Exit) -> String {
    let frame = exit.frame.map(|frame| format!(" (frame {frame})")).unwrap_or_default();
    let (after, before) = (time_of_day(exit.after), time_of_day(exit.before));
    format!("ended between {after} and {before}: {}{frame}.", exit.evidence.describe())
}

fn no_message(report: &Report) -> Option<Problem> {
    let affected = Affected::by(report, |session| session.losses.with(Certainty::NoMessage))?;
    let (packets, sources) = (counted(affected.total, "unrecovered packet"), affected.sources());
    let headline =
        format!("{packets} from {sources} held no message, only control data such as a TSNI.");
    Some(Problem::new(Severity::Info, headline))
}

fn unseen(report: &Report) -> Option<Problem> {
    let is_explained = report.capture.mirror_lost > 0
        || report.findings.iter().any(|it| it.code == FindingCode::UpstreamLoss);
    let affected = Affected::by(report, |session| session.data.unseen).filter(|_| !is_explained)?;
    let (packets, sources) = (counted(affected.total, "original packet"), affected.sources());
    let headline = format!("The capture lacks {packets} from {sources}.");
    let why = "The loss is before the capture point, or in the mirror or the capture itself.";
    Some(Problem::new(Severity::Info, headline).detail(why))
}

/// Of a session's periods, the one with the greatest `amount`.
fn worst_period(
    session: &Session,
    amount: impl Fn(&LossPeriod) -> u64,
) -> Option<(&LossPeriod, u64)> {
    let periods = session.evidence.periods.iter().map(|period| (&**period, amount(period)));
    periods.max_by_key(|&(_, amount)| amount)
}

fn refused_naks(report: &Report, thresholds: &AlertConfig) -> Option<Problem> {
    let refused = |period: &LossPeriod| {
        if thresholds.refuses_too_many(period.counts) { period.counts.ncfs } else { 0 }
    };
    let affected =
        Affected::by(report, |it| worst_period(it, refused).map_or(0, |(_, ncfs)| ncfs))?;
    let (counts, ncfs) = (worst_period(affected.worst, refused)?.0.counts, &affected.worst.ncfs);
    let why = match NcfReason::ALL.into_iter().max_by_key(|&r| ncfs.by_reason[r as usize])? {
        NcfReason::NoRetry => "for good",
        NcfReason::Ignored => "for packets it had just resent",
        NcfReason::RxDelay | NcfReason::Shed => "at its retransmission rate limit",
    };
    let headline = format!(
        "High NCF ratio: {} turned down over {} of requests to resend.",
        affected.sources(),
        percent(thresholds.ncf_ratio),
    );
    Some(Problem::new(Severity::Warning, headline).detail(format!(
        "{} turned down {} of {} ({}) in its worst minute, mostly {why}.",
        affected.example(),
        count(counts.ncfs),
        count(counts.naks),
        percent(counts.ncf_ratio()?),
    )))
}

fn slow_recovery(report: &Report, thresholds: &AlertConfig) -> Option<Problem> {
    let slow = |period: &LossPeriod| {
        if thresholds.recovers_too_slowly(period.counts) {
            period.counts.slow_recoveries
        } else {
            0
        }
    };
    let slow_ones = |session: &Session| worst_period(session, slow).map_or(0, |(_, slow)| slow);
    let affected = Affected::by(report, slow_ones)?;
    let headline = format!(
        "Slow recovery: {} from {} took over {} s to arrive, within a minute.",
        counted(affected.total, "lost packet"),
        affected.sources(),
        thresholds.slow_recovery.as_secs_f64(),
    );
    let slowest = report.sessions.iter().filter(|session| slow_ones(session) > 0);
    let slowest = slowest.max_by_key(|session| session.recovery_seconds.max)?;
    let longest = duration(slowest.recovery_seconds.max?);
    let detail = format!("The longest wait was {longest}, for {}.", source(report, slowest));
    Some(Problem::new(Severity::Warning, headline).detail(detail))
}

fn pending(report: &Report) -> Option<Problem> {
    let affected = Affected::by(report, |session| session.losses.pending())?;
    let (packets, sources) = (counted(affected.total, "lost packet"), affected.sources());
    let headline = format!("The capture ends with {packets} from {sources} still unanswered.");
    Some(Problem::new(Severity::Info, headline))
}

/// Exits that left losses behind are told with those.
fn exited(report: &Report) -> Option<Problem> {
    let affected = Affected::by(report, |session| {
        u64::from(session.exit.is_some() && session.losses.certain(LossReason::SourceExit) == 0)
    })?;
    let story = format!("{} {}", affected.example(), exit_story(affected.worst.exit.as_ref()?));
    let headline = format!("Exited: {}.", affected.sources());
    Some(Problem::new(Severity::Info, headline).detail(story))
}

fn silent(report: &Report) -> Option<Problem> {
    let affected = Affected::by(report, |session| u64::from(session.state == SourceState::Silent))?;
    let headline = format!("Silent: {} stopped sending, and may have exited.", affected.sources());
    let mut problem = Problem::new(Severity::Info, headline);
    let last_heard = |at| format!("{} was last heard at {}.", affected.example(), time_of_day(at));
    problem.details.extend(affected.worst.last_packet.map(last_heard));
    Some(problem)
}
