//! Live input from an interface, through XDP.

use std::time::{Duration, Instant};

use anyhow::Result;
use caps::Capability;
use nix::sys::utsname::uname;
use sensor_core::engine::Membership;

use super::{EngineSink, INTERVAL, PacketInput, Progress};
use crate::capture::xdp::LiveCapture;

impl PacketInput for LiveCapture {
    fn feed_interval(&mut self, sink: &mut EngineSink) -> Result<Progress> {
        let start = Instant::now();
        while start.elapsed() < INTERVAL.max(sink.engine.sweep_interval()) {
            self.poll(sink)?;
            for change in sink.engine.take_membership() {
                match change {
                    Membership::Confirmed(session) => self.track(session),
                    Membership::Retired(session) => self.forget(session),
                }
            }
            if !self.is_behind() {
                sink.engine_queries.run(&sink.engine, Duration::ZERO);
            }
        }
        Ok(Progress::Live)
    }

    fn drain(&mut self, sink: &mut EngineSink) -> Result<()> {
        LiveCapture::drain(self, sink)
    }

    fn has_whole_frames(&self) -> bool {
        LiveCapture::has_whole_frames(self)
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
