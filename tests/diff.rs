//! `diff`, on captures whose differences were made on purpose.

mod files;
mod reference;
mod sensors;
mod veths;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::command::sensor;
use crate::support::forms::udp_frame;
use crate::support::pcap::{self, Frame};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    [reference::trials(), files::trials(), sensors::trials(), veths::trials()]
        .into_iter()
        .flatten()
        .collect()
}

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
    folder: TempDir,
    a: PathBuf,
    b: PathBuf,
}

impl Captures {
    fn new(a: &[Frame], b: &[Frame]) -> Captures {
        let folder = TempDir::new().unwrap();
        let [a, b] = [("a.pcap", a), ("b.pcap", b)].map(|(name, frames)| {
            let path = folder.path().join(name);
            pcap::write(&path, frames);
            path
        });
        Captures { folder, a, b }
    }

    fn diff(&self) -> Command {
        diff(&self.a, &self.b)
    }
}

/// Makes the frames of one session, whose address and group end in this number.
#[derive(Clone, Copy)]
struct Source(u8);

impl Source {
    const PORT: u16 = 14380;

    fn name(self) -> String {
        format!("LBTRM:10.0.0.{0}:14380:{0:08x}:239.1.1.{0}:14400", self.0)
    }

    fn payload(self, packet_type: u32, words: &[u32]) -> Vec<u8> {
        let header = [packet_type << 24 | u32::from(Self::PORT), self.0.into()];
        header.iter().chain(words).flat_map(|word| word.to_be_bytes()).collect()
    }

    fn multicast(self, packet_type: u32, words: &[u32]) -> Vec<u8> {
        let (from, to) = (([10, 0, 0, self.0], 50000), ([239, 1, 1, self.0], 14400));
        udp_frame(from, to, 0, &self.payload(packet_type, words))
    }

    /// With one message of topic 7.
    fn data(self, sqn: u32, flags: u32) -> Vec<u8> {
        self.multicast(0, &[sqn, sqn.wrapping_sub(5000), flags, 16, 7, sqn, !sqn])
    }

    fn original(self, sqn: u32) -> Vec<u8> {
        self.data(sqn, 0x8003_0000)
    }

    fn retransmission(self, sqn: u32) -> Vec<u8> {
        self.data(sqn, 0xa003_0000)
    }

    fn session_message(self, lead: u32) -> Vec<u8> {
        self.multicast(2, &[0, lead, lead.wrapping_sub(5000), 0x8003_0000])
    }

    fn nak(self, sqn: u32) -> Vec<u8> {
        let (from, to) = (([10, 0, 1, 1], 40000), ([10, 0, 0, self.0], Self::PORT));
        udp_frame(from, to, 0, &self.payload(3, &[1 << 16, sqn]))
    }
}

/// A frame at that many milliseconds into a capture.
fn at(millis: u32, bytes: Vec<u8>) -> Frame {
    Frame { time: Duration::from_secs(1_700_000_000) + Duration::from_millis(millis.into()), bytes }
}

fn an_hour_later(frames: &mut [Frame]) {
    frames.iter_mut().for_each(|frame| frame.time += Duration::from_secs(3600));
}

fn alter(frame: &mut [u8]) {
    *frame.last_mut().unwrap() ^= 1;
}

/// Both sides of 300 originals from `first` on, with a loss in each place.
fn losses_everywhere(first: u32) -> Captures {
    let (source, mut a, mut b) = (Source(1), Vec::new(), Vec::new());
    for n in 0..300 {
        let sqn = first.wrapping_add(n);
        let mut original = at(n, source.original(sqn));
        a.extend((![10, 60].contains(&n)).then(|| original.clone()));
        if n == 200 {
            alter(&mut original.bytes);
        }
        b.extend((![10, 20, 21, 22, 299].contains(&n)).then_some(original));
    }
    let sqn = |n| first.wrapping_add(n);
    for side in [&mut a, &mut b] {
        side.extend([10, 20, 21, 30].map(|n| at(300, source.nak(sqn(n)))));
        side.extend([10, 20].map(|n| at(301, source.retransmission(sqn(n)))));
        side.push(at(302, source.session_message(sqn(299))));
    }
    a.extend([at(303, source.nak(sqn(40))), at(303, source.retransmission(sqn(21)))]);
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
    assert!(
        outcome["conclusion"].as_str().unwrap().starts_with("It is partly the network: 2 of 5")
    );
}
