//! `diff`, on captures whose differences were made on purpose.

mod files;
mod reference;
mod sensors;
mod stamps;
mod veths;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

fn diff(a: impl AsRef<OsStr>, b: impl AsRef<OsStr>) -> Command {
    let mut command = sensor();
    command.arg("diff").arg(a).arg(b);
    command
}

/// The JSON of a comparison that must end with `status`.
#[track_caller]
fn outcome(command: &mut Command, status: i32) -> Value {
    let output = command.arg("--json").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert_eq!(output.status.code(), Some(status), "{stderr}{stdout:.3000}");
    serde_json::from_str(&stdout).unwrap()
}

/// All the numbers in a list of ranges.
#[track_caller]
fn numbers(ranges: &Value) -> BTreeSet<u32> {
    let ranges: Vec<[u32; 2]> = serde_json::from_value(ranges.clone()).unwrap();
    ranges.into_iter().flat_map(|[first, last]| first..=last).collect()
}

/// What is missing from A, missing from B and mismatched.
#[track_caller]
fn differences(session: &Value) -> [Vec<u32>; 3] {
    ["missing_from_a", "missing_from_b", "mismatched"]
        .map(|list| numbers(&session[list]).into_iter().collect())
}

struct Captures {
    folder: Folder,
    a: PathBuf,
    b: PathBuf,
}

impl Captures {
    fn new(a: &[Frame], b: &[Frame]) -> Captures {
        let folder = Folder::new();
        let [a, b] =
            [("a.pcap", a), ("b.pcap", b)].map(|(name, it)| folder.file(name, pcap::encode(it)));
        Captures { folder, a, b }
    }

    fn diff(&self) -> Command {
        diff(&self.a, &self.b)
    }
}

/// A frame at that many milliseconds into a capture.
fn at_millis(millis: u32, bytes: Vec<u8>) -> Frame {
    at(1000 * u64::from(millis), bytes)
}

fn an_hour_later(frames: &mut [Frame]) {
    frames.iter_mut().for_each(|frame| frame.time += Duration::from_secs(3600));
}

fn alter(frame: &mut [u8]) {
    *frame.last_mut().unwrap() ^= 1;
}

/// Two captures of 300 originals, numbered from `first`. Some are lost before A, some between A and
/// B, some after B and some elsewhere.
fn losses_everywhere(first: u32) -> Captures {
    let (source, mut a, mut b) = (Source(1), Vec::new(), Vec::new());
    for n in 0..300 {
        let sqn = first.wrapping_add(n);
        let mut original = at_millis(n, source.original(sqn));
        a.extend((![10, 60].contains(&n)).then(|| original.clone()));
        if n == 200 {
            alter(&mut original.bytes);
        }
        b.extend((![10, 20, 21, 22, 299].contains(&n)).then_some(original));
    }
    let sqn = |n| first.wrapping_add(n);
    for side in [&mut a, &mut b] {
        side.extend([10, 20, 21, 30].map(|n| at_millis(300, source.nak(1, &[sqn(n)]))));
        side.extend([10, 20].map(|n| at_millis(301, source.retransmission(sqn(n)))));
        side.push(at_millis(302, source.session_message(sqn(299))));
    }
    a.extend([
        at_millis(303, source.nak(1, &[sqn(40)])),
        at_millis(303, source.retransmission(sqn(21))),
    ]);
    an_hour_later(&mut b);
    Captures::new(&a, &b)
}

#[track_caller]
fn assert_losses_everywhere(outcome: &Value, first: u32) {
    let session = &outcome["sessions"][0];
    let sqns =
        |offsets: &[u32]| offsets.iter().map(|&n| first.wrapping_add(n)).collect::<BTreeSet<_>>();
    assert_eq!(session["compared"], 300);
    assert_eq!(numbers(&session["missing_from_a"]), sqns(&[60]));
    assert_eq!(numbers(&session["missing_from_b"]), sqns(&[20, 21, 22, 299]));
    assert_eq!(numbers(&session["mismatched"]), sqns(&[200]));
    for (place, lost, naked_resent_through) in [
        ("before_a", &[10][..], [1, 1, 1]),
        ("between", &[20, 21, 22, 299], [2, 2, 1]),
        ("after_b", &[30], [1, 0, 0]),
        ("elsewhere", &[40], [1, 0, 0]),
        ("unknown", &[], [0, 0, 0]),
    ] {
        let losses = &session["losses"][place];
        assert_eq!(numbers(&losses["sqns"]), sqns(lost), "{place}");
        assert_eq!(losses["count"], lost.len(), "{place}");
        let found = ["naked", "resent", "resent_to_b"].map(|name| &losses[name]);
        assert_eq!(found, naked_resent_through, "{place}");
    }
    assert!(text(&outcome["conclusion"]).starts_with("It is partly the network: 2 of 5"));
}
