//! The topic names and patterns of an XML config, and which of them match a topic.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;
use regex::bytes::{RegexSet, RegexSetBuilder};

use crate::text_file::SizeLimit;

/// These limit the different patterns as text. Parsing one takes hundreds of times its length.
const MAX_PATTERNS: usize = 10_000;
const MAX_TEXT_BYTES: usize = 512 << 10;
/// These limit the patterns once they are compiled.
const MAX_PATTERN_BYTES: usize = 1 << 20;
const MAX_TOTAL_BYTES: usize = 64 << 20;

/// The index of a name or a pattern in [`TopicMatchers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Matcher {
    Name(usize),
    Pattern(usize),
}

#[derive(Debug, Default)]
pub struct TopicMatchers {
    names: IndexSet<String>,
    patterns: IndexSet<String>,
    invalid: HashSet<String>,
    /// The length of `patterns` and `invalid` together.
    text_bytes: usize,
    compiled: RegexSet,
}

impl TopicMatchers {
    pub fn add_name(&mut self, name: &str) -> Matcher {
        Matcher::Name(self.names.insert_full(name.to_owned()).0)
    }

    /// None if the pattern does not compile.
    pub fn add_pattern(&mut self, pattern: &str) -> Result<Option<Matcher>> {
        if !self.patterns.contains(pattern) && !self.invalid.contains(pattern) {
            self.text_bytes += pattern.len();
            ensure!(
                self.patterns.len() + self.invalid.len() < MAX_PATTERNS
                    && self.text_bytes <= MAX_TEXT_BYTES,
                "the topic patterns are over the limit of {MAX_PATTERNS}, or of {} together",
                SizeLimit(MAX_TEXT_BYTES)
            );
            match compile([pattern], MAX_PATTERN_BYTES) {
                Ok(_) => self.patterns.insert(pattern.to_owned()),
                Err(_) => self.invalid.insert(pattern.to_owned()),
            };
        }
        Ok(self.patterns.get_index_of(pattern).map(Matcher::Pattern))
    }

    /// Call this after the last pattern is added.
    pub fn compile(&mut self) -> Result<()> {
        self.compiled = compile(self.patterns.iter().map(String::as_str), MAX_TOTAL_BYTES)
            .context("the topic patterns are too large together")?;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    pub fn matching(&self, topic: &str) -> Vec<Matcher> {
        let patterns = self.compiled.matches(topic.as_bytes()).into_iter().map(Matcher::Pattern);
        self.names.get_index_of(topic).map(Matcher::Name).into_iter().chain(patterns).collect()
    }
}

/// UM's PCRE matches bytes, not Unicode characters.
fn compile<'a>(
    patterns: impl IntoIterator<Item = &'a str>,
    max_bytes: usize,
) -> Result<RegexSet, regex::Error> {
    let mut builder = RegexSetBuilder::new(patterns);
    builder.unicode(false).size_limit(max_bytes).dfa_size_limit(max_bytes).build()
}
