//! `--timestamps`, which every command that reads frames takes.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use sensor_core::report::StampKind;

#[derive(clap::Args)]
pub struct TimestampsFlag {
    /// Take each frame's time from the switch's timestamp, not from the host's clock [default:
    /// capture.timestamps]
    #[arg(long = "timestamps", value_name = "KIND", value_parser = kind())]
    pub kind: Option<StampKind>,
}

fn kind() -> impl TypedValueParser<Value = StampKind> {
    let named = |name: String| StampKind::ALL.into_iter().find(|it| it.name() == name).ok_or(name);
    PossibleValuesParser::new(StampKind::ALL.map(StampKind::name)).try_map(named)
}
