//! The metrics of the traffic. Each is written for several scopes, under a prefix for each, so that
//! `sum()` over one name never counts anything twice.

use sensor_core::report::{Certainty, LossReason, NcfReason, RECOVERY_BUCKETS, SourceState};
use sensor_ebpf::Kind;

use super::exposition::{Exposition, Labels, Samples, unlabelled};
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
    fn name_and_help(&self, name: &str, help: &str) -> (String, String) {
        (format!("{}_{name}", self.prefix), format!("{help}, {}.", self.extent))
    }
}

pub fn write(out: &mut Exposition, sums: &Sums) {
    traffic(out, &ALL, &unlabelled(&sums.all));
    let all = sums.all.over_all_hosts();
    losses(out, &ALL, &unlabelled(&all));
    let mut total = |name, help, count| {
        let (name, help) = ALL.name_and_help(name, help);
        out.counter(&name, &help, unlabelled(count));
    };
    let (unproven, no_message) = (all.losses.unproven(), all.losses.with(Certainty::NoMessage));
    total("unproven_total", "Losses judged by how often their receiver misses a repair", unproven);
    total("no_message_total", "Unrecovered datagrams that held no message", no_message);
    let taken_back = all.losses.taken_back;
    total("taken_back_total", "Verdicts of source_exit whose exit proved false", taken_back);
    losses(out, &HOST, &by_host(&Labels::default(), &sums.all).collect::<Vec<_>>());

    let labels = |(source, group)| Labels::of("source", source).and("group", group);
    let sources = Vec::from_iter(sums.sources.iter().map(|(&key, (_, sum))| (labels(key), sum)));
    out.gauge(
        "lbt_source_state",
        "1 for the state of the source's newest session, 0 for the other states.",
        sources.iter().zip(sums.sources.values()).flat_map(|((labels, _), &(newest, _))| {
            SourceState::ALL
                .map(|state| (labels.and("state", state.name()), f64::from(state == newest)))
        }),
    );
    traffic(out, &SOURCE, &sources);
    let receivers: Vec<_> = sources.iter().flat_map(|(labels, sum)| by_host(labels, sum)).collect();
    losses(out, &RECEIVER, &receivers)
}

fn by_host<'a>(labels: &Labels, sum: &'a Sum) -> impl Iterator<Item = (Labels, &'a HostSum)> {
    sum.hosts.iter().map(|(host, sum)| (labels.and("receiver", host), &**sum))
}

fn traffic(out: &mut Exposition, scope: &Scope, rows: &[(Labels, &Sum)]) {
    let (name, help) = scope.name_and_help("packets_total", "LBT-RM packets");
    out.counter(&name, &help, split(rows, "type", TYPES, |sum| sum.traffic.packets));
    let (name, help) = scope.name_and_help("bytes_total", "UDP payload of LBT-RM packets");
    out.counter(&name, &help, split(rows, "type", TYPES, |sum| sum.traffic.bytes));
    let (name, help) = scope.name_and_help("naks_total", "Sequence numbers in NAKs");
    out.counter(&name, &help, each(rows, |sum| sum.traffic.nak_entries));
    let (name, help) = scope.name_and_help("ncfs_total", "Sequence numbers in NCFs");
    let reasons = NcfReason::ALL.map(NcfReason::name);
    out.counter(&name, &help, split(rows, "reason", reasons, |sum| sum.traffic.ncf_entries));
    let (name, help) = scope.name_and_help(
        "ncf_ratio",
        "Sequence numbers in NCFs over those in NAKs in the sliding window (0 without NAKs)",
    );
    out.gauge(&name, &help, each(rows, |sum| sum.recent.ncf_ratio().unwrap_or(0.0)));
    let (name, help) = scope.name_and_help(
        "recovery_seconds",
        "Time from when a gap could be noticed to the retransmission that repaired it",
    );
    out.histogram(&name, &help, each(rows, |sum| &sum.recovery))
}

fn losses(out: &mut Exposition, scope: &Scope, rows: &[(Labels, &HostSum)]) {
    let (name, help) = scope.name_and_help("lost_total", "Datagrams that a receiver NAKed");
    out.counter(&name, &help, each(rows, |host| host.losses.lost));
    let (name, help) =
        scope.name_and_help("recovered_total", "Losses that a retransmission repaired");
    out.counter(&name, &help, each(rows, |host| host.losses.recovered));
    let (name, help) = scope.name_and_help("unrecovered_total", "Losses that were never repaired");
    let reasons = LossReason::ALL.map(LossReason::name);
    out.counter(&name, &help, split(rows, "reason", reasons, unrecovered_ever));
    let (name, help) = scope.name_and_help(
        "uncertain_total",
        "Unrecovered losses that may have been repaired after all",
    );
    let uncertain = |host: &HostSum| host.losses.uncertain() + host.losses.uncertain_taken_back;
    out.counter(&name, &help, each(rows, uncertain));
    let (name, help) = scope.name_and_help("pending_losses", "Losses whose outcome is still open");
    out.gauge(&name, &help, each(rows, |host| host.pending as f64));
    let (name, help) = scope.name_and_help(
        "receiver_lag_packets",
        "The worst distance from a source's lead back to an unanswered loss",
    );
    out.gauge(&name, &help, each(rows, |host| host.worst_lag as f64))
}

/// By reason. A counter must never fall, so this includes the verdicts that were taken back.
fn unrecovered_ever(host: &HostSum) -> [u64; LossReason::ALL.len()] {
    let mut counts = host.losses.unrecovered_by_reason();
    counts[LossReason::SourceExit as usize] += host.losses.taken_back;
    counts
}

/// One sample for each row.
fn each<R: Copy, V>(rows: &[(Labels, R)], value: impl Fn(R) -> V) -> impl Samples<V> {
    rows.iter().map(move |(labels, row)| (labels.clone(), value(*row)))
}

/// One sample for each row and each value of a further label.
fn split<R: Copy, const N: usize>(
    rows: &[(Labels, R)],
    label: &'static str,
    values: [&'static str; N],
    counts: impl Fn(R) -> [u64; N],
) -> impl Samples<u64> {
    rows.iter().flat_map(move |(labels, row)| {
        values.map(|value| labels.and(label, value)).into_iter().zip(counts(*row))
    })
}
