//! Freezes a recording for each alert that fires, and keeps its link on the alert.

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};

use sensor_core::diagnosis::alerts::{Alert, Labels};
use tracing::warn;

use super::{Recorder, Refusal};

const ANNOTATION: &str = "recording";

/// The rules write an alert's annotations anew at each evaluation.
pub struct Links {
    links: BTreeMap<Labels, String>,
    last_refusal: Option<Discriminant<Refusal>>,
}

impl Links {
    /// `firing` are the alerts from before a restart.
    pub fn new(firing: &[Alert]) -> Links {
        let link = |it: &Alert| Some((it.labels.clone(), it.annotations.get(ANNOTATION)?.clone()));
        Links { links: firing.iter().filter_map(link).collect(), last_refusal: None }
    }

    /// `changes` have just fired or resolved, and `all` are those that are listed. `base` is the
    /// URL at which others reach the sensor, or empty.
    pub fn follow(
        &mut self,
        recorder: &Recorder,
        base: &str,
        changes: &mut [Alert],
        all: &mut [Alert],
    ) {
        for alert in changes {
            if alert.ends_at.is_none() {
                self.links.remove(&alert.labels);
                if let Some(url) = self.freeze(recorder, &alert.labels) {
                    self.links.insert(alert.labels.clone(), format!("{base}{url}"));
                }
            }
            self.annotate(alert);
        }
        all.iter_mut().for_each(|alert| self.annotate(alert));
        if self.links.len() > all.len() {
            *self = Links { last_refusal: self.last_refusal, ..Links::new(all) };
        }
    }

    fn freeze(&mut self, recorder: &Recorder, labels: &Labels) -> Option<String> {
        if labels.severity < recorder.config.min_severity {
            return None;
        }
        let subject = labels.source.map(|it| format!(" {it}"));
        let subject = subject.or(labels.receiver.map(|it| format!(" {it}"))).unwrap_or_default();
        let cause = format!("{}{subject}", labels.name.name());
        let frozen = recorder.freeze(&cause);
        let refusal = frozen.as_ref().err();
        let last = std::mem::replace(&mut self.last_refusal, refusal.map(discriminant));
        if let Some(refusal @ (Refusal::TooOften { .. } | Refusal::DiskBusy)) = refusal
            && last != self.last_refusal
        {
            warn!("no recording of {cause}: {refusal}");
        }
        frozen.ok().map(|recording| recording.url)
    }

    fn annotate(&self, alert: &mut Alert) {
        if let Some(link) = self.links.get(&alert.labels) {
            alert.annotations.insert(ANNOTATION.to_owned(), link.clone());
        }
    }
}
