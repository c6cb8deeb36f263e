//! The TOML parser's errors in one line. They name the key and never its value, which may be a
//! secret.

pub fn one_line(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let span = error.span().unwrap_or_default();
    let before = text.get(..span.start).unwrap_or_default();
    let line = before.matches('\n').count() + 1;
    let cause = cause(error.message(), text.get(span).unwrap_or_default());
    let cause = cause.trim().replace('\n', "; ").replace(char::is_control, " ");
    let hint = match paste_hint(text, line) {
        Some(hint) => hint,
        _ if cause.contains("must be quoted") => r#"; write text and durations like "200ms""#,
        _ => "",
    };
    match key(before) {
        Some(key) => anyhow::anyhow!("line {line}: {key}: {cause}{hint}"),
        None => anyhow::anyhow!("line {line}: {cause}{hint}"),
    }
}

/// The fix for what a web page or a word processor left on a line.
pub fn paste_hint(text: &str, line: usize) -> Option<&'static str> {
    let unplain = |c: char| !c.is_ascii() && (c.is_whitespace() || "“”‘’".contains(c));
    match text.lines().nth(line - 1)? {
        line if line.contains(unplain) => Some("; retype the line with plain quotes and spaces"),
        line if line.starts_with("```") => Some("; remove the Markdown fence"),
        _ => None,
    }
}

/// The key whose value begins where `before` ends.
fn key(before: &str) -> Option<&str> {
    let (key, _) = before.rsplit('\n').next()?.split_once('=')?;
    let key = key.trim();
    let plain = key.chars().all(|c| c.is_ascii_lowercase() || "_.".contains(c));
    (plain && !key.is_empty()).then_some(key)
}

fn cause(message: &str, value: &str) -> String {
    if message.starts_with("unknown field") {
        return message.to_owned();
    }
    let quotes_value = ["invalid type", "invalid value", "unknown variant"];
    match message.rsplit_once(", expected ") {
        Some((_, "a duration")) => {
            r#"expected a duration in quotes and with a unit, such as "200ms" or "10s""#.to_owned()
        }
        Some((found, expected)) if quotes_value.iter().any(|start| found.starts_with(start)) => {
            format!("expected {}", in_plain_words(expected))
        }
        // A section's own parser may have quoted the value. One this short is no secret, and may
        // well be part of a word.
        _ => match value.trim_matches(['"', '\'']) {
            value if value.len() > 3 => message.replace(value, "…"),
            _ => message.to_owned(),
        },
    }
}

fn in_plain_words(expected: &str) -> &str {
    match expected {
        "u8" => "a whole number from 0 to 255, without quotes",
        "u16" => "a whole number from 0 to 65535, without quotes",
        "u32" => "a whole number from 0 to 4294967295, without quotes",
        "u64" | "usize" => "a whole number, not negative and without quotes",
        "f64" => "a number, without quotes",
        "a boolean" => "true or false, without quotes",
        "a sequence" => "a list in square brackets",
        _ if expected.starts_with("struct ") => "a section, with its name in square brackets",
        _ => expected,
    }
}
