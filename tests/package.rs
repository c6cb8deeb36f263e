//! What an operator installs: the packages, the unit, the manual, and the doctor.

mod doctor;
mod generate;
mod install;

/// Flags for a simulation of one second: one source, and receivers that lose packets.
const ONE_SECOND: &str = "--sources=1 --duration=1s --send-for=1s --rate=200 --loss=0.1";
