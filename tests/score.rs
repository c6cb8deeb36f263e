//! A quick sample of `cargo xtask score`.

use crate::support::*;

#[path = "../xtask/src/score/scoring/mod.rs"]
pub mod scoring;

#[system_test]
fn the_first_25_plants_meet_every_must() {
    let programs = scoring::Programs { simulator: BINARY.into(), sensor: BINARY.into() };
    let score = scoring::score(&programs, 1..26, None).unwrap();
    assert!(score.holds() && !score.to_string().contains("no cases"), "{score}");
}
