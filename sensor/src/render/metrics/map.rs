//! The metrics of the map of the plant, and of the load on groups and hosts. No topic is a label.

use std::cmp::Reverse;

use sensor_core::report::{Load, MapFaultKind, Report};

use super::exposition::{Exposition, Labels, unlabelled};

/// Only the busiest hosts have series.
const MAX_HOSTS: usize = 1_000;

pub fn write(out: &mut Exposition, report: &Report) {
    let (map, groups) = (&report.map, || report.groups.iter().filter(|it| it.peak_time.is_some()));
    out.gauge(
        "lbt_peak_packets_per_second",
        "The rate in the busiest millisecond of the sliding window, by multicast group.",
        groups()
            .map(|it| (Labels::of("group", it.group), it.recent_peak_packets_per_second as f64)),
    );
    out.gauge(
        "lbt_group_peak_bytes_per_second",
        "The rate in the busiest millisecond and second of the sliding window, by multicast group.",
        groups().flat_map(|it| peaks(Labels::of("group", it.group), &it.load)),
    );
    out.gauge(
        "lbt_group_members",
        "The hosts that are seen to be members now, by multicast group.",
        groups().map(|it| (Labels::of("group", it.group), it.current_members.len() as f64)),
    );
    let mut hosts =
        Vec::from_iter(report.subscribers.iter().filter_map(|it| Some((it.host, it.load?))));
    hosts.sort_by_key(|it| Reverse(it.1.busiest_second));
    out.gauge(
        "lbt_host_peak_bytes_per_second",
        "The rate in the busiest millisecond and second of the sliding window, over a host's groups.",
        hosts.iter().take(MAX_HOSTS).flat_map(|(host, load)| peaks(Labels::of("receiver", host), load)),
    );
    let is_recent = |seen| report.clock.wall(report.now).since(seen).as_secs() < 60;
    let unresolved = map
        .faults
        .iter()
        .filter(|it| matches!(it.kind, MapFaultKind::Unresolved { .. }) && is_recent(it.seen.last));
    let entries = [
        ("contexts", report.contexts.len()),
        ("topics", report.topics.len()),
        ("unresolved_topics", unresolved.count()),
        ("patterns", report.patterns.len()),
        ("subscribers", report.subscribers.len()),
        ("groups", report.groups.len()),
    ];
    let entries = entries.map(|(kind, count)| (Labels::of("kind", kind), count as f64));
    out.gauge(
        "lbt_map_entries",
        "Entries in the map of the plant. Each is a lower bound.",
        entries,
    );
    out.counter(
        "lbt_map_omitted_total",
        "Packets and entries that a limit kept out of the map.",
        unlabelled(map.omitted),
    );
    out.counter(
        "lbt_resolution_packets_total",
        "Packets of topic resolution.",
        unlabelled(map.resolution_packets),
    );
    let by_type =
        |counts: [(&str, u64); 2]| counts.map(|(kind, count)| (Labels::of("type", kind), count));
    let records = by_type([("query", map.queries), ("advertisement", map.advertisements)]);
    out.counter("lbt_resolution_records_total", "Records in topic resolution.", records);
    let igmp = by_type([("query", map.igmp_queries), ("report", map.igmp_reports)]);
    out.counter("lbt_igmp_packets_total", "IGMP general queries, and reports and leaves.", igmp);
}

fn peaks(labels: Labels, load: &Load) -> [(Labels, f64); 2] {
    [("1ms", load.recent[0]), ("1s", load.recent[1])]
        .map(|(over, rate)| (labels.and("over", over), (rate / 8) as f64))
}
