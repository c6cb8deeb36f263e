//! What the sessions' figures show to be wrong. Each symptom is told once: its total over all
//! sessions, then its worst case.

use super::problems::Problem;
use super::words::{count, counted, duration, percent, source, time_of_day};
use crate::config::AlertConfig;
use crate::report::{
    Exit, FindingCode, LossReason, NcfReason, RECOVERY_BUCKETS, Report, Session, Severity,
    SourceState,
};

const MOST_LISTED_LOSSES: usize = 8;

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
        unless(
            &[FindingCode::SourceExitBeforeRecovery],
            unrecovered(report, LossReason::SourceExit),
        ),
        unless(&[FindingCode::WindowTooSmall], unrecovered(report, LossReason::WindowAdvance)),
        unrecovered(report, LossReason::NakExpired),
        uncertain(report),
        unseen(report),
        unless(&refusals, refused_naks(report, thresholds)),
        unless(&refusals, slow_recovery(report, thresholds)),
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

fn unrecovered(report: &Report, reason: LossReason) -> Option<Problem> {
    let affected = Affected::by(report, |session| session.losses.certain(reason))?;
    let (packets, sources) = (counted(affected.total, "packet"), affected.sources());
    let cause = match reason {
        LossReason::SourceExit => format!("{sources} exited before recovery"),
        LossReason::WindowAdvance => format!("the window of {sources} moved on before recovery"),
        LossReason::NakExpired => format!("receivers gave up asking {sources}"),
    };
    let mut problem =
        Problem::new(Severity::Critical, format!("{packets} lost for good: {cause}."));
    problem.details.extend(worst_receiver(&affected, reason));
    if let (LossReason::SourceExit, Some(exit)) = (reason, &affected.worst.exit) {
        problem = problem.detail(format!("That source {}", exit_story(exit)));
    }
    Some(problem)
}

fn worst_receiver(affected: &Affected<'_>, reason: LossReason) -> Option<String> {
    let receivers = affected.worst.receivers.iter().filter(|r| r.losses.certain(reason) > 0);
    let others = (receivers.clone().count() as u64).checked_sub(1)?;
    let receiver = receivers.rev().max_by_key(|receiver| receiver.losses.certain(reason))?;
    let losses = receiver.unrecovered_losses.iter().filter(|l| l.reason == reason && !l.uncertain);
    let listed: Vec<_> = losses.take(MOST_LISTED_LOSSES).map(|loss| loss.sqn.to_string()).collect();
    let total = receiver.losses.certain(reason);
    let missed = match (listed.len() as u64, listed.join(", ")) {
        (0, _) => counted(total, "packet"),
        (_, list) if total == 1 => format!("sequence number {list}"),
        (shown, list) if shown == total => format!("sequence numbers {list}"),
        (shown, list) => format!("sequence numbers {list} and {} more", count(total - shown)),
    };
    let mut text = format!("Receiver {} never got {missed}", receiver.address);
    if affected.sessions > 1 {
        text += &format!(" from {}", affected.worst_name);
    }
    if others > 0 {
        text += &format!("; {} missed packets too", counted(others, "other receiver"));
    }
    Some(text + ".")
}

fn exit_story(exit: &Exit) -> String {
    let frame = exit.frame.map(|frame| format!(" (frame {frame})")).unwrap_or_default();
    let (after, before) = (time_of_day(exit.after), time_of_day(exit.before));
    format!("ended between {after} and {before}: {}{frame}.", exit.evidence.describe())
}

fn uncertain(report: &Report) -> Option<Problem> {
    let affected = Affected::by(report, |session| session.losses.uncertain())?;
    let (packets, sources) = (counted(affected.total, "packet"), affected.sources());
    let headline = format!("{packets} from {sources} may have been lost for good.");
    let why =
        "The capture may lack their retransmissions: it has gaps, or the receivers stopped asking.";
    Some(Problem::new(Severity::Warning, headline).detail(why))
}

fn unseen(report: &Report) -> Option<Problem> {
    let is_explained = report.capture.mirror_lost > 0
        || report.findings.iter().any(|it| it.code == FindingCode::UpstreamLoss);
    let affected = Affected::by(report, |session| session.data.unseen).filter(|_| !is_explained)?;
    let (packets, sources) = (counted(affected.total, "original packet"), affected.sources());
    let headline = format!("The capture lacks {packets} from {sources}.");
    let why = "The loss is before the capture point, or in the mirror or the capture itself.";
    Some(Problem::new(Severity::Warning, headline).detail(why))
}

fn refused_naks(report: &Report, thresholds: &AlertConfig) -> Option<Problem> {
    let affected = Affected::by(report, |session| {
        let high = session.naks.sequence_numbers >= thresholds.ncf_min_naks
            && session.ncf_ratio.is_some_and(|ratio| ratio > thresholds.ncf_ratio);
        if high { session.ncfs.sequence_numbers } else { 0 }
    })?;
    let Session { naks, ncfs, ncf_ratio, .. } = affected.worst;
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
        "{} turned down {} of {} ({}), mostly {why}.",
        affected.example(),
        count(ncfs.sequence_numbers),
        count(naks.sequence_numbers),
        percent((*ncf_ratio)?),
    )))
}

fn slow_recovery(report: &Report, thresholds: &AlertConfig) -> Option<Problem> {
    // Over a whole capture only the histogram counts slow recoveries, so its next bound serves.
    let slow = thresholds.slow_recovery.as_secs_f64();
    let bucket = RECOVERY_BUCKETS.iter().position(|&bound| bound >= slow)?;
    let slow_ones = |session: &Session| {
        let slow: u64 = session.tally.recovery.counts[bucket + 1..].iter().sum();
        let tolerated = thresholds.slow_recovery_ratio * session.recovery_seconds.count as f64;
        if slow >= thresholds.slow_recovery_min_count && slow as f64 > tolerated { slow } else { 0 }
    };
    let affected = Affected::by(report, slow_ones)?;
    let headline = format!(
        "Slow recovery: {} from {} took over {} s to arrive.",
        counted(affected.total, "lost packet"),
        affected.sources(),
        RECOVERY_BUCKETS[bucket],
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
