//! The metrics of the traffic. Each is written for several scopes, under a prefix for each, so that
//! `sum()` over one name never counts anything twice.

use anyhow::Result;
use sensor_core::report::{
    Certainty, LossReason, NcfReason, RECOVERY_BUCKETS, Report, SourceState,
};
use sensor_ebpf::Kind;

use super::exposition::{Exposition, Labels};
use super::sums::{HostSum, Sum, Sums};

/// By [`Kind`].
const TYPES: [&str; Kind::LBTRM] = ["data", "retransmission", "sm", "nak", "ncf"];

/// Packets and bytes, NAKs, NCFs, their ratio, the histogram with `+Inf`, sum and count, the state.
pub const SERIES_PER_SOURCE: usize = 2 * TYPES.len()
    + 1
    + NcfReason::ALL.len()
    + 1
    + RECOVERY_BUCKETS.len()
    + 3
    + SourceState::ALL.len();

/// Lost, recovered, unrecovered, uncertain, pending, lag.
pub const SERIES_PER_RECEIVER: usize = 2 + LossReason::ALL.len() + 3;

struct Scope {
    prefix: &'static str,
    /// Ends each help text.
    extent: &'static str,
}

const ALL: Scope = Scope { prefix: "lbt_all", extent: "over the whole sensor" };
const HOST: Scope = Scope { prefix: "lbt_host", extent: "by receiver host, over all sources" };
const SOURCE: Scope = Scope { prefix: "lbt", extent: "by source" };
const RECEIVER: Scope = Scope { prefix: "lbt", extent: "by source and receiver host" };

impl Scope {
    fn name(&self, name: &str) -> String {
        format!("{}_{name}", self.prefix)
    }

    fn help(&self, help: &str) -> String {
        format!("{help}, {}.", self.extent)
    }
}

pub fn write(out: &mut Exposition, sums: &Sums) -> Result<()> {
    traffic(out, &ALL, &[(Labels::default(), &sums.all)])?;
    let all = sums.all.over_all_hosts();
    losses(out, &ALL, &[(Labels::default(), &all)])?;
    for (name, help, count) in [
        (
            "unproven_total",
            "Losses that were judged by their receiver's record",
            all.losses.unproven(),
        ),
        (
            "no_message_total",
            "Unrecovered datagrams that held no message",
            all.losses.with(Certainty::NoMessage),
        ),
        (
            "taken_back_total",
            "Verdicts of source_exit whose exit proved false",
            all.losses.taken_back,
        ),
    ] {
        out.counter(&ALL.name(name), &ALL.help(help), [(Labels::default(), count)])?;
    }
    losses(out, &HOST, &by_host(&Labels::default(), &sums.all).collect::<Vec<_>>())?;

    let sources: Vec<_> = sums
        .sources
        .iter()
        .map(|((source, group), sum)| (Labels::of("source", source).and("group", group), &sum.sum))
        .collect();
    out.gauge(
        "lbt_source_state",
        "1 for the state of the source's newest session, 0 for the other states.",
        sources.iter().zip(sums.sources.values()).flat_map(|((labels, _), source)| {
            SourceState::ALL.map(|state| {
                (labels.and("state", state.name()), f64::from(state == source.newest.state))
            })
        }),
    )?;
    traffic(out, &SOURCE, &sources)?;
    let receivers: Vec<_> = sources.iter().flat_map(|(labels, sum)| by_host(labels, sum)).collect();
    losses(out, &RECEIVER, &receivers)
}

pub fn write_groups(out: &mut Exposition, report: &Report) -> Result<()> {
    out.gauge(
        "lbt_peak_packets_per_second",
        "The rate in the busiest millisecond of the sliding window, by multicast group.",
        report.groups.iter().map(|group| {
            (Labels::of("group", group.group), group.recent_peak_packets_per_second as f64)
        }),
    )
}

fn by_host<'a>(labels: &Labels, sum: &'a Sum) -> impl Iterator<Item = (Labels, &'a HostSum)> {
    sum.hosts.iter().map(|(host, sum)| (labels.and("receiver", host), &**sum))
}

fn traffic(out: &mut Exposition, scope: &Scope, rows: &[(Labels, &Sum)]) -> Result<()> {
    out.counter(
        &scope.name("packets_total"),
        &scope.help("LBT-RM packets"),
        split(rows, "type", TYPES, |sum| sum.traffic.packets),
    )?;
    out.counter(
        &scope.name("bytes_total"),
        &scope.help("UDP payload of LBT-RM packets"),
        split(rows, "type", TYPES, |sum| sum.traffic.bytes),
    )?;
    out.counter(
        &scope.name("naks_total"),
        &scope.help("Sequence numbers in NAKs"),
        each(rows, |sum| sum.traffic.nak_entries),
    )?;
    out.counter(
        &scope.name("ncfs_total"),
        &scope.help("Sequence numbers in NCFs"),
        split(rows, "reason", NcfReason::ALL.map(NcfReason::name), |sum| sum.traffic.ncf_entries),
    )?;
    out.gauge(
        &scope.name("ncf_ratio"),
        &scope.help(
            "Sequence numbers in NCFs over those in NAKs in the sliding window (0 without NAKs)",
        ),
        each(rows, |sum| sum.recent.ncf_ratio().unwrap_or(0.0)),
    )?;
    out.histogram(
        &scope.name("recovery_seconds"),
        &scope.help("Time from when a gap could be noticed to the retransmission that repaired it"),
        each(rows, |sum| &sum.recovery),
    )
}

fn losses(out: &mut Exposition, scope: &Scope, rows: &[(Labels, &HostSum)]) -> Result<()> {
    out.counter(
        &scope.name("lost_total"),
        &scope.help("Datagrams that a receiver NAKed"),
        each(rows, |host| host.losses.lost),
    )?;
    out.counter(
        &scope.name("recovered_total"),
        &scope.help("Losses that a retransmission repaired"),
        each(rows, |host| host.losses.recovered),
    )?;
    out.counter(
        &scope.name("unrecovered_total"),
        &scope.help("Losses that were never repaired"),
        split(rows, "reason", LossReason::ALL.map(LossReason::name), |host| {
            // A counter never falls, so it keeps the verdicts that were taken back.
            let mut counts = host.losses.unrecovered_by_reason();
            counts[LossReason::SourceExit as usize] += host.losses.taken_back;
            counts
        }),
    )?;
    out.counter(
        &scope.name("uncertain_total"),
        &scope.help("Unrecovered losses that may have been repaired after all"),
        each(rows, |host| host.losses.uncertain() + host.losses.uncertain_taken_back),
    )?;
    out.gauge(
        &scope.name("pending_losses"),
        &scope.help("Losses whose outcome is still open"),
        each(rows, |host| host.pending as f64),
    )?;
    out.gauge(
        &scope.name("receiver_lag_packets"),
        &scope.help("The worst distance from a source's lead back to an unanswered loss"),
        each(rows, |host| host.worst_lag as f64),
    )
}

/// One sample for each row.
fn each<R: Copy, V>(
    rows: &[(Labels, R)],
    value: impl Fn(R) -> V,
) -> impl Iterator<Item = (Labels, V)> {
    rows.iter().map(move |(labels, row)| (labels.clone(), value(*row)))
}

/// One sample for each row and each value of a further label.
fn split<R: Copy, const N: usize>(
    rows: &[(Labels, R)],
    label: &'static str,
    values: [&'static str; N],
    counts: impl Fn(R) -> [u64; N],
) -> impl Iterator<Item = (Labels, u64)> {
    rows.iter().flat_map(move |(labels, row)| {
        values.map(|value| labels.and(label, value)).into_iter().zip(counts(*row))
    })
}
