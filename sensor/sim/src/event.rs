//! The events of a simulation, and the context in which a source or a receiver handles one.

use std::sync::Arc;

use fastrand::Rng;

use super::clock::{Micros, TimeQueue, Timer};
use super::frame::IpStack;
use super::mirror::MirrorPort;
use super::packet::NcfReason;
use super::retransmit::Request;

/// Sessions are numbered from 1 in the order in which they start.
pub type SessionNumber = u64;

pub enum Event {
    SpanningTree,
    /// Of the querier, and of the group of subscribers, with this index.
    GeneralQuery(usize),
    Subscriber(usize, super::subscriber::Step),
    Start(Box<Process>),
    Advertise,
    Original,
    Tsni,
    SessionMessage,
    StraySessionMessage,
    Release,
    /// A multicast packet gets to this group of receivers.
    Arrival(usize, Box<Multicast>),
    /// The NAK timer of the receiver with this index.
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
    Original { datagram: u64, remaining: u64 },
    Retransmission(Request),
    SessionMessage { lead: u64 },
    Ncf(NcfReason, Arc<[u64]>),
}

/// One run of a source's process: its group, its index in the group, and its restarts so far.
#[derive(Clone, Copy)]
pub struct Process {
    pub group: usize,
    pub nth: u32,
    pub restarts: u32,
}

/// What a source or a receiver may use while it handles an event.
pub struct Context {
    pub now: Micros,
    pub rng: Rng,
    pub ip: IpStack,
    pub mirror: MirrorPort,
    pub session: SessionNumber,
    pub events: TimeQueue<(SessionNumber, Event)>,
}

impl Context {
    /// Adds an event for the session that is being handled.
    pub fn schedule(&mut self, at: Micros, event: Event) {
        self.events.add(at, (self.session, event));
    }

    pub fn set_timer(&mut self, timer: &mut Timer, at: Micros, event: Event) {
        if timer.set(at) {
            self.schedule(at, event);
        }
    }
}
