//! `why` and `summary`, against the simulator's ground truth.

mod summary;
mod why;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::support::*;

/// When every simulated capture starts, in seconds since 1970.
pub const START: u64 = 1_767_623_400;

/// The time that many seconds into the capture, in RFC 3339.
pub fn time(seconds: f64) -> String {
    Timestamp::from_microsecond(START as i64 * 1_000_000 + (seconds * 1e6).round() as i64)
        .unwrap()
        .to_string()
}

fn seconds_of(time: &Value) -> f64 {
    text(time).parse::<Timestamp>().unwrap().as_microsecond() as f64 / 1e6 - START as f64
}

/// The last byte but one of each original's source address, and its time in the capture.
pub fn originals(frames: &[Frame]) -> impl Iterator<Item = (u8, f64)> {
    const RETRANSMISSION: u8 = 0x20;
    let is_original = |it: &&Frame| {
        it.bytes.get(36..38) == Some(&14400_u16.to_be_bytes())
            && it.bytes[42] == 0
            && it.bytes[58] & RETRANSMISSION == 0
    };
    frames
        .iter()
        .filter(is_original)
        .map(|it| (it.bytes[28], (it.time - Duration::from_secs(START)).as_secs_f64()))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// Each loss with its session and its receiver.
pub fn true_losses(truth: &Value) -> impl Iterator<Item = [&Value; 3]> {
    let receivers = list(&truth["sessions"])
        .iter()
        .flat_map(|session| list(&session["receivers"]).iter().map(move |it| (session, it)));
    receivers.flat_map(|(session, receiver)| {
        list(&receiver["losses"]).iter().map(move |loss| [session, receiver, loss])
    })
}
