//! From observations to a report and its diagnosis. This crate does no I/O, reads no clock and
//! starts no thread, and `clippy.toml` holds it to that.

/// Gives an enum `ALL`, its variants in order, and `name`, the word for each in JSON and metrics.
macro_rules! names {
    ($type:ident: $($variant:ident = $name:literal),*) => {
        impl $type {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }
    };
}

pub mod config;
pub mod diagnosis;
pub mod engine;
pub mod inventory;
pub mod observation;
pub mod past;
pub mod prefetch;
pub mod profile;
pub mod report;
pub mod sqn;
pub mod time;
mod um_timers;
pub mod wire;
pub mod words;
