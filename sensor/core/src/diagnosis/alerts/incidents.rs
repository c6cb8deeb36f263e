//! Groups alerts into incidents, so that one cause pages once.
//!
//! Each alert offers its links. A new alert joins the incident that offers one of its links.
//! Otherwise it opens an incident.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::AlertName;
use super::cause::AlertKey;
use super::links::{Link, Links};
use crate::report::Severity;
use crate::time::{Span, Time, WallTime};

struct Offer {
    incident: String,
    span: Span<WallTime>,
    /// When the alert that offers it would resolve.
    until: Time,
}

/// The incidents that have a firing alert.
#[derive(Default)]
pub struct Incidents {
    /// Each incident's firing alerts, by severity and then by the order in which they fired.
    members: BTreeMap<String, BTreeMap<(Severity, u64), AlertKey>>,
    /// By the link, and the severity of the alert that offers it.
    offers: BTreeMap<(Link, Severity), Offer>,
}

impl Incidents {
    /// The key of the incident that a new alert belongs to.
    pub fn find(&self, name: AlertName, severity: Severity, links: &Links) -> String {
        let offered = links.joins.iter().flat_map(|(link, span)| {
            let offers = self
                .offers
                .range((link.clone(), Severity::Info)..=(link.clone(), Severity::Critical));
            offers.map(move |((link, offered_by), offer)| (link, *span, *offered_by, offer))
        });
        let related = offered.filter_map(|(link, span, offered_by, offer)| {
            let worst = self.severity(&offer.incident)?;
            // Only an alert that is at least as severe can stand for this one. So a warning never
            // ties two pages together.
            let is_related = match link.reach() {
                Some(reach) => offered_by >= severity && span.gap_to(offer.span) <= reach,
                None => offered_by >= severity || worst < severity,
            };
            is_related.then_some((&offer.incident, worst))
        });
        let gravest = related.min_by_key(|&(_, worst)| Reverse(worst));
        gravest.map(|(incident, _)| incident.clone()).unwrap_or_else(|| {
            // Separate outages are separate incidents, even in one subnet and one minute.
            let is_taken = |key: &String| {
                name == AlertName::SourcesUnreachable && self.severity(key).is_some()
            };
            let numbered = (2..).map(|number| format!("{}-{number}", links.key));
            [links.key.clone()]
                .into_iter()
                .chain(numbered)
                .find(|key| !is_taken(key))
                .unwrap_or_default()
        })
    }

    pub fn offer(&mut self, incident: &str, severity: Severity, links: Links, until: Time) {
        for (link, span) in links.offers {
            self.offers
                .insert((link, severity), Offer { incident: incident.to_owned(), span, until });
        }
    }

    /// `place` is the alert's severity and its number.
    pub fn add(&mut self, incident: &str, place: (Severity, u64), key: AlertKey) {
        self.members.entry(incident.to_owned()).or_default().insert(place, key);
    }

    pub fn remove(&mut self, incident: &str, place: (Severity, u64)) {
        let Some(members) = self.members.get_mut(incident) else { return };
        members.remove(&place);
        if members.is_empty() {
            self.members.remove(incident);
        }
    }

    /// Forgets the links of alerts that have ended.
    pub fn prune(&mut self, now: Time) {
        self.offers
            .retain(|_, offer| offer.until >= now && self.members.contains_key(&offer.incident));
    }

    /// The latest of the incident's most severe alerts, with its severity and number.
    pub fn worst(&self, incident: &str) -> Option<(&(Severity, u64), &AlertKey)> {
        self.members.get(incident)?.last_key_value()
    }

    pub fn severity(&self, incident: &str) -> Option<Severity> {
        self.worst(incident).map(|((severity, _), _)| *severity)
    }
}
