use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::engine::SWEEP_INTERVAL;
use crate::sqn::ORIGIN;
use crate::time::Time;

/// Dense numbers, sparse ones, and ones that would all share a place in a plain array.
const SHAPES: [(u64, u64); 5] = [(12, 1), (3_000, 1), (40, 131), (3_000, 97), (3_000, 1 << 32)];

/// Fills, empties and fills again. Gives a number, and whether to add it.
fn steps(seed: u64, (numbers, stride): (u64, u64)) -> impl Iterator<Item = (u64, bool)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let adding = [90, 0, 0, 50].into_iter().flat_map(|percent| [percent; 8_000]);
    adding.map(move |percent| (ORIGIN + random.u64(..numbers) * stride, random.u8(..100) < percent))
}

#[test]
fn the_array_agrees_with_a_plain_map() {
    for shape in SHAPES {
        let (mut array, mut plain) = (SqnArray::default(), BTreeMap::new());
        for (step, (sqn, adds)) in steps(1, shape).enumerate() {
            let (page, place) = page_and_place(sqn);
            assert_eq!([array.get(sqn), array.page(page)[place]], [plain.get(&sqn).copied(); 2]);
            match adds {
                true => _ = (array.insert(sqn, step), plain.insert(sqn, step)),
                false => _ = (array.remove(sqn), plain.remove(&sqn)),
            }
            assert_eq!(array.len(), plain.len());
        }
        assert_eq!(BTreeSet::from_iter(array.values()), plain.into_values().collect());
    }
}

#[test]
fn the_set_agrees_with_a_plain_set() {
    for shape in SHAPES {
        let (mut set, mut plain) = (SqnSet::default(), BTreeSet::new());
        for (sqn, adds) in steps(2, shape) {
            _ = if adds {
                (set.add(sqn), plain.insert(sqn))
            } else {
                (set.remove(sqn), plain.remove(&sqn))
            };
            assert_eq!(set.lowest(), plain.first().copied());
        }
        while let Some(lowest) = plain.pop_first() {
            assert_eq!(set.lowest(), Some(lowest));
            set.remove(lowest);
        }
        assert_eq!(set.lowest(), None);
    }
}

#[test]
fn the_wheel_agrees_with_a_sorted_queue() {
    let mut random = fastrand::Rng::with_seed(3);
    let (mut wheel, mut plain) = (Wheel::default(), BTreeSet::new());
    let (mut now, mut timers) = (Time(1_700_000_000_000_000_000), 0..);
    for _ in 0..2_000 {
        for timer in timers.by_ref().take(random.usize(..8)) {
            let longest = [1_000, 3_000_000_000, 90_000_000_000][random.usize(..3)];
            let due = Time(now.0 + random.u64(1..longest));
            wheel.add(due, timer);
            plain.insert((due, timer));
        }
        now = now + SWEEP_INTERVAL * if random.u8(..50) == 0 { 700 } else { random.u32(1..=4) };
        let mut due = Vec::new();
        wheel.take_due(now, &mut due);
        let expected = plain.extract_if(..=(now, u32::MAX), |_| true).map(|(_, timer)| timer);
        let mut expected = Vec::from_iter(expected);
        due.sort_unstable();
        expected.sort_unstable();
        assert_eq!(due, expected);
        assert_eq!(wheel.all().count(), plain.len());
    }
}

#[test]
fn a_slab_gives_its_memory_back_and_reuses_holes() {
    let mut slab = Slab::default();
    let handles: Vec<_> = (0..6_400).map(|_| slab.add()).collect();
    (0..6_400).for_each(|nth| slab[handles[nth]] = nth);
    let (kept, gone): (Vec<_>, Vec<_>) = (0..6_400).partition(|nth| nth % 640 == 0);
    gone.into_iter().for_each(|nth| slab.remove(handles[nth]));
    assert!(slab.places() <= 11 * 64, "{}", slab.places());
    (0..6_000).for_each(|_| _ = slab.add());
    assert!(slab.places() <= 6_400, "{}", slab.places());
    assert!(kept.into_iter().all(|nth| slab[handles[nth]] == nth));
}
