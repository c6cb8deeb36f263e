//! The flat form: `scope option value` on each line.

use anyhow::{Result, ensure};

use super::UmConfig;
use super::options::{OptionValues, UmOption};

const SCOPES: [&str; 7] =
    ["context", "event_queue", "hfx", "receiver", "source", "wildcard_receiver", "xsp"];

pub fn parse(text: &str) -> Result<UmConfig> {
    let mut config = UmConfig::default();
    let mut settings = OptionValues::new();
    let (mut options, mut bad_lines) = (0, 0);
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default();
        // Text from a web page brings spaces of other kinds, one of them without width.
        let is_space = |c: char| c.is_whitespace() || c == '\u{200b}';
        let words: Vec<&str> = line.split(is_space).filter(|word| !word.is_empty()).collect();
        let at = format_args!("line {number}");
        match words[..] {
            [] => {}
            [scope, name, ref value @ ..] if is_scope(scope) && is_name(name) => {
                options += 1;
                if let Some(option) = UmOption::named(name) {
                    config.warnings.set(at, (scope, option, &value.join(" ")), &mut settings)?;
                }
            }
            _ => {
                bad_lines += 1;
                if let Some(option @ UmOption { scope, name, .. }) = mentioned(line) {
                    let text = format!(
                        "not `scope option value`; write it like `{scope} {name} {}`, or put # \
                         before it",
                        option.example()
                    );
                    config.warnings.mistake(at, option, text)?;
                } else {
                    config.warnings.add(at, "not `scope option value`, and so left out");
                }
            }
        }
    }
    ensure!(
        options > 0 && options >= bad_lines,
        "this is no UM config: give a file with lines like `receiver \
         transport_lbtrm_nak_backoff_interval 200`, or XML with the root <um-configuration>"
    );
    config.applications.add_unrestricted(None, &settings);
    Ok(config)
}

fn is_scope(word: &str) -> bool {
    SCOPES.iter().any(|scope| word.eq_ignore_ascii_case(scope))
}

fn is_name(word: &str) -> bool {
    word.chars().all(is_name_char)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn mentioned(line: &str) -> Option<&'static UmOption> {
    let options = line.split(|c| !is_name_char(c)).filter_map(UmOption::named);
    options.min_by_key(|option| !option.is_strict)
}
