//! How a source answers a NAK, given its ignore interval and its retransmit rate limit.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::clock::{Micros, SECOND, micros};
use super::packet::NcfReason;
use super::scenario::Sources;

#[derive(Clone, Copy)]
pub struct Request {
    pub datagram: u64,
    pub bytes: u64,
    /// The index of the receiver that sent the NAK.
    pub receiver: usize,
}

pub enum NakResponse {
    Resend,
    Ncf(NcfReason),
    /// The NAK is ignored, and an NCF for this datagram has already been sent.
    Nothing,
}

#[derive(Default)]
pub struct Retransmitter {
    ignore_interval: Micros,
    rate_interval: Micros,
    bytes_per_interval: f64,
    queue_limit: usize,
    /// Datagrams whose NAKs are ignored, being queued or just resent. True once an NCF was sent.
    ignored: HashMap<u64, bool>,
    /// When the ignore interval of each resent datagram ends, oldest first.
    ignored_until: VecDeque<(Micros, u64)>,
    queue: VecDeque<Request>,
    /// Bytes left in the current rate interval. A negative rest is taken from the next interval.
    budget: f64,
    interval: u64,
}

impl Retransmitter {
    pub fn new(sources: &Sources) -> Self {
        let rate_interval = micros(sources.rate_interval);
        let bytes_per_interval =
            sources.retransmit_rate_limit as f64 / 8.0 * rate_interval as f64 / SECOND as f64;
        Self {
            ignore_interval: micros(sources.ignore_interval),
            rate_interval,
            bytes_per_interval,
            queue_limit: sources.retransmit_queue as usize,
            budget: bytes_per_interval,
            ..Self::default()
        }
    }

    pub fn respond(&mut self, request: Request, now: Micros) -> NakResponse {
        self.advance(now);
        if let Some(ncf_sent) = self.ignored.get_mut(&request.datagram) {
            let ncf_sent = std::mem::replace(ncf_sent, true);
            return if ncf_sent {
                NakResponse::Nothing
            } else {
                NakResponse::Ncf(NcfReason::Ignored)
            };
        }
        if self.queue.is_empty() && self.budget > 0.0 {
            self.spend(request, now);
            NakResponse::Resend
        } else if self.queue.len() < self.queue_limit {
            self.queue.push_back(request);
            self.ignored.insert(request.datagram, true);
            NakResponse::Ncf(NcfReason::RxDelay)
        } else {
            NakResponse::Ncf(NcfReason::Shed)
        }
    }

    /// The next queued request that the rate limit lets through.
    pub fn release(&mut self, now: Micros) -> Option<Request> {
        self.advance(now);
        let request = self.queue.pop_front_if(|_| self.budget > 0.0)?;
        self.spend(request, now);
        Some(request)
    }

    /// When to call [`Self::release`] again.
    pub fn next_release(&self) -> Option<Micros> {
        (!self.queue.is_empty()).then_some((self.interval + 1) * self.rate_interval)
    }

    fn spend(&mut self, request: Request, now: Micros) {
        self.budget -= request.bytes as f64;
        self.ignored.insert(request.datagram, false);
        self.ignored_until.push_back((now + self.ignore_interval, request.datagram));
    }

    fn advance(&mut self, now: Micros) {
        while let Some((_, datagram)) = self.ignored_until.pop_front_if(|(until, _)| *until <= now)
        {
            self.ignored.remove(&datagram);
        }
        let interval = now / self.rate_interval;
        let earned = (interval - self.interval) as f64 * self.bytes_per_interval;
        self.budget = self.bytes_per_interval.min(self.budget + earned);
        self.interval = interval;
    }
}
