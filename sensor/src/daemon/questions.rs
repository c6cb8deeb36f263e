//! Questions that need a shard's own memory and not a snapshot. The thread that runs the shard only
//! copies the facts out, between packets. The asker works on them.

use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, SyncSender};

use sensor_core::engine::{Recalled, Shard, Watched};
use sensor_ebpf::SessionKey;
use tokio::sync::oneshot;

use crate::diff::digests::BlockQuery;

const MAX_WAITING: usize = 32;

enum Question {
    Watch(oneshot::Sender<Vec<Watched>>),
    Recall(BlockQuery, oneshot::Sender<Option<Recalled>>),
}

/// The asking side. Each method returns None if too many questions are waiting.
#[derive(Default)]
pub struct Questions(OnceLock<Vec<SyncSender<Question>>>);

/// The questions for one shard.
pub struct QuestionQueue(Receiver<Question>);

impl Questions {
    /// Call this once, when the number of shards is known.
    pub fn open(&self, shards: usize) -> Vec<QuestionQueue> {
        let (senders, queues): (Vec<_>, Vec<_>) =
            (0..shards).map(|_| mpsc::sync_channel(MAX_WAITING)).unzip();
        self.0.get_or_init(|| senders);
        queues.into_iter().map(QuestionQueue).collect()
    }

    pub async fn watched(&self) -> Option<Vec<Watched>> {
        let ask = |shard: &SyncSender<Question>| {
            let (reply, answer) = oneshot::channel();
            shard.try_send(Question::Watch(reply)).ok().map(|()| answer)
        };
        let mut watched = Vec::new();
        for answer in self.0.get()?.iter().map(ask).collect::<Option<Vec<_>>>()? {
            watched.extend(answer.await.ok()?);
        }
        Some(watched)
    }

    pub async fn recall(&self, query: BlockQuery) -> Option<Option<Recalled>> {
        let (shards, (reply, answer)) = (self.0.get()?, oneshot::channel());
        let owner = SessionKey::from(query.source).shard(shards.len() as u32);
        shards[owner as usize].try_send(Question::Recall(query, reply)).ok()?;
        answer.await.ok()
    }
}

impl QuestionQueue {
    /// Answers one question. Returns false if none was waiting.
    pub fn answer(&self, shard: &Shard) -> bool {
        // The asker may have given up.
        match self.0.try_recv() {
            Ok(Question::Watch(reply)) => _ = reply.send(shard.watched()),
            Ok(Question::Recall(query, reply)) => _ = reply.send(query.ask(shard)),
            Err(_) => return false,
        }
        true
    }

    /// Answers those that are waiting now.
    pub fn answer_all(&self, shard: &Shard) {
        (0..MAX_WAITING).all(|_| self.answer(shard));
    }
}
