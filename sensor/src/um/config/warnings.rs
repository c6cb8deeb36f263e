//! Warnings about lines of a UM config that have no effect or cannot be read.

use std::fmt::Display;

use anyhow::{Result, bail};

use super::options::{OptionValues, UmOption};
use crate::plain_text::printable;

const MAX_WARNINGS: usize = 10;

#[derive(Debug, Default)]
pub struct Warnings(pub Vec<String>);

impl Warnings {
    pub fn add(&mut self, at: impl Display, text: impl Display) {
        let warning = format!("{at}: {text}");
        if self.0.len() < MAX_WARNINGS && !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }

    /// An error for a strict option, and a warning for any other.
    pub fn mistake(
        &mut self,
        at: impl Display,
        option: &UmOption,
        text: impl Display,
    ) -> Result<()> {
        if option.is_strict {
            bail!("{at}: {text}");
        }
        self.add(at, format_args!("{text}. The option is left out"));
        Ok(())
    }

    /// Puts the option in `settings`, or says why it is left out.
    pub fn set(
        &mut self,
        at: impl Display,
        (scope, option, value): (&str, &UmOption, &str),
        settings: &mut OptionValues,
    ) -> Result<()> {
        let scope = scope.trim();
        // A hot failover receiver across contexts has its own options with these names.
        if scope.eq_ignore_ascii_case("hfx") && option.name.starts_with("delivery_control_") {
            return Ok(());
        }
        if !scope.replace('-', "_").eq_ignore_ascii_case(option.scope) {
            let (name, given, right) = (option.name, printable(scope), option.scope);
            let text = format!("{name} has no effect in the scope `{given}`, and is left out");
            self.add(at, format_args!("{text}; its scope is `{right}`"));
            return Ok(());
        }
        match option.read(value) {
            Ok(value) => _ = settings.insert(option.name, value),
            Err(error) => self.mistake(at, option, error)?,
        }
        Ok(())
    }
}
