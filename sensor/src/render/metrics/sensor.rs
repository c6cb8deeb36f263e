//! The metrics of the sensor itself.

use sensor_core::diagnosis::alerts::{Alert, AlertName};
use sensor_core::report::{Capture, DropStage, Report, Severity, SourceState, Timestamps};

use super::exposition::{Exposition, Labels, unlabelled};
use super::series_limit::SeriesCount;

pub fn write(out: &mut Exposition, report: &Report, series: SeriesCount) {
    out.gauge(
        "lbt_sensor_build_info",
        "Always 1; the label gives the sensor's version.",
        [(Labels::of("version", env!("CARGO_PKG_VERSION")), 1.0)],
    );
    capture(out, &report.capture);
    out.gauge(
        "lbt_sensor_sessions",
        "Transport sessions that the sensor holds.",
        SourceState::ALL.map(|state| {
            let sessions = report.sessions.iter().filter(|session| session.state == state);
            (Labels::of("state", state.name()), sessions.count() as f64)
        }),
    );
    out.gauge(
        "lbt_sensor_series_exported",
        "Series in this scrape that count against limits.metric_series.",
        unlabelled(series.exported as f64),
    );
    out.gauge(
        "lbt_sensor_series_omitted",
        "Series that limits.metric_series leaves out of this scrape.",
        unlabelled(series.omitted as f64),
    )
}

fn capture(out: &mut Exposition, capture: &Capture) {
    let mut total = |name, help, count| out.counter(name, help, unlabelled(count));
    total("lbt_sensor_frames_total", "Frames of any kind.", capture.frames);
    total("lbt_sensor_duplicates_total", "Packets that the mirror copied.", capture.duplicates);
    total("lbt_sensor_malformed_total", "Malformed packets of known sessions.", capture.malformed);
    total(
        "lbt_sensor_crc_errors_total",
        "Frames that the card received damaged.",
        capture.crc_errors,
    );
    let Timestamps { stamped, unstamped, bad_fcs, steps, .. } = capture.timestamps;
    total("lbt_sensor_timestamp_steps_total", "Steps of the switch's clock.", steps);
    out.counter(
        "lbt_sensor_timestamps_total",
        "Frames by what the switch's timestamp said; 0 without capture.timestamps.",
        [("used", stamped), ("missing", unstamped), ("bad_fcs", bad_fcs)]
            .map(|(stamp, frames)| (Labels::of("stamp", stamp), frames)),
    );
    out.counter(
        "lbt_sensor_dropped_total",
        "What the sensor itself lost or turned away.",
        DropStage::ALL.map(|stage| (Labels::of("stage", stage.name()), capture.dropped.get(stage))),
    );
    out.gauge(
        "lbt_sensor_last_frame_timestamp_seconds",
        "Unix time of the last frame; 0 before the first.",
        unlabelled(capture.last_frame.map_or(0.0, |time| (time.0 / 1_000) as f64 / 1e6)),
    );
    out.gauge(
        "lbt_sensor_link_up",
        "Whether the capture interface has a carrier.",
        capture.links.iter().map(|(name, &up)| (Labels::of("interface", name), f64::from(up))),
    )
}

pub fn write_alerts(out: &mut Exposition, alerts: &[Alert], omitted: usize) {
    let count = |name, severity| {
        let firing = alerts.iter().filter(|alert| alert.ends_at.is_none());
        firing
            .filter(|alert| (alert.labels.name, alert.labels.severity) == (name, severity))
            .count()
    };
    // Not `alertname`: a Prometheus rule over this metric would overwrite that label.
    let samples = AlertName::ALL.into_iter().flat_map(|name| {
        Severity::ALL.map(move |severity| {
            let labels = Labels::of("alert", name.name()).and("severity", severity.name());
            (labels, count(name, severity) as f64)
        })
    });
    out.gauge("lbt_alerts_firing", "The sensor's own alerts that are firing.", samples);
    // Counts cannot show that two sensors have the same alert. Its fingerprint can.
    let firing = alerts.iter().filter(|alert| alert.ends_at.is_none()).map(|alert| {
        let labels = Labels::of("alert", alert.labels.name.name())
            .and("severity", alert.labels.severity.name());
        (labels.and("fingerprint", alert.fingerprint()), 1.0)
    });
    out.gauge("lbt_alert_info", "Always 1; one series for each alert that is firing.", firing);
    out.gauge(
        "lbt_alerts_omitted",
        "Alerts that would be firing if limits.alerts left room.",
        unlabelled(omitted as f64),
    )
}
