//! The pages of a history that the first release wrote.

use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Event, Session};
use serde_json::{Value, json};

use super::PageLinks;
use super::alert::AlertPage;
use crate::history::{History, HistoryReader, RecordFilter, Table};

const HISTORY: &[u8] = include_bytes!("../../../../tests/fixtures/history-first-release.sqlite");

fn first_release() -> (tempfile::TempDir, HistoryReader) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("history.sqlite"), HISTORY).unwrap();
    let reader = History::open(folder.path()).unwrap().reader();
    (folder, reader)
}

/// `decoded` may have more fields than `stored`.
fn assert_keeps(decoded: &Value, stored: &Value) {
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| assert_keeps(&decoded[name], it))
        }
        Value::Array(items) => (0..).zip(items).for_each(|(n, it)| assert_keeps(&decoded[n], it)),
        _ => assert_eq!(decoded, stored),
    }
}

#[test]
fn every_stored_record_decodes_whole_without_repair() {
    let (_folder, history) = first_release();
    for table in [Table::Events, Table::Alerts, Table::Sessions] {
        let records = history
            .page(table, &RecordFilter { limit: 100, ..RecordFilter::default() })
            .unwrap()
            .records;
        assert!(!records.is_empty());
        for stored in records.into_iter().map(|it| it.document) {
            let decoded = match table {
                Table::Events => json!(serde_json::from_value::<Event>(stored.clone()).unwrap()),
                Table::Alerts => json!(serde_json::from_value::<Alert>(stored.clone()).unwrap()),
                Table::Sessions => {
                    json!(serde_json::from_value::<Session>(stored.clone()).unwrap())
                }
            };
            assert_keeps(&decoded, &stored);
        }
    }
}

#[test]
fn a_stored_alert_shows_its_figures() {
    let (_folder, history) = first_release();
    let (alert, evidence) = history.alert(1).unwrap().unwrap();
    let page = AlertPage { alert, id: None, evidence: Ok(evidence.unwrap()), others: Vec::new() };
    let views = page.views(&mut PageLinks::default());
    let html: String = views.into_iter().map(|view| view.body.0).collect();
    for part in [
        "4 datagrams lost for good",
        "43 resent · 0 unseen",
        "6 of 78 NAKs",
        "p90 904 ms",
        "between 14:30:01.990 UTC and 14:30:02.108 UTC",
        ">92</b> of prices.0.0",
        "96 ms to 215 ms",
        "peak 250 at",
        "From gap to repair, 37 samples.",
        "rect class=\"hatched\" x=",
        "Sequence number 108<",
    ] {
        assert!(html.contains(part), "{part}");
    }
}
