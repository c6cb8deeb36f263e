//! Sessions, recovery and liveness. No I/O and no clock: observations and the time go in,
//! snapshots come out.

use sensor_ebpf::SessionKey;

use crate::capture::{Note, Observation, Sink};
use crate::config::Config;
use crate::report::Report;
use crate::time::Time;

/// A change in the set of confirmed sessions, which the kernel's session map follows.
#[derive(Clone, Copy, Debug)]
pub enum Membership {
    Confirmed(SessionKey),
    Retired(SessionKey),
}

pub struct Engine;

impl Engine {
    /// For a daemon: ended sessions age out.
    pub fn new(_config: &Config) -> Self {
        unimplemented!()
    }
    /// For a report on whole files: ended sessions stay until their room is needed.
    pub fn keeping_ended(_config: &Config) -> Self {
        unimplemented!()
    }
    pub fn now(&self) -> Time {
        unimplemented!()
    }
    /// The capture has ended: answered losses are recovered.
    pub fn finish(&mut self) {
        unimplemented!()
    }
    /// Cheap for sessions that have not changed. `findings` is left to the diagnosis.
    pub fn snapshot(&mut self) -> Report {
        unimplemented!()
    }
    /// The changes since the last call. A daemon must call this regularly.
    pub fn take_membership(&mut self) -> Vec<Membership> {
        unimplemented!()
    }
}

impl Sink for Engine {
    fn observe(&mut self, _observation: &Observation<'_>) {
        unimplemented!()
    }
    fn other_frames(&mut self, _at: Time, _count: u64) {
        unimplemented!()
    }
    fn note(&mut self, _at: Time, _note: Note) {
        unimplemented!()
    }
    fn advance(&mut self, _now: Time) {
        unimplemented!()
    }
}
