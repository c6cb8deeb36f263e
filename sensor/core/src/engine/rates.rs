//! Turns a session's counters into rates, peaks and a timeline. It runs at each sweep, not per
//! packet.

use std::sync::Arc;
use std::time::Duration;

use sensor_ebpf::Kind;

use super::recovery::Recovery;
use super::timeline::{SampleBudget, TimelineState};
use super::{SWEEP_INTERVAL, Shared};
use crate::diagnosis::storm::{Load, StormDetector};
use crate::report::{Sample, Storm, Traffic};
use crate::time::Time;

const SECOND: Duration = Duration::from_secs(1);
const MAX_DRIVERS: usize = 5;

/// The counters at one moment.
#[derive(Clone, Copy, Default)]
struct Reading {
    at: Time,
    load: Load,
    ncfs: u64,
    original_bytes: u64,
}

impl Reading {
    fn less(&self, earlier: &Reading) -> Reading {
        let (now, then) = (self.load, earlier.load);
        Reading {
            at: earlier.at,
            load: Load {
                originals: now.originals - then.originals,
                retransmissions: now.retransmissions - then.retransmissions,
                naks: now.naks - then.naks,
                fresh_losses: now.fresh_losses - then.fresh_losses,
            },
            ncfs: self.ncfs - earlier.ncfs,
            original_bytes: self.original_bytes - earlier.original_bytes,
        }
    }
}

#[derive(Default)]
pub struct Rates {
    last_sweep: Reading,
    last_second: Reading,
    pub timeline: TimelineState,
    pub peak_bytes_per_second: u64,
    pub peak_naks: u64,
    pub storm: Option<Arc<Storm>>,
    pub storm_detector: StormDetector,
}

impl Rates {
    pub fn new(began: Time) -> Self {
        let start = Reading { at: began, ..Reading::default() };
        let timeline = TimelineState::new(began);
        Self { last_sweep: start, last_second: start, timeline, ..Self::default() }
    }

    /// Returns the originals since the last sweep, and their bytes.
    pub fn sweep(
        &mut self,
        now: Time,
        traffic: &Traffic,
        recovery: &Recovery,
        shared: &Shared,
    ) -> (u64, u64) {
        let reading = Reading {
            at: now,
            load: Load {
                originals: traffic.packets[Kind::Original as usize],
                retransmissions: traffic.packets[Kind::Retransmission as usize],
                naks: traffic.nak_entries,
                fresh_losses: recovery.fresh_losses,
            },
            ncfs: traffic.ncf_entries.iter().sum(),
            original_bytes: traffic.bytes[Kind::Original as usize],
        };
        let Reading { at, load, ncfs, original_bytes } =
            reading.less(&std::mem::replace(&mut self.last_sweep, reading));
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let sample = Sample {
            originals: narrow(load.originals),
            retransmissions: narrow(load.retransmissions),
            naks: narrow(load.naks),
            ncfs: narrow(ncfs),
            peak_rate: narrow(per_second(
                load.originals,
                shared.sweep_interval + shared.sweep_delay,
            )),
        };
        self.timeline.no_finer_than(shared.sweep_interval);
        let sessions = shared.plant.active[usize::from(recovery.has_recent_naks())];
        let budget = SampleBudget { span: shared.timeline_span, sessions };
        // Sweeps skip a session that has no packet, so its own last sweep may be older.
        self.timeline.add(at.max(shared.previous_sweep), sample, budget);
        self.peak_naks = self.peak_naks.max(load.naks);
        if now >= self.next_second() {
            let second = reading.less(&std::mem::replace(&mut self.last_second, reading));
            self.second(now, &second, recovery, shared);
        }
        (load.originals, original_bytes)
    }

    /// The sweep at this time or after it ends the current second.
    pub fn next_second(&self) -> Time {
        self.last_second.at + (SECOND - SWEEP_INTERVAL / 2)
    }

    fn second(&mut self, now: Time, second: &Reading, recovery: &Recovery, shared: &Shared) {
        let length = now.since(second.at).clamp(SECOND, SECOND + shared.sweep_interval);
        let bytes_per_second = per_second(second.original_bytes, length);
        self.peak_bytes_per_second = self.peak_bytes_per_second.max(bytes_per_second);
        let receivers = recovery.receivers.len();
        let storm = self.storm_detector.second(second.load, receivers, &shared.config.alerts);
        let Some((seconds, load)) = storm else { return };
        let began = shared.clock().wall(now - Duration::from_secs(seconds));
        let same = self.storm.take().filter(|storm| now.since(storm.last_seen) < SECOND * 2);
        let (began, frame) =
            same.map_or((began, recovery.last_nak_frame), |storm| (storm.began, storm.frame));
        self.storm = Some(Arc::new(Storm {
            began,
            last_seen: now,
            seconds,
            originals: load.originals,
            retransmissions: load.retransmissions,
            naks: load.naks,
            frame,
            drivers: recovery.receivers.busiest(now, MAX_DRIVERS),
        }));
    }
}

fn per_second(count: u64, time: Duration) -> u64 {
    (count as f64 / time.as_secs_f64()).round() as u64
}
