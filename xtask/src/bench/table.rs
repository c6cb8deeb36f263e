//! Benchmark results, their targets, and the Markdown table that shows them.

use std::fmt;

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    fn is_met_by(self, figure: f64) -> bool {
        match self {
            Target::AtMost(most) => figure <= most,
            Target::AtLeast(least) => figure >= least,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::AtMost(most) => write!(out, "≤ {most}"),
            Target::AtLeast(least) => write!(out, "≥ {least}"),
        }
    }
}

#[derive(Default)]
pub struct Row {
    what: String,
    /// The medians of the sensor and of its peer.
    sides: [String; 2],
    /// One figure for each round.
    figures: Vec<f64>,
    unit: &'static str,
    must: Option<Target>,
    aim: Option<Target>,
    /// Why the figure cannot be compared with its target.
    caveat: Option<&'static str>,
}

impl Row {
    pub fn alone(what: &str, unit: &'static str, figures: &[f64]) -> Row {
        Row { what: what.to_owned(), unit, figures: figures.to_vec(), ..Row::default() }
    }

    /// The sensor's figure over its peer's, round by round.
    pub fn ratio(what: &str, unit: &str, sensor: &[f64], peer: &[f64]) -> Row {
        let ratios: Vec<_> = sensor.iter().zip(peer).map(|(sensor, peer)| sensor / peer).collect();
        let sides = [sensor, peer].map(|side| format!("{}{unit}", rounded(median(side))));
        // A difference of two times may be negative, and would then meet any upper bound.
        let caveat = sensor.iter().chain(peer).any(|&it| it <= 0.0).then_some("lost in noise");
        Row { sides, caveat, ..Row::alone(what, "×", &ratios) }
    }

    pub fn inverted(self) -> Row {
        Row { figures: self.figures.iter().map(|figure| figure.recip()).collect(), ..self }
    }

    pub fn must(self, target: Target) -> Row {
        Row { must: Some(target), ..self }
    }

    pub fn aim(self, target: Target) -> Row {
        Row { aim: Some(target), ..self }
    }

    pub fn not_comparable(self, caveat: Option<&'static str>) -> Row {
        Row { caveat: self.caveat.or(caveat), ..self }
    }

    fn verdict(&self) -> &str {
        let meets = |target: Option<Target>| Some(target?.is_met_by(median(&self.figures)));
        self.caveat.unwrap_or(match (meets(self.must), meets(self.aim)) {
            (Some(false), _) => "**no**",
            (_, Some(true)) => "aim met",
            (Some(true), _) => "yes",
            (None, Some(false)) => "aim missed",
            (None, None) => "",
        })
    }
}

pub fn print(rows: &[Row]) {
    println!("| Measured | Sensor | Against | Median | Spread | Must reach | Aim | Holds |");
    println!("|---|---|---|---|---|---|---|---|");
    for row in rows {
        let Row { what, sides: [sensor, peer], figures, unit, .. } = row;
        let middle = rounded(median(figures));
        let [least, most] =
            [f64::min, f64::max].map(|pick| rounded(figures.iter().copied().fold(f64::NAN, pick)));
        let spread = if figures.len() > 1 { format!("{least} to {most}") } else { String::new() };
        let [must, aim] = [row.must, row.aim]
            .map(|target| target.map(|target| format!("{target}{unit}")).unwrap_or_default());
        let verdict = row.verdict();
        println!(
            "| {what} | {sensor} | {peer} | {middle}{unit} | {spread} | {must} | {aim} | {verdict} |"
        );
    }
}

pub fn median(figures: &[f64]) -> f64 {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

fn rounded(figure: f64) -> String {
    let decimals = match figure.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{figure:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::Target::{AtLeast, AtMost};
    use super::*;

    #[test]
    fn the_verdict_follows_the_median_of_each_rounds_ratio() {
        let row = || Row::ratio("", "", &[1.0, 30.0, 8.0], &[1.0, 10.0, 4.0]);
        assert_eq!(row().must(AtMost(1.9)).verdict(), "**no**");
        assert_eq!(row().must(AtMost(2.0)).aim(AtMost(1.9)).verdict(), "yes");
        assert_eq!(row().inverted().must(AtLeast(0.4)).aim(AtLeast(0.5)).verdict(), "aim met");
        assert_eq!(median(&[4.0, 1.0, 2.0, 9.0]), 3.0);
    }
}
