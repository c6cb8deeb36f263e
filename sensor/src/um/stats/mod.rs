//! Adds UM's own counters, from an lbmmon log, to the report.

pub mod log;
mod pairing;
mod text;

use std::collections::BTreeMap;
use std::fs::File;
use std::net::SocketAddrV4;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sensor_core::report::um::{Application, UmView};
use sensor_core::report::{Report, SourceName};

use self::log::StatsRecord;
pub use self::text::render;
use crate::text_file::CONVERT_UTF_16;
use crate::um::Role;

/// The most records kept. There is one for each pair of a session and an application.
const MAX_RECORDS: usize = 1 << 17;

/// An lbmmon log. It is opened before the capture is read, so that a wrong name fails at once. It
/// is read after the capture, so that only the capture's sessions take memory.
pub struct MonitorLog {
    path: PathBuf,
    file: File,
}

impl MonitorLog {
    pub fn open(path: &Path) -> Result<MonitorLog> {
        let file = File::open(path).with_context(|| cannot_read(path))?;
        Ok(MonitorLog { path: path.to_owned(), file })
    }

    /// Fills in `um` for each session that the log knows. Gives a warning if one is due.
    pub fn attach(self, report: &mut Report) -> Result<Option<String>> {
        let key = |source: SourceName| (source.endpoint, source.id);
        let indexes: BTreeMap<(SocketAddrV4, u32), usize> =
            report.sessions.iter().map(|session| key(session.source)).zip(0..).collect();
        let mut latest: BTreeMap<(usize, Role, Application), StatsRecord> = BTreeMap::new();
        let (mut other_source, mut full) = (None, false);
        let is_log = log::read(self.file, |source, record| {
            let Some(&index) = indexes.get(&key(source)) else {
                return other_source = Some(source);
            };
            let slot = (index, record.role, record.application.clone());
            match latest.get(&slot) {
                // A record with fewer counters than the one before was cut off.
                Some(earlier) if earlier.counters.len() > record.counters.len() => {}
                None if latest.len() >= MAX_RECORDS => full = true,
                _ => drop(latest.insert(slot, record)),
            }
        })
        .with_context(|| cannot_read(&self.path))?;
        let path = self.path.display();
        ensure!(
            is_log,
            "{path}: this is no lbmmon log: give lbmmon's output as text, with lines like \
             `Source statistics received from …`. {CONVERT_UTF_16}"
        );

        let mut views: BTreeMap<usize, UmView> = BTreeMap::new();
        for (&(index, role, _), record) in &latest {
            let view = views.entry(index).or_default();
            match role {
                Role::Source => view.publisher = Some(record.publisher()),
                Role::Receiver => view.subscribers.push(record.subscriber()),
            }
        }
        pairing::find_receivers(&mut views, &report.sessions);
        for (index, view) in views {
            Arc::make_mut(&mut report.sessions[index]).um = Some(Box::new(view));
        }
        Ok(match (latest.is_empty(), other_source) {
            (true, Some(source)) => Some(format!(
                "{path} matches no session in the capture: it is about others, such as {source}. \
                 Session ids change at each start, so take a log of the same run"
            )),
            (true, None) => Some(format!("{path} matches no session: it has no LBT-RM statistics")),
            _ => full.then(|| format!("{path}: only {MAX_RECORDS} records were kept")),
        })
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read the lbmmon log {}", path.display())
}
