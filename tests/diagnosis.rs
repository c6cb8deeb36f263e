//! Topics, timers, findings and alerts: on the reference capture, and on simulated plants.

mod alerts;
mod field;
mod finding_times;
mod findings;
mod plant;
mod reference;
mod wire;
