//! Timers and windows that do not fit each other, the traffic, or the config file.

use std::time::Duration;

use super::remedy::{Setting, at_least, at_most};
use super::{FindingContext, FindingText, RankedFinding};
use crate::report::{
    Fault, FindingCode, Histogram, LossPeriod, LossReason, Severity, TimerRanges, Warning,
    WarningCode,
};
use crate::words::{bytes, count, counted, duration, frame};

/// Fewer NAKs may all have been held up, as by a pause of the receiver.
const MIN_WAITS: u64 = 10;
const MEBIBYTE: u64 = 1 << 20;

/// The ignore interval that UM's manual advises, in milliseconds.
const IGNORE: u64 = 200;

impl FindingContext<'_> {
    /// An ignore interval of half the backoff at most, and a backoff of half the generation interval.
    fn fitting_timers(&self) -> [Setting; 2] {
        const IGNORE_OPTION: &str = "transport_lbtrm_ignore_interval";
        let configured = self.profile().values(IGNORE_OPTION).last();
        let ignore = IGNORE.min(*configured.unwrap_or(&IGNORE)).min(self.shortest_generation() / 4);
        [
            at_most("source", IGNORE_OPTION, ignore),
            at_least("receiver", "transport_lbtrm_nak_backoff_interval", 2 * ignore),
        ]
    }

    /// In bytes: what the window holds, and a generation interval at the peak rate.
    fn window_bytes(&self) -> (u64, u64) {
        let peak = self.session.evidence.peak_bytes_per_second;
        let held = self.session.timers.window.datagrams * self.datagram_bytes();
        (held, (peak as f64 * self.generation().as_secs_f64()) as u64)
    }

    pub fn window_is_too_small(&self) -> bool {
        let (held, needed) = self.window_bytes();
        self.session.timers.window.turns_over && held < needed || needed == 0
    }

    pub fn larger_window(&self) -> (String, Vec<Setting>) {
        const LIMIT: &str = "transport_lbtrm_transmission_window_limit";
        let (held, needed) = self.window_bytes();
        // A tenth more allows for a peak that was measured a little low.
        let needed = (needed + needed / 10).max(2 * held);
        let why = format!(
            "the window then holds {} at the rate of the busiest second.",
            duration(self.generation())
        );
        if self.profile().is_smart_source() {
            let option = "transport_lbtrm_smart_src_transmission_window_buffer_count";
            let buffers = needed.div_ceil(self.datagram_bytes().max(1)).next_power_of_two();
            return (why, vec![at_least("source", option, buffers)]);
        }
        let size = needed.next_multiple_of(MEBIBYTE);
        let mut settings =
            vec![at_least("source", "transport_lbtrm_transmission_window_size", size)];
        // A limit of 0 is none.
        if self.profile().values(LIMIT).iter().any(|&limit| limit > 0) {
            settings.push(at_least("source", LIMIT, 2 * size));
        }
        (why, settings)
    }
}

pub fn backoff_below_ignore_interval(
    ctx: &FindingContext<'_>,
    period: &LossPeriod,
) -> Option<RankedFinding> {
    let (session, repeats) = (ctx.session, period.refused_repeats);
    let (_, severity, seen) = ctx.fault_in(period, |it| it == Fault::RefusedRepeats)?;
    let mut evidence = match (&ctx.ranges.nak_backoff_interval, &ctx.ranges.ignore_interval) {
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
            "A NAK for {}{nak}, {} after its retransmission, got an NCF{ncf}.",
            it.sqn,
            duration(it.after)
        );
    }
    let text = FindingText {
        summary: format!(
            "Source {} ignored {} repeated NAKs in a minute as too soon{cost}.",
            ctx.source,
            count(repeats.refused)
        ),
        evidence: evidence.trim_end().to_owned(),
        remedy: ctx
            .remedy()
            .cure("a repeated NAK then comes after the ignore interval.", &ctx.fitting_timers()),
    };
    let code = FindingCode::NakBackoffBelowIgnoreInterval;
    let finding = ctx.finding(code, severity, repeats.refused, seen, text);
    Some(finding.naming(repeats.example.map(|it| it.sqn), None))
}

pub fn window_too_small(ctx: &FindingContext<'_>) -> Option<RankedFinding> {
    let session = ctx.session;
    let lost = session.losses.certain(LossReason::WindowAdvance);
    if lost == 0 || !ctx.window_is_too_small() {
        return None;
    }
    let (held, peak) = (ctx.window_bytes().0, session.evidence.peak_bytes_per_second.max(1));
    let (why, settings) = ctx.larger_window();
    let mut evidence = format!(
        "The window holds {} ({}), which is {} at the peak of {} a second, in its busiest second.",
        counted(session.timers.window.datagrams, "datagram"),
        bytes(held),
        duration(Duration::from_millis(held.saturating_mul(1_000) / peak)),
        bytes(peak)
    );
    let example = session.receivers.iter().find_map(|receiver| {
        let mut losses = receiver.unrecovered_losses.iter();
        let loss = losses.find(|it| it.reason == LossReason::WindowAdvance && it.is_certain())?;
        Some((&**receiver, loss))
    });
    evidence.extend(example.map(|(receiver, loss)| {
        let nak = frame(loss.frame.unwrap_or(0));
        format!(" {} NAKed {}{nak} and never got it.", receiver.named(), loss.sqn)
    }));
    let text = FindingText {
        summary: format!(
            "The window of {} moved on before recovery: {} lost permanently.{}",
            ctx.source,
            counted(lost, "datagram"),
            ctx.other_recovery()
        ),
        evidence,
        remedy: ctx.remedy().cure(&why, &settings),
    };
    let times = session.receivers.iter().filter_map(|receiver| receiver.loss_times.as_ref());
    let seen = ctx.during(times.filter_map(|it| it.certain[LossReason::WindowAdvance as usize]));
    let finding = ctx.finding(FindingCode::WindowTooSmall, Severity::Critical, lost, seen, text);
    Some(finding.naming(example.map(|it| it.1.sqn), example.map(|it| it.0)))
}

pub fn um_config_mismatch(ctx: &FindingContext<'_>) -> Option<RankedFinding> {
    let (mut options, mut evidence) = (Vec::new(), Vec::new());
    // Without a config file, the ranges need not be worked out.
    ctx.profile().values("transport_lbtrm_ignore_interval").first()?;
    // A packet that the mirror dropped makes a wait look longer or shorter than it was.
    let is_mirror_loss = |warning: &Warning| warning.code == WarningCode::MirrorLoss;
    if ctx.report.capture.warnings.iter().any(is_mirror_loss)
        || ctx.periods().any(|it| it.unseen > it.origins.unseen)
    {
        return None;
    }
    let naks = &ctx.session.timers.naks;
    let has_few_samples = |name: &str| match name {
        "nak_initial_backoff_interval" => naks.first_naks.count < MIN_WAITS,
        "nak_backoff_interval" => naks.repeats.count < MIN_WAITS,
        _ => false,
    };
    for (name, range) in ctx.ranges.known().filter(|(name, _)| !has_few_samples(name)) {
        let is_size = name == TimerRanges::WINDOW;
        let values = ctx.profile().values(&format!("transport_lbtrm_{name}"));
        // A Smart Source's window is set in buffers.
        let Some(first) = values.first().filter(|_| !(is_size && ctx.profile().is_smart_source()))
        else {
            continue;
        };
        let unit = if is_size { 1.0 } else { 1e3 };
        if values.iter().any(|&value| range.contains(value as f64 / unit)) {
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
        options.push(name);
    }
    let text = FindingText {
        summary: format!(
            "The session of {} does not behave as the UM config file says: {}.",
            ctx.source,
            options.join(", ")
        ),
        evidence: evidence.join(" "),
        remedy: ctx
            .remedy()
            .check("which file the applications load, and whether they override it."),
    };
    (!options.is_empty()).then(|| {
        ctx.finding(
            FindingCode::UmConfigMismatch,
            Severity::Warning,
            options.len() as u64,
            ctx.lifetime(),
            text,
        )
    })
}
