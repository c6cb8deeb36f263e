//! The flat form: `scope option value` on each line.

use anyhow::{Result, bail, ensure};

use super::{PREFIX, Settings, UmConfig, UmOption};

const SCOPES: [&str; 7] =
    ["context", "event_queue", "hfx", "receiver", "source", "wildcard_receiver", "xsp"];

pub fn parse(text: &str) -> Result<UmConfig> {
    let mut config = UmConfig::default();
    let mut settings = Settings::new();
    let (mut options, mut strays) = (0, 0);
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default();
        // Text from a web page brings spaces of other kinds, one of them without width.
        let is_space = |c: char| c.is_whitespace() || c == '\u{200b}';
        let words: Vec<&str> = line.split(is_space).filter(|word| !word.is_empty()).collect();
        match words[..] {
            [] => {}
            [scope, name, ref value @ ..] if is_scope(scope) && is_name(name) => {
                options += 1;
                if let Some(option) = UmOption::named(name)
                    && config.in_scope(number, option, scope)
                {
                    settings.insert(option.key, option.read(number, &value.join(" "))?);
                }
            }
            _ => {
                if let Some(UmOption { scope, key, default, .. }) = mentioned(line) {
                    bail!(
                        "line {number}: not `scope option value`; write it like `{scope} \
                         {PREFIX}{key} {default}`, or put # before it"
                    );
                }
                strays += 1;
                config.warn(format!("line {number}: not `scope option value`, and so left out"));
            }
        }
    }
    ensure!(
        options > 0 && options >= strays,
        "this is no UM config: give a file with lines like `receiver \
         {PREFIX}nak_backoff_interval 200`, or XML with the root <um-configuration>"
    );
    config.give("source", &settings);
    config.give("receiver", &settings);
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
    line.split(|c| !is_name_char(c)).find_map(UmOption::named)
}
