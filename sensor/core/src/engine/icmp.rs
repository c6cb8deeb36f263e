//! Tells a closed port from a firewall, by the ICMP errors for a session's NAKs.

use std::net::Ipv4Addr;

use sensor_ebpf::PORT_UNREACHABLE;

use crate::config::EngineConfig;
use crate::observation::{Observation, peer};
use crate::report::Rejections;
use crate::time::Time;

#[derive(Default)]
pub struct IcmpErrors {
    /// "Port unreachable" errors from the source's own address, while the source has stayed silent.
    closed_port: Option<Box<Rejections>>,
    rejections: Option<Box<Rejections>>,
}

impl IcmpErrors {
    /// Counts the error. Returns whether it shows that the source has exited.
    pub fn add(&mut self, error: &Observation<'_>, config: &EngineConfig) -> bool {
        let Observation { at, frame, record, .. } = *error;
        let (by, code) = (Ipv4Addr::from(record.sqn), record.reason);
        let new = Rejections {
            by,
            code,
            errors: 1,
            first: at,
            first_frame: frame,
            last: at,
            receiver: peer(record),
        };
        // A firewall on the source's host sends the same error as a closed port.
        let is_firewall =
            |it: &Rejections| (it.by, it.code) == (by, code) && it.last + config.window >= at;
        let is_closed = (record.sqn, code) == (record.session.address, PORT_UNREACHABLE)
            && !self.rejections.as_deref().is_some_and(is_firewall);
        join(if is_closed { &mut self.closed_port } else { &mut self.rejections }, new, config);
        is_closed
    }

    /// If the source has sent since a "port unreachable", a firewall sent that error. Returns
    /// whether any errors were moved to the firewall's count.
    pub fn review(&mut self, last_heard: Option<Time>, config: &EngineConfig) -> bool {
        let wrong =
            self.closed_port.take_if(|it| Some(it.first + config.answer_grace) < last_heard);
        wrong.map(|errors| join(&mut self.rejections, *errors, config)).is_some()
    }

    pub fn rejections(&self) -> Option<Rejections> {
        self.rejections.as_deref().copied()
    }
}

/// Errors after a long pause begin a new count.
fn join(known: &mut Option<Box<Rejections>>, new: Rejections, config: &EngineConfig) {
    match known.as_deref_mut().filter(|it| it.last + config.window >= new.first) {
        Some(it) => {
            let errors = it.errors + new.errors;
            *it = Rejections { errors, first: it.first, first_frame: it.first_frame, ..new };
        }
        None => *known = Some(Box::new(new)),
    }
}
