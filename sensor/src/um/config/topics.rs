//! The topic names and patterns of an XML config, and which of them match a topic.

use anyhow::{Context, Result};
use indexmap::IndexSet;
use regex::bytes::{RegexSet, RegexSetBuilder};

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
    compiled: RegexSet,
}

impl TopicMatchers {
    pub fn add_name(&mut self, name: &str) -> Matcher {
        Matcher::Name(self.names.insert_full(name.to_owned()).0)
    }

    /// None if the pattern does not compile.
    pub fn add_pattern(&mut self, pattern: &str) -> Option<Matcher> {
        let is_valid =
            self.patterns.contains(pattern) || compile([pattern], MAX_PATTERN_BYTES).is_ok();
        is_valid.then(|| Matcher::Pattern(self.patterns.insert_full(pattern.to_owned()).0))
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
