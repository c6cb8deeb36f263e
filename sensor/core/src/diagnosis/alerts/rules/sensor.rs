//! Alerts about the sensor itself: a quiet or lossy mirror, dropped frames, a failing history.

use std::collections::VecDeque;
use std::time::Duration;

use super::{AlertName, Cause, RuleContext};
use crate::report::{DropStage, Dropped, Severity};
use crate::time::Time;
use crate::words::count;

#[derive(Default)]
pub struct SensorRules {
    pub history_fault: Option<String>,
    /// At the last snapshot.
    dropped: Dropped,
    /// Before the drops of the present alert, and the time of the last of these.
    dropped_earlier: (Dropped, Time),
    links_down: usize,
    mirror_lost: u64,
    /// Each rise of that count within the window.
    mirror_losses: VecDeque<(Time, u64)>,
    last_quiet: Option<Time>,
}

impl SensorRules {
    pub(super) fn causes(&mut self, ctx: RuleContext<'_, '_>) -> Vec<Cause<'static>> {
        let quiet = mirror_quiet(ctx);
        let links_down = ctx.report.capture.links.values().filter(|up| !**up).count();
        if is_blind(ctx) || std::mem::replace(&mut self.links_down, links_down) > links_down {
            self.last_quiet = Some(ctx.now);
        }
        let history = self.history_fault.as_ref().map(|fault| {
            let description = format!("{fault}. Sensing and alerting go on.");
            Cause::new(AlertName::HistoryFailing, Severity::Warning, ctx.now)
                .saying("The sensor cannot store its history", description)
        });
        let causes = [quiet, self.mirror_loss(ctx), self.dropping(ctx), history];
        causes.into_iter().flatten().collect()
    }

    fn dropping(&mut self, ctx: RuleContext<'_, '_>) -> Option<Cause<'static>> {
        let before = std::mem::replace(&mut self.dropped, ctx.report.capture.dropped);
        let sum = |it: Dropped| it.nic + it.ring + it.limits;
        (sum(self.dropped) > sum(before)).then(|| {
            let (earlier, last_drop) = &mut self.dropped_earlier;
            if std::mem::replace(last_drop, ctx.now) < ctx.since {
                *earlier = before;
            }
            let [nic, ring, limits] = DropStage::ALL.map(|stage| self.dropped.get(stage).saturating_sub(earlier.get(stage)));
            let description = format!(
                "Since this alert began: {nic} frames in the network card, {ring} in its rings, and {limits} \
                 ignored because a table in [limits] was full. Losses from this time may be missing or uncertain."
            );
            let summary = "The sensor is losing packets itself";
            Cause::new(AlertName::SensorDropping, Severity::Warning, ctx.now).saying(summary, description)
        })
    }

    fn mirror_loss(&mut self, ctx: RuleContext<'_, '_>) -> Option<Cause<'static>> {
        let RuleContext { now, config, .. } = ctx;
        let total = ctx.report.capture.mirror_lost;
        let rise = total - std::mem::replace(&mut self.mirror_lost, total);
        // Gaps just after a quiet time come from that outage, which had its own alert.
        if rise == 0
            || self.last_quiet.is_some_and(|quiet| now < quiet + config.alerts.mirror_quiet)
        {
            return None;
        }
        self.mirror_losses.retain(|(at, _)| *at + config.engine.window >= now);
        self.mirror_losses.push_back((now, rise));
        let lost: u64 = self.mirror_losses.iter().map(|(_, lost)| lost).sum();
        (lost >= config.alerts.mirror_loss_min).then(|| {
            let is_beyond_window = ctx.report.capture.last_gap_beyond_window >= Some(now - config.engine.window);
            let (summary, doubt) = match is_beyond_window {
                true => (
                    "Either receivers or the mirror lost packets that nobody could ask for",
                    "The gap was longer than the source's window, so receivers may have lost them permanently.",
                ),
                false => (
                    "The mirror is losing packets",
                    "Receivers with transport_lbtrm_send_naks 0 may lack those originals too.",
                ),
            };
            let description = format!(
                "{} recent originals did not reach the sensor, and no receiver NAKed them. Losses from this time may be missing or uncertain. {doubt}",
                count(lost)
            );
            Cause::new(AlertName::MirrorLoss, Severity::Warning, now).saying(summary, description).weighing(lost)
        })
    }
}

/// Whether the sensor sees nothing at all. With one link down, it still sees the others.
pub(super) fn is_blind(ctx: RuleContext<'_, '_>) -> bool {
    let capture = &ctx.report.capture;
    ctx.now.since(capture.quiet_since) >= ctx.config.alerts.mirror_quiet
        || !capture.links.is_empty() && capture.links.values().all(|up| !up)
}

fn mirror_quiet(ctx: RuleContext<'_, '_>) -> Option<Cause<'static>> {
    let RuleContext { now, report, config, .. } = ctx;
    let down = report.capture.links.iter().filter(|(_, up)| !**up);
    let down: Vec<_> = down.map(|(name, _)| name.as_str()).collect();
    let quiet_for = now.since(report.capture.quiet_since);
    let (severity, summary) = if !down.is_empty() {
        (Severity::Critical, format!("The link of {} is down", down.join(" and ")))
    } else if quiet_for >= config.alerts.mirror_quiet {
        let should_be_busy = ctx.inventory.open_for(ctx.wall(now)) >= config.alerts.mirror_quiet
            || !ctx.inventory.expected(ctx.wall(now)).is_empty();
        let quiet_for = humantime::format_duration(Duration::from_secs(quiet_for.as_secs()));
        let severity = if should_be_busy { Severity::Critical } else { Severity::Info };
        (severity, format!("No frame of any kind has arrived for {quiet_for}"))
    } else {
        return None;
    };
    let what = if is_blind(ctx) { "gets no traffic" } else { "gets no traffic there" };
    let description = format!(
        "The sensor {what}, so it cannot detect loss. Check the cable, and the mirror session on the switch."
    );
    Some(Cause::new(AlertName::MirrorQuiet, severity, now).saying(summary, description))
}
