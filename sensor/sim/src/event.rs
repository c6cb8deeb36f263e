//! The events of a simulation, and the context in which a source or a receiver handles one.

use std::sync::Arc;

use fastrand::Rng;

use super::clock::{Agenda, Alarm, Micros};
use super::frame::Hosts;
use super::mirror::MirrorPort;
use super::packet::Refusal;
use super::repair::Request;

/// Sessions are numbered from 1 in the order in which they start.
pub type SessionNumber = u64;

pub enum Event {
    SpanningTree,
    Start(Box<Life>),
    Advertise,
    Original,
    Tsni,
    SessionMessage,
    StraySessionMessage,
    Release,
    /// A multicast packet gets to this group of receivers.
    Arrival(usize, Box<Multicast>),
    /// The NAK timer of the session's subscription with this index.
    NakTimer(usize),
    /// A NAK gets to the source's host.
    Nak(Box<Nak>),
    /// The source reads a NAK that came during a pause.
    QueuedNak(Box<Nak>),
    Exit,
    /// Every receiver has forgotten the session.
    Retire,
}

pub struct Nak {
    pub receiver: usize,
    pub datagrams: Vec<u64>,
    pub frame: Vec<u8>,
}

/// A packet to the session's group, as the model sees it.
#[derive(Clone)]
pub struct Multicast {
    pub content: Content,
    pub trail: u64,
    /// When the packet passed the mirror.
    pub stamp: Micros,
    pub frames: usize,
}

#[derive(Clone)]
pub enum Content {
    Original { datagram: u64, still_to_come: u64 },
    Retransmission(Request),
    SessionMessage { lead: u64 },
    Ncf(Refusal, Arc<[u64]>),
}

/// One run of a source's process: its group, its index in the group, and its restarts so far.
#[derive(Clone, Copy)]
pub struct Life {
    pub group: usize,
    pub nth: u32,
    pub restarts: u32,
}

/// What a source or a receiver may use while it handles an event.
pub struct Surroundings {
    pub now: Micros,
    pub rng: Rng,
    pub hosts: Hosts,
    pub mirror: MirrorPort,
    pub session: SessionNumber,
    pub events: Agenda<(SessionNumber, Event)>,
}

impl Surroundings {
    /// Adds an event for the session that is being handled.
    pub fn schedule(&mut self, at: Micros, event: Event) {
        self.events.add(at, (self.session, event));
    }

    pub fn set_alarm(&mut self, alarm: &mut Alarm, at: Micros, event: Event) {
        if alarm.set(at) {
            self.schedule(at, event);
        }
    }
}
