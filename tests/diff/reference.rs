//! The reference capture against itself, and against copies of it.

use std::time::Duration;

use serde_json::json;

use super::{Captures, alter, an_hour_later, diff, differences, outcome};
use crate::support::forms::udp_payload;
use crate::support::reference::{EXITED_SOURCE, SILENT_SOURCE, session};
use crate::support::*;

const SILENT_ID: u32 = 0xf9d7_4f3e;
const EXITED_ID: u32 = 0xa7f1_0561;

/// The session id and the sequence number, if the frame is an original of either session.
fn original(frame: &Frame) -> Option<(u32, u32)> {
    let payload = udp_payload(&frame.bytes).filter(|it| it.len() > 20)?;
    let word = |at: usize| u32::from_be_bytes(payload[at..at + 4].try_into().unwrap());
    let is_ours = [SILENT_ID, EXITED_ID].contains(&word(4));
    (is_ours && payload[0] == 0 && payload[16] & 0x20 == 0).then(|| (word(4), word(8)))
}

#[system_test(Reference)]
fn against_itself_all_loss_is_after_b() {
    let file = reference_capture();
    let found = outcome(&mut diff(&file, &file), 0);
    assert_eq!(list(&found["sessions"]).len(), 2);
    for (source, lost) in [(SILENT_SOURCE, 487), (EXITED_SOURCE, 514)] {
        let session = session(&found, source);
        assert_eq!(session["compared"], 5000);
        assert_eq!(differences(session), [[0_u32; 0]; 3]);
        let places = ["before_a", "between", "after_b", "elsewhere", "unknown"];
        assert_eq!(places.map(|place| &session["losses"][place]["count"]), [0, 0, lost, 0, 0]);
    }
    let text = stdout(&mut diff(&file, &file));
    assert!(text.starts_with("It is the host") && text.ends_with("No differences.\n"), "{text}");
}

#[system_test(Reference)]
fn exactly_the_removed_and_the_altered_are_found() {
    // The second time, the sequence numbers wrap in the middle of a removed run.
    for shift in [0, 2001_u32.wrapping_neg()] {
        let mut whole = pcap::read(reference_capture());
        let originals: Vec<_> = whole.iter().map(original).collect();
        whole.iter_mut().for_each(|frame| renumber(frame, shift));
        let (mut a, mut b) = (Vec::new(), Vec::new());
        for (index, (frame, original)) in whole.iter().zip(&originals).enumerate() {
            a.extend((*original != Some((EXITED_ID, 3000))).then(|| frame.clone()));
            let mut copy = frame.clone();
            match original {
                Some((SILENT_ID, 1500 | 1999..=2002)) => continue,
                Some((EXITED_ID, 2500)) => alter(&mut copy.bytes),
                Some((EXITED_ID, 2600)) => copy.time += Duration::from_micros(40),
                _ => {}
            }
            b.extend((1000..10_000).contains(&index).then_some(copy));
        }
        an_hour_later(&mut b);
        let found = outcome(&mut Captures::new(&a, &b).diff(), 1);
        let shifted = |sqns: &[u32]| {
            let mut sqns: Vec<_> = sqns.iter().map(|sqn| sqn.wrapping_add(shift)).collect();
            sqns.sort();
            sqns
        };
        let (silent, exited) = (session(&found, SILENT_SOURCE), session(&found, EXITED_SOURCE));
        assert_eq!(
            differences(silent),
            [&[][..], &[1500, 1999, 2000, 2001, 2002], &[]].map(shifted)
        );
        assert_eq!(differences(exited), [&[3000][..], &[], &[2500]].map(shifted));
        for (session, id) in [(silent, SILENT_ID), (exited, EXITED_ID)] {
            let in_b = originals[1000..10_000].iter().flatten().filter(|it| it.0 == id);
            assert_eq!(session["compared"], in_b.count());
            assert_eq!(session["cut_off_at"], json!(null));
            assert_eq!(session["transit"]["offset_seconds"], 3600.0);
        }
        assert_eq!(exited["transit"]["max_excess_seconds"], 0.00004);
        assert_eq!(exited["transit"]["slowest_sqn"], 2600_u32.wrapping_add(shift));
    }
}

/// Adds to every transport sequence number in an LBT-RM frame.
fn renumber(frame: &mut Frame, shift: u32) {
    let Some(payload) = udp_payload(&frame.bytes).filter(|it| it.len() >= 16) else { return };
    if ![SILENT_ID, EXITED_ID].iter().any(|id| payload[4..8] == id.to_be_bytes()) {
        return;
    }
    let start = payload.as_ptr() as usize - frame.bytes.as_ptr() as usize;
    let places: Vec<usize> = match payload[0] {
        0 => vec![8, 12],
        2 => vec![12, 16],
        3 => (12..payload.len()).step_by(4).collect(),
        _ => [8].into_iter().chain((16..payload.len()).step_by(4)).collect(),
    };
    for at in places {
        let word = frame.bytes[start + at..].first_chunk_mut().unwrap();
        *word = u32::from_be_bytes(*word).wrapping_add(shift).to_be_bytes();
    }
}

#[system_test(Reference)]
fn filters_choose_sessions() {
    let file = reference_capture();
    for (filter, expected) in [
        ("--source f9d74f3e", &[SILENT_SOURCE][..]),
        ("--source 0xF9D74F3E", &[SILENT_SOURCE]),
        ("--source 10.29.4.121:12091", &[EXITED_SOURCE]),
        ("--group 239.101.3.10", &[SILENT_SOURCE, EXITED_SOURCE]),
        ("--topic 29west.example.multi.1", &[EXITED_SOURCE]),
        ("--topic 1353006825", &[SILENT_SOURCE]),
        ("--topic 29west.* --source a7f10561", &[EXITED_SOURCE]),
    ] {
        let found = outcome(diff(&file, &file).args(filter.split(' ')), 0);
        let sources = list(&found["sessions"]).iter().map(|it| &it["source"]);
        assert_eq!(sources.collect::<Vec<_>>(), expected, "{filter}");
    }
    for filter in ["--source=10.29.4.12", "--group=239.101.3.10:1", "--topic=29west"] {
        assert!(refusal(diff(&file, &file).arg(filter)).contains("no session fits"), "{filter}");
    }
}
