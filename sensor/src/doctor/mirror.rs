//! What the traffic says about the mirror.

use sensor_core::report::{Report, Session, WarningCode};

use super::Check;
use super::listen::TrafficSample;
use super::nic::Nic;

pub fn checks(nic: &Nic, sample: &TrafficSample) -> Vec<Check> {
    let report = &sample.report;
    let mut checks = vec![frames(nic, sample)];
    if report.capture.frames > 0 {
        checks.push(sessions(report));
    }
    if !report.sessions.is_empty() {
        checks.extend([directions(report), duplicates(report), resolution(report), igmp(report)]);
    }
    checks.extend(report.capture.timestamps.unused.map(|kind| {
        let kind = kind.name();
        Check::warning(
            "timestamps",
            format!(
                "the frames have {kind} timestamps, which are more exact than the host's clock"
            ),
        )
        .fix(format!("start the sensor with --timestamps {kind}, or set capture.timestamps"))
    }));
    // Frames that the doctor skipped would look like loss in the mirror.
    if sample.skipped == 0 {
        let loss = report.capture.warnings.iter().find(|it| it.code == WarningCode::MirrorLoss);
        checks.extend(loss.map(|it| Check::warning("mirror loss", &it.message)));
    }
    checks
}

fn frames(nic: &Nic, sample: &TrafficSample) -> Check {
    let span = humantime::format_duration(sample.duration);
    match (sample.report.capture.frames, sample.skipped) {
        (0, _) if nic.status.hook.is_some() && sample.received > 0 => {
            Check::warning("frames", "the attached XDP program keeps them all from the doctor")
                .fix("curl http://127.0.0.1:19780/api/v1/report    # the sensor's own view")
        }
        (0, _) => Check::warning("frames", format!("none in {span}"))
            .fix(format!("have the switch mirror the UM network to {}", nic.name)),
        (frames, 0) => Check::ok("frames", format!("{frames} in {span}")),
        (frames, skipped) => Check::ok(
            "frames",
            format!("{} in {span}, of which the doctor read {frames}", frames + skipped),
        ),
    }
}

fn sessions(report: &Report) -> Check {
    let (sessions, frames) = (report.sessions.len(), report.capture.lbtrm_frames);
    if sessions > 0 {
        return Check::ok("sessions", format!("{sessions}, in {frames} frames of LBT-RM"));
    }
    let none = "no LBT-RM session among the frames";
    let mirror = "mirror the UM network's multicast; if its sources are idle, use --duration 30s";
    let Some((header, count)) = &report.capture.not_understood else {
        return Check::warning("sessions", none).fix(mirror);
    };
    let is_cause = *count >= report.capture.frames / 2;
    Check::warning(
        "sessions",
        format!("{none}; {count} have {header}, which the sensor cannot read"),
    )
    .fix(if is_cause { "have the mirror leave that header out" } else { mirror })
}

fn directions(report: &Report) -> Check {
    const SUBJECT: &str = "directions";
    let sum = |count: fn(&Session) -> u64| report.sessions.iter().map(|it| count(it)).sum::<u64>();
    let sent = sum(|it| it.data.originals + it.session_messages);
    let answers = sum(|it| it.data.retransmissions + it.ncfs.packets);
    let naks = sum(|it| it.naks.packets);
    match (sent + answers, answers, naks) {
        (0, _, _) => Check::warning(SUBJECT, format!("only the receivers': {naks} NAKs, no data"))
            .fix("mirror what the sources send too: multicast UDP"),
        (_, 0, 0) => Check::warning(SUBJECT, "unknown: nothing was lost, so no NAK was due")
            .fix("listen for longer, or at a busier time: --duration 5m"),
        (_, _, 0) => Check::warning(
            SUBJECT,
            format!("only the sources': {answers} answers to NAKs, but no NAK"),
        )
        .fix("mirror what the sources receive too: NAKs are unicast UDP"),
        (sent, _, _) => {
            Check::ok(SUBJECT, format!("both: {sent} packets from sources, {naks} from receivers"))
        }
    }
}

/// A settled plant is silent, so an absence is no warning.
fn resolution(report: &Report) -> Check {
    let (queries, advertisements) = (report.map.queries, report.map.advertisements);
    let lacks = match (queries, advertisements) {
        (0, 0) => {
            ". Topics get no names, and deaf subscribers do not show. A settled plant is silent too"
        }
        (0, _) => ". Subscribers show only by their queries, which stop a minute after they start",
        (_, 0) => ". Without advertisements, no topic is judged unresolved",
        _ => "",
    };
    Check::ok("resolution", format!("queries: {queries}, advertisements: {advertisements}{lacks}"))
}

fn igmp(report: &Report) -> Check {
    let (queries, reports) = (report.map.igmp_queries, report.map.igmp_reports);
    let lacks = match (queries, reports) {
        (0, 0) => ". Groups get no members. A querier asks every 125 s, so --duration 3m is surer",
        (0, _) => ". Without queries, no membership is judged lapsed",
        (_, 0) => ". Groups get no members. Mirror the querier's port to see the reports",
        _ => "",
    };
    Check::ok("igmp", format!("queries: {queries}, reports: {reports}{lacks}"))
}

fn duplicates(report: &Report) -> Check {
    match report.capture.duplicates {
        0 => Check::ok("duplicates", "none"),
        copies => Check::warning(
            "duplicates",
            format!("{copies} frames are the mirror's copies, which use up its bandwidth"),
        )
        .fix("mirror each packet once, on ingress or on egress"),
    }
}
