//! The score's fourth row: applying a finding's remedy to the plant must clear the finding.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::outputs::{Analysis, Finding, Truth};
use super::plant::{Millis, Plant};
use super::run::{Programs, Run};
use super::table::Count;
use super::um_config::UmConfig;

const CURE: &str = "# Cure:";
const NO_CURE: [&str; 3] = ["# May help:", "# Reports only:", "# Check:"];
const LINGER: &str = "keep the publisher running for ";

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cure {
    config: UmConfig,
    linger: Option<Millis>,
}

pub fn failed_remedies(
    programs: &Programs,
    plant: &Plant,
    truth: &Truth,
    analysis: &Analysis,
    folder: &Path,
) -> Result<Count> {
    let (mut mistakes, mut has_advice) = (Vec::new(), false);
    let mut cures: BTreeMap<Cure, Vec<&Finding>> = BTreeMap::new();
    for finding in &analysis.report.findings {
        has_advice |= finding.remedy.lines().any(|line| !line.starts_with('#'));
        match safe_cure(&finding.remedy, &plant.config) {
            Ok(cure) if cure == Cure::default() => {}
            Ok(cure) => cures.entry(cure).or_default().push(finding),
            Err(error) => mistakes.push(format!("the remedy of {}: {error:#}", finding.code)),
        }
    }
    has_advice |= !cures.is_empty();
    for (nth, (cure, findings)) in cures.into_iter().enumerate() {
        let cured = Plant {
            config: plant.config.with(&cure.config),
            linger: plant.linger.map(|before| cure.linger.unwrap_or(before)),
            ..plant.clone()
        };
        let name = format!("cure-{}", nth + 1);
        let run = Run::simulate(programs, &cured, &folder.join(&name))?;
        let (new_truth, remaining) = (run.truth()?, run.analyze()?.report.findings);
        let stays = |old: &&Finding| {
            let source = truth.source_of(old);
            remaining.iter().any(|new| new.code == old.code && new_truth.source_of(new) == source)
        };
        let staying = findings.into_iter().find(stays);
        mistakes.extend(staying.map(|it| format!("{} stays after {name}", it.code)));
    }
    Ok(Count::of(has_advice.then(|| (!mistakes.is_empty()).then(|| mistakes.join("; ")))))
}

/// The part of a remedy that claims to cure. An error if the remedy as a whole is not safe to paste.
fn safe_cure(remedy: &str, config: &UmConfig) -> Result<Cure> {
    let (mut all, mut cure) = (UmConfig::default(), Cure::default());
    // Lines before the first heading, such as `# Cure:` or `# Check:`, count as part of the cure.
    let mut cures = true;
    for line in remedy.lines().filter(|line| !line.trim().is_empty()) {
        cures = line.starts_with(CURE) || cures && !NO_CURE.iter().any(|it| line.starts_with(it));
        if !line.starts_with('#') {
            all.set_line(line)?;
            if cures {
                cure.config.set_line(line)?;
            }
        } else if let Some((_, rest)) = line.to_lowercase().split_once(LINGER).filter(|_| cures) {
            let span = rest.split(" after").next().unwrap_or(rest).replace([' ', ','], "");
            let span = humantime::parse_duration(&span).with_context(|| format!("{line:?}"))?;
            cure.linger = Some(span.as_millis().try_into()?);
        }
    }
    if let Some(rule) = config.rule_broken_by(&all)? {
        bail!("it breaks the rule {rule}");
    }
    if let Some(option) = cure.config.unknown_option() {
        bail!("the score does not know the effect of {option}");
    }
    Ok(cure)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_marked_cures_are_applied_and_all_lines_keep_the_rules() {
        let read = |remedy: &str| super::safe_cure(remedy, &Default::default());
        let cure = read(
            "# Cure: keep the publisher running for 4.3 s after its last send.\n\
             # More words.\n\
             receiver transport_lbtrm_send_naks 1\n\
             # Reports only: the loss.\n\
             receiver delivery_control_loss_check_interval 2500\n\
             receiver use_otr 1",
        )
        .unwrap();
        assert_eq!(cure.linger, Some(4300));
        assert_eq!(cure.config.to_string(), "receiver transport_lbtrm_send_naks 1\n");

        for (remedy, cause) in [
            ("# Cure: this.\nreceiver use_otr 1", "does not know"),
            ("receiver use_otr 1", "does not know"),
            ("# Check: this.\nreceiver delivery_control_loss_check_interval 2501", "4 x loss"),
            ("# May help: this.\nsource transport_lbtrm_ignore_interval 101", "backoff / 2"),
            ("receiver transport_lbtrm_activity_timeout 29999", "3 x SM"),
            ("receiver transport_lbtrm_nak_generation_interval 399", "2 x backoff"),
            ("context transport_lbtrm_multicast_address_low 239.1.1.1", "low <= high"),
        ] {
            let error = read(remedy).err().expect(remedy).to_string();
            assert!(error.contains(cause), "{remedy}: {error}");
        }
    }
}
