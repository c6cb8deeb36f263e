//! Alerts about the sensor itself: a quiet or lossy mirror, dropped frames, a failing history.

use std::collections::VecDeque;
use std::time::Duration;

use super::{AlertName, Cause, RuleContext};
use crate::report::{Dropped, Severity};
use crate::time::Time;
use crate::words::count;

#[derive(Default)]
pub struct SensorRules {
    pub history_fault: Option<String>,
    /// At the last snapshot.
    dropped: Dropped,
    mirror_lost: u64,
    /// Each rise of that count within the window.
    mirror_losses: VecDeque<(Time, u64)>,
    last_quiet: Option<Time>,
}

impl SensorRules {
    pub(super) fn causes(&mut self, ctx: RuleContext<'_>) -> Vec<Cause<'static>> {
        let quiet = mirror_quiet(ctx);
        self.last_quiet = quiet.as_ref().map(|_| ctx.now).or(self.last_quiet);
        let history = self.history_fault.as_ref().map(|fault| {
            let description = format!("{fault}. Sensing and alerting go on.");
            Cause::new(AlertName::HistoryFailing, Severity::Warning, ctx.now)
                .saying("The sensor cannot store its history", description)
        });
        let causes = [quiet, self.mirror_loss(ctx), self.dropping(ctx), history];
        causes.into_iter().flatten().collect()
    }

    fn dropping(&mut self, ctx: RuleContext<'_>) -> Option<Cause<'static>> {
        let before = std::mem::replace(&mut self.dropped, ctx.report.capture.dropped);
        let Dropped { nic, ring, limits } = self.dropped;
        (nic + ring + limits > before.nic + before.ring + before.limits).then(|| {
            let description = format!(
                "Since it started: {nic} frames in the network card, {ring} in its rings, and {limits} \
                 ignored because a table in [limits] was full. Losses from this time may be missing or uncertain."
            );
            let summary = "The sensor is losing packets itself";
            Cause::new(AlertName::SensorDropping, Severity::Warning, ctx.now).saying(summary, description)
        })
    }

    fn mirror_loss(&mut self, ctx: RuleContext<'_>) -> Option<Cause<'static>> {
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
            let description = format!(
                "{} recent originals did not reach the sensor, and no receiver NAKed them. Losses from this time may be missing or uncertain. Receivers with transport_lbtrm_send_naks 0 may lack those originals too.",
                count(lost)
            );
            Cause::new(AlertName::MirrorLoss, Severity::Warning, now).saying("The mirror is losing packets", description)
        })
    }
}

fn mirror_quiet(ctx: RuleContext<'_>) -> Option<Cause<'static>> {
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
    let description = "The sensor gets no traffic, so it cannot detect loss. Check the cable, and the mirror session on the switch.";
    Some(Cause::new(AlertName::MirrorQuiet, severity, now).saying(summary, description))
}
