//! Makes a random plant from a seed. `docs/simulator.md` describes the mix: change both together.

use std::ops::RangeInclusive;

use fastrand::Rng;
use serde_json::{Value, json};

use super::plant::{HOUR, MAX_INCIDENT, Millis, Plant, SECOND, period, push, time};
use super::um_config::{self as um, UmConfig};

type Fault = fn(&mut PlantBuilder);

/// Each fault is chosen independently, with this chance in percent.
const FAULTS: [(u8, Fault); 20] = [
    (8, PlantBuilder::upstream_loss),
    (6, PlantBuilder::small_window),
    (4, PlantBuilder::low_retransmit_limit),
    (5, PlantBuilder::overloaded_receivers),
    (2, PlantBuilder::long_burst),
    (5, PlantBuilder::total_receiver_loss),
    (5, PlantBuilder::missed_retransmissions),
    (6, PlantBuilder::lost_naks),
    (8, PlantBuilder::source_pause),
    (3, PlantBuilder::cut_off),
    (5, PlantBuilder::receiver_pause),
    (4, PlantBuilder::receiver_restart),
    (20, PlantBuilder::exit),
    (7, PlantBuilder::firewall),
    (5, PlantBuilder::stray_sm),
    (8, PlantBuilder::vlans),
    (2, PlantBuilder::no_naks),
    (8, PlantBuilder::mirror_loss),
    (4, PlantBuilder::mirror_copies),
    (4, PlantBuilder::mirror_reordering),
];

/// The size of a datagram with one message of the simulator's default size.
const DATAGRAM_BYTES: u64 = 57;

pub fn plant(seed: u64) -> Plant {
    // A separate generator picks the start, so the incident does not depend on when it starts.
    let mut rng = Rng::with_seed(!seed);
    plant_starting_at(seed, if rng.u8(..100) < 2 { rng.u64(HOUR..=3 * HOUR) } else { 0 })
}

/// If the incident starts late, sources send for a second and are idle until then.
pub fn plant_starting_at(seed: u64, start: Millis) -> Plant {
    let plant = Plant {
        seed,
        start,
        // STP frames only advance the sensor's clock, so a long capture needs fewer of them.
        mirror: json!({ "stp_interval": if start == 0 { "2s" } else { "10s" } }),
        sources: Vec::new(),
        receivers: Vec::new(),
        linger: None,
        config: UmConfig::default(),
        sensor_has_config: false,
    };
    let mut rng = Rng::with_seed(seed).fork();
    let mut draw = PlantBuilder { sends_for: rng.u64(3 * SECOND..=8 * SECOND), rng, plant };
    draw.config();
    for nth in 0..draw.pick([1, 1, 2, 3]) {
        draw.add_source(nth);
    }
    for nth in 0..draw.pick([1, 1, 2, 3]) {
        draw.add_receivers(nth);
    }
    for (percent, fault) in FAULTS {
        if draw.chance(percent) {
            fault(&mut draw);
        }
    }
    draw.finish()
}

/// A plant under construction. Faults affect the first source and the first group of receivers.
struct PlantBuilder {
    rng: Rng,
    plant: Plant,
    sends_for: Millis,
}

impl PlantBuilder {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).expect("there are choices")
    }

    /// A log-uniform random number: each order of magnitude is equally likely.
    fn between(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.rng.f64())
    }

    /// A random start for a fault, at a time when every source is sending.
    fn moment(&mut self) -> Millis {
        self.plant.start + self.rng.u64(500..2500)
    }

    fn period(&mut self, lasts: RangeInclusive<Millis>) -> Value {
        period(self.moment(), self.rng.u64(lasts))
    }

    fn loss_from_start(&mut self, low: f64, high: f64, burst: u32) -> Value {
        let during = json!({ "from": time(self.plant.start) });
        json!({ "rate": self.between(low, high), "burst": burst, "during": during })
    }

    fn add_to_source(&mut self, key: &str, item: Value) {
        push(&mut self.plant.sources[0], key, item);
    }

    fn add_to_receivers(&mut self, key: &str, item: Value) {
        push(&mut self.plant.receivers[0], key, item);
    }

    /// The receivers miss everything in this time.
    fn gap(&mut self, from: Millis, lasts: Millis) {
        self.add_to_receivers("shared_loss", json!({ "rate": 1.0, "during": period(from, lasts) }));
    }

    /// A random period for a fault. In 70% of cases the receivers lose packets just before it.
    fn period_after_gap(&mut self, lasts: RangeInclusive<Millis>) -> Value {
        let from = self.moment();
        if self.chance(70) {
            self.gap(from - 45, 25);
        }
        period(from, self.rng.u64(lasts))
    }

    fn config(&mut self) {
        let timers = match self.rng.u8(..100) {
            0..45 => vec![],
            45..70 => vec![(um::IGNORE, 200), (um::BACKOFF, 400)],
            _ => {
                let backoff = self.pick([100, 200, 400, 500]);
                let generation = self.pick([2000, 4000, 10_000, 20_000]);
                let sm_maximum = self.pick([1000, 2000, 10_000]);
                let check = self.pick([0, 0, generation / 4]);
                vec![
                    (um::INITIAL_BACKOFF, self.pick([10, 50, 100])),
                    (um::BACKOFF, backoff),
                    (um::IGNORE, backoff / self.pick([2, 4])),
                    (um::SUPPRESS, self.pick([200, 500, 1000])),
                    (um::GENERATION, generation),
                    (um::SM_MAXIMUM, sm_maximum),
                    (um::LOSS_CHECK, check),
                    (
                        um::ACTIVITY_TIMEOUT,
                        (sm_maximum * self.pick([3, 6])).max(generation + check + SECOND),
                    ),
                ]
            }
        };
        timers.into_iter().for_each(|(option, value)| self.plant.config.set(option, value));
        self.plant.config.set(um::GROUP, "239.10.1.1");
        if self.chance(50) {
            self.plant.config.set(um::TSNI_INTERVAL, 0);
        }
        self.plant.sensor_has_config = self.chance(85);
    }

    fn add_source(&mut self, nth: u8) {
        let mut source = json!({
            "name": format!("feed{nth}"),
            "first_host": format!("10.1.{}.10", nth + 1),
            "rate": self.rng.u32(50..=300),
            "topics": self.pick([1, 1, 2, 4]),
        });
        match self.rng.u8(..100) {
            0..4 => source["first_sqn"] = json!(u32::MAX - self.rng.u32(..150)),
            4..8 => source["batch"] = json!(5),
            8..11 => source["message_bytes"] = json!(2000),
            _ => {}
        }
        self.plant.sources.push(source);
    }

    fn add_receivers(&mut self, nth: u8) {
        let delay_micros = match self.rng.u8(..100) {
            0..70 => self.rng.u32(20..500),
            70..85 => self.rng.u32(500..30_000),
            _ => self.rng.u32(30_000..=300_000),
        };
        let mut group = json!({
            "first_host": format!("10.2.{}.10", nth + 1),
            "count": self.pick([1, 1, 2, 3]),
            "per_host": self.pick([1, 1, 3]),
            "delay": format!("{delay_micros}us"),
            "capacity": { "rate": 1_000_000 },
        });
        let burst = self.rng.u32(3..=40);
        match self.rng.u8(..100) {
            0..25 => {}
            25..65 => push(&mut group, "loss", self.loss_from_start(0.001, 0.02, 1)),
            65..78 => push(&mut group, "loss", self.loss_from_start(0.02, 0.2, 1)),
            78..89 => push(&mut group, "loss", self.loss_from_start(0.01, 0.1, burst)),
            _ => push(&mut group, "shared_loss", self.loss_from_start(0.005, 0.1, burst / 3)),
        }
        self.plant.receivers.push(group);
    }

    fn upstream_loss(&mut self) {
        let loss = self.loss_from_start(0.002, 0.05, 1);
        self.add_to_source("upstream_loss", loss);
    }

    fn small_window(&mut self) {
        let datagrams = self.between(20.0, 500.0) as u64;
        self.plant.config.set(um::WINDOW, datagrams * DATAGRAM_BYTES);
    }

    fn low_retransmit_limit(&mut self) {
        self.plant.config.set(um::RETRANSMIT_LIMIT, self.rng.u32(20_000..100_000));
        self.plant.sources[0]["retransmit_queue"] = json!(self.rng.u32(10..200));
        let (from, lasts) = (self.moment(), self.rng.u64(100..500));
        self.gap(from, lasts);
    }

    fn overloaded_receivers(&mut self) {
        self.plant.sources[0]["bursts"] = json!({ "rate": 4000, "during": self.period(100..=300) });
        self.plant.receivers[0]["capacity"]["rate"] = json!(self.rng.u32(1500..3000));
        self.plant.config.set(um::SOCKET_BUFFER, 131_072);
    }

    /// Loses 600 to 2,400 datagrams in a row. UM's default burst loss limit, 1,024, is in that
    /// range.
    fn long_burst(&mut self) {
        let (from, lasts) = (self.moment(), self.rng.u64(100..400));
        self.plant.sources[0]["bursts"] = json!({ "rate": 6000, "during": period(from, lasts) });
        self.gap(from, lasts);
        if self.chance(25) {
            self.plant.config.set(um::BURST_LIMIT, 1_000_000_000);
        }
    }

    fn total_receiver_loss(&mut self) {
        let during = self.period_after_gap(500..=25 * SECOND);
        self.add_to_receivers("loss", json!({ "rate": 1.0, "during": during }));
    }

    fn missed_retransmissions(&mut self) {
        let (rate, during) = (self.pick([0.5, 1.0, 1.0]), self.period_after_gap(500..=25 * SECOND));
        self.add_to_receivers("retransmission_loss", json!({ "rate": rate, "during": during }));
    }

    fn lost_naks(&mut self) {
        let key = self.pick(["nak_loss_before_mirror", "nak_loss_after_mirror"]);
        self.plant.receivers[0][key] = json!(self.between(0.05, 0.4));
    }

    fn source_pause(&mut self) {
        let lasts = self.rng.u64(300..=15 * SECOND);
        let pause = self.period_after_gap(lasts..=lasts);
        self.add_to_source("pause", pause);
        self.sends_for += lasts;
    }

    fn cut_off(&mut self) {
        self.plant.sources[0]["cut_off"] = self.period(500..=25 * SECOND);
    }

    fn receiver_pause(&mut self) {
        let pause = self.period(200..=5 * SECOND);
        self.add_to_receivers("pause", pause);
    }

    fn receiver_restart(&mut self) {
        let after = time(self.rng.u64(100..2000));
        self.plant.receivers[0]["restart"] = json!({ "at": time(self.moment()), "after": after });
    }

    fn exit(&mut self) {
        let lingers = [0, self.rng.u64(..500), self.rng.u64(500..20 * SECOND)];
        self.plant.linger = Some(self.pick(lingers));
        self.plant.sources[0]["icmp"] = json!(self.chance(75));
        if self.chance(35) {
            self.plant.sources[0]["restart"] = json!({
                "after": time(self.rng.u64(..2000)),
                "times": 1,
                "new_port": self.rng.bool(),
                "then_stay": true,
            });
        }
    }

    fn firewall(&mut self) {
        let during = self.period_after_gap(500..=25 * SECOND);
        let mut firewall = json!({ "code": self.pick([3, 13]), "during": during });
        if self.chance(70) {
            firewall["address"] = json!("10.1.0.1");
        }
        self.add_to_source("firewall", firewall);
    }

    fn stray_sm(&mut self) {
        let at = time(self.moment());
        self.add_to_source("stray_sm", at);
    }

    /// Each source gets its own VLAN, and all get the same address and port.
    fn vlans(&mut self) {
        for (nth, source) in self.plant.sources.iter_mut().enumerate() {
            source["vlan"] = json!(100 + nth);
            source["first_host"] = json!("10.1.1.10");
        }
    }

    fn no_naks(&mut self) {
        self.plant.config.set(um::SEND_NAKS, 0);
    }

    fn mirror_loss(&mut self) {
        let loss = match self.rng.bool() {
            true => self.loss_from_start(0.001, 0.05, 1),
            false => json!({ "rate": self.between(0.2, 1.0), "during": self.period(20..=SECOND) }),
        };
        push(&mut self.plant.mirror, "loss", loss);
    }

    fn mirror_copies(&mut self) {
        let delay = format!("{}us", self.rng.u32(5..500));
        self.plant.mirror["copies"] = json!({ "delay": delay, "new_ip_id": self.chance(70) });
    }

    fn mirror_reordering(&mut self) {
        let delay = time(self.rng.u64(1..=25));
        self.plant.mirror["reorder"] = json!({ "rate": self.between(0.01, 0.1), "delay": delay });
    }

    fn finish(mut self) -> Plant {
        let start = self.plant.start;
        for source in &mut self.plant.sources {
            source["send_for"] = time(start + self.sends_for);
            if start > 0 {
                push(source, "idle", period(SECOND, start - SECOND));
            }
            // A source that restarts would send again, so it is made idle when the incident ends.
            push(source, "idle", json!({ "from": time(start + MAX_INCIDENT) }));
        }
        self.plant
    }
}
