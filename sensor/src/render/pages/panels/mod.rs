//! Panels that several pages show.

pub mod alerts;
pub mod capture_health;
pub mod events;
pub mod findings;
pub mod map;
