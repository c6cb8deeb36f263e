//! Plants with one cause of deafness, and healthy plants that look like them.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Programs;
use super::run::succeed;
use super::table::Count;

const CODES: [&str; 7] = [
    "unresolved_topic",
    "split_resolver",
    "advertised_no_data",
    "resolution_storm",
    "no_igmp_querier",
    "membership_lapsed",
    "mac_aliasing",
];

/// What the plant is, the finding that it must give, its length in seconds, its second source, its
/// second subscriber, and its queriers. The first source and the first subscriber are always well.
type Case = (&'static str, Option<&'static str>, u32, &'static str, &'static str, &'static str);

const WELL: &str = "topics = ['b.0.0'], groups = ['239.2.2.2']";
const QUERIER: &str = "{}";

#[rustfmt::skip]
pub const CASES: [Case; 27] = [
    ("a healthy plant", None, 400, "", WELL, QUERIER),
    ("a misspelt topic", Some("unresolved_topic"), 30, "", "topics = ['b.O.0']", QUERIER),
    ("a receiver that starts before its source", None, 40, "start = '20s'", WELL, QUERIER),
    ("a topic whose source has exited", None, 60, "send_for = '5s', linger = '1s'", WELL, QUERIER),
    ("a pattern with no match", None, 70, "", "prefixes = ['none.']", QUERIER),
    ("a receiver on another resolver", Some("split_resolver"), 30, "", "topics = ['b.0.0'], resolver = '224.9.10.12:12965'", QUERIER),
    ("a receiver on another resolver port", Some("split_resolver"), 30, "", "topics = ['b.0.0'], resolver = '224.9.10.11:12966'", QUERIER),
    ("two domains with one name", None, 30, "name = 'a', resolver = '224.9.10.12:12965'", "topics = ['a.0.0'], resolver = '224.9.10.12:12965'", QUERIER),
    ("two lbmrd", None, 30, "resolver = '10.0.0.1:15380'", "topics = ['b.0.0'], resolver = '10.0.0.2:15380'", QUERIER),
    ("a storm of queries", Some("resolution_storm"), 17, "", "topics = ['b.0.0'], count = 120, query_interval = '100ms'", QUERIER),
    ("the rush at a start", None, 17, "", "topics = ['b.0.0'], count = 250", QUERIER),
    ("a group that never arrives", Some("advertised_no_data"), 50, "pruned = {}", WELL, QUERIER),
    ("a group that is pruned later", Some("advertised_no_data"), 100, "pruned = { from = '10s' }", WELL, QUERIER),
    ("an idle source", None, 70, "send_for = '1s', tsni = {}", WELL, QUERIER),
    ("a pruned group that nobody joined", None, 50, "pruned = {}", "topics = ['b.0.0']", QUERIER),
    ("no querier", Some("no_igmp_querier"), 300, "", WELL, ""),
    ("a querier that stops", Some("no_igmp_querier"), 450, "", WELL, "{ during = { lasts = '130s' } }"),
    ("a capture too short to miss a querier", None, 240, "", WELL, ""),
    ("a mirror with reports and no queries", None, 600, "", WELL, "{ mirrored = false }"),
    ("a host that stops answering", Some("membership_lapsed"), 450, "", "topics = ['b.0.0'], groups = ['239.2.2.2'], query_for = '1h', ignore_queries = { from = '60s' }", QUERIER),
    ("a host that leaves", None, 450, "", "topics = ['b.0.0'], groups = ['239.2.2.2'], query_for = '1h', exit = '60s'", QUERIER),
    ("a host that is off", None, 450, "", "topics = ['b.0.0'], groups = ['239.2.2.2'], query_for = '1h', power_off = '60s'", QUERIER),
    ("members of version 2", None, 450, "", "topics = ['b.0.0'], groups = ['239.2.2.2'], query_for = '1h', count = 3, igmp_version = 2", QUERIER),
    ("two groups with one MAC address", Some("mac_aliasing"), 10, "first_group = '238.129.1.1'", "groups = ['238.129.1.1']", QUERIER),
    ("a group that switches flood", Some("mac_aliasing"), 10, "first_group = '239.128.0.5'", "", QUERIER),
    ("one group on two ports", None, 10, "first_group = '239.1.1.1', destination_port = 14401", "", QUERIER),
    ("aliased groups in two VLANs", None, 10, "first_group = '238.129.1.1', vlan = 7", "", QUERIER),
];

fn scenario(&(_, _, seconds, source, subscriber, queriers): &Case) -> Result<String> {
    let table = |keys: &str| toml::from_str::<toml::Table>(&format!("it = {{ {keys} }}"));
    let merged = |base: &str, keys: &str| -> Result<toml::Value> {
        let mut all = table(base)?["it"].clone().try_into::<toml::Table>()?;
        all.extend(table(keys)?["it"].clone().try_into::<toml::Table>()?);
        Ok(all.into())
    };
    let source = merged(
        "name = 'b', rate = 2, first_host = '10.1.2.10', first_group = '239.2.2.2'",
        source,
    )?;
    let subscriber = merged("first_host = '10.2.2.2'", subscriber)?;
    Ok(format!(
        "duration = '{seconds}s'\nreceivers = []\nqueriers = [{queriers}]\n\
         sources = [{{ name = 'a', rate = 2, first_group = '239.1.1.1' }}, {source}]\n\
         subscribers = [{{ topics = ['a.0.0'], groups = ['239.1.1.1'] }}, {subscriber}]\n"
    ))
}

/// The seeds take the cases in turn.
pub fn wrong_causes(programs: &Programs, seed: u64, folder: &Path) -> Result<Count> {
    Ok(Count::of([mistake(programs, seed, folder)?]))
}

pub fn mistake(programs: &Programs, seed: u64, folder: &Path) -> Result<Option<String>> {
    let case @ (what, expected, ..) = &CASES[seed as usize % CASES.len()];
    std::fs::write(folder.join("deafness.toml"), scenario(case)?)?;
    let run = |program, args: &str| {
        succeed(Command::new(program).current_dir(folder).args(args.split(' ')))
    };
    run(
        &programs.simulator,
        &format!("simulate --scenario-file deafness.toml --out deafness.pcap --seed {seed}"),
    )?;
    let report: Value =
        serde_json::from_slice(&run(&programs.sensor, "analyze --json deafness.pcap")?)?;
    let codes = report["findings"]
        .as_array()
        .context("no findings")?
        .iter()
        .filter_map(|it| it["code"].as_str());
    let found = BTreeSet::from_iter(codes.filter(|it| CODES.contains(it)));
    Ok((found != BTreeSet::from_iter(*expected)).then(|| format!("{what} gives {found:?}")))
}
