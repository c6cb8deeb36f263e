//! Runs the packaged service under systemd, and checks it against the simulator's ground truth.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::guest::Guest;
use crate::package::{Format, Packager};
use crate::tool::output;

/// The rate is low, so that the sensor keeps up on an emulated CPU.
const SCENARIO: [&str; 3] = ["--scenario=lossy", "--duration=5s", "--rate=100"];

const SESSION_COUNTS: [&str; 8] = [
    "/data/originals",
    "/data/retransmissions",
    "/data/unseen",
    "/session_messages",
    "/naks/packets",
    "/naks/sequence_numbers",
    "/ncfs/packets",
    "/ncfs/sequence_numbers",
];

pub fn check(guest: &Guest<'_>, workspace: &Path, binary: Option<&Path>) -> Result<()> {
    let job = guest.job_folder();
    let read = |name| anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(job.join(name))?)?);
    Format::Deb.require_tools()?;
    let packager = Packager::new(workspace, binary)?;
    packager.build(Format::Deb, job)?;
    let files = ["--out=mirror.pcap", "--truth=truth.json"];
    output(
        Command::new(&packager.binary).current_dir(job).arg("simulate").args(SCENARIO).args(files),
    )?;
    let truth = read("truth.json")?;

    guest.run(&["xtask/vm/service.sh".into(), truth["frames"].to_string().into()])?;

    let losses = compare(&read("report.json")?, &truth)?;
    let kernel = fs::read_to_string(job.join("kernel"))?;
    println!("{} frames and {losses} losses, as simulated, on {}", truth["frames"], kernel.trim());
    Ok(())
}

/// Returns the number of losses. Their outcomes are not compared, since emulation changes timing.
fn compare(report: &Value, truth: &Value) -> Result<u64> {
    same("frames", &report["capture"]["frames"], &truth["frames"])?;
    let (found, sessions) = (list(&report["sessions"]), list(&truth["sessions"]));
    same("sessions", &found.len().into(), &sessions.len().into())?;
    let mut losses = 0;
    for session in sessions {
        let source = &session["source"];
        let found = found.iter().find(|it| it["source"] == *source);
        let found = found.with_context(|| format!("{source} is not in the report"))?;
        for count in SESSION_COUNTS {
            let [found, expected] = [found, session].map(|it| it.pointer(count).context(count));
            same(&format!("{count} of {source}"), found?, expected?)?;
        }
        for receiver in list(&session["receivers"]) {
            let address = &receiver["address"];
            let found = list(&found["receivers"]).iter().find(|it| it["address"] == *address);
            let lost = found.map_or(0.into(), |it| it["lost"].clone());
            same(&format!("losses of {address}"), &lost, &receiver["lost"])?;
            losses += lost.as_u64().unwrap_or_default();
        }
    }
    ensure!(losses > 0, "the scenario has no loss to compare");
    Ok(losses)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn same(what: &str, found: &Value, expected: &Value) -> Result<()> {
    ensure!(found == expected, "{what}: the sensor counted {found}, and the truth is {expected}");
    Ok(())
}
