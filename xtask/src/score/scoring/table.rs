//! The rows of the score, their limits, and how they are printed.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

/// One plant's part of a row.
#[derive(Default)]
pub struct Count {
    cases: u64,
    wrong: u64,
    first_mistake: Option<String>,
}

impl Count {
    /// Each case is None if the sensor was right, or says what was wrong.
    pub fn of(cases: impl IntoIterator<Item = Option<String>>) -> Self {
        let mut count = Self::default();
        for mistake in cases {
            count.cases += 1;
            count.wrong += u64::from(mistake.is_some());
            count.first_mistake = count.first_mistake.or(mistake);
        }
        count
    }
}

#[derive(Clone, Copy)]
enum Limit {
    Cases(u64),
    Percent(f64),
}

impl Limit {
    fn allows(self, wrong: u64, cases: u64) -> bool {
        match self {
            Self::Cases(most) => wrong <= most,
            Self::Percent(most) => 100.0 * wrong as f64 <= most * cases as f64,
        }
    }
}

impl Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cases(0) => write!(out, "0"),
            Self::Cases(most) => write!(out, "≤ {most}"),
            Self::Percent(most) => write!(out, "≤ {most}%"),
        }
    }
}

/// Each row's title, the limit that it must meet, and the limit that it aims for.
#[rustfmt::skip]
const ROWS: [(&str, Limit, Limit); 6] = [
    ("Receivers that never got something that they NAKed, with no warning or page", Limit::Percent(1.0), Limit::Cases(0)),
    ("Plants with no permanent loss and no outage, with a critical alert or finding", Limit::Cases(1), Limit::Cases(0)),
    ("NAKed losses with the wrong outcome, where the mirror is sound", Limit::Percent(0.5), Limit::Percent(0.05)),
    ("Plants where config lines that are given as a cure, applied in the simulator, leave their finding or break a rule of UM's", Limit::Cases(0), Limit::Cases(0)),
    ("Verdicts that change when the same incident comes after a day of other trouble", Limit::Cases(0), Limit::Cases(0)),
    ("Plants with a cause of deafness, or a healthy look-alike, whose findings are wrong", Limit::Cases(0), Limit::Cases(0)),
];

/// The counts of each seed.
#[derive(Default)]
pub struct Score(BTreeMap<u64, [Count; ROWS.len()]>);

impl Score {
    pub fn add(&mut self, seed: u64, counts: [Count; ROWS.len()]) {
        self.0.insert(seed, counts);
    }

    /// The wrong cases of a row, and all its cases.
    fn total(&self, row: usize) -> (u64, u64) {
        let counts = || self.0.values().map(|counts| &counts[row]);
        (counts().map(|it| it.wrong).sum(), counts().map(|it| it.cases).sum())
    }

    /// Whether every row is within the limit that it must meet.
    pub fn holds(&self) -> bool {
        ROWS.iter().enumerate().all(|(row, (_, must, _))| {
            let (wrong, cases) = self.total(row);
            must.allows(wrong, cases)
        })
    }
}

impl Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for row in 0..ROWS.len() {
            for (seed, counts) in &self.0 {
                if let Count { cases, wrong, first_mistake: Some(mistake) } = &counts[row] {
                    writeln!(out, "row {}, seed {seed}: {wrong} of {cases}: {mistake}", row + 1)?;
                }
            }
        }
        writeln!(out, "\n| Over {} plants | Score | Must | Aim | Met |", self.0.len())?;
        writeln!(out, "|---|---|---|---|---|")?;
        for (row, (title, must, aim)) in ROWS.into_iter().enumerate() {
            let (wrong, cases) = self.total(row);
            let percent = 100.0 * wrong as f64 / cases.max(1) as f64;
            let met = match (must.allows(wrong, cases), aim.allows(wrong, cases)) {
                _ if cases == 0 => "no cases",
                (false, _) => "neither",
                (true, false) => "Must",
                (true, true) => "both",
            };
            writeln!(
                out,
                "| {title} | {wrong} of {cases} ({percent:.2}%) | {must} | {aim} | {met} |"
            )?;
        }
        Ok(())
    }
}
