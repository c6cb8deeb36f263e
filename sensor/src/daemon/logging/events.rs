//! What the sensing tells the log. Text from the wire goes in fields, which are quoted and escaped.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Event, Severity, Warning, WarningCode};
use sensor_core::time::Time;
use tracing::{field, info, warn};

/// In capture time. With both rations used up, this stays far below journald's own limit.
const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u64 = 200;

static OVER_RATE: AtomicU64 = AtomicU64::new(0);

pub fn lines_over_rate() -> u64 {
    OVER_RATE.load(Relaxed)
}

#[derive(Default)]
pub struct EventLog {
    period_start: Time,
    /// Alerts have a ration of their own, so that a flood of events cannot hide one.
    alerts: Ration,
    events: Ration,
    warned_of: BTreeSet<WarningCode>,
}

#[derive(Default)]
struct Ration {
    asked: u64,
}

impl Ration {
    fn take(&mut self) -> bool {
        self.asked += 1;
        let granted = self.asked <= LINES_PER_PERIOD;
        OVER_RATE.fetch_add(u64::from(!granted), Relaxed);
        granted
    }

    /// Gives how many were refused.
    fn renew(&mut self) -> u64 {
        std::mem::take(&mut self.asked).saturating_sub(LINES_PER_PERIOD)
    }
}

impl EventLog {
    pub fn happenings(&mut self, now: Time, events: &[Event], alert_changes: &[Alert]) {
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

    /// The first of each code since that code was last absent. Later ones differ mostly in their counts.
    fn new_warnings<'a>(
        &mut self,
        warnings: &'a [Warning],
        capture_ended: bool,
    ) -> Vec<&'a Warning> {
        self.warned_of.retain(|&code| warnings.iter().any(|warning| warning.code == code));
        // Any capture may begin with other traffic.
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
    // On the capture's clock, which in a replay is not the log's.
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
