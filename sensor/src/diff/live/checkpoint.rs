//! The `--checkpoint` file, which lets a comparison go on where the last one stopped.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::plain_text::file_name;
use crate::text_file::{SizeLimit, read_text};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    version: u64,
    sides: [String; 2],
    /// The next sequence number to compare, by source string.
    pub next: BTreeMap<String, u32>,
    #[serde(skip)]
    path: PathBuf,
}

/// The field that every version has.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

impl Checkpoint {
    /// Gives an empty checkpoint if the file does not exist yet.
    pub fn load(path: &Path, sides: &[String; 2]) -> Result<Checkpoint> {
        let (name, path) = (file_name(path), path.to_owned());
        let text = match read_text(&path, SizeLimit::CHECKPOINT) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let (sides, next) = (sides.clone(), BTreeMap::new());
                return Ok(Checkpoint { version: VERSION, sides, next, path });
            }
            read => read.with_context(|| format!("cannot read the checkpoint {name}"))?,
        };
        let not_checkpoint = || format!("{name} is no checkpoint: name another file, or remove it");
        let Versioned { version } =
            serde_json::from_str(&text).ok().with_context(not_checkpoint)?;
        ensure!(
            version == VERSION,
            "{name} is a checkpoint of version {version}, and this program reads {VERSION}: \
             upgrade, or name another file"
        );
        let checkpoint: Checkpoint =
            serde_json::from_str(&text).ok().with_context(not_checkpoint)?;
        ensure!(
            checkpoint.sides == *sides,
            "{name} is the checkpoint of other sides: give each pair a file of its own"
        );
        Ok(Checkpoint { path, ..checkpoint })
    }

    /// A crash leaves the old file or the new one, and never a part of either.
    pub fn save(&self) -> Result<()> {
        let temporary = self.path.with_added_extension(format!("{}.new", std::process::id()));
        let write = || {
            let mut file = File::create(&temporary)?;
            file.write_all(&serde_json::to_vec_pretty(self)?)?;
            file.sync_all()?;
            std::fs::rename(&temporary, &self.path)
        };
        write()
            .inspect_err(|_| drop(std::fs::remove_file(&temporary)))
            .with_context(|| format!("cannot write the checkpoint {}", file_name(&self.path)))
    }
}

#[test]
fn a_checkpoint_of_the_first_release_opens() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/checkpoint-format-1.json");
    let sides = ["a.pcap", "http://127.0.0.1:19873"].map(String::from);
    let next = Checkpoint::load(path.as_ref(), &sides).unwrap().next;
    assert_eq!(next, [("LBTRM:10.1.1.10:14390:b00a9e59:224.10.10.10:14400".into(), 20)].into());
}
