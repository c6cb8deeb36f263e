use sensor_core::engine::testing::{Wire, config};

use super::*;

fn counter(wire: &mut Wire, name: &str) -> Option<u64> {
    let (report, inventory) = (wire.report(), Inventory::default());
    let (mut exporter, mut text) = (Exporter::new(1_000), Vec::new());
    exporter.gather(&mut text, &report, &[], 0, &inventory, &Service::default()).finish().unwrap();
    let text = String::from_utf8(text).unwrap();
    let samples = text.lines().filter(|line| line.starts_with(name));
    samples
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .reduce(|a, b| a + b)
}

#[test]
fn no_counter_falls_when_an_exit_proves_false() {
    let mut wire = Wire::new(&config(""));
    wire.originals(0..10).until(50.0).nak([4]).icmp().until(1_000.0);
    assert_eq!(counter(&mut wire, "lbt_unrecovered_total"), Some(1));
    wire.nak([4]).resend(4).until(5_000.0);
    for name in ["lbt_unrecovered_total", "lbt_all_taken_back_total", "lbt_recovered_total"] {
        assert_eq!(counter(&mut wire, name), Some(1), "{name}");
    }
}

#[test]
fn a_hosts_series_end_with_its_last_receiver() {
    let mut wire = Wire::new(&config("engine.receiver_retention = '30s'"));
    wire.originals(0..10).until(50.0).nak([4]).resend(4);
    for (second, of_host) in [(20, Some(1)), (59, None)] {
        wire.until(f64::from(second) * 1_000.0).sm(9);
        assert_eq!(counter(&mut wire, "lbt_host_lost_total"), of_host);
        assert_eq!(counter(&mut wire, "lbt_lost_total"), of_host);
        assert_eq!(counter(&mut wire, "lbt_all_lost_total"), Some(1));
    }
}

#[test]
fn a_long_family_has_one_header_and_every_sample() {
    let mut text = Vec::new();
    let mut out = Exposition::new(&mut text);
    out.counter("a", "Two\nlines.", (0..200).map(|nth| (exposition::Labels::of("n", nth), nth)));
    out.finish().unwrap();
    let samples: String = (0..200).map(|nth| format!("a{{n=\"{nth}\"}} {nth}\n")).collect();
    let expected = format!("# HELP a Two\\nlines.\n# TYPE a counter\n{samples}");
    assert_eq!(String::from_utf8(text).unwrap(), expected);
}
