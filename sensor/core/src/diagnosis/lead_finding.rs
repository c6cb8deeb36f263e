//! Which finding explains a headline, and so has the remedy to read first.

use std::cmp::Reverse;
use std::net::Ipv4Addr;

use super::alerts::{Alert, AlertName};
use crate::report::FindingCode::{self, *};
use crate::report::{Finding, Report, Severity};

const PERMANENT_LOSS: &[FindingCode] =
    &[SourceExitBeforeRecovery, WindowTooSmall, UnrecoveredLoss, NaksRejected, BurstLoss];

/// The findings that can explain the alert, the most direct first.
fn codes_of(alert: AlertName) -> &'static [FindingCode] {
    match alert {
        AlertName::SourceExited => &[SourceExitBeforeRecovery, StrandedMessages],
        AlertName::FeedStale | AlertName::FeedNotRedundant => &[FeedStale],
        AlertName::UnrecoveredLoss => PERMANENT_LOSS,
        AlertName::ReceiverHostLoss => &[SlowReceiver, UnrecoveredLoss, ReceiverSideLoss],
        AlertName::TopicUnresolved => &[SplitResolver, UnresolvedTopic],
        AlertName::MulticastMembership => &[MembershipLapsed, NoIgmpQuerier, AdvertisedNoData],
        AlertName::NakStorm => &[NakStorm],
        AlertName::SlowReceiver => &[SlowReceiver],
        AlertName::HighNcfRatio | AlertName::SlowRecovery => {
            &[RetransmitRateLimited, NakBackoffBelowIgnoreInterval, NaksRejected, SlowReceiver]
        }
        AlertName::MirrorQuiet
        | AlertName::MirrorLoss
        | AlertName::SensorDropping
        | AlertName::HistoryFailing
        | AlertName::SourcesUnreachable
        | AlertName::SourceMissing
        | AlertName::SourceSilent => &[],
    }
}

/// None if no finding is about the alert's cause.
pub fn of_alert<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
    Alert { labels, .. }: &Alert,
) -> Option<&'a Finding> {
    let is_about_it = |it: &&Finding| {
        let host: Option<Ipv4Addr> =
            it.receiver.as_ref().and_then(|it| it.split(':').next()?.parse().ok());
        labels.source.is_none_or(|source| it.source.is_some_and(|it| it.endpoint == source))
            && labels.receiver.zip(host).is_none_or(|(one, other)| one == other)
    };
    first_of(findings.into_iter().filter(is_about_it), codes_of(labels.name))
}

/// For [`super::headline::of`].
pub fn of_report(report: &Report) -> Option<&Finding> {
    let problems = report.findings.iter().filter(|it| it.severity > Severity::Info);
    (first_of(problems.clone(), PERMANENT_LOSS))
        .or_else(|| first_of(problems.clone(), &[FeedStale]))
        .or_else(|| problems.min_by_key(|it| Reverse((it.severity, it.active))))
        .or(report.findings.first())
}

fn first_of<'a>(
    findings: impl Iterator<Item = &'a Finding>,
    codes: &[FindingCode],
) -> Option<&'a Finding> {
    let ranked =
        findings.filter_map(|it| Some((codes.iter().position(|&code| code == it.code)?, it)));
    ranked.min_by_key(|&(rank, it)| (Reverse((it.severity, it.active)), rank)).map(|(_, it)| it)
}
