//! `diff --timestamps`: transit times by the switches' stamps.

use std::time::Duration;

use super::{Captures, outcome};
use crate::support::stamps::{ARISTA, STAMPINGS, congested};
use crate::support::*;

#[system_test]
fn transit_times_come_from_the_stamps() {
    // Each packet takes 5 µs, but one takes 45 µs.
    let side = |transit: fn(u32) -> u64| {
        let frame = |sqn| at(1000 * u64::from(sqn) + transit(sqn), Source(1).original(sqn));
        Vec::from_iter((0..2000).map(frame))
    };
    let (a, b) = (side(|_| 0), side(|sqn| if sqn == 1100 { 45 } else { 5 }));
    for stamping in STAMPINGS {
        let late = congested(&stamping.stamp(&b), Duration::from_micros(17));
        let captures = Captures::new(&stamping.stamp(&a), &late);
        let found = outcome(captures.diff().args(["--timestamps", stamping.kind]), 0);
        let (transit, name) = (&found["sessions"][0]["transit"], stamping.name);
        assert_eq!([&transit["samples"], &transit["slowest_sqn"]], [2000, 1100], "{name}");
        assert_eq!(transit["max_excess_seconds"], 0.000_040, "{name}");
        assert_eq!(transit["mean_excess_seconds"], 0.000_000_020, "{name}");
        if !stamping.is_free_running() {
            assert_eq!(transit["offset_seconds"], 0.000_005, "{name}");
        }
        let by_host = outcome(&mut captures.diff(), 0);
        if !stamping.is_free_running() {
            assert!(text(&by_host["warnings"][0]).contains("--timestamps"), "{name}");
        }
        let by_host = &by_host["sessions"][0]["transit"];
        assert!(by_host["max_excess_seconds"].as_f64() > Some(0.29), "{name}");
    }
}

#[system_test]
fn a_side_without_the_stamps_or_with_an_unknown_header_is_named() {
    let plain =
        Vec::from_iter((0..50).map(|sqn| at(1000 * u64::from(sqn), Source(1).original(sqn))));
    let captures = Captures::new(&ARISTA.stamp(&plain), &plain);
    let found = outcome(captures.diff().args(["--timestamps", "arista"]), 0);
    assert!(
        text(&found["warnings"][0]).starts_with("B: 50 of 50 frames have no arista"),
        "{found}"
    );

    let wrap = |it: &Frame| Frame {
        time: it.time,
        ..at(0, frames::inserted(&it.bytes, &[0xab, 0xcd, 0, 0]))
    };
    let captures = Captures::new(&plain, &Vec::from_iter(plain.iter().map(wrap)));
    let found = outcome(&mut captures.diff(), 1);
    assert!(text(&found["warnings"][0]).contains("EtherType 0xabcd"), "{found}");
}
