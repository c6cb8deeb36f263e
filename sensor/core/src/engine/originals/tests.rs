use std::collections::BTreeMap;

use super::*;
use crate::engine::topic_refs::TopicRef;

#[test]
fn agrees_with_a_plain_map_while_there_is_room() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut store, mut index) = (OriginalStore::new(1 << 20, 1), OriginalIndex::default());
    let mut plain = BTreeMap::new();
    for at in (0..2_000).map(|micros| Time(1_700_000_000_000_000_000 + micros * 1_000)) {
        let sqn = random.u64(1_000..30_000);
        // Low numbers are all of one topic. Higher ones have more and more other topics.
        let topic = u32::from(random.u64(..60_000) + 10_000 < sqn);
        let topic_refs = TopicRefs::one(TopicRef { index: topic, number: sqn as u32 });
        let original = Original { at, len: random.u16(..), digest: None, topic_refs };
        index.record(&mut store, sqn, original);
        plain.insert(sqn, original);
    }
    for sqn in 900..30_100 {
        let seen = plain.get(&sqn).map_or(Lookup::Unseen, |&original| Lookup::Seen(original));
        assert_eq!(index.look_up(&store, sqn), seen);
        let next = plain.range(sqn + 1..).next().map(|(_, original)| original.at);
        let before = plain.range(..sqn).next_back().map(|(_, original)| original.at);
        assert_eq!(index.seen_around(&store, sqn), (before, next));
    }
}

#[test]
fn a_busy_session_makes_another_forget_but_never_misremember() {
    let mut store = OriginalStore::new(256, 1);
    let (mut slow, mut busy) = (OriginalIndex::default(), OriginalIndex::default());
    slow.record(&mut store, 1_000, Original::default());
    for sqn in 64..10_000 {
        busy.record(&mut store, sqn, Original::default());
    }
    assert_eq!(store.blocks(), 4);
    assert!(matches!(slow.look_up(&store, 1_000), Lookup::Forgotten));
    assert!(slow.next_after(&store, 999).is_none());
    assert!(matches!(busy.look_up(&store, 100), Lookup::Forgotten));
    assert!(matches!(busy.look_up(&store, 9_999), Lookup::Seen(_)));
    slow.record(&mut store, 1_001, Original::default());
    assert!(matches!(slow.look_up(&store, 1_000), Lookup::Forgotten));
    assert!(matches!(slow.look_up(&store, 1_001), Lookup::Seen(_)));
}

#[test]
fn busy_shards_share_what_the_others_leave() {
    let shares =
        [[0, 0, 0, 0], [25, 3, 2, 0], [95, 11, 24, 30], [25; 4]].map(|it| share(6_400, &it));
    assert_eq!(shares, [25, 95, 32, 25]);
}

#[test]
fn a_store_that_is_given_less_frees_its_memory() {
    let (mut store, mut index) = (OriginalStore::new(1 << 16, 1), OriginalIndex::default());
    (64..200_000).for_each(|sqn| index.record(&mut store, sqn, Original::default()));
    store.limit(64);
    assert_eq!((store.blocks(), store.chunks.iter().flatten().count()), (64, 2));
    assert_eq!(index.remembered_from(&store), 200_000 - 64 * 64);
}
