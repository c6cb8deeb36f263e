//! A daemon that reads its frames from a pipe.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::*;

/// A daemon that reads standard input, and gets its frames when the test says so.
pub struct Piped {
    pub daemon: Daemon,
    input: std::io::PipeWriter,
    frames: Vec<Frame>,
    sent: usize,
}

impl Piped {
    pub fn start(simulated: &Simulated, config: &str) -> Piped {
        Piped::start_with(reading("-"), simulated, config)
    }

    /// The config is `config.toml` in the capture's folder.
    pub fn start_with(mut command: Command, simulated: &Simulated, config: &str) -> Piped {
        let (output, mut input) = std::io::pipe().unwrap();
        input.write_all(&pcap::encode([])).unwrap();
        command.arg("--config").arg(simulated.file("config.toml", config));
        let daemon = Daemon::start(command.stdin(Stdio::from(output)));
        Piped { daemon, input, frames: simulated.frames(), sent: 0 }
    }

    /// Sends the first `seconds` of frames. Waits until the report has all but the last second.
    pub fn send_until(&mut self, seconds: u64) {
        let start = self.frames[0].time;
        let count = |seconds| {
            self.frames.partition_point(|f| f.time < start + Duration::from_secs(seconds))
        };
        let (shown, end) = (count(seconds - 1), count(seconds));
        let bytes = pcap::encode(&self.frames[self.sent..end]);
        self.input.write_all(&bytes[pcap::FILE_HEADER_BYTES..]).unwrap();
        self.sent = end;
        eventually("the frames to show", || {
            let frames = self.daemon.report()["capture"]["frames"].as_u64()?;
            (frames >= shown as u64).then_some(())
        });
    }

    pub fn finish(mut self) -> Daemon {
        let bytes = pcap::encode(&self.frames[self.sent..]);
        self.input.write_all(&bytes[pcap::FILE_HEADER_BYTES..]).unwrap();
        drop(self.input);
        self.daemon.ready()
    }
}
