//! The metrics of what surrounds the sensing: reloads, the log, the history, the server and the
//! notifications.

use std::time::Duration;

use super::exposition::{Exposition, Labels, unlabelled};
use crate::notify::TargetStats;

#[derive(Default)]
pub struct Service {
    pub reload_failed: bool,
    pub restart_needed: bool,
    pub log_lines_over_rate: u64,
    pub log_lines_blocked: u64,
    pub history_failing: bool,
    pub history_dropped: u64,
    /// None without a state directory.
    pub history_bytes: Option<u64>,
    pub refused_connections: u64,
    pub refused_tokens: u64,
    pub longest_pause: Duration,
    pub targets: Vec<TargetStats>,
}

pub fn write(out: &mut Exposition, service: &Service) {
    let mut flag = |name, help, is_set: bool| out.gauge(name, help, unlabelled(f64::from(is_set)));
    flag(
        "lbt_sensor_config_last_reload_successful",
        "0 if the last reload was refused, and the settings before it are in force.",
        !service.reload_failed,
    );
    flag(
        "lbt_sensor_config_restart_needed",
        "1 if the config file has changes that only a restart applies.",
        service.restart_needed,
    );
    flag(
        "lbt_sensor_history_up",
        "0 while the history cannot be written.",
        !service.history_failing,
    );
    out.gauge(
        "lbt_sensor_history_bytes",
        "The size of the history's database.",
        service.history_bytes.map(|bytes| (Labels::default(), bytes as f64)),
    );
    out.counter(
        "lbt_sensor_history_dropped_total",
        "Records that found the history's queue full.",
        unlabelled(service.history_dropped),
    );
    out.counter(
        "lbt_sensor_log_dropped_total",
        "Lines left out of the log.",
        by_reason([("rate", service.log_lines_over_rate), ("blocked", service.log_lines_blocked)]),
    );
    out.counter(
        "lbt_sensor_http_refused_total",
        "Connections closed at the limit, and requests without the right token.",
        by_reason([
            ("connections", service.refused_connections),
            ("token", service.refused_tokens),
        ]),
    );
    out.gauge(
        "lbt_sensor_longest_pause_seconds",
        "The most CPU time that a packet thread has spent between two batches of packets.",
        unlabelled(service.longest_pause.as_secs_f64()),
    );
    notifications(out, &service.targets)
}

fn by_reason(counts: [(&str, u64); 2]) -> [(Labels, u64); 2] {
    counts.map(|(reason, count)| (Labels::of("reason", reason), count))
}

fn notifications(out: &mut Exposition, targets: &[TargetStats]) {
    let labels = |stats: &TargetStats| Labels::of("kind", stats.kind).and("target", &stats.target);
    let each = |count: fn(&TargetStats) -> u64| {
        targets.iter().map(move |stats| (labels(stats), count(stats)))
    };
    out.counter(
        "lbt_sensor_notifications_sent_total",
        "Alerts that a target accepted, repeats among them.",
        each(|stats| stats.sent),
    );
    out.counter(
        "lbt_sensor_notifications_failed_total",
        "Requests to a target that failed.",
        each(|stats| stats.failed),
    );
    out.counter(
        "lbt_sensor_notifications_dropped_total",
        "Alerts that a target refused, or that its backlog had no room for.",
        each(|stats| stats.dropped),
    );
    out.gauge(
        "lbt_sensor_notifications_queued",
        "Alerts that wait to be sent to a target.",
        targets.iter().map(|stats| (labels(stats), stats.queued as f64)),
    )
}
