//! The daemon's log, on standard error.

use std::collections::BTreeSet;
use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

use crate::diagnosis::alerts::Alert;
use crate::report::{Severity, Warning, WarningCode};

/// Also takes in the `log` crate's records, which is how the XDP program's diagnostics arrive.
pub fn init() {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal() && !no_colour)
        .with_target(false)
        // Reporting a failed write to standard error would panic.
        .log_internal_errors(false)
        .init();
}

pub(super) fn alert_change(alert: &Alert) {
    let (name, status) = (alert.labels.name.name(), alert.status());
    let severity = alert.labels.severity;
    // On the capture's clock, which in a replay is not the log's.
    let at = alert.ends_at.unwrap_or(alert.starts_at);
    // As a field it is quoted and escaped, whatever text from the wire it holds.
    let summary = alert.annotations.get("summary").map(String::as_str);
    if alert.ends_at.is_none() && severity > Severity::Info {
        warn!(severity = %severity.name(), %at, summary, "{name} {status}");
    } else {
        info!(severity = %severity.name(), %at, summary, "{name} {status}");
    }
}

/// Logs the first warning of each code. Later ones differ mostly in their counts.
#[derive(Default)]
pub(super) struct WarningLog(BTreeSet<WarningCode>);

impl WarningLog {
    pub fn log_new(&mut self, warnings: &[Warning], capture_ended: bool) {
        for warning in warnings {
            // Any capture may begin with other traffic.
            let premature = warning.code == WarningCode::NoLbtrm && !capture_ended;
            if !premature && self.0.insert(warning.code) {
                warn!("{}", warning.message);
            }
        }
    }
}
