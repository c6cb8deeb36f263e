//! `diff`: compare two capture points.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::console::{Progress, print};
use crate::config::Config;
use crate::diff::{self, Filter, Input, Job};
use crate::http_client::Access;

#[derive(clap::Args)]
pub struct Args {
    /// The side nearer the source: a capture file (`-` is standard input), or a sensor's URL
    a: OsString,

    /// The side nearer the receiver, likewise
    b: OsString,

    /// Print JSON in place of text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    filter: Filter,

    /// The limits for reading files, in TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// How long a packet, and the NAK for it, may be on its way to a sensor
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = humantime::parse_duration)]
    settle: Duration,

    /// Go on from where the last comparison with this file stopped
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,

    /// A file with the sensors' bearer token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// The same for B, if it has another
    #[arg(long, value_name = "FILE")]
    token_file_b: Option<PathBuf>,

    /// Trust these certificates, in PEM form, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Refuse a URL with plain HTTP
    #[arg(long)]
    require_tls: bool,
}

impl Args {
    fn input<'a>(&'a self, text: &'a OsString, token: Option<&'a PathBuf>) -> Result<Input<'a>> {
        let bearer_token_file = token.or(self.token_file.as_ref()).map(PathBuf::as_path);
        let access = Access { ca_file: self.ca_file.as_deref(), bearer_token_file, basic: None };
        let input = Input::parse(text, access)?;
        if let Input::Sensor(url, _) = &input {
            ensure!(
                url.is_https() || !self.require_tls,
                "{url} is plain HTTP: --require-tls takes https"
            );
        }
        Ok(input)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let inputs = [args.input(&args.a, None)?, args.input(&args.b, args.token_file_b.as_ref())?];
    let config = Config::load(args.config.as_deref())?;
    let progress = Progress::new("{spinner} {wide_bar} {percent}%, {eta} left")?;
    let job = Job {
        config: &config,
        filter: &args.filter,
        settle: args.settle,
        checkpoint: args.checkpoint.as_deref(),
        progress: &|done, total| progress.show(done, total),
    };
    let (diff, checkpoint) = diff::compare(&inputs, &job)?;
    drop(progress);
    print(&diff, args.json, diff::render)?;
    checkpoint.map(|checkpoint| checkpoint.save()).transpose()?;
    Ok(ExitCode::from(u8::from(diff.differ)))
}
