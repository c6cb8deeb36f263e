//! A history in memory, for capture files.

use anyhow::Result;
use sensor_core::config::CoreConfig;
use sensor_core::engine::Setup;
use sensor_core::past::Records;
use sensor_core::report::{Event, EventKind, Report};

use super::Past;
use crate::config::{Config, HistoryConfig};
use crate::history::History;

pub struct FileHistory {
    history: History,
    limits: HistoryConfig,
}

impl FileHistory {
    /// Also changes `setup`, so that the engine gives what [`Self::add`] needs.
    pub fn new(config: &Config, setup: &mut Setup) -> Result<Self> {
        (setup.keeps_events, setup.keeps_past) = (true, true);
        let limits = HistoryConfig {
            max_memory_bytes: config.history.max_bytes,
            ..HistoryConfig::default()
        };
        Ok(Self { history: History::in_memory()?, limits })
    }

    /// Of the events, it keeps those that name a topic.
    pub fn add(&self, events: &[Event], past: &Records) -> Result<()> {
        let names = || events.iter().filter(|event| event.kind == EventKind::NewTopic);
        if names().next().is_some() || !past.is_empty() {
            self.history.write(&self.limits, |records| {
                names().try_for_each(|name| records.event(name)).and_then(|()| records.past(past))
            })?;
        }
        Ok(())
    }

    /// `report` is the last, with its findings.
    pub fn past<'a>(&self, report: &'a Report, config: &CoreConfig) -> Result<Past<'a>> {
        self.history.write(&self.limits, |records| records.deafness(report, &config.inventory))?;
        Ok(Past {
            findings: Some(&report.findings),
            ..Past::new(self.history.reader(), config, None)?
        })
    }
}
