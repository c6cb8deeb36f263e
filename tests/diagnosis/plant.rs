//! A named scenario of the simulator, with methods to change its settings.

use serde_json::{Value, json};

use crate::support::*;

#[derive(Clone)]
pub struct Plant(pub Value);

impl Plant {
    pub fn named(scenario: &str) -> Plant {
        let printed =
            stdout(sensor().args(["simulate", "--print-scenario", "--scenario", scenario]));
        Plant(toml::from_str(&printed).unwrap())
    }

    /// Sets keys on every group of `sources` or `receivers`. A null value removes the key.
    pub fn with(mut self, table: &str, keys: Value) -> Plant {
        for group in self.0[table].as_array_mut().unwrap() {
            let group = group.as_object_mut().unwrap();
            group.extend(keys.as_object().unwrap().clone());
            group.retain(|_, value| !value.is_null());
        }
        self
    }

    pub fn sources(self, keys: Value) -> Plant {
        self.with("sources", keys)
    }

    pub fn receivers(self, keys: Value) -> Plant {
        self.with("receivers", keys)
    }

    pub fn mirror(mut self, key: &str, value: Value) -> Plant {
        self.0["mirror"][key] = value;
        self
    }

    pub fn loss(self, rate: f64) -> Plant {
        self.receivers(json!({ "loss": [{ "rate": rate }] }))
    }

    pub fn lasting(mut self, duration: &str) -> Plant {
        self.0["duration"] = json!(duration);
        self
    }

    pub fn run(&self) -> Simulated {
        Simulated::with_flags(&toml::to_string(&self.0).unwrap(), "--no-loss-list")
    }
}

pub fn finding<'a>(report: &'a Value, code: &str) -> Option<&'a Value> {
    list(&report["findings"]).iter().find(|finding| finding["code"] == code)
}

#[track_caller]
pub fn assert_in_range(session: &Value, timer: &str, true_value: f64) {
    let range = &session["timers"][timer];
    let (min, max) =
        (range["min"].as_f64().expect(timer), range["max"].as_f64().unwrap_or(f64::MAX));
    assert!((min..=max).contains(&true_value), "{timer} is {true_value}, not {range}");
}

/// A list of losses for a scenario: every packet is lost in this period.
pub fn during(from: &str, lasts: &str) -> Value {
    json!([{ "rate": 1.0, "during": { "from": from, "lasts": lasts } }])
}
