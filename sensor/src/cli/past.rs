//! `why` and `summary`: questions about the past, to capture files or to a running sensor.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sensor_core::diagnosis::diagnose;
use sensor_core::engine::{Plant, Setup};
use serde::de::DeserializeOwned;

use super::console::print;
use super::output_file::{OutputFile, cannot_write, is_stdio};
use super::read_captures::{ConfigFlags, read_in_steps};
use crate::diff::SideInput;
use crate::http_client::Access;
use crate::past::summary::{Question, Summary};
use crate::past::{FileHistory, Past};
use crate::plain_text::visible;
use crate::render::{self, pages, text};
use crate::sensor_client::SensorClient;
use crate::shards::{self, ShardThreads};
use crate::when::When;

#[derive(clap::Args)]
struct Inputs {
    /// Capture files, or the URL of one running sensor. `-` is standard input
    #[arg(value_name = "FILE|URL", required = true)]
    inputs: Vec<OsString>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    config: ConfigFlags,

    /// A file that contains the sensor's token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct WhyArgs {
    /// The topic's name, or its index if no advertisement was captured
    #[arg(long, value_name = "NAME")]
    topic: String,

    /// The moment, such as 14:32:07, "2026-01-05 14:32" or -2h, in the plant's time zone
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    at: When,

    #[command(flatten)]
    inputs: Inputs,
}

#[derive(clap::Args)]
pub struct SummaryArgs {
    #[command(flatten)]
    question: Question,

    /// Write one HTML file that needs no network. `-` is standard output
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,

    /// Write a CSV file with the totals and the rows of --by. `-` is standard output
    #[arg(long, value_name = "OUT")]
    csv: Option<PathBuf>,

    #[command(flatten)]
    inputs: Inputs,
}

pub fn why(WhyArgs { topic, at, inputs }: WhyArgs) -> Result<()> {
    let query = [("topic", Some(topic.clone())), ("at", Some(at.text.clone()))];
    let why = inputs.ask("stalls", &query, |past| past.why(&topic, &at))?;
    print(&why, inputs.json, text::past::why)
}

pub fn summary(SummaryArgs { question, html, csv, inputs }: SummaryArgs) -> Result<ExitCode> {
    let to_stdout = [&html, &csv].into_iter().flatten().filter(|it| is_stdio(it)).count();
    ensure!(
        to_stdout + usize::from(inputs.json) <= 1,
        "only one of --json, --html and --csv can go to standard output"
    );
    ensure!(html.is_none() || html != csv, "give --html and --csv different names");
    // These come first, so that a bad file name fails at once.
    let create = |path: PathBuf| OutputFile::create(&path).map(|out| (path, out));
    let (html, csv) = (html.map(create).transpose()?, csv.map(create).transpose()?);

    let duration = |it| humantime::format_duration(it).to_string();
    let query = [
        ("since", question.since.as_ref().map(|it| it.text.clone())),
        ("until", question.until.as_ref().map(|it| it.text.clone())),
        ("by", question.by.clone()),
        ("compare", question.compare.map(duration)),
        ("max_p99", question.max_p99.map(duration)),
        ("max_unrecovered", question.max_unrecovered.map(|it| it.to_string())),
    ];
    let summary: Summary = inputs
        .ask("summary", &query, |past| past.summary(&question, past.minutes_of(&question)?))?;
    if let Some((path, mut out)) = csv {
        render::summary::write_csv(&summary, &mut out)
            .and_then(|()| out.finish())
            .with_context(|| cannot_write(&path))?;
    }
    if let Some((path, mut out)) = html {
        let page = pages::summary::render(&summary, summary.read_as.clone());
        out.write_all(page.as_bytes())
            .and_then(|()| out.finish())
            .with_context(|| cannot_write(&path))?;
    }
    if to_stdout == 0 {
        print(&summary, inputs.json, text::past::summary)?;
    }
    Ok(ExitCode::from(u8::from(summary.objective.is_some_and(|it| !it.met))))
}

impl Inputs {
    /// Asks the sensor's `route`, or reads the files and calls `of_files`.
    fn ask<T: DeserializeOwned>(
        &self,
        route: &'static str,
        query: &[(&str, Option<String>)],
        of_files: impl FnOnce(&Past) -> Result<T>,
    ) -> Result<T> {
        let (ca_file, bearer_token_file) = (self.ca_file.as_deref(), self.token_file.as_deref());
        let mut files = Vec::new();
        for input in &self.inputs {
            match SideInput::parse(input, Access { ca_file, bearer_token_file, basic: None })? {
                SideInput::File(path) => files.push(Path::to_owned(path)),
                SideInput::RemoteSensor(..) if self.inputs.len() > 1 => {
                    bail!("give capture files, or the URL of one sensor")
                }
                SideInput::RemoteSensor(url, access) => {
                    let pair = |(name, value): &(_, Option<String>)| {
                        Some(format!(
                            "{name}={}",
                            utf8_percent_encode(value.as_ref()?, NON_ALPHANUMERIC)
                        ))
                    };
                    let query = Vec::from_iter(query.iter().filter_map(pair)).join("&");
                    return SensorClient::new(&url, route, access)?.get(&format!("?{query}"));
                }
            }
        }
        self.read(&files, of_files)
    }

    fn read<T>(&self, files: &[PathBuf], ask: impl FnOnce(&Past) -> Result<T>) -> Result<T> {
        let config = self.config.load()?;
        let (core, threads) =
            (config.core(), config.engine.threads().unwrap_or_else(shards::default_count));
        let mut setup = Setup::for_files(&core);
        let history = FileHistory::new(&config, &mut setup)?;
        let store = |plant: &mut Plant| history.add(&plant.take_events(), &plant.take_past());
        let mut engine = ShardThreads::engine(&setup, threads)?;
        read_in_steps(files, &config, &mut engine, |engine| store(&mut engine.plant))?;
        engine.finish();
        store(&mut engine.plant)?;
        let mut report = engine.snapshot();
        for warning in &report.capture.warnings {
            eprintln!("warning: {}", visible(&warning.message, &[]));
        }
        diagnose(&mut report, &core);
        ask(&history.past(&report, &core)?)
    }
}
