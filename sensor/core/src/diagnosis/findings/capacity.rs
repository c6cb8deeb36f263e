//! Traffic that is too much for a link or a rate limit, and losses in microbursts.

use super::remedy::Remedy;
use super::{FindingContext, FindingText, PlantContext, RankedFinding};
use crate::report::{FindingCode, Load, Severity};
use crate::time::{Span, WallTime};
use crate::words::{bit_rate, count, percent};

/// UM's manual advises to stay under this share of what a subscriber can take.
const SAFE_SHARE: f64 = 0.8;
/// UM's default `transport_lbtrm_data_rate_limit`.
const DEFAULT_RATE_LIMIT: u64 = 10_000_000;
/// A source whose busiest second is this near its limit may be held back by it.
const NEAR_LIMIT: std::ops::RangeInclusive<f64> = 0.9..=1.05;
const MIN_BURST_LOSSES: u64 = 10;

type Excess<'a> = (Severity, Span<WallTime>, FindingText<'a>);

/// A busy second is a warning. A millisecond over the link's speed fills only a queue.
fn excess<'a>(
    subject: &str,
    load: &Load,
    limit: Option<u64>,
    remedy: Remedy<'a>,
) -> Option<Excess<'a>> {
    let (short, long) = (bit_rate(load.busiest_millisecond), bit_rate(load.busiest_second));
    let share = |of: u64| load.busiest_second as f64 / of as f64;
    let (severity, at, summary) = match (load.link_speed, limit) {
        (Some(link), _) if share(link) > SAFE_SHARE => (
            Severity::Warning,
            1,
            format!(
                "{subject} took {} of its {} link for a second.",
                percent(share(link)),
                bit_rate(link)
            ),
        ),
        (_, Some(limit)) if share(limit) > 1.0 => (
            Severity::Warning,
            1,
            format!("{subject} went over its rate limit of {} for a second.", bit_rate(limit)),
        ),
        (Some(link), _) if load.busiest_millisecond > link => (
            Severity::Info,
            0,
            format!("{subject} had a microburst above the speed of its {} link.", bit_rate(link)),
        ),
        _ => return None,
    };
    let evidence =
        format!("Its busiest second ran at {long}, and its busiest millisecond at {short}.");
    let remedy = remedy.check("the publishers' transport_lbtrm_data_rate_limit. Together they should stay under 80% of the slowest link.");
    Some((severity, Span::at(load.times[at]), FindingText { summary, evidence, remedy }))
}

pub fn of_source(ctx: &FindingContext<'_>) -> Option<RankedFinding> {
    let load = &ctx.session.load;
    // UM's limit is on the payload, and `load` counts the headers too.
    let sent = ctx.session.evidence.peak_bytes_per_second as f64 * 8.0;
    let exceeded = load.rate_limit.filter(|&limit| sent / limit as f64 > *NEAR_LIMIT.end());
    load.link_speed.or(exceeded)?;
    let (severity, seen, text) =
        excess(&format!("Source {}", ctx.source), load, exceeded, ctx.remedy())?;
    Some(ctx.finding(FindingCode::OverCapacity, severity, load.busiest_second, seen, text))
}

pub fn of_groups_and_hosts(ctx: &PlantContext<'_>) -> Vec<RankedFinding> {
    let finding = |subject: &dyn Fn() -> String, load: &Load| {
        load.link_speed.or(load.rate_limit)?;
        let (severity, seen, text) = excess(&subject(), load, load.rate_limit, ctx.remedy())?;
        Some(ctx.finding(
            FindingCode::OverCapacity,
            severity,
            load.busiest_second,
            Some(seen),
            text,
        ))
    };
    let of_groups = ctx
        .report
        .groups
        .iter()
        .filter_map(|it| finding(&|| format!("Group {}", it.group), &it.load));
    let of_hosts = ctx.report.subscribers.iter().filter_map(|it| {
        let found = finding(
            &|| format!("Host {}", ctx.host_names(it.host).after(it.host)),
            it.load.as_ref()?,
        )?;
        Some(found.about_address(it.host, ctx.host_names(it.host)))
    });
    of_groups.chain(of_hosts).collect()
}

/// A limiter lets each interval's budget out at once, so its traffic comes in microbursts.
pub fn rate_limiter_saturated(ctx: &FindingContext<'_>) -> Option<RankedFinding> {
    let (session, configured) =
        (ctx.session, ctx.profile().values("transport_lbtrm_data_rate_limit"));
    let limit =
        session.load.rate_limit.or(configured.first().copied()).unwrap_or(DEFAULT_RATE_LIMIT);
    let sent = session.evidence.peak_bytes_per_second * 8;
    let is_bursty = session.load.busiest_millisecond >= 3 * session.load.busiest_second;
    (NEAR_LIMIT.contains(&(sent as f64 / limit as f64))
        && is_bursty
        && !ctx.profile().is_smart_source())
    .then_some(())?;
    let text = FindingText {
        summary: format!("Source {} may be held back by its rate limit of {}.", ctx.source, bit_rate(limit)),
        evidence: format!("In its busiest second it sent {} of payload, in bursts. A publisher on a timer looks the same.", bit_rate(sent)),
        remedy: ctx.remedy().check("whether its sends block or fail with LBM_EWOULDBLOCK. If so, raise transport_lbtrm_data_rate_limit."),
    };
    Some(ctx.finding(
        FindingCode::RateLimiterSaturated,
        Severity::Info,
        sent,
        Span::at(session.load.times[1]),
        text,
    ))
}

pub fn microburst_loss(ctx: &FindingContext<'_>) -> Option<RankedFinding> {
    let session = ctx.session;
    let period = session.evidence.periods.iter().max_by_key(|it| it.origins.in_microbursts)?;
    let (lost, usual) = (
        period.origins.in_microbursts,
        session.evidence.in_microbursts as f64 / session.data.originals.max(1) as f64,
    );
    let share = lost as f64 / period.origins.seen.max(1) as f64;
    (lost >= MIN_BURST_LOSSES && share >= (2.0 * usual).max(0.5) && usual > 0.0).then_some(())?;
    let text = FindingText {
        summary: format!("The losses of {} cluster in its microbursts.", ctx.source),
        evidence: format!(
            "Microbursts held {} of its datagrams, but {} of those lost in its worst minute ({}). Its busiest millisecond ran at {}.",
            percent(usual), percent(share), count(lost), bit_rate(session.load.busiest_millisecond)
        ),
        remedy: ctx.remedy().check("whether a shorter transport_lbtrm_rate_interval, a lower rate limit or batching evens it out.").with_socket_buffer(),
    };
    let times = period.receivers.values().map(|it| Span::between(it.first_loss, it.last_loss));
    Some(ctx.finding(FindingCode::MicroburstLoss, Severity::Info, lost, ctx.during(times), text))
}
