//! Matches each subscriber in the log to a receiver on the wire, mainly by NAK counts. The log
//! gives no port, and its address may be that of a separate monitoring network.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use sensor_core::report::um::{MatchedBy, Subscriber, UmView};
use sensor_core::report::{Receiver, Session};

/// The keys of `views` are indexes into `sessions`.
pub fn find_receivers(views: &mut BTreeMap<usize, UmView>, sessions: &[Arc<Session>]) {
    type Fits<'a> = &'a dyn Fn(&Subscriber, &Receiver) -> bool;
    let pair_all = |views: &mut BTreeMap<usize, UmView>, by, fits: Fits| {
        for (&index, view) in views {
            pair(&mut view.subscribers, &sessions[index].receivers, by, fits);
        }
    };
    pair_all(views, MatchedBy::Counters, &|um, wire| {
        (um.nak_packets, um.naks) == (Some(wire.naks.packets), Some(wire.naks.sequence_numbers))
    });
    // A context sends its NAKs for all sessions from one port.
    let known: HashSet<_> = views
        .values()
        .flat_map(|view| &view.subscribers)
        .filter_map(|um| Some((um.application.clone(), um.receiver?)))
        .collect();
    pair_all(views, MatchedBy::OtherSession, &|um, wire| {
        known.contains(&(um.application.clone(), wire.address))
    });
    pair_all(views, MatchedBy::Address, &|um, wire| {
        um.naks > Some(0) && um.application.monitoring_address == IpAddr::V4(*wire.address.ip())
    });
    pair_all(views, MatchedBy::SimilarCounters, &|um, wire| {
        let on_wire = wire.naks.sequence_numbers;
        um.naks.is_some_and(|naks| naks > 0 && naks.abs_diff(on_wire) <= on_wire / 10)
    });
}

/// Pairs a free subscriber with a free receiver if each fits the other and nobody else.
fn pair(
    subscribers: &mut [Subscriber],
    receivers: &[Arc<Receiver>],
    by: MatchedBy,
    fits: &dyn Fn(&Subscriber, &Receiver) -> bool,
) {
    let taken: HashSet<_> = subscribers.iter().filter_map(|um| um.receiver).collect();
    let free: Vec<_> = receivers.iter().filter(|wire| !taken.contains(&wire.address)).collect();
    let unpaired = || subscribers.iter().enumerate().filter(|(_, um)| um.receiver.is_none());
    let pairs: Vec<_> = unpaired()
        .filter_map(|(index, um)| {
            let wire = only(free.iter().filter(|wire| fits(um, wire)))?;
            only(unpaired().filter(|(_, other)| fits(other, wire)))?;
            Some((index, wire.address))
        })
        .collect();
    for (index, address) in pairs {
        subscribers[index].receiver = Some(address);
        subscribers[index].matched_by = Some(by);
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
