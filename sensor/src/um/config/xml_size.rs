//! Measures an XML file before it is parsed. The parser expands entities with no limit on their
//! total size, so a small file could fill the memory.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

use crate::text_file::SizeLimit;

/// Each takes up to a few hundred bytes once it is parsed.
const MAX_PARTS: usize = 1_000_000;
/// The parser looks for an entity in a list.
const MAX_ENTITIES: usize = 1000;
/// The parser copies all known prefixes for each element that declares one.
const MAX_PREFIXES: usize = 32;
/// The parser refuses entities that are nested deeper.
const MAX_ENTITY_DEPTH: usize = 10;

/// An upper bound, because text in comments counts too.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct XmlSize {
    bytes: usize,
    /// Tags, attributes and references to entities.
    parts: usize,
}

type EntitySizes<'a> = HashMap<&'a str, XmlSize>;

impl XmlSize {
    /// Adds a file, with its entities expanded. Fails if the total is then over a limit.
    pub fn add_file(&mut self, text: &str) -> Result<()> {
        // This first check bounds the work of the others.
        self.plus(XmlSize::of(text, &EntitySizes::new())).check("")?;
        check_prefixes(text)?;
        *self = self.plus(XmlSize::of(text, &entity_sizes(text)?));
        self.check(" once its entities are expanded")
    }

    fn of(text: &str, entities: &EntitySizes) -> XmlSize {
        let parts = text.bytes().filter(|byte| matches!(byte, b'<' | b'=' | b'&')).count();
        let names = text.split('&').skip(1).filter_map(|rest| Some(rest.split_once(';')?.0));
        let expansions = names.filter_map(|name| entities.get(name).copied());
        expansions.fold(XmlSize { bytes: text.len(), parts }, XmlSize::plus)
    }

    fn plus(self, other: XmlSize) -> XmlSize {
        let bytes = self.bytes.saturating_add(other.bytes);
        XmlSize { bytes, parts: self.parts.saturating_add(other.parts) }
    }

    fn check(self, when: &str) -> Result<()> {
        let limit = SizeLimit::UM_CONFIG;
        ensure!(self.bytes <= limit.0, "the config is over the limit of {limit}{when}");
        ensure!(
            self.parts <= MAX_PARTS,
            "the config is over the limit of {MAX_PARTS} tags, attributes and references{when}"
        );
        Ok(())
    }
}

/// Each round takes one more level of nested entities into account.
fn entity_sizes(text: &str) -> Result<EntitySizes<'_>> {
    const START: &str = "<!ENTITY";
    let starts: Vec<_> = text.match_indices(START).take(MAX_ENTITIES + 1).collect();
    ensure!(starts.len() <= MAX_ENTITIES, "the file is over the limit of {MAX_ENTITIES} entities");
    let declarations: Vec<_> =
        starts.iter().filter_map(|(at, _)| declaration(&text[at + START.len()..])).collect();
    let mut sizes = EntitySizes::new();
    for _ in 0..MAX_ENTITY_DEPTH {
        let mut deeper = EntitySizes::new();
        for (name, value) in &declarations {
            // A name may be declared twice, as in a comment. The sum covers whichever counts.
            let size = deeper.entry(name).or_default();
            *size = size.plus(XmlSize::of(value, &sizes));
        }
        if std::mem::replace(&mut sizes, deeper) == sizes {
            break;
        }
    }
    Ok(sizes)
}

/// The name and the value in ` name "value"`.
fn declaration(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.trim_ascii_start().split_once([' ', '\t', '\n', '\r', '<'])?;
    let rest = rest.trim_ascii_start();
    let quote = rest.chars().next().filter(|first| matches!(first, '"' | '\''))?;
    Some((name, rest[1..].split_once(quote)?.0))
}

fn check_prefixes(text: &str) -> Result<()> {
    let mut prefixes = HashSet::new();
    for rest in text.split("xmlns:").skip(1) {
        prefixes.insert(rest.split('=').next().unwrap_or_default().trim_ascii_end());
        ensure!(
            prefixes.len() <= MAX_PREFIXES,
            "the file is over the limit of {MAX_PREFIXES} namespace prefixes"
        );
    }
    Ok(())
}
