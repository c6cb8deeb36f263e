//! `inventory`: a draft of an inventory, from capture files or a running sensor.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use sensor_core::engine::Engine;
use serde::Deserialize;

use super::console::print;
use super::read_captures::read_in_steps;
use crate::config::Config;
use crate::http_client::Access;
use crate::inventory::draft::{Draft, SeenSession};
use crate::plain_text::visible;
use crate::secret_url::Url;
use crate::sensor_client::SensorClient;

/// A session with 1,000 topics is about 100 kB of JSON.
const PAGE_SESSIONS: usize = 500;
/// Far more than a sensor can hold.
const MAX_SESSIONS: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Capture files, or the URLs of running sensors. `-` is standard input
    #[arg(value_name = "FILE|URL", required = true)]
    inputs: Vec<OsString>,

    /// Leave out what has a name already, in the sensor's inventory or in that of --config
    #[arg(long)]
    unnamed: bool,

    /// The sensor's config. Its filters, limits and inventory apply to capture files
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// A file that contains the sensors' token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let (mut draft, mut files) = (Draft::default(), Vec::new());
    for input in &args.inputs {
        match input.to_str().filter(|text| text.contains("://")) {
            Some(url) => ask_sensor(&url.parse()?, &args, &mut draft)?,
            None => files.push(PathBuf::from(input)),
        }
    }
    if !files.is_empty() {
        read_files(&files, &args, &mut draft)?;
    }
    ensure!(!draft.is_empty(), "no LBT-RM session was found, so there is nothing to draft");
    print(&draft.to_toml(args.unnamed), false, String::clone)
}

fn read_files(files: &[PathBuf], args: &Args, draft: &mut Draft) -> Result<()> {
    let mut config = Config::load(args.config.as_deref())?;
    // Without its inventory, --unnamed would leave nothing out.
    if args.unnamed {
        let file = config.inventory.file.as_deref();
        ensure!(file.is_some(), "--unnamed needs an inventory: give a --config that names one");
        config.apply_inventory(&crate::inventory::load(file)?.into());
    }
    let mut engine = Engine::keeping_ended(&config.core());
    read_in_steps(files, &config, &mut engine, |_| Ok(()))?;
    engine.finish();
    let report = engine.snapshot();
    for warning in report.capture.warnings.iter().filter(|_| !report.sessions.is_empty()) {
        eprintln!("warning: {}", visible(&warning.message, &[]));
    }
    report.sessions.iter().for_each(|session| draft.add(session.as_ref().into()));
    Ok(())
}

fn ask_sensor(url: &Url, args: &Args, draft: &mut Draft) -> Result<()> {
    #[derive(Deserialize)]
    struct Page {
        sessions: Vec<SeenSession>,
        total: usize,
    }

    let ca_file = args.ca_file.as_deref().filter(|_| url.is_https());
    let access = Access { ca_file, bearer_token_file: args.token_file.as_deref(), basic: None };
    let sensor = SensorClient::new(url, "sessions", access)?;
    let mut offset = 0;
    while offset < MAX_SESSIONS {
        let Page { sessions, total } =
            sensor.get(&format!("?limit={PAGE_SESSIONS}&offset={offset}"))?;
        offset += sessions.len();
        let is_last = sessions.is_empty() || offset >= total;
        sessions.into_iter().for_each(|session| draft.add(session));
        if is_last {
            return Ok(());
        }
    }
    bail!("{url} lists more sessions than a sensor can hold: check the URL")
}
