//! The cards here are models: invented values, in the counters that each driver's source uses.

use std::cell::Cell;

use super::*;

/// In each model, the ring overran by this many frames, and the port dropped `PORT`.
const RING: u64 = 700;
const PORT: u64 = 30;
const NONE: ReceiveErrors = ReceiveErrors { missed: 0, fifo: 0, over: 0, length: 0, crc: 0 };

#[derive(Default)]
struct Model {
    counters: Vec<(&'static str, u64)>,
    lookups: Cell<u32>,
}

impl Statistics for Model {
    fn names(&self) -> Option<Vec<String>> {
        self.lookups.set(self.lookups.get() + 1);
        Some(self.counters.iter().map(|it| it.0.to_owned()).collect())
    }

    fn values(&self, _: &mut StatisticsBuffer) -> Option<Vec<u64>> {
        Some(self.counters.iter().map(|it| it.1).collect())
    }
}

/// The overruns that the sensor counts while the card's counters rise by these values.
fn overruns(driver: &str, errors: ReceiveErrors, own: &[(&'static str, u64)]) -> u64 {
    let driver = Driver::named(driver);
    let (mut tally, mut named) = (Tally::new(driver), NamedCounters::new(driver));
    let mut read = |errors, counters: Vec<_>| {
        let counters = [vec![("rx_packets", 1 << 40)], counters].concat();
        tally.news(&errors, &named.read(&Model { counters, ..Model::default() }).unwrap())
    };
    assert_eq!(read(NONE, own.iter().map(|it| (it.0, 5)).collect()), Counts::default());
    let risen = own.iter().map(|it| (it.0, 5 + it.1)).collect();
    let counts = read(ReceiveErrors { crc: 9, length: 2, ..errors }, risen);
    assert_eq!((counts.crc_errors, counts.wrong_length), (9, 2));
    counts.overruns
}

#[test]
fn mlx5_counts_the_same_whichever_standard_counter_its_version_uses() {
    let own = [("rx_out_of_buffer", RING), ("rx_discards_phy", PORT)];
    assert_eq!(overruns("mlx5_core", NONE, &own), 730);
    assert_eq!(overruns("mlx5_core", ReceiveErrors { missed: RING, ..NONE }, &own), 730);
}

#[test]
fn ice_has_its_ring_in_rx_dropped() {
    let own = [("rx_dropped", RING), ("rx_dropped.nic", PORT)];
    assert_eq!(overruns("ice", ReceiveErrors { missed: PORT, ..NONE }, &own), 730);
}

#[test]
fn i40e_counts_the_same_in_old_and_new_versions() {
    let old = [("rx_dropped", RING), ("port.rx_dropped", PORT)];
    assert_eq!(overruns("i40e", NONE, &old), 730);
    let new = [("rx_dropped", 0), ("rx_missed_errors", RING), ("port.rx_dropped", PORT)];
    assert_eq!(overruns("i40e", ReceiveErrors { missed: RING, ..NONE }, &new), 730);
}

#[test]
fn ixgbe_has_its_ring_in_no_standard_counter() {
    let own = [("rx_no_dma_resources", RING), ("rx_missed_errors", PORT)];
    assert_eq!(overruns("ixgbe", ReceiveErrors { missed: PORT, ..NONE }, &own), 730);
}

#[test]
fn sfc_has_its_port_in_two_counters() {
    let own = [("port_rx_nodesc_drops", RING), ("port_rx_overflow", PORT)];
    assert_eq!(overruns("sfc", ReceiveErrors { fifo: PORT, ..NONE }, &own), 730);
}

#[test]
fn ena_leaves_out_frames_that_may_only_have_been_queued() {
    let own = [("pps_allowance_exceeded", PORT), ("bw_in_allowance_exceeded", PORT)];
    assert_eq!(overruns("ena", ReceiveErrors { over: RING, ..NONE }, &own), 700);
}

#[test]
fn another_driver_may_put_one_overrun_in_several_standard_counters() {
    let errors = ReceiveErrors { missed: RING, fifo: RING, ..NONE };
    assert_eq!(overruns("igb", errors, &[("rx_dropped", 99)]), 700);
    assert_eq!(overruns("bnxt_en", ReceiveErrors { over: RING, ..NONE }, &[]), 700);
}

#[test]
fn a_reset_loses_no_count_and_invents_none() {
    let mut tally = Tally::new(Driver::named("ixgbe"));
    let readings = [1000, 1010, 3, 8, 0, 400, 399, 401];
    let news = readings.map(|it| tally.news(&NONE, &[("rx_no_dma_resources", it)]).overruns);
    assert_eq!(news, [0, 10, 3, 5, 0, 400, 0, 2]);
}

#[test]
fn a_frame_that_two_counters_show_at_different_times_counts_once() {
    let mut tally = Tally::new(Driver::named("mlx5_core"));
    let readings = [(0, Some(50)), (7, None), (7, Some(57)), (7, Some(60)), (10, None)];
    let news = readings.map(|(missed, own)| {
        let own = Vec::from_iter(own.map(|it| ("rx_out_of_buffer", it)));
        tally.news(&ReceiveErrors { missed, ..NONE }, &own).overruns
    });
    assert_eq!(news, [0, 7, 0, 3, 0]);
}

#[test]
fn names_are_looked_up_again_only_when_the_list_changes() {
    let mut named = NamedCounters::new(Driver::named("ixgbe"));
    let counters = vec![("rx_queue_0_packets", 90), ("rx_no_dma_resources", 4)];
    let mut card = Model { counters, ..Model::default() };
    for lookups in [1, 2] {
        for _ in 0..3 {
            assert_eq!(named.read(&card).unwrap(), [("rx_no_dma_resources", 4)]);
        }
        assert_eq!(card.lookups.get(), lookups);
        card.counters.insert(1, ("rx_queue_1_packets", 80));
    }
}
