//! A remedy: lines for a UM config file, in blocks that each say what they do.

use crate::profile::Profile;

/// One option and the value that it should have.
#[derive(Clone, Copy)]
pub struct Setting {
    scope: &'static str,
    name: &'static str,
    value: u64,
    /// Whether a value in the config is as good as this one.
    suffices: fn(&u64, &u64) -> bool,
}

pub const fn at_least(scope: &'static str, name: &'static str, value: u64) -> Setting {
    Setting { scope, name, value, suffices: u64::ge }
}

pub const fn at_most(scope: &'static str, name: &'static str, value: u64) -> Setting {
    Setting { scope, name, value, suffices: u64::le }
}

pub struct Remedy<'a> {
    profile: &'a Profile,
    lines: Vec<String>,
}

impl<'a> Remedy<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, lines: Vec::new() }
    }

    /// Something to look at, which no config line does.
    pub fn check(self, what: &str) -> Self {
        self.block("Check", what, &[])
    }

    /// With these settings the finding goes away.
    pub fn cure(self, why: &str, settings: &[Setting]) -> Self {
        self.block("Cure", why, settings)
    }

    /// A cure only if `is_sure`.
    pub fn cure_if(self, is_sure: bool, why: &str, settings: &[Setting]) -> Self {
        if is_sure { self.cure(why, settings) } else { self.may_help(why, settings) }
    }

    pub fn may_help(self, why: &str, settings: &[Setting]) -> Self {
        self.block("May help", why, settings)
    }

    /// These settings prevent no loss, but make UM tell of it.
    pub fn reports_only(self, why: &str, settings: &[Setting]) -> Self {
        self.block("Reports only", why, settings)
    }

    pub fn with_socket_buffer(self) -> Self {
        self.may_help(
            "a larger socket buffer absorbs bursts. Raise net.core.rmem_max to match.",
            &[at_least("context", "transport_lbtrm_receiver_socket_buffer", 128 << 20)],
        )
    }

    pub fn line(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// A block whose settings the config has already is left out.
    fn block(mut self, label: &str, comment: &str, settings: &[Setting]) -> Self {
        let is_in_force = |Setting { name, value, suffices, .. }: &Setting| {
            let values = self.profile.values(name);
            !values.is_empty() && values.iter().all(|set| suffices(set, value))
        };
        let missing: Vec<_> = settings.iter().filter(|setting| !is_in_force(setting)).collect();
        if settings.is_empty() || !missing.is_empty() {
            let comment = format!("{label}: {comment}");
            self.lines.extend(comment.lines().map(|line| format!("# {line}")));
            self.lines
                .extend(missing.iter().map(|it| format!("{} {} {}", it.scope, it.name, it.value)));
        }
        self
    }

    pub fn into_text(self) -> String {
        match self.lines.is_empty() {
            true => self
                .check("the UM config has the cure already. Do the applications load it?")
                .into_text(),
            false => self.lines.join("\n"),
        }
    }
}
