//! More recovery than a source, a receiver or the network can bear.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Case, MOST_RECEIVERS, Text, Weighed};
use crate::report::{FindingCode, NcfReason, Severity};
use crate::words::{count, counted, frame};

pub const LARGE_SOCKET_BUFFER: &str = "context transport_lbtrm_receiver_socket_buffer 134217728";
/// UM's rate limiter works in periods of 10 ms.
const RATE_PERIODS_PER_SECOND: u64 = 100;
const DEFAULT_DATA_RATE_LIMIT: u64 = 10_000_000;

pub fn nak_storm(case: &Case<'_>) -> Option<Weighed> {
    let storm = case.session.evidence.storm.as_ref()?;
    let datagram_bits = case.datagram_bytes() * 8;
    let tenth_of_data = (storm.originals * datagram_bits / storm.seconds.max(1) / 10)
        .max(datagram_bits * RATE_PERIODS_PER_SECOND);
    let text = Text {
        summary: format!(
            "A NAK storm on {} lasted {}: recovery traffic kept causing loss.",
            case.source,
            humantime::format_duration(Duration::from_secs(storm.seconds))
        ),
        evidence: format!("{}{}.", storm.describe(), frame(storm.frame)),
        remedy: format!(
            "# A tenth of the data rate, so that recovery cannot crowd the data out.\ncontext transport_lbtrm_retransmit_rate_limit {tenth_of_data}"
        ),
    };
    let finding =
        case.finding(FindingCode::NakStorm, Severity::Critical, storm.retransmissions, text);
    Some(match storm.drivers.first() {
        Some((driver, share)) if *share > 0.5 => finding.about(driver),
        _ => finding,
    })
}

pub fn slow_receivers(case: &Case<'_>) -> Vec<Weighed> {
    let mut slow: Vec<_> = case
        .session
        .receivers
        .iter()
        .filter_map(|receiver| Some((receiver, receiver.slow?)))
        .collect();
    slow.sort_by_key(|(_, spell)| Reverse(spell.worst_lag));
    let findings = slow.into_iter().take(MOST_RECEIVERS).map(|(receiver, spell)| {
        let text = Text {
            summary: format!("Receiver {} fell {} behind {}.", receiver.address, counted(spell.worst_lag, "datagram"), case.source),
            evidence: format!("{} It has NAKed {} since its first NAK{}.", spell.describe(), counted(receiver.losses.lost, "datagram"), frame(receiver.first_nak_frame)),
            remedy: format!("# Rides out bursts; raise net.core.rmem_max to match. If it is slow on average, give it fewer topics.\n{LARGE_SOCKET_BUFFER}"),
        };
        case.finding(FindingCode::SlowReceiver, Severity::Warning, spell.worst_lag, text).about(receiver.address)
    });
    findings.collect()
}

pub fn retransmit_rate_limited(case: &Case<'_>) -> Option<Weighed> {
    let session = case.session;
    let [delayed, shed] =
        [NcfReason::RxDelay, NcfReason::Shed].map(|reason| session.ncfs.by_reason[reason as usize]);
    if delayed + shed == 0 {
        return None;
    }
    let burst = session.evidence.peak_naks;
    let needed =
        (burst * case.datagram_bytes() * 8 * RATE_PERIODS_PER_SECOND).div_ceil(1_000_000).max(1)
            * 1_000_000;
    let mut remedy = format!(
        "# First remove the loss. This limit repairs the largest burst at once, but invites NAK storms.\n\
         context transport_lbtrm_retransmit_rate_limit {needed}"
    );
    if needed >= DEFAULT_DATA_RATE_LIMIT {
        remedy += "\n# transport_lbtrm_data_rate_limit must be higher still.";
    }
    let text = Text {
        summary: format!(
            "Source {} hit its retransmit rate limit: {} delayed and {} shed.",
            case.source,
            counted(delayed, "NAK"),
            count(shed)
        ),
        evidence: format!(
            "Its NCFs say so{}. Receivers NAKed up to {} at once; a shed one must be NAKed again.",
            frame(session.evidence.rate_limit_frame),
            counted(burst, "datagram")
        ),
        remedy,
    };
    let severity = if shed > 0 { Severity::Warning } else { case.severity_of_losing(delayed * 10) };
    Some(case.finding(FindingCode::RetransmitRateLimited, severity, delayed + shed, text))
}
