//! A thread that reads one shard's packets. It does the shard's other work in short slices between
//! them, and never waits for another thread.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::time::ClockId;
use sensor_core::engine::{Membership, Order, Reply, Shard};
use sensor_core::time::Time;

use super::RecordingSink;
use crate::capture::xdp::{PacketReader, Waker};
use crate::daemon::questions::QuestionQueue;
use crate::daemon::{DaemonState, affinity};

/// How long a thread works on an order before it reads packets again.
const SLICE: Duration = Duration::from_micros(200);
/// The budget between two looks at the clock. Page faults can make any piece many times slower.
const STEP: usize = 100;

pub enum Command {
    /// When the packets reach the order's time.
    CarryOut(Order),
    /// Reads what has arrived, carries out the order at once, and ends the thread.
    Stop(Order),
}

pub struct PacketThread {
    /// None once the thread is to end.
    commands: Option<Sender<Command>>,
    replies: Receiver<Result<Reply>>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

impl PacketThread {
    pub(in crate::daemon) fn start(
        number: usize,
        reader: PacketReader,
        sink: RecordingSink<Shard>,
        questions: QuestionQueue,
        shared: &Arc<DaemonState>,
    ) -> Result<PacketThread> {
        let ((commands, to_do), (done, replies)) = (mpsc::channel(), mpsc::channel());
        let cpu = shared.published.settings().config.capture.cpu.map(|first| first + number);
        let (shared, replies_to, waker) = (Arc::clone(shared), done.clone(), reader.waker());
        let mut packets = PacketLoop {
            reader,
            sink,
            questions,
            commands: to_do,
            replies: replies_to,
            order: None,
            shared,
        };
        let run = move || {
            if let Err(error) = cpu.map_or(Ok(()), affinity::pin).and_then(|()| packets.run()) {
                let _ = done.send(Err(error));
            }
        };
        let thread = std::thread::Builder::new().name(format!("packets-{number}")).spawn(run);
        let thread = Some(thread.context("cannot start a packet thread: lower --threads")?);
        Ok(PacketThread { commands: Some(commands), replies, waker, thread })
    }

    pub fn send(&self, command: Command) {
        // If the thread has failed, its reply says so.
        if let Some(commands) = &self.commands {
            let _ = commands.send(command);
        }
    }

    /// Waits for the reply to the last command.
    pub fn reply(&self) -> Result<Reply> {
        let panicked =
            "a packet thread panicked; this is a bug, please report it with the lines above";
        self.replies.recv().context(panicked)?
    }
}

/// Waits for the thread, so that the interface is released before the daemon exits.
impl Drop for PacketThread {
    fn drop(&mut self) {
        self.commands = None;
        self.waker.wake();
        self.thread.take().map(JoinHandle::join);
    }
}

struct PacketLoop {
    reader: PacketReader,
    sink: RecordingSink<Shard>,
    questions: QuestionQueue,
    commands: Receiver<Command>,
    replies: Sender<Result<Reply>>,
    /// An order whose time has not come.
    order: Option<Order>,
    shared: Arc<DaemonState>,
}

impl PacketLoop {
    fn run(&mut self) -> Result<()> {
        loop {
            match self.commands.try_recv() {
                Ok(Command::CarryOut(order)) => self.order = Some(order),
                Ok(Command::Stop(order)) => {
                    self.reader.drain(&mut self.sink)?;
                    let reply = self.sink.next.carry_out(order);
                    self.reply(reply);
                    return Ok(());
                }
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {}
            }
            // Stop at the order's time, so that a sweep sees exactly one interval.
            let due =
                self.order.as_ref().map(|order| order.at).filter(|&at| at > self.sink.next.now());
            self.reader.poll(due.unwrap_or(Time::NEVER), &mut self.sink)?;
            let began = cpu_time()?;
            let is_busy = self.other_work();
            let pause = (cpu_time()? - began).as_nanos() as u64;
            self.shared.counts.longest_pause_nanos.fetch_max(pause, Ordering::Relaxed);
            if !is_busy {
                self.reader.wait(Duration::MAX);
            }
        }
    }

    /// Does one slice. Returns whether there may be more to do.
    fn other_work(&mut self) -> bool {
        let shard = &mut self.sink.next;
        for change in shard.take_membership() {
            match change {
                Membership::Confirmed(session) => self.reader.track(session),
                Membership::Retired(session) => self.reader.forget(session),
            }
        }
        if let Some(order) = self.order.take_if(|order| order.at <= shard.now()) {
            shard.begin(order);
        }
        if !shard.has_work() {
            return self.questions.answer(shard);
        }
        let began = Instant::now();
        while self.sink.next.has_work() && began.elapsed() < SLICE {
            self.sink.next.work(STEP).into_iter().for_each(|reply| self.reply(reply));
        }
        true
    }

    fn reply(&mut self, reply: Reply) {
        self.sink.flush_frames(self.sink.next.now());
        // If the sensing thread has gone, so has the sender of commands.
        let _ = self.replies.send(Ok(reply));
    }
}

fn cpu_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now().context("cannot read the thread's CPU time")?.into())
}
