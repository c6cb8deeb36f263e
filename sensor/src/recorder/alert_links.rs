//! Triggers a recording for each alert that fires, and puts its URL in the alert's annotations.

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};

use sensor_core::diagnosis::alerts::{Alert, Labels};
use sensor_core::time::WallTime;
use tracing::warn;

use super::{Recorder, TriggerError};

const ANNOTATION: &str = "recording";

/// Two firings with the same labels each have their own recording.
type Firing = (Labels, WallTime);

fn firing_of(alert: &Alert) -> Firing {
    (alert.labels.clone(), alert.starts_at)
}

/// Remembers each alert's URL, because the rules replace the annotations at each evaluation.
pub struct AlertLinks {
    links: BTreeMap<Firing, String>,
    last_error: Option<Discriminant<TriggerError>>,
}

impl AlertLinks {
    /// `firing` are the alerts from before a restart.
    pub fn new(firing: &[Alert]) -> AlertLinks {
        let link = |it: &Alert| Some((firing_of(it), it.annotations.get(ANNOTATION)?.clone()));
        AlertLinks { links: firing.iter().filter_map(link).collect(), last_error: None }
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
            if alert.ends_at.is_none()
                && !self.links.contains_key(&firing_of(alert))
                && let Some(url) = self.trigger(recorder, &alert.labels)
            {
                self.links.insert(firing_of(alert), format!("{base}{url}"));
            }
            self.annotate(alert);
        }
        all.iter_mut().for_each(|alert| self.annotate(alert));
        if self.links.len() > all.len() {
            *self = AlertLinks { last_error: self.last_error, ..AlertLinks::new(all) };
        }
    }

    fn trigger(&mut self, recorder: &Recorder, labels: &Labels) -> Option<String> {
        if labels.severity < recorder.config.min_severity {
            return None;
        }
        let subject = labels.source.map(|it| format!(" {it}"));
        let subject = subject.or(labels.receiver.map(|it| format!(" {it}"))).unwrap_or_default();
        let cause = format!("{}{subject}", labels.name.name());
        let triggered = recorder.trigger(&cause);
        let error = triggered.as_ref().err();
        let last = std::mem::replace(&mut self.last_error, error.map(discriminant));
        if let Some(error @ (TriggerError::TooOften { .. } | TriggerError::DiskBusy)) = error
            && last != self.last_error
        {
            warn!("no recording of {cause}: {error}");
        }
        triggered.ok().map(|recording| recording.url)
    }

    fn annotate(&self, alert: &mut Alert) {
        if let Some(link) = self.links.get(&firing_of(alert)) {
            alert.annotations.insert(ANNOTATION.to_owned(), link.clone());
        }
    }
}
