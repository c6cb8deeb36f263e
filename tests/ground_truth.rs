//! Property tests with fixed seeds: `analyze` must agree with the simulator's ground truth.
//!
//! `LBT_TEST_SEEDS=100` tries that many seeds for each property, in place of a few.

mod bounds;
mod compare;
mod simulator;
mod truth;

use fastrand::Rng;
use serde_json::{Value, json};

use self::truth::{Reason, Truth};
use crate::support::*;

const DEFAULT_SEEDS: u64 = 4;

/// A scenario with one group of sources and one of receivers.
struct Plant {
    duration: String,
    generation_ms: i64,
    mirror: Value,
    sources: Value,
    receivers: Value,
}

impl Plant {
    /// Sources send for 2 s. The capture goes on until every timer has expired.
    fn random(rng: &mut Rng) -> Self {
        Self {
            duration: "80s".into(),
            generation_ms: 10_000,
            mirror: json!({}),
            sources: json!({ "count": rng.u32(1..=2), "rate": rng.u32(200..=500), "send_for": "2s" }),
            receivers: json!({
                "count": rng.u32(1..=8),
                "per_host": rng.u32(1..=3),
                "delay": format!("{}us", rng.u32(10..=300)),
                "loss": [{ "rate": 0.02 + 0.28 * rng.f64() }],
            }),
        }
    }

    fn run(mut self, seed: u64) -> (Truth, Value) {
        let generation = format!("{}ms", self.generation_ms);
        self.receivers["nak_generation_interval"] = json!(generation);
        let scenario = json!({
            "duration": self.duration,
            "mirror": self.mirror,
            "sources": [self.sources],
            "receivers": [self.receivers],
        });
        let config = json!({
            "timers": { "nak_generation_interval": generation },
            "limits": { "listed_losses": 1_000_000 },
        });
        let simulated =
            Simulated::with_flags(&toml::to_string(&scenario).unwrap(), &format!("--seed {seed}"));
        let config = simulated.file("sensor.toml", toml::to_string(&config).unwrap());
        let report = json(simulated.analyze().args(["--json", "--config"]).arg(config));
        (serde_json::from_value(simulated.truth()).unwrap(), report)
    }
}

/// A test on random scenarios that `vary` has changed. `is_exercised` says whether a run had the
/// situation that the test is about. At least one run must have it.
fn property(name: &str, vary: fn(&mut Plant, &mut Rng), is_exercised: fn(&Truth) -> bool) -> Test {
    // The seeds depend on the name, so that each property gets different scenarios.
    let first_seed = 1_000 * name.bytes().map(u64::from).sum::<u64>();
    Test::new(module_path!(), name, &[], move || {
        let seeds = std::env::var("LBT_TEST_SEEDS").map_or(DEFAULT_SEEDS, |n| n.parse().unwrap());
        let (mut exercised, mut losses, mut exact) = (false, 0, 0);
        for seed in first_seed..first_seed + seeds {
            let mut rng = Rng::with_seed(seed);
            let mut plant = Plant::random(&mut rng);
            vary(&mut plant, &mut rng);
            let generation = plant.generation_ms * 1000;
            let (truth, report) = plant.run(seed);
            exact += compare::compare(&report, &truth, generation, &format!("seed {seed}"));
            losses += truth.losses().count();
            exercised |= is_exercised(&truth);
        }
        assert!(exercised, "no seed made the case that this is about");
        assert!(
            2 * exact >= losses,
            "the bounds hold only {exact} of {losses} losses to one answer"
        );
    })
}

fn has_loss(truth: &Truth) -> bool {
    truth.losses().next().is_some()
}

fn gave_up(truth: &Truth, reason: Reason) -> bool {
    truth.losses().any(|loss| loss.reason == Some(reason))
}

fn left_losses_by(truth: &Truth, kind: &str) -> bool {
    gave_up(truth, Reason::SourceExit)
        && truth.sessions.iter().filter_map(|it| it.exit.as_ref()).any(|exit| exit.kind == kind)
}

fn bursts(plant: &mut Plant, rng: &mut Rng) {
    plant.receivers["loss"][0]["burst"] = json!(rng.u32(5..=150));
}

fn tail_loss(plant: &mut Plant, rng: &mut Rng) {
    plant.receivers["tail_loss"] = json!(rng.u32(1..=50));
}

fn lost_naks(plant: &mut Plant, rng: &mut Rng) {
    plant.receivers["nak_loss_before_mirror"] = json!(0.4 * rng.f64());
    plant.receivers["nak_loss_after_mirror"] = json!(0.4 * rng.f64());
}

fn late_naks(plant: &mut Plant, _: &mut Rng) {
    plant.mirror["nak_stamp_delay"] = json!("200us");
}

fn wrap(plant: &mut Plant, rng: &mut Rng) {
    plant.sources["first_sqn"] = json!(u32::MAX - rng.u32(0..350));
}

fn exit(plant: &mut Plant, rng: &mut Rng) {
    plant.sources["linger"] = json!(format!("{}ms", rng.u32(0..300)));
}

fn silent_exit(plant: &mut Plant, rng: &mut Rng) {
    exit(plant, rng);
    plant.sources["icmp"] = json!(false);
}

fn restart(plant: &mut Plant, rng: &mut Rng) {
    silent_exit(plant, rng);
    let after = format!("{}ms", rng.u32(0..2000));
    plant.sources["restart"] = json!({ "after": after, "times": 1, "then_stay": true });
}

/// The window holds 0.1 to 1.5 s of 57-byte datagrams, and the source sends for longer.
fn small_window(plant: &mut Plant, rng: &mut Rng) {
    let rate = plant.sources["rate"].as_u64().unwrap();
    plant.sources["window_bytes"] = json!(57 * rate * rng.u64(100..1500) / 1000);
    plant.sources["send_for"] = json!("4s");
}

fn upstream_loss(plant: &mut Plant, rng: &mut Rng) {
    // The loss starts late, because an original lost before the first captured one leaves no gap.
    let during = json!({ "from": "100ms", "lasts": "1500ms" });
    plant.sources["upstream_loss"] = json!([{ "rate": 0.1 * rng.f64(), "during": during }]);
}

fn rate_limit(plant: &mut Plant, rng: &mut Rng) {
    plant.sources["retransmit_rate_limit"] = json!(rng.u32(40_000..100_000));
    plant.sources["retransmit_queue"] = json!(rng.u32(5..50));
}

fn short_generation(plant: &mut Plant, rng: &mut Rng) {
    plant.generation_ms = rng.i64(500..3000);
}

fn mixture(plant: &mut Plant, rng: &mut Rng) {
    let faults = [bursts, tail_loss, lost_naks, late_naks, wrap, small_window, upstream_loss];
    for fault in faults.into_iter().chain([rate_limit, short_generation]) {
        if rng.bool() {
            fault(plant, rng);
        }
    }
    if let Some(ending) = [exit, silent_exit, restart].get(rng.usize(..4)) {
        ending(plant, rng);
    }
}

inventory::submit!(Tests(properties));

fn properties() -> Vec<Test> {
    vec![
        property("no_loss", |plant, _| plant.receivers["loss"] = json!([]), |it| !has_loss(it)),
        property("one_receiver", |plant, _| plant.receivers["count"] = json!(1), has_loss),
        property(
            "up_to_fifty_receivers",
            |plant, rng| {
                plant.receivers["count"] = json!(rng.u32(2..=50));
                plant.receivers["loss"][0]["rate"] = json!(0.3 * rng.f64());
            },
            has_loss,
        ),
        property(
            "fifty_receivers_lose_thirty_percent",
            |plant, _| {
                plant.sources["send_for"] = json!("500ms");
                plant.receivers["count"] = json!(50);
                plant.receivers["loss"][0]["rate"] = json!(0.3);
            },
            has_loss,
        ),
        property("bursts", bursts, has_loss),
        property(
            "shared_loss",
            |plant, _| plant.receivers["shared_loss"] = json!([{ "rate": 0.1, "burst": 5 }]),
            has_loss,
        ),
        property("tail_loss", tail_loss, |it| it.losses().any(|loss| loss.revealed > 2.0)),
        property("lost_naks", lost_naks, |it| it.losses().any(|loss| loss.last_nak_lost)),
        property("naks_stamped_late", late_naks, |it| {
            it.losses().any(|loss| loss.ended.is_some_and(|repair| repair < loss.naks[0]))
        }),
        property("wrap", wrap, |it| {
            it.losses().any(|loss| loss.sqn < 1 << 31) && it.losses().any(|loss| loss.sqn > 1 << 31)
        }),
        property("exit_with_icmp", exit, |it| left_losses_by(it, "icmp")),
        property("exit_without_icmp", silent_exit, |it| left_losses_by(it, "silence")),
        property("restart", restart, |it| left_losses_by(it, "restart")),
        property("window_turns_over", small_window, |it| gave_up(it, Reason::WindowAdvance)),
        property("naks_expire", short_generation, |it| gave_up(it, Reason::NakExpired)),
        property("upstream_loss", upstream_loss, |it| it.sessions[0].data["unseen"] != 0),
        property("rate_limit", rate_limit, |it| it.sessions[0].ncfs["shed"] != 0),
        property(
            "batches_and_fragments",
            |plant, rng| {
                let (batch, bytes) = if rng.bool() { (20, 100) } else { (1, 10_000) };
                plant.sources["batch"] = json!(batch);
                plant.sources["message_bytes"] = json!(bytes);
                plant.receivers["loss"][0]["rate"] = json!(0.01);
            },
            has_loss,
        ),
        property(
            "capture_ends_during_recovery",
            |plant, rng| plant.duration = format!("{}ms", rng.u32(500..2000)),
            |it| it.losses().any(|loss| loss.ended.is_none()),
        ),
        property("mixture", mixture, has_loss),
    ]
}
