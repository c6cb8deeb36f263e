//! Timers and windows that do not fit each other, the traffic, or the config file.

use std::time::Duration;

use super::{Case, Text, Weighed};
use crate::report::{FindingCode, Histogram, LossReason, Severity, TimerRanges};
use crate::um::profile::Parties;
use crate::words::{bytes, count, counted, duration, frame};

/// Fewer refusals, or a smaller share of the repeats, are accidents at the interval's edge.
const FEWEST_REFUSALS: u64 = 3;
const LEAST_SHARE_REFUSED: f64 = 0.1;
const MEBIBYTE: u64 = 1 << 20;

pub fn backoff_below_ignore_interval(case: &Case<'_>) -> Option<Weighed> {
    let (session, repeats) = (case.session, case.session.evidence.refused_repeats);
    if repeats.refused < FEWEST_REFUSALS
        || (repeats.refused as f64) < repeats.repeats as f64 * LEAST_SHARE_REFUSED
    {
        return None;
    }
    let mut evidence = match (&case.ranges.nak_backoff_interval, &case.ranges.ignore_interval) {
        (Some(backoff), Some(ignore)) => format!(
            "The NAK backoff is {}, the ignore interval {}. ",
            backoff.as_time(),
            ignore.as_time()
        ),
        _ => String::new(),
    };
    let (all, after_ncf) = (&session.tally.recovery, &session.evidence.recovery_after_ncf);
    let samples = |histogram: &Histogram| histogram.counts.iter().sum::<u64>();
    let mean =
        |sum: Duration, samples: u64| (samples > 0).then(|| duration(sum.div_f64(samples as f64)));
    let others = mean(all.sum.saturating_sub(after_ncf.sum), samples(all) - samples(after_ncf));
    let cost = match (mean(after_ncf.sum, samples(after_ncf)), others) {
        (Some(with), Some(without)) => {
            format!(": recovery took {with} on average after an NCF, and {without} without")
        }
        (Some(with), None) => format!(": recovery took {with} on average"),
        _ => String::new(),
    };
    if let Some(it) = repeats.example {
        let (nak, ncf) = (frame(it.nak_frame), frame(it.ncf_frame));
        evidence += &format!(
            "A NAK for {}{nak}, {} after its retransmission, drew an NCF{ncf}.",
            it.sqn,
            duration(it.after)
        );
    }
    let text = Text {
        summary: format!("Source {} ignored {} repeated NAKs as too soon{cost}.", case.source, count(repeats.refused)),
        evidence: evidence.trim_end().to_owned(),
        remedy: "source transport_lbtrm_ignore_interval 200\nreceiver transport_lbtrm_nak_backoff_interval 400".to_owned(),
    };
    // Each refusal costs a second, so they count well before losses as such do.
    let severity = case.severity_of_losing(repeats.refused * 10);
    Some(case.finding(FindingCode::NakBackoffBelowIgnoreInterval, severity, repeats.refused, text))
}

pub fn window_too_small(case: &Case<'_>) -> Option<Weighed> {
    let session = case.session;
    let overtaken =
        Some(session.losses.certain(LossReason::WindowAdvance)).filter(|&losses| losses > 0)?;
    let held = session.timers.window.datagrams * case.datagram_bytes();
    let (peak, generation) =
        (session.evidence.peak_bytes_per_second.max(1), case.config.timers.nak_generation_interval);
    let needed = ((peak as f64 * generation.as_secs_f64()) as u64)
        .max(2 * held)
        .div_ceil(MEBIBYTE)
        .saturating_mul(MEBIBYTE);
    let mut evidence = format!(
        "The window holds {} ({}), which is {} at the peak of {} a second.",
        counted(session.timers.window.datagrams, "datagram"),
        bytes(held),
        duration(Duration::from_millis(held.saturating_mul(1_000) / peak)),
        bytes(peak)
    );
    let losses = session
        .receivers
        .iter()
        .flat_map(|receiver| receiver.unrecovered_losses.iter().map(move |loss| (receiver, loss)));
    if let Some((receiver, loss)) =
        { losses }.find(|(_, loss)| loss.reason == LossReason::WindowAdvance && !loss.uncertain)
    {
        evidence += &format!(
            " {} NAKed {}{} and never got it.",
            receiver.address,
            loss.sqn,
            frame(loss.frame.unwrap_or(0))
        );
    }
    let text = Text {
        summary: format!(
            "The window of {} moved on before recovery: {} lost for good.",
            case.source,
            counted(overtaken, "datagram")
        ),
        evidence,
        remedy: format!(
            "# Holds {} at the peak rate.\nsource transport_lbtrm_transmission_window_size {needed}",
            duration(generation)
        ),
    };
    Some(case.finding(FindingCode::WindowTooSmall, Severity::Critical, overtaken, text))
}

pub fn um_config_mismatch(case: &Case<'_>) -> Option<Weighed> {
    let (source, group) = (case.session.source.endpoint, case.session.source.group);
    let stated = case.config.profile(&Parties { source, group, topics: &[], receiver: None });
    let (mut options, mut evidence, mut lines) = (Vec::new(), Vec::new(), Vec::new());
    for (name, range) in case.ranges.known() {
        let values @ [first, ..] = stated.values(&format!("transport_lbtrm_{name}")) else {
            continue;
        };
        let is_size = name == TimerRanges::WINDOW;
        if values
            .iter()
            .any(|&value| range.contains(value as f64 / if is_size { 1.0 } else { 1e3 }))
        {
            continue;
        }
        let (in_file, on_wire) = match is_size {
            true => (bytes(*first), range.in_words(|size| bytes(size as u64))),
            false => (duration(Duration::from_millis(*first)), range.as_time()),
        };
        evidence.push(format!(
            "{name} is {in_file} by the file, but {on_wire} on the wire. {}",
            range.evidence
        ));
        let scope = if name.starts_with("nak_") { "receiver" } else { "source" };
        lines.push(format!("{scope} transport_lbtrm_{name} {first}"));
        options.push(name);
    }
    let text = Text {
        summary: format!(
            "The session of {} does not behave as the UM config file says: {}.",
            case.source,
            options.join(", ")
        ),
        evidence: evidence.join(" "),
        remedy: format!(
            "# Check which file the applications load, and whether they override it. This one says:\n{}",
            lines.join("\n")
        ),
    };
    (!options.is_empty()).then(|| {
        case.finding(FindingCode::UmConfigMismatch, Severity::Warning, options.len() as u64, text)
    })
}
