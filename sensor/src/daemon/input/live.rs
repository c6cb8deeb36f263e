//! Live input from an interface, through XDP or a packet socket. Each shard has a packet thread.
//! The sensing thread orders their sweeps and merges their replies.

use anyhow::Result;
use caps::Capability;
use sensor_core::engine::{Order, Plant, Setup};
use sensor_core::report::Report;
use sensor_core::time::Time;

use super::packet_thread::{Command, PacketThread};
use super::{EngineParts, INTERVAL, PacketInput, Progress, RecordingSink, RunningInput};
use crate::capture::xdp::LiveCapture;

impl PacketInput for LiveCapture {
    fn start(self: Box<Self>, mut parts: EngineParts) -> Result<Box<dyn RunningInput>> {
        let (readers, shared) = (LiveCapture::start(*self)?, parts.shared.clone());
        let config = &shared.published.settings().config;
        let setup = Setup::for_daemon(&config.core()).with_membership().with_past();
        let (plant, shards) = setup.build(readers.len());
        tracing::info!("packet threads: {}", readers.len());
        let (questions, mut threads) = (shared.questions.open(readers.len()), Vec::new());
        for ((reader, mut shard), questions) in readers.into_iter().zip(shards).zip(questions) {
            parts.restore_topics(&mut shard);
            // Only the first reader gets whole frames.
            let sink = RecordingSink::new(shard, parts.frame_writer.take());
            threads.push(PacketThread::start(threads.len(), reader, sink, questions, &shared)?);
        }
        let mut running =
            RunningCapture { plant, threads, next_report: Time::default(), wants_reports: false };
        running.order_sweep(Time::default());
        Ok(Box::new(running))
    }

    fn has_whole_frames(&self) -> bool {
        LiveCapture::has_whole_frames(self)
    }

    fn capabilities(&self) -> Vec<Capability> {
        // The open descriptors carry every other right: to attach again, and to stay promiscuous.
        Vec::from_iter(self.needs_cap_bpf().then_some(Capability::CAP_BPF))
    }
}

/// The packet threads always have the order for the next sweep, so that they can begin it on time
/// while the sensing thread evaluates alerts.
struct RunningCapture {
    plant: Plant,
    threads: Vec<PacketThread>,
    next_report: Time,
    /// Whether the present order asks for reports.
    wants_reports: bool,
}

impl RunningCapture {
    fn order_sweep(&mut self, at: Time) {
        let mut order = self.plant.order_sweep(at);
        self.wants_reports = at >= self.next_report;
        if self.wants_reports {
            (order, self.next_report) =
                (order.with_reports(), at.rounded_down(INTERVAL) + INTERVAL);
        }
        self.send(Command::CarryOut, &order);
    }

    fn send(&self, command: fn(Order) -> Command, order: &Order) {
        self.threads.iter().for_each(|thread| thread.send(command(order.clone())));
    }

    fn merge_replies(&mut self) -> Result<()> {
        let replies = self.threads.iter().map(PacketThread::reply).collect::<Result<Vec<_>>>()?;
        self.plant.merge(replies);
        Ok(())
    }
}

impl RunningInput for RunningCapture {
    fn next_report(&mut self) -> Result<(Report, Progress)> {
        loop {
            self.merge_replies()?;
            let (has_reports, next) =
                (self.wants_reports, self.plant.sweep_after(self.plant.now()));
            self.order_sweep(next);
            if has_reports {
                return Ok((self.plant.report(), Progress::Live));
            }
        }
    }

    fn last_report(&mut self) -> Result<Report> {
        self.merge_replies()?;
        let order = self.plant.order_sweep(Time::default()).with_reports().ending_minute();
        self.send(Command::Stop, &order);
        self.merge_replies()?;
        Ok(self.plant.report())
    }

    fn plant(&mut self) -> &mut Plant {
        &mut self.plant
    }
}
