//! Runs the sensor on frames that are in memory, and compares reports.

use serde_json::Value;

use super::*;

#[track_caller]
pub fn report_of_file(bytes: impl AsRef<[u8]>) -> Value {
    analyze(temp_file(bytes).path())
}

#[track_caller]
pub fn report(frames: &[Frame]) -> Value {
    report_of_file(pcap::encode(frames))
}

#[track_caller]
pub fn text_report(frames: &[Frame]) -> String {
    analyze_text(temp_file(pcap::encode(frames)).path())
}

/// A daemon that has read these frames.
pub fn daemon(frames: &[Frame], config: &str) -> Daemon {
    Daemon::reading_with(temp_file(pcap::encode(frames)).path(), config)
}

/// The sum over all sessions of the count at a JSON pointer.
#[track_caller]
pub fn total(report: &Value, pointer: &str) -> u64 {
    let count = |session: &Value| session.pointer(pointer).and_then(Value::as_u64).unwrap();
    list(&report["sessions"]).iter().map(count).sum()
}

pub fn warning_codes(report: &Value) -> Vec<&str> {
    list(&report["capture"]["warnings"]).iter().map(|w| w["code"].as_str().unwrap()).collect()
}

/// Removes the warning with this code, which must be there, and returns its message.
#[track_caller]
pub fn take_warning(report: &mut Value, code: &str) -> String {
    let warnings = report["capture"]["warnings"].as_array_mut().unwrap();
    let at = warnings.iter().position(|warning| warning["code"] == code);
    let at = at.unwrap_or_else(|| panic!("no {code} among {warnings:?}"));
    warnings.remove(at)["message"].as_str().unwrap().to_owned()
}

/// The keys of a report whose values are frame numbers, or text that has frame numbers in it.
pub const FRAME_NUMBERS: &[&str] =
    &["frame", "first_nak_frame", "findings.frames", "findings.evidence"];

/// Fails at the first difference, except under the `ignored` keys. A key may be `parent.key`.
#[track_caller]
pub fn assert_same(found: &Value, expected: &Value, ignored: &[&str], what: &str) {
    if let Some(difference) = difference(found, expected, ignored, "") {
        panic!("{what}: {difference}");
    }
}

fn difference(found: &Value, expected: &Value, ignored: &[&str], path: &str) -> Option<String> {
    match (found, expected) {
        _ if ignored.iter().any(|key| path.ends_with(&format!(".{key}"))) => None,
        (Value::Object(a), Value::Object(b)) => a.keys().chain(b.keys()).find_map(|key| {
            difference(&found[key], &expected[key], ignored, &format!("{path}.{key}"))
        }),
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).find_map(|(a, b)| difference(a, b, ignored, path))
        }
        _ => (found != expected).then(|| format!("{path} is {found}, not {expected}")),
    }
}
