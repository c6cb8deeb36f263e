//! The UM contexts that take part in topic resolution.

use std::net::SocketAddrV4;

use foldhash::HashMap;

use super::Room;
use super::log::Header;
use crate::report::{ContextKind, UmContext, Version};
use crate::time::{Time, WallOffset, WallTime};
use crate::wire::lbmr::Packet;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Id(u64),
    Address(SocketAddrV4),
}

#[derive(Default)]
pub struct Contexts {
    /// Here `last_seen` is on the steady clock, since the wall clock may yet step.
    all: HashMap<Key, UmContext>,
    unstored: Vec<Key>,
}

impl Contexts {
    pub fn count(&mut self, header: &Header, packet: &Packet<'_>, bytes: usize, room: &mut Room) {
        let (sender, last_seen) = (packet.sender, WallTime(header.at.0));
        let key = sender.id.map_or(Key::Address(header.from), Key::Id);
        let len = self.all.len();
        let context = match self.all.get_mut(&key) {
            Some(known) => known,
            None if !room.admits(len, room.limits.contexts) => return,
            None => {
                self.unstored.extend(room.is_stored.then_some(key));
                self.all.entry(key).or_insert(UmContext {
                    id: sender.id.map(|id| format!("{id:016x}")),
                    // `lbmrd` sends copies from its own address, after the context's own packet.
                    address: header.from,
                    version: sender.version.map(Version),
                    kind: sender.kind.and_then(|it| ContextKind::ALL.get(usize::from(it)).copied()),
                    domain: sender.domain,
                    resolver: header.to,
                    packets: 0,
                    bytes: 0,
                    queries: 0,
                    advertisements: 0,
                    last_seen,
                })
            }
        };
        if context.address.ip() == header.from.ip() {
            (context.resolver, context.last_seen) = (header.to, last_seen);
            context.packets += 1;
            context.bytes += bytes as u64;
            context.queries += packet.queries.len() as u64;
            context.advertisements += packet.advertisements.len() as u64;
        }
    }

    pub fn is_copy(&self, header: &Header, packet: &Packet<'_>) -> bool {
        let known = packet.sender.id.and_then(|id| self.all.get(&Key::Id(id)));
        known.is_some_and(|it| it.address.ip() != header.from.ip())
    }

    pub fn restore(&mut self, context: UmContext, room: &mut Room) {
        let id = context.id.as_ref().and_then(|id| u64::from_str_radix(id, 16).ok());
        if room.admits(self.all.len(), room.limits.contexts) {
            let counted_anew =
                UmContext { packets: 0, bytes: 0, queries: 0, advertisements: 0, ..context };
            self.all.insert(id.map_or(Key::Address(counted_anew.address), Key::Id), counted_anew);
        }
    }

    /// Each restart of a process is a new context, so a table that is nearly full drops its older half.
    pub fn age(&mut self, oldest: Time, limit: usize) {
        let mut oldest = WallTime(oldest.0);
        if self.all.len() > limit - limit / 8 {
            let mut times = Vec::from_iter(self.all.values().map(|it| it.last_seen));
            oldest = oldest.max(*times.select_nth_unstable(self.all.len() / 2).1);
        }
        self.all.retain(|_, it| it.last_seen >= oldest);
    }

    pub fn store_all(&mut self) {
        self.unstored = self.all.keys().copied().collect();
    }

    pub fn take_unstored(&mut self, clock: WallOffset) -> impl Iterator<Item = UmContext> {
        let all = &self.all;
        self.unstored.drain(..).filter_map(move |key| Some(shown(all.get(&key)?, clock)))
    }

    pub fn list(&self, clock: WallOffset) -> Vec<UmContext> {
        let mut all = Vec::from_iter(self.all.values().map(|it| shown(it, clock)));
        all.sort_by(|a, b| (a.address, &a.id).cmp(&(b.address, &b.id)));
        all
    }
}

fn shown(context: &UmContext, clock: WallOffset) -> UmContext {
    UmContext { last_seen: clock.wall(Time(context.last_seen.0)), ..context.clone() }
}
