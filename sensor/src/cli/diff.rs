//! `diff`: compare two capture points.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::console::{ProgressLine, print};
use super::timestamps::TimestampsFlag;
use crate::config::Config;
use crate::diff::{self, Options, SessionFilter, SideInput};
use crate::http_client::Access;

#[derive(clap::Args)]
pub struct Args {
    /// The capture point nearer the source: a capture file or a sensor's URL. `-` is standard input
    a: OsString,

    /// The capture point nearer the receiver: a capture file or a sensor's URL
    b: OsString,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    filter: SessionFilter,

    /// The sensor's config. Its limits apply to reading capture files
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    timestamps: TimestampsFlag,

    /// How long a packet, and a receiver's request to resend it (NAK), may take to reach a sensor
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = humantime::parse_duration)]
    settle: Duration,

    /// Continue from where the last run with this file stopped, and save the new position in it
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,

    /// A file that contains the sensors' token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// A file that contains B's token, if that differs from A's
    #[arg(long, value_name = "FILE")]
    token_file_b: Option<PathBuf>,

    /// Trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Refuse a URL that starts with `http://`
    #[arg(long)]
    require_tls: bool,
}

impl Args {
    fn input<'a>(&'a self, text: &'a OsStr, token: Option<&'a PathBuf>) -> Result<SideInput<'a>> {
        let bearer_token_file = token.or(self.token_file.as_ref()).map(PathBuf::as_path);
        let access = Access { ca_file: self.ca_file.as_deref(), bearer_token_file, basic: None };
        let input = SideInput::parse(text, access)?;
        if let SideInput::RemoteSensor(url, _) = &input
            && self.require_tls
        {
            ensure!(url.is_https(), "{url} is plain HTTP: --require-tls takes https");
        }
        Ok(input)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let inputs = [args.input(&args.a, None)?, args.input(&args.b, args.token_file_b.as_ref())?];
    let mut config = Config::load(args.config.as_deref())?;
    config.capture.timestamps = args.timestamps.kind.or(config.capture.timestamps);
    let progress = ProgressLine::new("{spinner} {wide_bar} {percent}%, {eta} left")?;
    let options = Options {
        config: &config,
        filter: &args.filter,
        settle: args.settle,
        checkpoint: args.checkpoint.as_deref(),
        progress: &|done, total| progress.show(done, total),
    };
    let (diff, checkpoint) = diff::compare(&inputs, &options)?;
    drop(progress);
    print(&diff, args.json, diff::render)?;
    checkpoint.map(|checkpoint| checkpoint.save()).transpose()?;
    Ok(ExitCode::from(u8::from(diff.differ)))
}
