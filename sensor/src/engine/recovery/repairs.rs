//! Each sequence number that was NAKed or resent: what it held, and what the source did about it.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::net::Ipv4Addr;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Scene;
use super::loss::Mark;
use crate::engine::cargo::Piece;
use crate::engine::history::Recall;
use crate::engine::room::Bound;
use crate::prefetch;
use crate::report::{NcfReason, Origins};
use crate::time::Time;

const MOST_ANSWERS: usize = 12;

#[derive(Clone, Copy)]
pub struct Answer {
    pub mark: Mark,
    /// None for a retransmission.
    pub refusal: Option<NcfReason>,
}

#[derive(Default)]
pub struct Repair {
    /// When the original passed, and its topics' first messages.
    pub original: Option<Time>,
    pub cargo: SmallVec<[Piece; 2]>,
    /// The latest, oldest first.
    pub answers: SmallVec<[Answer; 1]>,
    pub resent: Option<Time>,
    pub refused: Option<Time>,
    /// Its pending losses, for whose sake it is kept.
    pub open_losses: u32,
    first_host: Option<Ipv4Addr>,
    shared: bool,
    touched: Time,
}

impl Repair {
    pub fn answer(&mut self, answer: Answer) {
        *if answer.refusal.is_some() { &mut self.refused } else { &mut self.resent } =
            Some(answer.mark.at);
        if self.answers.len() == MOST_ANSWERS {
            self.answers.remove(0);
        }
        self.answers.push(answer);
    }
}

#[derive(Default)]
pub struct Repairs {
    /// Boxed, since a small table is mostly empty.
    by_sqn: HashMap<u64, Box<Repair>>,
    /// Each sequence number once, roughly by age.
    ages: VecDeque<(Time, u64)>,
    pub origins: Origins,
}

impl Repairs {
    pub fn prefetch(&self) {
        prefetch::ends(&self.ages);
    }

    pub fn get(&self, sqn: u64) -> Option<&Repair> {
        self.by_sqn.get(&sqn).map(AsRef::as_ref)
    }

    /// None if there is no room for a new one.
    pub fn touch(&mut self, scene: &mut Scene<'_>, sqn: u64) -> Option<&mut Repair> {
        let is_known = self.by_sqn.contains_key(&sqn);
        (is_known || !scene.shared.room.memories.is_full()).then(|| self.insist(scene, sqn))
    }

    /// For a new loss, which has its room already.
    pub fn open_loss(&mut self, scene: &mut Scene<'_>, sqn: u64, host: Ipv4Addr) {
        let repair = self.insist(scene, sqn);
        repair.open_losses += 1;
        if *repair.first_host.get_or_insert(host) != host
            && !std::mem::replace(&mut repair.shared, true)
        {
            self.origins.shared += 1;
        }
    }

    pub fn close_loss(&mut self, sqn: u64) {
        if let Some(repair) = self.by_sqn.get_mut(&sqn) {
            repair.open_losses -= 1;
        }
    }

    fn insist(&mut self, scene: &mut Scene<'_>, sqn: u64) -> &mut Repair {
        let repair = match self.by_sqn.entry(sqn) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                scene.shared.room.memories.force();
                self.ages.push_back((scene.now, sqn));
                let history = &scene.shared.history;
                let mut repair = Box::<Repair>::default();
                match scene.stream.recall(history, sqn) {
                    Recall::Seen(original) => {
                        self.origins.seen += 1;
                        (repair.original, repair.cargo) =
                            (Some(original.at), scene.shared.hold.pieces(original.cargo).collect());
                    }
                    Recall::Unseen => {
                        self.origins.unseen += 1;
                        self.origins.first_unseen.get_or_insert((sqn as u32, scene.frame));
                    }
                    Recall::Forgotten => {}
                }
                entry.insert(repair)
            }
        };
        repair.touched = scene.now;
        repair
    }

    pub fn expire(&mut self, now: Time, keep: Duration, room: &mut Bound) {
        while let Some((_, sqn)) = self.ages.pop_front_if(|(at, _)| *at + keep < now) {
            match self.by_sqn.get(&sqn) {
                Some(repair) if repair.open_losses > 0 => self.ages.push_back((now, sqn)),
                Some(repair) if repair.touched + keep >= now => {
                    self.ages.push_back((repair.touched, sqn))
                }
                _ => {
                    self.by_sqn.remove(&sqn);
                    room.release(1);
                    if self.by_sqn.is_empty() {
                        *self = Self { origins: self.origins, ..Self::default() };
                    }
                }
            }
        }
    }

    pub fn len(&self) -> usize {
        self.by_sqn.len()
    }
}
