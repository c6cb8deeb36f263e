//! The mirror port: which frames reach the capture, and in what order.

use fastrand::Rng;

use super::clock::{Micros, TimeQueue, micros};
use super::frame;
use super::loss::LossyLink;
use super::scenario::{Mirror, Scenario};

pub struct Frame {
    pub stamp: Micros,
    pub bytes: Vec<u8>,
}

pub struct MirrorPort {
    /// Sorts frames by capture time. A NAK is added when it is sent, which is before that time.
    waiting: TimeQueue<Vec<u8>>,
    link: LossyLink,
    pub config: Mirror,
    /// A separate generator, so that a change to the mirror's loss does not change the traffic.
    rng: Rng,
    end: Micros,
}

impl MirrorPort {
    pub fn new(scenario: &Scenario, rng: Rng) -> Self {
        Self {
            waiting: TimeQueue::new(),
            link: LossyLink::new(&scenario.mirror.loss),
            config: scenario.mirror.clone(),
            rng,
            end: micros(scenario.duration),
        }
    }

    /// Copies a frame to the capture. False if the mirror loses it, or the capture has ended.
    pub fn copy(&mut self, stamp: Micros, frame: Vec<u8>) -> bool {
        if stamp > self.end || self.link.loses(1, stamp, &mut self.rng) {
            return false;
        }
        let copies = self.config.copies.as_ref().filter(|_| frame::is_ip(&frame));
        let second = copies.map(|copies| (copies, frame.clone()));
        self.waiting.add(stamp, frame);
        if let Some((copies, mut frame)) = second {
            if copies.new_ip_id {
                frame::change_ip_id(&mut frame);
            }
            self.waiting.add(stamp + micros(copies.delay), frame);
        }
        true
    }

    /// How late the next original reaches the capture.
    pub fn delay_of_original(&mut self) -> Micros {
        let reorder = self.config.reorder.as_ref().filter(|reorder| self.rng.f64() < reorder.rate);
        reorder.map_or(0, |reorder| self.rng.u64(..=micros(reorder.delay)))
    }

    /// Copies a datagram's frames. True if the first, which has the headers, is captured.
    pub fn copy_datagram(&mut self, stamp: Micros, frames: Vec<Vec<u8>>) -> bool {
        let mut captured = false;
        for (nth, frame) in frames.into_iter().enumerate() {
            captured |= self.copy(stamp, frame) && nth == 0;
        }
        captured
    }

    pub fn next_frame(&mut self, now: Micros) -> Option<Frame> {
        self.waiting.take_due(now).map(|(stamp, bytes)| Frame { stamp, bytes })
    }
}
