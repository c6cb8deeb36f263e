//! An interface, through XDP.

use std::time::Instant;

use anyhow::Result;

use super::{INTERVAL, Progress, Source};
use crate::capture::xdp::Live;
use crate::engine::{Engine, Membership};

impl Source for Live {
    fn feed_interval(&mut self, engine: &mut Engine) -> Result<Progress> {
        let start = Instant::now();
        while start.elapsed() < INTERVAL {
            self.poll(engine)?;
            for change in engine.take_membership() {
                match change {
                    Membership::Confirmed(session) => self.track(session),
                    Membership::Retired(session) => self.forget(session),
                }
            }
        }
        Ok(Progress::Watching)
    }
}
