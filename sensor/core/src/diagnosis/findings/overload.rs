//! More recovery than a source, a receiver or the network can bear.

use std::time::Duration;

use super::remedy::{Remedy, at_least, at_most};
use super::{FindingContext, FindingText, RankedFinding, worst_receivers};
use crate::report::{Fault, FindingCode, LossPeriod, Severity};
use crate::time::Span;
use crate::words::{count, counted, frame};

const RETRANSMIT_LIMIT: &str = "transport_lbtrm_retransmit_rate_limit";
const DATA_LIMIT: &str = "transport_lbtrm_data_rate_limit";
/// UM's rate limiter works in periods of 10 ms.
const RATE_PERIODS_PER_SECOND: u64 = 100;
const DEFAULT_DATA_RATE_LIMIT: u64 = 10_000_000;

pub fn nak_storm(ctx: &FindingContext<'_>) -> Option<RankedFinding> {
    let storm = ctx.session.evidence.storm.as_ref()?;
    let datagram_bits = ctx.datagram_bytes() * 8;
    let tenth_of_data = (storm.originals * datagram_bits / storm.seconds.max(1) / 10)
        .max(datagram_bits * RATE_PERIODS_PER_SECOND);
    let text = FindingText {
        summary: format!(
            "A NAK storm on {} lasted {}: recovery traffic kept causing loss.",
            ctx.source,
            humantime::format_duration(Duration::from_secs(storm.seconds))
        ),
        evidence: format!("{}{}.", storm.describe(), frame(storm.frame)),
        remedy: ctx.remedy().check("why the receivers that NAK most are overloaded.").may_help(
            "at a tenth of the data rate, recovery cannot crowd the data out.",
            &[at_most("context", RETRANSMIT_LIMIT, tenth_of_data)],
        ),
    };
    let seen = Span::between(storm.began, ctx.report.clock.wall(storm.last_seen));
    let finding =
        ctx.finding(FindingCode::NakStorm, Severity::Critical, storm.retransmissions, seen, text);
    Some(match storm.drivers.first() {
        Some((driver, share)) if *share > 0.5 => {
            finding.about_address(driver, ctx.host_names(*driver.ip()))
        }
        _ => finding,
    })
}

pub fn slow_receivers(ctx: &FindingContext<'_>) -> Vec<RankedFinding> {
    let slow = ctx.session.receivers.iter().filter_map(|it| Some((it, it.slow?)));
    let findings = slow.map(|(receiver, period)| {
        let text = FindingText {
            summary: format!(
                "Receiver {} fell {} behind {}.",
                receiver.named(),
                counted(period.worst_lag, "datagram"),
                ctx.source
            ),
            evidence: format!(
                "{} It has NAKed {} since its first NAK{}.",
                period.describe(),
                counted(receiver.losses.lost, "datagram"),
                frame(receiver.first_nak_frame)
            ),
            remedy: Remedy::new(&receiver.profile)
                .check("whether it is slow on average. If so, give it fewer topics.")
                .with_socket_buffer(),
        };
        let seen = Span::between(period.began, ctx.report.clock.wall(period.last_seen));
        ctx.finding(FindingCode::SlowReceiver, Severity::Warning, period.worst_lag, seen, text)
            .about(receiver)
    });
    worst_receivers(findings)
}

pub fn retransmit_rate_limited(
    ctx: &FindingContext<'_>,
    period: &LossPeriod,
) -> Option<RankedFinding> {
    let (session, delayed, shed) = (ctx.session, period.delayed, period.shed);
    let (_, severity, seen) = ctx.fault_in(period, |it| it == Fault::RateLimit)?;
    let burst = session.evidence.peak_naks;
    let needed =
        (burst * ctx.datagram_bytes() * 8 * RATE_PERIODS_PER_SECOND).div_ceil(1_000_000).max(1)
            * 1_000_000;
    let mut why = "this limit repairs the largest burst at once, but makes NAK storms more likely."
        .to_owned();
    let mut settings = vec![at_least("context", RETRANSMIT_LIMIT, needed)];
    // Without the config, a line for the data limit might lower it.
    match ctx.profile().values(DATA_LIMIT) {
        [] if needed < DEFAULT_DATA_RATE_LIMIT => {}
        [] => why += &format!("\n{DATA_LIMIT} must be higher still."),
        [lowest, ..] if *lowest > needed => {}
        [.., highest] => settings.push(at_least("context", DATA_LIMIT, (2 * needed).max(*highest))),
    }
    let remedy = ctx.remedy().check("first, what causes the loss.").may_help(&why, &settings);
    let text = FindingText {
        summary: format!(
            "Source {} hit its retransmit rate limit: {} delayed and {} shed{}.",
            ctx.source,
            counted(delayed, "NAK"),
            count(shed),
            ctx.if_one_of_many(period, seen)
        ),
        evidence: format!(
            "Its NCFs in {} give this reason{}. Receivers NAKed up to {} at once. A shed NAK is dropped, and must be sent again.",
            ctx.minute(period),
            frame(period.rate_limit_frame),
            counted(burst, "datagram")
        ),
        remedy,
    };
    Some(ctx.finding(FindingCode::RetransmitRateLimited, severity, delayed + shed, seen, text))
}
