//! Logs events, alerts and warnings, at a limited rate. Text from the wire goes in fields, which
//! are quoted and escaped.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Event, Severity, Warning, WarningCode};
use sensor_core::time::Time;
use tracing::{field, info, warn};

/// In capture time. Events and alerts together stay far below journald's own rate limit.
const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u64 = 200;

pub static LINES_OVER_RATE: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub struct EventLog {
    period_start: Time,
    /// Alerts have their own limit, so that a flood of events cannot hide an alert.
    alerts: RateLimit,
    events: RateLimit,
    warned_of: BTreeSet<WarningCode>,
}

/// Counts the lines that were offered in this period.
#[derive(Default)]
struct RateLimit(u64);

impl RateLimit {
    fn take(&mut self) -> bool {
        self.0 += 1;
        let granted = self.0 <= LINES_PER_PERIOD;
        LINES_OVER_RATE.fetch_add(u64::from(!granted), Relaxed);
        granted
    }

    /// Starts a new period. Returns how many lines were left out in the last one.
    fn renew(&mut self) -> u64 {
        std::mem::take(&mut self.0).saturating_sub(LINES_PER_PERIOD)
    }
}

impl EventLog {
    pub fn events_and_alerts(&mut self, now: Time, events: &[Event], alert_changes: &[Alert]) {
        if now.since(self.period_start) >= PERIOD {
            self.period_start = now;
            self.end_period();
        }
        events.iter().filter(|_| self.events.take()).for_each(event);
        alert_changes.iter().filter(|_| self.alerts.take()).for_each(alert_change);
    }

    pub fn end_period(&mut self) {
        let left_out = self.events.renew() + self.alerts.renew();
        if left_out > 0 {
            warn!(left_out, "too many events for the log; /api/v1/events has them all");
        }
    }

    pub fn warnings(&mut self, warnings: &[Warning], capture_ended: bool) {
        for warning in self.new_warnings(warnings, capture_ended) {
            warn!("{}", warning.message);
        }
    }

    /// A warning is new if the last snapshot had none with its code. While a warning lasts, only
    /// the counts in its text change.
    fn new_warnings<'a>(
        &mut self,
        warnings: &'a [Warning],
        capture_ended: bool,
    ) -> Vec<&'a Warning> {
        self.warned_of.retain(|&code| warnings.iter().any(|warning| warning.code == code));
        // A capture may begin with other traffic, so "no LBT-RM" is logged only at its end.
        let due = warnings.iter().filter(|it| it.code != WarningCode::NoLbtrm || capture_ended);
        due.filter(|warning| self.warned_of.insert(warning.code)).collect()
    }
}

fn event(event: &Event) {
    info!(
        kind = %crate::json_name::json_name(event.kind),
        at = %event.time,
        source = event.source.map(field::display),
        receiver = event.receiver.as_deref().map(field::display),
        topic = event.topic.as_ref().map(ToString::to_string),
        summary = event.message,
        "event"
    );
}

fn alert_change(alert: &Alert) {
    let (name, status) = (alert.labels.name.name(), alert.status());
    let severity = alert.labels.severity;
    // This time is from the capture. In a replay it differs from the time of the log line.
    let at = alert.ends_at.unwrap_or(alert.starts_at);
    let kind = format!("alert_{status}");
    let summary = alert.annotations.get("summary").map(String::as_str);
    if alert.ends_at.is_none() && severity > Severity::Info {
        warn!(%kind, severity = %severity.name(), %at, summary, "{name} {status}");
    } else {
        info!(%kind, severity = %severity.name(), %at, summary, "{name} {status}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_logged_once_each_time_that_it_comes() {
        let full = [Warning { code: WarningCode::LimitReached, message: String::new() }];
        let mut log = EventLog::default();
        let snapshots: [&[Warning]; 4] = [&full, &full, &[], &full];
        assert_eq!(snapshots.map(|it| log.new_warnings(it, false).len()), [1, 0, 0, 1]);
    }
}
