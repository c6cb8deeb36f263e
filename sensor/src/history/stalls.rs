//! Writes and reads stalls, the starts of topics, and the times at which the sensor could see.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::params;
use sensor_core::past::{Coverage, Stall, TopicStart, View};
use sensor_core::report::{SourceName, TopicName};
use sensor_core::time::{Span, WallTime};

use super::decode::decode;
use super::read::document;
use super::{HistoryReader, RecordWriter, wall_time};
use crate::json_name::json_name;
use crate::sync::lock;

const ONGOING: i64 = i64::MAX;
const WHOLE_SOURCE: i64 = -1;
/// The most rows that one question reads, of each kind.
const MAX_ROWS: u32 = 100_000;

/// A session that has carried a topic.
pub struct Carrier {
    pub source: SourceName,
    pub topic_index: u32,
    /// Each time that a run of the sensor saw its first message of the topic, the earliest first.
    pub starts: Vec<WallTime>,
}

impl RecordWriter<'_> {
    pub(super) fn stall(&self, stall: &Stall) -> Result<()> {
        if let Some((name, index)) = stall.topic.as_deref().zip(stall.topic_index) {
            self.topic_name(stall.source, &TopicName { name: Some(name.into()), index })?;
        }
        let cause = match stall.receiver.zip(stall.loss) {
            Some((receiver, loss)) => format!("{receiver} {}", loss.sqn),
            None => json_name(stall.cause),
        };
        self.execute(
            "INSERT INTO stalls (written, began, ended, source, topic_index, cause, document)
                VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                ON CONFLICT DO UPDATE SET written = ?1, ended = ?3, document = ?7",
            params![
                self.written,
                stall.start.micros(),
                if stall.ongoing { ONGOING } else { stall.end().micros() },
                stall.source.to_string(),
                stall.topic_index.map_or(WHOLE_SOURCE, i64::from),
                cause,
                serde_json::to_string(stall)?,
            ],
        )
    }

    pub(super) fn topic_start(&self, TopicStart { source, topic, at }: &TopicStart) -> Result<()> {
        self.topic_name(*source, topic)?;
        self.execute(
            "INSERT OR IGNORE INTO topic_starts (written, began, source, topic_index) VALUES (?, ?, ?, ?)",
            params![self.written, at.micros(), source.to_string(), topic.index],
        )
    }

    pub(super) fn coverage(&self, Coverage { view, start, end }: &Coverage) -> Result<()> {
        self.execute(
            "INSERT INTO coverage (written, began, ended, view) VALUES (?1, ?2, ?3, ?4)
                ON CONFLICT DO UPDATE SET written = ?1, ended = max(ended, ?3)",
            params![self.written, start.micros(), end.micros(), view.name()],
        )
    }
}

impl HistoryReader {
    /// `topic` is a name, or the index of a topic whose name was not seen.
    pub fn carriers(&self, topic: &str) -> Result<Vec<Carrier>> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(
            "SELECT source, topic_index, began FROM
                (SELECT source, topic_index FROM topic_names WHERE name = ?1
                    UNION SELECT source, topic_index FROM topic_starts WHERE ?2 NOTNULL AND topic_index = ?2)
                LEFT JOIN topic_starts USING (source, topic_index)
                ORDER BY source, topic_index, began LIMIT ?3",
        )?;
        let mut rows = statement.query(params![topic, topic.parse::<u32>().ok(), MAX_ROWS])?;
        let mut carriers = Vec::<Carrier>::new();
        while let Some(row) = rows.next()? {
            let source = row.get::<_, String>(0).ok().and_then(|text| text.parse().ok());
            let Some((source, topic_index)) = source.zip(row.get(1).ok()) else { continue };
            if carriers.last().is_none_or(|it| (it.source, it.topic_index) != (source, topic_index))
            {
                carriers.push(Carrier { source, topic_index, starts: Vec::new() });
            }
            let start = row.get::<_, Option<i64>>(2)?.map(wall_time);
            carriers.last_mut().into_iter().for_each(|carrier| carrier.starts.extend(start));
        }
        Ok(carriers)
    }

    /// Some names that have `part` in them, in any case.
    pub fn topics_like(&self, part: &str, limit: u32) -> Result<Vec<String>> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(
            "SELECT DISTINCT name FROM topic_names WHERE instr(lower(name), lower(?)) LIMIT ?",
        )?;
        Ok(statement.query_map(params![part, limit], |row| row.get(0))?.flatten().collect())
    }

    /// Those of the carrier's topic, and of its whole source, that may overlap `span`. The latest first.
    pub fn stalls(&self, carrier: &Carrier, span: Span<WallTime>) -> Result<Vec<Stall>> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(
            "SELECT document FROM stalls INDEXED BY stalls_by_end
                WHERE source = ? AND ended >= ? AND began <= ? AND topic_index IN (?, ?)
                ORDER BY ended DESC LIMIT ?",
        )?;
        let (source, first, last) =
            (carrier.source.to_string(), span.first.micros(), span.last.micros());
        let values = params![source, first, last, carrier.topic_index, WHOLE_SOURCE, MAX_ROWS];
        let stalls = statement.query_map(values, |row| Ok(document(row, 0).and_then(decode)))?;
        Ok(stalls.filter_map(Result::transpose).collect::<Result<_, _>>()?)
    }

    /// How many stalls overlap `span`, for each topic's name or index. Those of a whole source count
    /// for each of its topics. One that is ongoing counts only if it began in the span. A receiver's
    /// stalls that began together count once.
    pub fn stall_counts(&self, span: Span<WallTime>) -> Result<BTreeMap<String, u64>> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(
            "SELECT ifnull(name, cast(counted.topic_index AS TEXT)) AS topic, sum(stalls) FROM
                (SELECT source, topic_index, count(DISTINCT began || substr(cause, 1, instr(cause, ' ')))
                    AS stalls FROM stalls INDEXED BY stalls_by_end
                    WHERE iif(ended = ?1, began, ended) >= ?2 AND began <= ?3 AND ended > began
                    GROUP BY source, topic_index) AS counted
                LEFT JOIN topic_names AS names ON names.source = counted.source
                    AND counted.topic_index IN (names.topic_index, ?4)
                GROUP BY topic HAVING topic != '-1' ORDER BY 2 DESC LIMIT ?5",
        )?;
        let values =
            params![ONGOING, span.first.micros(), span.last.micros(), WHOLE_SOURCE, MAX_ROWS];
        let counts =
            statement.query_map(values, |row| Ok((row.get(0)?, row.get::<_, u32>(1)?.into())))?;
        Ok(counts.collect::<Result<_, _>>()?)
    }

    /// All that overlap `span`, the earliest first.
    pub fn coverage(&self, span: Span<WallTime>) -> Result<Vec<Coverage>> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(
            "SELECT view, began, ended FROM coverage WHERE ended >= ? AND began <= ? ORDER BY began LIMIT ?",
        )?;
        let found = statement.query_map(
            params![span.first.micros(), span.last.micros(), MAX_ROWS],
            |row| {
                let (name, start, end) =
                    (row.get::<_, String>(0)?, wall_time(row.get(1)?), wall_time(row.get(2)?));
                Ok(View::ALL.into_iter().find(|it| it.name() == name).map(|view| Coverage {
                    view,
                    start,
                    end,
                }))
            },
        )?;
        Ok(found.filter_map(Result::transpose).collect::<Result<_, _>>()?)
    }

    /// From the first moment that the sensor watched to the last. None if there is no such record.
    pub fn watched(&self) -> Result<Option<Span<WallTime>>> {
        let select = "SELECT min(began), max(ended) FROM coverage WHERE view = ?";
        let (first, last): (Option<i64>, Option<i64>) =
            lock(&self.0).query_row(select, [View::Watching.name()], |row| row.try_into())?;
        Ok(first.zip(last).map(|(first, last)| Span::between(wall_time(first), wall_time(last))))
    }

    /// The latest times of which stalls, and minutes, have been deleted. 0 if none have.
    pub fn deleted_through(&self) -> Result<[WallTime; 2]> {
        let select = "SELECT stalls, minutes FROM deleted";
        let times: (i64, i64) = lock(&self.0).query_row(select, [], |row| row.try_into())?;
        Ok([times.0, times.1].map(wall_time))
    }
}
