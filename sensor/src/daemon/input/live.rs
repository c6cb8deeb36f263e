//! Live input from an interface, through XDP.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use caps::Capability;
use nix::sys::utsname::uname;
use sensor_core::engine::Membership;

use super::{EngineSink, INTERVAL, PacketInput, Progress};
use crate::capture::xdp::{LiveCapture, PacketReader};

/// A capture with one shard.
pub struct Live {
    capture: Option<LiveCapture>,
    reader: Option<PacketReader>,
}

impl From<LiveCapture> for Live {
    fn from(capture: LiveCapture) -> Live {
        Live { capture: Some(capture), reader: None }
    }
}

impl PacketInput for Live {
    fn start(&mut self) -> Result<()> {
        self.reader = self.capture.take().context("the capture has started")?.start()?.pop();
        Ok(())
    }

    fn feed_interval(&mut self, sink: &mut EngineSink) -> Result<Progress> {
        let reader = self.reader.as_mut().context("the capture has not started")?;
        let start = Instant::now();
        while start.elapsed() < INTERVAL.max(sink.engine.sweep_interval()) {
            reader.wait(INTERVAL);
            reader.poll(sink)?;
            for change in sink.engine.take_membership() {
                match change {
                    Membership::Confirmed(session) => reader.track(session),
                    Membership::Retired(session) => reader.forget(session),
                }
            }
            if !reader.is_behind() {
                sink.engine_queries.run(&sink.engine, Duration::ZERO);
            }
        }
        Ok(Progress::Live)
    }

    fn drain(&mut self, sink: &mut EngineSink) -> Result<()> {
        self.reader.as_mut().map_or(Ok(()), |reader| reader.drain(sink))
    }

    fn has_whole_frames(&self) -> bool {
        self.capture.as_ref().is_some_and(LiveCapture::has_whole_frames)
            || self.reader.as_ref().is_some_and(PacketReader::has_whole_frames)
    }

    fn capabilities(&self) -> Vec<Capability> {
        let release = uname().map(|system| system.release().to_string_lossy().into_owned());
        // The open descriptors carry every other right: to attach again, and to stay promiscuous.
        let needs_cap_bpf = maps_need_cap_bpf(&release.unwrap_or_default());
        Vec::from_iter(needs_cap_bpf.then_some(Capability::CAP_BPF))
    }
}

/// Before Linux 5.19, `kernel.unprivileged_bpf_disabled` also forbids using maps that are open.
fn maps_need_cap_bpf(kernel_release: &str) -> bool {
    let mut numbers = kernel_release.split(['.', '-']).map(|part| part.parse::<u32>().ok());
    (numbers.next().flatten(), numbers.next().flatten()) < (Some(5), Some(19))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_old_or_unknown_kernels_keep_cap_bpf() {
        let releases = ["5.14.0-427.el9.x86_64", "5.19-rc1", "6.1.0-18-amd64", ""];
        assert_eq!(releases.map(super::maps_need_cap_bpf), [true, false, false, true]);
    }
}
