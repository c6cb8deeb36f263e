//! Parses TOML, and words each error as one line that says where the mistake is and how to fix it.

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use toml_parser::lexer::TokenKind;

/// The parser takes about 1 KiB for a table that is written in two bytes, and about 100 bytes for
/// any other token. So the size of a file is no bound on its memory.
const MAX_TABLES: usize = 200_000;
const MAX_TOKENS: usize = 2_000_000;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    parse_with(text, |error| match error.message().rsplit_once(", expected ") {
        Some((found, expected)) => format!("{found}, expected {}", in_plain_words(expected)),
        None => error.message().to_owned(),
    })
}

/// For a file that may hold passwords. An error names the key, and never shows its value.
pub fn parse_with_secrets<T: DeserializeOwned>(text: &str) -> Result<T> {
    parse_with(text, |error| {
        let span = error.span().unwrap_or_default();
        let key = key(text.get(..span.start).unwrap_or_default()).map(|key| format!("{key}: "));
        key.unwrap_or_default()
            + &without_value(error.message(), text.get(span).unwrap_or_default())
    })
}

pub fn line_number(text: &str, offset: usize) -> usize {
    text.get(..offset).unwrap_or_default().matches('\n').count() + 1
}

fn parse_with<T: DeserializeOwned>(
    text: &str,
    describe: impl Fn(&toml::de::Error) -> String,
) -> Result<T> {
    check_size(text)?;
    // Bytes in another encoding are harmless in a comment, but would change a password or a path.
    const UNDECODED: char = char::REPLACEMENT_CHARACTER;
    if text.contains(UNDECODED)
        && format!("{:?}", text.parse::<toml::Table>().ok()).contains(UNDECODED)
    {
        let in_value = |line: &str| line.contains(UNDECODED) && !line.trim().starts_with('#');
        let line = text.lines().position(in_value).unwrap_or_default() + 1;
        bail!("line {line}: a value is not in UTF-8; save the file as UTF-8");
    }
    toml::from_str(text).map_err(|error| {
        let line = line_number(text, error.span().unwrap_or_default().start);
        let cause = describe(&error).trim().replace('\n', "; ").replace(char::is_control, " ");
        anyhow!("line {line}: {cause}{}", hint(text.lines().nth(line - 1).unwrap_or(""), &cause))
    })
}

fn check_size(text: &str) -> Result<()> {
    let mut tables = 0;
    for (token, tokens) in toml_parser::Source::new(text).lex().zip(1..) {
        use TokenKind::{Dot, LeftCurlyBracket, LeftSquareBracket};
        tables += usize::from(matches!(token.kind(), Dot | LeftCurlyBracket | LeftSquareBracket));
        let line = || line_number(text, token.span().start());
        ensure!(
            tables <= MAX_TABLES,
            "line {}: the file is over the limit of {MAX_TABLES} tables and lists",
            line()
        );
        ensure!(
            tokens <= MAX_TOKENS,
            "line {}: the file is over the limit of {MAX_TOKENS} keys, values and separators",
            line()
        );
    }
    Ok(())
}

/// The fix for a common mistake, such as the curly quotes of text pasted from a web page.
fn hint(line: &str, cause: &str) -> &'static str {
    let is_typographic = |c: char| !c.is_ascii() && (c.is_whitespace() || "“”‘’".contains(c));
    match line {
        _ if line.contains(is_typographic) => "; retype the line with plain quotes and spaces",
        _ if line.starts_with("```") => "; remove the Markdown fence",
        _ if cause.contains("must be quoted") => r#"; write text and durations like "200ms""#,
        _ => "",
    }
}

/// The key on the last line of `before`, which is the text up to the error.
fn key(before: &str) -> Option<&str> {
    let (key, _) = before.rsplit('\n').next()?.split_once('=')?;
    let key = key.trim();
    let plain = key.chars().all(|c| c.is_ascii_lowercase() || "_.".contains(c));
    (plain && !key.is_empty()).then_some(key)
}

fn without_value(message: &str, value: &str) -> String {
    if message.starts_with("unknown field") {
        return message.to_owned();
    }
    let quotes_value = ["invalid type", "invalid value", "unknown variant"];
    match message.rsplit_once(", expected ") {
        Some((_, expected @ "a duration")) => format!("expected {}", in_plain_words(expected)),
        Some((found, expected)) if quotes_value.iter().any(|start| found.starts_with(start)) => {
            format!("expected {}", in_plain_words(expected))
        }
        // Our own parsers may quote the value. A value of up to three bytes is left in, because it
        // is no secret and could match part of a word.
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
        "a duration" => r#"a duration in quotes and with a unit, such as "200ms" or "10s""#,
        "a sequence" => "a list in square brackets",
        _ if expected.starts_with("struct ") => "a section, with its name in square brackets",
        _ => expected,
    }
}
