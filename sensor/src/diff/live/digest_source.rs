//! A side that can be asked for digests: a running sensor, or a file read into an engine.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use sensor_core::engine::{Engine, Shard};
use sensor_core::report::{Report, WarningCode};

use super::digests::{BlockQuery, Blocks, Watch};
use crate::capture::file::Files;
use crate::diff::{Options, config_for_files};
use crate::http_client::Access;
use crate::secret_url::Url;
use crate::sensor_client::SensorClient;

/// Half the length of a shard's queue of questions, which leaves room for another comparison.
const REQUESTS_AT_ONCE: usize = 16;
const FRAMES_PER_STEP: usize = 1 << 16;

pub enum DigestSource {
    RemoteSensor(RemoteSensor),
    File(Box<(Shard, Report)>),
}

impl DigestSource {
    pub fn read(path: &Path, options: &Options) -> Result<DigestSource> {
        let mut config = config_for_files(options.config);
        // A warning about any part of the file must still stand at its end.
        config.alerts.hold = Duration::MAX;
        let (mut engine, mut files) = (
            Engine::new(&config.core()),
            Files::open(&[path.to_owned()])?.timed_by(options.config.capture.timestamps),
        );
        while files.feed(&mut engine, FRAMES_PER_STEP)? {
            engine.plant.take_events();
            engine.plant.take_ended();
            (options.progress)(files.progress().read, files.progress().total);
        }
        let report = engine.snapshot();
        Ok(DigestSource::File(Box::new((engine.into_shard(), report))))
    }

    /// The reasons, if any, why a file cannot be compared in full.
    pub fn warnings(&self) -> Vec<String> {
        let DigestSource::File(file) = self else { return Vec::new() };
        let (shard, report) = file.as_ref();
        let faults = report.capture.warnings.iter().filter(|warning| {
            use WarningCode::{LimitReached, ShortSnaplen, TruncatedFile};
            matches!(warning.code, TruncatedFile | ShortSnaplen | LimitReached)
        });
        let kept: u64 = shard.watched().iter().map(|it| it.sqns.end() - it.sqns.start() + 1).sum();
        let originals: u64 = report.sessions.iter().map(|it| it.data.originals).sum();
        let too_long = "Only the end of the file was kept; limits.history_datagrams says how much.";
        // Allow 1%: an original with an unconfirmed jump in its number is counted, but not kept.
        let too_long = (kept + kept / 100 < originals).then(|| too_long.to_owned());
        faults.map(|warning| warning.message.clone()).chain(too_long).collect()
    }

    pub fn watch(&self, with_topics: bool) -> Result<Watch> {
        match self {
            DigestSource::RemoteSensor(sensor) => sensor.0.get(&format!("?topics={with_topics}")),
            DigestSource::File(file) => Ok(Watch::of(&file.1, &file.0.watched(), with_topics)),
        }
    }

    pub fn blocks(&self, queries: &[BlockQuery]) -> Result<Vec<Blocks>> {
        match self {
            DigestSource::RemoteSensor(sensor) => sensor.all_blocks(queries),
            DigestSource::File(file) => {
                let blocks = |&it: &BlockQuery| Blocks::of(it.ask(&file.0).as_ref(), it);
                Ok(queries.iter().map(blocks).collect())
            }
        }
    }
}

pub struct RemoteSensor(SensorClient);

impl RemoteSensor {
    pub fn new(url: &Url, access: Access) -> Result<RemoteSensor> {
        SensorClient::new(url, "digests", access).map(RemoteSensor)
    }

    fn all_blocks(&self, queries: &[BlockQuery]) -> Result<Vec<Blocks>> {
        let shares = queries.chunks(queries.len().div_ceil(REQUESTS_AT_ONCE).max(1));
        let ask = |share: &[BlockQuery]| -> Result<Vec<_>> {
            share.iter().map(|&it| self.blocks(it)).collect()
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = shares.map(|share| scope.spawn(move || ask(share))).collect();
            let mut all = Vec::new();
            for thread in threads {
                all.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok(all)
        })
    }

    fn blocks(&self, query: BlockQuery) -> Result<Blocks> {
        let BlockQuery { source, first, count, block } = query;
        let blocks: Blocks = self
            .0
            .get(&format!("/blocks?source={source}&first={first}&count={count}&block={block}"))?;
        let lists = [&blocks.unseen, &blocks.unknown, &blocks.naked, &blocks.resent];
        ensure!(
            [blocks.lengths.len(), blocks.payloads.len()] == [query.blocks(); 2]
                && lists.into_iter().flatten().all(|&[from, to]| from <= to && to < count),
            "{} sent digests that do not fit the request: check its version",
            self.0.url
        );
        Ok(blocks)
    }
}
