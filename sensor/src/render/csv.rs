//! One row for each loss, safe to open in a spreadsheet.

use std::io::{self, Write};

use sensor_core::report::{LossOutcome, LossRecord};

use crate::plain_text::visible;

const COLUMNS: [&str; 12] = [
    "source",
    "receiver",
    "sqn",
    "topics",
    "outcome",
    "reason",
    "uncertain",
    "first_nak",
    "first_nak_frame",
    "naks",
    "met_ncf",
    "recovery_seconds",
];

pub struct LossWriter<W: Write>(csv::Writer<W>);

impl<W: Write> LossWriter<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(COLUMNS)?;
        Ok(LossWriter(writer))
    }

    pub fn add(&mut self, loss: &LossRecord) -> io::Result<()> {
        let (outcome, reason, uncertain) = match loss.outcome {
            LossOutcome::Recovered => ("recovered", "", false),
            LossOutcome::Unrecovered { reason, uncertain } => {
                ("unrecovered", reason.name(), uncertain)
            }
            LossOutcome::Pending => ("pending", "", false),
        };
        let row: [String; COLUMNS.len()] = [
            loss.source.to_string(),
            loss.receiver.to_string(),
            loss.sqn.to_string(),
            escape_formulas(&loss.topics.join("|")),
            outcome.to_owned(),
            reason.to_owned(),
            uncertain.to_string(),
            loss.first_nak.to_string(),
            loss.frame.map(|frame| frame.to_string()).unwrap_or_default(),
            loss.naks.to_string(),
            loss.met_ncf.to_string(),
            loss.latency.map(|it| format!("{:.6}", it.as_secs_f64())).unwrap_or_default(),
        ];
        Ok(self.0.write_record(row)?)
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.into_inner().map_err(|error| error.into_error())
    }
}

/// Puts an apostrophe before whatever could start a formula: at the start of the text, or after a
/// semicolon. Some spreadsheets start a new cell at each semicolon, even inside quotes.
fn escape_formulas(text: &str) -> String {
    let mut safe = String::new();
    let mut cell_may_begin = true;
    for c in visible(text, &[]).chars() {
        if cell_may_begin && "=+-@＝＋－＠".contains(c) {
            safe.push('\'');
        }
        cell_may_begin = c == ';' || cell_may_begin && (c == '"' || c.is_whitespace());
        safe.push(c);
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::escape_formulas;

    #[test]
    fn no_cell_starts_a_formula() {
        for (name, cell) in [
            ("prices.eu-west=1", "prices.eu-west=1"),
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", " '@SUM(A1)"),
            ("a;\"-1", "a;\"'-1"),
            ("\t+1\r\n=2", "\\t+1\\r\\n=2"),
        ] {
            assert_eq!(escape_formulas(name), cell);
        }
    }
}
