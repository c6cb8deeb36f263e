//! One row for each loss, safe to open in a spreadsheet.

use std::io::{self, Write};
use std::sync::Arc;

use sensor_core::inventory::{Inventory, Subject};
use sensor_core::report::{LossOutcome, LossRecord, Names};

use crate::plain_text::visible;

const COLUMNS: [&str; 16] = [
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
    "source_names",
    "source_labels",
    "receiver_names",
    "receiver_labels",
];

pub struct LossWriter<W: Write> {
    rows: csv::Writer<W>,
    inventory: Arc<Inventory>,
}

impl<W: Write> LossWriter<W> {
    pub fn new(out: W, inventory: Arc<Inventory>) -> io::Result<Self> {
        let mut rows = csv::Writer::from_writer(out);
        rows.write_record(COLUMNS)?;
        Ok(LossWriter { rows, inventory })
    }

    pub fn add(&mut self, loss: &LossRecord) -> io::Result<()> {
        let (outcome, reason, uncertain) = match loss.outcome {
            LossOutcome::Recovered => ("recovered", "", false),
            LossOutcome::Unrecovered { reason, uncertain } => {
                ("unrecovered", reason.name(), uncertain)
            }
            LossOutcome::Pending => ("pending", "", false),
        };
        let topics = loss.topics.iter().map(String::as_str).collect();
        let source = Subject::session(loss.source.endpoint, loss.source.group, topics);
        let [source_names, source_labels] = self.inventory_cells(&source);
        let [host_names, host_labels] = self.inventory_cells(&Subject::host(*loss.receiver.ip()));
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
            source_names,
            source_labels,
            host_names,
            host_labels,
        ];
        Ok(self.rows.write_record(row)?)
    }

    /// The names, and the labels.
    fn inventory_cells(&self, subject: &Subject) -> [String; 2] {
        let found = Names::of(subject, &self.inventory);
        let labels = found.label_pairs().collect();
        [found.names, labels].map(|words| escape_formulas(&words.join("|")))
    }

    pub fn finish(self) -> io::Result<W> {
        self.rows.into_inner().map_err(|error| error.into_error())
    }
}

/// Puts an apostrophe before whatever could start a formula: at the start of the text, or after a
/// semicolon. Some spreadsheets start a new cell at each semicolon, even inside quotes.
pub fn escape_formulas(text: &str) -> String {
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
